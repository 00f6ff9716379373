"""Jobs that are left in the queue. Those tests that wait for seconds are in tests/cluster/test_queue_*.py."""

import json
import os
import pty
import resource
import signal
import stat
import sys
import time
from contextlib import closing

from aliquot.host import history
from aliquot.host.folders import home
from tests.helpers import eventually
from tests.host.detached import QueueLab
from tests.lab import ALIQUOT, python

SURROUNDINGS = """
import json, os, resource, sys
status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if line.startswith("Sig"))
print(json.dumps({
    "cwd": os.getcwd(), "argument": sys.argv[1], "odd": os.environ.get("ODD"), "first": os.environ.get("FIRST"),
    "umask": os.umask(0), "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0], "nice": os.nice(0),
    "stdin": os.readlink("/proc/self/fd/0"), "id": os.environ["ALIQUOT_JOB_ID"], "blocked": int(status["SigBlk"], 16),
    "hangup_ignored": int(status["SigIgn"], 16) & 1,
}))
"""


def test_a_job_gets_the_surroundings_of_its_own_submitter_and_outlives_its_terminal(machine, tmp_path):
    # This one starts the dispatcher, from a terminal that then hangs up.
    ours, theirs = pty.openpty()
    script = '"$@" && read -r _'
    command = ["sh", "-c", 'mkfifo "$0"; cat "$0"', machine.folder / "gate-1"]
    terminal = machine.spawn(
        ["setsid", "-cw", "sh", "-c", script, "sh", *ALIQUOT, "run", "-d", "--", *command],
        env={"FIRST": "1"},
        stdin=theirs,
        start_new_session=False,
    )
    assert terminal.stdout.readline() == "1\n"
    os.close(theirs)
    os.close(ours)
    terminal.communicate()  # Nothing that it started keeps its pipes open.

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        os.nice(1)

    folder = tmp_path / "caf\udce9"
    folder.mkdir()
    options = {"cwd": folder, "env": {"ODD": "\udcff\n="}, "umask": 0o027, "preexec_fn": limit}
    job = machine.detach("", sys.executable, "-Sc", SURROUNDINGS, "\udcfe", **options)
    found = machine.find(job)
    assert (found.folder.stage, stat.S_IMODE(found.folder.launch_file.stat().st_mode)) == ("queued", 0o600)
    machine.release(1)
    assert [machine.ending(each) for each in (1, job)] == [("succeeded", 0)] * 2, machine.output(job)
    assert json.loads(machine.output(job)) == {
        "cwd": str(folder),
        "argument": "\udcfe",
        "odd": "\udcff\n=",
        "first": None,
        "umask": 0o027,
        "files": 64,
        "nice": min(19, os.nice(0) + 1),
        "stdin": "/dev/null",
        "id": "2",
        "blocked": 0,
        "hangup_ignored": 0,
    }
    folder = machine.find(job).folder
    assert (stat.S_IMODE(folder.output_file.stat().st_mode), folder.launch_file.exists()) == (0o600, False)


def test_a_job_is_held_to_its_slice_and_its_use_is_recorded(machine, tmp_path, monkeypatch):
    script = python("start(); allocate(1000); tell(fits(allocate, 2000)); sys.exit(3)")
    job = machine.detach(f"--memory 2Gi --name small --record {tmp_path}/use.json", *script)
    assert machine.ending(job) == ("failed", 3)
    assert "false\n" in machine.output(job)
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(machine.state))
    (remembered,) = eventually(history.recall)
    (use,) = remembered.devices.values()
    assert (remembered.name, remembered.status, use.peak_memory_mib, use.refused) == ("small", 3, 1248, True)
    assert json.loads((tmp_path / "use.json").read_text())["name"] == "small"
    (listed,) = json.loads(machine.aliquot("jobs", "--all", "--json")[0])["jobs"]
    assert (listed["state"], listed["status"], listed["peak_memory_mib"]) == ("failed", 3, 1248)


def test_logs_gives_every_byte_during_and_after_a_job(machine):
    job = machine.gated("", first=r"printf '\377\0'; echo error >&2", then="head -c 3000000 /dev/zero")
    start = b"\xff\0error\nready\n"
    follower = machine.spawn([*ALIQUOT, "logs", "--follow", job], text=False)
    assert follower.stdout.read(len(start)) == start
    machine.release(job)
    assert follower.finish() == (bytes(3000000), b"")
    pipeline = ["sh", "-c", f'"$@" | head -c {len(start)}', "sh", *ALIQUOT, "logs", job]
    assert machine.spawn(pipeline, text=False).finish() == (start, b"")


def test_wait_gives_the_status_of_detached_and_foreground_jobs(machine):
    foreground = machine.start("--memory 1Gi", "sh", "-c", "echo 0; cat; exit 7")
    foreground.hear()
    killed = machine.detach("--memory 1Gi", "sh", "-c", "kill -9 $$")
    output, errors = machine.start("--detach --memory 1Gi", "no-such-program").finish()
    assert "no-such-program can't be run now" in errors
    missing = int(output)
    assert [machine.ending(job) for job in (killed, missing)] == [("failed", 137), ("failed", 127)]
    assert "no-such-program: No such file" in machine.output(missing)
    assert "there is no job 99" in machine.aliquot("wait", 1, 99, status=2)[1]
    assert "was not detached" in machine.aliquot("logs", 1, status=2)[1]
    waiters = [machine.spawn([*ALIQUOT, "wait", *jobs]) for jobs in ((1, killed), (missing, 1))]
    foreground.finish(7)
    assert [waiter.wait() for waiter in waiters] == [7, 127]


