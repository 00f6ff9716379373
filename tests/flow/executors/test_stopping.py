"""A task gets one SIGTERM, whoever sends it and however many are sent, and then time to save."""

import os
import signal
import sys
import time
from contextlib import suppress

import pytest

from aliquot.flow.executors.local import Local
from aliquot.flow.output.report import trace_row
from aliquot.flow.settings import resources as resource_settings
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import TRACE, exit_status
from aliquot.flow.workdir.runs import TaskRecord
from aliquot.flow.workdir.supervision import SLURM_TIME_LEFT
from aliquot.flow.workdir.trace import read_trace
from aliquot.host.processes import ProcessTree
from tests.flow.executors.jobs import endings, make_job, signals, submit, wait_for
from tests.helpers import eventually

SCRIPTS = {
    "itself": "exec bash saver.sh",
    "a child": "bash saver.sh > log 2>&1; : > went-on",
    "a child in a container": "bash saver.sh > log 2>&1; : > went-on",
    "a grandchild in a session of its own": "bash -c 'setsid bash saver.sh; true'; : > went-on",
}
# As Apptainer and `aliquot run` do, this passes on each signal that it gets.
PASSES_ON = """'import os, sys; from aliquot.host.child import *; sys.exit(run_child(sys.argv[1:], os.environ))'"""
CONTAINER = (sys.executable, "-c", PASSES_ON)


