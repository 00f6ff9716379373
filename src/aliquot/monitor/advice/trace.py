"""Runs from a workflow's trace.csv."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from aliquot.model.use import Use
from aliquot.monitor.advice.runs import Run
from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError, located
from aliquot.support.quantity import MIB
from aliquot.support.tables import column_names, parse_rows, spreadsheet_cell

_MOST_GPUS = 64
_LATEST_TIME = 2**33  # in the year 2242
_LARGEST_FIGURE = 1e9
# 30,000 and 30.000 are thousands to some spreadsheets, and would be read as 30. Only 30. and 30.0 are plain.
_SEPARATOR = re.compile(r"[.,](?!0?$)")

_NEEDED = ("task", "status", "start", "realtime_s", "gpus", "gpu_memory_mib", "gpu_cores")
_OPTIONAL = (
    "gpu_model",
    "gpu_size_mib",
    "gpu_granted_mib",
    "gpu_memory_known_s",
    "gpu_peak_memory_mib",
    "gpu_typical_memory_mib",
    "gpu_is_peak_exact",
    "gpu_refused",
    "gpu_compute_known_s",
    "gpu_idle_s",
    "gpu_mean_cores",
    "gpu_busy_cores",
    "gpu_peak_cores",
    "gpu_harmless_cores",
)


def from_trace(data: bytes) -> Iterator[Run]:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES // MIB} MiB. Keep only the rows of tasks that have GPUs.")
    rows = parse_rows(data)
    _, header = next(rows, (1, []))
    header = column_names(header, known=_NEEDED + _OPTIONAL)
    if missing := [name for name in _NEEDED if name not in header]:
        raise InputError(f"it has no column {missing[0]}. Give a trace.csv from a folder in flow-work/runs.")
    for number, cells in rows:
        with located(f"line {number}"):
            if run := _run(dict(zip(header, cells, strict=True))):
                yield run


def _run(row: dict[str, str]) -> Run | None:
    count = _whole(row, "gpus")
    seconds = _figure(row, "realtime_s")
    if not (count and seconds):
        return None
    if count > _MOST_GPUS:
        raise InputError(f"gpus is {count}, and a node has at most {_MOST_GPUS}.")
    began = _start(row)
    use = _use(row, seconds)
    succeeded = row["status"].strip() in ("completed", "cached")
    return Run(
        workload=_task_name(row["task"]),
        dialect="task",
        began=began,
        ended=began + seconds,
        devices={str(position): use for position in range(count)},
        ending="succeeded" if succeeded else "failed",
        are_devices_named=False,
    )


def _task_name(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    name = cell.removeprefix("'")
    if spreadsheet_cell(name) != cell:
        name = cell
    return name.strip()


def _start(row: dict[str, str]) -> float:
    try:
        began = datetime.fromisoformat(row["start"].strip()).timestamp()
        if not 0 <= began < _LATEST_TIME:
            raise OverflowError
    except (ValueError, OverflowError):
        raise InputError(f"start is {row['start'][:40]!r}. Write a time such as 2026-01-31T12:00:00+00:00.") from None
    return began


def _use(row: dict[str, str], seconds: float) -> Use:
    device_mib = _whole(row, "gpu_size_mib")
    memory_mib = _whole(row, "gpu_memory_mib")
    cores = _whole(row, "gpu_cores")
    if memory_mib is None:  # As `aliquot run` reads it.
        cores = cores or 100
        if device_mib is not None:
            memory_mib = device_mib * cores // 100
        else:  # A pod can't see its GPU's size.
            memory_mib = _whole(row, "gpu_granted_mib")
    return Use(
        seconds=seconds,
        model=row.get("gpu_model", "").strip(),
        device_mib=device_mib,
        memory_mib=memory_mib,
        cores=cores or 0,
        memory_known_s=_figure(row, "gpu_memory_known_s") or 0,
        peak_memory_mib=_whole(row, "gpu_peak_memory_mib"),
        typical_memory_mib=_whole(row, "gpu_typical_memory_mib"),
        is_peak_exact=bool(_figure(row, "gpu_is_peak_exact")),
        refused=bool(_figure(row, "gpu_refused")),
        compute_known_s=_figure(row, "gpu_compute_known_s") or 0,
        idle_s=_figure(row, "gpu_idle_s") or 0,
        mean_cores=_figure(row, "gpu_mean_cores"),
        busy_cores=_whole(row, "gpu_busy_cores"),
        peak_cores=_whole(row, "gpu_peak_cores"),
        harmless_cores=_whole(row, "gpu_harmless_cores"),
    )


def _figure(row: dict[str, str], column: str) -> float | None:
    text = row.get(column, "").strip()
    if not text:
        return None
    with suppress(ValueError):
        value = float(text.replace(",", "."))
        if 0 <= value < _LARGEST_FIGURE:
            return value
    raise InputError(f"{column} is {text[:40]!r}. Write a number from 0 up, or nothing.")


def _whole(row: dict[str, str], column: str) -> int | None:
    text = row.get(column, "").strip()
    if _SEPARATOR.search(text):
        raise InputError(f"{column} is {text[:40]!r}. Write a whole number, with no separators.")
    value = _figure(row, column)
    return None if value is None else math.ceil(value)
