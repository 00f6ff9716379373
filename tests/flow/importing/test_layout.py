import json
import sys
from pathlib import Path

import pytest

from aliquot.flow.importing.layout import layout_of


def tree(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("file", "text", "module", "folders"),
    [
        ("sweep.py", "", "sweep", [".", "src"]),
        ("workflows/sweep.py", "", "sweep", ["workflows", "src"]),
        ("src/study/sweep.py", "import study", "sweep", ["src/study", "src"]),
        ("src/study/flows/sweep.py", "from ..model import x", "study.flows.sweep", ["src"]),
        ("flat/inner/sweep.py", "def f():\n    from . import x", "flat.inner.sweep", [".", "src"]),
    ],
)
def test_a_file_finds_its_projects_package(tmp_path, file, text, module, folders):
    tree(tmp_path, "pyproject.toml", "src/study/__init__.py", "flat/__init__.py", file)
    layout = layout_of(tmp_path / file, text, project=None)
    assert (layout.module, layout.folders) == (module, [tmp_path / name for name in folders])


@pytest.mark.parametrize("name", ["random", "yaml"])
def test_src_hides_no_library(tmp_path, name):
    tree(tmp_path, f"src/{name}.py")
    layout = layout_of(tmp_path / "sweep.py", "", project=None)
    assert (layout.folders, f"the installed {name}" in layout.notice) == ([tmp_path], True)


@pytest.mark.parametrize(("installed", "wins"), [("study/__init__.py", True), ("study/fast.so", False)])
def test_src_takes_the_place_of_its_installed_copy_unless_that_was_compiled(tmp_path, monkeypatch, installed, wins):
    site = tmp_path / "site-packages"
    tree(tmp_path, "src/study/__init__.py")
    tree(site, "study/__init__.py", installed, "study-1.dist-info/METADATA")
    (site / "study-1.dist-info/RECORD").write_text(f"{installed},,\n")
    (site / "study-1.dist-info/direct_url.json").write_text(json.dumps({"url": tmp_path.as_uri()}))
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    assert (tmp_path / "src" in layout_of(tmp_path / "sweep.py", "", project=None).folders) == wins


def test_the_package_is_imported_by_tasks_and_their_children_and_its_code_counts(project):
    project.write("pyproject.toml", "").write("src/study/__init__.py", "")
    project.write("src/study/model.py", "def answer(): return 1")
    project.write("src/study/sweep.py", """
        import subprocess
        from aliquot.flow import task, workflow
        from .model import answer
        @task(setup="export PYTHONPATH=/from/setup")
        def ask():
            script = "import os, study.model; print(study.model.answer(), os.environ['PYTHONPATH'].split(':')[-1])"
            return answer(), subprocess.check_output(["python", "-c", script], text=True).split()
        @workflow
        def main(): return ask()
    """)  # fmt: skip
    project.env.pop("PYTHONPATH", None)

    def result():
        return json.loads(project.flow("run", Path("src/study/sweep.py"), "--json").stdout)["result"]

    assert result() == [1, ["1", "/from/setup"]]
    project.edit("src/study/model.py", "1", "20")
    assert result() == [20, ["20", "/from/setup"]]
