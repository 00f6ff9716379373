"""Jobs that have to be ended for their time or their idleness. These take seconds each, and need no root."""

import json
import os
import signal
import time
from contextlib import closing

import pytest

from aliquot.drivers import procfs
from aliquot.host.cancel import cancel_jobs
from tests.helpers import eventually
from tests.host.detached import QueueLab
from tests.lab import ALIQUOT, python

LIGHT = 3 * 10**6  # loops
STUBBORN = "trap '' TERM; setsid sleep 600 > /dev/null 2>&1 & echo 0; sleep 600"
WORKER = """
    import os, time
    start()
    burn = burner()
    while not os.path.exists("{stop}"):
        burn({loops})
        ok(cu.cuCtxSynchronize())
        time.sleep({pause_s})
"""


@pytest.fixture
def machine(tmp_path_factory):
    with closing(QueueLab(tmp_path_factory.mktemp("lab"), "4xA100-80GB")) as lab:
        yield lab


def nothing_is_left(machine):
    return eventually(lambda: not machine.processes())


def test_a_job_that_ignores_sigterm_is_killed_at_its_time_limit_whoever_has_died(machine):
    flags = "--memory 1Gi --time 8s"
    whole, no_wrapper, no_keeper = (machine.start(flags, "sh", "-c", STUBBORN) for _ in range(3))
    for job in (whole, no_wrapper, no_keeper):
        job.hear()
    keeper_by_wrapper = {procfs.parent(machine.keeper(job)): machine.keeper(job) for job in (1, 2, 3)}
    os.kill(keeper_by_wrapper[no_keeper.pid], signal.SIGKILL)
    no_wrapper.kill()
    detached = [machine.detach(flags, "sh", "-c", STUBBORN) for _ in range(2)]
    os.kill(machine.keeper(detached[1]), signal.SIGKILL)

    for job in (whole, no_keeper):
        assert "reached its time limit of 8s" in job.finish(124)[1]
    errors = machine.aliquot("wait", 1, 2, 3, *detached, status=124)[1]
    assert errors.count("(timed-out)") == 5
    assert all("reached its time limit of 8s" in machine.output(job) for job in detached)
    nothing_is_left(machine)


# With no cap there are only the driver's samples to go by, and they show no less than 1%.
@pytest.mark.parametrize(("flags", "light_loops"), [("--memory 2Gi", LIGHT), ("--cores 30", 1000), ("", LIGHT)])
def test_only_an_idle_job_is_ended_and_it_is_warned_first(machine, tmp_path, flags, light_loops):
    flags += " --idle-timeout 8s"
    stop = tmp_path / "stop"
    workers = [
        machine.detach(flags, *python(WORKER.format(stop=stop, loops=loops, pause_s=pause_s)))
        for loops, pause_s in ((light_loops, 0.2), (10 * LIGHT, 3))
    ]
    idle = python("import time; start(); allocate(1000); time.sleep(600)")
    detached = machine.detach(flags, *idle)
    _, errors = machine.start(flags, *idle).finish(124)
    assert machine.ending(detached) == ("idle", 124)
    for said in (errors, machine.output(detached)):
        *_, warning, ending = said.splitlines()
        assert "will be ended in 4s unless it does" in warning
        assert ending.endswith("it did not use its slice for 8s.")
    stop.touch()
    assert [machine.ending(job) for job in workers] == [("succeeded", 0)] * 2
    listed = json.loads(machine.aliquot("jobs", "--all", "--json")[0])["jobs"]
    assert [job["peak_memory_mib"] for job in listed if job["state"] == "idle"] == [1248, 1248]


def test_with_its_keeper_and_dispatcher_killed_a_job_keeps_its_slice_and_is_never_run_again(machine):
    running = machine.gated("--gpus 4", then="echo done")
    queued = machine.detach("--gpus 4", "echo", "once")
    machine.hear(running)
    keeper = machine.keeper(running)
    machine.kill_dispatchers()
    os.kill(keeper, signal.SIGKILL)
    assert [job["state"] for job in machine.jobs()] == ["running", "waiting"]
    machine.release(running)
    assert "its keeper was killed" in machine.aliquot("wait", running, queued, status=125)[1]
    assert [machine.output(job) for job in (running, queued)] == ["ready\ndone\n", "once\n"]
    nothing_is_left(machine)


def test_ctrl_c_in_logs_or_wait_leaves_the_job_alone(machine):
    job = machine.gated("")
    follower = machine.spawn([*ALIQUOT, "logs", "--follow", job])
    assert follower.stdout.readline() == "ready\n"
    os.killpg(follower.pid, signal.SIGINT)
    assert follower.finish(130)[1].strip() == ""
    machine.keeper(job)
    machine.kill_dispatchers()
    waiter = machine.spawn([*ALIQUOT, "wait", job])
    eventually(machine.dispatchers)  # It starts one, which shows that it has begun.
    os.killpg(waiter.pid, signal.SIGINT)
    assert waiter.finish(130)[1].strip() == ""
    machine.release(job)
    assert machine.ending(job) == ("succeeded", 0)


def test_a_job_that_is_cancelled_as_it_starts_is_not_left_running(machine, monkeypatch):
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(machine.state))
    jobs = [machine.detach("--gpus 4", "sleep", "600") for _ in range(30)]
    for job in jobs:
        cancel_jobs([job], grace_s=10)
        time.sleep(job % 10 / 500)  # Meanwhile the dispatcher is at some step of starting the next.
    assert {machine.ending(job) for job in jobs} == {("cancelled", 143)}
    nothing_is_left(machine)


def test_a_job_with_a_time_limit_uses_gpus_that_are_reserved(machine):
    notebook = machine.hold("--memory 1Gi")
    big = machine.detach("--gpus 4", "true")
    errors = machine.start("--no-wait --memory 1Gi", "true").finish(75)[1]
    assert "With --time 15m or less" in errors
    machine.start("--no-wait --memory 1Gi --time 15m", "true").finish()
    notebook.finish()
    assert machine.ending(big) == ("succeeded", 0)
