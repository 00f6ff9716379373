import json
import re
import sys

import pytest

from aliquot.config.project import Project, parse_project
from aliquot.drivers.nvidia.toolkit import GpuInfo, Toolkit, advise
from aliquot.support.errors import InputError
from tests.helpers import ALIQUOT, ROOT, aliquot

PACKAGES = dict.fromkeys(("numba", "numba-cuda", "cupy-cuda12x"), "1")
V100 = GpuInfo(0, "V100", "sm_70", 1, 1)


@pytest.mark.parametrize(
    ("changes", "project", "says"),
    [
        ({}, Project("12.9", ("sm_70",)), []),
        ({}, Project("12.5"), ["12.5 is pinned"]),
        ({}, Project(gpus=("sm_80",)), ["prebuilt for sm_70"]),
        ({"packages": {}}, Project(), ["kernels extra", "CuPy and numba-cuda"]),
        ({"packages": PACKAGES | {"cupy": "1"}}, Project(), ["overwrite each other"]),
        ({"runtime": "13.0.1"}, Project(), ["cupy-cuda13x", "580 or newer", "doesn't support sm_70"]),
        ({"devices": [], "cuda_driver": None}, Project(), ["login node"]),
    ],
)
def test_each_mismatch_has_its_advice(changes, project, says):
    found = Toolkit(**{"runtime": "12.9.79", "cuda_driver": "12.6", "packages": PACKAGES, "devices": [V100]} | changes)
    assert [words in line for words, line in zip(says, advise(found, project), strict=True)] == [True] * len(says)


def test_in_a_slice_it_shows_the_slice_and_the_projects_pin(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.aliquot]\ncuda = "12.5"')
    command = ("sim", "--devices", "1xV100-32GB", "--", ALIQUOT, "run", "--memory", "8Gi", "--", ALIQUOT, "info")
    found = json.loads(aliquot(*command, "--json", cwd=tmp_path).stdout)
    assert (found["pinned_cuda"], found["cuda_driver"], found["toolchain"].keys()) == (
        "12.5",
        "13.0",
        {"Python", "LLVM"},
    )
    assert re.search(r"\(simulated\) \(sm_70, 7\.\d+ of 8\.000 GiB free\)", aliquot(*command).stdout)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[tool.aliquot]\ncuda = 12.5", "in quotes"),
        ("[tool.aliquot]\ngpu = []", "unknown key gpu"),
        ("[tool.aliquot]\ngpus = ['V100']", "sm_70 for a V100"),
        ("[tool.aliquot\n", "line 1"),
        ("a = " + "[" * 5000, "nested"),
        ("a." * 200_000 + "b = 1", "nested"),
    ],
    ids=range(6),
)
def test_bad_settings_are_explained(text, says):
    with pytest.raises(InputError, match=f"^pyproject.toml: .*{says}"):
        parse_project("pyproject.toml", text.encode())


def test_a_simulated_gpu_gives_no_results_and_the_pages_example_says_so():
    script = "from aliquot.kernels import *; x = zeros(3, backend='cuda:1'); print(backend_of(x)); to_host(x)"
    result = aliquot(
        "sim", "--devices", "2xA100-80GB", "--", "sh", "-c", '"$@" 2>&1', "-", sys.executable, "-c", script, status=1
    )
    assert "cuda:1\n" in result.stdout
    assert "executes nothing, so its arrays hold no results" in result.stdout
    result = aliquot("sim", "--", sys.executable, ROOT / "examples/kernels/matrix_product.py", 200)
    assert (result.stdout.count("GFLOP/s"), "so the CPU is used" in result.stderr) == (2, True)
