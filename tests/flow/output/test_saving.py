import enum
import json
import math
import random
from argparse import Namespace
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import attrs
import numpy as np
import pytest

from aliquot.flow.output import arrays
from aliquot.flow.output.plain import as_json
from aliquot.flow.output.saving import save_result
from aliquot.support.errors import InputError


@dataclass(frozen=True, slots=True)
class Optimiser:
    rate: float


@attrs.define
class Layer:
    size: int


class Colour(enum.Enum):
    RED = 1


class Slotted:
    __slots__ = ("depth",)

    def __init__(self):
        self.depth = 2


class Tensor:
    """Has what the tensors of PyTorch and JAX have."""

    def __init__(self, array):
        self._array = array
        self.shape = array.shape

    def tolist(self):
        return self._array.tolist()

    def __array__(self, dtype=None, copy=None):
        return self._array


class SparseTensor:
    def tolist(self):
        raise RuntimeError("it has no storage.\nMany lines follow.")


def save(value, folder):
    """The files that are not JSON, each as its own reader gives it."""
    saved = save_result(value, "it", folder, folder / "work")
    return {path.name: eval(reader, {"numpy": np, "path": path}) for path, reader in saved}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": (1, 2.5, None), 3: "é", (1, "b"): math.inf}, {"a": [1, 2.5, None], "3": "é", "(1, 'b')": math.inf}),
        ([Optimiser(0.1), Layer(8), Slotted(), Namespace(n=1)], [{"rate": 0.1}, {"size": 8}, {"depth": 2}, {"n": 1}]),
        (namedtuple("Point", "x y")(1, 2), [1, 2]),
        ([{10, 9}, frozenset({1, "a"}), deque([1]), range(2)], [[9, 10], ["a", 1], [1], [0, 1]]),
        ([Colour.RED, 1 + 2j, Decimal("0.10"), Path("/data")], ["Colour.RED", "(1+2j)", "0.10", "/data"]),
        ([datetime(2020, 1, 2, tzinfo=UTC), timedelta(days=1)], ["2020-01-02 00:00:00+00:00", "1 day, 0:00:00"]),
        ([b"\xff", math.sin, 2**20_000], [{"base64": "/w=="}, "math.sin", hex(2**20_000)]),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({Optimiser(0.1): 2}, [[{"rate": 0.1}, 2]]),
        (np.arange(4000).reshape(2, -1), [list(range(2000)), list(range(2000, 4000))]),
        ([np.float32(0.5), np.datetime64(1, "ns"), np.array(3)], [0.5, "1970-01-01T00:00:00.000000001", 3]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.array([Optimiser(0.1), None]), [{"rate": 0.1}, None]),
        (np.array([(1, {2})], dtype=[("n", int), ("set", object)]), {"n": [1], "set": [[2]]}),
        (Tensor(np.array([0.5])), [0.5]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_written_and_printed_whole_as_json(tmp_path, value, expected):
    assert save(value, tmp_path) == {}
    assert (tmp_path / "it.json").read_text() == json.dumps(expected, indent=2) + "\n"
    assert as_json(value) == expected


@pytest.mark.parametrize(
    "array",
    [
        np.array([1 + 2j]),
        np.array([1], "datetime64[ns]"),
        np.array([1], "timedelta64[ns]"),
        np.array([b"\xff"]),
        np.array([(1, 0.5)], dtype=[("n", "i2"), ("x", "f4")]),
        np.zeros((0, 3)),
        np.ma.array([1j, 2j], mask=[False, True]),
    ],
    ids=lambda array: str(array.dtype),
)
def test_an_array_that_json_would_change_gets_numpys_format(tmp_path, array):
    (read,) = save(array, tmp_path).values()
    assert (type(read), read.dtype, read.shape, read.tolist()) == (
        type(array),
        array.dtype,
        array.shape,
        array.tolist(),
    )
    assert not (tmp_path / "it.json").exists()


def test_each_nested_part_gets_a_file_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_ELEMENTS_IN_JSON", 2)
    (tmp_path / "work").mkdir()
    (tmp_path / "work/model.txt").write_text("weights")
    value = {"../a": np.arange(3), "___a": Tensor(np.arange(4)), "models": [tmp_path / "work/model.txt"]}
    assert {name: len(array) for name, array in save(value, tmp_path).items()} == {"___a.npy": 3, "___a-2.npy": 4}
    written = json.loads((tmp_path / "it.json").read_text())
    assert written == {"../a": "it/___a.npy", "___a": "it/___a-2.npy", "models": ["it/models-0/model.txt"]}
    assert (tmp_path / written["models"][0]).read_text() == "weights"


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        (random.Random(1), "no format is known for its type, Random"),
        (SparseTensor(), "its SparseTensor raised RuntimeError: it has no storage"),
        (nested(2000), "it is nested more than 100 deep"),
    ],
    ids=["opaque", "raises", "deep"],
)
def test_a_part_that_cant_be_written_is_named(tmp_path, capsys, part, reason):
    with pytest.raises(InputError, match=rf"^it\['parts'\]\[1\].* can't be written whole: {reason}\. Return"):
        save({"parts": [0, part]}, tmp_path)
    printed = as_json({"result": [0, part]})
    assert printed["result"][0] == 0
    assert json.dumps({"unwritable": reason}) in json.dumps(printed)
    assert capsys.readouterr().err.startswith("aliquot: result[1]")
