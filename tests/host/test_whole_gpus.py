"""A job with whole GPUs is kept off the others, and is otherwise left alone."""

import json

import pytest

from aliquot.host.owners import RunJobs
from tests.lab import ESCAPED, python

pytestmark = pytest.mark.simulator_only


@pytest.fixture
def lab(new_lab):
    return new_lab("2xA100-80GB")


def used_mib(lab):
    return [device["used_memory_mib"] for job in lab.jobs() for device in job["devices"]]


@pytest.mark.parametrize(("visible", "contexts"), [("0", [800]), ("0,1", [800, 0])])
def test_a_neighbours_gpu_is_refused(lab, visible, contexts):
    script = """
        from tests.limiter.allocators import physical
        ok(cu.cuInit(0))
        contexts = [int(cu.cuDevicePrimaryCtxRetain(device)[0]) for device in range(ok(cu.cuDeviceGetCount()))]
        try:
            physical(2)
        except CudaError as error:
            tell([contexts, int(cu.cuCtxCreate(None, 0, 0)[0]), *error.args])
    """
    lab.hold("--memory 75Gi")
    output, errors = lab.start("", "env", f"CUDA_VISIBLE_DEVICES={visible}", *python(script)).finish()
    assert json.loads(output) == [contexts, 800, 101]
    assert "Leave CUDA_VISIBLE_DEVICES as it was set" in errors


def test_its_own_gpu_is_not_limited_and_its_use_is_reported(lab, monkeypatch):
    script = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        start()
        allocate(1000), burner()(1000)
        tell([ok(cu.cuMemGetInfo())[1] // MIB, len(os.listdir("/proc/self/task"))])
        pause()
    """
    outside = lab.spawn(python(script))
    expected = outside.hear()
    outside.finish()
    job = lab.start("", *python(script))
    assert job.hear() == expected
    assert used_mib(lab) == [1248]
    monkeypatch.setenv("ALIQUOT_STATE_DIR", lab.env["ALIQUOT_STATE_DIR"])
    assert [(holding.whole, holding.used_bytes) for holding in RunJobs().report([]).holdings] == [(True, None)]


def test_with_no_other_gpu_nothing_is_preloaded(lab):
    assert lab.start("--gpus 2", "sh", "-c", 'echo "[$LD_PRELOAD]"').finish()[0] == "[]\n"


def test_memory_that_others_put_on_its_gpu_is_not_shown_as_its_own(lab):
    intruder = python("start(); allocate(5000); tell(0); pause()")
    lab.hold("")
    escaped = lab.start("", *ESCAPED, *intruder)
    escaped.hear()
    assert used_mib(lab) == [0, 0]
    escaped.finish()
    # One that no job started may be the job's all the same, as in a container that a daemon runs for it.
    lab.spawn(intruder).hear()
    assert used_mib(lab) == [None]


def test_a_slice_of_all_the_memory_shows_its_use(lab):
    lab.start("--memory 80Gi", *python("start(); allocate(1000); tell(0); pause()")).hear()
    assert used_mib(lab) == [1248]
