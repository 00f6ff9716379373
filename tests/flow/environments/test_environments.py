"""Python environments, through real uv and a folder of wheels."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from aliquot.flow.environments import find_project, interpreters, locking, store
from aliquot.flow.environments.python import prepare_python
from aliquot.support.errors import AliquotError
from tests.flow.environments import wheels
from tests.helpers import ALIQUOT, aliquot, eventually

pytestmark = pytest.mark.slow

# A build backend that needs nothing from an index. It stalls while the file $GATE exists.
BACKEND = """
import os, time, zipfile
def build_wheel(folder, *_, **__):
    while os.path.exists(gate := os.environ.get("GATE", "")):
        open(gate + ".reached", "w").close()
        time.sleep(0.05)
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        wheel.write("mine.py")
        wheel.writestr("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n")
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    return "mine-1-py3-none-any.whl"
"""
LOCAL = """
[project]
name = "mine"
version = "1"
dependencies = ["aliquot"]
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""


@pytest.fixture(scope="module", autouse=True)
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in wheels.offline(folder, wheels.HEAVY + wheels.KERNELS).items():
            patch.setenv(name, value)
        patch.delenv("ALIQUOT_STORE", raising=False)
        wheels.make_wheel(folder / "wheels", "tiny", "1")
        wheels.make_wheel(folder / "wheels", "aliquot", "99")  # a stranger's
        yield folder / "wheels"


def make_project(folder, **options):
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(wheels.pyproject(**options))
    return folder


def with_local_package(folder):
    make_project(folder, dependencies=["mine"])
    with (folder / "pyproject.toml").open("a") as file:
        file.write('[tool.uv.sources]\nmine = { path = "mine", editable = true }\n')
    (folder / "mine").mkdir()
    for name, text in {"pyproject.toml": LOCAL, "backend.py": BACKEND, "mine.py": "ANSWER = 1"}.items():
        (folder / "mine" / name).write_text(text)
    return folder


def prepare(project, **options):
    """The environment, and the steps that had to run."""
    ran = []
    return prepare_python(project, lambda step, _, cached: cached or ran.append(step), **options), ran


def skipping_bytecode(*_):
    pass


def python(environment, script):
    return subprocess.check_output([*environment.command, "-c", script], text=True).strip()


def entries(project):
    return json.loads(aliquot("env", "list", "--json", cwd=project).stdout)["entries"]


@pytest.fixture(scope="module")
def ready(tmp_path_factory, index):
    project = make_project(tmp_path_factory.mktemp("a project's $name"), dependencies=["tiny", "aliquot"])
    path = project / "pyproject.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    environment, ran = prepare(project)
    assert ran == ["lock", "instantiate", "precompile"]
    return project, environment


def test_an_environment_is_read_only_and_has_bytecode_and_this_aliquot(ready):
    project, environment = ready
    root = Path(environment.command[0]).parents[1]
    assert not [path for path in (root, *root.rglob("*")) if not path.is_symlink() and path.stat().st_mode & 0o222]
    for module in ("tiny", "aliquot.cli.main"):
        cached = Path(python(environment, f"import {module}; print({module}.__cached__)"))
        assert cached.is_relative_to(root)
        assert cached.read_bytes()[4] == 0b01  # by hash, and unchecked
    assert subprocess.check_output([root / "bin/aliquot", "--version"], text=True) == aliquot("--version").stdout
    assert environment.locks == (project / locking.LOCK,)
    assert 'name = "aliquot"' not in environment.locks[0].read_text()


def test_when_all_is_ready_no_program_runs_and_its_own_python_agrees(ready, monkeypatch):
    project, environment = ready
    again = subprocess.check_output([*environment.command, "-m", "aliquot", "env", "prepare", "--json"], cwd=project)
    assert json.loads(again)["python"]["command"] == list(environment.command)
    (project / "workflow.py").write_text("print('edited')")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert prepare(project) == (environment, [])


def test_a_checkout_elsewhere_keeps_the_lock_and_the_identity(ready, index, tmp_path, monkeypatch):
    project, environment = ready
    wheels.make_wheel(index, "tiny", "2")
    copy = make_project(
        tmp_path / "copy", dependencies=["tiny", "aliquot"], settings='store = "$PLACE/s"\ncpu = "native"'
    )
    lock = environment.locks[0].read_text()
    (copy / locking.LOCK).write_text(lock.replace(os.path.relpath(index, project), str(index)), newline="\r\n")
    monkeypatch.setenv("PLACE", str(tmp_path))
    moved, ran = prepare(copy, elsewhere=skipping_bytecode)
    assert (moved.identity, ran) == (environment.identity, ["instantiate", "precompile"])
    assert moved.command[0].startswith(f"{tmp_path}/s/")

    make_project(copy, dependencies=["tiny", "click"])
    assert python(prepare(copy, elsewhere=skipping_bytecode)[0], "import tiny; print(tiny.VERSION)") == "1"
    upgraded, _ = prepare(copy, elsewhere=skipping_bytecode, upgrade=True)
    assert python(upgraded, "import tiny; print(tiny.VERSION)") == "2"
    assert upgraded.identity != environment.identity


