"""A job's memory limit changes under its running processes."""

import signal

import pytest
from msgspec.structs import replace

from aliquot.drivers.limiter import COUNTERS_BYTES, check_resizable, read_limits, reset_counters, set_limits
from aliquot.drivers.limiter.layout import LIVE_AT
from tests.limiter.resizable import ResizableJob, refusal
from tests.limiter.vendors import CANN_9_1, CANN_9_2, NVIDIA, on

pytestmark = pytest.mark.simulator_only

WHOLE_MIB = 81920
SIZES = """
import os, pynvml
def sizes():
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
    by_nvml = [pynvml.nvmlDeviceGetMemoryInfo(gpu), pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)]
    free, total = ok(cu.cuMemGetInfo())
    totals = {total, ok(cu.cuDeviceTotalMem(0)), *(memory.total for memory in by_nvml)}
    frees = {free, *(memory.free for memory in by_nvml)}
    return [sorted(size // MIB for size in each) for each in (totals, frees)]
"""


NPU_SIZES = """
def sizes():
    reports = [memory_mib(), memory_mib(cann.rtMemGetInfoEx), memory_mib(cann.rtsMemGetInfo)]
    reports.append(memory_mib(cann.rtMemGetInfo, ()))
    return [sorted({total for _, total in reports}), sorted({free for free, _ in reports})]
"""


@on(NVIDIA, CANN_9_2)
@pytest.mark.parametrize("has_locks", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["pod", "host"])
def test_a_refused_process_grows_shrinks_and_sees_each_size(any_lab, tmp_path, has_locks):
    job = ResizableJob(any_lab, tmp_path, has_locks=has_locks)
    process = job.process()
    process.run(NPU_SIZES if any_lab.is_ascend else SIZES)
    context_mib = job.held_mib()
    assert not process("fits(allocate, 3000)")

    job.resize(memory_mib=4096)
    assert process("sizes()") == [[4096], [4096 - context_mib]]
    process("free = allocators.plain(3000)")
    assert not process("fits(allocate, 2000)")

    held_mib = context_mib + 3000
    refused = refusal(job.resize, memory_mib=held_mib - 1)
    assert refused.cause == "holds-more"
    assert f"it holds {held_mib} MiB on {job.slices[0].id}" in refused.message
    assert process("total_mib()") == 4096

    process.process.send_signal(signal.SIGSTOP)  # No process has to answer.
    job.resize(memory_mib=held_mib)
    process.process.send_signal(signal.SIGCONT)
    assert process("sizes()") == [[held_mib], [0]]
    assert not process("fits(allocate, 2) or fits(allocators.pooled, 2)")
    process("free()")
    assert process("fits(allocators.pooled, 2048)")

    told = process.errors().splitlines()
    assert [line.split(" of its ")[1].split()[0] for line in told] == ["2048", "4096", str(held_mib)]
    assert job.counters.stat().st_size == COUNTERS_BYTES
    assert all(line.endswith(" `aliquot resize` raises it while the job runs.") for line in told)


@pytest.mark.slow
def test_slices_change_together_and_a_killed_process_holds_nothing(new_lab, tmp_path):
    job = ResizableJob(new_lab("2xA100-80GB"), tmp_path)
    first, second = job.process("start(0)"), job.process("start(1)")
    second("allocate(1500)")
    assert job.slices[1].id in refusal(job.resize, memory_mib=1024).message
    assert first("total_mib()") == 2048

    second.process.kill()
    second.process.wait()
    job.set((replace(job.slices[0], memory_mib=3000), replace(job.slices[1], memory_mib=1024)))
    assert first("[ok(cu.cuDeviceTotalMem(device)) // MIB for device in (0, 1)]") == [3000, 1024]


@on(slow=[NVIDIA, CANN_9_1])
def test_what_a_pool_keeps_counts_until_it_is_trimmed(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path)
    process = job.process()
    process("allocators.keep_pooled_memory(), allocators.pooled(1024)()")
    assert "cached" in refusal(job.resize, memory_mib=1024).message
    process("allocators.trim_pool()")
    job.resize(memory_mib=1024)
    assert process("total_mib()") == 1024


@pytest.mark.slow
def test_a_job_that_has_grown_to_a_whole_gpu_stays_counted(lab, tmp_path):
    job = ResizableJob(lab, tmp_path)
    job.resize(memory_mib=WHOLE_MIB, cores=100)
    job.write_grant()
    reset_counters(job.counters)
    process = job.process()
    process.run(SIZES)
    process("allocate(3000)")
    assert refusal(job.resize, memory_mib=2048).cause == "holds-more"
    job.resize(memory_mib=4096)
    assert process("sizes()") == [[4096], [4096 - job.held_mib()]]


@pytest.mark.slow
@pytest.mark.parametrize("cores", [0, 100])
def test_a_job_that_has_stepped_aside_is_refused(lab, tmp_path, cores):
    job = ResizableJob(lab, tmp_path, WHOLE_MIB, cores)
    check_resizable(job.counters, None)
    job.process()
    refused = refusal(job.resize, memory_mib=4096)
    assert refused.cause == "impossible"
    assert "started with whole devices" in refused.message
    assert 'aliquot.io/resizable: "true"' in refused.message


@pytest.mark.slow
def test_a_resizable_whole_gpu_is_counted_but_only_the_driver_answers_it(lab, tmp_path):
    def view(folder, resizable):
        job = ResizableJob(lab, tmp_path / folder, WHOLE_MIB, 100)
        job.slices = job.sized(resizable=resizable)
        job.write_grant()
        process = job.process()
        process.run(SIZES)
        oversubscribes = "fits(lambda: ok(cu.cuMemFree(ok(cu.cuMemAllocManaged(90000 * MIB, 1)))))"
        return job, process, process(f"fits(allocate, 3000), fits(allocate, 90000), {oversubscribes}, sizes()")

    _, plain, plain_view = view("plain", resizable=False)
    plain.errors()
    job, process, counted_view = view("counted", resizable=True)
    assert (counted_view, job.refusals()) == (plain_view, 0)

    assert refusal(job.resize, memory_mib=2048).cause == "holds-more"
    job.resize(memory_mib=4096)
    assert process("sizes()") == [[4096], [4096 - job.held_mib()]]
    job.resize(memory_mib=WHOLE_MIB)
    assert process("sizes()") == plain_view[-1]
    assert process.errors() == ""


@pytest.mark.slow
def test_a_whole_job_that_is_resized_before_it_uses_cuda_is_held_to_that(lab, tmp_path):
    job = ResizableJob(lab, tmp_path, WHOLE_MIB, 100)
    process = job.process("ok(cu.cuDriverGetVersion())")
    job.resize(memory_mib=2048)
    assert process("start() and (total_mib(), fits(allocate, 3000))") == [2048, False]


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, LIVE_AT], ids=["agent", "command"])
def test_on_an_older_releases_counters_the_grant_holds(lab, tmp_path, size):
    job = ResizableJob(lab, tmp_path, ceiling_mib=8192)
    job.counters.write_bytes(bytes(size))
    process = job.process()
    assert process("total_mib(), fits(allocate, 1000), fits(allocate, 1000)") == [2048, True, False]
    assert "older release" in refusal(set_limits, job.counters, None, job.slices, job.slices).message
    assert read_limits(job.counters, job.slices) is None
    assert job.counters.stat().st_size == LIVE_AT < COUNTERS_BYTES
    assert process.errors().endswith("Raise the container's GPU memory limit.\n")
