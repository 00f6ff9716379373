"""The service accounts of Aliquot's parts, and what each may do."""

from aliquot.kube.objects import autoscaling
from aliquot.kube.objects.gangs.sizes import SIZE_SOURCES
from aliquot.kube.objects.injection import WAKE_ANNOTATION
from aliquot.kube.objects.resizes import AGENT_PREFIX
from aliquot.kube.objects.right_sizing import STORE_NAME
from aliquot.kube.webhook.policies import ADMISSION_API, Json, cluster_object, resource_rule

_RBAC = "rbac.authorization.k8s.io"
_GROUPS = {
    "leases": "coordination.k8s.io",
    "poddisruptionbudgets": "policy",
    "runtimeclasses": "node.k8s.io",
    "resourceclaims": "resource.k8s.io",
    "resourceclaims/status": "resource.k8s.io",
    "resourceclaims/binding": "resource.k8s.io",
    "resourceclaimtemplates": "resource.k8s.io",
    "resourceslices": "resource.k8s.io",
}


def access(namespace: str) -> list[Json]:
    """A service account each for the scheduler, the agents and the exporters, allowed only the calls that they make."""
    read = ["get", "list", "watch"]
    permissions = {
        "aliquot-scheduler": {
            "pods": [*read, "patch", "delete"],
            "pods/binding": ["create"],
            "nodes": [*read, "patch"],
            "events": ["create"],
            "pods/eviction": ["create"],
            "resourcequotas": ["list", "watch"],
            "poddisruptionbudgets": ["list", "watch"],
            "leases": ["get"],
            "resourceclaims": [*read, "create", "patch"],
            "resourceclaims/status": ["patch"],
            "resourceclaims/binding": ["patch"],  # Kubernetes asks for this from 1.36 on.
            "resourceclaimtemplates": ["get"],
        },
        "aliquot-agent": {
            "pods": [*read, "patch"],
            "nodes": [*read, "patch"],
            "runtimeclasses": ["list", "watch"],
            "resourceclaims": ["get"],
        },
        "aliquot-exporter": {"pods": ["list", "watch"], "resourceslices": ["list", "watch"]},
    }
    objects = [cluster_object("v1", "Namespace", namespace)]
    for name, verbs in permissions.items():
        rules = [
            {"apiGroups": [_GROUPS.get(resource, "")], "resources": [resource], "verbs": verbs[resource]}
            for resource in verbs
        ]
        if name == "aliquot-scheduler":
            rules += [
                {"apiGroups": [group], "resources": list(names), "verbs": ["get"]}
                for group, names in SIZE_SOURCES.items()
            ]
            rules.append(_config_map_rule(autoscaling.STATUS_CONFIG_MAP, ["get"]))
        objects += [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}},
            cluster_object(f"{_RBAC}/v1", "ClusterRole", name, rules=rules),
            cluster_object(
                f"{_RBAC}/v1",
                "ClusterRoleBinding",
                name,
                roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
                subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            ),
        ]
    return [*objects, *_autoscaling_role(namespace), *_autoscaling_policy(namespace), *agent_policy(namespace)]


def _config_map_rule(name: str, verbs: list[str]) -> Json:
    return {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": verbs}


def _autoscaling_role(namespace: str) -> list[Json]:
    """The scheduler's rights in its own namespace. The ConfigMap is made here, since a right to create has no name."""
    name = autoscaling.GROUPS_CONFIG_MAP
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "delete"]},
        {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]},
        _config_map_rule(name, ["get", "patch"]),
        _config_map_rule(STORE_NAME, ["list", "watch"]),  # for the webhook's right-sizing
    ]
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "aliquot-scheduler", "namespace": namespace}],
    }

    def in_namespace(version: str, kind: str, **fields: object) -> Json:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}

    return [
        in_namespace("v1", "ConfigMap"),
        in_namespace(f"{_RBAC}/v1", "Role", rules=rules),
        in_namespace(f"{_RBAC}/v1", "RoleBinding", **binding),
    ]


