import textwrap

import pytest

from tests.limiter.vendors import CANN_9_1, CANN_9_2, NVIDIA, on

EVERY_KIND = """
    start()
    report, at_first = {}, free_mib()
    for take in allocators.ALL:
        give_back = take(2560)
        taken, second = at_first - free_mib(), fits(take, 2560)
        give_back()
        report[take.__name__] = [taken, second, at_first - free_mib()]
    tell(report)
"""


def assert_exact_for_every_kind(report):
    assert len(report) >= 10
    assert report == {kind: [pytest.approx(2560, abs=32), False, 0] for kind in report}


@on(NVIDIA, CANN_9_1, CANN_9_2)
def test_every_kind_of_allocation_is_charged_refused_and_given_back(any_lab):
    assert_exact_for_every_kind(any_lab.run("--memory 4Gi", EVERY_KIND))


def test_so_are_those_on_a_per_thread_stream(lab):
    per_thread = {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    assert_exact_for_every_kind(lab.run("--memory 4Gi", NVIDIA.preamble + textwrap.dedent(EVERY_KIND), env=per_thread))


def test_cuda_and_nvml_report_the_slice_and_the_context_counts(lab):
    script = """
        import pynvml as nvml, os
        start()
        nvml.nvmlInit()
        gpu = nvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
        allocate(1000)
        reports = [nvml.nvmlDeviceGetMemoryInfo(gpu), nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2)]
        totals = [ok(cu.cuMemGetInfo())[1], ok(cu.cuDeviceTotalMem(0)), *(r.total for r in reports)]
        really = max(p.usedGpuMemory for p in nvml.nvmlDeviceGetComputeRunningProcesses(gpu))
        tell([[t // MIB for t in totals], [4096 - free_mib(), *(r.used // MIB for r in reports)], really // MIB])
    """
    totals, used, really_used = lab.run("--memory 4Gi", script)
    assert totals == [4096] * 4
    assert used == [pytest.approx(really_used, abs=16)] * 3
    assert really_used > 1050


@on(NVIDIA, CANN_9_2)
def test_the_last_byte_fits_and_absurd_sizes_do_not(any_lab):
    script = """
        start()
        absurd = [fits(allocate_bytes, 2**64 - 1), fits(allocate_bytes, 2**63)]
        if CLIENT == "tests.cuda":
            absurd.append(fits(lambda: ok(cu.cuMemAllocPitch(2**33, 2**33, 4))))
        else:
            absurd.append(fits(made, cann.aclrtMalloc, c_size_t(2**64 - 1), 0))  # Its padding overflows.
        tell([absurd, fits(allocate, free_mib() // 2 * 2), fits(allocate, 2)])
    """
    assert any_lab.run("--memory 2Gi", script) == [[False] * 3, True, False]


def test_contexts_are_charged_and_take_their_allocations_with_them(lab):
    script = """
        primary = start()
        at_first = free_mib()
        second = ok(cu.cuCtxCreate(None, 0, 0))
        context_mib = at_first - free_mib()
        allocate(500)
        ok(cu.cuCtxDestroy(second))
        ok(cu.cuDevicePrimaryCtxRetain(0)), ok(cu.cuDevicePrimaryCtxRelease(0))
        after_destroy = free_mib()
        allocate(free_mib() // 2 * 2 - 2)
        refused = not fits(lambda: ok(cu.cuCtxCreate(None, 0, 0)))
        ok(cu.cuDevicePrimaryCtxReset(0))
        start()
        tell([context_mib == 4096 - at_first, after_destroy - at_first, refused, free_mib() - at_first])
    """
    assert lab.run("--memory 4Gi", script) == [True, 0, True, 0]


@on(NVIDIA, slow=[CANN_9_1])
def test_a_slice_too_small_for_a_context_says_so(any_lab, vendor):
    output, errors = any_lab.start("--memory 16", *vendor.python("tell(fits(start))")).finish()
    assert output == "false\n"
    assert ("opening the NPU takes" if vendor.cann else "a CUDA context takes") in errors


@on(NVIDIA, slow=[CANN_9_1, CANN_9_2])
def test_memory_that_a_pool_keeps_counts_until_it_is_needed(any_lab):
    script = """
        start()
        allocators.keep_pooled_memory()
        at_first = free_mib()
        allocators.pooled(2560)()
        allocators.pooled(2560)()
        tell([at_first - free_mib(), fits(allocate, 2560)])
    """
    assert any_lab.run("--memory 4Gi", script) == [2560, True]


def test_a_graph_that_reuses_its_memory_is_charged_once(lab):
    script = """
        start()
        stream, at_first = new_stream(), free_mib()
        def thrice():
            for _ in range(3):
                ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(2560 * MIB, stream)), stream))
        graph = captured(stream, thrice)
        before = at_first - free_mib()
        for _ in range(3):
            ok(cu.cuGraphLaunch(graph, stream))
        tell([before, at_first - free_mib()])
    """
    assert lab.run("--memory 4Gi", script) == [0, pytest.approx(2560, abs=32)]


def test_a_graph_that_frees_its_leftovers_on_launch_can_run_again(lab):
    script = """
        start()
        stream = new_stream()
        ok(cu.cuStreamBeginCapture(stream, GLOBAL))
        ok(cu.cuMemAllocAsync(2560 * MIB, stream))
        auto_free = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
        graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), auto_free))
        tell([int(cu.cuGraphLaunch(graph, stream)[0]) for _ in range(3)] + [fits(allocate, 2000)])
    """
    assert lab.run("--memory 4Gi", script) == [0, 0, 0, False]


@pytest.mark.simulator_only
@on(NVIDIA, slow=[CANN_9_2])
def test_limits_are_per_device_and_follow_the_device_named(new_lab, vendor):
    script = """
        start(1), start(0)
        allocators.physical(1500, device=1)
        refused = not fits(allocators.own_pool, 1000, 1)
        first = free_mib()
        start(1)
        tell([first - free_mib(), refused])
    """
    assert vendor.lab(new_lab, 2).run("--gpus 2 --memory 2Gi", script) == [1500, True]


@pytest.mark.simulator_only
def test_a_gpu_outside_the_grant_is_refused(new_lab):
    script = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
        ok(cu.cuInit(0))
        tell([int(cu.cuDevicePrimaryCtxRetain(device)[0]) for device in (0, 1)])
    """
    assert new_lab("2xA100-80GB").run("--memory 2Gi", script) == [800, 0]


@on(NVIDIA, CANN_9_1)
def test_processes_share_the_limit_and_a_killed_ones_share_comes_back(any_lab):
    script = """
        import subprocess, sys
        holder = f"from {CLIENT} import *; start(); allocate(2000); tell(0); pause()"
        child = subprocess.Popen([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
        start()
        before = fits(allocate, 2000)
        child.kill(), child.wait()
        tell([before, fits(allocate, 2000)])
    """
    assert any_lab.run("--memory 4Gi", script) == [False, True]


@on(NVIDIA, slow=[CANN_9_2])
def test_a_forked_child_neither_keeps_nor_frees_its_parents_share(any_lab):
    script = """
        import os, subprocess, sys
        holder = f'''
        from {CLIENT} import *
        import os
        start(); allocate(2000)
        if os.fork() == 0:
            os._exit(0)
        os.wait(); tell(0); pause()
        if os.fork() == 0:
            pause()
        os._exit(0)
        '''
        child = subprocess.Popen([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
        start()
        before = fits(allocate, 2000)
        os.write(child.stdin.fileno(), b"\\n"), child.wait()
        tell([before, free_mib() > 2000])
    """
    assert any_lab.run("--memory 4Gi", script) == [False, True]
