"""`aliquot doctor` on DRA and on GKE, against an API server in miniature."""

import asyncio
import json
import re
import subprocess

import msgspec
import pytest

from aliquot.config.config import Config
from aliquot.config.dra import DraSettings
from aliquot.drivers.nvidia.scanner import NEEDS_DRA
from aliquot.kube import manifests
from aliquot.kube.access import agent_policy, dra_access
from aliquot.kube.client.api import ApiError
from aliquot.kube.inspect.doctor import trial_pods
from aliquot.kube.inspect.doctor.cluster import check_cluster
from aliquot.kube.objects.hand_off import HandOffs
from aliquot.kube.webhook.mutation import mutate_pod
from aliquot.kube.webhook.policies import policies
from aliquot.model.device import INVENTORY_ANNOTATION, encode_inventory
from aliquot.model.hand_off import HandOff
from aliquot.podspec.pod_requests import PodReader
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.helpers import container, gpu, pod
from tests.kube.runtimes.test_runtimes import write

OFF, ON = Config(), Config(dra=DraSettings(enabled=True))
MIXED = Config(dra=DraSettings(enabled=True, node_labels={"dra": "yes"}))
WORKS, BROKEN = HandOff("ok", "it works"), HandOff("failed", "it is off", "Turn it on.", closed=True)
GKE, GKE_GPU = "v1.34.1-gke.2037001", {"cloud.google.com/gke-accelerator": "nvidia-l4"}
POOL = GKE_GPU | {"gke-no-default-nvidia-gpu-device-plugin": "true"}
UNPROVEN = {"DRA scheduler": "skipped", "CDI": "skipped"}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def node(name, labels=None, *, dra=True, hand_off=WORKS, kubelet="v1.34.1", runtime="containerd://2.0.6", gpus=None):
    """With no `hand_off`, it has no agent's report."""
    annotations, allocatable = {}, {"cpu": "4"}
    if hand_off:
        devices = gpus or (offer_gpu(OFF.offer, f"{name}/0", "GPU", 0, 16000),)
        annotations[INVENTORY_ANNOTATION] = encode_inventory(
            devices, HandOffs(1, {}, hand_off, dra=dra), dra=dra, resizes=True
        )
    if not dra:
        allocatable["nvidia.com/gpu"] = "10"
    metadata = {"name": name, "labels": {"gpu": "on"} if labels is None else labels, "annotations": annotations}
    info = {"kubeletVersion": kubelet, "containerRuntimeVersion": runtime}
    return {"kind": "Node", "metadata": metadata, "status": {"allocatable": allocatable, "nodeInfo": info}}


def daemon(name, on, labels=None, status=READY):
    found = pod(name=name, nodeName=on, labels=labels or {}, containers=[container("main", image=f"{name}:1")])
    return found | {"kind": "Pod", "status": status}


def ours(component, on):
    return daemon(component, on, {"app.kubernetes.io/name": "aliquot", "app.kubernetes.io/component": component})


def installed(config):
    for_dra = [*manifests.device_classes(config), *dra_access("ours")] if config.dra.enabled else []
    return [*policies("ours"), *agent_policy("ours"), manifests.webhooks(config, "ours", "/", b""), *for_dra]


class MiniatureApi:
    """It lists objects by their kind, and admits pods as the webhook does. A created pod ends with `exit_code`."""

    def __init__(self, objects, config, version="v1.34.3", exit_code=0):
        self.objects, self.version, self.exit_code = objects, version, exit_code
        self.reader = PodReader(config)
        self.created, self.deleted = {}, []

    async def get(self, path, shape, query=None):
        last = path.rpartition("/")[2]
        if path == "/version":
            reply = {"gitVersion": self.version}
        elif "resource.k8s.io" in path and self.version < "v1.34":
            raise ApiError(404, "not found")
        elif last in self.created:
            state = {"terminated": {"exitCode": self.exit_code}}
            status = {"phase": "Failed" if self.exit_code else "Succeeded", "containerStatuses": [{"state": state}]}
            reply = {"spec": {"nodeName": "a"}, "status": status}
        else:
            plurals = {"s": 0, "es": 0, "ies": 1}
            items = [
                each
                for each in self.objects
                for ending, dropped in plurals.items()
                if each["kind"].lower()[: len(each["kind"]) - dropped] + ending == last
            ]
            reply = {"metadata": {}, "items": items}
        return msgspec.json.decode(json.dumps(reply), type=shape)

    async def dry_run(self, path, body, shape):
        admitted = json.loads(json.dumps(body))
        mutate_pod(admitted, self.reader)
        return msgspec.convert(admitted, shape)

    async def create(self, path, body, shape):
        name = f"trial-{len(self.created)}"
        self.created[name] = body
        return await self.dry_run(path, body | {"metadata": {"name": name}}, shape)

    async def delete(self, path):
        self.deleted.append(path.rpartition("/")[2])


