"""The admission policies, through which the API server guards grants by itself, and who is exempt from them."""

from collections.abc import Iterator
from typing import Any

from aliquot.kube.hami.pods import LEAVE_LABEL, RECORD_KEYS
from aliquot.kube.objects import injection
from aliquot.kube.objects.claims import CLAIM_FINALIZER
from aliquot.kube.objects.resizes import AGENT_PREFIX, RECORD_ANNOTATION, REPORT_ANNOTATION
from aliquot.kube.webhook.admission import OPT_OUT_LABEL
from aliquot.podspec.claims import DRIVER, GENERATED_PREFIX
from aliquot.podspec.other_plugins import ANY_PLUGIN_PATTERN, PLUGINS_VARIABLE
from aliquot.vendors.base import PolicyRule, for_every_variable
from aliquot.vendors.registry import all_vendors, cdi_domains

Json = dict[str, Any]

EXEMPT_LABEL = "aliquot.io/exempt"
ADMISSION_API = "admissionregistration.k8s.io/v1"

# In CEL.
ALL_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
IS_FROM_A_KUBELET = "request.userInfo.username.startsWith('system:node:')"  # so, a static pod's mirror
_OUR_SCHEDULERS = list(injection.DEVICE_SCHEDULER_NAMES)


def policies(namespace: str) -> list[Json]:
    """What the API server enforces by itself, webhook or not."""
    return [
        *_grant_policy(namespace),
        *_variable_policy(namespace),
        *_claim_policy(namespace),
        *_deletion_policy(namespace),
    ]


def _grant_policy(namespace: str) -> list[Json]:
    def annotations(of: str) -> str:
        return f"{of}.metadata.?annotations.orValue({{}})"

    def kept(test: str) -> str:
        """Whether no annotation whose key passes the test is added, changed or removed."""
        return " && ".join(
            f"variables.{side}.all(key, !key.{test} || "
            f"(key in variables.{other} && variables.{other}[key] == variables.{side}[key]))"
            for side, other in (("after", "before"), ("before", "after"))
        )

    def nomination(side: str) -> str:
        key = injection.NOMINATION_ANNOTATION
        return f"('{key}' in variables.{side} ? variables.{side}['{key}'] : '')"

    scheduler = f"system:serviceaccount:{namespace}:aliquot-scheduler"
    agent = f"system:serviceaccount:{namespace}:aliquot-agent"
    # The scheduler rewrites a grant only when it ends a step on which the pod's node has reported.
    is_resize = f"(request.userInfo.username == '{scheduler}' && '{REPORT_ANNOTATION}' in variables.before)"
    spec = {
        "matchConstraints": {
            "resourceRules": [
                resource_rule("CREATE", "pods", "pods/binding", "bindings"),
                resource_rule("UPDATE", "pods", "pods/status", "pods/ephemeralcontainers", "pods/resize"),
            ]
        },
        "matchConditions": [
            {
                "name": "not-our-bind",
                "expression": f"request.kind.kind != 'Binding' || request.userInfo.username != '{scheduler}'",
            }
        ],
        "variables": [
            {"name": "after", "expression": annotations("object")},
            {"name": "before", "expression": f"oldObject == null ? {{}} : {annotations('oldObject')}"},
            {"name": "exempt", "expression": _is_exempt(namespace)},
        ],
        "validations": [
            {
                "expression": f"{is_resize} || " + kept(f"contains('{injection.GRANT_PREFIX}')"),
                "message": f"only Aliquot's scheduler sets or changes {injection.GRANT_PREFIX} annotations. "
                "Use `aliquot resize`",
            },
            {
                "expression": f"request.userInfo.username == '{agent}' || " + kept(f"startsWith('{AGENT_PREFIX}')"),
                "message": f"only Aliquot's agent sets or removes {AGENT_PREFIX} annotations",
            },
            {
                # HAMi writes these before it binds the pod, and never after.
                "expression": "oldObject == null || !has(oldObject.spec.nodeName) || "
                + kept(f"matches('{RECORD_KEYS}')"),
                "message": "HAMi's record of a bound pod's devices is counted by Aliquot, and can't be changed",
            },
            {
                "expression": f"request.userInfo.username == '{scheduler}' || "
                f"{nomination('after')} == {nomination('before')}",
                "message": f"only Aliquot's scheduler sets the annotation {injection.NOMINATION_ANNOTATION}",
            },
            {
                "expression": f"request.userInfo.username == '{scheduler}' || "
                + kept(f"startsWith('{injection.SCHEDULER_PREFIX}')"),
                "message": f"only Aliquot's scheduler sets or removes {injection.SCHEDULER_PREFIX} annotations",
            },
            {
                # One that a pod had before this policy may stay, so that the pod can still be updated and deleted.
                "expression": f"variables.after.all(key, !(key.split('/')[0] in {cdi_domains()}) || "
                "(key in variables.before && variables.before[key] == variables.after[key])) || variables.exempt",
                "message": cdi_refusal(),
            },
        ],
    }
    return _policy("aliquot-grants", spec, {})


