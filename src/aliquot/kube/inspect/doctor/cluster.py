"""What can be told through the API server."""

import re
from collections.abc import Iterator
from typing import Any

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.hami.nodes import registrations
from aliquot.kube.hami.pods import LEAVE_LABEL
from aliquot.kube.inspect.doctor import some
from aliquot.kube.inspect.doctor.hand_offs import check_reports, reported_hand_offs
from aliquot.kube.inspect.live import COMPONENT_LABEL, NAME_LABEL, Snapshot, list_all, look
from aliquot.kube.objects.nodes import RUNTIME_CLASSES, NodeObject, RuntimeClass
from aliquot.kube.webhook.policies import cdi_refusal
from aliquot.model.check import Check
from aliquot.podspec.pod import Pod
from aliquot.vendors.nvidia.kinds import NVIDIA

OLDEST_KUBERNETES = (1, 30)
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_CHOSEN_BY = {"NVIDIA": {"gpu": "on"}, "Ascend": {"accelerator": "huawei-Ascend", "ascend": "on"}}
# Labels and resources that other software gives a node that has such devices.
_SIGNS = {
    "NVIDIA": re.compile(r"nvidia\.com/gpu.*|.*/pci-(030.?_)?10de\.present"),
    "Ascend": re.compile(r"huawei\.com/Ascend.*|.*/pci-1200_19e5\.present"),
}
_PLUGINS = re.compile(r"(nvidia|hami|ascend|vgpu)[\w-]*device-?plugin|nvidia/k8s-device-plugin")


async def check_cluster(api: Api, config: Config, namespace: str) -> list[Check]:
    checks = [check_version((await api.get("/version", dict[str, Any]))["gitVersion"])]
    snapshot = await look(api, config)
    parts = {
        p.metadata.labels.get(COMPONENT_LABEL) for p in snapshot.pods if p.metadata.labels.get(NAME_LABEL) == "aliquot"
    }
    offered = any(state.node.devices for state in snapshot.fleet.nodes.values())
    if "exporter" in parts and not (offered or parts & {"scheduler", "agent"}):
        alone = Check(
            "sharing", "skipped", "only monitoring is installed", "For sharing, set sharing.enabled in the chart."
        )
        return [*checks, alone, *check_pods(snapshot.pods)]
    checks += check_nodes(snapshot, config)
    checks += check_reports(snapshot, config)
    for name, check in (
        ("RuntimeClass", _check_runtime_classes(api, config, snapshot)),
        ("webhook", _check_webhook(api, config, namespace)),
        ("admission policy", _check_policy(api)),
    ):
        try:
            checks.append(await check)
        except ApiError as error:
            checks.append(Check(name, "skipped", str(error), "Run this as a cluster administrator."))
    return checks + list(check_pods(snapshot.pods))


def check_version(version: str) -> Check:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KUBERNETES:
        return Check(
            "Kubernetes",
            "failed",
            f"{version} has no admission policies",
            "Upgrade to {}.{} or newer.".format(*OLDEST_KUBERNETES),
        )
    return Check("Kubernetes", "ok", version)


def _vendors(node: NodeObject) -> list[str]:
    return [vendor for vendor, labels in _CHOSEN_BY.items() if labels.items() & node.metadata.labels.items()]


def check_nodes(snapshot: Snapshot, config: Config) -> Iterator[Check]:
    """A node that HAMi has registered is judged only once an agent of ours is sent there."""
    agent = {NAME_LABEL: "aliquot", COMPONENT_LABEL: "agent"}
    with_agent = {pod.spec.node_name for pod in snapshot.pods if agent.items() <= pod.metadata.labels.items()}
    hamis = {node.metadata.name for node in snapshot.nodes if registrations(node.metadata.annotations, config)}
    if hamis := hamis - with_agent:
        yield Check("HAMi", "warning", f"it still has {some(sorted(hamis))}", "To move a node, see docs/hami.md.")
    rest = snapshot._replace(nodes=[node for node in snapshot.nodes if node.metadata.name not in hamis])
    yield from check_labels(rest, migrating=bool(hamis))
    yield check_rivals(rest)


