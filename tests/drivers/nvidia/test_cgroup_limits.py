"""The limit that NVIDIA's driver keeps on a cgroup, with no limiter. `make test-gpu` runs these on a real driver."""

import ctypes
import os
import sys

import pynvml
import pytest

from aliquot.drivers.nvidia.cgroup_limits import GetLimits, SetLimits
from tests.cluster.sandbox import cgroup_mounts, own_cgroups, remove_cgroup
from tests.helpers import simulated
from tests.lab import ON_HARDWARE
from tests.limiter.resizable import OBEY, Puppet

pytestmark = pytest.mark.slow

OPERATOR = """
from pathlib import Path
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.cgroup_limits import NvidiaCgroupLimiter
from aliquot.drivers.nvidia.nvml import Nvml
nvml = Nvml()
gpu, limiter = nvml.gpu(0), NvidiaCgroupLimiter(nvml)
def limit(cgroup, mib):
    try:
        return limiter.limit(gpu.uuid, Path(cgroup), mib)
    except DriverError as error:
        return str(error)
def read_mib(cgroup):
    return [size // MIB for size in limiter.read(gpu.uuid, Path(cgroup))]
"""


@pytest.fixture
def cgroup():
    """A new one below the test's own."""
    points = [point for point, kind, _ in cgroup_mounts() if kind == "cgroup2"]
    parents = [folder for folder in own_cgroups() if any(folder.is_relative_to(point) for point in points)]
    if not parents or os.geteuid() != 0 or not os.access(parents[0], os.W_OK):
        pytest.skip("needs root, and a cgroup v2 hierarchy that it may add to")
    made = parents[0] / f"aliquot-test-limits-{os.getpid()}"
    made.mkdir()
    yield made
    remove_cgroup(made)


@pytest.fixture
def operator(cgroup, lab):
    """It comes after the cgroup, so the lab's processes have ended when that is removed."""
    if not ON_HARDWARE:
        lab.machine.set_nvidia_driver("615")
    puppet = Puppet(lab.spawn([sys.executable, "-c", OBEY]))
    puppet.run(OPERATOR)
    if reason := puppet("limiter.why_unavailable()"):
        assert ON_HARDWARE, reason
        pytest.skip(reason)
    return puppet


def program_in(cgroup, lab, operator):
    puppet = Puppet(lab.spawn([sys.executable, "-c", OBEY], env={"CUDA_VISIBLE_DEVICES": operator("gpu.uuid")}))
    (cgroup / "cgroup.procs").write_text(str(puppet.process.pid))
    puppet("start()")
    return puppet


def test_a_cgroups_processes_share_a_limit_that_can_change(operator, cgroup, lab):
    assert operator(f"limit('{cgroup}', 4096)") is None
    first, second = (program_in(cgroup, lab, operator) for _ in "ab")
    assert (first("total_mib()"), first("fits(allocate, 2000)")) == (4096, True)
    assert (second("fits(allocate, 2500)"), second("fits(allocate, 100)")) == (False, True)
    limit_mib, used_mib = operator(f"read_mib('{cgroup}')")
    assert (limit_mib, 2100 < used_mib <= 4096) == (4096, True)  # with the contexts
    assert second("fits(lambda: ok(cu.cuMemAllocManaged(2500 * MIB, 1)))")

    assert operator(f"limit('{cgroup}', 8192)") is None
    assert second("fits(allocate, 2500)")
    assert operator("start() and fits(allocate, 9000)")  # It is in another cgroup.
    assert operator(f"limit('{cgroup}', 2**30)") is None
    assert operator(f"read_mib('{cgroup}')")[0] == operator("gpu.memory_mib")
    assert "nvmlDeviceSetMemoryLimits_v1" in operator(f"limit('{cgroup}/absent', 4096)")


def test_without_dmem_a_limit_counts_only_later_memory_and_never_falls_below_that(operator, cgroup, lab):
    if ON_HARDWARE and (cgroup / "dmem.max").exists():
        pytest.skip("the kernel keeps this limit, and not the driver")
    program = program_in(cgroup, lab, operator)
    assert program("fits(allocate, 3000)")
    assert operator(f"limit('{cgroup}', 2048)") is None
    assert (program("fits(allocate, 1500)"), program("fits(allocate, 1000)")) == (True, False)
    assert operator(f"limit('{cgroup}', 1024)") is not None
    assert operator(f"read_mib('{cgroup}')")[0] == 2048


@pytest.mark.simulator_only
def test_an_older_driver_is_named():
    script = "from tests.cuda import *\n" + OPERATOR + "tell(limiter.why_unavailable())"
    assert "driver 580.65.06 has no memory limit for a cgroup" in simulated("1xA100-80GB", script)


@pytest.mark.simulator_only
def test_the_structures_are_nvidias():
    for ours, name in ((SetLimits, "c_nvmlSetMemoryLimits_v1_t"), (GetLimits, "c_nvmlGetMemoryLimits_v1_t")):
        theirs = getattr(pynvml, name)
        assert (list(ours._fields_), ctypes.sizeof(ours)) == (theirs._fields_, ctypes.sizeof(theirs))
