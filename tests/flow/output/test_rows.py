import csv
import io
import random

import numpy as np
import pytest

from aliquot.flow.output.rows import read_rows
from aliquot.support.errors import InputError

PIECES = ["a", "1.5", "é", ",", ";", "\t", '"', "\n#x", "\n\n", "\r\n", "=1", "#", "# ", " ", "'", "sep=;"]

# The form of CmdStan's output, with a mass matrix that happens to be as wide as the header.
STAN = """\
# model = coin_model
# method = sample (Default)
#   sample
# stancflags = --name="coin, tossed
lp__,accept_stat__,theta
# Adaptation terminated
# Step size = 0.9
# Diagonal elements of inverse mass matrix:
# 0.5, 1, 2
-7.1,0.9,0.25
-6.8,1,0.3

#
#  Elapsed Time: 0.01 seconds (Warm-up)
#                0.02 seconds (Sampling)
"""


@pytest.fixture
def read(tmp_path):
    """Gives a file's rows, and the numbers of the lines that were reported."""

    def read(data):
        (tmp_path / "t.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        reported = []
        rows = list(read_rows(tmp_path / "t.csv", lambda _path, number, _decision: reported.append(number)))
        return rows, reported

    return read


def random_cell(choose):
    return "".join(choose.choices(PIECES, k=choose.randint(0, 3)))


def test_random_tables_come_out_as_they_went_in(read):
    choose = random.Random(15)
    for _ in range(500):
        width = choose.randint(1, 4)
        rows = [[choose.choice(["", " "]) + f"column {n}" + choose.choice(["", " ", "#", '"']) for n in range(width)]]
        rows += [[random_cell(choose) for _ in range(width)] for _ in range(choose.randint(0, 5))]
        text = io.StringIO()
        delimiter = choose.choice(",;\t") if width > 1 else ","
        quoting = choose.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
        assert read(text.getvalue())[0] == rows


def test_a_table_reads_the_same_however_it_was_saved(read):
    choose = random.Random(4)
    for _ in range(200):
        width = choose.randint(3, 4)
        rows = [[f"column {n}" for n in range(width)]]
        rows += [[random_cell(choose) for _ in range(width)] for _ in range(3)]
        delimiter = choose.choice(",;\t")
        ending = choose.choice(["\n", "\r\n"])
        text = io.StringIO()
        for row in rows:
            text.write(choose.choice(["", "", ending, f"# a note, with 'one \" quote{ending}"]))
            csv.writer(text, delimiter=delimiter, lineterminator=ending).writerow(row)
        assert read(text.getvalue().encode(choose.choice(["utf-8", "utf-8-sig", "utf-16"])))[0] == rows


@pytest.mark.parametrize(
    ("text", "rows", "reported"),
    [
        ("x,y\n1,2\n,\n3,4\n", "x|y/1|2/|/3|4", []),
        ("x,y\n1,2\n,\n", "x|y/1|2/|", [3]),
        ("text,n\n# Heading,0\n cat ,1\n", "text|n/# Heading|0/ cat |1", []),
        ("token\n#include\n;\n \n##ing\n", "token/#include/;/ /##ing", []),
        ("# layers,name\n2,small\n", "# layers|name/2|small", [1]),
        ("# kind,name\nwide,small\n", "# kind|name/wide|small", [1]),
        ("#params,loss\n#1,2\n3,4\n", "#params|loss/#1|2/3|4", []),
        ("#\tloss\n1\t2\n", "#|loss/1|2", []),
        ("#tag\n#one\n", "#tag/#one", []),
        ("# made by fit, twice\nkind,name\nwide,small\n", "kind|name/wide|small", [1]),
        ("# a,b\nx,y\n1,2\n", "x|y/1|2", [1]),
        ('x,y\n# say,"hi\n1,"a"\n', "x|y/1|a", []),
        ("x,y\n#1,2,3\n", "x|y", [2]),
        ("0,1,2\n0.1,0.2,0.3\n", "0|1|2/0.1|0.2|0.3", [1]),
        ("2020,2021\n0.1,0.2\n", "2020|2021/0.1|0.2", [1]),
        ('"0.1","0.9"\n0.1,0.2\n', "0.1|0.9/0.1|0.2", []),
        ('"","x"\n"1",NA\n', "|x/1|NA", []),
        ('text\tn\n"Hi" she said\t1\n"Bye"\t2\n', 'text|n/"Hi" she said|1/"Bye"|2', []),
        ("loss, mean;n\n0,5;1,5\n", "loss, mean|n/0,5|1,5", []),
        ("loss\n1\n\n2\n\n", "loss/1//2", [3, 5]),
        ("sep=;\r\n;;\r\nx;y;\r\n1;2;\r\n\r\n\x1a", "x|y/1|2", []),
        ("Results\nx;y\n1;2\n", "Results/x;y/1;2", [1]),
        (STAN, "lp__|accept_stat__|theta/-7.1|0.9|0.25/-6.8|1|0.3", [9]),
    ],
)
def test_only_comments_are_left_out_and_doubts_are_reported(read, text, rows, reported):
    assert read(text) == ([row.split("|") for row in rows.split("/")], reported)


def test_an_empty_file_is_reported(read):
    assert read("\n") == ([], [1])


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("shape", [(2, 1), (2, 3)])
def test_savetxts_header_is_read_and_its_other_comments_are_not(read, delimiter, shape):
    array = np.arange(np.prod(shape), dtype=float).reshape(shape)
    array[0, 0] = np.nan
    names = ["x", "y", "z"][: shape[1]]
    file = io.BytesIO()
    header = f"made by fit\n{delimiter.join(names)}"
    np.savetxt(file, array, delimiter=delimiter, header=header, footer=delimiter.join(names))
    (found, *rows), _ = read(file.getvalue())
    assert found == names
    np.testing.assert_array_equal(np.array(rows, float), array)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,4\n5,6\n", "line 1 is all numbers"),
        ("1.0e+00 nan\n", "line 1 is all numbers"),
        ("x,y\n3\n", "line 2 has 1 cells"),
        ("x;y\n1;2\n3\n", "line 3 has 1 cells"),
        ('x,y\n3,"4\n', "line 2: .* Check its quotes"),
        ('x,y,z\n# a,"b\n1,2,3"\n', "line 2 starts with #, and opens a quote"),
        ("Results\nx,y\n1,2\n", "If line 1 is a title"),
        ("Results,,\nx,y,z\n1,2,3\n", "line 1 names only the first column"),
    ],
)
def test_what_would_be_misread_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
