"""A DRA node's pods through restarts of its agent, its kubelet and itself, and through a change of hand-off."""

import json
import signal
import subprocess

import pytest

from aliquot.kube.objects.injection import WAKE_ANNOTATION
from tests.claims import claim_spec, claiming, resource_claim, user
from tests.cluster.cluster import PODS, STAY
from tests.cluster.control_plane import Client, RefusedError, kubectl
from tests.cluster.dra import CLAIMS, DRA_LABELS, DRA_NODE, MIG_GPU
from tests.cluster.holder import Holder, resize
from tests.cluster.worker import NODE
from tests.helpers import eventually, gpu, npu

NODE_PATH = f"/api/v1/nodes/{DRA_NODE}"
PLAIN_GPUS = {"nvidia.com/use-gputype": "40GB"}
KINDS = {
    "fraction": (gpu(mem=1000), PLAIN_GPUS),
    "instance": (gpu(mem=9000), {"nvidia.com/vgpu-mode": "mig"}),
    "vnpu": (npu("910B3", memory=16384), {}),
}


def create(dra, name, kind=None):
    limits, annotations = KINDS[kind or name]
    dra.create(name, limits, annotations=annotations, restartPolicy="Always")


def running(dra, name, restarts=0):
    def is_so():
        status = dra.pod(name)["status"]
        assert status["phase"] != "Failed", status
        containers = status.get("containerStatuses", ())
        return any("running" in each["state"] and each["restartCount"] == restarts for each in containers)

    return eventually(is_so, timeout_s=120)


def wait_until_gone(dra, name):
    eventually(lambda: name not in [each["metadata"]["name"] for each in dra.admin.get(PODS)["items"]])


def wait_for_failed_prepare(dra, name):
    selector = f"involvedObject.uid={dra.pod(name)['metadata']['uid']},reason=FailedPrepareDynamicResources"
    eventually(lambda: dra.admin.get(f"/api/v1/namespaces/default/events?fieldSelector={selector}")["items"])


def partitions(dra):
    return sorted(dra.chips["910B3"].vnpus().values()), [each.profile for each in dra.machine.instances(MIG_GPU)]


def hand_offs(dra):
    return dra.worker.inventory()["hand_offs"]


def specs(dra):
    return list(dra.worker.path("/run/cdi").glob("aliquot*.json"))


def test_pods_start_and_end_once_a_killed_agent_is_back(dra):
    create(dra, "instance")
    create(dra, "ending", "vnpu")
    running(dra, "instance")
    running(dra, "ending")

    dra.agent.stop()
    create(dra, "vnpu")
    dra.delete("ending")
    wait_for_failed_prepare(dra, "vnpu")
    for spec in specs(dra):
        spec.unlink()
    dra.agent.start()

    running(dra, "vnpu")
    assert WAKE_ANNOTATION in dra.pod("vnpu")["metadata"]["annotations"]
    wait_until_gone(dra, "ending")
    assert partitions(dra) == (["vir05_1c_16g"], ["1g.10gb"])
    eventually(lambda: len(specs(dra)) == 2)
    running(dra, "instance")


def test_a_pod_never_starts_with_the_slice_of_its_claims_earlier_pod(dra):
    def create_on(name, index):
        annotations = {"nvidia.com/use-gpuuuid": dra.inventory()[index]["id"]}
        containers = [user("main", "gpu", command=["sh", "-c", STAY])]
        manifest = dra.runnable(claiming(name, annotations=annotations, containers=containers, restartPolicy="Always"))
        return dra.admin.post(PODS, manifest)["metadata"]["uid"]

    def has_tried_to_start():
        return any(each.get("containerID") for each in dra.pod("next")["status"].get("containerStatuses", ()))

    dra.admin.post(CLAIMS, resource_claim("mine", claim_spec(memory="1Gi")))
    create_on("earlier", 0)
    running(dra, "earlier")

    dra.agent.stop()
    dra.force_delete("earlier")
    next_uid = create_on("next", 1)
    try:
        eventually(has_tried_to_start, timeout_s=60)
        assert "still prepared for an earlier pod" in json.dumps(dra.pod("next")["status"])
    finally:
        dra.agent.start()
    # The container starts with this after the kubelet's back-off, which is not worth waiting for.
    eventually(lambda: any(next_uid in spec.read_text() for spec in specs(dra)), ignoring=FileNotFoundError)


