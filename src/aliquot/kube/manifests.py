"""The Kubernetes objects that connect a cluster to the scheduler and the agents."""

import base64
from collections.abc import Iterator
from typing import Any

from aliquot.config.config import Config
from aliquot.kube.client.lease import LeaseName
from aliquot.kube.hami.pods import LEAVE_LABEL, RECORD_KEYS
from aliquot.kube.objects import injection
from aliquot.kube.webhook.admission import OPT_OUT_LABEL
from aliquot.podspec.resource_names import ResourceNames
from aliquot.vendors.base import PolicyRule, for_every_variable
from aliquot.vendors.registry import all_vendors

Json = dict[str, Any]

EXEMPT_LABEL = "aliquot.io/exempt"

_ADMISSION = "admissionregistration.k8s.io/v1"
_RBAC = "rbac.authorization.k8s.io"
_GROUPS = {"leases": "coordination.k8s.io", "poddisruptionbudgets": "policy", "runtimeclasses": "node.k8s.io"}
_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"


def access(namespace: str) -> list[Json]:
    """A service account each for the scheduler, the agents and the exporters, allowed only the calls that they make."""
    read = ["get", "list", "watch"]
    permissions = {
        "aliquot-scheduler": {
            "pods": [*read, "patch"],
            "pods/binding": ["create"],
            "nodes": read,
            "events": ["create"],
            "pods/eviction": ["create"],
            "resourcequotas": ["list", "watch"],
            "poddisruptionbudgets": ["list", "watch"],
            "leases": ["get"],
        },
        "aliquot-agent": {"pods": ["list", "watch"], "nodes": [*read, "patch"], "runtimeclasses": ["list", "watch"]},
        "aliquot-exporter": {"pods": ["list", "watch"]},
    }
    objects = [_object("v1", "Namespace", namespace)]
    for name, verbs in permissions.items():
        rules = [
            {"apiGroups": [_GROUPS.get(resource, "")], "resources": [resource], "verbs": verbs[resource]}
            for resource in verbs
        ]
        objects += [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}},
            _object(f"{_RBAC}/v1", "ClusterRole", name, rules=rules),
            _object(
                f"{_RBAC}/v1",
                "ClusterRoleBinding",
                name,
                roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
                subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            ),
        ]
    return objects


def webhooks(config: Config, namespace: str, url: str, ca_pem: bytes) -> Json:
    """Two registrations of one handler: with it down, device pods are refused and all others start."""
    ours = " || ".join(
        f"(has(c.resources) && has(c.resources.{side}) && "
        f"c.resources.{side}.exists(name, name.lowerAscii().matches('{ResourceNames(config).pattern}')))"
        for side in ("limits", "requests")
    )
    asks = f"{_CONTAINERS}.exists(c, {ours})"
    common = {
        "clientConfig": {"url": url, "caBundle": base64.b64encode(ca_pem).decode()},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",  # Other webhooks insert containers.
    }
    devices = {
        "name": "devices.aliquot.io",
        "failurePolicy": "Fail",
        "rules": [_rule("CREATE", "pods")],
        "namespaceSelector": {"matchExpressions": [{"key": LEAVE_LABEL, "operator": "NotIn", "values": ["true"]}]},
        "matchConditions": [{"name": "asks-for-a-device", "expression": asks}],
    }
    others = {
        "name": "others.aliquot.io",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 5,
        "rules": [_rule("CREATE", "pods"), _rule("UPDATE", "pods/ephemeralcontainers")],
        "namespaceSelector": _not_exempt(namespace),
        "matchConditions": [
            {"name": "asks-for-none", "expression": f"request.operation == 'UPDATE' || !{asks}"},
            # A static pod's mirror only reports what the kubelet already runs.
            {"name": "not-a-mirror", "expression": "!request.userInfo.username.startsWith('system:node:')"},
        ],
    }
    hooks = [devices | common, others | common]
    configuration = _object(_ADMISSION, "MutatingWebhookConfiguration", "aliquot", webhooks=hooks)
    # Otherwise AKS edits the namespace selectors, and the next server-side apply conflicts with it.
    configuration["metadata"]["annotations"] = {"admissions.enforcer/disabled": "true"}
    return configuration


def policies(namespace: str) -> list[Json]:
    """What the API server enforces by itself, webhook or not."""
    return [*_grant_policy(namespace), *_variable_policy(namespace)]


def kube_scheduler(config: Config, extender_port: int, kubeconfig: str | None, lease: LeaseName | None = None) -> Json:
    names = [name for kind in config.kinds.values() for name in kind.resources.by_role().values()]
    # These two would outweigh our policy among nodes that the pod's own preferences rank alike.
    unscored = [{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}]
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 200, "burst": 400} | ({"kubeconfig": kubeconfig} if kubeconfig else {}),
        "leaderElection": {"leaderElect": lease is not None}
        | ({"resourceNamespace": lease.namespace, "resourceName": lease.name} if lease else {}),
        "percentageOfNodesToScore": 100,  # Otherwise the extender sees only a sample of the nodes.
        "profiles": [
            {
                "schedulerName": injection.SCHEDULER_NAME,
                "plugins": {"preScore": {"disabled": unscored}, "score": {"disabled": unscored}},
            }
        ],
        "extenders": [
            {
                "urlPrefix": f"http://127.0.0.1:{extender_port}",
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "preemptVerb": "preempt",
                "bindVerb": "bind",
                "weight": 1,
                "nodeCacheCapable": True,
                "httpTimeout": "30s",
                "managedResources": [{"name": name, "ignoredByScheduler": True} for name in names],
            }
        ],
    }


