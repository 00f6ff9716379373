"""Checks that a job gets the memory of its slice, and no more."""

from typing import NamedTuple

from aliquot.drivers.errors import DriverError
from aliquot.selftest.results import Verdict
from aliquot.selftest.slices.harness import Harness
from aliquot.selftest.slices.messages import CHUNK_MIB, Filled
from aliquot.selftest.slices.worker_process import Worker

_OVER_MIB = 64  # The device's own figure has page tables in it, which no process is charged for.
_UNDER_MIB = CHUNK_MIB + 128


class Fill(NamedTuple):
    way: str
    seen: Filled  # by the job
    true_mib: int  # by which the whole device's use grew


def check_memory_limit(harness: Harness) -> Verdict:
    fills = []
    untried = []
    with harness.warm_worker(cap=0) as job:
        for way in harness.ways:
            try:
                fills.append(fill_slice(harness, job, way, harness.slice_mib))
            except DriverError as error:
                if not error.unsupported or way == harness.ways[0]:
                    raise DriverError(f"by {way}: {error}") from None
                untried.append(way)
            job.ask("free_all")
    return judge_fills(harness.slice_mib, fills, untried, harness.noun)


def fill_slice(harness: Harness, job: Worker, way: str, limit_mib: int) -> Fill:
    # It stops a little past the limit, so that a limiter that is broken doesn't let it exhaust the device.
    seen = harness.fill(job, way, limit_mib * 5 // 4)
    true_mib = harness.used_mib() - harness.idle_mib
    harness.watch()
    return Fill(way, seen, true_mib)


def judge_fills(limit_mib: int, fills: list[Fill], untried: list[str], noun: str) -> Verdict:
    faults = []
    for fill in fills:
        if fault := fault_of(limit_mib, fill):
            faults.append(f"by {fill.way} it {fault}")
    if fills[0].seen.total_mib != limit_mib:
        faults.append(f"it sees a {noun} of {fills[0].seen.total_mib} MiB")
    if faults:
        return Verdict("fail", f"a job has a slice of {limit_mib} MiB, and {'; '.join(faults)}")
    taken_mib = sorted(fill.true_mib for fill in fills)
    detail = f"a slice of {limit_mib} MiB was full at {taken_mib[0]} to {taken_mib[-1]} MiB, in {len(fills)} ways"
    if untried:
        detail += f". The driver doesn't support {' or '.join(untried)}"
    return Verdict("pass", detail)


def fault_of(limit_mib: int, fill: Fill) -> str | None:
    """Return what the job did that a limit should have kept it from, or what it was kept from wrongly."""
    if fill.seen.refusal is None:
        return f"took {fill.true_mib} MiB and was never refused"
    if fill.true_mib > limit_mib + _OVER_MIB:
        return f"took {fill.true_mib} MiB before it was refused"
    if fill.true_mib < limit_mib - _UNDER_MIB:
        return f"was refused at only {fill.true_mib} MiB"
    return None
