"""Pods with limits on a node that uses DRA: a real kubelet, containerd with CDI, and no vendor's runtime."""

import json
import re
import sys

import yaml

from tests.cluster import images
from tests.cluster.cluster import PODS
from tests.cluster.dra import DRA_NODE, MIG_GPU
from tests.cluster.soft_slices import check_each_is_held_to_its_own_limit
from tests.cluster.worker import NODE
from tests.helpers import ROOT, container, eventually, gpu, npu, sidecar

PLAIN_GPUS = {"nvidia.com/use-gputype": "40GB"}
MIG = {"nvidia.com/vgpu-mode": "mig"}

# Tells what CUDA shows, which of the sizes in its arguments fit, and the share of the GPU's time that it gets.
MEASURE = """
import time, uuid
from tests.cuda import *
start()
sizes = [fits(allocate, int(mib)) for mib in sys.argv[1:]]
burn, began = burner(), time.monotonic()
for _ in range(150):
    burn(2_000_000)
ok(cu.cuCtxSynchronize())
tell({
    "count": ok(cu.cuDeviceGetCount()),
    "uuid": str(uuid.UUID(bytes=ok(cu.cuDeviceGetUuid(0)).bytes)),
    "total_mib": ok(cu.cuMemGetInfo())[1] // MIB,
    "fits": sizes,
    "share": 0.3 / (time.monotonic() - began),
})
"""


def example(name):
    """The pods that a file in examples/pods stands for."""
    for manifest in yaml.safe_load_all((ROOT / f"examples/pods/{name}.yaml").read_text()):
        template = manifest["spec"].get("template", manifest)
        for number in range(manifest["spec"].get("replicas", 1)):
            copy = json.loads(json.dumps(template))
            metadata = copy.get("metadata", {}) | {"name": f"{manifest['metadata']['name']}-{number}"}
            yield {"metadata": metadata, "spec": copy["spec"]}


def measure(dra, name, *sizes_mib, container="main"):
    return json.loads(dra.run_in(name, sys.executable, "-c", MEASURE, *map(str, sizes_mib), container=container))


def with_python(dra, manifest):
    """The manifest, with this machine's Python in its containers. The test bed has no image with CUDA's bindings."""
    for each in manifest["spec"]["containers"]:
        python = dra.python(each["name"], None)
        each |= {key: python[key] for key in ("volumeMounts", "workingDir")}
    manifest["spec"]["volumes"] = dra.python_volumes()
    return manifest


def create(dra, manifest):
    runnable = dra.runnable(manifest, images.GREEDY)
    runnable["spec"]["terminationGracePeriodSeconds"] = 1  # The examples' commands ignore SIGTERM.
    return dra.admin.post(PODS, runnable)


