"""How long the driver's calls take, and how many launches it queues."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aliquot.selftest.nvidia.worker.gpu import SLEEPING, Gpu, call, function, get
from aliquot.support.quantity import MIB

_ROUNDS = 300
_FILLING_LAUNCHES = 2500  # Drivers queue about a thousand.
_MOST_GATED_LAUNCHES = 20_000
_STALLED_S = 0.5
_OPEN = 1  # the gate's value that lets the stream go on
_AT_LEAST = 0  # CU_STREAM_WAIT_VALUE_GEQ
MAPPED = 3  # CU_MEMHOSTALLOC_PORTABLE and CU_MEMHOSTALLOC_DEVICEMAP

Times = dict[str, list[int]]  # nanoseconds, by the call


def _time_rounds(gpu: Gpu, amount: int, after_each: Callable[[], None]) -> Times:
    event = gpu.new_event(SLEEPING)
    calls: dict[str, Callable[[], object]] = {
        "empty call": partial(function("cuCtxGetCurrent"), ctypes.byref(ctypes.c_void_p())),  # Python's own cost
        "launch": gpu.burner(amount),
        "event record": partial(function("cuEventRecord"), event, gpu.stream),
        "event query": partial(function("cuEventQuery"), event),
    }
    times: Times = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, timed in calls.items():
            began = time.perf_counter_ns()
            timed()
            times[name].append(time.perf_counter_ns() - began)
        after_each()
    gpu.finish()
    return times


def time_calls_when_idle(gpu: Gpu, amount: int) -> Times:
    return _time_rounds(gpu, amount, after_each=gpu.finish)


def time_calls_in_stream(gpu: Gpu, amount: int) -> Times:
    return _time_rounds(gpu, amount, after_each=lambda: None)


def time_calls_with_full_queue(gpu: Gpu, amount: int) -> Times:
    launch = gpu.burner(amount)
    for _ in range(_FILLING_LAUNCHES):
        launch()
    return time_calls_in_stream(gpu, amount)


def time_calls_while_freeing(gpu: Gpu, amount: int) -> Times:
    context = gpu.context
    freeing = threading.Event()
    done = threading.Event()

    def allocate_and_free() -> None:
        while not done.is_set():
            freeing.set()
            address = context.get("cuMemAlloc_v2", 64 * MIB)
            context.call("cuMemFree_v2", address)

    with ThreadPoolExecutor(1) as pool:
        other_thread = pool.submit(allocate_and_free)
        try:
            freeing.wait()
            times = time_calls_in_stream(gpu, amount)
        finally:
            done.set()
        other_thread.result()
    return times


def launches_behind_gate(gpu: Gpu, amount: int) -> int:
    """How many launches return while their stream waits for a word in host memory."""
    launch = gpu.burner(amount)
    launch()  # Loading a kernel at its first launch may wait for the stream.
    gpu.finish()
    address = get("cuMemHostAlloc", ctypes.sizeof(ctypes.c_uint32), MAPPED)
    gate = ctypes.c_uint32.from_address(address)
    gate.value = 0
    call("cuStreamWaitValue32_v2", gpu.stream, address, _OPEN, _AT_LEAST)
    returned = 0

    def launch_until_opened() -> None:
        nonlocal returned
        call("cuCtxSetCurrent", gpu.context.handle)
        while not gate.value and returned < _MOST_GATED_LAUNCHES:
            launch()
            returned += 1

    with ThreadPoolExecutor(1) as pool:
        other_thread = pool.submit(launch_until_opened)
        counted = -1
        while counted != returned:
            counted = returned
            time.sleep(_STALLED_S)
        gate.value = _OPEN
        other_thread.result()
    gpu.finish()
    return counted
