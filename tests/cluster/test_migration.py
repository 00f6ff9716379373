"""From HAMi and back, as docs/hami.md says.

HAMi's scheduler and webhook are the real ones if ALIQUOT_TEST_HAMI names their program. Stand-ins for them run in any
case, and must leave the same on each pod. Its device plugins are always stand-ins.
"""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from aliquot.model.device import INVENTORY_ANNOTATION, decode_inventory
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.cluster import hami
from tests.cluster.cluster import PHYSICAL_IDS, PODS
from tests.cluster.control_plane import CERT, KEY, RefusedError
from tests.cluster.daemon import Daemon
from tests.cluster.exporter import node_exporter
from tests.cluster.hami import CHIP, GPUS
from tests.cluster.hami_scheduler import PROGRAM, HamiScheduler, needs_hami
from tests.cluster.sandbox import WORK
from tests.cluster.worker import NODE
from tests.exporter import Scraper, free_port
from tests.helpers import ALIQUOT, ROOT, aliquot, container, eventually, gpu, npu, pod

MIB = 2**20
ADMIN = ("--kubeconfig", WORK / "admin.kubeconfig")
FOLDER = WORK / "vgpu"
RECORD = "hami.io/vgpu-devices-allocated"


def rehearse(cluster, manifest):
    return cluster.admin.post(f"{PODS}?dryRun=All", manifest)["spec"]


@contextmanager
def left_to_hami(cluster):
    def label(value):
        cluster.admin.patch("/api/v1/namespaces/default", {"metadata": {"labels": {"aliquot.io/leave-to-hami": value}}})
        eventually(lambda: (rehearse(cluster, pod(gpu()))["schedulerName"] == "aliquot-scheduler") == (value is None))

    label("true")
    try:
        yield
    finally:
        label(None)


def annotate_node(cluster, annotations):
    cluster.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"annotations": annotations}})


def offered(cluster):
    return [cluster.node()["status"]["allocatable"].get(name, "0") != "0" for name in (GPUS, CHIP)]


def bind_as_hami(cluster, name, records, node=NODE):
    metadata = {"annotations": records | {"hami.io/bind-phase": "allocating"}, "labels": {"hami.io/vgpu-node": node}}
    cluster.admin.patch(f"{PODS}/{name}", {"metadata": metadata})
    cluster.admin.post(f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})


def start_under_hami(cluster, bind, name, piece, variables):
    (FOLDER / hami.NEXT).write_text(json.dumps(variables))
    bind(name, piece)
    assert variables.items() <= cluster.seen_by(name)["env"].items()
    # The rest is the plugin's part.
    cluster.admin.patch(f"{PODS}/{name}", {"metadata": {"annotations": {"hami.io/bind-phase": "success"}}})
    cluster.admin.patch(f"/api/v1/nodes/{NODE}", hami.UNLOCK)
    return eventually(lambda: running(cluster, name))


def running(cluster, name):
    (status,) = cluster.pod(name)["status"].get("containerStatuses", [{"state": {}}])
    return "running" in status["state"] and (status["containerID"], status["restartCount"])


def status():
    return json.loads(aliquot("status", "--json", *ADMIN).stdout)


@contextmanager
def another_scheduler(*flags):
    """It has no kube-scheduler, so it only watches."""
    port = free_port()
    scraper = Scraper(port)
    daemon = Daemon(
        "aliquot-watching",
        *(ALIQUOT, "scheduler", "--tls-cert", CERT, "--tls-key", KEY, *ADMIN, *flags),
        *("--webhook-address", f"127.0.0.1:{free_port()}", "--extender-port", free_port()),
        *("--metrics-address", f"127.0.0.1:{port}"),
    )
    try:
        yield scraper
    finally:
        daemon.stop()


@pytest.fixture
def registered(cluster):
    """What HAMi's plugins would write on the node."""
    devices = decode_inventory(cluster.node()["metadata"]["annotations"][INVENTORY_ANNOTATION])
    return hami.registrations(device for device in devices if device.kind in ("nvidia", "Ascend910B3"))


@pytest.fixture
def plugins(cluster, registered):
    """The node as HAMi has it. Gives the plugins' process."""
    gpus = ",".join(device["id"] for device in cluster.inventory() if device["kind"] == "nvidia")
    offers = f"{GPUS}={gpus}*10", f"{CHIP}={cluster.device('Ascend910B3')['id']}*4"
    cluster.agent.stop(signal.SIGTERM)
    cluster.wait_for_plugins(advertised=False)
    FOLDER.mkdir(exist_ok=True)
    annotate_node(cluster, registered)
    daemon = Daemon("hami", sys.executable, "-m", "tests.cluster.hami", FOLDER, *offers, env={"PYTHONPATH": str(ROOT)})
    eventually(lambda: all(offered(cluster)))
    yield daemon
    daemon.stop()
    if cluster.agent.process.poll() is not None:
        cluster.wait_for_plugins(advertised=False)  # The node's status lags, and may still show the last agent's.
        cluster.agent.start()
    cluster.wait_for_plugins()
    eventually(cluster.inventory, ignoring=KeyError)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_hami)])
