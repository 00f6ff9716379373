"""The right-sizing controller's service account, its store, and the policy that narrows its rights to what it does."""

from aliquot.kube.objects.resizes import REQUEST_ANNOTATION
from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, STORE_NAME
from aliquot.kube.webhook.policies import ADMISSION_API, Json, cluster_object, resource_rule
from aliquot.podspec.elastic import CUT_ANNOTATION
from aliquot.podspec.right_sizing import MODE_ANNOTATION

_NAME = "aliquot-rightsize"
_RBAC = "rbac.authorization.k8s.io"


def rightsize_access(namespace: str) -> list[Json]:
    """The store is made here, since a right to create has no name. It has no data, so an upgrade leaves that alone."""

    def in_namespace(version: str, kind: str, name: str = _NAME, **fields: object) -> Json:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}

    def binding(role_kind: str) -> Json:
        return {
            "roleRef": {"apiGroup": _RBAC, "kind": role_kind, "name": _NAME},
            "subjects": [{"kind": "ServiceAccount", "name": _NAME, "namespace": namespace}],
        }

    everywhere = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    ]
    on_store = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [STORE_NAME],
        "verbs": ["get", "patch"],
    }
    return [
        in_namespace("v1", "ServiceAccount"),
        in_namespace("v1", "ConfigMap", STORE_NAME),
        in_namespace(f"{_RBAC}/v1", "Role", rules=[on_store]),
        in_namespace(f"{_RBAC}/v1", "RoleBinding", **binding("Role")),
        cluster_object(f"{_RBAC}/v1", "ClusterRole", _NAME, rules=everywhere),
        cluster_object(f"{_RBAC}/v1", "ClusterRoleBinding", _NAME, **binding("ClusterRole")),
        *_policy(namespace),
    ]


def _policy(namespace: str) -> list[Json]:
    def same(part: str, but_for: list[str]) -> str:
        """Whether a mapping is unchanged, apart from some keys."""
        after, before = (f"dyn({side}).{part}.orValue({{}})" for side in ("object", "oldObject"))
        return (
            f"{after}.all(key, key in {but_for} || (key in {before} && {before}[key] == {after}[key])) && "
            f"{before}.all(key, key in {but_for} || key in {after})"
        )

    ours = [REQUEST_ANNOTATION, CUT_ANNOTATION, NOTES_ANNOTATION]
    unchanged = [
        "dyn(object).spec == dyn(oldObject).spec",
        same("?metadata", but_for=["annotations", "managedFields"]),
        same("metadata.?annotations", but_for=ours),
    ]
    is_controller = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{_NAME}'"
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [resource_rule("UPDATE", "pods")]},
        "matchConditions": [{"name": "by-the-controller", "expression": is_controller}],
        "validations": [
            {
                # A pod that has opted out still has its notes, until its cut is undone.
                "expression": f"oldObject.metadata.?annotations.orValue({{}}).exists(key, key in "
                f"{[MODE_ANNOTATION, NOTES_ANNOTATION]})",
                "message": "Aliquot's right-sizing changes only pods that opt in",
            },
            {
                "expression": " && ".join(unchanged),
                "message": f"Aliquot's right-sizing changes nothing of a pod but the annotations {', '.join(ours)}",
            },
        ],
    }
    return [
        cluster_object(ADMISSION_API, "ValidatingAdmissionPolicy", _NAME, spec=spec),
        cluster_object(
            ADMISSION_API,
            "ValidatingAdmissionPolicyBinding",
            _NAME,
            spec={"policyName": _NAME, "validationActions": ["Deny"]},
        ),
    ]
