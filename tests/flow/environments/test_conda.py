"""An environment laid out as conda does it. tests/installed has real ones, which need a network."""

import json
import sys
import venv

import pytest

from aliquot.flow.environments.conda import Conda
from aliquot.flow.environments.conda_places import find_environment
from aliquot.support.errors import InputError


def make_environment(prefix, *packages):
    (prefix / "conda-meta").mkdir(parents=True)
    for package in packages:
        (prefix / f"conda-meta/{package}.json").write_text("{}")
    return prefix


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CONDA_EXE", "CONDA_ROOT", "CONDA_DEFAULT_ENV", "CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "mamba"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def places(tmp_path):
    for name in ("mamba/envs/torch", "elsewhere/jax", "px/.pixi/envs/default", "px/.pixi/envs/gpu"):
        make_environment(tmp_path / name)
    (tmp_path / "px/pixi.toml").write_text("[environments]\ngpu = []\ndocs = []")
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path}/removed/jax\n{tmp_path}/elsewhere/jax\n")


@pytest.mark.parametrize(
    ("written", "prefix"),
    [
        ("torch", "mamba/envs/torch"),
        ("jax", "elsewhere/jax"),
        ("~/elsewhere/jax", "elsewhere/jax"),
        ("pixi", "px/.pixi/envs/default"),
        ("pixi:gpu", "px/.pixi/envs/gpu"),
        ("../pixi.toml:gpu", "px/.pixi/envs/gpu"),
        ("px/.pixi/envs/gpu", "px/.pixi/envs/gpu"),
    ],
)
def test_an_environment_is_found(places, tmp_path, written, prefix):
    manifest = tmp_path / "px/pixi.toml" if prefix.startswith("px") else None
    assert find_environment(written, tmp_path / "px/workflows") == (tmp_path / prefix, manifest)


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("troch", "Did you mean torch?"),
        ("./absent", "no conda environment"),
        ("environment.yml", "Create the environment"),
        ("pixi:docs", "Run pixi install -e docs"),
        ("pixi:gpus", "Did you mean gpu?"),
    ],
)
def test_a_missing_one_is_explained(places, tmp_path, written, says):
    with pytest.raises(InputError, match=says):
        find_environment(written, tmp_path / "px")


@pytest.mark.parametrize(
    ("package", "says"), [("python-3.9.2-h0_0", "Python 3.9.2"), ("python_abi-3.12-0", "no Python")]
)
def test_a_python_task_needs_a_new_enough_python(tmp_path, package, says):
    make_environment(tmp_path / "old", package)
    with pytest.raises(InputError, match=f"has {says}, and a Python task needs 3.11"):
        Conda("old", tmp_path, tmp_path).check_python()


def test_tasks_run_in_it_activated_with_none_of_the_drivers_packages(project):
    prefix = project.folder / "my env"
    venv.create(prefix, symlinks=True)
    make_environment(prefix, "python-3.11.0-h0_0")
    project.write("my env/etc/conda/activate.d/tool.sh", 'export TOOL="$NEVER_SET$CONDA_PREFIX"; false')
    project.write("my env/conda-meta/state", '{"env_vars": {"MODE": "a b", "OWN": "conda"}}')
    project.write("aliquot.toml", "[profiles.local]\nconda = 'my env'\nenv.OWN = 'task'")
    project.write("flow.py", r"""
        import importlib.util, sys
        @task(outputs="a.csv")
        def look():
            Path("a.csv").write_text("a\n1\n")
            return sys.prefix, importlib.util.find_spec("msgspec")
        say = shell("say", 'echo "$TOOL|$MODE|$OWN|$(command -v python)"')
        @workflow
        def main():
            deliver(combine_csvs([look()]))
            return look(), say().result().read_text()
    """)  # fmt: skip
    project.env["PYTHONPATH"] = next(entry for entry in sys.path if entry.endswith("site-packages"))
    assert project.result() == [[str(prefix), None], f"{prefix}|a b|task|{prefix}/bin/python\n"]
    delivered = project.folder / "deliverables/flow"
    (listed,) = [name for name in json.loads((delivered / "provenance.json").read_text())["files"] if "conda" in name]
    assert "python=3.11.0=h0_0" in (delivered / listed).read_text()
