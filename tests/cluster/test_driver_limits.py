"""The driver's own limit on a real container's real cgroup. The driver is simulated."""

import json
import sys

import pytest

from aliquot.kube.agent.resizing.driver_limits import MARGIN_MIB
from aliquot.kube.objects.driver_limits import read_driver_limits
from tests.cluster.control_plane import kubectl
from tests.cluster.holder import Holder, resize
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.sandbox import WORK, cgroup_mounts
from tests.helpers import aliquot, container, eventually, gpu

ADMIN = ("--kubeconfig", WORK / "admin.kubeconfig")

# A copy of the driver in a namespace of its own, which the limiter doesn't see.
BYPASS = """
import ctypes, json, sys
libc = ctypes.CDLL("libc.so.6")
libc.dlmopen.restype = ctypes.c_void_p
cuda = ctypes.CDLL("", handle=libc.dlmopen(ctypes.c_long(-1), b"libcuda.so.1", 2))
context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
print(json.dumps(cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(int(sys.argv[1]) * 2**20)) == 0))
"""


def start_elastic(cluster, name, device, hierarchy):
    main = host_python(cluster, "main", gpu(mem=4096), "-m", "tests.cluster.holder", name)
    volumes = host_volumes(cluster)
    if hierarchy != "/sys/fs/cgroup":  # The simulated driver has to see it, and beside v1 runc doesn't mount it.
        main["volumeMounts"].append({"name": "cgroups", "mountPath": "/cgroups", "readOnly": True})
        volumes.append({"name": "cgroups", "hostPath": {"path": hierarchy}})
    init = container("init", gpu(mem=1000), command=["true"])  # It has the same token, and counters of its own.
    annotations = {"aliquot.io/memory-ceiling": "8Gi", "nvidia.com/use-gpuuuid": device["id"]}
    cluster.create(name, containers=[main], initContainers=[init], volumes=volumes, annotations=annotations)
    return Holder(name)


def bypass_fits(name, memory_mib):
    eventually(lambda: "true" in kubectl("get", "pod", name, "-o=jsonpath={.status.containerStatuses[0].ready}"))
    return json.loads(kubectl("exec", name, "-c", "main", "--", sys.executable, "-c", BYPASS, str(memory_mib)))


def restart_agent(cluster, driver, command):
    cluster.agent.stop()
    cluster.wait_for_plugins(advertised=False)
    cluster.machine.set_nvidia_driver(driver)
    cluster.agent.command = command
    cluster.agent.start()
    cluster.wait_for_plugins()


@pytest.fixture
def hierarchy():
    """On a machine with cgroup v1, runc puts each container in the v2 hierarchy beside it too."""
    points = [str(point) for point, kind, _ in cgroup_mounts() if kind == "cgroup2"]
    return points[0] if points else pytest.skip("needs a cgroup v2 hierarchy")


@pytest.fixture
def upgrade_driver(cluster, hierarchy):
    usual = cluster.agent.command
    yield lambda: restart_agent(cluster, "615", [*usual, f"--cgroup-dir={hierarchy}"])
    restart_agent(cluster, "580", usual)


def test_a_program_that_goes_round_the_limiter_is_stopped_by_the_driver(cluster, hierarchy, upgrade_driver):
    def drivers_limit_mib():
        limits = read_driver_limits(cluster.pod("train")["metadata"]["annotations"])
        return limits and limits["main"].limits_mib.get(device["id"])

    def enforcers():
        [node] = json.loads(aliquot("status", "--json", *ADMIN).stdout)["nodes"]
        return [piece["enforced_by"] for each in node["devices"] for piece in each["slices"]]

    device = cluster.device("nvidia")
    train = start_elastic(cluster, "train", device, hierarchy)
    assert bypass_fits("train", 20000)
    assert (enforcers(), drivers_limit_mib()) == (["limiter"] * 2, {})

    upgrade_driver()
    eventually(lambda: drivers_limit_mib() == 4096 + MARGIN_MIB)
    assert (bypass_fits("train", 5000), bypass_fits("train", 3000)) == (False, True)
    assert enforcers() == ["limiter", "limiter+driver"]
    assert "on worker it is in use" in aliquot("doctor", *ADMIN, *cluster.config_flags).stdout

    eventually(lambda: train.hold(7000))
    assert not train.hold(10000)
    assert "reached its memory limit" in cluster.whole_log("train")
    resize(cluster, "train", "--memory", "12Gi")
    assert train.hold(11000)

    train.order("exit")
    eventually(lambda: cluster.pod("train")["status"]["containerStatuses"][0]["restartCount"])
    eventually(lambda: not bypass_fits("train", 13000), ignoring=AssertionError)
    assert train.hold(11000)
