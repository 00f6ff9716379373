"""What the chart renders. These need Helm, and no cluster."""

import json
import re
import runpy
import subprocess

import pytest
import yaml

from aliquot.cli import rightsize
from aliquot.config.hami_config import parse_config
from aliquot.kube import manifests
from aliquot.kube.access import access, dra_access
from aliquot.kube.rightsize_access import rightsize_access
from aliquot.kube.webhook.policies import policies
from tests.helpers import ROOT

CHART = ROOT / "deploy/chart"
WORKLOADS = ("Deployment", "DaemonSet", "Pod")
AKS_KEEPS_OFF = {"admissions.enforcer/disabled": "true"}
CHIP = {"chipName": "910X", "commonWord": "X", "memoryAllocatable": 1000, "aiCore": 4}
BATCH_APIS = ["scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2"]
RENAMED = {
    "nvidia": {"resourceCountName": "example.com/GPU", "resourcePriorityName": "example.com/priority"},
    "vnpus": {"configs": [CHIP | {"resourceCoreName": "example.com/cores"}]},
    "aliquot": {"aliases": {"Big": "Ascend910B2"}},
}


def template(values, namespace="ours", kubernetes="1.34.3", apis=()):
    command = ["helm", "template", "a", CHART, f"--namespace={namespace}", f"--kube-version={kubernetes}", "-f", "-"]
    command += [f"--api-versions={api}" for api in apis]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values, **options):
    result = template(values, **options)
    assert result.returncode == 0, result.stderr
    return by_name(yaml.safe_load_all(result.stdout))


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


def pod_specs(objects):
    specs = {name: each.get("spec", {}) for (kind, name), each in objects.items() if kind in WORKLOADS}
    return {name: spec.get("template", {"spec": spec})["spec"] for name, spec in specs.items()}


def settings_of(chart):
    return parse_config([("chart", chart["ConfigMap", "aliquot-config"]["data"]["device-config.yaml"].encode())])


def test_the_generated_files_are_fresh():
    generate = runpy.run_path(ROOT / "deploy/generate.py")
    expected = generate["chart_files"]() | {ROOT / "deploy/aliquot.yaml": generate["manifest"]()}
    assert {path: path.read_text() for path in expected} == expected, "run make chart"


@pytest.mark.parametrize(
    ("namespace", "config", "apis"),
    [
        ("ours", {}, []),
        ("2024", RENAMED, ["scheduling.volcano.sh/v1beta1"]),
        ("2024", RENAMED | {"aliquot": {"dra": {"enabled": True}}}, []),
        ("true", {"vnpus": [CHIP], "nvidia": {"resourceCountName": "nvidia.com/gpu.shared"}}, BATCH_APIS),
    ],
)
def test_admission_and_rights_equal_those_of_aliquot_manifest(namespace, config, apis):
    chart = render({"config": config}, namespace=namespace, apis=apis)
    settings = settings_of(chart)
    assert (("ClusterRole", "aliquot-agent-dra") in chart) == settings.dra.enabled
    for_dra = dra_access(namespace) if settings.dra.enabled else []
    for key, expected in by_name([*access(namespace)[1:], *policies(namespace), *for_dra]).items():
        assert chart[key] | {"metadata": None} == expected | {"metadata": None}

    def comparable(webhooks):
        text = json.dumps([hook | {"clientConfig": None} for hook in webhooks["webhooks"]], sort_keys=True)
        other_name = r"\|[^|()']+\$"  # Their order doesn't matter.
        return re.sub(other_name, "", text), set(re.findall(other_name, text))

    expected = manifests.webhooks(settings, namespace, "/mutate", b"")
    services = [
        hook["clientConfig"]["service"] for hook in chart["MutatingWebhookConfiguration", "aliquot"]["webhooks"]
    ]
    ours = {"name": "aliquot-scheduler", "namespace": namespace, "port": 443}
    assert services == [ours | {"path": hook["clientConfig"]["url"]} for hook in expected["webhooks"]]
    assert comparable(chart["MutatingWebhookConfiguration", "aliquot"]) == comparable(expected)
    for webhooks in (chart["MutatingWebhookConfiguration", "aliquot"], expected):
        assert webhooks["metadata"]["annotations"] == AKS_KEEPS_OFF


def test_right_sizing_is_off_by_default_and_has_the_rights_of_aliquot_manifest():
    assert not [key for key in render({}) if key[1] == "aliquot-rightsize"]
    assert render({"rightsize": None}) == render({})  # as after an upgrade with --reuse-values
    assert "Set rightsize.prometheusUrl" in template({"rightsize": {"enabled": True}}).stderr
    values = {"enabled": True, "prometheusUrl": "http://p:9090/a #b", "extraArgs": ["--match=cluster=prod"]}
    chart = render({"rightsize": values}, namespace="2024")
    for key, expected in by_name(rightsize_access("2024")).items():
        assert chart[key] | {"metadata": None} == expected | {"metadata": None}
        assert chart[key]["metadata"].get("namespace") == expected["metadata"].get("namespace")
    (container,) = pod_specs(chart)["aliquot-rightsize"]["containers"]
    options = rightsize.command.make_context("rightsize", container["args"]).params
    assert (options["prometheus"], options["window"]) == (values["prometheusUrl"], 8 * 86400)
    assert options["match"] == ("cluster=prod",)