def test_the_nvidia_examples_run_and_are_held_to_their_limits(dra):
    dra.create("occupant", gpu(), annotations=MIG)  # The examples could land on that GPU too, and be rounded up.
    dra.bound("occupant")
    for manifest in example("nvidia-shared"):
        create(dra, with_python(dra, manifest))
    [shared] = {dra.grant(f"serve-{number}", "model")[0]["id"] for number in range(3)}
    [whole] = dra.grant("finetune-0")
    assert "nvidia.com/gpu" not in dra.node()["status"]["allocatable"]

    seen = measure(dra, "serve-0", 4096, 4096, container="model")
    assert seen.pop("share") < 0.32
    assert seen == {"count": 1, "uuid": shared.removeprefix("GPU-"), "total_mib": 6144, "fits": [True, False]}
    seen = measure(dra, "finetune-0", 30000)
    assert (seen["count"], f"GPU-{seen['uuid']}", seen["fits"]) == (1, whole["id"], [True])
    # The simulator's minor numbers are one more than its indices.
    assert dra.device_files("finetune-0") == [f"/dev/nvidia{(whole['index'] + 1) % 3}"]
    assert dra.run_in("finetune-0", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES") == "void\n"
    assert len(dra.claims()) == 5


def test_the_ascend_examples_have_a_vnpu_each_from_prepare_to_unprepare(dra):
    expected = {"guide-910b-0": ("910B3", "vir05_1c_16g"), "guide-310p-0": ("310P", "vir01")}
    assert not any(chip.vnpus() for chip in dra.chips.values())
    for name in ("ascend-910b", "ascend-310p"):
        create(dra, next(example(name)))
    for name, (kind, template) in expected.items():
        files = dra.device_files(name)
        [(id, made)] = dra.chips[kind].vnpus().items()
        assert (files, made) == ([f"/dev/davinci{id}"], template)
        # The test bed gives /dev/vdavinciN the minor number N.
        assert int(dra.run_in(name, "stat", "-c", "%T", files[0]), 16) == id

    dra.delete("guide-910b-0")
    eventually(lambda: not dra.chips["910B3"].vnpus())
    assert len(dra.chips["310P"].vnpus()) == 1
    dra.create("whole", npu("910B3"))
    assert dra.seen_by("whole")["dev"] == [f"davinci{dra.device('Ascend910B3')['index']}"]
    assert not dra.chips["910B3"].vnpus()


def test_each_container_of_a_pod_gets_its_own_slice_and_one_without_limits_gets_nothing(dra):
    first = [container("init", gpu(2, mem=1000)), container("prepare", npu("310P", memory=1024))]
    containers = [container("main", gpu(mem=2000)), container("bystander")]
    dra.create(
        "mixed",
        image=images.GREEDY,
        annotations=PLAIN_GPUS,
        initContainers=[*first, sidecar("side", gpu(mem=3000))],
        containers=containers,
    )
    for name, sizes in (("init", [1000, 1000]), ("side", [3000]), ("main", [2000])):
        assert [each["memory_mib"] for each in dra.seen_by("mixed", name)["grant"]["devices"]] == sizes
    assert dra.seen_by("mixed", "prepare")["dev"] == [f"davinci{id}" for id in dra.chips["310P"].vnpus()]
    assert dra.seen_by("mixed", "main")["dev"] == []
    assert len(dra.device_files("mixed")) == 1
    everything = "ls /dev /usr/lib64 /run/aliquot /etc/ld.so.preload 2>/dev/null | grep -E 'nvidia|davinci|lib|preload'"
    assert dra.run_in("mixed", "sh", "-c", f"{everything} || true", container="bystander") == ""


def test_mig_pods_come_and_go_beside_a_running_neighbour(dra):
    def create_mig(name, memory_mib):
        main = dra.python("main", gpu(mem=memory_mib), command=["sh", "-c", "trap 'exit 0' TERM; sleep 900 & wait"])
        dra.create(name, annotations=MIG, containers=[main], volumes=dra.python_volumes())

    def instances():
        return {each.profile: each for each in dra.machine.instances(MIG_GPU)}

    busy = "import os, time\nfrom tests.cuda import *\nstart(), allocate(1000), tell([])\nburn = burner()\n"
    busy += "while not os.path.exists('/dev/shm/stop'):\n burn(1000), ok(cu.cuCtxSynchronize()), time.sleep(0.05)"
    neighbour = dra.python("main", gpu(mem=8000), "-c", busy)
    dra.create(
        "neighbour", annotations=MIG, containers=[neighbour], volumes=dra.python_volumes(), restartPolicy="Never"
    )
    create_mig("first", 30000)
    dra.told("neighbour")
    seen = measure(dra, "first", 35000, 10000)
    before = instances()
    assert before.keys() == {"1g.10gb", "3g.40gb"}
    # It gets the whole instance, which is more than it asked for, and no more than that.
    assert (seen["count"], f"MIG-{seen['uuid']}", seen["fits"]) == (1, before["3g.40gb"].uuid, [True, False])
    own, others = dra.device_files("first"), dra.device_files("neighbour")
    assert len(own) == len(others) == 3
    assert set(own) & set(others) == {"/dev/nvidia0"}

    dra.delete("first")
    create_mig("second", 15000)
    assert measure(dra, "second", 15000, 10000)["fits"] == [True, False]
    eventually(lambda: "3g.40gb" not in instances())
    assert instances()["1g.10gb"] == before["1g.10gb"]
    dra.run_in("neighbour", "touch", "/dev/shm/stop")
    eventually(lambda: dra.pod("neighbour")["status"]["phase"] != "Running")
    assert dra.pod("neighbour")["status"]["phase"] == "Succeeded"
    eventually(lambda: instances().keys() == {dra.grant("second")[0]["template"]})


def test_a_cluster_may_mix_the_hand_offs(dra):
    with dra.mixed():
        for node in (NODE, DRA_NODE):
            dra.create(node, gpu(mem=1000), nodeSelector={"kubernetes.io/hostname": node})
        dra.create("no-claim", gpu(mem=1000), annotations={"aliquot.io/hand-off": "device-plugin"})
        assert dra.bound("no-claim") == NODE
        assert dra.seen_by(NODE)["env"]["NVIDIA_VISIBLE_DEVICES"] == dra.grant(NODE)[0]["id"]
        assert dra.seen_by(DRA_NODE)["env"]["NVIDIA_VISIBLE_DEVICES"] == "void"
    for name in (NODE, DRA_NODE, "no-claim"):
        assert len(dra.device_files(name)) == 1
        assert dra.run_in(name, "cat", "/etc/ld.so.preload") == "/run/aliquot/libaliquot-limiter.so\n"


def test_a_runtime_with_no_cdi_closes_the_node_until_it_is_put_right(dra):
    def closed():
        report = dra.worker.inventory()["hand_offs"]["other"]
        return f"{report['detail']}. {report['fix']}" if report.get("closed") else ""

    try:
        dra.worker.restart_containerd(too_old=True)
        eventually(lambda: "1.6" in closed())
        dra.create("waits", gpu(mem=1000))
        assert re.search(r"containerd 1\.6.* Upgrade it to 1\.7", dra.pending_reason("waits"))
        dra.worker.restart_containerd(enable_cdi=False)
        eventually(lambda: "enable_cdi" in closed() and "1.6" not in closed())
        assert "nodeName" not in dra.pod("waits")["spec"]
    finally:
        dra.worker.restart_containerd()
    assert dra.device_files("waits")


def test_two_soft_slices_share_a_chip(dra):
    cann = str(dra.machine.libraries)  # An image brings CANN, and CDI only the driver.

    def python(*arguments):
        main = dra.python(*arguments, env=[{"name": "LD_LIBRARY_PATH", "value": cann}])
        main["volumeMounts"].append({"name": "cann", "mountPath": cann})
        return main

    volumes = [*dra.python_volumes(), {"name": "cann", "hostPath": {"path": cann}}]
    check_each_is_held_to_its_own_limit(dra, python, volumes)
