"""The dashboards' shape. tests/cluster runs their queries."""

import json
import re
from itertools import combinations, product

import pytest
from google.cloud.monitoring_dashboard_v1.types import Dashboard

from tests.helpers import ROOT, aliquot, outside_data

DEPLOY = ROOT / "deploy/monitoring"


def assert_tiled(boxes, columns):
    assert all(0 <= x < x + width <= columns and height > 0 for x, _, width, height in boxes)
    cells = [set(product(range(x, x + width), range(y, y + height))) for x, y, width, height in boxes]
    assert not any(one & other for one, other in combinations(cells, 2))


@pytest.mark.parametrize("name", ["grafana.json", "cloud-monitoring.json", "alerts.yaml"])
def test_the_committed_files_are_what_the_command_prints(name):
    kind = name.partition(".")[0]
    current = aliquot("dashboard", kind).stdout == (DEPLOY / name).read_text()
    assert current, f"run: aliquot dashboard {kind} > deploy/monitoring/{name}"


def test_googles_library_reads_the_cloud_monitoring_dashboard():
    text = (DEPLOY / "cloud-monitoring.json").read_text()
    dashboard = Dashboard.from_json(text)
    layout = dashboard.mosaic_layout
    assert_tiled([(tile.x_pos, tile.y_pos, tile.width, tile.height) for tile in layout.tiles], layout.columns)
    used = {name for name in re.findall(r"\$\{(.*?)}", text) if not name.startswith("labels.")}
    assert used == {f"{variable.template_variable}.value" for variable in dashboard.dashboard_filters}


def test_the_grafana_dashboard_is_tiled_and_declares_its_variables():
    text = (DEPLOY / "grafana.json").read_text()
    dashboard = json.loads(text)
    assert_tiled([[panel["gridPos"][key] for key in "xywh"] for panel in dashboard["panels"]], 24)
    declared = {variable["name"] for variable in dashboard["templating"]["list"]}
    assert set(re.findall(r"\$\{(.*?)}", text)) == declared | {"__range_s"}


@pytest.mark.parametrize("name", ["grafana.json", "cloud-monitoring.json"])
def test_every_metric_of_the_gke_blogs_dashboards_has_a_panel(name):
    blog = outside_data("monitoring/blog")
    theirs = (blog / "gke-dcgm-dashboard.yml").read_text() + (blog / "gke-dcgm-grafana-dashboard.json").read_text()
    wanted = set(re.findall(r"DCGM_FI_\w+", theirs))
    assert len(wanted) == 13
    if name == "cloud-monitoring.json":
        wanted |= {f"container_accelerator_{metric}" for metric in re.findall(r"container/accelerator/(\w+)", theirs)}
    assert wanted <= set(re.findall(r"(\w+)\{", (DEPLOY / name).read_text()))
