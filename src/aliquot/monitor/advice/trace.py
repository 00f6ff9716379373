"""Runs from a workflow's trace.csv."""

import math
import re
from collections.abc import Iterator
from datetime import datetime

from aliquot.model.use import Use
from aliquot.monitor.advice.runs import Run
from aliquot.support.documents import MAX_BYTES
from aliquot.support.errors import InputError, located
from aliquot.support.tables import column_names, parse_rows

_NEEDED = ("task", "status", "start", "realtime_s", "gpus", "gpu_memory_mib", "gpu_cores")
_OPTIONAL = (
    "gpu_model",
    "gpu_size_mib",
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
)


def from_trace(data: bytes) -> Iterator[Run]:
    if len(data) > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES >> 20} MiB. Keep only the rows of tasks that have GPUs.")
    _, header = next(rows := parse_rows(data), (1, []))
    header = column_names(header, known=_NEEDED + _OPTIONAL)
    if missing := [name for name in _NEEDED if name not in header]:
        raise InputError(f"it has no column {missing[0]}. Give a trace.csv from a folder in flow-work/runs.")
    for number, cells in rows:
        with located(f"line {number}"):
            if run := _run(dict(zip(header, cells, strict=True))):
                yield run


def _run(row: dict[str, str]) -> Run | None:
    count, seconds = _whole(row, "gpus"), _figure(row, "realtime_s")
    if not (count and seconds):
        return None
    if count > 64:
        raise InputError(f"gpus is {count}, and a node has at most 64.")
    began, use = _start(row), _use(row, seconds)
    succeeded = row["status"].strip() in ("completed", "cached")
    devices = dict.fromkeys(map(str, range(count)), use)
    return Run(
        row["task"].strip(),
        "task",
        began,
        began + seconds,
        devices,
        "succeeded" if succeeded else "failed",
        are_devices_named=False,
    )


def _start(row: dict[str, str]) -> float:
    try:
        began = datetime.fromisoformat(row["start"].strip()).timestamp()
        if not 0 <= began < 2**33:
            raise OverflowError
    except (ValueError, OverflowError):
        raise InputError(f"start is {row['start'][:40]!r}. Write a time such as 2026-01-31T12:00:00+00:00.") from None
    return began


def _use(row: dict[str, str], seconds: float) -> Use:
    device_mib, memory_mib, cores = _whole(row, "gpu_size_mib"), _whole(row, "gpu_memory_mib"), _whole(row, "gpu_cores")
    if memory_mib is None:  # As `aliquot run` reads it.
        cores = cores or 100
        memory_mib = device_mib and device_mib * cores // 100
    return Use(
        seconds,
        row.get("gpu_model", "").strip(),
        device_mib,
        memory_mib,
        cores or 0,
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
    )


def _figure(row: dict[str, str], column: str) -> float | None:
    if not (text := row.get(column, "").strip()):
        return None
    try:
        if 0 <= (value := float(text.replace(",", "."))) < 1e9:
            return value
    except ValueError:
        pass
    raise InputError(f"{column} is {text[:40]!r}. Write a number from 0 up, or nothing.")


def _whole(row: dict[str, str], column: str) -> int | None:
    # 30,000 and 30.000 are thousands to some spreadsheets, and would be read as 30.
    if re.search(r"[.,](?!0?$)", text := row.get(column, "").strip()):
        raise InputError(f"{column} is {text[:40]!r}. Write a whole number, with no separators.")
    return None if (value := _figure(row, column)) is None else math.ceil(value)