def bind(request, cluster, plugins):
    """HAMi's webhook is in place. Gives a function that has its scheduler bind a waiting pod, to the slice expected."""
    if request.param == "stand-in":
        with (
            hami.webhook_server(CERT, KEY) as url,
            hami.webhook_registered(cluster.admin, "hami-webhook", url, CERT),
        ):
            yield lambda name, piece: bind_as_hami(cluster, name, hami.records(NODE, [piece]))
        return

    def label(value):
        cluster.admin.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"labels": {"gpu": value}}})

    def bind_for_real(name, piece):
        # These are kube-scheduler's two calls. A running one would not leave the other pods waiting.
        stored = cluster.pod(name)
        assert real.filter(stored, [NODE]) == [NODE]
        real.bind(stored, NODE)
        metadata = cluster.pod(name)["metadata"]
        expected = hami.records(NODE, [piece]) | {"hami.io/bind-phase": "allocating"}
        assert {key: metadata["annotations"].get(key) for key in expected} == expected
        assert metadata["labels"] == {"hami.io/vgpu-node": NODE}

    label("on")
    with (
        HamiScheduler(PROGRAM, cluster.admin, "--node-label-selector=gpu=on") as real,
        hami.webhook_registered(cluster.admin, "hami-webhook", real.url, CERT),
    ):
        # It now keeps the node as it last read it. Otherwise it might chance to look between two plugins, and drop it.
        label(None)
        yield bind_for_real
    cluster.admin.patch(f"/api/v1/nodes/{NODE}", hami.UNLOCK)


def test_hamis_pods_keep_running_and_their_slices_are_counted(cluster, registered, plugins, bind):
    uuid, chip = cluster.device("nvidia")["id"], cluster.device("Ascend910B3")["id"]
    on_it = {"annotations": {"nvidia.com/use-gpuuuid": uuid}}
    with left_to_hami(cluster):
        eventually(lambda: rehearse(cluster, pod(gpu()))["schedulerName"] == hami.SCHEDULER_NAME)
        cluster.create("old-gpu", gpu(mem=60000, cores=30), **on_it)
        cluster.create("old-npu", npu("910B3", memory=32768), runtimeClassName="ascend")
        cluster.create("stranded", gpu(mem=1000), **on_it)
    visible = {"NVIDIA_VISIBLE_DEVICES": uuid}
    vnpu = {"ASCEND_VISIBLE_DEVICES": str(PHYSICAL_IDS["910B3"]), "ASCEND_VNPU_SPECS": "vir10_3c_32g"}
    half_chip = Slice(chip, "Ascend910B3", 0, 32768, 50, "vir10_3c_32g")
    before = {
        "old-gpu": start_under_hami(cluster, bind, "old-gpu", Slice(uuid, "nvidia", 0, 60000, 30), visible),
        "old-npu": start_under_hami(cluster, bind, "old-npu", half_chip, vnpu),
    }
    # The node has our inventory from before, and the resource is allocatable, but through HAMi's plugin.
    cluster.create("rest-gpu", gpu(mem=21920), **on_it)
    assert "NoSuchDevice" in cluster.pending_reason("rest-gpu")

    plugins.stop()
    eventually(lambda: not any(offered(cluster)))
    cluster.agent.start()
    cluster.create("rest-npu", npu("910B3", memory=32768))
    assert cluster.seen_by("rest-gpu")["env"]["NVIDIA_VISIBLE_DEVICES"] == uuid
    assert cluster.seen_by("rest-npu")["env"]["ASCEND_VNPU_SPECS"] == "vir10_3c_32g"
    assert not registered.keys() & cluster.node()["metadata"]["annotations"].keys()

    cluster.create("more-gpu", gpu(mem=1), **on_it)
    cluster.create("more-npu", npu("910B3", memory=16384))
    for name in ("more-gpu", "more-npu"):
        assert "the most free is 0 MiB" in cluster.pending_reason(name)
    eventually(lambda: running(cluster, "rest-npu") and "surplus" not in cluster.device("Ascend910B3"))
    shown = status()
    slices = {s["pod"]: s["memory_mib"] for device in shown["nodes"][0]["devices"] for s in device["slices"]}
    assert slices == {"old-gpu": 60000, "old-npu": 32768, "rest-gpu": 21920, "rest-npu": 32768}
    assert "create it again" in next(p["reason"] for p in shown["waiting"] if p["pod"] == "stranded")
    with node_exporter(cluster, "--hami-legacy-metrics") as exporter:
        now = exporter.until(lambda now: now.value("aliquot_slice_memory_limit_bytes", pod="old-npu") == 32768 * MIB)
    limit = now.one("hami_vgpu_memory_limit_bytes", pod="old-gpu")
    labels = {"namespace": "default", "pod": "old-gpu", "container": "main", "vdevice_index": "0", "device_uuid": uuid}
    assert (limit.labels, limit.value) == (labels | {"zone": "vGPU"}, 60000 * MIB)
    assert now.value("vGPU_device_memory_limit_in_bytes", podname="rest-gpu", deviceuuid=uuid) == 21920 * MIB
    assert now.value("hami_vgpu_memory_used_bytes", pod="old-gpu") == 0
    assert {name: running(cluster, name) for name in before} == before
    assert len(cluster.chips["910B3"].vnpus()) == 2

    # The kubelet starts a container again with the answer that HAMi's plugin gave.
    id = before["old-gpu"][0].rpartition("/")[2]
    subprocess.run(["ctr", "-n", "k8s.io", "task", "kill", "-s", "KILL", id], check=True)
    eventually(lambda: running(cluster, "old-gpu") not in (False, before["old-gpu"]))
    assert visible.items() <= cluster.seen_by("old-gpu")["env"].items()

    # A HAMi scheduler that still remembers the node gives a pod no device, and so takes none from ours.
    bind("stranded", Slice(uuid, "nvidia", 0, 1000, 0))
    cluster.delete("old-gpu"), cluster.delete("old-npu")
    assert cluster.seen_by("stranded")["env"]["NVIDIA_VISIBLE_DEVICES"] == ""
    assert cluster.bound("more-gpu") == cluster.bound("more-npu") == NODE

    # The way back: HAMi's plugin registers the node, and the agent gives it up.
    ours = eventually(lambda: running(cluster, "rest-gpu"))
    annotate_node(cluster, registered)
    assert cluster.agent.process.wait(60) == 1
    assert "aliquot.io/devices" not in cluster.node()["metadata"]["annotations"]
    assert running(cluster, "rest-gpu") == ours


