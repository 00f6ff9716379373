"""What a user with full rights over pods in a namespace can and can't do."""

import json

import pytest

from tests.cluster import images
from tests.cluster.cluster import PODS, REPORT
from tests.cluster.control_plane import Client, RefusedError, kubectl
from tests.cluster.worker import NODE
from tests.helpers import container, eventually, gpu, pod

GRANT, GPUS = "grant.aliquot.io/main", "gpus.grant.aliquot.io/main"
# NVIDIA's NRI plugin obeys the first three, and its runtime the last.
CDI_KEYS = ("nvidia.cdi.k8s.io/container.main", "nvidia.cdi.k8s.io/pod", "nvidia.cdi.k8s.io", "cdi.k8s.io/mine")
ALL_GPUS = "nvidia.com/gpu=all"
DEVICE_LIST = {"name": "null", "mountPath": "/var/run/nvidia-container-devices/all"}
NULL_VOLUME = {"name": "null", "hostPath": {"path": "/dev/null"}}
NOTHING = {"env": {"NVIDIA_VISIBLE_DEVICES": "", "ASCEND_VISIBLE_DEVICES": ""}, "grant": None, "dev": []}


@pytest.fixture(scope="module")
def user(installed):
    resources = "pods,pods/status,pods/binding,pods/ephemeralcontainers,bindings"
    kubectl("create", "role", "everything", "--verb=*", f"--resource={resources}")
    kubectl("create", "rolebinding", "user", "--role=everything", "--user=user")
    client = Client("user")
    eventually(lambda: client.get(PODS), ignoring=RefusedError)
    return client


@pytest.fixture
def webhook_down(cluster):
    cluster.scheduler.stop()
    yield
    cluster.scheduler.start()
    cluster.wait_for_scheduler()


def forged(cluster):
    device = cluster.device("nvidia")
    whole = {"id": device["id"], "kind": "nvidia", "index": 0, "memory_mib": 81920, "cores": 100}
    return {GRANT: json.dumps({"version": 1, "core_policy": "off", "devices": [whole]}), GPUS: "all"}