def test_pods_can_end_on_a_node_whose_driver_has_broken(dra):
    create(dra, "fraction")
    running(dra, "fraction")
    with_driver = dra.agent.env
    dra.agent.stop()
    dra.agent.env = {name: value for name, value in with_driver.items() if name != "LD_LIBRARY_PATH"}
    try:
        dra.agent.start()
        eventually(lambda: dra.inventory() == [])
        dra.delete("fraction")
        wait_until_gone(dra, "fraction")
    finally:
        dra.agent.stop()
        dra.agent.env = with_driver
        dra.agent.start()
    eventually(dra.inventory)


def reboot(dra):
    """End every process, and lose what is in memory. The kubelet comes back first, as it is what starts the agent."""
    dra.agent.stop()
    dra.kubelet.stop()
    tasks = ["ctr", "-a", dra.worker.socket, "-n", "k8s.io", "tasks"]
    for task in subprocess.check_output([*tasks, "list", "-q"], text=True).split():
        subprocess.run([*tasks, "kill", "-s", "KILL", task], capture_output=True)  # It may have ended already.
    eventually(lambda: not subprocess.check_output([*tasks, "list", "-q"]))
    for spec in specs(dra):
        spec.unlink()
    dra.machine.reboot()
    for id in dra.chips["910B3"].vnpus():
        dra.chips["910B3"].destroy(id)
    # The sandbox shares this machine's boot id, so the ledger is given another.
    ledger = dra.worker.path("/var/lib/aliquot/dra/claims.json")
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"boot_id": "the last boot's"}))
    dra.kubelet.start()


def test_pods_outlive_a_restart_of_the_kubelet_and_come_back_after_a_reboot(dra):
    for name in KINDS:
        create(dra, name)
    files = {name: dra.device_files(name) for name in KINDS}

    registrations = dra.agent.log.count("registered the DRA driver")
    dra.kubelet.restart()
    eventually(lambda: dra.agent.log.count("registered the DRA driver") > registrations)
    create(dra, "second", "vnpu")
    for name in (*KINDS, "second"):
        running(dra, name)

    reboot(dra)
    wait_for_failed_prepare(dra, "vnpu")
    dra.agent.start()
    for name in (*KINDS, "second"):
        running(dra, name, restarts=1)
    assert partitions(dra) == (["vir05_1c_16g"] * 2, ["1g.10gb"])
    assert [dra.device_files(name) for name in ("fraction", "instance")] == [files["fraction"], files["instance"]]
    vnpus = [f"/dev/davinci{id}" for id in sorted(dra.chips["910B3"].vnpus())]
    assert sorted(dra.device_files("vnpu") + dra.device_files("second")) == vnpus


