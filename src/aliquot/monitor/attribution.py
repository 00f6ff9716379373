"""Divides a device's use among its owners. No I/O.

Each process counts for one owner or for none, so slices and the unowned rest add up to the device.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from aliquot.model.holding import Holding, Owner
from aliquot.model.readings import Missing, NpuReading, Process, VnpuReading
from aliquot.monitor.owners import Ownership
from aliquot.monitor.snapshot import SliceUse
from aliquot.support.quantity import MIB

N = TypeVar("N", int, float)

# A GPU's own figure is a little above its processes' sum. Any CUDA context is larger than this.
_UNLISTED_BYTES = 64 * MIB
_UNLISTED_BYTES_EACH = 16 * MIB


class Unit(NamedTuple):
    """A GPU, a MIG instance or an Ascend chip."""

    names: Sequence[str]  # all that a source of owners might call it
    processes: Sequence[Process] | None
    total_bytes: int | None
    used_bytes: int | None
    busy_ratio: float | None  # of itself
    share: float | None = 1.0  # of the device's compute
    part: str = ""
    part_id: int | None = None
    idles_at_zero: bool = True  # False where the driver's own memory counts as used


class Shares(NamedTuple):
    slices: tuple[SliceUse, ...]
    unowned_memory_bytes: int | None
    unowned_compute_ratio: float | None
    why_missing: Missing  # for the figures that are None
    holdings: tuple[Holding, ...]  # one for each slice


def total(values: Iterable[N | None]) -> N | None:
    """Unknown if any part is."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return sum(known) if len(known) == len(listed) else None


def divide(unit: Unit, ownership: Ownership) -> Shares:
    holdings = {h.owner: h for name in unit.names for h in ownership.holdings.get(name, ())}
    by_owner: dict[Owner | None, list[Process]] = {}
    for process in unit.processes or ():
        if process.pid not in ownership.unknown:
            by_owner.setdefault(ownership.pids.get(process.pid), []).append(process)
    # A privileged pod, or a Slurm job at a site with no prolog, is known by its processes alone.
    holdings |= {owner: Holding(owner, unit.names[0]) for owner in by_owner if owner and owner not in holdings}

    hidden = _has_hidden_processes(unit, ownership)
    # Each process's samples are rounded and timed apart, so together they can pass the whole.
    scale = max(1.0, sum(process.busy_ratio or 0 for process in unit.processes or ()))

    def figures(owner: Owner | None) -> tuple[int | None, float | None]:
        if hidden and (owner is None or owner not in by_owner):
            return None, None
        own = by_owner.get(owner, ())
        busy = total(process.busy_ratio for process in own)
        return total(process.memory_bytes for process in own), None if busy is None else busy / scale

    unowned = figures(None)
    slices = []
    for owner, holding in holdings.items():
        memory, compute = figures(owner)
        if memory is None:
            memory = holding.used_bytes
        # Whatever runs on it is this owner's, if nobody else is given any or seen on it.
        if len(holdings) == 1 and None not in by_owner and not holding.template and (holding.whole or not hidden):
            memory = unit.used_bytes if memory is None else memory
            if compute is None and unit.busy_ratio is not None and unit.share is not None:
                compute = unit.busy_ratio * unit.share
            unowned = (0, 0.0) if memory is not None else unowned
        slices.append(_slice(unit, holding, memory, compute))
    why = Missing.HIDDEN_PROCESSES if hidden and unit.processes is not None else Missing.NOT_SUPPORTED
    return Shares(tuple(slices), *unowned, why, tuple(holdings.values()))


def _has_hidden_processes(unit: Unit, ownership: Ownership) -> bool:
    """Outside the host's PID namespace a driver lists ids that mean nothing here, or leaves those processes out."""
    if unit.processes is None or any(process.pid in ownership.unknown for process in unit.processes):
        return True
    listed = total(process.memory_bytes for process in unit.processes)
    if listed is None or unit.used_bytes is None or not unit.idles_at_zero:
        return False
    return unit.used_bytes - listed > _UNLISTED_BYTES + _UNLISTED_BYTES_EACH * len(unit.processes)


def _slice(unit: Unit, holding: Holding, memory: int | None, compute: float | None) -> SliceUse:
    memory_limit = unit.total_bytes if holding.whole else None
    if holding.memory_mib:
        memory_limit = holding.memory_mib * MIB
    compute_limit = holding.cores / 100 if holding.cores else unit.share if holding.whole else None
    return SliceUse(holding.owner, memory, memory_limit, compute, compute_limit, unit.part, unit.part_id)


def divide_npu(npu: NpuReading, ownership: Ownership) -> Shares:
    busy = npu.fields.get("utilization")
    ratio = busy / 100 if isinstance(busy, int | float) else None
    names = (npu.uuid, f"npu{npu.physical_id}")
    shares = divide(Unit(names, npu.processes, npu.memory_bytes, npu.used_bytes, ratio, idles_at_zero=False), ownership)
    if not any(holding.template for holding in shares.holdings):
        return shares
    running = {ownership.pids.get(process.pid) for process in npu.processes or ()}
    vnpus = _match_vnpus(shares.holdings, npu.vnpus or ())
    slices = tuple(
        _vnpu_slice(use, holding, vnpus.get(holding.owner), npu, holding.owner in running) if holding.template else use
        for use, holding in zip(shares.slices, shares.holdings, strict=True)
    )
    # A process inside a vNPU that we can't name is already in that vNPU's figure.
    return shares._replace(slices=slices, unowned_memory_bytes=None, unowned_compute_ratio=None)


def _match_vnpus(holdings: Sequence[Holding], vnpus: Sequence[VnpuReading]) -> dict[Owner, VnpuReading]:
    """By id where the source knows it, and then where just one of a template is left on each side."""
    left = {vnpu.id: vnpu for vnpu in vnpus}
    matched = {h.owner: left.pop(h.vnpu) for h in holdings if h.vnpu is not None and h.vnpu in left}
    waiting = [holding for holding in holdings if holding.template and holding.vnpu is None]
    for holding in waiting:
        alike = [vnpu for vnpu in left.values() if vnpu.template == holding.template]
        if len(alike) == 1 == sum(other.template == holding.template for other in waiting):
            matched[holding.owner] = alike[0]
    return matched


def _vnpu_slice(use: SliceUse, holding: Holding, vnpu: VnpuReading | None, npu: NpuReading, seen: bool) -> SliceUse:
    # The chip's process list need not reach into vNPUs, so an owner's absence from it doesn't mean 0.
    memory = use.memory_used_bytes if seen else None
    if vnpu is None:
        return SliceUse(
            use.owner, memory, use.memory_limit_bytes, None, use.compute_limit_ratio, holding.template or ""
        )
    share = vnpu.ai_cores / npu.ai_cores if npu.ai_cores else use.compute_limit_ratio
    return SliceUse(
        use.owner,
        memory if vnpu.used_bytes is None else vnpu.used_bytes,
        use.memory_limit_bytes or vnpu.memory_bytes,
        None if vnpu.busy_ratio is None or share is None else vnpu.busy_ratio * share,
        share,
        vnpu.template,
        vnpu.id,
    )