def _autoscaling_policy(namespace: str) -> list[Json]:
    """Narrows what RBAC can't: the scheduler makes no pod that could run, and changes only its own marks on a node."""
    name = "aliquot-autoscaling"
    marks = [*autoscaling.KEEP_ANNOTATIONS, autoscaling.PROTECTED_ANNOTATION, autoscaling.COUNTED_LABEL]

    def is_gated(pod: str) -> str:
        return f"dyn({pod}).spec.?schedulingGates.orValue([]).exists(g, g.name == '{autoscaling.PLACEHOLDER_LABEL}')"

    def only_marks_differ(field: str) -> str:
        after, before = (f"{node}.metadata.?{field}.orValue({{}})" for node in ("object", "oldObject"))
        return (
            f"{after}.all(key, key in variables.marks || {before}[?key] == {after}[?key]) && "
            f"{before}.all(key, key in variables.marks || key in {after})"
        )

    same = [f"dyn(object).{part} == dyn(oldObject).{part}" for part in ("spec", "metadata.?ownerReferences")]
    on_nodes = [*same, only_marks_differ("labels"), only_marks_differ("annotations")]
    is_scheduler = f"request.userInfo.username == 'system:serviceaccount:{namespace}:aliquot-scheduler'"
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [resource_rule("CREATE", "pods"), resource_rule("UPDATE", "pods", "nodes")]
        },
        "matchConditions": [{"name": "by-the-scheduler", "expression": is_scheduler}],
        "variables": [{"name": "marks", "expression": str(marks)}],
        "validations": [
            {
                "expression": f"request.kind.kind != 'Pod' || {is_gated('object')} || "
                f"(oldObject != null && !{is_gated('oldObject')})",
                "message": "Aliquot's scheduler creates only placeholders, and they stay gated",
            },
            {
                "expression": f"request.kind.kind != 'Node' || ({' && '.join(on_nodes)})",
                "message": "Aliquot's scheduler changes nothing of a node but its marks for the autoscaler",
            },
        ],
    }
    # A node is in no namespace, and so is always selected.
    scope = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": scope}
    return [
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicy", name, spec=spec),
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def agent_policy(namespace: str) -> list[Json]:
    """Narrows an agent's right to patch pods to its own annotations, on its own node's pods."""
    is_agents = f"key == '{WAKE_ANNOTATION}' || key.startsWith('{AGENT_PREFIX}')"
    unchanged = [
        _same("?spec"),
        _same("?metadata", but_for="key in ['annotations', 'managedFields']"),
        _same("metadata.?annotations", but_for=is_agents),
    ]
    rule = {
        "expression": " && ".join(unchanged),
        "message": f"Aliquot's agent changes nothing of a pod but {WAKE_ANNOTATION} and what is under {AGENT_PREFIX}",
    }
    return _on_own_node("aliquot-agent", namespace, "pods", "dyn(object).spec.?nodeName.orValue('')", rule)


def dra_access(namespace: str) -> list[Json]:
    """The agent's further right where DRA is enabled, and the policy that narrows it to what it does.

    It removes a retired device plugin's resource from the node's status.
    """
    name = "aliquot-agent-dra"
    rules = [{"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]}]
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "aliquot-agent", "namespace": namespace}],
    }

    def only_extended_removed(field: str) -> str:
        after, before = (f"dyn({side}).status.?{field}.orValue({{}})" for side in ("object", "oldObject"))
        return (
            f"{after}.all(key, key in {before} && {before}[key] == {after}[key]) && "
            f"{before}.all(key, key in {after} || key.contains('/'))"
        )

    unchanged = [_same("?status", but_for="key in ['capacity', 'allocatable']")]
    unchanged += [only_extended_removed("capacity"), only_extended_removed("allocatable")]
    rule = {
        "expression": " && ".join(unchanged),
        "message": "Aliquot's agent only removes extended resources from a node's status",
    }
    return [
        cluster_object(f"{_RBAC}/v1", "ClusterRole", name, rules=rules),
        cluster_object(f"{_RBAC}/v1", "ClusterRoleBinding", name, **binding),
        *_on_own_node(name, namespace, "nodes/status", "object.metadata.name", rule),
    ]


def _same(part: str, but_for: str = "false") -> str:
    """Whether a mapping is unchanged, apart from each `key` that meets a condition."""
    after, before = (f"dyn({side}).{part}.orValue({{}})" for side in ("object", "oldObject"))
    return (
        f"{after}.all(key, {but_for} || (key in {before} && {before}[key] == {after}[key])) && "
        f"{before}.all(key, {but_for} || key in {after})"
    )


def _on_own_node(name: str, namespace: str, resource: str, node: str, rule: Json) -> list[Json]:
    """A policy that holds an agent's updates of a resource to a rule. `node` is the expression for an object's node."""
    # A pod's token names the pod's node. One from elsewhere, as for an agent outside the cluster, names none.
    own_nodes = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name']"
    is_agent = f"request.userInfo.username == 'system:serviceaccount:{namespace}:aliquot-agent'"
    on_own_node = {
        "expression": f"!{own_nodes}.hasValue() || {node} in {own_nodes}.value()",
        "message": "Aliquot's agent changes only its own node and that node's pods",
    }
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [resource_rule("UPDATE", resource)]},
        "matchConditions": [{"name": "by-an-agent", "expression": is_agent}],
        "validations": [on_own_node, rule],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicy", name, spec=spec),
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
