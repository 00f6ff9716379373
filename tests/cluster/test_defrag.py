"""`aliquot defrag` on the real control plane, with real controllers, on nodes that have no kubelet."""

import json
import re
import signal
import subprocess

import pytest
import yaml

from aliquot.kube.objects.holds import HOLD_VERSION, HoldRecord
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.cluster.cluster import PODS
from tests.cluster.control_plane import Client, RefusedError, kubeconfig, kubectl
from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import WORK
from tests.cluster.test_scheduling import CONFIG, FAKE, node
from tests.cluster.test_teams import BUDGETS, leaving, on
from tests.helpers import ALIQUOT, ROOT, aliquot, eventually, gpu, npu, pod

APPS = "/apis/apps/v1/namespaces/default"
MOVABLE = {"aliquot.io/movable": "true"}


@pytest.fixture(scope="module")
def operator(installed):
    """The flag for someone who has only the permissions that the manual lists."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/defrag.md").read_text(), re.DOTALL)
    role = next(block for block in blocks if "ClusterRole" in block)
    kubectl("apply", "-f", "-", stdin=role)
    kubectl("create", "serviceaccount", "defrag")
    name = yaml.safe_load(role)["metadata"]["name"]
    kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", "--serviceaccount=default:defrag")
    return "--kubeconfig", kubeconfig("defrag", kubectl("create", "token", "defrag").strip())


@pytest.fixture
def workloads(cluster):
    options = (f"--kubeconfig={WORK}/admin.kubeconfig", "--leader-elect=false", "--secure-port=0")
    names = "--controllers=deployment,replicaset,statefulset,disruption"
    controllers = Daemon("workload-controllers", "kube-controller-manager", *options, names)
    yield cluster
    controllers.stop()  # Otherwise they might replace the pods that are cleaned up.
    for kind in ("deployments", "replicasets", "statefulsets", "controllerrevisions"):
        cluster.admin.call("DELETE", f"{APPS}/{kind}")
    cluster.admin.call("DELETE", BUDGETS)


def start(cluster, kind, name, limits, replicas=1):
    """Returns the names of its pods, once they are bound and ready."""
    labels = {"app": name}
    manifest = pod(limits, annotations=MOVABLE, labels=labels, nodeSelector=FAKE)
    del manifest["metadata"]["name"]
    template = {"metadata": manifest["metadata"], "spec": manifest["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    cluster.admin.post(f"{APPS}/{kind}", {"metadata": {"name": name}, "spec": spec})
    eventually(lambda: sum(1 for each in homes(cluster, name).values() if each) == replicas)
    names = sorted(homes(cluster, name))
    for each in names:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.admin.patch(f"{PODS}/{each}/status", {"status": status})
    return names


def homes(cluster, app):
    pods = cluster.admin.get(f"{PODS}?labelSelector=app={app}")["items"]
    staying = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in staying}


def records(cluster):
    nodes = cluster.admin.get("/api/v1/nodes")["items"]
    return {
        each["metadata"]["name"]: {key: text}
        for each in nodes
        for key, text in each["metadata"].get("annotations", {}).items()
        if key.startswith("hold.aliquot.io/")
    }


def set_budget(cluster, unavailable):
    cluster.admin.post(BUDGETS, {"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}}})
    allow(cluster, unavailable)


def allow(cluster, unavailable):
    cluster.admin.patch(f"{BUDGETS}/web", {"spec": {"maxUnavailable": unavailable}})
    eventually(lambda: cluster.admin.get(f"{BUDGETS}/web")["status"]["disruptionsAllowed"] == unavailable)


@pytest.fixture
def applying(operator):
    started = []

    def apply(*arguments):
        command = [ALIQUOT, "defrag", "--apply", *arguments, *operator]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield apply
    for process in started:
        process.kill()
        process.communicate()


def test_room_goes_to_the_named_pod_and_the_moved_keep_their_places_across_a_restart(workloads, operator, applying):
    cluster = workloads
    devices = tuple(offer_gpu(CONFIG.offer, f"a-{index}", "NVIDIA A10", index, 24576) for index in range(2))
    cluster.add_nodes([("a", devices, "nvidia.com/gpu", {})])
    web = start(cluster, "deployments", "web", gpu(mem=14000), replicas=2)
    cluster.add_nodes([node("b"), node("c"), node("tainted")])
    kubectl("taint", "node", "tainted", "team=other:NoSchedule")
    set_budget(cluster, 1)
    cluster.create("train", gpu(2), nodeSelector=FAKE)
    cluster.pending_reason("train")

    blocked = aliquot("defrag", "--pod", "train", "--apply", *operator, status=1).stdout
    assert f"default/{web[0]}: PodDisruptionBudget default/web allows 1 eviction now, and this takes 2" in blocked
    allow(cluster, 2)
    shown = aliquot("defrag", "--pod", "default/train", *operator).stdout
    assert "2 moves would make room for default/train on a/0, a/1. No fewer would do." in shown
    assert (leaving(cluster), records(cluster)) == (set(), {})

    # With the scheduler away, nobody confirms the holds, and so nobody is evicted.
    cluster.scheduler.stop()
    command = applying("--pod", "train", "--json")
    eventually(lambda: records(cluster).keys() == {"a", "b", "c"})
    assert leaving(cluster) == set()
    cluster.scheduler.start()
    eventually(lambda: leaving(cluster) == set(web))
    eventually(lambda: set(homes(cluster, "web").values()) == {"b", "c"})
    with pytest.raises(RefusedError, match="403"):
        Client("user").patch("/api/v1/nodes/tainted", {"metadata": {"annotations": records(cluster)["a"]}})

    cluster.scheduler.restart()
    cluster.wait_for_scheduler()
    cluster.force_delete(web[0])
    cluster.create("beside", gpu(mem=10000), nodeSelector=on("b"))
    assert cluster.bound("beside") == "b"  # The new leader has seen that the hold there is filled.
    cluster.create("latecomer", gpu(mem=14000), nodeSelector=FAKE)
    cluster.pending_reason("latecomer")
    cluster.force_delete(web[1])
    assert cluster.bound("train") == "a"

    report = json.loads(command.communicate(timeout=60)[0])
    assert (command.returncode, report["applied"]["done"], records(cluster)) == (0, True, {})
    arrivals = {each["bound_pod"]: each["node"] for each in report["applied"]["pods"]}
    assert arrivals == homes(cluster, "web") | {"train": "a"}


def test_the_cheapest_node_is_freed_of_a_stateful_sets_pod(workloads, operator, applying):
    cluster = workloads
    quarter = npu("910B3", memory=16384)
    cluster.add_nodes([node("a", "Ascend910B3")])
    assert start(cluster, "statefulsets", "db", quarter) == ["db-0"]
    cluster.add_nodes([node("b", "Ascend910B3"), node("idle", "Ascend910B3")])
    cluster.create("bare", npu("910B3", memory=32768), nodeSelector=on("b"))
    cluster.create("second", quarter, nodeSelector=on("b"))
    assert (cluster.bound("bare"), cluster.bound("second")) == ("b", "b")
    refusal = aliquot("defrag", "--node", "b", "--apply", *operator, status=1).stdout
    assert "default/bare: it has no controller, so nothing would replace it" in refusal

    left_behind = HoldRecord(HOLD_VERSION, expires=1, known=frozenset(), leaving=frozenset(), closed=True)
    kubectl("annotate", "node", "b", f"hold.aliquot.io/killed={left_behind.annotation()}")
    command = applying()
    eventually(lambda: leaving(cluster) == {"db-0"})
    # The replacement isn't made until the old pod has gone. Meanwhile both nodes would have room for another.
    for name in ("a", "b"):
        cluster.create(f"for-{name}", quarter, nodeSelector=on(name))
        cluster.pending_reason(f"for-{name}")
    assert "another run holds room on a, b" in aliquot("defrag", *operator, status=1).stderr
    assert "node b: aliquot defrag holds room" in aliquot("status", *operator).stdout
    cluster.force_delete("db-0")
    printed = command.communicate(timeout=60)[0]
    assert (command.returncode, homes(cluster, "db"), records(cluster)) == (0, {"db-0": "b"}, {})
    assert printed.endswith("evicted default/db-0\ndefault/db-0 is bound to b\nDone.\n")
    assert cluster.bound("for-a") == "a"  # The node is open again.


def test_a_run_that_is_stopped_keeps_holds_only_for_those_it_evicted(workloads, applying):
    cluster = workloads
    cluster.add_nodes([node("a")])
    web = start(cluster, "deployments", "web", gpu(mem=8000), replicas=2)
    cluster.add_nodes([node("b")])
    set_budget(cluster, 2)

    cluster.scheduler.stop()
    interrupted = applying("--node", "a")
    eventually(lambda: records(cluster).keys() == {"a", "b"})
    interrupted.send_signal(signal.SIGINT)
    assert (interrupted.wait(60), records(cluster)) == (130, {})

    # A pod opts out while the holds await their answer.
    command = applying("--node", "a", "--json")
    eventually(lambda: records(cluster).keys() == {"a", "b"})
    cluster.admin.patch(f"{PODS}/{web[1]}", {"metadata": {"annotations": {"aliquot.io/movable": "false"}}})
    cluster.scheduler.start()
    applied = json.loads(command.communicate(timeout=60)[0])["applied"]
    assert f"nothing was evicted: default/{web[1]} may no longer be moved" in applied["reason"]
    assert (command.returncode, leaving(cluster), records(cluster)) == (1, set(), {})
    cluster.admin.patch(f"{PODS}/{web[1]}", {"metadata": {"annotations": MOVABLE}})
    cluster.scheduler.stop()

    # The budget shrinks between the dry run and the evictions.
    command = applying("--node", "a", "--json")
    eventually(lambda: records(cluster).keys() == {"a", "b"})
    allow(cluster, 1)
    cluster.scheduler.start()
    eventually(lambda: records(cluster).keys() == {"b"})
    (evicted,) = leaving(cluster)
    (text,) = records(cluster)["b"].values()
    assert [hold["name"] for hold in json.loads(text)["holds"]] == [evicted]
    cluster.force_delete(evicted)

    applied = json.loads(command.communicate(timeout=60)[0])["applied"]
    (spared,) = set(web) - {evicted}
    assert (command.returncode, records(cluster)) == (1, {})
    assert f"default/{spared} can't be evicted" in applied["reason"]
    assert {each["pod"]: each["node"] for each in applied["pods"]} == {evicted: "b", spared: None}
