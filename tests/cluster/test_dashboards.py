"""Every query of our dashboards and of others', on a real Prometheus that scrapes pods under `aliquot load`."""

import json
import re
import time
from typing import NamedTuple

import pytest

from tests.cluster.cluster import PHYSICAL_IDS
from tests.cluster.exporter import node_exporter
from tests.cluster.host_python import host_python, host_volumes
from tests.cluster.prometheus import SCRAPERS_OWN, Prometheus, scrape_job
from tests.cluster.worker import NODE
from tests.helpers import ROOT, eventually, gpu, npu, outside_data

GRAFANA, CLOUD_MONITORING = (
    json.loads((ROOT / f"deploy/monitoring/{name}.json").read_text()) for name in ("grafana", "cloud-monitoring")
)
# Each way of scraping the one node is given a cluster label of its own.
SCRAPES = ("plain", "exported", "beside")
# Leaves of our exporter what the newest dcgm-exporter would give.
AS_DCGM_EXPORTER = [
    {"action": "drop", "source_labels": ["__name__"], "regex": "aliquot_.*"},
    {"source_labels": ["__name__", "Hostname"], "regex": "DCGM_.*;(.*)", "target_label": "hostname"},
    {"source_labels": ["__name__"], "regex": "DCGM_.*", "target_label": "Hostname", "replacement": ""},
]
# What each panel must reach in the course of a round of loads.
PEAKS = {
    **dict.fromkeys(("GPU utilisation", "SM activity", "SM occupancy", "Memory bandwidth"), 0.2),
    **{f"{pipe} activity": 0.2 for pipe in ("Tensor", "FP64", "FP32", "FP16")},
    **{f"{link} {way}": 1e9 for link in ("PCIe", "NVLink") for way in ("Tx", "Rx")},
}


class Scene(NamedTuple):
    prometheus: Prometheus
    shared: bool
    start: float


def grafana_queries(dashboard):
    return [(panel["title"], target["expr"]) for panel in dashboard["panels"] for target in panel.get("targets", ())]


def cloud_monitoring_queries():
    widgets = (tile["widget"] for tile in CLOUD_MONITORING["mosaicLayout"]["tiles"])
    queries = []
    for widget in widgets:
        for line in widget.get("xyChart", {}).get("dataSets", ()):
            query = line["timeSeriesQuery"]["prometheusQuery"]
            if not query.startswith("kubernetes_io:"):  # Only Google has GKE's built-in metrics.
                queries.append((widget["title"], query))
    return queries


def filled(query, **variables):
    """Variables that aren't given are All."""
    return re.sub(r"\$\{?([a-z]+)(?:\.value)?}?", lambda match: variables.get(match[1], ".*"), query)


def panel(title, **variables):
    return filled(dict(grafana_queries(GRAFANA))[title], **variables)


@pytest.fixture(scope="module")
def prometheus(installed, tmp_path_factory):
    with node_exporter(installed) as whole, node_exporter(installed, "--slices-only") as slices:
        jobs = (
            scrape_job("plain", whole.url, {"cluster": "plain"}),
            scrape_job("exported", whole.url, {"cluster": "exported", **SCRAPERS_OWN}),
            scrape_job("dcgm", whole.url, {"cluster": "beside"}, metric_relabel_configs=AS_DCGM_EXPORTER),
            scrape_job("slices", slices.url, {"cluster": "beside", **SCRAPERS_OWN}),
        )
        with Prometheus(tmp_path_factory.mktemp("dashboards") / "dashboards", *jobs) as server:
            yield server


@pytest.fixture(scope="module", params=["whole", "shared"])
def scene(request, installed, prometheus):
    cluster, shared = installed, request.param == "shared"
    try:
        for name in "ab" if shared else "a":
            limits = gpu(2, mem=8000, cores=40) if shared else gpu(2)
            load = host_python(cluster, "main", limits, "-m", "aliquot", "load", "--duration", "1.5", "--forever")
            cluster.create(f"load-{name}", containers=[load], volumes=host_volumes(cluster))
            for chip in PHYSICAL_IDS:
                cluster.create(f"{chip.lower()}-{name}", npu(chip, memory=6000) if shared else npu(chip))

        def ready():
            slices = prometheus.query('count by (cluster) (aliquot_slice_compute_limit_ratio{Hostname="worker"})')
            busy = prometheus.query("count by (cluster) (aliquot_slice_compute_used_ratio{device=~'nvidia.*'} > 0)")
            profiled = prometheus.query("count by (cluster) (DCGM_FI_PROF_SM_ACTIVE)")
            counts = [[count for _, count in rows] for rows in (slices, busy, profiled)]
            return counts == [[count] * len(SCRAPES) for count in ((8, 4, 2) if shared else (4, 2, 2))]

        eventually(ready, timeout_s=120)
        yield Scene(prometheus, shared, time.time())
    finally:
        cluster.clean()


def unanswered(scene, queries, **variables):
    charts = {title: scene.prometheus.history(filled(query, **variables), scene.start) for title, query in queries}
    return [title for title, lines in charts.items() if not lines]


@pytest.mark.parametrize("scrape", SCRAPES)
def test_every_query_of_ours_returns_data(scene, scrape):
    grafana, google = grafana_queries(GRAFANA), cloud_monitoring_queries()
    assert len(grafana) == len(google) > 30
    assert unanswered(scene, grafana + google) == []
    assert unanswered(scene, grafana + google, cluster=scrape, node=NODE, namespace="default") == []
    # That is where the exporter runs, and only the panels about the exporter ignore the namespace.
    empty = unanswered(scene, grafana, cluster=scrape, namespace=SCRAPERS_OWN["namespace"])
    assert {title for title, _ in grafana} - set(empty) == {"Sources down", "Fields missing"}


@pytest.mark.parametrize("scrape", SCRAPES)
def test_each_device_has_one_line_with_its_owner(scene, scrape):
    def owners(title):
        lines = scene.prometheus.query(panel(title, cluster=scrape))
        return sorted((labels["Hostname"], labels["device"], labels["owner"]) for labels, _ in lines)

    pods = {"davinci2": "910b3", "davinci3": "310p", "nvidia0": "load", "nvidia1": "load"}
    assert owners("NPU memory used") + owners("GPU memory used") == [
        (NODE, device, "(shared)" if scene.shared else f"default/{pod}-a/main") for device, pod in pods.items()
    ]


@pytest.mark.parametrize("name", ["blog/gke-dcgm-grafana-dashboard.json", "dashboards/grafana-12239.json"])
def test_every_query_of_a_dashboard_made_for_dcgm_exporter_returns_data(scene, name):
    queries = grafana_queries(json.loads((outside_data("monitoring") / name).read_text()))
    assert len(queries) >= 8
    for scrape in ("exported",) if name.startswith("blog") else ("exported", "plain"):
        scoped = [(title, query.replace("{", f'{{cluster="{scrape}", ')) for title, query in queries]
        assert unanswered(scene, scoped) == []


def test_a_round_of_loads_moves_each_of_their_panels(scene):
    def peak(title):
        lines = scene.prometheus.history(panel(title, cluster="exported"), scene.start)
        return max(max(values) for _, values in lines)

    def flat():
        return [title for title in PEAKS if peak(title) < PEAKS[title]]

    def moved():
        assert flat() == []
        return True

    eventually(moved, timeout_s=120, ignoring=AssertionError)
