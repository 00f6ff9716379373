import json
import os
import shutil
import subprocess
import sys

import pytest

from aliquot.kernels import cpus
from aliquot.kernels.on_gpu import grids, loadable
from tests.helpers import aliquot

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
import numpy as np
from aliquot.kernels import kernel, global_index
import helpers
@kernel(signatures="float64[:]")
def fill(y):
    y[global_index()] = helpers.outer(global_index())
if __name__ == "__main__":
    started = []
    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
    fill.launch(y := np.zeros(3), ndrange=3)
    print(y[2], "compiled" if started or "numba" in sys.modules else "loaded")
"""
HELPERS = "SCALE = 10\ndef inner(i): return i * SCALE\ndef outer(i): return inner(i) + 1\ndef unused(): return 1\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "pyproject.toml").write_bytes(b'\xef\xbb\xbf[tool.aliquot]\r\n\tkernels = ["program.py"]\r\n')
    for compiled in (True, False):
        (row,) = json.loads(aliquot("kernels", "build", "--out", "prebuilt", "--json", cwd=folder).stdout)["kernels"]
        assert row == {"kernel": "fill", "signature": "float64[:]", "target": cpus.PORTABLE, "compiled": compiled}
    return folder


@pytest.fixture
def moved(built, tmp_path):
    return shutil.copytree(built, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("__pycache__"))


def run(folder, own_cache="/proc/none"):
    env = {"ALIQUOT_KERNEL_PATH": "prebuilt", "ALIQUOT_KERNEL_CACHE": str(own_cache), "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run([sys.executable, "program.py"], cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip(), result.stderr


def test_a_moved_cache_compiles_nothing_and_is_not_written(moved):
    (moved / "helpers.py").write_text("# A comment.\n" + HELPERS.replace("return 1", "return 2"))
    before = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    assert run(moved) == ("21.0 loaded", "")
    assert {path: path.stat().st_mtime_ns for path in moved.rglob("*")} == before


@pytest.mark.parametrize(
    ("old", "new", "answer"), [("SCALE = 10", "SCALE = 20", 41.0), ("i * SCALE", "i + SCALE", 13.0)]
)
def test_an_edit_two_calls_away_is_compiled_once_and_said(moved, tmp_path, old, new, answer):
    (moved / "helpers.py").write_text(HELPERS.replace(old, new))
    said = "aliquot: fill(float64[:]) has no prebuilt code for this CPU, so it is compiled now.\n"
    assert [run(moved, tmp_path / "own") for _ in "12"] == [(f"{answer} compiled", said), (f"{answer} loaded", "")]


def test_damaged_code_and_code_for_another_cpu_are_not_loaded(moved):
    (path,) = moved.glob("prebuilt/*/*")
    path.with_name("future-cpu").write_bytes(path.read_bytes())
    os.truncate(path, path.stat().st_size - 1)
    answer, said = run(moved)
    assert answer == "21.0 compiled"
    assert "can't be kept in /proc/none" in said


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--gpu", "a100"], "sm_80 for an A100"),
        (["--cpu", "haswell"], "no CPU level"),
        (["helpers.py"], "no kernel has a signature"),
        (["missing.py"], "no Python file"),
        (["no_such_module"], "ModuleNotFoundError"),
    ],
)
def test_a_bad_build_is_explained(built, arguments, says):
    assert says in aliquot("kernels", "build", *arguments, cwd=built, status=2).stderr


def test_a_gpu_takes_the_nearest_code_that_it_and_its_driver_can_run():
    targets = ["sm_70.cuda12", "sm_80.cuda12", "sm_86.cuda13", "sm_89.cuda12", "compute_80.cuda12", "x86-64-v3"]
    assert loadable(86, 13, targets) == ["sm_86.cuda13", "sm_80.cuda12", "compute_80.cuda12"]
    assert loadable(86, 12, targets)[0] == "sm_80.cuda12"
    assert (loadable(90, 12, targets), loadable(61, 12, targets)) == (["compute_80.cuda12"], [])


def test_a_range_with_too_many_rows_for_one_launch_takes_several():
    assert list(grids((8 * 65535 + 9, 33), (8, 32))) == [((0, 0), (65535, 2)), ((65535, 0), (2, 2))]
