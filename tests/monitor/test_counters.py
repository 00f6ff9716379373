import random

import pytest

from aliquot.monitor.counters import MAX_BYTES, Row, parse_counters
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.fields import FIELD_IDS
from tests.helpers import outside_data


def test_every_real_counters_file_loads_whole():
    paths = sorted(outside_data("monitoring/counters").glob("*.csv"))
    assert len(paths) >= 6
    for path in paths:
        names = [line.split(",")[0].strip() for line in path.read_text().splitlines() if line[:4].upper() == "DCGM"]
        assert [row.name for row in parse_counters(path.read_bytes())] == list(dict.fromkeys(names)), path


def test_old_and_new_names_mean_one_field():
    rows = parse_counters(b"dcgm_gpu_temp,gauge,\nDCGM_FI_DEV_GPU_TEMP,gauge,\nDCGM_FI_DEV_GPU_TEMP_CELSIUS,gauge,")
    assert [row.id for row in rows] == [150] * 3


@pytest.mark.parametrize("seed", range(60))
def test_a_file_reads_the_same_however_it_was_saved(seed):
    choose = random.Random(seed)
    helps = ["", "Plain.", "With, commas; too", 'A 5" "quoted" \\ thing', "Two\nlines", "°C <b>"]
    rows = [
        Row(name, choose.choice(["gauge", "counter", "label"]), choose.choice(helps), FIELD_IDS[name])
        for name in choose.sample(sorted(FIELD_IDS), 6)
    ]
    separator = choose.choice([",", ", ", " ,\t", ";", "\t", "\t\t"])
    lines = []
    for row in rows:
        lines += choose.sample(["", "  ", ",,", "# it's 5\" long", "  # indented,,", '"# quoted, too",,'], 2)
        cells = [
            '"' + cell.replace('"', '""') + '"' if "\n" in cell or choose.random() < 0.4 else cell for cell in row[:3]
        ]
        lines.append(separator.join(cells) + choose.choice(["", " ", separator]))
    text = "\n".join(lines).replace("\n", choose.choice(["\n", "\r\n", "\r"]))
    assert parse_counters(text.encode(choose.choice(["utf-8", "utf-8-sig", "utf-16"]))) == tuple(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a\n\nDCGM_FI_DEV_GPU_UTILL, gauge, x", r"line 3: .*Did you mean DCGM_FI_DEV_GPU_UTIL\?"),
        ("DCGM_FI_DEV_GPU_UTIL, guage, x", r"line 1: .*Did you mean gauge\?"),
        ("DCGM_FI_DEV_GPU_UTIL", "line 1: .*Choose gauge, counter, histogram, summary or label"),
        ("DCGM_EXP_XID_ERRORS_COUNT, label, x", "line 1: .*can't have the type 'label'"),
        ('DCGM_FI_DEV_GPU_UTIL, gauge, "open\nDCGM_FI_DEV_FB_USED, gauge, 5"', "line 1: .*never closed"),
        ("# nothing\n", "names no field"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_counters(text.encode())
