import csv

import pytest

from aliquot.flow.output.tables import combine
from aliquot.support.errors import InputError


def combined(folder, texts, labels, renamable=()):
    """The joined table's rows, and the warnings."""
    for number, text in enumerate(texts):
        (folder / str(number)).mkdir()
        (folder / f"{number}/t.csv").write_text(text)
    warnings = combine([(row, folder / str(number)) for number, row in enumerate(labels)], folder, renamable)
    with open(folder / "t.csv", newline="") as file:
        return list(csv.reader(file)), warnings


@pytest.mark.parametrize("second", ["y;x\n4;3\n", "# x,y\n3,4\n", "x, y\n3,4\n"])
def test_tables_are_joined_by_their_columns_names(tmp_path, second):
    rows, _ = combined(tmp_path, ["x,y\n1,2\n", second], [{"n": 0}, {"n": 1}])
    assert rows == [["n", "x", "y"], ["0", "1", "2"], ["1", "3", "4"]]


@pytest.mark.parametrize(
    ("second", "key", "message"),
    [("x,z\n3,4\n", "n", "has the columns x, z"), ("x,y\n", "x", "both a column and an argument")],
)
def test_tables_that_cant_be_joined_are_refused(tmp_path, second, key, message):
    with pytest.raises(InputError, match=message):
        combined(tmp_path, ["x,y\n1,2\n", second], [{key: 0}, {key: 1}])


def test_a_derived_label_makes_way_for_a_tasks_own_column(tmp_path):
    rows, _ = combined(tmp_path, ["hidden\n8-8\n"], [{"hidden": "[8, 8]"}], renamable=["hidden"])
    assert rows == [["argument.hidden", "hidden"], ["[8, 8]", "8-8"]]


def test_labels_stay_text_in_a_spreadsheet_and_cells_are_untouched(tmp_path):
    labels = {"=name": "=1+2", "flag": "--fast", "colour": "\x1b[31m", "number": -1, "text": "-1.5", "none": None}
    rows, _ = combined(tmp_path, ["cell\n=3+4\n"], [labels])
    assert rows == [
        ["'=name", "flag", "colour", "number", "text", "none", "cell"],
        ["'=1+2", "'--fast", "\\x1b[31m", "-1", "-1.5", "", "=3+4"],
    ]


def test_a_doubt_is_told_once_for_a_whole_sweep(tmp_path):
    _, warnings = combined(tmp_path, ["x,y\n#note\n1,2\n"] * 3, [{"n": n} for n in range(3)])
    assert warnings == [
        f"{tmp_path}/0/t.csv: line 2 starts with #, and was left out as a comment. "
        "The same goes for 2 more lines of the files named t.csv."
    ]