def cdi_refusal() -> str:
    domains = " and ".join(cdi_domains())
    return f"annotations under {domains} may not be set. Devices follow from resource limits"


def _variable_policy(namespace: str) -> list[Json]:
    variables = injection.runtime_variables().values()
    prefixes = ", ".join(f"'{variable.name}': '{variable.annotation_prefix}'" for variable in variables)
    added = (
        "object.spec.?ephemeralContainers.orValue([])"
        ".filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))"
    )
    spec = {
        "matchConstraints": {
            "resourceRules": [resource_rule("CREATE", "pods"), resource_rule("UPDATE", "pods/ephemeralcontainers")]
        },
        "matchConditions": [{"name": "not-a-mirror", "expression": f"!{IS_FROM_A_KUBELET}"}],
        "variables": [
            {"name": "prefixes", "expression": f"{{{prefixes}}}"},
            {"name": "containers", "expression": f"oldObject == null ? dyn({ALL_CONTAINERS}) : dyn({added})"},
            {"name": "left", "expression": _left_containers()},
        ],
        "validations": [rule._asdict() for rule in _variable_rules()],
    }
    return _policy("aliquot-variables", spec, {"namespaceSelector": not_exempt(namespace)})


def _left_containers() -> str:
    """In CEL, the names of a new pod's containers that a scheduler will send to another device plugin's GPUs.

    Where such a resource is ours, the pod has been refused or has our scheduler's name by now.
    """
    limits = "c.?resources.?limits.orValue({})"
    asks = f"{limits}.exists(name, name.matches('{ANY_PLUGIN_PATTERN}') && string({limits}[name]) != '0')"
    is_left = f"oldObject == null && !has(object.spec.nodeName) && !(object.spec.schedulerName in {_OUR_SCHEDULERS})"
    return f"{is_left} ? variables.containers.filter(c, {asks}).map(c, c.name) : []"


def _variable_rules() -> Iterator[PolicyRule]:
    """What the webhook refuses or removes in a container, for the time when it is down."""
    from_grant = (
        "e.?valueFrom.?fieldRef.?fieldPath.orValue('') == "
        '"metadata.annotations[\'" + variables.prefixes[e.name.trim()] + c.name + "\']"'
    )
    blank = "(!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void'])"
    is_left = f"(e.name.trim() == '{PLUGINS_VARIABLE}' && c.name in variables.left)"
    yield PolicyRule(
        for_every_variable(f"!(e.name.trim() in variables.prefixes) || {blank} || {from_grant} || {is_left}"),
        f"{', '.join(injection.runtime_variables())} follow from resource limits, and may not be set",
    )
    yield PolicyRule(
        "variables.containers.all(c, c.?envFrom.orValue([]).all(source, !source.?prefix.orValue('').contains(' ')))",
        "an envFrom prefix may not hold a space",
    )
    forbidden = injection.forbidden_variables()
    yield PolicyRule(for_every_variable(f"!(e.name in {forbidden})"), f"{' and '.join(forbidden)} may not be set")
    for folder in injection.forbidden_folders():
        is_elsewhere = f"!mount.mountPath.contains('{folder}')"
        yield PolicyRule(
            f"variables.containers.all(c, c.?volumeMounts.orValue([]).all(mount, {is_elsewhere}))",
            f"nothing may be mounted under {folder}",
        )
    for vendor in all_vendors():
        yield from vendor.policy_rules()


