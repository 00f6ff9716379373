"""That launches are held back, and that nothing breaks or stalls. How close the cap is, benchmarks/caps.py measures.

A busy machine can only lower a job's share, so a ceiling on it can't fail by chance.
"""

import os
import select
import signal
import time

import pytest

from tests.lab import python

SHARE = """
    import time
    from examples.burn import PTX
    start()
    stream, burn, loops = new_stream(), burner(), ctypes.c_uint64(2_000_000)
    kernel = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(PTX + b"\\0")), b"burn"))
    values = ctypes.pointer(ctypes.pointer(loops))
    address = ctypes.addressof(values.contents)
    config = cu.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimX = config.blockDimY = config.blockDimZ = 1
    graph = captured(stream, lambda: burn(loops.value, stream))
    ways = {
        "kernel": lambda: burn(loops.value),
        "extended": lambda: ok(cu.cuLaunchKernelEx(config, kernel, address, 0)),
        "cooperative": lambda: ok(cu.cuLaunchCooperativeKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, address)),
        "graph": lambda: ok(cu.cuGraphLaunch(graph, stream)),
    }
    def seconds_for(launch, count=40):
        began = time.monotonic()
        for _ in range(count):
            launch()
        ok(cu.cuCtxSynchronize())
        return time.monotonic() - began
    def share_of(launch, each, work_s):
        count = round(work_s / each)
        seconds_for(launch, count // 6)  # This spends any credit.
        return count * each / seconds_for(launch, count)
    def kernel_seconds():
        marks = [ok(cu.cuEventCreate(0)) for _ in "ab"]
        ok(cu.cuEventRecord(marks[0], 0)), burn(loops.value), ok(cu.cuEventRecord(marks[1], 0))
        ok(cu.cuCtxSynchronize())
        return ok(cu.cuEventElapsedTime(*marks)) / 1000
"""


@pytest.mark.parametrize("per_thread", ["0", "1"], ids=["legacy stream", "per-thread stream"])
def test_every_kind_of_launch_is_held_back(lab, per_thread):
    script = (
        SHARE
        + """
    each = min(kernel_seconds() for _ in range(5))
    tell({way: share_of(launch, each, 0.15) for way, launch in ways.items()})
    """
    )
    shares = lab.run("--memory 2Gi --cores 10", script, env={"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread})
    assert len(shares) == 4
    assert max(shares.values()) < 0.13, shares


@pytest.mark.simulator_only
@pytest.mark.parametrize("ending", ["pass", "ok(cu.cuStreamDestroy(stream))"], ids=["kept", "destroyed"])
def test_a_long_kernel_after_many_brief_ones_is_paid_for(lab, ending):
    """Brief launches share one event, so the long one may have none of its own."""
    script = f"""
        import time
        start()
        burn, stream = burner(), new_stream()
        for _ in range(2000):
            burn(1000, stream)
        began = time.monotonic()
        burn(150_000_000, stream)
        {ending}
        ok(cu.cuCtxSynchronize()), burn(1000)
        tell(0.15 / (time.monotonic() - began))
    """
    # About one in ten ends just after a resume instant by chance, and is taken for a wait until the next long kernel.
    outcomes = []
    while outcomes.count("paid") < 2 and outcomes.count("unpaid") < 6:
        outcomes.append("paid" if lab.run("--memory 2Gi --cores 10", script) < 0.13 else "unpaid")
    assert outcomes.count("paid") == 2


@pytest.mark.simulator_only
def test_a_job_that_is_frozen_most_of_the_time_pays_for_what_runs_meanwhile(lab):
    """A pod's CPU limit does that. Each kernel outlasts the time for which the job is awake."""
    script = """
        import os, time
        start()
        burn = burner()
        tell(os.getpid())
        def share_of(count):
            began = time.monotonic()
            for _ in range(count):
                burn(60_000_000), ok(cu.cuCtxSynchronize()), time.sleep(0.003)
            return count * 0.06 / (time.monotonic() - began)
        share_of(10)
        tell(share_of(15)), pause()
    """
    job = lab.start("--memory 2Gi --cores 30", *python(script))
    pid = job.hear()
    while not select.select([job.stdout], [], [], 0.02)[0]:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.08)
        os.kill(pid, signal.SIGCONT)
    assert job.hear() < 0.4


def test_capture_is_undisturbed_while_other_work_is_being_metered(lab):
    script = """
        import threading, time
        context = start()
        burn, busy, capturing = burner(), new_stream(), new_stream()
        def launch_elsewhere():
            ok(cu.cuCtxSetCurrent(context))
            for _ in range(50):
                burn(500_000, busy)
        other = threading.Thread(target=launch_elsewhere)
        ok(cu.cuStreamBeginCapture(capturing, GLOBAL))
        other.start()
        for _ in range(5):
            burn(1000, capturing), time.sleep(0.01)
        other.join()
        graph = ok(cu.cuStreamEndCapture(capturing))
        tell(ok(cu.cuGraphGetNodes(graph))[1])
    """
    assert lab.run("--memory 2Gi --cores 50", script) == 5


def test_a_context_can_end_with_work_in_flight(lab):
    script = """
        ok(cu.cuInit(0))
        for round in range(5):
            context = ok(cu.cuCtxCreate(None, 0, 0))
            burner()(3_000_000)
            ok(cu.cuCtxDestroy(context))
        start()
        burner()(50_000_000)
        tell(round)
    """
    assert lab.run("--memory 2Gi --cores 50", script) == 4


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_a_stopped_or_dead_neighbour_stalls_nobody(lab, number):
    """They stay that way, so a job that waited for one would never finish."""
    busy = "start(); burn = burner(); tell(0)\nwhile True: burn(20_000)"
    neighbours = [lab.start("--memory 2Gi --cores 15", *python(busy)) for _ in range(3)]
    job = lab.start(
        "--memory 2Gi --cores 50", *python(SHARE + '    tell(0), pause(), tell(seconds_for(ways["kernel"]) > 0)')
    )
    for process in (*neighbours, job):
        process.hear()
    for neighbour in neighbours:
        os.killpg(neighbour.pid, number)
    assert job.finish()[0] == "true\n"


@pytest.mark.parametrize("neighbour_sizes", ["--memory 2Gi --cores 50", "--memory 2Gi"], ids=["capped", "uncapped"])
def test_burst_holds_back_beside_a_busy_neighbour(lab, neighbour_sizes):
    neighbour = lab.start(
        neighbour_sizes, *python("start(); burn = burner(); pause(); tell(0)\nwhile True: burn(2_000_000)")
    )
    script = (
        SHARE
        + """
    each = min(kernel_seconds() for _ in range(5))
    tell(0), pause()
    end = time.monotonic() + 1
    while time.monotonic() < end:
        seconds_for(ways["kernel"], 1)
    tell(share_of(ways["kernel"], each, 0.1))
    """
    )
    job = lab.start("--memory 2Gi --cores 5 --burst", *python(script))
    job.hear()
    neighbour.resume()
    neighbour.hear()
    assert float(job.finish()[0]) < 0.08


def test_burst_lets_a_job_alone_run_past_its_cap(lab):
    """At 1%, these launches would need longer than a job is given to finish."""
    script = SHARE + '    tell(seconds_for(ways["kernel"], int(1.5 / min(kernel_seconds() for _ in range(5)))) > 0)'
    assert lab.run("--memory 2Gi --cores 1 --burst", script)