def test_other_programs_can_use_an_environment(ready):
    project, environment = ready
    script = "import sys, tiny; print(sys.executable); sys.exit(7)"
    result = aliquot("env", "run", "--", "python", "-c", script, cwd=project, status=7)
    assert (result.stdout, result.stderr) == (environment.command[0] + "\n", "")
    assert "can't be run" in aliquot("env", "run", "no-such-program", cwd=project, status=2).stderr
    aliquot("env", "prepare", "--activate", "activate.sh", cwd=project)
    for shell in ("sh", "bash"):
        found = subprocess.check_output([shell, "-euc", ". ./activate.sh; command -v python"], cwd=project, text=True)
        assert found == environment.command[0] + "\n"


def test_a_call_from_python_runs_in_the_projects_environment(ready):
    project, environment = ready
    (project / "script.py").write_text(
        "import sys\nfrom aliquot.flow import task, workflow\n"
        "@task\ndef where():\n    import tiny\n    return sys.executable\n"
        "@workflow\ndef main(): return where()\nprint(main())"
    )
    assert (
        subprocess.check_output([sys.executable, "script.py"], cwd=project, text=True) == environment.command[0] + "\n"
    )


def test_a_killed_prepare_leaves_nothing_in_use_and_concurrent_ones_share_the_work(tmp_path):
    project, gate = with_local_package(tmp_path / "p"), tmp_path / "gate"

    def start(log):
        with (tmp_path / log).open("w") as stderr:
            command, variables = [ALIQUOT, "env", "prepare"], os.environ | {"GATE": str(gate)}
            pipe = subprocess.PIPE
            return subprocess.Popen(command, cwd=project, env=variables, stdout=pipe, stderr=stderr, process_group=0)

    gate.touch()
    with start("killed") as killed:
        eventually((reached := tmp_path / "gate.reached").exists)
        os.killpg(killed.pid, signal.SIGKILL)
    assert [entry["ready"] for entry in entries(project)] == [False]

    reached.unlink()
    with start("first") as first:
        try:
            eventually(reached.exists)
            second = start("second")
            eventually(lambda: "waiting for another" in (tmp_path / "second").read_text())
            assert "Nothing to remove" in aliquot("env", "clean", "--keep-days=0", cwd=project).stdout
        finally:
            gate.unlink()
        assert first.communicate()[0] == second.communicate()[0]
    assert (first.returncode, second.returncode) == (0, 0)
    assert "Running" not in (tmp_path / "second").read_text()
    assert not list(project.glob(".aliquot/store/python/*.at-*"))
    assert python(prepare(project)[0], "import mine; print(mine.ANSWER)") == "1"


def test_a_failed_job_leaves_nothing_behind(tmp_path):
    def failing(name, command, variables):
        raise AliquotError("the job was cancelled")

    with pytest.raises(AliquotError, match="cancelled"):
        prepare(make_project(tmp_path), elsewhere=failing)
    assert entries(tmp_path) == []


def test_a_local_package_is_copied_and_clean_spares_what_is_used(tmp_path):
    project = with_local_package(tmp_path / "p")
    old, _ = prepare(project, elsewhere=skipping_bytecode)
    (project / "mine/mine.py").write_text("ANSWER = 2")
    new, ran = prepare(project, elsewhere=skipping_bytecode)
    assert "lock" not in ran
    assert new.identity != old.identity
    assert [python(one, "import mine; print(mine.ANSWER)") for one in (old, new)] == ["1", "2"]

    def clean(*options):
        found = json.loads(aliquot("env", "clean", "--json", *options, cwd=project).stdout)
        return [f"{entry['path']}/bin/python" for entry in found["entries"]]

    assert clean("--keep-days=0") == []  # This process asked for both, as a workflow's driver does.
    while store.held:
        os.close(store.held.popitem()[1])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*old.command, "-uc", "import sys; print(); sys.stdin.read()"], **pipes) as job:
        job.stdout.readline()
        assert clean("--keep-days=0") == []
    assert clean() == []  # A job in the queue may want it.
    (stranger := project / ".aliquot/store/python/notes").mkdir()
    assert clean("--keep-days=0", "--dry-run") == clean("--keep-days=0") == [old.command[0]]
    assert [os.path.exists(path) for path in (old.command[0], new.command[0], stranger)] == [False, True, True]