def _grant_policy(namespace: str) -> list[Json]:
    def annotations(of: str) -> str:
        return f"{of}.metadata.?annotations.orValue({{}})"

    def kept(test: str) -> str:
        return " && ".join(
            f"variables.{side}.all(key, !key.{test} || "
            f"(key in variables.{other} && variables.{other}[key] == variables.{side}[key]))"
            for side, other in (("after", "before"), ("before", "after"))
        )

    def claim(side: str) -> str:
        key = injection.CLAIM_ANNOTATION
        return f"('{key}' in variables.{side} ? variables.{side}['{key}'] : '')"

    scheduler = f"system:serviceaccount:{namespace}:aliquot-scheduler"
    spec = {
        "matchConstraints": {
            "resourceRules": [
                _rule("CREATE", "pods", "pods/binding", "bindings"),
                _rule("UPDATE", "pods", "pods/status", "pods/ephemeralcontainers", "pods/resize"),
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
                "expression": kept(f"contains('{injection.GRANT_PREFIX}')"),
                "message": f"only Aliquot's scheduler sets {injection.GRANT_PREFIX} annotations, "
                "and nobody changes them",
            },
            {
                # HAMi writes these before it binds the pod, and never after.
                "expression": "oldObject == null || !has(oldObject.spec.nodeName) || "
                + kept(f"matches('{RECORD_KEYS}')"),
                "message": "HAMi's record of a bound pod's devices is counted by Aliquot, and can't be changed",
            },
            {
                "expression": f"request.userInfo.username == '{scheduler}' || {claim('after')} == {claim('before')}",
                "message": f"only Aliquot's scheduler sets the annotation {injection.CLAIM_ANNOTATION}",
            },
            {
                # One that a pod had before this policy may stay, so that the pod can still be updated and deleted.
                "expression": f"variables.after.all(key, !(key.split('/')[0] in {injection.cdi_domains()}) || "
                "(key in variables.before && variables.before[key] == variables.after[key])) || variables.exempt",
                "message": cdi_refusal(),
            },
        ],
    }
    return _policy("aliquot-grants", spec, {})


def cdi_refusal() -> str:
    domains = " and ".join(injection.cdi_domains())
    return f"annotations under {domains} may not be set. Devices follow from resource limits"


def _variable_policy(namespace: str) -> list[Json]:
    variables = injection.runtime_variables().values()
    prefixes = ", ".join(f"'{variable.name}': '{variable.annotation_prefix}'" for variable in variables)
    added = (
        "object.spec.?ephemeralContainers.orValue([])"
        ".filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))"
    )
    spec = {
        "matchConstraints": {"resourceRules": [_rule("CREATE", "pods"), _rule("UPDATE", "pods/ephemeralcontainers")]},
        "matchConditions": [
            {"name": "not-a-mirror", "expression": "!request.userInfo.username.startsWith('system:node:')"}
        ],
        "variables": [
            {"name": "prefixes", "expression": f"{{{prefixes}}}"},
            {"name": "containers", "expression": f"oldObject == null ? dyn({_CONTAINERS}) : dyn({added})"},
        ],
        "validations": [rule._asdict() for rule in _variable_rules()],
    }
    return _policy("aliquot-variables", spec, {"namespaceSelector": _not_exempt(namespace)})


def _variable_rules() -> Iterator[PolicyRule]:
    """What the webhook refuses or removes in a container, for the time when it is down."""
    from_grant = (
        "e.?valueFrom.?fieldRef.?fieldPath.orValue('') == "
        '"metadata.annotations[\'" + variables.prefixes[e.name.trim()] + c.name + "\']"'
    )
    blank = "(!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void'])"
    yield PolicyRule(
        for_every_variable(f"!(e.name.trim() in variables.prefixes) || {blank} || {from_grant}"),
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


def _policy(name: str, spec: Json, scope: Json) -> list[Json]:
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": scope}
    return [
        _object(_ADMISSION, "ValidatingAdmissionPolicy", name, spec={"failurePolicy": "Fail", **spec}),
        _object(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def _exempt_labels(namespace: str) -> dict[str, list[str]]:
    return {
        "kubernetes.io/metadata.name": ["kube-system", namespace],
        EXEMPT_LABEL: ["true"],
        OPT_OUT_LABEL: ["ignore"],
        LEAVE_LABEL: ["true"],
    }


def _not_exempt(namespace: str) -> Json:
    exempt = _exempt_labels(namespace)
    return {"matchExpressions": [{"key": key, "operator": "NotIn", "values": values} for key, values in exempt.items()]}


def _is_exempt(namespace: str) -> str:
    """In CEL, whether this is a static pod's mirror, or a pod with no grant to come in an exempt namespace."""
    labelled = " || ".join(
        f"namespaceObject.metadata.?labels[?'{key}'].orValue('') in {values}"
        for key, values in _exempt_labels(namespace).items()
    )
    is_ours = f"object.?spec.?schedulerName.orValue('') == '{injection.SCHEDULER_NAME}'"
    return f"request.userInfo.username.startsWith('system:node:') || (!({is_ours}) && ({labelled}))"


def _rule(operation: str, *resources: str) -> Json:
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": list(resources)}


def _object(version: str, kind: str, name: str, **fields: Any) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
