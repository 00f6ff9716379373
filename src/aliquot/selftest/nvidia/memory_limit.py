"""Checks that a job gets the memory of its slice, and no more."""

from typing import NamedTuple

from aliquot.drivers.errors import DriverError
from aliquot.selftest.nvidia.harness import Harness
from aliquot.selftest.nvidia.messages import CHUNK_MIB, Filled
from aliquot.selftest.nvidia.worker_process import Worker
from aliquot.selftest.results import Verdict

_PLAIN_WAY = "cuMemAlloc"  # which every driver has
_WAYS = (_PLAIN_WAY, "cuGetProcAddress", "cuMemAllocAsync", "cuMemCreate")
_LARGER_STACKS = "cuMemAlloc after cuCtxSetLimit"
_OVER_MIB = 64  # The GPU's own figure has page tables in it, which no process is charged for.
_UNDER_MIB = CHUNK_MIB + 128


class Fill(NamedTuple):
    way: str
    seen: Filled  # by the job
    true_mib: int  # by which the whole GPU's use grew


def check_memory_limit(harness: Harness) -> Verdict:
    fills = []
    untried = []
    with harness.warm_worker(cap=0) as job:
        for way in (*_WAYS, _LARGER_STACKS):
            try:
                fills.append(_fill(harness, job, way))
            except DriverError as error:
                if not error.unsupported or way == _PLAIN_WAY:
                    raise DriverError(f"by {way}: {error}") from None
                untried.append(way)
            job.ask("free_all")
    return judge_fills(harness.slice_mib, fills, untried)


def _fill(harness: Harness, job: Worker, way: str) -> Fill:
    allocator = way
    if way == _LARGER_STACKS:
        job.ask("grow_stacks", harness.slice_mib // 4)
        allocator = _PLAIN_WAY
    # It stops a little past the limit, so that a limiter that is broken doesn't let it exhaust the GPU.
    seen = job.ask("fill", allocator, harness.slice_mib * 5 // 4, shape=Filled)
    true_mib = harness.used_mib() - harness.idle_mib
    harness.watch()
    return Fill(way, seen, true_mib)


def judge_fills(limit_mib: int, fills: list[Fill], untried: list[str]) -> Verdict:
    faults = []
    for fill in fills:
        if fault := _fault(limit_mib, fill):
            faults.append(f"by {fill.way} it {fault}")
    if fills[0].seen.total_mib != limit_mib:
        faults.append(f"it sees a GPU of {fills[0].seen.total_mib} MiB")
    if faults:
        return Verdict("fail", f"a job has a slice of {limit_mib} MiB, and {'; '.join(faults)}")
    taken_mib = sorted(fill.true_mib for fill in fills)
    detail = f"a slice of {limit_mib} MiB was full at {taken_mib[0]} to {taken_mib[-1]} MiB, in {len(fills)} ways"
    if untried:
        detail += f". The driver doesn't support {' or '.join(untried)}"
    return Verdict("pass", detail)


def _fault(limit_mib: int, fill: Fill) -> str | None:
    if fill.seen.refusal is None:
        return f"took {fill.true_mib} MiB and was never refused"
    if fill.true_mib > limit_mib + _OVER_MIB:
        return f"took {fill.true_mib} MiB before it was refused"
    if fill.true_mib < limit_mib - _UNDER_MIB:
        return f"was refused at only {fill.true_mib} MiB"
    return None
