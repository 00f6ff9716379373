"""Checks that `aliquot resize` changes a running job's limits, as that same process finds them."""

import subprocess
import time
from typing import NamedTuple

from aliquot.selftest.processes import ALIQUOT, PATIENCE_S, ChildError
from aliquot.selftest.results import Verdict
from aliquot.selftest.slices.caps import judge_caps
from aliquot.selftest.slices.harness import Harness
from aliquot.selftest.slices.memory_limit import fault_of, fill_slice
from aliquot.selftest.slices.messages import Progress
from aliquot.selftest.slices.worker_process import Worker

_OLD_CAP = 20
_NEW_CAP = 60
_HOLDS_MORE = 2  # the status of a resize that is refused because the job holds more than the new size
# Of the selftest's duration.
_OLD_CAP_PART = 1 / 40
_NEW_CAP_PART = 1 / 8


class _Outcome(NamedTuple):
    status: int
    said: str


def check_memory_resize(harness: Harness) -> Verdict:
    """A job fills its slice, is given twice as much, fills that, and is cut back once it has let go."""
    small_mib = harness.slice_mib
    large_mib = 2 * small_mib
    with harness.warm_worker(cap=0) as job:
        faults = _fill(harness, job, small_mib, "at first")
        _resize(harness, job, f"--memory={large_mib}")
        faults += _fill(harness, job, large_mib, "once it had grown")
        while_full = _try_resize(harness, job, f"--memory={small_mib}")
        if while_full.status != _HOLDS_MORE:
            faults.append(f"a shrink below what it held ended with status {while_full.status}, not {_HOLDS_MORE}")
        job.ask("free_all")
        _resize(harness, job, f"--memory={small_mib}")
        faults += _fill(harness, job, small_mib, "once it had shrunk")
    if faults:
        return Verdict("fail", f"a job was resized between {small_mib} and {large_mib} MiB, and {'; '.join(faults)}")
    return Verdict(
        "pass", f"one process was full at {small_mib}, {large_mib} and {small_mib} MiB, and was not shrunk while full"
    )


def check_cap_resize(harness: Harness, duration_s: float) -> Verdict:
    """A job's cap is raised while it works."""
    kernel = harness.usual_kernel()
    with harness.warm_worker(_OLD_CAP) as job:
        start = time.monotonic()
        job.send("burn", kernel.amount, kernel.launch_s, start, start + duration_s * _OLD_CAP_PART)
        _resize(harness, job, f"--cores={_NEW_CAP}")
        job.receive(Progress, duration_s + PATIENCE_S)
        load = harness.burn([job], kernel, duration_s * _NEW_CAP_PART)
    status, detail = judge_caps([_NEW_CAP], load.percents(), harness.noun)
    return Verdict(status, f"after a resize from {_OLD_CAP}, {detail}")


def _fill(harness: Harness, job: Worker, limit_mib: int, when: str) -> list[str]:
    """Fill the slice, and return what was wrong with it."""
    fill = fill_slice(harness, job, harness.ways[0], limit_mib)
    faults = []
    if fault := fault_of(limit_mib, fill):
        faults.append(f"{when} it {fault}")
    if fill.seen.total_mib != limit_mib:
        faults.append(f"{when} it saw a {harness.noun} of {fill.seen.total_mib} MiB")
    return faults


def _resize(harness: Harness, job: Worker, flag: str) -> None:
    outcome = _try_resize(harness, job, flag)
    if outcome.status:
        raise ChildError(f"aliquot resize {flag} ended with status {outcome.status}: {outcome.said}")


def _try_resize(harness: Harness, job: Worker, flag: str) -> _Outcome:
    command = [*ALIQUOT, "resize", job.job_id or "", flag]
    try:
        ended = subprocess.run(
            command, env=harness.environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        raise ChildError(f"aliquot resize {flag} did not end in {PATIENCE_S} s") from None
    return _Outcome(ended.returncode, ended.stderr.decode(errors="backslashreplace").strip())