def doctor(config, *objects, api=None, image=None, **options):
    api = api or MiniatureApi([*installed(config), *objects], config, **options)
    checks = asyncio.run(check_cluster(api, config, "default", image))
    assert all(bool(check.fix) == (check.status != "ok") for check in checks), checks
    return checks


def troubles(checks):
    return {check.name: check.status for check in checks if check.status != "ok"}


def said(checks, name):
    return " | ".join(f"{check.detail} {check.fix}".strip() for check in checks if check.name == name)


def test_a_dra_node_needs_no_runtime_class_or_resource_and_cdi_is_not_ok_until_a_pod_has_run():
    checks = doctor(ON, node("a"))
    assert troubles(checks) == UNPROVEN
    assert (said(checks, "hand-offs"), said(checks, "NVIDIA runtime")) == ("DRA on a", "")


def test_with_dra_off_nothing_is_said_of_it():
    names = " ".join(check.name for check in doctor(OFF, node("a", dra=False), version="v1.30.0"))
    of_nodes = "node labels agents rival plugins NVIDIA runtime enforcement resizing"
    assert names == f"Kubernetes {of_nodes} RuntimeClass webhook admission policy"


def test_each_nodes_hand_off_is_named_and_judged_by_its_own_rules():
    with_label = {"gpu": "on", "dra": "yes"}
    checks = doctor(MIXED, node("a", with_label, hand_off=BROKEN), node("b", dra=False))
    assert troubles(checks) == UNPROVEN | {"DRA runtime": "failed"}
    assert said(checks, "hand-offs") == "DRA on a; the device plugin on b"
    assert said(checks, "DRA runtime") == "on a: it is off Turn it on."
    assert said(checks, "NVIDIA runtime") == "on b: it works"
    assert "kubectl label node NODE dra=yes" in said(doctor(MIXED, node("b", dra=False)), "hand-offs")
    assert "hand-off of b is not" in said(doctor(MIXED, node("b", with_label, dra=False)), "hand-offs")
    assert "hand-off of a is not" in said(doctor(OFF, node("a")), "hand-offs")


@pytest.mark.parametrize(
    ("old", "says"),
    [
        ({"kubelet": "v1.33.5-gke.1"}, "kubelet is 1.33.5"),
        ({"runtime": "containerd://1.6.20~ds1"}, "containerd 1.6.20"),
    ],
)
def test_what_is_too_old_is_named_before_any_agent_runs(old, says):
    checks = doctor(ON, node("a", hand_off=None, **old), node("b"), version="v1.33.5")
    assert troubles(checks) == dict.fromkeys(("agents", "DRA API", "DRA runtime"), "failed")
    assert f"on a: the {says}" in said(checks, "DRA runtime") or f"on a: {says}" in said(checks, "DRA runtime")
    assert "1.34 or newer" in said(checks, "DRA API")


