"""What metering costs, counted in driver calls and wake-ups. benchmarks/overhead.py has the times."""

import json

import pytest

from tests.lab import python
from tests.limiter.building import build
from tests.limiter.counting import counting_driver

pytestmark = pytest.mark.simulator_only

# Through ctypes, since NVIDIA's bindings would ask the real driver for its own addresses.
PROGRAM = """
    import threading, time
    from examples.burn import Gpu
    driver = ctypes.CDLL("libcuda.so.1")
    def until(is_done):
        deadline = time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline
            time.sleep(0.01)
"""


@pytest.fixture
def run_counting(new_lab, tmp_path):
    lab = new_lab("2xA100-80GB")
    variables = counting_driver(tmp_path, lab.machine.libraries / "libcuda.so.1", lab.env)
    return lambda sizes, script: lab.run(sizes, PROGRAM + script, env=variables)


@pytest.mark.parametrize(("sizes", "most_added"), [("--memory 2Gi", 0), ("--memory 2Gi --cores 70", 0.99)])
def test_driver_calls_added_to_each_of_a_stream_of_brief_kernels(run_counting, sizes, most_added):
    script = """
    gpu = Gpu()
    def calls_for(launches):
        before = driver.driver_calls_made()
        for _ in range(launches):
            gpu.burn(20_000)
        return driver.driver_calls_made() - before
    # On a busy machine the job is often preempted, and the limiter looks in vain meanwhile. So the best batch counts.
    added = []
    until(lambda: added.append(calls_for(1000) / 1000 - 1) or (len(added) >= 10 and min(added) < 0.99))
    tell(min(added))
    """
    assert 0 <= run_counting(sizes, script) <= most_added


@pytest.mark.parametrize("call", ["cuEventRecord", "cuEventQuery"])
def test_a_slow_driver_call_for_one_gpu_holds_up_no_launch_on_another(run_counting, call):
    script = f"""
    gpu = Gpu()
    def on_second_gpu():
        context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        gpu.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 1)
        gpu.call("cuCtxSetCurrent", context)
        gpu.call("cuModuleLoadData", ctypes.byref(module), PTX)
        gpu.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"burn")
        values = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(1000)))
        ready.set()
        until(driver.holds_a_call)
        for _ in range(100):
            gpu.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, values, None)
        tell(driver.holds_a_call())
        driver.let_go()
    ready = threading.Event()
    other = threading.Thread(target=on_second_gpu)
    other.start(), ready.wait()
    driver.hold_next(b"{call}")
    gpu.burn(1_000_000)
    other.join()
    """
    assert run_counting("--gpus 2 --memory 2Gi --cores 50", script) == 1


def test_a_gate_opens_while_another_stream_goes_on(run_counting):
    """With `--burst`, the job is never throttled, so the other stream never stops."""
    script = """
    gpu, context, gated = Gpu(), ctypes.c_void_p(), ctypes.c_void_p()
    gpu.call("cuCtxGetCurrent", ctypes.byref(context))
    gpu.call("cuStreamCreate", ctypes.byref(gated), 1)
    def go_on():
        gpu.call("cuCtxSetCurrent", context)
        while not is_open.is_set():
            gpu.burn(5_000_000), gpu.call("cuCtxSynchronize")
    is_open = threading.Event()
    threading.Thread(target=go_on).start()
    driver.block_stream(gated)
    values = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(1000)))
    for count in range(1, 51):
        gpu.call("cuLaunchKernel", gpu.kernel, 1, 1, 1, 1, 1, 1, 0, gated, values, None)
    driver.block_stream(None), is_open.set()
    tell(count)
    """
    assert run_counting("--memory 2Gi --cores 70 --burst", script) == 50


def test_a_signal_handler_can_exit_in_the_middle_of_a_launch(lab, tmp_path):
    program = build(lab, "exit_on_alarm", tmp_path)
    many_times = 'for _ in $(seq 30); do "$0" || exit; done; echo ended'
    assert lab.start("--memory 2Gi --cores 90", "sh", "-c", many_times, program).finish()[0] == "ended\n"


@pytest.mark.parametrize(("sizes", "threads"), [("--memory 2Gi", 0), ("--memory 2Gi --cores 50", 1)])
def test_an_idle_job_never_wakes(lab, sizes, threads):
    script = """
    import os, pathlib
    gpu = Gpu()
    before = set(os.listdir("/proc/self/task"))
    gpu.burn(1_000_000), gpu.call("cuCtxSynchronize")
    added = set(os.listdir("/proc/self/task")) - before
    def wake_ups():
        lines = [line for id in added for line in pathlib.Path(f"/proc/self/task/{id}/status").read_text().splitlines()]
        return [line for line in lines if "ctxt_switches" in line]
    def sleeps_through():
        earlier = wake_ups()
        time.sleep(0.5)
        return wake_ups() == earlier
    until(sleeps_through)
    tell(len(added))
    """
    assert json.loads(lab.start(sizes, *python(PROGRAM + script)).finish()[0]) == threads
