"""The panels as a Grafana dashboard."""

from string import ascii_uppercase
from typing import Any

from aliquot.monitor.dashboards.layout import arrange
from aliquot.monitor.dashboards.panels import SECTIONS, TITLE, Panel, Unit
from aliquot.monitor.dashboards.queries import CLUSTER, namespaces, select

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def dashboard() -> dict[str, Any]:
    sections = [section for section in SECTIONS if not section.google_only]
    placed = arrange(sections, columns=24, heading_height=1, panel_height=9)
    panels = []
    for number, (item, box) in enumerate(placed, start=1):
        content = _chart(item) if isinstance(item, Panel) else {"type": "row", "collapsed": False, "panels": []}
        place = {"x": box.x, "y": box.y, "w": box.width, "h": box.height}
        panels.append({"id": number, "title": item.title, "gridPos": place, **content})
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _filter("cluster", "label_values(aliquot_source_up, cluster)"),
        _filter("node", f"label_values({select('aliquot_source_up', CLUSTER)}, Hostname)"),
        _filter("namespace", f"query_result({namespaces('${__range_s}s')})", '/namespace="([^"]+)"/'),
    ]
    return {
        "uid": "aliquot",
        "title": TITLE,
        "tags": ["aliquot", "gpu", "npu"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": variables},
        "panels": panels,
    }


def _filter(name: str, query: str, regex: str = "") -> dict[str, Any]:
    return {
        "name": name,
        "label": name.capitalize(),
        "type": "query",
        "datasource": _SOURCE,
        "query": query,
        "regex": regex,
        "refresh": 2,  # when the time range changes
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",  # which, unlike a list of the values, also matches series that lack the label
        "current": {"text": "All", "value": "$__all"},
    }


def _chart(panel: Panel) -> dict[str, Any]:
    style = {"fillOpacity": 8, "showPoints": "never"}
    if panel.unit is Unit.RATIO:
        style["axisSoftMax"] = 1
    return {
        "type": "timeseries",
        "description": panel.description,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit.grafana, "min": 0, "custom": style}, "overrides": []},
        "options": {
            "legend": {"showLegend": True, "displayMode": "table", "placement": "bottom", "calcs": ["mean", "max"]},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
        "targets": [
            {"refId": letter, "datasource": _SOURCE, "legendFormat": legend, "expr": query}
            for letter, (legend, query) in zip(ascii_uppercase, panel.queries.items(), strict=False)
        ],
    }
