"""What becomes of detached jobs when nobody is there to look after them."""

import os
import signal

from aliquot.drivers import procfs
from tests.helpers import ALIQUOT, aliquot, eventually


def test_a_keeper_replaces_a_dispatcher_that_was_killed(lab, tmp_path):
    first = f"echo $PPID > {tmp_path}/keeper; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    lab.start("--detach", "sh", "-c", first).finish()
    lab.start("--detach", "sh", "-c", f"readlink /proc/$$/fd/0 > {tmp_path}/second").finish()
    eventually(lambda: (tmp_path / "keeper").exists() and (tmp_path / "keeper").read_text())
    keeper = int((tmp_path / "keeper").read_text())
    dispatcher = procfs.parent(keeper)
    os.kill(dispatcher, signal.SIGKILL)
    eventually(lambda: procfs.parent(keeper) != dispatcher)
    (tmp_path / "go").touch()
    # No command of Aliquot's is run meanwhile.
    eventually(lambda: (tmp_path / "second").exists() and (tmp_path / "second").read_text() == "/dev/null\n")


def test_a_simulated_machine_takes_its_detached_jobs_with_it(tmp_path):
    script = f"""
        for job in 1 2; do "$0" run --detach -- sh -c 'echo $$ >> {tmp_path}/pids; exec sleep 600'; done
        until [ -s {tmp_path}/pids ]; do sleep 0.02; done
    """
    assert "with it 2 detached jobs" in aliquot("sim", "--", "sh", "-c", script, ALIQUOT).stderr
    (pid,) = (tmp_path / "pids").read_text().split()
    assert procfs.parent(int(pid)) is None
