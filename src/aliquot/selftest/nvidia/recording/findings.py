"""Boils a recording down to a few figures for each part, which can be set beside another recording's. No I/O."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, median

from aliquot.selftest.nvidia.recording import rows
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding
from aliquot.selftest.slices.progress import percent_of_device
from aliquot.support.quantity import MIB

_STEP_WORDS = {
    "context": "a context",
    "first kernel": "a first small kernel",
    "module": "a module with 64 MiB of data",
    "graph": "a graph of 2,000 kernels",
    "pool": "the first MiB from a pool",
    "stack limit": "a stack limit of 4 KiB",
    "large stack": "then launching a kernel with a stack of 8 KiB",
    "cuBLAS": "a first product in cuBLAS",
}
_SHORTEST_GAP_US = 100


def of_fields(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.Field):
        answer = "answered" if row.status == 0 else f"NVML error {row.status}"
        yield Finding("fields", f"field {row.field}, by {row.source}", answer)


def of_memory(recording: Recording) -> Iterator[Finding]:
    steps = recording.all(rows.MemoryStep)
    for before, row in pairwise(steps):
        subject = f"memory taken by {_STEP_WORDS.get(row.step, row.step)}"
        taken_mib = row.gpu_used_mib - before.gpu_used_mib
        yield Finding("memory", subject, taken_mib, " MiB", margin=16, factor=1.25)
    if len(steps) > 1 and steps[-1].process_bytes is not None:
        grown_mib = steps[-1].gpu_used_mib - steps[0].gpu_used_mib
        unlisted_mib = grown_mib - steps[-1].process_bytes // MIB
        yield Finding("memory", "memory in use that NVML lists for no process", unlisted_mib, " MiB", margin=32)


def of_caps(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.CappedLoad):
        if row.end <= row.settled:
            continue
        for position, (cap, progress) in enumerate(zip(row.caps, row.progress, strict=False)):
            if not cap:
                continue
            others = row.caps[:position] + row.caps[position + 1 :]
            subject = f"the share of cap {cap} with kernels of {row.kernel_us:,} us"
            if any(others):
                subject += f", beside cap {' and '.join(map(str, others))}"
            elif others:
                subject += f", beside {len(others)} uncapped jobs"
            yield Finding("caps", subject, percent_of_device(progress, row.settled, row.end), "%", margin=5)


def of_time_slices(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.TimeSlices):
        lengths_us = [later - earlier for earlier, later in pairwise(row.kernel_ends_us)]
        if not lengths_us:
            continue
        kernel_us = median(lengths_us)
        delays_us = [length - kernel_us for length in lengths_us]
        waits_us = [delay for delay in delays_us if delay > _SHORTEST_GAP_US]
        turn_us = kernel_us * len(lengths_us) / max(1, len(waits_us))
        yield _time_slice(f"a process's turn beside {row.beside}", turn_us)
        yield _time_slice(f"its wait for the next turn beside {row.beside}", median(waits_us or [0]))
        if row.gaps_us:
            gap_us = median(end - start for start, end in row.gaps_us)
            yield _time_slice(f"the gaps that a running kernel sees beside {row.beside}", gap_us)


def _time_slice(subject: str, microseconds: float) -> Finding:
    return Finding("time-slices", subject, microseconds / 1000, " ms", factor=1.3)


def of_calls(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.CallTimes):
        pythons_own_ns = median(row.nanoseconds.get("empty call", [0]))
        for call, times_ns in row.nanoseconds.items():
            if call == "empty call":
                continue
            times_us = [max(0, time_ns - pythons_own_ns) / 1000 for time_ns in times_ns]
            subject = f"{call} {row.situation}"
            yield Finding("calls", f"a typical {subject}", median(times_us), " us", margin=2, factor=2)
            # A call that blocks now and then shows only in the mean.
            yield Finding("calls", f"the mean {subject}", fmean(times_us), " us", margin=50, factor=3)
    for gate in recording.all(rows.Gate):
        yield Finding("calls", "launches that fit behind a blocked stream", gate.launches, factor=1.25)


def of_frameworks(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.Framework):
        place = f"in a slice of {row.slice_mib} MiB"
        yield Finding("frameworks", f"the size that {row.name} sees {place}", row.seen.total_mib, " MiB", factor=1.05)
        ending = "when it was refused" if row.seen.refusal else "without being refused"
        yield Finding("frameworks", f"what {row.name} held {place} {ending}", row.true_mib, " MiB", factor=1.05)


def of_kernel_names(recording: Recording) -> Iterator[Finding]:
    for row in recording.all(rows.KernelNames):
        names_by_call = {
            "cuFuncGetName": [kernel.by_function for kernel in row.kernels],
            "cuKernelGetName": [kernel.by_kernel for kernel in row.kernels],
        }
        for call, names in names_by_call.items():
            named = [name for name in names if not name.startswith("(")]
            subject = f"the kernels of {row.library} that {call} names"
            yield Finding("kernel-names", subject, f"{len(named)} of {len(names)}")
