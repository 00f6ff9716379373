"""Pods with Ascend soft slices, under either hand-off."""

import json
from contextlib import contextmanager

from tests.cluster.control_plane import RefusedError
from tests.cluster.sandbox import WORK
from tests.helpers import eventually, gpu, npu

SOFT = {"huawei.com/vnpu-mode": "hami-core"}

# Tries each size in turn, and keeps what it gets.
FILLER = """
import json, os, signal, sys
from aliquot.drivers.ascend import acl
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
device, held, fits = acl.Device(0), [], []
for mib in sys.argv[1:]:
    try:
        held.append(acl.Memory(int(mib) << 20))
        fits.append(True)
    except acl.OutOfMemoryError:
        fits.append(False)
size_mib = device.memory_bytes()[1] >> 20
print(json.dumps({"size_mib": size_mib, "fits": fits, "template": os.environ.get("ASCEND_VNPU_SPECS")}), flush=True)
signal.pause()
"""


@contextmanager
def in_soft_mode(cluster):
    """Only the agent is told, since a scheduler goes by the inventory."""
    config = WORK / "devices.json"
    usual = config.read_text()

    def restart_agent(text, *, is_soft):
        config.write_text(text)
        cluster.agent.restart()
        eventually(lambda: cluster.device("Ascend910B3").get("soft", False) == is_soft)

    restart_agent(json.dumps(json.loads(usual) | {"vnpus": {"hamiVnpuCore": True}}), is_soft=True)
    try:
        yield
    finally:
        cluster.clean()
        restart_agent(usual, is_soft=False)
        for device in cluster.inventory():
            if device["kind"].startswith("Ascend"):
                cluster.machine.share_npu(device["index"], shared=False)


def check_each_is_held_to_its_own_limit(cluster, python, volumes, gpu_runtime_class=None):
    def start(name, limits, *sizes, annotations=SOFT, **spec):
        main = python("main", limits, "-c", FILLER, *map(str, sizes))
        cluster.create(name, containers=[main], volumes=volumes, annotations=annotations, **spec)

    def told(name):
        return json.loads(eventually(lambda: cluster.log(name), timeout_s=120, ignoring=RefusedError))

    with in_soft_mode(cluster):
        start("large", npu("910B3", memory=17001, core=30), 17002, 16000, 1500)
        start("small", npu("910B3", memory=5003), 5004, 4000, 1500)
        # Under the device plugin, both of its resources bring the limiter's mounts.
        start("whole", npu("310P") | gpu(mem=1000), 18000, annotations={}, runtimeClassName=gpu_runtime_class)
        assert told("large") == {"size_mib": 17001, "fits": [False, True, False], "template": None}
        assert told("small") == {"size_mib": 5003, "fits": [False, True, False], "template": None}
        assert cluster.grant("large")[0]["id"] == cluster.grant("small")[0]["id"]
        assert told("whole")["fits"] == [True]
        assert not cluster.chips["910B3"].vnpus()