def _claim_policy(namespace: str) -> list[Json]:
    """Kubernetes would reserve an allocated claim for any pod that names it, and the kubelet then hands over its slice.

    A cluster that doesn't serve claims accepts this too, and never applies it.
    """

    def of_claim(claim: str, field: str) -> str:
        return f"dyn({claim}).?status.?{field}"

    results = of_claim("object", "allocation.?devices.?results")
    is_scheduler = f"request.userInfo.username == 'system:serviceaccount:{namespace}:aliquot-scheduler'"
    is_generated = f"object.metadata.?name.orValue('').startsWith('{GENERATED_PREFIX}')"
    is_ours = f"{is_generated} || {results}.orValue([]).exists(result, result.driver == '{DRIVER}')"
    allocation, old_allocation = (of_claim(claim, "allocation") for claim in ("object", "oldObject"))
    only_takes_away = (
        f"oldObject != null && (!{allocation}.hasValue() || {allocation} == {old_allocation}) && "
        f"variables.pods.all(pod, pod in {of_claim('oldObject', 'reservedFor')}.orValue([]))"
    )
    # After any bind that fails, or seems to, kube-scheduler drops the pod's reservations, whoever made them. Our
    # scheduler clears the allocation with it, and so does kube-controller-manager unless the claim has no finalizer.
    is_unreserving = (
        f"oldObject != null && {allocation}.hasValue() && "
        f"size(variables.pods) < size({of_claim('oldObject', 'reservedFor')}.orValue([])) && "
        f"({is_scheduler} || request.userInfo.username == 'system:kube-scheduler' || "
        f"'{CLAIM_FINALIZER}' in object.metadata.?finalizers.orValue([]))"
    )
    rules = [resource_rule("CREATE", "resourceclaims"), resource_rule("UPDATE", "resourceclaims/status")]
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"apiGroups": ["resource.k8s.io"]} for rule in rules]},
        "matchConditions": [{"name": "ours", "expression": is_ours}],
        "variables": [{"name": "pods", "expression": f"{of_claim('object', 'reservedFor')}.orValue([])"}],
        "validations": [
            {
                "expression": "size(variables.pods) <= 1",
                "message": "a claim for Aliquot's slices serves one pod at a time",
            },
            {
                "expression": f"!({is_unreserving})",
                "message": "a claim for Aliquot's slices stays reserved for its pod until it is deallocated",
            },
            {
                "expression": f"{is_scheduler} || ({only_takes_away})",
                "message": f"only Aliquot's scheduler allocates or reserves slices, or makes {GENERATED_PREFIX} claims",
            },
        ],
    }
    return _policy("aliquot-claims", spec, {})


def _deletion_policy(namespace: str) -> list[Json]:
    """The scheduler may delete pods so that no disruption budget keeps lent memory. This narrows that to borrowers."""
    is_scheduler = f"request.userInfo.username == 'system:serviceaccount:{namespace}:aliquot-scheduler'"
    annotations = "oldObject.metadata.?annotations.orValue({})"
    is_schedulers = f"(key.startsWith('{injection.GRANT_PREFIX}') || key == '{RECORD_ANNOTATION}')"
    borrows = f"{annotations}.exists(key, {is_schedulers} && {annotations}[key].contains('borrowed_mib'))"
    spec = {
        "matchConstraints": {"resourceRules": [resource_rule("DELETE", "pods")]},
        "matchConditions": [{"name": "by-the-scheduler", "expression": is_scheduler}],
        "validations": [
            {
                "expression": f"request.namespace == '{namespace}' || {borrows}",
                "message": "outside its own namespace, Aliquot's scheduler deletes only pods that borrow memory",
            }
        ],
    }
    return _policy("aliquot-deletions", spec, {})


def _policy(name: str, spec: Json, scope: Json) -> list[Json]:
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": scope}
    return [
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicy", name, spec={"failurePolicy": "Fail", **spec}),
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def _exempt_labels(namespace: str) -> dict[str, list[str]]:
    return {
        "kubernetes.io/metadata.name": ["kube-system", namespace],
        EXEMPT_LABEL: ["true"],
        OPT_OUT_LABEL: ["ignore"],
        LEAVE_LABEL: ["true"],
    }


def not_exempt(namespace: str) -> Json:
    exempt = _exempt_labels(namespace)
    return {"matchExpressions": [{"key": key, "operator": "NotIn", "values": values} for key, values in exempt.items()]}


def _is_exempt(namespace: str) -> str:
    """In CEL, whether this is a static pod's mirror, or a pod with no grant to come in an exempt namespace."""
    labelled = " || ".join(
        f"namespaceObject.metadata.?labels[?'{key}'].orValue('') in {values}"
        for key, values in _exempt_labels(namespace).items()
    )
    is_ours = f"object.?spec.?schedulerName.orValue('') in {_OUR_SCHEDULERS}"
    return f"{IS_FROM_A_KUBELET} || (!({is_ours}) && ({labelled}))"


def resource_rule(operation: str, *resources: str) -> Json:
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": list(resources)}


def cluster_object(version: str, kind: str, name: str, **fields: Any) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
