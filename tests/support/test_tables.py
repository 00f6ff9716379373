import io

import pytest

from aliquot.support import tables
from aliquot.support.errors import InputError


def test_a_file_is_read_a_block_at_a_time(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 16)
    file = io.BytesIO(("name;note\n" + 'Müller;"°\n# two"\n' * 100).encode())
    rows = tables.parse_rows(file)
    assert next(rows) == (1, ["name", "note"])
    assert file.tell() < 50
    assert [row for _, row in rows] == [["Müller", "°\n# two"]] * 100


def test_utf_16_is_refused_where_blocks_would_garble_it(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 16)
    data = ("name,size\n" + "a,1\n" * 20).encode("utf-16")
    assert len(list(tables.parse_rows(data))) == 21
    with pytest.raises(InputError, match="UTF-8"):
        list(tables.parse_rows(io.BytesIO(data)))


def test_one_column_is_not_split_at_its_spaces():
    assert list(tables.parse_rows(b"full name\nAda Lovelace\n")) == [(1, ["full name"]), (2, ["Ada Lovelace"])]


def test_a_column_is_found_in_any_case_and_a_misspelt_one_is_refused():
    known = ("name", "gpu_spec")
    assert tables.column_names(["Name", "GPU Spec", "qos"], known) == ["name", "gpu_spec", "qos"]
    with pytest.raises(InputError, match=r"unknown column gpu_specs\. Did you mean gpu_spec"):
        tables.column_names(["name", "gpu_specs"], known)


def test_a_spreadsheets_cell_is_no_formula_and_two_texts_stay_two():
    texts = ["=1", "'=1", " =1", "+a", "@a", "\t-a", "\ra", "a=1", "-1e3", "two\nlines"]
    cells = ["'=1", "''=1", "' =1", "'+a", "'@a", "'\t-a", "\\ra", "a=1", "-1e3", "two\nlines"]
    assert [tables.spreadsheet_cell(text) for text in texts] == cells
