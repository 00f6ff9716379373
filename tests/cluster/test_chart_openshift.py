"""The chart's pods against the rules of OpenShift's built-in SecurityContextConstraints. No OpenShift runs here."""

import pytest

from tests.cluster.test_chart import pod_specs, render

OPENSHIFT = ["security.openshift.io/v1"]
HOST_FREE_VOLUMES = {"configMap", "downwardAPI", "emptyDir", "projected", "secret"}


def is_restricted(container):
    context = container["securityContext"]
    return (
        not context.get("privileged")
        and not context.get("allowPrivilegeEscalation")
        and "runAsUser" not in context  # It must be in the namespace's range, which a chart can't know.
        and not context.get("capabilities", {}).get("add")
    )


def least_constraints(spec):
    """The tightest that admits the pod."""
    volume_kinds = {kind for volume in spec.get("volumes", ()) for kind in volume} - {"name"}
    containers = spec["containers"] + spec.get("initContainers", [])
    if spec.get("hostPID") or not volume_kinds <= HOST_FREE_VOLUMES or not all(map(is_restricted, containers)):
        return "privileged"
    return "hostnetwork-v2" if spec.get("hostNetwork") else "restricted-v2"


def granted_constraints(chart, account):
    granted = []
    for (kind, _), binding in chart.items():
        if kind == "RoleBinding" and any(subject["name"] == account for subject in binding["subjects"]):
            for rule in chart["Role", binding["roleRef"]["name"]]["rules"]:
                if (rule["apiGroups"], rule["resources"]) == (
                    ["security.openshift.io"],
                    ["securitycontextconstraints"],
                ):
                    assert rule["verbs"] == ["use"]
                    granted += rule["resourceNames"]
    return granted or ["restricted-v2"]  # which every account may use


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"scheduler": {"hostNetwork": True}},
        {"sharing": {"enabled": False}, "dcgm": {"enabled": True}}
        | {"exporter": {"remoteEngine": "engine:5555", "extraLibraryDirs": ["/dcgm"]}},
        {"grafana": {"enabled": True, "prometheusUrl": "http://prometheus"}, "loadTest": {"enabled": True}},
    ],
)
def test_each_pod_may_use_what_it_needs_and_no_more(values):
    chart = render(values, apis=OPENSHIFT)
    specs = pod_specs(chart)
    granted = {name: granted_constraints(chart, spec.get("serviceAccountName")) for name, spec in specs.items()}
    assert granted == {name: [least_constraints(spec)] for name, spec in specs.items()}
    assert granted["aliquot-exporter"] == ["privileged"]


def test_other_clusters_get_no_constraints_and_a_fixed_user():
    chart = render({})
    assert granted_constraints(chart, "aliquot-agent") == ["restricted-v2"]
    users = {
        container["securityContext"]["runAsUser"] for container in pod_specs(chart)["aliquot-scheduler"]["containers"]
    }
    assert users == {65532}
