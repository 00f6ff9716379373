import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from aliquot.flow import workflow
from aliquot.flow.settings.parameter_files import read_parameters
from aliquot.flow.settings.parameters import bind_arguments, parse_words
from aliquot.support.errors import InputError


@dataclass
class Optimiser:
    rate: float
    name: str = "adam"


@workflow
def main(
    data: Path = Path(),
    seeds: int = 1,
    rates: list[float] = (),
    fast=False,
    version: str = "",
    note: str | None = "",
    words: list[str] = (),
    model: dict | None = None,
    optimiser: Optimiser | None = None,
    free=None,
):
    pass


def read(folder, name, text):
    (folder / name).write_text(text)
    return read_parameters(folder / name, main)


FILES = {
    "p.yaml": "data: in/a.csv\nseeds: 3\nrates: [1, 1e-3]\nfast: yes\nversion: 1.10\noptimiser: {rate: 1}\n"
    "model:\n  depth: 2\n  decay: 1e-2\n  tag: '2'\n  country: no\n  bias: false\n",
    "p.toml": 'data = "in/a.csv"\nseeds = 3\nrates = [1, 1e-3]\nfast = true\nversion = "1.10"\noptimiser.rate = 1\n'
    '[model]\ndepth = 2\ndecay = 1e-2\ntag = "2"\ncountry = "no"\nbias = false\n',
    "p.json": '{"data": "in/a.csv", "seeds": 3.0, "rates": [1, 1e-3], "fast": true, "version": "1.10", "optimiser": '
    '{"rate": 1}, "model": {"depth": 2, "decay": 1e-2, "tag": "2", "country": "no", "bias": false}}',
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_typed_values(tmp_path, name):
    values = {name: given.value for name, given in read(tmp_path, name, FILES[name]).items()}
    model = {"depth": 2, "decay": 0.01, "tag": "2", "country": "no", "bias": False}
    wanted = {"data": Path("in/a.csv"), "seeds": 3, "rates": [1.0, 0.001], "fast": True, "version": "1.10"}
    assert repr(values) == repr(wanted | {"optimiser": Optimiser(1.0), "model": model})


def test_a_file_and_a_call_are_recorded_as_the_command_line_is(tmp_path):
    typed = parse_words(main, ["--data", "a.csv", "--seeds", "3", "--rates", "1.0,0.5", "--fast"])
    assert read(tmp_path, "p.yaml", "{data: a.csv, seeds: 3, rates: [1, .5], fast: true}") == typed
    assert bind_arguments(main, ["a.csv", 3], {"rates": [1, 0.5], "fast": True}) == typed


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("words", [["a,b"], ["a", "b"], [], [""], ["a", ""], ["a"]]),
        ("note", [None, "null", '"null"', ""]),
        ("free", [3, "3", [3], ["3"], 3.0, True, "true", {"a": 1}, {"a": "1"}, "a,b", ["a", "b"]]),
    ],
)
def test_different_values_are_recorded_differently(tmp_path, name, values):
    texts = {read(tmp_path, "p.json", json.dumps({name: value}))[name].text for value in values}
    assert len(texts) == len(values)


def test_arrays_that_print_alike_are_recorded_differently():
    other = np.zeros(5000)
    other[2500] = 1
    assert len({bind_arguments(main, [], {"free": array})["free"].text for array in (np.zeros(5000), other)}) == 2


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("p.yaml", "seed: 3", "p.yaml: main has no parameter seed. Did you mean seeds?"),
        ("p.yaml", "seeds: 2.5", "seeds: '2.5' is no int"),
        ("p.yaml", "# nothing", "it sets no parameter"),
        ("p.yaml", "seeds:", "seeds: it has no value"),
        ("p.yaml", "seeds: [1, 2]", "takes one int"),
        ("p.yaml", "rates: [1, x]", "rates: item 2: 'x' is no float"),
        ("p.yaml", "optimiser: {rat: 1}", "Did you mean rate?"),
        ("p.yaml", "seeds: 1\n---\nseeds: 2", "2 documents"),
        ("p.txt", "seeds = 3", "doesn't map names to values"),
        ("p.json", '{"seeds": true}', "'true' is no int"),
        ("p.toml", "version = 1.10", "Put it in quotes"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, text, says):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, name, text)
    assert says in str(refusal.value)


def test_the_command_line_overrides_files_and_the_run_records_the_values(project):
    project.write("flow.py", "@workflow\ndef main(a=0, b=0, c=0, params=''): deliver(total=a + b + c)")
    project.write("first.yaml", "a: 1\nb: 1\nc: 1").write("second.toml", "b = 2")
    project.flow("run", "--params", "first.yaml", "--params=second.toml", "flow.py", "--c", "3", "--params", "own")
    record = json.loads(
        (project.folder / "deliverables/flow___a=1___b=2___c=3___params=own/provenance.json").read_text()
    )
    assert record["parameters"] == {"a": 1, "b": 2, "c": 3, "params": "own"}
    project.edit("flow.py", ", params=''", "")
    assert "absent.yaml: No such file" in project.run("--params", "absent.yaml", status=2).stderr