def test_sharing_and_monitoring_each_install_alone():
    assert {name for _, name in render({"sharing": {"enabled": False}})} == {"aliquot-exporter"}
    sharing = pod_specs(render({"monitoring": {"enabled": False}, "tests": {"nvidia": None}}))
    assert set(sharing) == {"aliquot-scheduler", "aliquot-agent", "aliquot-test-ascend"}


@pytest.mark.parametrize(("value", "flag"), [("metrics", "--hami-metrics"), ("legacyMetrics", "--hami-legacy-metrics")])
def test_hamis_metrics_and_configuration_reach_the_scheduler_and_the_exporter(value, flag):
    specs = pod_specs(render({"hami": {value: True}, "config": RENAMED}))
    for spec in (specs["aliquot-scheduler"], specs["aliquot-exporter"]):
        (container,) = (each for each in spec["containers"] if flag in each["args"])
        (folder,) = (mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "config")
        assert f"--config={folder}/device-config.yaml" in container["args"]


def test_a_mirror_serves_every_image_and_kube_scheduler_follows_the_cluster():
    values = {
        "image": {"repository": "mirror.invalid/aliquot", "tag": "7"},
        "kubeScheduler": {"image": {"repository": "mirror.invalid/kube-scheduler"}},
        "imagePullSecrets": [{"name": "mirror"}],
    }
    specs = pod_specs(render(values, kubernetes="v1.30.5-gke.1014001")).values()
    containers = [each for spec in specs for each in spec["containers"] + spec.get("initContainers", [])]
    assert {c["image"] for c in containers} == {"mirror.invalid/aliquot:7", "mirror.invalid/kube-scheduler:v1.30.5"}
    assert all(spec["imagePullSecrets"] == [{"name": "mirror"}] for spec in specs)
    assert all({"cpu", "memory"} <= set(each["resources"]["limits"]) for each in containers)


def test_an_installed_batch_scheduler_keeps_its_pods_unless_the_operator_says_otherwise():
    chart = render({"config": {"aliquot": {"platforms": {"kai": "translate"}}}}, apis=BATCH_APIS)
    config = yaml.safe_load(chart["ConfigMap", "aliquot-config"]["data"]["device-config.yaml"])
    assert config["aliquot"]["platforms"] == {"volcano": "leave", "kai": "translate"}


def test_with_cert_manager_the_scheduler_mounts_the_issued_secret_and_may_not_write_webhooks():
    chart = render({"certificates": {"source": "cert-manager"}})
    certificate = chart["Certificate", "aliquot-scheduler"]["spec"]
    assert certificate["dnsNames"] == ["aliquot-scheduler.ours.svc"]
    assert ("Issuer", certificate["issuerRef"]["name"]) in chart
    volumes = pod_specs(chart)["aliquot-scheduler"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in volumes
    annotations = chart["MutatingWebhookConfiguration", "aliquot"]["metadata"]["annotations"]
    assert annotations == AKS_KEEPS_OFF | {"cert-manager.io/inject-ca-from": "ours/aliquot-scheduler"}
    assert not {("ClusterRole", "aliquot-certificates"), ("Role", "aliquot-scheduler")} & set(chart)


def test_the_service_monitor_selects_a_port_of_each_service():
    chart = render({"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})
    monitor = chart["ServiceMonitor", "aliquot"]
    (endpoint,), (components,) = monitor["spec"]["endpoints"], monitor["spec"]["selector"]["matchExpressions"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert endpoint["honorLabels"]
    for service in (chart["Service", "aliquot-scheduler"], chart["Service", "aliquot-exporter"]):
        assert service["metadata"]["labels"][components["key"]] in components["values"]
        assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]


@pytest.mark.parametrize(
    ("values", "kubernetes", "says"),
    [
        ({}, "1.29.9", ">=1.30"),
        ({"shareing": {}}, "1.34.3", "shareing"),
        ({"scheduler": {"policy": "best"}}, "1.34.3", "binpack"),
        ({"nodes": {"kubeletDir": "kubelet"}}, "1.34.3", "kubeletDir"),
        ({"runtimeClasses": {"ascend": {"create": True}}}, "1.34.3", "Set runtimeClasses.ascend.name"),
        ({"dra": {"enabled": True}}, "v1.33.5-gke.1", "came in Kubernetes 1.34, and this is v1.33.5-gke.1. Upgrade"),
        ({"dra": {"enabled": True, "nodeLabels": {"dra": True}}}, "1.34.3", "nodeLabels/dra"),
        ({"dra": {"enabled": True}, "config": {"aliquot": {"dra": {"enabled": False}}}}, "1.34.3", "Keep dra"),
        ({"dra": {"enabled": True}, "config": {"vnpus": [CHIP | {"commonWord": "_"}]}}, "1.34.3", "commonWord"),
        ({"config": {"nvidia": {"resourceCountName": "a') || ('"}}}, "1.34.3", "no resource's name"),
    ],
)
def test_bad_values_are_refused(values, kubernetes, says):
    result = template(values, kubernetes=kubernetes)
    assert result.returncode != 0
    assert says in result.stderr
