import csv
import io
import random

import pytest

from aliquot.flow.output.tables import combine, read_rows
from aliquot.support.errors import InputError


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    choose, pieces = random.Random(4), ["a", "1.5", "é", ",", ";", "\t", '"', "\n#x", "\n\n", "=1", "#"]
    for _ in range(300):
        width = choose.randint(2, 4)
        rows = [[f"column {n}" for n in range(width)]]
        rows += [
            ["v" + "".join(choose.choices(pieces, k=choose.randint(0, 3))) for _ in range(width)] for _ in range(3)
        ]
        delimiter, ending, text = choose.choice(",;\t"), choose.choice(["\n", "\r\n"]), io.StringIO()
        for row in rows:
            text.write(choose.choice(["", "", ending, f"# a note, with 'one \" quote{ending}", delimiter * 2 + ending]))
            csv.writer(text, delimiter=delimiter, lineterminator=ending).writerow(row)
        (tmp_path / "t.csv").write_bytes(text.getvalue().encode(choose.choice(["utf-8", "utf-8-sig", "utf-16"])))
        assert list(read_rows(tmp_path / "t.csv")) == rows


@pytest.mark.parametrize(
    ("second", "key", "outcome"),
    [
        ("y;x\n4;3\n", "n", "n,x,y\n0,1,2\n1,3,4\n"),
        ("# x,y\n3,4\n#ff0000,5\n", "n", "1,3,4\n1,#ff0000,5\n"),
        ("3,4\n", "n", "all numbers"),
        ("x,z\n3,4\n", "n", "has the columns x, z"),
        ("x,y\n3\n", "n", "line 2 has 1 cells"),
        ('x,y\n3,"4\n', "n", "Check its quotes"),
        ("x,y\n", "x", "both a column and an argument"),
    ],
)
def test_tables_are_joined_by_their_columns_names(tmp_path, second, key, outcome):
    for n, text in enumerate(["x,y\n1,2\n", second]):
        (tmp_path / str(n)).mkdir()
        (tmp_path / f"{n}/t.csv").write_text(text)
    try:
        combine([({key: n}, tmp_path / str(n)) for n in range(2)], tmp_path)
        seen = (tmp_path / "t.csv").read_text()
    except InputError as error:
        seen = str(error)
    assert outcome in seen