def test_objects_and_a_webhook_from_before_dra_was_turned_on_fail():
    before = [each for each in installed(OFF) if each["metadata"]["name"] != "aliquot-claims"]
    checks = doctor(ON, api=MiniatureApi([*before, node("a")], OFF))
    failed = ("webhook", "admission policy", "DeviceClasses", "claims webhook")
    assert troubles(checks) == UNPROVEN | dict.fromkeys(failed, "failed")
    widened = {"kind": "DeviceClass", "metadata": {"name": "gpu.aliquot.io"}, "spec": {}}
    assert "another driver's devices: gpu.aliquot.io" in said(doctor(ON, node("a"), widened), "DeviceClasses")


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "failed"),
        ({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}, "skipped"),
        ({"metadata": {"name": "new", "creationTimestamp": "2999-01-01T00:00:00Z"}}, "skipped"),
    ],
)
def test_a_pod_that_kube_scheduler_never_looks_at_shows_that_it_lacks_the_profile(change, status):
    waiting = pod(gpu()) | {"kind": "Pod"}
    mutate_pod(waiting, PodReader(ON))
    waiting["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    assert troubles(doctor(ON, node("a"), waiting | change))["DRA scheduler"] == status


@pytest.mark.parametrize("config", [ON, OFF])
@pytest.mark.parametrize(
    ("driver", "on", "is_rival"),
    [("gpu.nvidia.com", "a", True), ("gpu.nvidia.com", "other", False), ("dra.net", "a", False)],
)
def test_another_driver_is_a_rival_only_for_the_same_devices(config, driver, on, is_rival):
    published = {"kind": "ResourceSlice", "spec": {"driver": driver, "nodeName": on, "devices": [{"name": "gpu-0"}]}}
    checks = doctor(config, node("a", dra=config.dra.enabled), node("other", {}, hand_off=None), published)
    assert ("rival drivers" in troubles(checks)) == is_rival


@pytest.mark.parametrize(
    ("exit_code", "says"), [(0, "got its device"), (71, "ignores CDI"), (72, "noexec"), (1, "not run")]
)
def test_a_pod_is_run_on_each_open_dra_node_and_removed(exit_code, says):
    nodes = [node("a"), node("closed", hand_off=BROKEN), node("plugin", dra=False)]
    api = MiniatureApi([*installed(ON), *nodes, ours("agent", "a")], ON, exit_code=exit_code)
    checks = doctor(ON, api=api, image="")
    (trial,) = api.created.values()
    assert (trial["spec"]["containers"][0]["image"], api.deleted) == ("agent:1", list(api.created))
    assert said(checks, "CDI").startswith("on a: ")
    assert says in said(checks, "CDI")
    assert (troubles(checks).get("CDI"), "DRA scheduler" in troubles(checks)) == (
        "failed" if exit_code else None,
        False,
    )


@pytest.mark.parametrize(
    ("spec", "state", "status"),
    [
        ({}, {}, "skipped"),
        ({"nodeName": "a"}, {"waiting": {"reason": "ErrImagePull"}}, "skipped"),
        ({"nodeName": "a"}, {"waiting": {"reason": "ContainerCreating"}}, "failed"),
        ({"nodeName": "a"}, {"running": {}}, "failed"),
    ],
)
def test_a_pod_that_did_not_end_proves_nothing(spec, state, status):
    check = trial_pods.judge({"spec": spec, "status": {"containerStatuses": [{"state": state}]}}, "no driver")
    assert (check.status, "no driver" in check.detail) == (status, status == "failed")


GLIBC, LIMITER = "/usr/lib/libc.so.6\n", "/aliquot/libaliquot-limiter.so\n"


@pytest.mark.parametrize(
    ("device", "mode", "preload", "mapped", "tool", "exit_code"),
    [
        ("zero", "fraction", "", GLIBC, "true", 71),
        ("davinci100", "vnpu", "", GLIBC, "true", 0),
        ("nvidia0", "fraction", LIMITER, GLIBC + LIMITER, "true", 0),
        ("nvidia0", "fraction", LIMITER, GLIBC, "true", 72),
        ("nvidia0", "fraction", "", GLIBC, "true", 72),
        ("nvidia0", "fraction", LIMITER, "/bin/busybox\n", "false", 0),
        ("nvidia0", "mig", "", GLIBC, "absent-smi", 0),
        ("nvidia0", "mig", "", GLIBC, "false", 73),
    ],
)
def test_the_trials_script_misses_whatever_is_missing(tmp_path, device, mode, preload, mapped, tool, exit_code):
    write(tmp_path, {"/run/aliquot/grant/grant.json": json.dumps({"devices": [{"mode": mode}]})})
    write(tmp_path, {"/etc/ld.so.preload": preload, "/proc/self/maps": mapped, "/dev/termination-log": ""})
    (tmp_path / "dev" / device).symlink_to("/dev/null")
    script = re.sub("/(dev|etc|proc|run)/", lambda folder: f"{tmp_path}{folder[0]}", trial_pods._SCRIPT)
    limited = "unlimited" if mode == "vnpu" else "limited"
    assert subprocess.run(["sh", "-c", script, "trial", limited, tool]).returncode == exit_code


def test_a_driver_that_fails_in_the_trial_is_quoted():
    state = {"terminated": {"exitCode": 73, "message": "Failed to initialize NVML:\nUnknown Error"}}
    check = trial_pods.judge({"spec": {"nodeName": "a"}, "status": {"containerStatuses": [{"state": state}]}})
    assert (check.status, check.detail.endswith("NVML: Unknown Error")) == ("warning", True)


@pytest.mark.parametrize("policy", ["aliquot-agent", "aliquot-agent-dra"])
def test_the_agents_rights_must_be_narrowed(policy):
    objects = [each for each in installed(ON) if each["metadata"]["name"] != policy]
    checks = asyncio.run(check_cluster(MiniatureApi([*objects, node("a")], ON), ON, "default"))
    assert f"{policy} is not in force" in said(checks, "admission policy")


def test_an_instance_that_outlives_its_pod_is_named():
    held = offer_gpu(ON.offer, "a/0", "GPU", 0, 16000)
    held = msgspec.structs.replace(held, notes=("an ended pod's 1g.10gb can't be removed yet: in use",))
    assert "a/0 (an ended pod's 1g.10gb" in said(doctor(ON, node("a", gpus=(held,))), "leftover slices")


def installer(on, **options):
    return daemon("installer", on, {"k8s-app": "nvidia-driver-installer"}, **options)


def gke_troubles(config, *objects):
    checks = [check for check in doctor(config, *objects, version=GKE) if check.name.startswith("GKE")]
    return [f"{check.status} {check.name}: {check.detail}" for check in checks]


SILENT = node("a", POOL, hand_off=None)


@pytest.mark.parametrize(
    ("config", "objects", "says"),
    [
        (ON, [node("a", POOL), ours("agent", "a")], "ok GKE: Aliquot hands out the GPUs of a"),
        (ON, [node("gk3-a", GKE_GPU, hand_off=None)], "failed GKE: this is an Autopilot cluster"),
        (ON, [node("cpu", {}, hand_off=None)], "warning GKE: no node has a GPU"),
        (ON, [node("a", GKE_GPU, hand_off=None), ours("agent", "a")], "failed GKE plugin: GKE's own device plugin is"),
        (ON, [node("a", GKE_GPU, hand_off=None)], "failed GKE plugin: GKE's own device plugin has a"),
        (ON, [SILENT, ours("agent", "a")], "failed GKE driver: nothing installs"),
        (ON, [SILENT, ours("agent", "a"), installer("a", status={})], "failed GKE driver: the driver's installer has"),
        (
            ON,
            [
                node("a", POOL | {"cloud.google.com/gke-gpu-driver-version": "default"}, hand_off=None),
                ours("agent", "a"),
            ],
            "failed GKE driver: Google's driver installer passes over a",
        ),
        (ON, [node("a", POOL | {"cloud.google.com/gke-gpu-partition-size": "1g.5gb"})], "failed GKE MIG"),
        (OFF, [SILENT, installer("a")], "failed GKE values: no agent is sent to a"),
        (OFF, [node("a", POOL, dra=False, hand_off=BROKEN)], "failed GKE values: DRA is off on a"),
        (OFF, [node("a", POOL, dra=False)], "ok GKE"),  # as with the GPU Operator's runtime
        (OFF, [SILENT, ours("exporter", "a")], "warning GKE values: GKE's device plugin is off on a"),
        (OFF, [node("a", GKE_GPU, hand_off=None), ours("exporter", "a")], "warning GKE driver"),
        (OFF, [node("a", GKE_GPU, dra=False, hand_off=None), ours("exporter", "a")], "ok GKE: another device plugin"),
    ],
)
def test_each_set_up_of_gke_gets_one_verdict(config, objects, says):
    (verdict,) = gke_troubles(config, *objects)
    assert verdict.startswith(says)


def test_a_pool_that_keeps_gkes_plugin_is_no_rival():
    pools = [node("a", POOL), node("b", GKE_GPU, dra=False, hand_off=None)]
    checks = doctor(ON, *pools, daemon("nvidia-gpu-device-plugin-small-cos-x", "b"), version=GKE)
    assert troubles(checks) == UNPROVEN | {"GKE plugin": "warning"}


def test_a_gpu_in_mig_mode_needs_dra_and_a_dra_node_needs_no_vendors_runtime(new_lab, tmp_path):
    lab = new_lab("1xA100-80GB:mig")
    write(tmp_path, {"/home/kubernetes/bin/kubelet": "", "/opt/nvidia/lib64/libnvidia-ml.so.1": ""})
    write(tmp_path, {"/etc/containerd/config.toml": "version = 2", "/on.yaml": "aliquot: {dra: {enabled: true}}"})

    def on_node(*flags, status):
        flags = ("--node", "--json", "--host-root", tmp_path, "--kubeconfig", tmp_path / "absent", *flags)
        checks = json.loads(lab.aliquot("doctor", *flags, status=status)[0])["checks"]
        return {check["name"]: check["status"] for check in checks if check["status"] != "ok"}

    assert on_node(status=1) == {"NVIDIA runtime": "failed", "MIG": "warning", "GKE values": "warning"}
    assert on_node("--config", tmp_path / "on.yaml", status=0) == {"hand-off": "skipped", "DRA runtime": "warning"}


def test_the_cluster_names_a_gpu_that_is_held_back_for_mig_mode():
    held_back = offer_gpu(OFF.offer, "a/0", "GPU", 0, 16000)
    held_back = msgspec.structs.replace(held_back, healthy=False, notes=(NEEDS_DRA,))
    assert "a/0" in said(doctor(OFF, node("a", dra=False, gpus=(held_back,))), "MIG")