def test_a_bad_record_closes_only_its_own_node(cluster):
    device = offer_gpu(Offer(), "GPU-0", "A10", 0, 24576)
    cluster.add_nodes([(name, (device,), GPUS, {}) for name in ("bad", "good")])
    with left_to_hami(cluster):
        for node, record in (("bad", "GPU-0,NVIDIA,1,0:;"), ("good", "GPU-0,NVIDIA,3000,0:;")):
            cluster.create(f"old-{node}", gpu(mem=3000), schedulerName="hami-scheduler")
            bind_as_hami(cluster, f"old-{node}", {RECORD: record, "hami.io/vgpu-node": node}, node)
    with pytest.raises(RefusedError, match="HAMi's record"):
        cluster.admin.patch(f"{PODS}/old-good", {"metadata": {"annotations": {RECORD: "GPU-1,NVIDIA,3000,0:;"}}})
    notes = {node["name"]: " ".join(node["notes"]) for node in status()["nodes"]}
    assert ("default/old-bad" in notes["bad"], "unknown" in notes["good"]) == (True, False)
    with another_scheduler("--hami-metrics") as scraper:
        now = scraper.until(lambda now: now.all("hami_vgpu_memory_allocated_bytes", pod="old-good"))
    assert [now.value("hami_gpu_memory_allocated_bytes", node=node) for node in ("bad", "good")] == [None, 3000 * MIB]
    for node in ("bad", "good"):
        cluster.create(node, gpu(mem=3000), nodeSelector={"kubernetes.io/hostname": node})
    assert cluster.bound("good") == "good"
    cluster.pending_reason("bad")
    cluster.force_delete("old-bad")
    assert cluster.bound("bad") == "bad"


@pytest.fixture(params=["stand-in for 2.6", "stand-in for 2.10", pytest.param("real", marks=needs_hami)])
def webhook_url(request, cluster):
    if request.param == "real":
        with HamiScheduler(PROGRAM, cluster.admin, overwrite_env=True) as real:
            yield real.url
    else:
        takes_any_pod = request.param.endswith("2.6")
        with hami.webhook_server(CERT, KEY, takes_any_pod, overwrite_env=True) as url:
            yield url


@pytest.mark.parametrize("name", ["a-hami", "hami-webhook"])
def test_each_pod_goes_to_one_scheduler_whichever_webhook_comes_first(cluster, webhook_url, name):
    manifest = pod(containers=[container("main", gpu()), container("plain")])

    def nvidia_variables(container_spec):
        return [variable for variable in container_spec.get("env", ()) if variable["name"].startswith("NVIDIA")]

    def summary():
        spec = rehearse(cluster, manifest)
        variables = [nvidia_variables(each) for each in spec["containers"]]
        return spec["schedulerName"], ["valueFrom" in v for v in variables[0]], [v.get("value") for v in variables[1]]

    with hami.webhook_registered(cluster.admin, name, webhook_url, CERT):
        with left_to_hami(cluster):
            # The API server may still be calling the last test's webhook, which has gone.
            eventually(lambda: summary() == ("hami-scheduler", [], ["none"]))
            limits = rehearse(cluster, manifest)["containers"][0]["resources"]["limits"]
            assert limits == {GPUS: "1", "nvidia.com/gpucores": "100"}
        assert summary() == ("aliquot-scheduler", [True], [None])