def check_labels(snapshot: Snapshot, migrating: bool) -> Iterator[Check]:
    offering = {name for name, state in snapshot.fleet.nodes.items() if state.node.devices}
    chosen = [node.metadata.name for node in snapshot.nodes if _vendors(node) or node.metadata.name in offering]
    fixes = {
        vendor: "kubectl label node NODE {}={}".format(*next(iter(labels.items())))
        for vendor, labels in _CHOSEN_BY.items()
    }
    left_out = {
        vendor: names
        for vendor, sign in _SIGNS.items()
        if (
            names := [
                node.metadata.name
                for node in snapshot.nodes
                if node.metadata.name not in chosen
                and any(map(sign.fullmatch, (*node.metadata.labels, *node.status.allocatable)))
            ]
        )
    }
    for vendor, names in left_out.items():
        yield Check(
            "node labels",
            "warning" if chosen or migrating else "failed",
            f"no label chooses the {vendor} devices of {some(names)}",
            fixes[vendor],
        )
    if not left_out and (chosen or not migrating):
        none = Check("node labels", "failed", "no node is chosen for sharing", ", or ".join(fixes.values()))
        yield Check("node labels", "ok", f"chosen: {some(chosen)}") if chosen else none
    if silent := [name for name in chosen if name not in offering]:
        fix = "Install the chart, or read the agent's log. On the node, run aliquot doctor --node."
        yield Check("agents", "failed", f"no device is on offer on {some(silent)}", fix)
    elif chosen:
        yield Check(
            "agents", "ok", f"{sum(len(snapshot.fleet.nodes[name].used) for name in offering)} devices are on offer"
        )


def check_rivals(snapshot: Snapshot) -> Check:
    states = snapshot.fleet.nodes
    chosen = {node.metadata.name for node in snapshot.nodes if _vendors(node) or node.metadata.name in states}
    rivals = [
        f"{pod.metadata.namespace}/{pod.metadata.name} on {pod.spec.node_name}"
        for pod in snapshot.pods
        if pod.spec.node_name in chosen and pod.metadata.labels.get(NAME_LABEL) != "aliquot"
        if "feature-discovery" not in pod.metadata.name  # NVIDIA's runs from the plugin's image.
        if any(_PLUGINS.search(text) for text in (pod.metadata.name, *(c.image for c in pod.spec.containers)))
    ]
    if rivals:
        fix = (
            "Keep its DaemonSet off these nodes. "
            "With the GPU Operator, set devicePlugin.enabled=false, and label its namespace aliquot.io/exempt=true."
        )
        return Check("rival plugins", "failed", f"another device plugin runs as {some(rivals)}", fix)
    if closed := [name for name, state in states.items() if name in chosen and state.node.unknown_holders]:
        return Check(
            "rival plugins",
            "warning",
            f"pods that another plugin placed keep {some(closed)} closed",
            "Let them end, or create them again.",
        )
    return Check("rival plugins", "ok", "none runs on a chosen node")


async def _check_runtime_classes(api: Api, config: Config, snapshot: Snapshot) -> Check:
    handlers = {each.metadata.name: each.handler for each in await list_all(api, RUNTIME_CLASSES, RuntimeClass)}
    used: dict[str, None] = {}
    for node in snapshot.nodes:
        for device in snapshot.fleet.state(node.metadata.name).node.devices:
            if name := config.kinds[device.kind].runtime_class:
                used[name] = None
                if name not in handlers:
                    fix = "Create it, or have the chart do so."
                    if device.kind == NVIDIA:
                        fix += " The GPU Operator deletes its own when cdi.nriPluginEnabled is set."
                    return Check("RuntimeClass", "failed", f"device pods are given {name}, which doesn't exist", fix)
                known = [handler.name for handler in node.status.runtime_handlers]  # Older runtimes don't list them.
                if known and handlers[name] not in known:
                    detail = f"the container runtime on {node.metadata.name} has no handler {handlers[name]}"
                    return Check(
                        "RuntimeClass",
                        "failed",
                        detail,
                        "Add the vendor's runtime to its configuration under that name.",
                    )
    in_doubt = [name for name, found in reported_hand_offs(snapshot, config).items() if found.status != "ok"]
    if in_doubt and not config.kinds[NVIDIA].runtime_class:
        detail = f"none is set for GPU pods, and {some(in_doubt)} may need one"
        return Check("RuntimeClass", "warning", detail, "See the check of NVIDIA's runtime.")
    return Check(
        "RuntimeClass", "ok", ", ".join(used) or "none is set, so the vendor's runtime must be each node's default"
    )