@pytest.fixture
def new_local(monkeypatch):
    handler, made = signal.getsignal(signal.SIGCHLD), []
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    def make(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        made.append(Local(Site(), say=lambda _: None))
        return made[-1]

    yield make
    for job in [job for local in made for job in local.jobs]:
        signal_all(job, signal.SIGKILL)
    signal.signal(signal.SIGCHLD, handler)


def pid_of(job):
    return int(job.id.partition("@")[0])


def signal_all(job, number):
    """As Slurm's linuxproc does, the youngest first."""
    for pid in sorted(ProcessTree().with_descendants([pid_of(job)]), reverse=True):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def start_savers(local, folder, but=None, **settings):
    resources = Resources(grace_s=600, **settings)
    jobs = [
        make_job(folder / name, script, resources, CONTAINER if "container" in name else ())
        for name, script in SCRIPTS.items()
        if not (but and but in name)
    ]
    submit(local, *jobs)
    for job in jobs:
        wait_for(job, "ready")
    return jobs


def let_them_save(local, jobs):
    for job in jobs:
        wait_for(job, "signals")
    time.sleep(0.8)  # A second signal would come by now.
    assert not local.poll(0)
    for job in jobs:
        (job.folder / "gate").touch()
    ended = endings(local)
    for job in jobs:
        left = [(job.folder / name).exists() for name in ("saved", "went-on")]
        assert (signals(job), left, exit_status(job.folder)) == (["TERM"], [True, False], 143), job.folder.name
    return list(ended.values())


def test_at_its_time_limit(new_local, tmp_path):
    local = new_local()
    jobs = start_savers(local, tmp_path, time_s=1)
    eventually(lambda: not local.poll(0) and all((job.folder / "signals").exists() for job in jobs))
    for ended in let_them_save(local, jobs):
        assert (ended.problem, ended.interrupted) == ("it passed its time limit of 1 s", True)


@pytest.mark.parametrize("reaches", ["the wrapper", "every process"])
def test_from_slurm(new_local, tmp_path, reaches):
    local = new_local(SLURM_JOB_ID="7", **{SLURM_TIME_LEFT: ""})
    # Once its parents have died of Slurm's signal, nothing shows that a process in another session is the task's.
    jobs = start_savers(local, tmp_path, but="session" if reaches == "every process" else None)
    for job in jobs:
        if reaches == "every process":
            signal_all(job, signal.SIGTERM)
        os.kill(pid_of(job), signal.SIGTERM)
    assert not any(ended.interrupted for ended in let_them_save(local, jobs))


def test_an_early_stop_is_the_only_one(new_local, tmp_path):
    local = new_local()
    jobs = start_savers(local, tmp_path, but="container", checkpoint=True, time_s=3600)
    for job in jobs:
        os.kill(pid_of(job), signal.SIGALRM)  # as its timer does
        wait_for(job, "signals")
        os.kill(pid_of(job), signal.SIGTERM)
    assert all(ended.interrupted for ended in let_them_save(local, jobs))


def test_a_task_with_a_checkpoint_is_stopped_ahead_of_its_limit(new_local, tmp_path):
    local = new_local()
    cases = [(3600, 3599, ""), (1, None, ""), (1, 3600, ""), (None, 3597, 3600), (36000, 3597, 3600), (None, None, 3)]
    for number, (time_s, grace_s, slurms_limit_s) in enumerate(cases):
        resources = Resources(checkpoint=True, time_s=time_s, grace_s=grace_s)
        job = make_job(tmp_path / str(number), "sleep 1000", resources, CONTAINER if number % 3 == 0 else ())
        job.variables[SLURM_TIME_LEFT] = str(slurms_limit_s)
        submit(local, job)
    assert {ended[1:] for ended in endings(local).values()} == {("it was stopped ahead of its time limit", True)}


def test_a_task_that_goes_on_is_killed_before_slurm_would_tell_it_again(new_local, tmp_path):
    local = new_local(**{SLURM_TIME_LEFT: "3"})
    submit(local, make_job(tmp_path / "job", "trap '' TERM; sleep 1000", Resources(checkpoint=True)))
    assert [ended.interrupted for ended in endings(local).values()] == [True]


def test_a_task_that_ends_in_time_is_not_interrupted(new_local, tmp_path):
    local = new_local(SLURM_JOB_ID="7")
    resources = Resources(checkpoint=True, time_s=3600)
    jobs = [
        make_job(tmp_path / "fine", "sleep 0.1 & wait", resources),
        make_job(tmp_path / "failed", "exit 3", resources, CONTAINER),
        make_job(tmp_path / "killed", "kill -9 $BASHPID", resources),
        make_job(tmp_path / "unlimited", "true", Resources(checkpoint=True)),
    ]
    submit(local, *jobs)
    assert {ended[1:] for ended in endings(local).values()} == {("", False)}
    assert [exit_status(job.folder) for job in jobs] == [0, 3, 137, 0]


def test_cancelling_waits_for_a_handler_and_kills_a_task_that_goes_on(new_local, tmp_path, monkeypatch):
    monkeypatch.setattr(resource_settings, "LEAST_GRACE_S", 0)
    local = new_local()
    saver = make_job(tmp_path / "saver", "touch gate; bash saver.sh; true", Resources(grace_s=600))
    stubborn = make_job(tmp_path / "stubborn", "trap '' TERM; touch ready; sleep 1000")
    submit(local, saver, stubborn)
    wait_for(saver, "ready"), wait_for(stubborn, "ready")
    local.cancel()
    assert (signals(saver), (saver.folder / "saved").exists(), local.jobs) == (["TERM"], True, {})


@pytest.mark.parametrize("step_s", [7200, -7200])
def test_a_step_of_the_clock_kills_no_task_and_spoils_no_time(new_local, tmp_path, step_s):
    local = new_local()
    script = ": > ready; until [ -e gate ]; do sleep 0.05; done"
    job = make_job(tmp_path / "job", script, Resources(time_s=3600))
    submit(local, job)
    wait_for(job, "ready")
    began = read_trace(job.folder).began
    lines = (job.folder / TRACE).read_text().splitlines(keepends=True)
    lines[2] = f"began {began - step_s}\n"  # as if the clock had been stepped since
    (job.folder / TRACE).write_text("".join(lines))
    local.poll(0)
    (job.folder / "gate").touch()
    assert (endings(local)[job].problem, exit_status(job.folder)) == ("", 0)
    trace = read_trace(job.folder)
    row = trace_row(TaskRecord(1, "task", "task", "completed", began=trace.began, ended=trace.ended))
    assert trace.began == pytest.approx(began - step_s, abs=1)
    assert 0 < row["realtime_s"] < 3600
