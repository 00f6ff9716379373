"""`aliquot status`, live `aliquot plan` and `aliquot doctor`, with the scheduler's events, metrics and logs."""

import json
import signal

from tests.cluster.cluster import PODS
from tests.cluster.control_plane import kubectl
from tests.cluster.sandbox import WORK
from tests.cluster.worker import NODE
from tests.exporter import Scraper
from tests.helpers import aliquot, container, eventually, gpu, npu, pod

ADMIN = ("--kubeconfig", WORK / "admin.kubeconfig")


def test_status_plan_events_metrics_and_logs_tell_the_same(cluster):
    for name, limits in (("train", gpu(2, mem=60000, cores=30)), ("serve", npu("910B3", memory=2000))):
        cluster.create(name, limits)
        cluster.bound(name)
    cluster.create("large", gpu(mem=30000))
    cluster.pending_reason("large")

    def settled():
        status = json.loads(aliquot("status", "--json", *ADMIN).stdout)
        held = [(d["granted_memory_mib"], [s["pod"] for s in d["slices"]]) for d in status["nodes"][0]["devices"]]
        return held == [(60000, ["train"]), (60000, ["train"]), (16384, ["serve"]), (0, [])] and status

    # Until a container's status says that it runs, the agent counts its vNPU as surplus, on top of its grant.
    eventually(lambda: cluster.pod("serve")["status"]["phase"] == "Running")
    status = eventually(settled)
    assert [(each["pod"], "21920" in each["reason"]) for each in status["waiting"]] == [("large", True)]
    shown = aliquot("status", *ADMIN).stdout
    assert "Devices: 4, 1 idle. Slices: 3. Pods waiting: 1." in shown

    def planned(*pods):
        stdin = "\n".join(map(json.dumps, pods))
        return [
            each["status"]
            for each in json.loads(aliquot("plan", "-", "--json", *ADMIN, stdin=stdin, status=1).stdout)["pods"]
        ]

    small = gpu(mem=20000)
    greedy, elsewhere = pod(small | {"cpu": 500}), pod(small, nodeSelector={"no": "where"})
    assert planned(greedy, elsewhere, *[pod(small)] * 3) == ["pending", "pending", "placed", "placed", "pending"]
    kubectl("taint", "node", NODE, "team=a:NoSchedule")
    try:
        assert planned(pod(small), pod(small, tolerations=[{"key": "team", "value": "a"}])) == ["pending", "placed"]
    finally:
        kubectl("taint", "node", NODE, "team-")

    uid = cluster.pod("serve")["metadata"]["uid"]
    events = f"/api/v1/namespaces/default/events?fieldSelector=reason=SliceGranted,involvedObject.uid={uid}"
    (event,) = eventually(lambda: cluster.admin.get(events)["items"])
    assert event["message"] == "main gets 16384 MiB and 25% of Ascend910B3 2 (vir05_1c_16g)"
    lines = [json.loads(line) for line in cluster.scheduler.log.splitlines()]
    assert [line["granted"] for line in lines if line.get("pod") == "serve"][-1] == event["message"]
    scraper, granted = Scraper(9395), "aliquot_scheduler_granted_memory_bytes"
    eventually(lambda: sum(sample.value for sample in scraper.scrape().all(granted, node=NODE)) == 136384 * 2**20)
    now = scraper.scrape()
    assert (
        now.value("aliquot_scheduler_waiting_pods"),
        now.value("aliquot_scheduler_binds_total", outcome="bound") >= 2,
    ) == (1, True)


def test_doctor_passes_and_then_finds_each_fault(cluster, tmp_path):
    def troubles(*flags, status=1):
        checks = json.loads(aliquot("doctor", "--json", *ADMIN, *flags, status=status).stdout)["checks"]
        assert all(bool(check["fix"]) == (check["status"] != "ok") for check in checks)
        return {check["name"]: check["status"] for check in checks if check["status"] != "ok"}

    assert troubles("--config", WORK / "devices.json", status=0) == {}
    cluster.add_nodes([("empty", (), "nvidia.com/gpu", {"gpu": "on"}), ("unlabelled", (), "huawei.com/Ascend910", {})])
    plugin = container("main", image="nvidia/k8s-device-plugin")
    cluster.admin.post(PODS, pod(name="rival", nodeName="empty", containers=[plugin]))
    cluster.admin.post(PODS, pod(name="ours", nodeName="empty", labels={"app.kubernetes.io/name": "aliquot"}))
    config = tmp_path / "config.json"
    config.write_text('{"aliquot": {"ascendRuntimeClassName": "absent"}}')
    binding = kubectl("get", "validatingadmissionpolicybinding", "aliquot-grants", "-o", "json")
    kubectl("delete", "-f", "-", stdin=binding)
    cluster.scheduler.stop(signal.SIGTERM)
    try:
        failed = ("agents", "rival plugins", "RuntimeClass", "webhook", "admission policy", "Aliquot's pods")
        assert troubles("--config", config) == {"node labels": "warning", **dict.fromkeys(failed, "failed")}
    finally:
        kubectl("create", "-f", "-", stdin=binding)
        cluster.scheduler.start()
        cluster.wait_for_scheduler()
