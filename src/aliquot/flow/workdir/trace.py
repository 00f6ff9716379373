"""Where and when an attempt ran, and what it used."""

import re
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from aliquot.flow.workdir.folder import GPU_USE, TRACE, read_text
from aliquot.model.use import JobUse, Use

_FACT = re.compile(r"(?m)^([a-z_]+) (.+)\n")
_NUMBER = re.compile(r"(?m)^([a-z_]+) (\d+(?:[.,]\d+)?)\n")
_CPU_TIME = re.compile(r"(\d+)m(\d+[.,]\d+)s")  # from Bash's `times`
_UPTIME_ERROR_S = 0.02  # /proc/uptime is in hundredths


class Trace(NamedTuple):
    host: str = ""
    pid: int | None = None
    began: float | None = None
    ended: float | None = None  # `began` and the time that it took, whatever was done to the clock meanwhile
    cpu_s: float | None = None
    peak_bytes: int | None = None
    simulated: bool = False
    gpu_job: str | None = None  # its id in the machine's ledger
    began_uptime_s: float | None = None
    stopped_early: bool = False  # by its wrapper, so that it could save a checkpoint before its time limit


def read_trace(folder: Path | str) -> Trace:
    return parse_trace(read_text(folder, TRACE))


def parse_trace(text: str) -> Trace:
    facts = dict(_FACT.findall(text))
    numbers = {key: _decimal(value) for key, value in _NUMBER.findall(text)}
    cpu_s = None
    if times := _CPU_TIME.findall(text):
        cpu_s = sum(60 * int(minutes) + _decimal(seconds) for minutes, seconds in times)
    return Trace(
        host=facts.get("host", ""),
        pid=int(numbers["pid"]) if "pid" in numbers else None,
        began=numbers.get("began"),
        ended=_ended(numbers),
        cpu_s=cpu_s,
        peak_bytes=1024 * int(numbers["peak_kib"]) if "peak_kib" in numbers else None,
        simulated="simulated" in facts,
        gpu_job=facts.get("gpu_job"),
        began_uptime_s=numbers.get("began_uptime"),
        stopped_early=facts.get("stopped") == "early",
    )


def _ended(numbers: dict[str, float]) -> float | None:
    if "began" not in numbers or "ended" not in numbers:
        return None
    took_s = numbers["ended"] - numbers["began"]
    if "began_uptime" in numbers and "ended_uptime" in numbers:
        steady_s = numbers["ended_uptime"] - numbers["began_uptime"]
        if abs(took_s - steady_s) > _UPTIME_ERROR_S:  # Where they agree, the clock is the finer of the two.
            took_s = steady_s
    return numbers["began"] + max(took_s, 0)


def running_for_s(trace: Trace) -> float | None:
    """Return how long ago an attempt on this machine began, or None if it has not."""
    if trace.began_uptime_s is not None:
        uptime_s = float(Path("/proc/uptime").read_text().split()[0])
        return uptime_s - trace.began_uptime_s
    if trace.began is not None:  # The first release's wrappers noted only the clock.
        return max(time.time() - trace.began, 0)
    return None


def _decimal(text: str) -> float:
    """Parse a number from Bash, which writes a decimal comma in some locales."""
    return float(text.replace(",", "."))


def read_gpu_use(folder: Path | str) -> Use | None:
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
