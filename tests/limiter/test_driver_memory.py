"""Memory that the driver takes for a job: stacks, the device heap, the printf buffer, code and graphs."""

import json
import textwrap

import pytest

from tests.helpers import needs_user_namespaces
from tests.lab import python
from tests.limiter.driver_memory import COUNTED, LIMITS, REFUSED

pytestmark = pytest.mark.simulator_only

# As in a pod, NVML then lists the process under an id that it doesn't have.
OWN_PIDS = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child")
EITHER_NAMESPACE = pytest.mark.parametrize(
    "wrapper", [(), pytest.param(OWN_PIDS, marks=needs_user_namespaces)], ids=["host's ids", "own ids"]
)


def start(lab, sizes, script, wrapper=(), **options):
    script = "from tests.limiter.driver_memory import *\n" + textwrap.dedent(script)
    return lab.start(sizes, *wrapper, *python(script), **options)


def run(lab, sizes, script, wrapper=(), **options):
    return json.loads(start(lab, sizes, script, wrapper, **options).finish()[0])


@EITHER_NAMESPACE
def test_each_kind_is_charged_once_and_given_back(lab, wrapper):
    script = """
        start()
        report, at_first = {}, really_used_mib()
        allocate(100)
        for take in (*REFUSED, *COUNTED):
            give_back = take(24)
            taken, uncharged = really_used_mib() - at_first - 100, really_used_mib() - (2048 - free_mib())
            give_back()
            report[take.__name__] = [taken >= 16, uncharged, 2048 - free_mib() - at_first - 100]
        tell(report)
    """
    report = run(lab, "--memory 2Gi", script, wrapper)
    assert report == {take.__name__: [True, pytest.approx(0, abs=2), 0] for take in (*REFUSED, *COUNTED)}


@EITHER_NAMESPACE
def test_what_can_be_refused_is_and_leaves_nothing_behind(lab, wrapper):
    script = """
        start()
        context_mib = really_used_mib()
        report = {}
        for take in REFUSED:
            room_mib = 10 + (context_mib if take in (heap, printf_buffer) else 0)
            filler = allocate(free_mib() - room_mib)
            report[take.__name__] = [fits(take, 24), 2048 - really_used_mib() - room_mib, free_mib() - room_mib]
            ok(cu.cuMemFree(filler))
        tell(report)
    """
    assert run(lab, "--memory 2Gi", script, wrapper) == {take.__name__: [False, 0, 0] for take in REFUSED}


@needs_user_namespaces
def test_after_what_cannot_be_refused_the_smallest_allocation_fails(lab):
    script = """
        start()
        allocate(free_mib() - 10)
        report = {}
        for take in COUNTED:
            give_back = take(24)
            while_over = fits(allocate, 2)
            give_back()
            report[take.__name__] = [while_over, fits(lambda: ok(cu.cuMemFree(allocate(10))))]
        tell(report)
    """
    output, errors = start(lab, "--memory 2Gi", script, OWN_PIDS).finish()
    assert json.loads(output) == {take.__name__: [False, True] for take in COUNTED}
    (message,) = errors.splitlines()
    assert "the driver has taken" in message


@pytest.mark.parametrize("kind", ["plain", "pooled", "virtual", "array"])
def test_a_stack_that_grows_long_after_its_kernel_was_loaded_stops_every_allocator(lab, kind):
    script = f"""
        from tests.limiter.allocators import {kind} as take
        start()
        function = deep_function(3000)
        take(2)()
        launch(function)
        tell(fits(take, 2))
    """
    assert run(lab, "--memory 2Gi", script) is False


@needs_user_namespaces
def test_a_stack_is_counted_against_the_jobs_other_processes(lab):
    script = """
        import subprocess, sys
        start()
        launch(deep_function(1200))
        ok(cu.cuCtxSynchronize())
        other = "from tests.cuda import *; start(); tell([fits(allocate, 1000), fits(allocate, 200)])"
        subprocess.run([sys.executable, "-c", other])
    """
    assert run(lab, "--memory 2Gi", script, OWN_PIDS) == [False, True]


@needs_user_namespaces
def test_jobs_that_start_together_are_never_charged_for_each_other(lab):
    script = """
        ok(cu.cuInit(0))
        tell("ready"), pause()
        start()
        at_first = free_mib()
        module({mib}), allocate({mib})
        tell("loaded"), pause()
        module(2)
        tell(at_first - free_mib())
    """
    sizes = (100, 300, 500)
    jobs = [start(lab, "--memory 2Gi", script.format(mib=mib), OWN_PIDS) for mib in sizes]
    for stage in ("ready", "loaded"):
        assert [job.hear() for job in jobs] == [stage] * len(jobs)
        for job in jobs:
            job.resume()
    assert [job.hear() for job in jobs] == [2 * mib + 2 for mib in sizes]


def test_allocations_in_other_threads_neither_hide_it_nor_count_as_it(lab):
    script = """
        import ctypes, threading
        context, driver = start(), ctypes.CDLL("libcuda.so.1")
        module(500)
        at_first, failures = free_mib(), []
        def churn():
            ok(cu.cuCtxSetCurrent(context))
            address = ctypes.c_uint64()
            for _ in range(3000):
                status = driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(at_first // 8 * 2 * MIB))
                failures.append(status or driver.cuMemFree_v2(address))
                failures.append(not driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t((at_first + 2) * MIB)))
        threads = [threading.Thread(target=churn) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        tell([sum(map(bool, failures)), free_mib() - at_first])
    """
    assert run(lab, "--memory 2Gi", script) == [0, 0]


def test_without_nvml_limits_and_stacks_are_still_charged(lab, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    script = """
        start()
        at_first = free_mib()
        refused = [not fits(take, 3000) for take in LIMITS]
        stack_at_launch(1000)
        tell([refused, at_first - free_mib()])
    """
    wrapper = ("env", f"LD_LIBRARY_PATH={tmp_path}:{lab.env['LD_LIBRARY_PATH']}")
    assert run(lab, "--memory 2Gi", script, wrapper) == [[True] * len(LIMITS), pytest.approx(1000, abs=2)]
