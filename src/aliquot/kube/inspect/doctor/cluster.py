"""What can be told through the API server."""

import re
from collections.abc import Awaitable, Iterator
from typing import Any

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.hami.pods import LEAVE_LABEL
from aliquot.kube.inspect.doctor import first_few
from aliquot.kube.inspect.doctor.chosen_nodes import check_nodes, component_of, is_aliquots
from aliquot.kube.inspect.doctor.hand_offs import check_reports, reported_hand_offs, runtime_class_of
from aliquot.kube.inspect.live import Snapshot, list_all, look
from aliquot.kube.objects.nodes import RUNTIME_CLASSES, NodeObject, RuntimeClass
from aliquot.kube.webhook.policies import cdi_refusal
from aliquot.model.check import Check
from aliquot.model.kind import Kind
from aliquot.podspec.pod import Pod
from aliquot.vendors.registry import all_vendors, vendor_named

OLDEST_KUBERNETES = (1, 30)
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"


async def check_cluster(api: Api, config: Config, namespace: str) -> list[Check]:
    version = await api.get("/version", dict[str, Any])
    checks = [check_version(version["gitVersion"])]
    snapshot = await look(api, config)
    if _only_monitors(snapshot):
        fix = "For sharing, set sharing.enabled in the chart."
        checks.append(Check("sharing", "skipped", "only monitoring is installed", fix))
    else:
        checks += check_nodes(snapshot, config)
        checks += check_reports(snapshot, config)
        checks.append(await _skipped_if_refused("RuntimeClass", _check_runtime_classes(api, config, snapshot)))
        checks.append(await _skipped_if_refused("webhook", _check_webhook(api, config, namespace)))
        checks.append(await _skipped_if_refused("admission policy", _check_policy(api)))
    checks += check_pods(snapshot.pods)
    return checks


def _only_monitors(snapshot: Snapshot) -> bool:
    components = {component_of(pod) for pod in snapshot.pods}
    if "exporter" not in components or components & {"scheduler", "agent"}:
        return False
    return not any(state.node.devices for state in snapshot.fleet.nodes.values())


async def _skipped_if_refused(name: str, check: Awaitable[Check]) -> Check:
    try:
        return await check
    except ApiError as error:
        return Check(name, "skipped", str(error), "Run this as a cluster administrator.")


def check_version(version: str) -> Check:
    numbers = tuple(int(number) for number in re.findall(r"\d+", version))
    if numbers[:2] < OLDEST_KUBERNETES:
        major, minor = OLDEST_KUBERNETES
        fix = f"Upgrade to {major}.{minor} or newer."
        return Check("Kubernetes", "failed", f"{version} has no admission policies", fix)
    return Check("Kubernetes", "ok", version)


async def _check_runtime_classes(api: Api, config: Config, snapshot: Snapshot) -> Check:
    classes = await list_all(api, RUNTIME_CLASSES, RuntimeClass)
    handlers = {runtime_class.metadata.name: runtime_class.handler for runtime_class in classes}
    in_use = []
    for node in snapshot.nodes:
        for device in snapshot.fleet.state(node.metadata.name).node.devices:
            kind = config.kinds[device.kind]
            if failure := _runtime_class_failure(kind, node, handlers):
                return failure
            if kind.runtime_class and kind.runtime_class not in in_use:
                in_use.append(kind.runtime_class)

    for vendor in all_vendors():
        hand_offs = reported_hand_offs(snapshot, config, vendor)
        in_doubt = [name for name, hand_off in hand_offs.items() if hand_off.status != "ok"]
        if in_doubt and not runtime_class_of(vendor, config):
            detail = f"none is set for {vendor.noun} pods, and {first_few(in_doubt)} may need one"
            return Check("RuntimeClass", "warning", detail, f"See the check of {vendor.brand}'s runtime.")
    if in_use:
        return Check("RuntimeClass", "ok", ", ".join(in_use))
    return Check("RuntimeClass", "ok", "none is set, so the vendor's runtime must be each node's default")


