import json
import os
import pty
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import eventually
from tests.lab import ALIQUOT, python


def sizes_of(lab):
    return [[(d["memory_mib"], d["cores"]) for d in job["devices"]] for job in lab.jobs()]


def is_busy(lab, sizes=""):
    job = lab.start(f"--no-wait {sizes}", "true")
    job.communicate()
    return {0: False, 75: True}[job.returncode]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("", [(81920, 100)]),
        ("--memory 8Gi", [(8192, 0)]),
        ("--memory 3000 --cores 30", [(3000, 30)]),
        ("--cores 25", [(20480, 25)]),
        ("--gpus 2 --memory 8GiB", [(8192, 0)] * 2),
    ],
)
def test_what_sizes_mean(new_lab, sizes, expected):
    lab = new_lab("2xA100-80GB")
    job = lab.hold(sizes)
    assert sizes_of(lab) == [expected]
    assert job.devices.split(",") == [device["id"] for device in lab.jobs()[0]["devices"]]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("--memory 81Gi", "the largest has 81920 MiB"),
        ("--gpus 2", "can never fit 2 GPUs"),
        ("--memory 8GX", "--memory: '8GX' is no size"),
        ("--memory 0", "'0' is no size"),
        ("--cores 0", "Add --memory"),
        ("--cores 101", "--cores"),
        ("--npus 1", "no Ascend chip found"),
    ],
)
def test_what_can_never_run_exits_2(lab, sizes, message):
    assert message in lab.start(sizes, "true").finish(2)[1]


def test_streams_status_and_umask_pass_through(lab):
    job = lab.start("--cores 10", "sh", "-c", "cat; umask; echo oops >&2; yes | head -n 0; exit 7", umask=0o077)
    assert (job.communicate("in\n"), job.returncode) == (("in\n0077\n", "oops\n"), 7)
    assert lab.start("", "sh", "-c", "kill -9 $$").finish(137) == ("", "")
    assert "No such file" in lab.start("", "no-such-program").finish(127)[1]
    assert not is_busy(lab)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_command(lab, number):
    job = lab.start("", "sh", "-c", f"trap 'exit 42' {number.value}; echo 0; while :; do sleep 0.05; done")
    job.hear()
    job.send_signal(number)
    assert job.wait() == 42


def test_a_terminal_reaches_the_command_and_ctrl_c_arrives_once(lab):
    script = (
        "import signal, time; n = []; signal.signal(2, lambda *_: n.append(1)); print('got', input(), flush=True)\n"
        "while not n: time.sleep(0.01)\ntime.sleep(0.3); raise SystemExit(10 + len(n))"
    )
    ours, theirs = pty.openpty()
    job = lab.spawn(
        ["setsid", "-cw", *ALIQUOT, "run", "--", sys.executable, "-c", script], stdin=theirs, start_new_session=False
    )
    os.write(ours, b"typed\n")
    assert job.stdout.readline() == "got typed\n"
    os.write(ours, b"\x03")
    assert job.wait() == 11


def test_a_busy_machine_queues_or_exits_75(lab):
    holder = lab.hold("--cores 80")
    assert "the most free is 16384 MiB" in lab.start("--no-wait --cores 30", "true").finish(75)[1]
    waiter, quitter = lab.queue("--cores 30"), lab.queue("")
    assert [job["state"] for job in lab.jobs()] == ["running", "waiting", "waiting"]
    quitter.send_signal(signal.SIGINT)
    quitter.finish(130)
    holder.finish()
    assert waiter.finish()[0] == "0\n"


def test_a_slice_outlives_its_killed_wrapper(lab):
    job = lab.hold("")
    job.kill()
    job.wait()
    assert is_busy(lab)
    job.stdin.close()
    lab.wait_until_idle()


DAEMON = """
import os, subprocess, sys
child = subprocess.Popen({}, start_new_session=True, close_fds=True, env=None if {} else dict())
"""


def test_a_slice_is_held_by_a_daemon_that_closed_its_descriptors(lab):
    job = lab.start("", sys.executable, "-c", DAEMON.format(["cat"], False))
    assert job.wait() == 0
    assert is_busy(lab)
    job.stdin.close()
    lab.wait_until_idle()


def keeper_of(lab):
    return int(Path(lab.env["ALIQUOT_STATE_DIR"], f"ledger/jobs/{lab.jobs()[0]['id']}/lock").read_text())


def test_a_killed_keeper_loses_neither_the_slice_nor_the_status(lab):
    job = lab.start("", "sh", "-c", "echo 0; cat; exit 5")
    job.hear()
    os.kill(keeper_of(lab), signal.SIGKILL)
    assert is_busy(lab)
    job.finish(5)
    assert not is_busy(lab)


def test_a_daemon_with_device_memory_holds_its_slice_without_the_keeper(lab):
    job = lab.start("--cores 60", sys.executable, "-c", DAEMON.format(python("start(); tell(0); pause()"), True))
    job.hear()
    job.wait()
    os.kill(keeper_of(lab), signal.SIGKILL)
    assert sizes_of(lab) == [[(49152, 60)]]
    job.stdin.close()
    lab.wait_until_idle()