def test_a_job_runs_after_another_only_if_that_succeeds(machine):
    good = machine.gated("--memory 1Gi")
    bad = machine.gated(f"--memory 1Gi --after {good}", then="exit 1")
    skipped = machine.detach(f"--memory 1Gi --after {good} --after {bad}", "true")
    in_front = machine.queue(f"--memory 1Gi --after {skipped}")
    follows = machine.queue(f"--memory 1Gi --after {good}")
    assert "--after: there is no job 99" in machine.start("--detach --after 99", "true").finish(2)[1]
    assert machine.find(bad).folder.stage == "queued"
    machine.release(good)
    assert follows.finish()[0] == "0\n"
    assert f"job {skipped} comes after job {good}" in machine.aliquot("forget", good, status=2)[1]
    machine.release(bad)
    assert machine.result(skipped)[:3] == ("skipped", 125, "it came after job 2, which did not succeed (failed)")
    assert in_front.finish(125) == (
        "",
        "aliquot: job 4 is skipped: it came after job 3, which did not succeed (skipped).\n",
    )


def test_a_time_limit_ends_a_job_and_its_daemons(machine):
    daemon = "setsid sleep 600 > /dev/null 2>&1 &"
    detached = machine.detach("--memory 1Gi --time 0.5s", "sh", "-c", f"{daemon} exit 0")
    _, errors = machine.start("--memory 1Gi --time 0.2s", "sh", "-c", f"{daemon} sleep 600").finish(124)
    assert errors == "aliquot: job 2 was ended: it reached its time limit of 0.2s.\n"
    assert [machine.ending(job) for job in (detached, 2)] == [("timed-out", 124)] * 2
    assert machine.output(detached) == "aliquot: job 1 was ended: it reached its time limit of 0.5s.\n"
    eventually(lambda: machine.processes() == set(machine.dispatchers()))


def test_cancel_at_each_stage_and_then_forget(machine):
    running = machine.gated("--name training")
    queued = machine.detach("", "true")
    dependent = machine.detach(f"--after {queued}", "true")
    machine.hear(running)
    output, errors = machine.start("--detach --no-wait", "true").finish(75)
    assert (output, "busy" in errors, machine.find(4)) == ("", True, None)
    assert "training" in machine.aliquot("top", "--once")[0]
    assert "has not ended" in machine.aliquot("forget", running, status=2)[1]
    machine.aliquot("cancel", running, queued)
    endings = [machine.ending(job) for job in (running, queued, dependent)]
    assert endings == [("cancelled", 143), ("cancelled", 143), ("skipped", 125)]
    assert "never ran: it was cancelled by" in machine.aliquot("logs", queued)[1]
    machine.aliquot("forget", "--all")
    assert [machine.find(job) for job in (running, queued, dependent)] == [None] * 3
    assert machine.detach("--no-wait", "true") == 5


def test_only_the_latest_jobs_and_recent_output_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "KEPT_JOBS", 2)
    own = home.Home(tmp_path, os.geteuid())
    draft = own.new_draft()
    for job_id in range(8, 13):
        own.folder("ended", job_id).path.mkdir()
    own.folder("ended", 8).output_file.touch()
    own.forget_old_jobs()
    assert (sorted(own.ids("ended")), draft.path.exists()) == ([8, 11, 12], True)
    later = time.time() + home.KEPT_OUTPUT_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    own.forget_old_jobs()
    assert (sorted(own.ids("ended")), draft.path.exists()) == ([11, 12], False)


def test_a_job_with_whole_gpus_can_leave_a_job_and_wait_for_it(tmp_path_factory):
    inner = 'echo "$CUDA_VISIBLE_DEVICES $ALIQUOT_JOB_ID $LD_PRELOAD"; exit 6'
    outer = (
        f"""echo "$CUDA_VISIBLE_DEVICES"; "$@" wait $(CUDA_VISIBLE_DEVICES=1 "$@" run -d --cores 50 sh -c '{inner}')"""
    )
    with closing(QueueLab(tmp_path_factory.mktemp("lab"), "2xA100-80GB")) as lab:
        own_gpu, _ = lab.start("", "sh", "-c", outer, "sh", *ALIQUOT, env={"CUDA_VISIBLE_DEVICES": "0"}).finish(6)
        # The dispatcher that it started is no part of it, and doesn't keep its GPU.
        assert lab.find(1).folder.stage == "ended"
        gpu, job_id, preloaded = lab.output(2).split()
        assert (gpu != own_gpu.strip(), job_id) == (True, "2")
        assert all("/active/2/" in path for path in preloaded.split(":"))


def test_a_status_survives_the_kill_of_a_keeper_and_a_queue_that_of_its_dispatcher(machine):
    first = machine.gated("", then="exit 4")
    second = machine.gated("", then="exit 5")
    third = machine.detach("", "echo", "once")
    os.kill(machine.keeper(first), signal.SIGKILL)
    machine.release(first)
    machine.hear(second)
    assert machine.ending(first) == ("failed", 4)
    machine.keeper(second)
    machine.kill_dispatchers()
    machine.release(second)
    assert machine.ending(second) == ("failed", 5)
    machine.aliquot("wait", third)
    assert machine.output(third) == "once\n"
