"""Where and when an attempt ran, and what it used."""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from aliquot.flow.workdir.folder import GPU_USE, TRACE, read_text
from aliquot.model.use import JobUse, Use


class Trace(NamedTuple):
    host: str = ""
    pid: int | None = None
    began: float | None = None
    ended: float | None = None
    cpu_s: float | None = None
    peak_bytes: int | None = None
    simulated: bool = False
    gpu_job: str | None = None  # its id in the machine's ledger


def read_trace(folder: Path) -> Trace:
    text = read_text(folder, TRACE)
    facts = dict(re.findall(r"(?m)^([a-z_]+) (.+)\n", text))
    numbers = {key: _decimal(value) for key, value in facts.items() if re.fullmatch(r"\d+([.,]\d+)?", value)}
    cpu_s = None
    if times := re.findall(r"(\d+)m(\d+[.,]\d+)s", text):  # from Bash's `times`
        cpu_s = sum(60 * int(minutes) + _decimal(seconds) for minutes, seconds in times)
    return Trace(
        host=facts.get("host", ""),
        pid=int(numbers["pid"]) if "pid" in numbers else None,
        began=numbers.get("began"),
        ended=numbers.get("ended"),
        cpu_s=cpu_s,
        peak_bytes=1024 * int(numbers["peak_kib"]) if "peak_kib" in numbers else None,
        simulated="simulated" in facts,
        gpu_job=facts.get("gpu_job"),
    )


def _decimal(text: str) -> float:
    """Parse a number from Bash, which writes a decimal comma in some locales."""
    return float(text.replace(",", "."))


def read_gpu_use(folder: Path) -> Use | None:
    """Return what a task used under `aliquot run`: of several GPUs, the most use and the least idle time."""
    try:
        uses = list(msgspec.json.decode(read_text(folder, GPU_USE), type=JobUse).devices.values())
    except msgspec.DecodeError:
        return None
    if not uses:
        return None
    merged = {}
    for name in Use.__struct_fields__:
        figures = [getattr(use, name) for use in uses]
        if None in figures:
            continue
        if name in ("idle_s", "memory_known_s", "compute_known_s"):
            merged[name] = min(figures)
        else:
            merged[name] = max(figures)
    return Use(**merged)
