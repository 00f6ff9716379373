"""The Kubernetes objects that connect a cluster to the scheduler and the agents."""

import base64

from aliquot.config.config import Config
from aliquot.kube.client.lease import LeaseName
from aliquot.kube.hami.pods import LEAVE_LABEL
from aliquot.kube.objects import injection
from aliquot.kube.webhook.policies import (
    ADMISSION_API,
    ALL_CONTAINERS,
    IS_FROM_A_KUBELET,
    Json,
    cluster_object,
    not_exempt,
    resource_rule,
)
from aliquot.podspec.resource_names import ResourceNames

_RBAC = "rbac.authorization.k8s.io"
_GROUPS = {"leases": "coordination.k8s.io", "poddisruptionbudgets": "policy", "runtimeclasses": "node.k8s.io"}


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
    objects = [cluster_object("v1", "Namespace", namespace)]
    for name, verbs in permissions.items():
        rules = [
            {"apiGroups": [_GROUPS.get(resource, "")], "resources": [resource], "verbs": verbs[resource]}
            for resource in verbs
        ]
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
    return objects


def webhooks(config: Config, namespace: str, url: str, ca_pem: bytes) -> Json:
    """Two registrations of one handler: with it down, device pods are refused and all others start."""
    ours = " || ".join(
        f"(has(c.resources) && has(c.resources.{side}) && "
        f"c.resources.{side}.exists(name, name.lowerAscii().matches('{ResourceNames(config).pattern}')))"
        for side in ("limits", "requests")
    )
    asks = f"{ALL_CONTAINERS}.exists(c, {ours})"
    common = {
        "clientConfig": {"url": url, "caBundle": base64.b64encode(ca_pem).decode()},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",  # Other webhooks insert containers.
    }
    devices = {
        "name": "devices.aliquot.io",
        "failurePolicy": "Fail",
        "rules": [resource_rule("CREATE", "pods")],
        "namespaceSelector": {"matchExpressions": [{"key": LEAVE_LABEL, "operator": "NotIn", "values": ["true"]}]},
        "matchConditions": [{"name": "asks-for-a-device", "expression": asks}],
    }
    others = {
        "name": "others.aliquot.io",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 5,
        "rules": [resource_rule("CREATE", "pods"), resource_rule("UPDATE", "pods/ephemeralcontainers")],
        "namespaceSelector": not_exempt(namespace),
        "matchConditions": [
            {"name": "asks-for-none", "expression": f"request.operation == 'UPDATE' || !{asks}"},
            # A static pod's mirror only reports what the kubelet already runs.
            {"name": "not-a-mirror", "expression": f"!{IS_FROM_A_KUBELET}"},
        ],
    }
    hooks = [devices | common, others | common]
    configuration = cluster_object(ADMISSION_API, "MutatingWebhookConfiguration", "aliquot", webhooks=hooks)
    # Otherwise AKS edits the namespace selectors, and the next server-side apply conflicts with it.
    configuration["metadata"]["annotations"] = {"admissions.enforcer/disabled": "true"}
    return configuration


def kube_scheduler(config: Config, extender_port: int, kubeconfig: str | None, lease: LeaseName | None = None) -> Json:
    names = [name for kind in config.kinds.values() for name in kind.resources.by_role().values()]
    # These two would outweigh our policy among nodes that the pod's own preferences rank alike.
    unscored = [{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}]
    connection: Json = {"qps": 200, "burst": 400}
    if kubeconfig:
        connection["kubeconfig"] = kubeconfig
    election: Json = {"leaderElect": lease is not None}
    if lease:
        election |= {"resourceNamespace": lease.namespace, "resourceName": lease.name}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        "leaderElection": election,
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
