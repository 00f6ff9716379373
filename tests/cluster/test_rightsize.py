"""`aliquot rightsize` under its own service account, with a real Prometheus that holds two generated hours."""

import json
import signal

import pytest

from tests.cluster.cluster import PODS
from tests.cluster.control_plane import Client, RefusedError, kubeconfig, kubectl
from tests.cluster.daemon import Daemon
from tests.cluster.holder import start_holder
from tests.cluster.over_asker import AUTO, backfilled
from tests.helpers import ALIQUOT, aliquot, eventually, gpu, pod

EVENTS = "/api/v1/namespaces/default/events"


@pytest.fixture
def token(cluster):
    objects = aliquot("manifest", "rightsize").stdout
    kubectl("apply", "-f", "-", stdin=objects)
    yield kubectl("create", "token", "-n", "aliquot-system", "aliquot-rightsize").strip()
    kubectl("delete", "-f", "-", stdin=objects)


def test_a_running_pod_and_a_new_one_are_cut_and_both_get_it_back(cluster, token, tmp_path):
    def told(name, reason):
        selector = f"involvedObject.uid={cluster.pod(name)['metadata']['uid']},reason={reason}"
        events = eventually(lambda: cluster.admin.get(f"{EVENTS}?fieldSelector={selector}")["items"])
        return [event["message"] for event in events]

    def memory_at_admission():
        stored = cluster.admin.post(f"{PODS}?dryRun=All", cluster.pod("serve-0") | fresh)
        return stored["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"]

    fresh = {"metadata": {"generateName": "serve-5d8f7c9b6d-", "annotations": AUTO}, "status": {}}
    device = cluster.device("nvidia")
    first = start_holder(cluster, "serve-0", device, 20480, cores=45, annotations=AUTO)
    fresh["spec"] = {key: value for key, value in cluster.pod("serve-0")["spec"].items() if key != "nodeName"}
    cluster.admin.post(PODS, pod(gpu(mem=10**5), name="other"))
    prometheus, address = backfilled(tmp_path, device)
    flags = ("--prometheus", address, "--window=3h", "--min-hours=1", *cluster.config_flags)
    flags += ("--kubeconfig", kubeconfig("rightsize", token))
    controller = None
    try:
        assert first.hold(2500)
        eventually(lambda: "ready to receive web requests" in prometheus.log)
        eventually(lambda: cluster.pod("serve-0")["status"]["phase"] == "Running")
        report = json.loads(aliquot("rightsize", *flags, "--once", "--json").stdout)
        (row,) = report["workloads"]
        assert (row["workload"], row["size"]) == ("default/serve/main", {"memory_mib": 3840, "cores": 45})

        controller = Daemon("aliquot-rightsize", ALIQUOT, "rightsize", *flags)
        assert told("serve-0", "Resized")[0].startswith("main had 20480 MiB and 45%, and now has 3840 MiB and 45%")
        assert first.size_mib() == 3840

        eventually(lambda: memory_at_admission() == "3840")
        second = start_holder(cluster, "serve-1", device, 20480, cores=45, annotations=AUTO)
        assert second.size_mib() == 3840
        assert told("serve-1", "RightSized") == [
            "main asked for 20480 MiB and 45%, and was admitted with 3840 MiB and 45%."
        ]

        prometheus.stop()
        assert second.hold(9000)
        assert told("serve-1", "CutUndone")
        assert told("serve-1", "CutWithdrawn")[0].startswith("serve-1 reached its memory limit")
        eventually(lambda: first.size_mib() == 20480)
        eventually(lambda: memory_at_admission() == "20480")
        eventually(lambda: "aliquot.io/right-sized" not in cluster.pod("serve-0")["metadata"]["annotations"])
        assert (controller.stop(signal.SIGTERM), "Traceback" in controller.log) == (0, False)
    finally:
        for daemon in filter(None, (prometheus, controller)):
            daemon.stop()

    ours = Client(token)
    for name, change, said in (
        ("other", {"annotations": {"aliquot.io/cut-from": ""}}, "only pods that opt in"),
        ("serve-0", {"labels": {"a": "b"}}, "nothing of a pod but"),
        ("serve-0", {"annotations": {"aliquot.io/right-size": "off"}}, "nothing of a pod but"),
    ):
        with pytest.raises(RefusedError, match=said):
            ours.patch(f"{PODS}/{name}", {"metadata": change})
