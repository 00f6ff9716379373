"""What the queue's commands say and return when a job, a stream or the disk is not as they expect."""

import json
import os
import time
from types import SimpleNamespace

import pytest

from aliquot.host import stalls
from aliquot.host.job import Job
from aliquot.model.request import Request
from tests.docs.shell import parsed
from tests.lab import ALIQUOT


def redirected(machine, redirection, *arguments):
    return machine.spawn(["sh", "-c", f'exec "$@" {redirection}', "sh", *ALIQUOT, *arguments])


def test_cancel_passes_over_what_has_ended_and_a_cancelled_job_never_looks_successful(machine):
    graceful = ("sh", "-c", "trap 'exit 0' TERM; echo 0; sleep 600 & wait")
    foreground = machine.start("--memory 1Gi", *graceful)
    foreground.hear()
    detached = machine.detach("--memory 1Gi", *graceful)
    machine.hear(detached, "0\n")
    waiting = machine.detach("", "true")
    listed = machine.jobs()[-1]
    assert listed["needs"] == "1 whole GPU"
    assert listed["request"] == "1 GPU with 100% of the memory and 100% compute"

    assert "there is no job 99" in machine.aliquot("cancel", 99, detached, status=2)[1]
    machine.aliquot("wait", detached, status=143)
    assert machine.aliquot("cancel", detached, waiting)[1] == f"aliquot: job {detached} had already ended.\n"
    assert machine.ending(waiting) == ("cancelled", 143)

    last = machine.detach("", "true")
    machine.aliquot("cancel", "--all")
    foreground.finish(0)
    assert (machine.ending(last), machine.find(last).job.slices) == (("cancelled", 143), ())


@pytest.mark.parametrize("rewritten", ["x", "longer than what was read"])
def test_following_starts_again_when_a_job_empties_its_output(machine, rewritten):
    job = machine.gated("", then=f"echo {rewritten} > /dev/stderr")
    follower = machine.spawn([*ALIQUOT, "logs", "--follow", job])
    assert follower.stdout.readline() == "ready\n"
    machine.release(job)
    output, errors = follower.finish()
    assert (output, errors.count("has emptied its output")) == (f"{rewritten}\n", 1)


def test_full_and_closed_streams(machine):
    _, errors = redirected(machine, ">/dev/full", "run", "--detach", "echo", "hello").finish(1)
    assert errors == "aliquot: job 1 is queued, but its number can't be printed: No space left on device.\n"
    machine.result(1)
    for arguments in (["jobs", "--all"], ["--help"]):
        _, errors = redirected(machine, ">/dev/full", *arguments).finish(1)
        assert errors == "aliquot: the output can't be written: No space left on device. Send it elsewhere.\n"
    for arguments in (["logs", "1"], ["jobs", "--all", "--json"]):
        assert redirected(machine, ">&-", *arguments).finish() == ("", "")
    redirected(machine, "2>/dev/full", "wait", "soon").finish(2)

    job = redirected(machine, "2>&-", "run", "sh", "-c", "test -e /proc/$$/fd/2; echo $?; cat")
    assert json.loads(job.stdout.readline()) == 1
    assert os.readlink(f"/proc/{job.pid}/fd/2") == os.devnull
    job.finish()


@pytest.mark.parametrize("option", ["--time", "--idle-timeout"])
def test_a_bare_time_limit_is_said_to_be_seconds(option, capfd):
    parsed(f"aliquot run {option} 30s true")
    assert capfd.readouterr().err == ""
    assert 30 in parsed(f"aliquot run {option} 30 true")[0].params.values()
    assert capfd.readouterr().err.startswith(f"aliquot: {option} 30 is in seconds. Write 30m for minutes")


def test_a_job_that_has_room_and_does_not_start_is_given_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(tmp_path))

    def why(waited_s):
        job = Job(1, 0, 0, (), Request("nvidia"), frozenset(), time.time() - waited_s, detached=True, home="/home")
        return stalls.Stalls().why_not_started(job)

    disk = SimpleNamespace(f_bavail=10**6, f_frsize=4096, f_files=0, f_favail=0)
    monkeypatch.setattr(os, "statvfs", lambda path: disk)
    assert why(waited_s=-3600) is None
    assert why(waited_s=3600).endswith("/home/dispatcher.log")
    disk.f_files = 200
    assert why(waited_s=0).endswith("has run out of inodes")
    (tmp_path / "service").mkdir(0o755)
    assert why(waited_s=0).endswith("the service is down")
