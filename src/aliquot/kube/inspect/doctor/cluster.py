"""What can be told through the API server."""

import re
import time
from collections.abc import Awaitable
from typing import Any

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.hami.pods import LEAVE_LABEL
from aliquot.kube.inspect.doctor import dra, first_few
from aliquot.kube.inspect.doctor.chosen_nodes import check_nodes, chosen_nodes
from aliquot.kube.inspect.doctor.enforcement import check_enforcement
from aliquot.kube.inspect.doctor.gke import check_gke
from aliquot.kube.inspect.doctor.hand_offs import check_reports, reported_hand_offs, runtime_class_of
from aliquot.kube.inspect.doctor.own_pods import check_pods, component_of
from aliquot.kube.inspect.doctor.trial_pods import RESTRICTED, check_trials, run_trials
from aliquot.kube.inspect.live import Snapshot, list_all, look
from aliquot.kube.objects.hand_off import uses_dra
from aliquot.kube.objects.nodes import RUNTIME_CLASSES, NodeObject, RuntimeClass
from aliquot.kube.webhook.policies import cdi_refusal
from aliquot.model.check import Check
from aliquot.model.kind import Kind
from aliquot.podspec.claims import generated_claim
from aliquot.podspec.pod import Pod
from aliquot.vendors.registry import all_vendors, vendor_named

OLDEST_KUBERNETES = (1, 30)
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"


async def check_cluster(api: Api, config: Config, namespace: str, trial_image: str | None = None) -> list[Check]:
    """With a `trial_image`, pods are run in `namespace`. An empty one means the agents' own."""
    version = (await api.get("/version", dict[str, Any]))["gitVersion"]
    snapshot = await look(api, config)
    only_monitors = _only_monitors(snapshot)
    checks = [check_version(version), *check_gke(version, snapshot, only_monitors=only_monitors)]
    if only_monitors:
        fix = "For sharing, set sharing.enabled in the chart."
        checks.append(Check("sharing", "skipped", "only monitoring is installed", fix))
    else:
        checks += check_nodes(snapshot, config)
        checks += check_reports(snapshot, config)
        checks += dra.check_mig(_held_back_for_mig(snapshot))
        checks += dra.check_leftovers({name: state.node.devices for name, state in snapshot.fleet.nodes.items()})
        checks += check_enforcement(snapshot, config)
        checks.append(await _skipped_if_refused("RuntimeClass", _check_runtime_classes(api, config, snapshot)))
        checks.append(await _skipped_if_refused("webhook", _check_webhook(api, config, namespace)))
        checks.append(await _skipped_if_refused("admission policy", _check_policy(api, config)))
        checks += await _check_dra(api, version, snapshot, config, namespace, trial_image)
    checks += check_pods(snapshot.pods)
    return checks


async def _check_dra(
    api: Api, version: str, snapshot: Snapshot, config: Config, namespace: str, trial_image: str | None
) -> list[Check]:
    chosen = chosen_nodes(snapshot, config)
    served = await dra.is_served(api)
    rivals = [await _skipped_if_refused("rival drivers", dra.check_rival_drivers(api, chosen))] if served else []
    of_nodes = [*dra.check_hand_offs(chosen, config.dra), *dra.check_runtimes(chosen, config.dra)]
    if not config.dra.enabled:
        # Another driver is a rival to the device plugin too, and an agent may still run with DRA's settings.
        checks = [*of_nodes, *(check for check in rivals if check.status == "failed")]
        if trial_image is not None:
            checks.append(Check("CDI", "skipped", "DRA is off, so no pod was run", "Try slices with helm test."))
        return checks

    checks = [dra.check_api(version, served=served), *of_nodes, *rivals]
    if not served:
        return checks
    checks.append(await _skipped_if_refused("DeviceClasses", dra.check_device_classes(api, config)))
    checks.append(await _skipped_if_refused("claims webhook", dra.check_claims_webhook(api)))
    trials = None if trial_image is None else await run_trials(api, snapshot, config, namespace, trial_image)
    has_bound_a_trial = any(trial.was_bound for trial in trials or ())
    checks.append(dra.check_scheduler(snapshot.pods, time.time(), has_bound_a_trial=has_bound_a_trial))
    return checks + check_trials(trials)


