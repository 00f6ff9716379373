"""Ascend slices on the real kubelet, under Huawei's runtime or its stand-in. See ascend_node.py."""

import subprocess
import time
from functools import partial

import pytest
import yaml

from tests.cluster import images
from tests.cluster.ascend_node import DRIVER_LIBRARY
from tests.cluster.cluster import PHYSICAL_IDS, PODS
from tests.cluster.control_plane import kubectl
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.soft_slices import check_each_is_held_to_its_own_limit
from tests.helpers import ROOT, container, eventually, npu

QUARTER = "vir05_1c_16g"
SWEEPS_S = 3  # six looks by the agent, which needs two to act


@pytest.mark.parametrize(
    ("example", "chip", "template", "memory_mib", "warned"),
    [("ascend-910b", "910B3", QUARTER, 16384, False), ("ascend-310p", "310P", "vir01", 3072, True)],
)
def test_the_guides_request_runs(cluster, example, chip, template, memory_mib, warned):
    manifest = yaml.safe_load((ROOT / f"examples/pods/{example}.yaml").read_text())
    del manifest["spec"]["containers"][0]["command"]
    created = cluster.admin.post(PODS, cluster.runnable(manifest))
    assert bool(cluster.admin.warnings) == warned
    assert created["spec"]["runtimeClassName"] == "ascend"

    seen = cluster.seen_by(manifest["metadata"]["name"])
    assert seen["env"]["ASCEND_VISIBLE_DEVICES"] == str(PHYSICAL_IDS[chip])
    assert seen["env"]["ASCEND_VNPU_SPECS"] == template
    assert [(d["memory_mib"], d["template"]) for d in seen["grant"]["devices"]] == [(memory_mib, template)]
    [(vnpu_id, made)] = cluster.chips[chip].vnpus().items()
    assert (made, seen["dev"]) == (template, [f"davinci{vnpu_id}"])


def in_pod(cluster, name, script):
    eventually(lambda: cluster.pod(name)["status"]["phase"] == "Running")
    return kubectl("exec", name, "--", "sh", "-c", script).split()


def test_a_container_gets_its_own_device_and_the_drivers_libraries(cluster):
    no_driver = [{"name": "ASCEND_RUNTIME_OPTIONS", "value": "NODRV"}]
    cluster.create("whole", npu("310P"))
    cluster.create("slice", npu("910B3", memory=2000), image=images.GREEDY)
    cluster.create("no-driver", containers=[container("main", npu("910B3", memory=32768), env=no_driver)])
    cluster.create("plain-slice", npu("910B3", memory=2000))
    names = ("whole", "slice", "plain-slice", "no-driver")

    # The test bed gives each of the node's device files its chip's or vNPU's id as the minor number.
    minors = {name: in_pod(cluster, name, "stat -c %T /dev/davinci[0-9]*") for name in names}
    owned = {PHYSICAL_IDS["310P"]: "whole"} | cluster.chips["910B3"].vnpus()
    devices = [owned.pop(int(minor, 16)) for name in names for minor in minors[name]]
    assert devices == ["whole", QUARTER, QUARTER, "vir10_3c_32g"]

    libraries = {name: in_pod(cluster, name, f"ls {DRIVER_LIBRARY} 2>/dev/null || true") for name in names}
    assert libraries == {name: [str(DRIVER_LIBRARY)] for name in names} | {"no-driver": []}
    # Of the first process, since `kubectl exec` starts from the spec that the runtime hadn't edited yet.
    (search_path,) = in_pod(cluster, "slice", "xargs -0 -n 1 </proc/1/environ | sed -n s/^LD_LIBRARY_PATH=//p")
    assert str(DRIVER_LIBRARY.parent) in search_path.split(":")


def test_a_vnpu_of_the_images_own_template_is_not_the_grant_and_is_removed(cluster):
    image = "testbed.invalid/own-template:1"
    images.load(image, [images.busybox_layer()], ["ASCEND_VNPU_SPECS=vir10_3c_32g"])
    cluster.create("overreaching", npu("910B3", memory=2000), image=image)
    assert len(cluster.seen_by("overreaching")["dev"]) == 1
    eventually(lambda: not cluster.chips["910B3"].vnpus())


