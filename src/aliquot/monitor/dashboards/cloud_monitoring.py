"""The panels as a Google Cloud Monitoring dashboard."""

import re
from typing import Any

from aliquot.monitor.dashboards.layout import arrange
from aliquot.monitor.dashboards.panels import SECTIONS, TITLE, Panel

_COLUMNS = 48
_FILTERS = (
    ("cluster", "RESOURCE_LABEL", "cluster"),
    ("node", "METRIC_LABEL", "Hostname"),
    ("namespace", "RESOURCE_LABEL", "namespace"),
)


def dashboard() -> dict[str, Any]:
    tiles = []
    for item, box in arrange(SECTIONS, columns=_COLUMNS, heading_height=4, panel_height=16):
        content = _chart(item) if isinstance(item, Panel) else {"sectionHeader": {}}
        place = {"xPos": box.x, "yPos": box.y, "width": box.width, "height": box.height}
        tiles.append({**place, "widget": {"title": item.title, **content}})
    return {
        "displayName": TITLE,
        "dashboardFilters": [
            {"templateVariable": name, "filterType": kind, "labelKey": label} for name, kind, label in _FILTERS
        ],
        "mosaicLayout": {"columns": _COLUMNS, "tiles": tiles},
    }


def _chart(panel: Panel) -> dict[str, Any]:
    lines = [
        {
            "plotType": "LINE",
            "targetAxis": "Y1",
            "legendTemplate": re.sub(r"\{\{(\w+)}}", r"${labels.\1}", legend),
            "timeSeriesQuery": {
                "unitOverride": panel.unit.cloud_monitoring,
                # Without .value a variable stands for a whole matcher.
                "prometheusQuery": re.sub(r"\$\{(\w+)}", r"${\1.value}", query),
            },
        }
        for legend, query in panel.queries.items()
    ]
    return {"xyChart": {"dataSets": lines, "yAxis": {"scale": "LINEAR"}}}
