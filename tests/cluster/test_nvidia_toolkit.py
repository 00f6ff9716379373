"""GPU pods under each way of setting up NVIDIA's toolkit: the real one if it is given, and otherwise its stand-in."""

import json
from pathlib import Path

import pytest

from tests.cluster import worker
from tests.cluster.cluster import PODS, STAY
from tests.cluster.control_plane import RefusedError, write_json
from tests.cluster.nvidia_toolkit import LEGACY, OPERATOR_25_3, OPERATOR_25_10, PACKAGED
from tests.cluster.sandbox import WORK
from tests.cluster.worker import NODE
from tests.helpers import aliquot, container, eventually, gpu, pod

EXEMPT_PODS = "/api/v1/namespaces/kube-system/pods"
LIST_GPUS = ["sh", "-c", f"echo $(ls /dev | grep '^nvidia[0-9]'); {STAY}"]
FAILS = "fails"

NO_VARIABLE = OPERATOR_25_10._replace(accepts_variable=False)
NRI = OPERATOR_25_10._replace(uses_nri=True)


@pytest.fixture(scope="module", autouse=True)
def _usual_toolkit_afterwards(installed):
    yield
    installed.set_up_toolkit(worker.USUAL_TOOLKIT)


def gpus_of(cluster, name, pods=PODS):
    """The GPUs' device files in the pod's container, or FAILS if the runtime wouldn't create it."""

    def outcome():
        for status in cluster.admin.get(f"{pods}/{name}")["status"].get("containerStatuses", ()):
            if ended := status["state"].get("terminated"):
                assert "unresolvable CDI devices" in ended["message"] or "unknown device" in ended["message"]
                return FAILS
        line = cluster.admin.get(f"{pods}/{name}/log")
        return line if line.endswith("\n") else None

    return eventually(outcome, timeout_s=60, ignoring=RefusedError).strip()


def listing_pod(cluster, name, limits=None, variables=None, runtime_class=None, **fields):
    env = [{"name": key, "value": value} for key, value in (variables or {}).items()]
    main = container("main", limits, command=LIST_GPUS, env=env)
    return cluster.runnable(
        pod(name=name, containers=[main], runtimeClassName=runtime_class, restartPolicy="Never", **fields)
    )


def outcomes_without_aliquot(cluster, manifests):
    for manifest in manifests:
        manifest["spec"]["nodeName"] = NODE
        cluster.admin.post(EXEMPT_PODS, manifest)
    try:
        return [gpus_of(cluster, manifest["metadata"]["name"], EXEMPT_PODS) for manifest in manifests]
    finally:
        cluster.admin.call("DELETE", EXEMPT_PODS)
        eventually(lambda: not cluster.admin.get(EXEMPT_PODS)["items"], timeout_s=120)


def doctors(cluster, runtime_class, status):
    """What the cluster's doctor and the node's say of NVIDIA's runtime, where GPU pods are given that class."""
    settings = {"nvidia": {"runtimeClassName": runtime_class or ""}, "aliquot": {"ascendRuntimeClassName": "ascend"}}
    common = ("doctor", "--json", "--config", write_json("doctor.json", settings))
    for where in (("--kubeconfig", WORK / "admin.kubeconfig"), ("--node", NODE)):
        result = aliquot(*common, *where, status=status, env=cluster.machine.environment({}))
        yield next(check for check in json.loads(result.stdout)["checks"] if check["name"] == "NVIDIA runtime")


# What a container gets for a bare UUID and for its CDI name, and the setting that keeps it from getting a GPU.
ROWS = {
    "packaged": (PACKAGED, None, "nvidia0", "nvidia0", None),
    "packaged-legacy": (LEGACY, None, "nvidia0", FAILS, None),
    "operator-25.3": (OPERATOR_25_3, None, "nvidia0", "nvidia0", None),
    "operator-25.10-class-nvidia": (OPERATOR_25_10, "nvidia", FAILS, "nvidia0", None),
    "operator-25.10-class-legacy": (OPERATOR_25_10, "nvidia-legacy", "nvidia0", FAILS, None),
    "operator-25.10-no-class": (OPERATOR_25_10, None, "", "", "runtimeClasses.nvidia.name=nvidia"),
    "variable-refused": (NO_VARIABLE, "nvidia", "", "", "accept-nvidia-visible-devices-envvar-when-unprivileged"),
    "nri": (NRI, None, "", "", "cdi.nriPluginEnabled"),
}