def _held_back_for_mig(snapshot: Snapshot) -> list[str]:
    names = [node.metadata.name for node in snapshot.nodes if not uses_dra(node.metadata.annotations)]
    devices = [(name, device) for name in names for device in snapshot.fleet.state(name).node.devices]
    return [f"{name}/{device.index}" for name, device in devices if dra.needs_dra_for_mig(device)]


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
    if config.dra.is_everywhere:
        return Check("RuntimeClass", "ok", "none is needed, since every node uses DRA")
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
    if config.dra.enabled:
        return Check("RuntimeClass", "ok", "none is set, so nodes without DRA need the vendor's runtime as default")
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
        fix = "Add the vendor's runtime to its configuration under that name."
        if uses_dra(node.metadata.annotations):
            fix = "Pods get the class for the nodes without DRA. Give this one that handler, which may be plain runc."
        return Check("RuntimeClass", "failed", detail, fix)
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
        fix = "Check the scheduler's pod. A private cluster's firewall must let the API server reach its webhookPort."
        return Check("webhook", "failed", reason, fix)
    if any(variable.value_from for variable in admitted.spec.containers[0].env):
        return _check_edits(admitted, config)
    if await _is_left_to_hami(api, namespace):
        return Check("webhook", "skipped", f"{namespace} is left to HAMi", "Give another with --namespace.")
    fix = "Install the chart, with sharing on. If this namespace is left to HAMi, give another with --namespace."
    return Check("webhook", "failed", "a device pod was admitted without Aliquot's changes", fix)


def _check_edits(admitted: Pod, config: Config) -> Check:
    has_claim = generated_claim(admitted) is not None
    fix = "Restart the scheduler with these settings, or give doctor the scheduler's own with --config."
    if config.dra.enabled and not has_claim:
        return Check("webhook", "failed", "DRA is on, and it gives device pods no claim", fix)
    if has_claim and not config.dra.enabled:
        return Check("webhook", "warning", "DRA is off, and it still gives device pods a claim", fix)
    return Check("webhook", "ok", "the API server reaches it")


def _probe_pod(config: Config) -> dict[str, Any]:
    """Return a pod that asks for one device, and that the strictest Pod Security level admits."""
    any_kind = next(iter(config.kinds.values()))
    limits = {any_kind.resources.count: 1, "cpu": "10m", "memory": "16Mi"}
    container = {"name": "probe", "image": "none", "resources": {"limits": limits}, "securityContext": RESTRICTED}
    return {"metadata": {"generateName": "aliquot-doctor-"}, "spec": {"containers": [container]}}


async def _is_left_to_hami(api: Api, namespace: str) -> bool:
    try:
        found = await api.get(f"/api/v1/namespaces/{namespace}", dict[str, Any])
    except ApiError:
        return False
    labels: dict[str, str] = found["metadata"].get("labels", {})
    return labels.get(LEAVE_LABEL) == "true"


async def _check_policy(api: Api, config: Config) -> Check:
    bindings = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicybindings", dict[str, Any])
    bound = {binding["spec"]["policyName"] for binding in bindings}
    needed = ["aliquot-grants", "aliquot-variables"]
    if config.dra.enabled:
        needed.append("aliquot-claims")
    for policy_name in needed:
        if policy_name not in bound:
            detail = f"{policy_name} is not in force, so users can take devices"
            return Check("admission policy", "failed", detail, "Install the chart again.")
    if "aliquot-agent" not in bound:
        detail = "aliquot-agent is not in force, so agents either can't resize pods or may change any pod"
        return Check("admission policy", "failed", detail, "Upgrade the chart.")
    if config.dra.enabled and "aliquot-agent-dra" not in bound:
        detail = "aliquot-agent-dra is not in force, so agents either can't retire a plugin or may change any node"
        return Check("admission policy", "failed", detail, "Install the chart again.")
    policies = await list_all(api, f"{_ADMISSION}/validatingadmissionpolicies", dict[str, Any])
    messages = {rule.get("message") for policy in policies for rule in policy["spec"].get("validations", ())}
    if cdi_refusal() not in messages:
        detail = "aliquot-grants is missing or from an older release, so users may take GPUs with CDI annotations"
        return Check("admission policy", "failed", detail, "Upgrade the chart.")
    return Check("admission policy", "ok", "in force")
