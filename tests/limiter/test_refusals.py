"""A job is told once that it has reached its memory limit."""

import json
import re
import sys

import pytest

from tests.helpers import needs_user_namespaces
from tests.lab import ESCAPED, python
from tests.limiter.folders import job_folder
from tests.limiter.vendors import CANN_9_1, NVIDIA, on, slices_of

MESSAGE = re.compile(
    r"aliquot: this job has reached its memory limit on (?:CUDA device|NPU) (\d) \((\S+)\)\. "
    r"It held (\d+) of its (\d+) MiB, and (.+) (\d+) MiB more\. Raise ([^.]+)\."
    r"(?: `aliquot resize` raises it while the job runs\.)?\n"
)


@pytest.mark.simulator_only
@on(NVIDIA, slow=[CANN_9_1])
def test_many_processes_and_refusals_give_one_message_with_the_figures(new_lab, vendor):
    script = """
        import os, subprocess, sys
        tell(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[-1])
        start(1)
        allocate(1000)
        tell(4096 - free_mib())
        assert not fits(allocate, 3000)
        child = f"from {CLIENT} import *; start(0); assert not fits(allocate, 5000) and not fits(allocate, 6000)"
        children = [subprocess.Popen([sys.executable, "-c", child]) for _ in range(2)]
        assert [child.wait() for child in children] == [0, 0]
    """
    lab = vendor.lab(new_lab, 2)
    output, errors = lab.start("--gpus 2 --memory 4Gi", *vendor.python(script)).finish()
    uuid, held_mib = map(json.loads, output.splitlines())
    if lab.is_ascend:
        uuid = slices_of(lab, 0)[1].id
    expected = ("1", uuid, str(held_mib), "4096", "asked for", "3000", "it with `aliquot run --memory`")
    assert MESSAGE.fullmatch(errors).groups() == expected


@pytest.mark.simulator_only
@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("allocators.pooled(64)", "asked for"),
        ("allocators.virtual(64)", "asked for"),
        ("allocators.graph(64)", "asked for"),
        ("driver_memory.stack_limit(64)", "asked for"),
        ("driver_memory.module(64)", "for stacks, code and graphs the driver has taken"),
        ("ok(cu.cuCtxCreate(None, 0, 0))", "a CUDA context takes"),
    ],
)
def test_each_way_of_being_refused_is_told(lab, tmp_path, action, cause):
    script = f"""
        from tests.limiter import allocators, driver_memory
        start()
        allocate(free_mib() - 10)
        assert not fits(lambda: {action})
    """
    errors = lab.spawn(python(script), env=job_folder(lab, tmp_path)).finish()[1]
    _, _, held_mib, limit_mib, told_cause, more_mib, _ = MESSAGE.fullmatch(errors).groups()
    assert (told_cause, int(held_mib), limit_mib) == (cause, pytest.approx(2038, abs=2), "2048")
    assert int(more_mib) >= 60


@pytest.mark.simulator_only
def test_nothing_is_said_if_a_pool_makes_room_or_the_gpu_itself_is_full(lab):
    script = """
        from tests.limiter import allocators, driver_memory
        start()
        keep_all = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cu.cuuint64_t(2**60)
        ok(cu.cuMemPoolSetAttribute(ok(cu.cuDeviceGetDefaultMemPool(0)), *keep_all))
        for take in (allocators.plain, driver_memory.module):
            allocators.pooled(free_mib() // 32 * 32)()
            take(64)()
        tell("ready"), pause()
        tell(fits(allocate, 1000))
    """
    job = lab.start("--memory 2Gi", *python(script))
    job.hear()
    lab.spawn([*ESCAPED, *python("start(); allocate(free_mib() - 100); tell(0); pause()")]).hear()
    job.resume()
    assert job.finish() == ("false\n", "")


@needs_user_namespaces
def test_a_container_is_told_of_its_own_limit_and_again_once_restarted(lab, tmp_path):
    env = job_folder(lab, tmp_path)
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "sh", "-c", '"$@"; "$@"', "sh"]
    script = "import ctypes as c; d = c.CDLL('libcuda.so.1'); p = c.c_void_p(); d.cuInit(0); "
    script += "d.cuCtxCreate_v2(c.byref(p), 0, 0); d.cuMemAlloc_v2(c.byref(p), c.c_size_t(2**32))"
    for _ in range(2):
        errors = lab.spawn([*container, sys.executable, "-c", script], env=env).finish()[1]
        assert MESSAGE.fullmatch(errors)[7] == "the container's GPU memory limit"
