"""Prepared environments in Slurm jobs that have no network, an empty home and a read-only store."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from aliquot.flow.environments import store
from aliquot.flow.environments.julia import prepare_julia
from aliquot.flow.environments.python import prepare_python
from aliquot.support.errors import InputError
from tests.flow.environments import wheels
from tests.helpers import aliquot, eventually

KERNEL = """
from aliquot.kernels import global_index, kernel
from factors import FACTOR

@kernel(signatures="float64[:]")
def fill(x):
    x[global_index()] = FACTOR * global_index()
"""
TASK = """
import json, sys
compiled = []
sys.addaudithook(lambda event, args: event in ("compile", "subprocess.Popen") and compiled.append(str(args[1])))
import numpy, model
model.fill.launch(x := numpy.zeros(4), ndrange=4)
print(json.dumps([x.tolist(), [name for name in compiled if sys.prefix in name], "numba" in sys.modules]))
"""
UUIDS = {"Mine": "11111111-1111-4111-8111-111111111111", "CUDA_Runtime_jll": "22222222-2222-4222-8222-222222222222"}


@pytest.fixture
def cut_off(slurm, tmp_path):
    """Runs a command as such a job, and returns all that it printed."""

    def run(command, variables, *, writable=False):
        home = tmp_path / "home"
        home.mkdir(exist_ok=True)
        # Root ignores permissions, but not a mount's.
        mount = "true" if writable else f"mount --bind -o ro {tmp_path}/store {tmp_path}/store"
        bare = ["env", "-i", "PATH=/usr/bin:/bin", f"HOME={home}", *(f"{k}={v}" for k, v in variables.items())]
        inside = f"{mount} && cd {tmp_path} && {shlex.join([*bare, *command])}"
        job = slurm.submit(f"exec unshare -nm sh -c {shlex.quote(inside)}", "--mem=2000")
        eventually(lambda: slurm.state(job) in ("COMPLETED", "FAILED"), timeout_s=300)
        assert slurm.state(job) == "COMPLETED", slurm.output(job)
        assert not list(home.iterdir())
        return slurm.output(job)

    return run


class Steps(list):
    def __call__(self, step, digest, cached):
        if not cached:
            self.append(step)


def test_a_kernel_runs_with_no_download_and_no_compilation(cut_off, tmp_path, monkeypatch):
    for name, value in wheels.offline(tmp_path / "index", wheels.HEAVY).items():
        monkeypatch.setenv(name, value)
    settings = 'store = "store"\nkernels = ["model.py"]\ncpu = "{}"'
    level = "x86-64-v2" if os.uname().machine == "x86_64" else "armv8-a"
    (tmp_path / "pyproject.toml").write_text(wheels.pyproject(wheels.HEAVY, settings=settings.format(level)))
    (tmp_path / "model.py").write_text(KERNEL)
    (tmp_path / "factors.py").write_text("FACTOR = 2")
    jobs = []

    def elsewhere(name, command, variables):
        jobs.append(name)
        cut_off(command, variables, writable=True)

    first = prepare_python(tmp_path, Steps(), elsewhere)
    assert jobs == ["precompile", "kernels"]
    assert json.loads(cut_off([*first.command, "-Bc", TASK], first.variables)) == [[0, 2, 4, 6], [], False]

    (tmp_path / "unrelated.py").write_text("")
    ran = Steps()
    assert (prepare_python(tmp_path, ran), ran) == (first, [])
    (tmp_path / "factors.py").write_text("FACTOR = 3")
    second = prepare_python(tmp_path, ran)
    assert (second.identity, second.command, ran) == (first.identity, first.command, ["kernels"])
    assert json.loads(cut_off([*second.command, "-Bc", TASK], second.variables)) == [[0, 3, 6, 9], [], False]

    (tmp_path / "factors.py").write_text("FACTOR = missing")
    with pytest.raises(InputError, match=r"factors\.py:1: NameError"):
        prepare_python(tmp_path, ran)


def julia_package(folder, name, body, more=""):
    (folder / name / "src").mkdir(parents=True, exist_ok=True)
    (folder / name / "Project.toml").write_text(f'name = "{name}"\nuuid = "{UUIDS[name]}"\nversion = "1.0.0"\n{more}')
    (folder / name / f"src/{name}.jl").write_text(f"module {name}\n{body}\nend\n")


def test_a_julia_task_uses_a_local_package_with_no_download_and_no_compilation(cut_off, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.aliquot]\nstore = "store"\n')
    random = '[deps]\nRandom = "9a3f8284-a2c9-5f02-9a11-845980a1fd5c"\n'
    body = 'using Random\nconst HERE = @__DIR__\nanswer() = read(joinpath(HERE, "answer.txt"), String)'
    julia_package(tmp_path, "Mine", body, random)
    (tmp_path / "Mine/src/answer.txt").write_text("first")
    aliquot("env", "add", "--julia", "./Mine", cwd=tmp_path)
    ran = Steps()
    first = prepare_julia(tmp_path / "julia_env", tmp_path, ran)
    assert (ran, [path.name for path in first.locks]) == ([], ["Project.toml", "Manifest.toml"])

    (tmp_path / "Mine/src/answer.txt").write_text("second")
    second = prepare_julia(
        tmp_path / "julia_env", tmp_path, ran, lambda _, command, variables: cut_off(command, variables, writable=True)
    )
    assert second.identity != first.identity
    shutil.rmtree(tmp_path / "Mine")
    for environment, answer in ((first, "first"), (second, "second")):
        # Strict, it fails where it would otherwise compile.
        options = ["--compiled-modules=strict", "-e", "using Mine; print(Mine.answer())"]
        assert cut_off([*environment.command, *options], environment.variables) == answer

    while store.held:
        os.close(store.held.popitem()[1])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*first.command, "-e", "println(); read(stdin)"], env=first.variables, **pipes) as job:
        job.stdout.readline()
        assert "Nothing to remove" in aliquot("env", "clean", "--keep-days=0", cwd=tmp_path).stdout
    aliquot("env", "clean", "--keep-days=0", cwd=tmp_path)
    assert [Path(one.variables["JULIA_PROJECT"]).exists() for one in (first, second)] == [False, True]


def test_the_cuda_pin_reaches_a_runtime_that_another_package_depends_on(sandboxed, tmp_path):
    """The package only stands in for CUDA.jl's, and reads the preference as that does: while it is precompiled."""
    runtime = "CUDA_Runtime_jll"
    julia_package(tmp_path, runtime, f'const PIN = Base.get_preferences(Base.UUID("{UUIDS[runtime]}"))["version"]')
    needs = '[deps]\n{0} = "{1}"\n[sources]\n{0} = {{ path = "../{0}" }}\n'
    julia_package(tmp_path, "Mine", f"import {runtime}: PIN", needs.format(runtime, UUIDS[runtime]))
    folder = tmp_path / "julia_env"
    folder.mkdir()
    (folder / "Project.toml").write_text(needs.format("Mine", UUIDS["Mine"]))
    (tmp_path / "pyproject.toml").write_text("[tool.aliquot]\n")
    with pytest.raises(InputError, match="Pin one"):
        prepare_julia(folder, tmp_path, Steps())
    (tmp_path / "pyproject.toml").write_text('[tool.aliquot]\ncuda = "12.5"\n')
    environment = prepare_julia(folder, tmp_path, Steps(), lambda *_: pytest.fail("this needs the network"))
    command = [*environment.command, "--compiled-modules=strict", "-e", "using Mine; print(Mine.PIN)"]
    assert subprocess.check_output(command, env=environment.variables, text=True) == "12.5"