def _runtime_class_failure(kind: Kind, node: NodeObject, handlers: dict[str, str]) -> Check | None:
    """Return why the RuntimeClass of this kind's pods can't work on the node, if it can't."""
    if not kind.runtime_class:
        return None
    if kind.runtime_class not in handlers:
        fix = f"Create it, or have the chart do so. {vendor_named(kind.vendor).missing_runtime_class_hint}".strip()
        return Check("RuntimeClass", "failed", f"device pods are given {kind.runtime_class}, which doesn't exist", fix)
    handler = handlers[kind.runtime_class]
    on_node = [listed.name for listed in node.status.runtime_handlers]  # Older runtimes don't list them.
    if on_node and handler not in on_node:
        detail = f"the container runtime on {node.metadata.name} has no handler {handler}"
        return Check("RuntimeClass", "failed", detail, "Add the vendor's runtime to its configuration under that name.")
    return None


async def _check_webhook(api: Api, config: Config, namespace: str) -> Check:
    """Ask the API server to admit a device pod, and to store nothing."""
    try:
        admitted = await api.dry_run(f"/api/v1/namespaces/{namespace}/pods", _probe_pod(config), Pod)
    except ApiError as error:
        if "aliquot.io" not in str(error):
            fix = "Give a namespace where you may create pods, with --namespace."
            return Check("webhook", "skipped", str(error), fix)
        _, _, reason = str(error).partition("/pods: ")
        fix = "Check the scheduler's pod. A private cluster's firewall must let the API server reach its port 8443."
        return Check("webhook", "failed", reason, fix)
    if any(variable.value_from for variable in admitted.spec.containers[0].env):
        return Check("webhook", "ok", "the API server reaches it")
    if await _is_left_to_hami(api, namespace):
        return Check("webhook", "skipped", f"{namespace} is left to HAMi", "Give another with --namespace.")
    fix = "Install the chart, with sharing on. If this namespace is left to HAMi, give another with --namespace."
    return Check("webhook", "failed", "a device pod was admitted without Aliquot's changes", fix)


def _probe_pod(config: Config) -> dict[str, Any]:
    """Return a pod that asks for one device, and that the strictest Pod Security level admits."""
    security_context = {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    any_kind = next(iter(config.kinds.values()))
    limits = {any_kind.resources.count: 1, "cpu": "10m", "memory": "16Mi"}
    container = {"name": "probe", "image": "none", "resources": {"limits": limits}, "securityContext": security_context}
    return {"metadata": {"generateName": "aliquot-doctor-"}, "spec": {"containers": [container]}}


async def _is_left_to_hami(api: Api, namespace: str) -> bool:
    try:
        found = await api.get(f"/api/v1/namespaces/{namespace}", dict[str, Any])
    except ApiError:
        return False
    labels: dict[str, str] = found["metadata"].get("labels", {})
    return labels.get(LEAVE_LABEL) == "true"


async def _check_policy(api: Api) -> Check:
    bindings = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicybindings", dict[str, Any])
    bound = {binding["spec"]["policyName"] for binding in bindings}
    for policy_name in ("aliquot-grants", "aliquot-variables"):
        if policy_name not in bound:
            detail = f"{policy_name} is not in force, so users can take devices"
            return Check("admission policy", "failed", detail, "Install the chart again.")
    policies = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicies", dict[str, Any])
    messages = {rule.get("message") for policy in policies for rule in policy["spec"].get("validations", ())}
    if cdi_refusal() not in messages:
        detail = "aliquot-grants is missing or from an older release, so users may take GPUs with CDI annotations"
        return Check("admission policy", "failed", detail, "Upgrade the chart.")
    return Check("admission policy", "ok", "in force")


def check_pods(pods: list[Pod]) -> Iterator[Check]:
    ours = [pod for pod in pods if is_aliquots(pod) and component_of(pod) != "test"]
    unready = [pod.metadata for pod in ours if not _is_ready(pod)]
    if unready:
        names = [metadata.name for metadata in unready]
        fix = f"kubectl -n {unready[0].namespace} describe pod {unready[0].name}"
        yield Check("Aliquot's pods", "failed", f"not ready: {first_few(names)}", fix)
    elif ours:
        yield Check("Aliquot's pods", "ok", f"{len(ours)} are ready")


def _is_ready(pod: Pod) -> bool:
    return any(condition.type == "Ready" and condition.status == "True" for condition in pod.status.conditions)
