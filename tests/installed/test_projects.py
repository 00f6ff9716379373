"""Workflows in real conda, pixi and prepared environments, and in a Jupyter kernel. This needs a network."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.flow.environments import wheels
from tests.helpers import ROOT
from tests.installed.test_installs import UV, call

needs_micromamba = pytest.mark.skipif(
    "ALIQUOT_TEST_EVERYTHING" not in os.environ and not shutil.which("micromamba"), reason="needs micromamba"
)
OTHER_PYTHON = "3.12" if sys.version_info[:2] == (3, 13) else "3.13"
FLOW = """
    import importlib.util, sys
    @task
    def look():
        return "%d.%d" % sys.version_info[:2], os.environ.get("ACTIVATED"), importlib.util.find_spec("msgspec")
    version = shell("version", "python -V")
    @workflow
    def main(conda, script=False):
        if script:
            return version.with_options(conda=conda)().result().read_text()
        return look.with_options(conda=conda)()
"""


def create(project, name, *packages):
    project.env["MAMBA_ROOT_PREFIX"] = str(project.folder / "mamba")
    call("micromamba", "create", "-y", "-n", name, "-c", "conda-forge", *packages, env=project.env)
    return project.folder / "mamba/envs" / name


@needs_micromamba
def test_conda_environments_with_other_pythons(project):
    project.write("flow.py", FLOW)
    create(project, "new", f"python={OTHER_PYTHON}")
    project.write("mamba/envs/new/etc/conda/activate.d/ours.sh", "export ACTIVATED=yes")
    assert project.result("--conda=new") == [OTHER_PYTHON, "yes", None]
    create(project, "old", "python=3.9")
    assert "needs 3.11 or newer" in project.run("--conda=old", status=2).stderr
    assert project.result("--conda=old", "--script").startswith("Python 3.9")


@needs_micromamba
def test_aliquot_runs_inside_an_activated_environment(project):
    """Conda's Python is built for an old glibc, and lacks some of the `os` module."""
    prefix = create(project, "host", f"python={OTHER_PYTHON}")
    call(UV, "pip", "install", "--python", prefix / "bin/python", "--link-mode=copy", ROOT)
    project.write("flow.py", FLOW)
    command = ["aliquot", "flow", "run", "flow.py", "--json", "--conda=", "--script"]
    report = call("micromamba", "run", "-n", "host", *command, cwd=project.folder, env=project.env)
    assert json.loads(report)["result"].startswith(f"Python {OTHER_PYTHON}")


@needs_micromamba
def test_a_pixi_project(project):
    tools = create(project, "tools", "pixi") / "bin"
    project.env |= {"PATH": f"{tools}:{project.env['PATH']}", "PIXI_CACHE_DIR": str(project.folder / "cache")}
    there = {"cwd": project.folder, "env": project.env}
    call("pixi", "init", "--channel", "conda-forge", **there)
    call("pixi", "add", f"python={OTHER_PYTHON}", **there)
    with (project.folder / "pixi.toml").open("a") as manifest:
        manifest.write('[activation.env]\nACTIVATED = "$PIXI_ENVIRONMENT_NAME"\n')
    assert project.write("flow.py", FLOW).result("--conda=pixi") == [OTHER_PYTHON, "default", None]


def test_kernels_in_src_are_prebuilt(project):
    project.env |= wheels.offline(project.folder / "index", wheels.HEAVY)
    kernels = 'kernels = ["src/study/model.py", "workflows/sweep.py"]\ncpu = "native"'
    project.write("pyproject.toml", wheels.pyproject(wheels.HEAVY, settings=kernels))
    project.write("src/study/__init__.py", "").write("src/study/factors.py", "FACTOR = 2")
    project.write("src/study/model.py", """
        from aliquot.kernels import global_index, kernel
        from .factors import FACTOR
        @kernel(signatures="float64[:]")
        def fill(x):
            x[global_index()] = FACTOR * global_index()
    """)  # fmt: skip
    project.write("workflows/sweep.py", """
        import sys, numpy
        from aliquot.flow import task, workflow
        from study.model import fill
        @task
        def filled():
            fill.launch(x := numpy.zeros(3), ndrange=3)
            return x.tolist(), "numba" in sys.modules  # which only compiling imports
        @workflow
        def main(): return filled()
        print(main())
    """)  # fmt: skip
    for factor in (2, 3):
        project.write("src/study/factors.py", f"FACTOR = {factor}")
        report = json.loads(project.flow("run", "workflows/sweep.py", "--json", timeout=900).stdout)
        assert report["result"] == [[0, factor, 2 * factor], False]


CELLS = [
    "from dataclasses import dataclass\nfrom aliquot.flow import *\n%time SCALE = 2",
    "@dataclass\nclass Box:\n    item: int",
    "@task\ndef scaled(n): return Box(n * SCALE)",
    "@workflow\ndef main(seeds=1): return [scaled(n + 1) for n in range(seeds)]",
    "assert main(seeds=2) == [Box(2), Box(4)]",
    "SCALE = 3\nassert main() == [Box(3)]",
    "@task\ndef scaled(n): return Box(-n)",
    "import asyncio\nassert await asyncio.to_thread(main) == [Box(-1)]",
    "main()",
]
RUN_NOTEBOOK = """
import json, sys, nbclient, nbformat.v4
notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, json.loads(sys.argv[1]))))
nbclient.execute(notebook, timeout=600)
print("".join(output.get("text", "") for output in notebook.cells[-1].outputs))
"""


def test_a_notebook_sees_its_cells_as_they_are_now(tmp_path):
    jupyter = tmp_path / "site-packages"
    call(UV, "pip", "install", "--python", sys.executable, "--target", jupyter, "ipykernel", "nbclient")
    variables = {
        "PYTHONPATH": str(jupyter),
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }
    assert "1 cached" in call(sys.executable, "-c", RUN_NOTEBOOK, json.dumps(CELLS), cwd=tmp_path, env=variables)
