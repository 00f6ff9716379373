"""The loads, by name and by the DCGM field that each moves."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from aliquot.monitor.load import ptx, work
from aliquot.support.errors import InputError, suggestion


class Load(NamedTuple):
    name: str
    field: int
    prepare: Callable[[work.Bench], work.Work]
    paired: bool = False  # runs between two GPUs


CYCLE = (
    Load("sm", 1002, work.share_of_sms),
    Load("occupancy", 1003, work.share_of_warps),
    Load("tensor", 1004, partial(work.arithmetic, ptx.TENSOR)),
    Load("memory", 1005, work.sweep),
    Load("fp64", 1006, partial(work.arithmetic, ptx.FP64)),
    Load("fp32", 1007, partial(work.arithmetic, ptx.FP32)),
    Load("fp16", 1008, partial(work.arithmetic, ptx.FP16)),
    Load("pcie-tx", 1009, partial(work.over_pcie, sending=True)),
    Load("pcie-rx", 1010, partial(work.over_pcie, sending=False)),
    Load("nvlink-tx", 1011, partial(work.over_nvlink, sending=True), paired=True),
    Load("nvlink-rx", 1012, partial(work.over_nvlink, sending=False), paired=True),
)
LOADS = (Load("engine", 1001, work.share_of_time), *CYCLE)


def choose(words: Iterable[str]) -> list[Load]:
    """Return the loads with these names or field ids, which may be joined by commas.

    `pcie` and `nvlink` mean both directions, and no word at all means the whole cycle.
    """
    known: dict[str, list[Load]] = {}
    for load in LOADS:
        without_direction = load.name.partition("-")[0]
        for key in {load.name, without_direction, str(load.field)}:
            known.setdefault(key, []).append(load)
    chosen = []
    for word in " ".join(words).replace(",", " ").split():
        if word.lower() not in known:
            hint = "" if word.isdecimal() else suggestion(word, known)
            listed = ", ".join(f"{load.name} ({load.field})" for load in LOADS)
            raise InputError(f"no load is called {word[:40]!r}.{hint} The loads: {listed}.")
        chosen += known[word.lower()]
    return chosen or list(CYCLE)
