"""A job's name, from a source of owners to `top` and the JSON."""

import json
from contextlib import closing

import pytest
from rich.cells import cell_len

from tests.helpers import aliquot
from tests.monitor.page.served_page import ServedPage, named_jobs
from tests.monitor.top.test_top import lines


def test_names_reach_top_and_its_json():
    names = ["train", "", "[red]a\n\x1b[2J", "caf\udce9", "x" * 200, "y" * 10**6]
    with closing(ServedPage()) as served:
        served.record(named_jobs(*names))
        shown = aliquot("top", "--url", served.url).stdout
        (device,) = json.loads(aliquot("top", "--url", served.url, "--json").stdout)["devices"]
    assert [piece["name"] for piece in device["slices"]] == [*names[:3], r"caf\udce9", names[4], "y" * 255 + "…"]
    assert device["slices"][0]["owner"] == {"user": "ops", "job_id": "1"}
    for label in ("ops job 1 · train ", "ops job 2  ", r"ops job 3 · [red]a\n\x1b[2J ", "ops job 5 · xxx"):
        assert label in shown


@pytest.mark.parametrize("width", [50, 60, 70, 80, 81, 132, 250])
def test_a_long_name_never_hides_the_owner_or_moves_the_columns(width):
    rows = lines(named_jobs("x" * 200, "模型" * 100, "\x1b" * 200, "e\u0301" * 100, "a"), width=width)[-5:]
    assert [row.split()[:3] for row in rows] == [["ops", "job", str(number)] for number in range(1, 6)]
    assert all(row.isprintable() for row in rows)
    (cells,) = {cell_len(row) for row in rows}
    assert cells <= width
