"""Keeps the GPU busy, and tells how much work it got done."""

import ctypes
import itertools
import time

from aliquot.drivers.nvidia import cuda
from aliquot.selftest.nvidia.worker import ptx
from aliquot.selftest.nvidia.worker.gpu import SLEEPING, TIMED, Gpu, call, seconds_between
from aliquot.selftest.slices.messages import Gaps

_TRIES = 5
_BATCH_S = 0.02


def time_launches(gpu: Gpu, amount: int, count: int) -> float:
    """Seconds for each of `count` launches, by the GPU's own clock. Noise only adds time, so the best try counts."""
    launch = gpu.burner(amount)
    start = gpu.new_event(TIMED)
    end = gpu.new_event(TIMED)
    tries = []
    for _ in range(_TRIES):
        launch()  # The timed launches are queued while this one runs.
        gpu.record(start)
        for _ in range(count):
            launch()
        gpu.record(end)
        gpu.finish()
        tries.append(seconds_between(start, end) / count)
    return min(tries)


def burn(gpu: Gpu, amount: int, launch_s: float, start: float, end: float) -> list[tuple[float, float]]:
    """Always has work queued between two moments. Returns the seconds of work that had finished at each look."""
    launch = gpu.burner(amount)
    batch = max(1, round(_BATCH_S / launch_s))
    newer = gpu.new_event(SLEEPING)
    older = gpu.new_event(SLEEPING)
    time.sleep(max(0, start - time.monotonic()))
    progress = [(time.monotonic(), 0.0)]

    def wait_for_older_batch() -> None:
        call("cuEventSynchronize", older)
        batches_done = len(progress)
        progress.append((time.monotonic(), batches_done * batch * launch_s))

    for number in itertools.count():
        for _ in range(batch):
            launch()
        gpu.record(newer)
        if number > 0:
            wait_for_older_batch()
        newer, older = older, newer
        if time.monotonic() >= end:
            break
    wait_for_older_batch()
    return progress


def gaps_in_kernel(gpu: Gpu, amount: int) -> Gaps | None:
    """When one long kernel saw the GPU's timer jump. None if it wasn't executed, as on the simulator."""
    # The kernel writes that it ran, the number of gaps, and then the start and the end of each.
    words = (ctypes.c_uint64 * (2 + 2 * ptx.MOST_GAPS))()
    output = cuda.Memory(gpu.context, ctypes.sizeof(words))
    output.clear()
    gpu.context.synchronize()
    launch = gpu.launcher(gpu.module.kernel("burn_noting_gaps"), amount, output.handle)
    launch()
    gpu.finish()
    output.download(ctypes.addressof(words))
    output.close()
    ran, count = words[:2]
    if ran != 1:
        return None
    times_ns = words[2 : 2 + 2 * count]
    times_us = [(time_ns - times_ns[0]) / 1000 for time_ns in times_ns]
    starts_us = times_us[0::2]
    ends_us = times_us[1::2]
    return list(zip(starts_us, ends_us, strict=True))


def ends_of_kernels(gpu: Gpu, amount: int, count: int) -> list[float]:
    """When each of a chain of short kernels ended, in microseconds, by an event after each."""
    launch = gpu.burner(amount)
    events = [gpu.new_event(TIMED) for _ in range(count)]
    # The whole chain is queued behind a long kernel, so that a pause in it is never the host's.
    launch_long = gpu.burner(amount * count)
    launch_long()
    for event in events:
        launch()
        gpu.record(event)
    gpu.finish()
    return [round(1e6 * seconds_between(events[0], event), 1) for event in events]