def test_a_preset_cuda_visible_devices_is_respected(new_lab):
    lab = new_lab("3xA100-80GB")
    uuids = [device["id"] for device in json.loads(lab.aliquot("devices", "--json")[0])["devices"]]
    assert lab.hold("", env={"CUDA_VISIBLE_DEVICES": "2,7,0"}).devices == uuids[2]
    assert lab.hold("", env={"CUDA_VISIBLE_DEVICES": uuids[1][:12]}).devices == uuids[1]
    lab.start("--no-wait", "true", env={"CUDA_VISIBLE_DEVICES": "1,2"}).finish(75)
    assert "leaves no device" in lab.start("", "true", env={"CUDA_VISIBLE_DEVICES": ""}).finish(2)[1]


def test_memory_held_by_other_programs_is_respected_and_ours_is_not_counted_twice(lab):
    stranger = lab.spawn(python("start(); allocate(40000); tell(0); pause()"))
    ours = lab.start("--memory 20000", *python("start(); allocate(19000); tell(0); pause()"))
    stranger.hear(), ours.hear()
    assert (is_busy(lab, "--memory 22000"), is_busy(lab, "--memory 21000")) == (True, False)
    waiter = lab.queue("--memory 50000")
    stranger.finish()
    assert waiter.hear() == 0


def test_ascend_chips_are_given_whole_by_logic_id(new_lab):
    lab = new_lab("2xAscend910B3")
    show = ("sh", "-c", 'echo "$ASCEND_RT_VISIBLE_DEVICES $LD_PRELOAD"')
    lab.hold("")
    assert lab.start("", *show).finish()[0] == "1 \n"
    lab.start("--no-wait --gpus 2", "true").finish(75)


def test_jobs_shows_use_beside_the_grant(lab):
    lab.start("--memory 4Gi --cores 40", *python("start(); allocate(1000); burner()(10**12); tell(0); pause()")).hear()
    eventually(lambda: lab.jobs()[0]["devices"][0]["used_cores"] == 100)
    lab.spawn(
        [*ALIQUOT, "run", "--", "echo", "[red]\x1b[2J", b"\xff".decode(errors="surrogateescape")]
    ).stderr.readline()
    running, waiting = lab.aliquot("jobs")[0].splitlines()[1:3]
    assert "1248 of 4096" in running
    assert "100% of 40%" in running
    assert r"echo '[red]\x1b[2J'" in waiting


def test_cancel_ends_waiting_running_and_stubborn_jobs(lab):
    running = lab.hold("--cores 40")
    stubborn = lab.start("--cores 40", "sh", "-c", "trap '' TERM; setsid sleep 600 & echo 0; wait")
    stubborn.hear()
    waiting = lab.queue("")
    lab.aliquot("cancel", "--grace", "1", *(job["id"] for job in lab.jobs()))
    assert [job.wait() for job in (running, stubborn, waiting)] == [143, 137, 143]
    assert lab.jobs() == []
    assert "there is no job 1" in lab.aliquot("cancel", 1, status=2)[1]


def test_a_ledger_that_cannot_be_used_is_an_error_and_never_replaced(lab, tmp_path):
    (tmp_path / "file").touch()
    assert "can't be used" in lab.start("", "true", env={"ALIQUOT_STATE_DIR": str(tmp_path / "file")}).finish(2)[1]
    lab.jobs()
    ledger = Path(lab.env["ALIQUOT_STATE_DIR"], "ledger/ledger.sqlite")
    sqlite3.connect(ledger).execute("PRAGMA user_version = 2").connection.close()
    assert "newer Aliquot" in lab.start("", "true").finish(2)[1]
    assert "newer Aliquot" in lab.aliquot("jobs", status=2)[1]


def test_run_imports_nothing_heavy(lab):
    errors = lab.spawn(
        [sys.executable, "-X", "importtime", *ALIQUOT[1:], "run", "--cores", "9", "--", "true"]
    ).finish()[1]
    modules = {line.split("|")[-1].strip() for line in errors.splitlines()}
    assert "sqlite3" in modules
    assert not modules & {"numpy", "grpc", "aiohttp", "rich", "yaml"}


def test_the_demonstration_stops_the_greedy_job(lab):
    output = lab.spawn([sys.executable, "examples/share_one_gpu.py"], stderr=subprocess.STDOUT).finish()[0]
    assert "(simulated)" in output
    assert "out of memory after 1792 of 8192 MiB" in output


def test_a_job_queued_under_nohup_outlives_its_terminal(lab):
    holder = lab.hold("")
    waiter = lab.queue("", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    waiter.send_signal(signal.SIGHUP)
    waiter.stderr.close()
    holder.finish()
    assert waiter.stdout.readline() == "0\n"


def test_a_job_with_a_slice_cannot_start_another(lab):
    job = lab.start("--memory 8Gi", sys.executable, "-m", "aliquot", "run", "--memory", "4Gi", "--", "true")
    assert "already has a slice" in job.finish(2)[1]