def test_the_runtime_destroys_and_remakes_the_vnpu_across_a_restart(cluster):
    cluster.create("crashy", npu("910B3", memory=2000))
    first = cluster.seen_by("crashy")
    cluster.agent.stop()  # So that nothing but the runtime's own hook can remove a vNPU.
    try:
        eventually(lambda: cluster.pod("crashy")["status"]["phase"] == "Running")
        # From outside, since a `kill` in the container can die with it before it has exited.
        id = cluster.pod("crashy")["status"]["containerStatuses"][0]["containerID"][-64:]
        subprocess.run(["ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "KILL", id], check=True)

        def restarted():
            status = cluster.pod("crashy")["status"]["containerStatuses"][0]
            return status["restartCount"] == 1 and "running" in status["state"]

        eventually(restarted)
        assert cluster.seen_by("crashy") == first
        assert list(cluster.chips["910B3"].vnpus().values()) == [QUARTER]
        cluster.delete("crashy")
        eventually(lambda: not cluster.chips["910B3"].vnpus())
    finally:
        cluster.agent.start()
        cluster.wait_for_plugins()


def test_containers_of_one_pod_get_their_own_templates(cluster):
    cluster.create(
        "several",
        initContainers=[container("whole", npu("310P"))],
        containers=[container("small", npu("310P", memory=1000)), container("large", npu("310P", core=50))],
    )
    whole = cluster.seen_by("several", "whole")
    assert "ASCEND_VNPU_SPECS" not in whole["env"]
    assert whole["dev"] == [f"davinci{PHYSICAL_IDS['310P']}"]
    assert [cluster.seen_by("several", name)["env"]["ASCEND_VNPU_SPECS"] for name in ("small", "large")] == [
        "vir01",
        "vir04",
    ]
    assert sorted(cluster.chips["310P"].vnpus().values()) == ["vir01", "vir04"]


def test_a_leaked_vnpu_is_removed_and_an_idle_pods_is_not(cluster):
    chip = cluster.chips["910B3"]
    cluster.create("idle", npu("910B3", memory=2000))
    cluster.seen_by("idle")
    before = chip.vnpus()
    leaked = chip.create("vir10_3c_32g")
    eventually(lambda: leaked not in chip.vnpus())
    time.sleep(SWEEPS_S)
    assert chip.vnpus() == before


def test_a_surplus_vnpu_counts_as_used_until_it_can_be_removed(cluster):
    chip = cluster.chips["910B3"]
    cluster.create("live", npu("910B3", memory=2000))
    # Until its status says that it runs, its own vNPU is surplus too.
    eventually(lambda: cluster.pod("live")["status"]["phase"] == "Running")
    eventually(lambda: "surplus" not in cluster.device("Ascend910B3"))
    chip.create(QUARTER)
    chip.create(QUARTER)
    eventually(lambda: cluster.device("Ascend910B3").get("surplus") == [QUARTER] * 2)
    time.sleep(SWEEPS_S)
    assert len(chip.vnpus()) == 3

    cluster.create("half", npu("910B3", memory=32768))
    assert "the most free is 16384 MiB" in cluster.pending_reason("half")
    cluster.delete("live")
    assert cluster.seen_by("half")["env"]["ASCEND_VNPU_SPECS"] == "vir10_3c_32g"
    eventually(lambda: list(chip.vnpus().values()) == ["vir10_3c_32g"])


def test_two_soft_slices_share_a_chip(cluster):
    check_each_is_held_to_its_own_limit(cluster, partial(host_python, cluster), host_volumes(cluster), "nvidia")
    # The agent that followed a soft inventory still mounts the limiter, and the next doesn't.
    cluster.agent.stop()
    cluster.wait_for_plugins(advertised=False)
    cluster.agent.start()
    cluster.wait_for_plugins()