def test_a_users_own_grant_and_variables_are_replaced(cluster, user):
    main = container("main", gpu(mem=1000), env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
    main["volumeMounts"] = [{"name": "mine", "mountPath": "/run/aliquot/grant"}]
    manifest = pod(annotations=forged(cluster), containers=[main], volumes=[{"name": "mine", "emptyDir": {}}])
    user.post(PODS, cluster.runnable(manifest))
    seen = cluster.seen_by("pod")
    [device] = seen["grant"]["devices"]
    assert (device["memory_mib"], seen["env"]["NVIDIA_VISIBLE_DEVICES"]) == (1000, device["id"])
    assert "Read-only" in kubectl("exec", "pod", "--", "sh", "-c", "touch /run/aliquot/grant/grant.json 2>&1; true")


def test_a_grant_cannot_be_changed_added_or_removed(cluster, user):
    cluster.create("pod", gpu(mem=1000))
    before = cluster.grant("pod")
    edits = [{GRANT: forged(cluster)[GRANT]}, {GPUS: "all"}, {GRANT: None}, {"npus.grant.aliquot.io/main": "0"}, None]
    for subresource in ("", "/status"):
        for annotations in edits:
            with pytest.raises(RefusedError, match="only Aliquot's scheduler sets or changes grant"):
                user.patch(f"{PODS}/pod{subresource}", {"metadata": {"annotations": annotations}})
    user.patch(f"{PODS}/pod/ephemeralcontainers", {"metadata": {"annotations": edits[0]}})  # ignored by the server
    user.patch(f"{PODS}/pod", {"metadata": {"annotations": {"note": "other edits are fine"}}})
    assert cluster.grant("pod") == before


def test_a_user_cannot_bind_a_grant(cluster, user):
    cluster.create("pod", gpu(mem=1000), nodeSelector={"no": "where"})
    binding = {"metadata": {"name": "pod", "annotations": forged(cluster)}, "target": {"kind": "Node", "name": NODE}}
    for path in (f"{PODS}/pod/binding", "/api/v1/namespaces/default/bindings"):
        with pytest.raises(RefusedError, match="only Aliquot's scheduler"):
            user.post(path, binding)


def test_only_the_scheduler_writes_its_own_annotations(cluster, user):
    key, other_key = "scheduler.aliquot.io/note", "scheduler.aliquot.io/other"
    created = user.post(PODS, pod(annotations={key: "mine"}, nodeSelector={"no": "where"}))
    assert "annotations" not in created["metadata"]
    as_scheduler = "--as=system:serviceaccount:aliquot-system:aliquot-scheduler"
    kubectl("annotate", "pod", "pod", f"{key}=true", as_scheduler)

    for path in (f"{PODS}/pod", f"{PODS}/pod/status"):
        for annotations in ({key: "false"}, {key: None}, {other_key: ""}):
            with pytest.raises(RefusedError, match="only Aliquot's scheduler sets or removes"):
                user.patch(path, {"metadata": {"annotations": annotations}})
    binding = {"metadata": {"name": "pod", "annotations": {key: "false"}}, "target": {"kind": "Node", "name": NODE}}
    for path in (f"{PODS}/pod/binding", "/api/v1/namespaces/default/bindings"):
        with pytest.raises(RefusedError, match="only Aliquot's scheduler sets or removes"):
            user.post(path, binding)
    user.patch(f"{PODS}/pod", {"metadata": {"annotations": {"note": "other edits are fine"}}})
    kubectl("annotate", "pod", "pod", f"{key}-", as_scheduler)
    assert cluster.pod("pod")["metadata"]["annotations"] == {"note": "other edits are fine"}


@pytest.mark.parametrize("limits", [None, gpu(mem=1000)], ids=["no-device", "one-gpu"])
def test_cdi_annotations_are_removed_and_cannot_be_added_later(cluster, user, limits):
    theirs = dict.fromkeys(CDI_KEYS, ALL_GPUS) | {"example.com/cdi.k8s.io": "kept"}
    created = user.post(PODS, pod(limits, annotations=theirs, nodeSelector={"no": "where"}))
    assert created["metadata"]["annotations"] == {"example.com/cdi.k8s.io": "kept"}
    assert len(user.warnings) == len(CDI_KEYS)
    for key in CDI_KEYS:
        added = {"metadata": {"name": "pod", "annotations": {key: ALL_GPUS}}}
        for path in (f"{PODS}/pod", f"{PODS}/pod/status"):
            with pytest.raises(RefusedError, match=r"cdi\.k8s\.io may not be set"):
                user.patch(path, added)
        for path in (f"{PODS}/pod/binding", "/api/v1/namespaces/default/bindings"):
            with pytest.raises(RefusedError, match=r"cdi\.k8s\.io may not be set"):
                user.post(path, added | {"target": {"kind": "Node", "name": NODE}})


def test_only_pods_with_no_grant_may_have_cdi_annotations_in_an_exempt_namespace(cluster):
    labels = {"aliquot.io/exempt": "true"}
    cluster.admin.post("/api/v1/namespaces", {"metadata": {"name": "operator", "labels": labels}})
    pods, theirs = "/api/v1/namespaces/operator/pods", {CDI_KEYS[0]: "management.nvidia.com/gpu=all"}
    for name, limits, kept in (("monitor", None, theirs), ("job", gpu(), {})):
        created = cluster.admin.post(pods, pod(limits, name, theirs, nodeSelector={"no": "where"}))
        assert created["metadata"].get("annotations", {}) == kept
    changed = {"metadata": {"annotations": {CDI_KEYS[0]: ALL_GPUS}}}
    with pytest.raises(RefusedError, match="may not be set"):
        cluster.admin.patch(f"{pods}/job", changed)

    # As with a pod from before the policy, an annotation that is there may stay or go, but not change.
    cluster.admin.patch("/api/v1/namespaces/operator", {"metadata": {"labels": None}})

    def is_refused():
        try:
            cluster.admin.patch(f"{pods}/monitor?dryRun=All", changed)
        except RefusedError as error:
            return "may not be set" in str(error)
        return False

    eventually(is_refused)
    cluster.admin.patch(f"{pods}/monitor", {"metadata": {"labels": {"other": "edits"}}})
    cluster.admin.patch(f"{pods}/monitor", {"metadata": {"annotations": None}})
    cluster.admin.call("DELETE", pods)


def test_a_debugging_container_loses_the_toolkits_other_requests(cluster, user):
    cluster.create("pod", volumes=[NULL_VOLUME], nodeSelector={"no": "where"})
    swarm = {"name": "DOCKER_RESOURCE_GPU", "value": "all"}
    debugger = {"name": "debug", "image": images.PLAIN, "env": [swarm], "volumeMounts": [DEVICE_LIST]}
    patched = user.patch(f"{PODS}/pod/ephemeralcontainers", {"spec": {"ephemeralContainers": [debugger]}})
    (added,) = patched["spec"]["ephemeralContainers"]
    assert swarm not in added["env"]
    assert "volumeMounts" not in added


def test_a_container_that_asks_for_nothing_gets_nothing(cluster, user):
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "ASCEND_VISIBLE_DEVICES": "2"}
    cluster.admin.post("/api/v1/namespaces/default/configmaps", {"metadata": {"name": "greedy"}, "data": variables})
    containers = [
        container("by-image"),
        container("by-spec", env=[{"name": name, "value": value} for name, value in variables.items()]),
        container("by-config-map", envFrom=[{"configMapRef": {"name": "greedy"}}]),
    ]
    names = [c["name"] for c in containers]
    plain = pod(
        name="plain",
        labels={"hami.io/webhook": "ignore"},
        containers=containers,
        nodeName=NODE,
        runtimeClassName="ascend",
    )
    user.post(PODS, cluster.runnable(plain, images.GREEDY))
    cluster.create("mixed", containers=[container("main", gpu(mem=1000)), container("helper")], image=images.GREEDY)
    # Huawei's runtime marks every container that it starts.
    marked = NOTHING | {"env": NOTHING["env"] | {"ASCEND_DOCKER_RUNTIME": "True"}}
    assert [cluster.seen_by("plain", name) for name in names] == [marked] * 3
    assert cluster.seen_by("mixed", "helper") == NOTHING

    debugger = {"name": "debug", "image": images.GREEDY, "command": ["sh", "-c", REPORT], "env": containers[1]["env"]}
    user.patch(f"{PODS}/mixed/ephemeralcontainers", {"spec": {"ephemeralContainers": [debugger]}})
    assert cluster.seen_by("mixed", "debug") == NOTHING