def test_the_agent_may_only_annotate_its_pods_and_remove_resources(dra):
    create(dra, "fraction")
    dra.bound("fraction")
    dra.create("elsewhere", schedulingGates=[{"name": "example.com/never"}])
    account = ("create", "token", "-n", "aliquot-system", "aliquot-agent")
    agent = Client(kubectl(*account, "--bound-object-kind=Node", f"--bound-object-name={DRA_NODE}").strip())
    refused = [
        (f"{PODS}/fraction", {"metadata": {"annotations": {"other": "x"}}}, "nothing of a pod but"),
        (f"{PODS}/elsewhere", {"metadata": {"annotations": {"agent.aliquot.io/wish": "x"}}}, "only its own node"),
        (f"{PODS}/fraction", {"metadata": {"annotations": {"aliquot.io/resize": "x"}}}, "nothing of a pod but"),
        (f"{PODS}/fraction", {"metadata": {"labels": {"other": "x"}}}, "nothing of a pod but"),
        (f"{PODS}/fraction", {"spec": {"activeDeadlineSeconds": 1000}}, "nothing of a pod but"),
        (f"{NODE_PATH}/status", {"status": {"capacity": {"example.com/new": "1"}}}, "only removes extended"),
        (f"{NODE_PATH}/status", {"status": {"capacity": {"cpu": None}}}, "only removes extended"),
        (f"{NODE_PATH}/status", {"status": {"addresses": None}}, "only removes extended"),
        (f"/api/v1/nodes/{NODE}/status", {"status": {"capacity": {"nvidia.com/gpu": None}}}, "only its own node"),
    ]
    for path, patch, reason in refused:
        with pytest.raises(RefusedError, match=reason):
            agent.patch(f"{path}?dryRun=All", patch)
    for key in (WAKE_ANNOTATION, "agent.aliquot.io/wish"):
        agent.patch(f"{PODS}/fraction?dryRun=All", {"metadata": {"annotations": {key: "1"}}})


def test_dra_is_turned_off_and_on_under_running_pods(dra):
    def allocatable():
        return dra.node()["status"]["allocatable"].get("nvidia.com/gpu")

    create(dra, "instance")
    running(dra, "instance")
    dra.admin.patch(NODE_PATH, {"metadata": {"labels": dict.fromkeys(DRA_LABELS)}})
    eventually(lambda: dra.worker.inventory()["version"] == 1 and allocatable())
    assert not any(device.get("mig") for device in dra.inventory())
    dra.agent.restart()
    dra.delete("instance")
    wait_until_gone(dra, "instance")
    assert partitions(dra) == ([], [])

    dra.admin.patch(NODE_PATH, {"metadata": {"labels": DRA_LABELS}})
    eventually(lambda: "Drain the node" in hand_offs(dra)["other"].get("fix", ""), ignoring=KeyError)
    eventually(lambda: allocatable() != "0")
    for name in KINDS:
        create(dra, name)
    assert [len(dra.device_files(name)) for name in KINDS] == [1, 3, 1]

    dra.admin.patch(NODE_PATH, {"spec": {"unschedulable": True}})
    dra.clean()
    eventually(lambda: allocatable() == "0")
    dra.admin.patch(NODE_PATH, {"spec": {"unschedulable": False}})
    create(dra, "fraction")
    assert dra.pending_reason("fraction")
    assert hand_offs(dra)["other"]["closed"]

    # This stands for the five minutes after which the kubelet forgets a plugin.
    dra.kubelet.stop(signal.SIGTERM)
    dra.worker.path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").unlink()
    dra.kubelet.start()
    running(dra, "fraction")
    assert (allocatable(), hand_offs(dra)["other"]["status"]) == (None, "ok")


def test_a_resized_claim_keeps_its_size_through_a_reboot(dra):
    def has_restarted():
        return dra.pod("train")["status"]["containerStatuses"][0]["restartCount"]

    dra.admin.post(CLAIMS, resource_claim("mine", claim_spec(memory="4Gi")))
    main = dra.python("main", None, "-m", "tests.cluster.holder", "train")
    main["resources"]["claims"] = [{"name": "gpu"}]
    manifest = claiming("train", containers=[main], volumes=dra.python_volumes(), restartPolicy="Always")
    dra.admin.post(PODS, dra.runnable(manifest))
    resize(dra, "train", "--memory", "2Gi")
    reboot(dra)
    dra.agent.start()
    eventually(has_restarted, timeout_s=120)
    assert Holder("train").size_mib() == 2048
    assert '"memory_mib":2048' in dra.run_in("train", "cat", "/run/aliquot/grant/grant.json")
    resize(dra, "train", "--memory", "6Gi")
    assert Holder("train").hold(5000)
