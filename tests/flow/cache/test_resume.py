"""An edit reruns exactly what depends on it."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.flow.project import Project

pytestmark = pytest.mark.slow

FLOW = """
import json
from lib import maths
from lib.maths import halve as smaller
SETTINGS = json.loads(Path("settings.json").read_text())
n = 99

@task(cpus=1)
def source(n):
    '''Gives a number.'''
    return maths.double(n) + SETTINGS["offset"]

@task
def lazy():
    from lib.late import Late
    return Late().value()

@task(outputs="out/*.txt")
def write(value, data):
    Path("out").mkdir()
    Path("out/a.txt").write_text(f"{smaller(value)} {len(list(data.rglob('*')))}")

show = shell("show", 'cat "${files[@]}" > all', outputs="all")

@workflow
def main(size=2):
    return show(files=write(source(size), data=Path("data"))), lazy()
"""
MATHS = (
    "FACTOR = 2\ndef _times(n): return n * FACTOR\ndef double(n): return _times(n)\ndef halve(n): "
    "return n / 2\ndef spare(): return 0\n"
)
LATE = "from . import maths\nclass Late:\n    def value(self): return 5\ndef other(): return maths.spare()\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("resume")).write("flow.py", FLOW).write("lib/maths.py", MATHS)
    project.write("lib/late.py", LATE).write("settings.json", '{"offset": 0}').write("data/deep/x", "one")
    project.write("aliquot.toml", '[profiles.big]\nmemory = "1Gi"')
    assert project.submitted() == ["lazy", "show", "source", "write"]
    return project.folder


@pytest.fixture
def project(finished, tmp_path):
    """A copy, so each test also shows that a project can be moved."""
    with closing(
        Project(shutil.copytree(finished, tmp_path / "a b'c", symlinks=True, copy_function=shutil.copy))
    ) as copy:
        yield copy


@pytest.mark.parametrize(
    ("file", "old", "new", "rerun"),
    [
        ("flow.py", "cat ", "cat -- ", "show"),
        ("lib/maths.py", "n / 2", "n * 0.5", "show write"),
        ("lib/maths.py", "FACTOR = 2", "FACTOR = 3", "show source write"),
        ("settings.json", "0", "1", "show source write"),
        ("lib/late.py", "5", "6", "lazy"),
        ("data/deep/x", "one", "two", "show write"),
    ],
)
def test_an_edit_reruns_what_depends_on_it(project, file, old, new, rerun):
    project.edit(file, old, new)
    assert project.submitted() == rerun.split()


def test_resources_profiles_comments_and_other_code_rerun_nothing(project):
    project.edit("flow.py", "cpus=1", "cpus=2, time='1h', labels='gpu', retries=3")
    project.edit("flow.py", "Gives a number.'''", "Gives one.'''  # More.")
    project.edit("flow.py", "n = 99", "n = 100\n\n\ndef unrelated(): pass")
    project.edit("lib/maths.py", "return 0", "return 1")
    (project.folder / "data/deep/x").touch()
    assert project.submitted("--profile", "big", "--size", "2") == []
    path, late = project.result()
    assert (Path(path).read_text(), late, path.startswith(str(project.folder))) == ("2.0 2", 5, True)


def test_a_missing_output_reruns_and_clean_keeps_only_what_is_used(project):
    next(project.folder.glob("flow-work/*/*/out/a.txt")).unlink()
    assert project.submitted() == ["show", "write"]
    listed = project.flow("clean", "--dry-run").stdout.splitlines()[:-1]
    assert len([path for path in listed if (project.folder / path / ".exitcode").exists()]) == 2
    project.flow("clean")
    assert (len(list(project.folder.glob("flow-work/??/*"))), project.submitted()) == (4, [])
    project.write("packages/extra-1.0.dist-info/METADATA", "").env["PYTHONPATH"] = "packages"
    assert project.submitted() == []
    project.flow("clean", "--all")
    assert [*project.folder.glob("flow-work/??/*"), *project.folder.glob("flow-work/[cs]*/*")] == []


def test_a_task_run_again_by_hand_keeps_its_own_code_and_reruns_those_that_follow(project):
    project.write("settings.json", '{"offset": 1}').run()
    folder = project.flow("log", "source", "--path").stdout.strip()
    project.edit("lib/maths.py", "FACTOR = 2", "FACTOR = 1 / 0")
    assert subprocess.run(["bash", ".command.run"], cwd=folder).returncode == 0
    project.edit("lib/maths.py", "FACTOR = 1 / 0", "FACTOR = 2")
    assert project.submitted() == ["show", "write"]


def test_a_slice_comes_from_the_ledger_and_a_simulated_result_stays_with_the_simulator(tmp_path, lab):
    project = Project(tmp_path).write("flow.py", """
        @task(labels="gpu", gpu_memory="8Gi")
        def on_gpu():
            from aliquot.drivers.nvidia import cuda
            if os.environ["CUDA_VISIBLE_DEVICES"]:
                return cuda.Context(cuda.devices()[0]).memory_bytes()[1] >> 30
        @task
        def plain(): return os.environ["CUDA_VISIBLE_DEVICES"]
        main = workflow(lambda: [on_gpu(), plain()])
    """)  # fmt: skip
    simulated = Project(tmp_path, lab.env)
    assert (simulated.result(), simulated.submitted()) == ([8, ""], [])
    result = project.run()
    assert "Submitted process > on_gpu" in result.stdout
    assert "Cached process > plain" in result.stdout
    assert result.stderr == "aliquot: there is no GPU here, so on_gpu runs on the CPU.\n"


def test_defaults_class_attributes_seeds_and_named_files_count_too(tmp_path):
    project = Project(tmp_path).write("a", "1").write("b", "1").write("flow.py", """
        import random as chance
        from random import random
        chance.seed(1)
        class Config:
            rate = Path("b").read_text()
        @task
        def read(data=Path("a")): Path("copy").write_text(data.read_text())
        @task
        def rate(): return Config.rate, random()
        main = workflow(lambda: (read().file("copy"), rate()))
    """)  # fmt: skip
    Path(project.result()[0]).unlink()
    assert project.submitted() == ["read"]
    assert project.write("a", "2").write("b", "2").submitted() == ["rate", "read"]
    project.edit("flow.py", "seed(1)", "seed(2)")
    assert "rate" in project.submitted()