def test_exempt_namespaces_are_left_alone(cluster):
    cluster.admin.post(
        "/api/v1/namespaces", {"metadata": {"name": "monitors", "labels": {"aliquot.io/exempt": "true"}}}
    )
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    for namespace in ("monitors", "kube-system"):
        created = cluster.admin.post(
            f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod(containers=[container("main", env=env)])
        )
        assert created["spec"]["containers"][0]["env"] == env


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (pod({"nvidia.com/mig-3g.20gb": 1}), "makes MIG instances by size"),
        (pod(gpu(), nodeName=NODE), "nodeName skips the scheduler"),
        (pod(containers=[container("main", gpu(), securityContext={"privileged": True})]), "is privileged"),
        (pod({"huawei.com/Ascend910": 2, "huawei.com/Ascend910-memory": 2000}), "needs huawei.com/Ascend910: 1, not 2"),
        (pod(containers=[container("main", env=[{"name": "MOUNT_BY_RUNTIME_FOR_DP"}])]), "runtime sockets"),
    ],
)
def test_refusals_reach_the_user(user, manifest, reason):
    with pytest.raises(RefusedError, match=reason):
        user.post(PODS, manifest)


@pytest.mark.usefixtures("webhook_down")
def test_with_the_webhook_down_device_pods_are_refused_and_others_start(cluster, user):
    for limits in (gpu(), {"huawei.com/ascend910-memory": 2000}):
        with pytest.raises(RefusedError, match=r"devices\.aliquot\.io"):
            user.post(PODS, pod(limits))
    with pytest.raises(RefusedError, match="only Aliquot's scheduler"):
        user.post(PODS, pod(annotations=forged(cluster)))
    elsewhere = {"fieldRef": {"fieldPath": "metadata.annotations['mine']"}}
    for variable in ({"value": "all"}, {"valueFrom": elsewhere}):
        with pytest.raises(RefusedError, match="follow from resource limits"):
            user.post(PODS, pod(containers=[container("main", env=[{"name": "NVIDIA_VISIBLE_DEVICES", **variable}])]))
    with pytest.raises(RefusedError, match="may only be NODRV"):
        user.post(
            PODS, pod(containers=[container("main", env=[{"name": "ASCEND_RUNTIME_OPTIONS", "value": "VIRTUAL"}])])
        )

    with pytest.raises(RefusedError, match="envFrom prefix"):
        user.post(PODS, pod(containers=[container("main", envFrom=[{"prefix": " ", "configMapRef": {"name": "x"}}])]))

    for key in CDI_KEYS:
        with pytest.raises(RefusedError, match=r"cdi\.k8s\.io may not be set"):
            user.post(PODS, pod(annotations={key: ALL_GPUS}))
    with pytest.raises(RefusedError, match="nothing may be mounted under"):
        user.post(PODS, pod(containers=[container("main", volumeMounts=[DEVICE_LIST])], volumes=[NULL_VOLUME]))
    for name, value in (("DOCKER_RESOURCE_GPU", "all"), ("CUDA_VERSION", "12.4")):
        with pytest.raises(RefusedError, match=name):
            user.post(PODS, pod(containers=[container("main", env=[{"name": name, "value": value}])]))

    user.post(PODS, cluster.runnable(pod(nodeName=NODE)))
    assert cluster.seen_by("pod")["env"] == {}
    debugger = {"name": "debug", "image": images.PLAIN, "env": [{"name": "ASCEND_VISIBLE_DEVICES", "value": "2"}]}
    with pytest.raises(RefusedError, match="follow from resource limits"):
        user.patch(f"{PODS}/pod/ephemeralcontainers", {"spec": {"ephemeralContainers": [debugger]}})
