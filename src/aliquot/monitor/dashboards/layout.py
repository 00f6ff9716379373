"""Where each heading and panel goes: two panels to a row."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aliquot.monitor.dashboards.panels import Panel, Section


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


def arrange(
    sections: Iterable[Section], columns: int, heading_height: int, panel_height: int
) -> Iterator[tuple[Section | Panel, Box]]:
    half = columns // 2
    y = 0
    for section in sections:
        yield section, Box(x=0, y=y, width=columns, height=heading_height)
        y += heading_height
        for start in range(0, len(section.panels), 2):
            for column, panel in enumerate(section.panels[start : start + 2]):
                yield panel, Box(x=column * half, y=y, width=half, height=panel_height)
            y += panel_height