def test_adding_a_package_prepares_it_or_changes_nothing(tmp_path):
    project = with_local_package(tmp_path)
    before = (make_project(project) / "pyproject.toml").read_bytes()
    assert "absent" in aliquot("env", "add", "absent", cwd=project, status=1).stderr
    assert "has Aliquot already" in aliquot("env", "add", "aliquot[cuda]", cwd=project, status=2).stderr
    assert (project / "pyproject.toml").read_bytes() == before
    assert not list(project.glob("pylock*"))
    aliquot("env", "add", "tiny==1", ".", cwd=project / "mine")
    environment, ran = prepare(project)
    assert (python(environment, "import mine, tiny; print(mine.ANSWER, tiny.VERSION)"), ran) == ("1 1", [])
    assert str(project) not in (project / "pyproject.toml").read_text()


def test_the_cuda_pin_chooses_the_toolkit_and_info_shows_it(index, tmp_path):
    for version in ("12.6.3", "12.9.1"):
        wheels.make_wheel(index, "cuda_toolkit", version)
    wheels.make_wheel(index, "cupy_cuda12x", "14", ["cuda-toolkit==12.*"])
    wheels.make_wheel(index, "numba_cuda", "0.30")
    environment, _ = prepare(make_project(tmp_path, settings='cuda = "12.6"'), elsewhere=skipping_bytecode)
    assert python(environment, "import cuda_toolkit, cupy_cuda12x; print(cuda_toolkit.VERSION)") == "12.6.3"
    info = subprocess.check_output([*environment.command, "-m", "aliquot", "info", "--json"], cwd="/")
    assert json.loads(info)["pinned_cuda"] == "12.6"


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ("python = 3.12", "in quotes"),
        ('python = "3.6"', "from 3.11 on"),
        ('python = "/no/python"', "is no program"),
        ('store = "$NOT_SET/store"', "$NOT_SET, which is not set"),
        ('kernels = ["k.py"]\ngpus = ["sm_80"]', "needs a CUDA version"),
    ],
)
def test_bad_settings_are_explained(tmp_path, settings, says):
    assert says in aliquot("env", "prepare", cwd=make_project(tmp_path, settings=settings), status=2).stderr


def test_a_missing_project_a_damaged_lock_and_a_bad_store_are_explained(tmp_path):
    assert "flow init" in aliquot("env", "prepare", cwd=tmp_path, status=2).stderr
    (make_project(tmp_path) / locking.LOCK).write_text("<<<<<<< HEAD\n")
    assert "is damaged" in aliquot("env", "prepare", cwd=tmp_path, status=2).stderr
    (tmp_path / locking.LOCK).unlink()
    variables = os.environ | {"ALIQUOT_STORE": str(tmp_path / "pyproject.toml")}
    assert "ALIQUOT_STORE" in aliquot("env", "prepare", cwd=tmp_path, env=variables, status=1).stderr


def test_the_nearest_project_with_our_table_is_found(tmp_path):
    project = with_local_package(tmp_path / "p")
    assert (find_project(project / "mine"), find_project(tmp_path)) == (project, None)


def test_an_interpreter_is_shared_if_its_nearest_mount_is():
    mounts = "/dev/a / ext4 rw\nh:/x /my\\040scratch nfs4 rw\n/dev/b /my\\040scratch/ssd xfs rw\n"
    paths = ("/usr/bin/python3", "/my scratch/python", "/my scratch/ssd/python", "/my scratchy")
    assert [interpreters.is_shared(Path(path), mounts) for path in paths] == [False, True, False, False]


def test_a_pinned_python_comes_from_the_store_or_from_its_path(tmp_path):
    for version in ("3.98.1", "3.99.2"):
        path = tmp_path / f"interpreters/cpython-{version}-linux-{os.uname().machine}-gnu/bin/python3"
        path.parent.mkdir(parents=True)
        shutil.copy("/bin/true", path)
    assert interpreters.choose(tmp_path, "3.99", tmp_path, print) == (path, (3, 99, 2))
    assert interpreters.choose(tmp_path, sys.executable, tmp_path, print) == interpreters.choose(
        tmp_path, None, tmp_path, print
    )