async def _check_webhook(api: Api, config: Config, namespace: str) -> Check:
    """The API server is asked to admit a device pod, and to store nothing."""
    locked_down = {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    limits = {config.kinds[NVIDIA].resources.count: 1, "cpu": "10m", "memory": "16Mi"}
    container = {"name": "probe", "image": "none", "resources": {"limits": limits}, "securityContext": locked_down}
    pod = {"metadata": {"generateName": "aliquot-doctor-"}, "spec": {"containers": [container]}}
    try:
        admitted = await api.dry_run(f"/api/v1/namespaces/{namespace}/pods", pod, Pod)
    except ApiError as error:
        if "aliquot.io" not in str(error):
            return Check(
                "webhook", "skipped", str(error), "Give a namespace where you may create pods, with --namespace."
            )
        fix = "Check the scheduler's pod. A private cluster's firewall must let the API server reach its port 8443."
        return Check("webhook", "failed", str(error).partition("/pods: ")[2], fix)
    if not any(variable.value_from for variable in admitted.spec.containers[0].env):
        if await _is_left_to_hami(api, namespace):
            return Check("webhook", "skipped", f"{namespace} is left to HAMi", "Give another with --namespace.")
        return Check(
            "webhook",
            "failed",
            "a device pod was admitted without Aliquot's changes",
            "Install the chart, with sharing on. If this namespace is left to HAMi, give another with --namespace.",
        )
    return Check("webhook", "ok", "the API server reaches it")


async def _is_left_to_hami(api: Api, namespace: str) -> bool:
    try:
        found = await api.get(f"/api/v1/namespaces/{namespace}", dict[str, Any])
    except ApiError:
        return False
    return bool(found["metadata"].get("labels", {}).get(LEAVE_LABEL) == "true")


async def _check_policy(api: Api) -> Check:
    bindings = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicybindings", dict[str, Any])
    if missing := {"aliquot-grants", "aliquot-variables"} - {each["spec"]["policyName"] for each in bindings}:
        return Check(
            "admission policy",
            "failed",
            f"{min(missing)} is not in force, so users can take devices",
            "Install the chart again.",
        )
    policies = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicies", dict[str, Any])
    refusals = {rule.get("message") for policy in policies for rule in policy["spec"].get("validations", ())}
    if cdi_refusal() not in refusals:
        detail = "aliquot-grants is missing or from an older release, so users may take GPUs with CDI annotations"
        return Check("admission policy", "failed", detail, "Upgrade the chart.")
    return Check("admission policy", "ok", "in force")


def check_pods(pods: list[Pod]) -> Iterator[Check]:
    ours = [
        pod
        for pod in pods
        if pod.metadata.labels.get(NAME_LABEL) == "aliquot" and pod.metadata.labels.get(COMPONENT_LABEL) != "test"
    ]
    unready = [
        pod.metadata for pod in ours if not any((c.type, c.status) == ("Ready", "True") for c in pod.status.conditions)
    ]
    if unready:
        fix = f"kubectl -n {unready[0].namespace} describe pod {unready[0].name}"
        yield Check("Aliquot's pods", "failed", f"not ready: {some([meta.name for meta in unready])}", fix)
    elif ours:
        yield Check("Aliquot's pods", "ok", f"{len(ours)} are ready")