@pytest.mark.parametrize("row", ROWS)
def test_a_pod_gets_exactly_its_gpu_or_waits_and_doctor_names_the_setting(cluster, row):
    set_up, runtime_class, for_uuid, for_cdi_name, setting = ROWS[row]
    cluster.set_up_toolkit(set_up)
    uuid = cluster.inventory()[1]["id"]  # Its device file is nvidia0.

    spellings = {"uuid": uuid, "cdi": f"runtime.nvidia.com/gpu={uuid}"}
    by_hand = [
        listing_pod(cluster, name, variables={"NVIDIA_VISIBLE_DEVICES": value}, runtime_class=runtime_class)
        for name, value in spellings.items()
    ]
    assert outcomes_without_aliquot(cluster, by_hand) == [for_uuid, for_cdi_name]

    chosen = {"nvidia.com/use-gpuuuid": uuid}
    cluster.admin.post(
        PODS, listing_pod(cluster, "one", gpu(mem=1000), runtime_class=runtime_class, annotations=chosen)
    )
    if setting:
        assert setting in cluster.pending_reason("one")
    else:
        cluster.admin.post(PODS, listing_pod(cluster, "two", gpu(2, mem=1000), runtime_class=runtime_class))
        assert (gpus_of(cluster, "one"), gpus_of(cluster, "two")) == ("nvidia0", "nvidia0 nvidia1")
    for check in doctors(cluster, runtime_class, status=1 if setting else 0):
        assert check["status"] == ("failed" if setting else "ok")
        assert (setting or "") in check["fix"]


def test_a_waiting_pod_starts_once_the_node_is_put_right_and_plan_and_status_tell_the_same(cluster):
    cluster.set_up_toolkit(OPERATOR_25_10)
    manifest = listing_pod(cluster, "early", gpu(2))
    cluster.admin.post(PODS, manifest)
    reason = "containerd's default runtime runc is not NVIDIA's"
    assert reason in cluster.pending_reason("early")
    admin = ("--kubeconfig", WORK / "admin.kubeconfig", "--json")
    assert reason in aliquot("plan", "-", *admin, stdin=json.dumps(manifest), status=1).stdout
    assert reason in json.loads(aliquot("status", *admin).stdout)["nodes"][0]["notes"][0]
    assert reason in cluster.agent.log

    # Until containerd is restarted, new settings in its file change nothing.
    settings = Path("/etc/containerd/config.toml")
    running = settings.read_text()
    settings.write_text(running.replace('default_runtime_name = "runc"', 'default_runtime_name = "nvidia"'))
    assert [check["status"] for check in doctors(cluster, None, status=1)] == ["failed", "failed"]
    settings.write_text(running)

    cluster.set_up_toolkit(OPERATOR_25_10._replace(is_default=True))
    assert gpus_of(cluster, "early") == "nvidia0 nvidia1"


def asking_for_all(cluster, way, name, limits=None):
    """A pod that asks NVIDIA's runtime for every GPU, in a way that comes before NVIDIA_VISIBLE_DEVICES."""
    if way == "annotation":
        return listing_pod(cluster, name, limits, annotations={"cdi.k8s.io/mine": "runtime.nvidia.com/gpu=all"})
    if way == "variable":
        return listing_pod(cluster, name, limits, {"DOCKER_RESOURCE_GPU": "all"})
    manifest = listing_pod(cluster, name, limits, volumes=[{"name": "null", "hostPath": {"path": "/dev/null"}}])
    mount = {"name": "null", "mountPath": "/var/run/../run/nvidia-container-devices/all"}
    manifest["spec"]["containers"][0]["volumeMounts"] = [mount]
    return manifest


@pytest.mark.parametrize(("way", "set_up"), [("annotation", PACKAGED), ("mount", LEGACY), ("variable", LEGACY)])
def test_the_toolkits_other_ways_of_asking_get_a_user_nothing(cluster, way, set_up):
    cluster.set_up_toolkit(set_up._replace(has_other_ways_in=True))
    assert outcomes_without_aliquot(cluster, [asking_for_all(cluster, way, "exempt")]) == ["nvidia0 nvidia1"]
    plain = asking_for_all(cluster, way, "plain")
    plain["spec"]["nodeName"] = NODE  # The test bed schedules only device pods.
    for manifest in (plain, asking_for_all(cluster, way, "sliced", gpu(mem=1000))):
        cluster.admin.post(PODS, manifest)
        assert "removed. Devices follow from resource limits" in cluster.admin.warnings[0]
    assert gpus_of(cluster, "plain") == ""
    assert gpus_of(cluster, "sliced") == ("nvidia1", "nvidia0")[cluster.grant("sliced")[0]["index"]]
