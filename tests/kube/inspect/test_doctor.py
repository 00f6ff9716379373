"""The checks of a node. Those that need an API server are in tests/cluster/test_operating.py."""

import asyncio
import json
from types import SimpleNamespace

import msgspec
import pytest

from aliquot.drivers.ascend.checks import OLDEST_DRIVER as OLDEST_ASCEND
from aliquot.drivers.nvidia.checks import OLDEST_DRIVER as OLDEST_NVIDIA
from aliquot.drivers.versions import check_driver_version
from aliquot.kube.access import agent_policy
from aliquot.kube.inspect.doctor.chosen_nodes import check_nodes
from aliquot.kube.inspect.doctor.cluster import (
    _check_policy,
    _check_runtime_classes,
    _check_webhook,
    check_version,
)
from aliquot.kube.inspect.doctor.hand_offs import check_this_node
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.webhook.policies import policies
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from tests.exporter import free_port
from tests.helpers import gpu, pod
from tests.kube.runtimes.test_runtimes import PACKAGED, RUNNING_DOCKER, nvidia_driver, write
from tests.kube.world import READER, World, node_object

CONTAINERD = """
default_runtime_name = "nvidia"
[plugins.cri.containerd.runtimes.nvidia.options]
BinaryName = "/usr/bin/nvidia-container-runtime"
[plugins.cri.containerd.runtimes.runc.options]
BinaryName = "/usr/local/Ascend/Ascend-Docker-Runtime/ascend-docker-runtime"
"""


def host(folder, text):
    (folder / "etc/containerd").mkdir(parents=True)
    (folder / "etc/containerd/config.toml").write_text(text)
    return folder


def test_a_sound_node_passes_and_each_fault_has_its_fix(new_lab, tmp_path):
    lab, root = new_lab("1xA100-80GB,1xAscend910B3"), host(tmp_path, CONTAINERD)
    write(root, PACKAGED | RUNNING_DOCKER | {"/etc/containerd/config.toml": CONTAINERD})

    def troubles(*flags, status):
        checks = json.loads(lab.aliquot("doctor", "--node", "--host-root", root, "--json", *flags, status=status)[0])[
            "checks"
        ]
        assert (len(checks), all(bool(check["fix"]) == (check["status"] != "ok") for check in checks)) == (9, True)
        return {check["name"]: check["status"] for check in checks if check["status"] != "ok"}

    assert troubles(status=0) == {}
    assert troubles("-r", f"127.0.0.1:{free_port()}", status=1) == {"DCGM": "failed"}
    lab.machine.uninstall_dcgm()
    assert troubles(status=0) == {"DCGM": "warning"}
    lab.machine.set_ascend_driver("23.0.7", for_virtual_machines=True)
    lab.machine.set_gpu(0, needs_reset=True)
    assert troubles(status=1) == {
        "DCGM": "warning",
        "vNPUs": "warning",
        **dict.fromkeys(("Ascend driver", "vNPU mode", "devices"), "failed"),
    }


def test_versions():
    ascend = ["23.0.rc3", "24.0.0", "24.1.RC1", "24.1.rc2.b030", "24.1.0.3", "25.0.rc1"]
    assert [check_driver_version("Ascend", version, OLDEST_ASCEND).status for version in ascend] == ["failed"] * 2 + [
        "ok"
    ] * 4
    assert [check_driver_version("NVIDIA", version, OLDEST_NVIDIA).status for version in ("440.33.01", "450.80")] == [
        "failed",
        "ok",
    ]
    assert [check_version(version).status for version in ("v1.29.9-gke.1", "v1.30.0+k3s1")] == ["failed", "ok"]


@pytest.mark.parametrize(
    ("old", "new", "has_class", "status"),
    [
        ('BinaryName = "/usr/bin', '# BinaryName = "/usr/bin', True, "failed"),
        ('= "nvidia"', '= "runc"', False, "failed"),
        ('= "nvidia"', '= "runc"', True, "warning"),  # since no containerd is running
    ],
)
def test_the_container_runtime(tmp_path, old, new, has_class, status):
    driver = nvidia_driver("nvidia" if has_class else None)
    assert check_this_node(tmp_path, driver, (), None).status == "skipped"
    assert check_this_node(host(tmp_path, CONTAINERD.replace(old, new)), driver, (), None).status == status


@pytest.mark.parametrize(
    ("moved", "agent", "failed"), [(0, False, []), (1, False, []), (1, True, ["agents", "rival plugins"])]
)
def test_a_node_that_hami_still_has_fails_only_if_our_agent_is_there_too(moved, agent, failed):
    meta = {"name": "old", "labels": {"gpu": "on"}, "annotations": {"hami.io/node-nvidia-register": "[]"}}
    nodes = [convert({"metadata": meta}, NodeObject)]
    if moved:
        nodes.append(node_object("new", "nvidia"))
    pods = [pod(name="hami-device-plugin-x", nodeName="old"), pod(gpu(), name="no-record", nodeName="old")]
    if agent:
        pods.append(pod(name="aliquot-agent-x", nodeName="old"))
        pods[-1]["metadata"]["labels"] = {"app.kubernetes.io/name": "aliquot", "app.kubernetes.io/component": "agent"}
    pods, cache = convert(pods, list[Pod]), World(*nodes).cache
    cache.pod_changed(pods[1])
    checks = check_nodes(Snapshot(nodes, pods, cache.fleet), READER.config)
    troubles = {check.name: check.status for check in checks if check.status != "ok"}
    assert troubles == (dict.fromkeys(failed, "failed") or {"HAMi": "warning"})


@pytest.mark.parametrize(("labels", "status"), [({"aliquot.io/leave-to-hami": "true"}, "skipped"), ({}, "failed")])
def test_the_webhook_is_not_expected_in_a_namespace_that_is_left_to_hami(labels, status):
    api = SimpleNamespace(
        dry_run=lambda _, body, shape: asyncio.sleep(0, convert(body, shape)),
        get=lambda *_: asyncio.sleep(0, {"metadata": {"labels": labels}}),
    )
    assert asyncio.run(_check_webhook(api, READER.config, "default")).status == status


def listing(objects):
    """An API server that lists the bindings among these objects, or the others."""

    async def get(path, shape, query):
        items = [each for each in objects if each["kind"].endswith("Binding") == path.endswith("bindings")]
        return msgspec.json.decode(json.dumps({"metadata": {}, "items": items}), type=shape)

    return SimpleNamespace(get=get)


def test_a_policy_that_lets_cdi_annotations_through_is_not_in_force():
    objects = [*policies("ours"), *agent_policy("ours")]
    assert asyncio.run(_check_policy(listing(objects), READER.config)).status == "ok"
    rules = objects[0]["spec"]["validations"]
    rules[:] = [rule for rule in rules if "cdi.k8s.io" not in rule["expression"]]
    assert asyncio.run(_check_policy(listing(objects), READER.config)).status == "failed"


def test_having_no_runtime_class_is_not_ok_for_a_gpu_node_that_nobody_has_looked_at():
    nodes = [node_object("a", "nvidia")]
    snapshot = Snapshot(nodes, [], World(*nodes).cache.fleet)
    assert asyncio.run(_check_runtime_classes(listing([]), READER.config, snapshot)).status == "warning"
