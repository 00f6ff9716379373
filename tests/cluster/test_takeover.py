"""Root takes the state folder over from other accounts, and a user looks for outsiders under hidepid."""

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from aliquot.host.daemon.takeover import take_over
from aliquot.support.errors import InputError
from tests.cluster.sandbox import WORK
from tests.cluster.test_two_users import USERS, reachable_python  # noqa: F401
from tests.host.daemon.test_takeover import assert_taken_over
from tests.host.test_outsiders import HOLD, PRELUDE
from tests.lab import Lab, python

SHARE = "umask 0; mkdir -p state/ledger/jobs/7 state/ledger/board; echo old > state/ledger/history.sqlite; "


@pytest.fixture
def state():
    parent = Path(tempfile.mkdtemp(dir=WORK))
    parent.chmod(0o1777)  # as /var/tmp is
    return parent / "state"


def succeeds(state, script, user=USERS[0]):
    return subprocess.run(["sh", "-ec", script], cwd=state.parent, capture_output=True, **user).returncode == 0


def test_the_first_user_loses_every_way_to_change_the_ledger(state):
    assert succeeds(state, SHARE + "touch state/ledger/board/v1; ln state/ledger/history.sqlite link")
    board = (state / "ledger/board/v1").stat()
    # A default ACL with rwx for the owner, for user 4001, and as the mask.
    entries = [(1, 7, -1), (2, 7, 4001), (4, 5, -1), (16, 7, -1), (32, 5, -1)]
    acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
    os.setxattr(state / "ledger", "system.posix_acl_default", acl)
    take_over(state)
    assert_taken_over(state)
    (state / "ledger/later").touch()
    attempts = [
        "mv state elsewhere",
        "chmod 777 state",
        "mv state/ledger state/mine",
        "mv state/service state/mine",
        "mkdir state/ledger/jobs/8",
        "chmod 600 state/ledger/board/v1",
        "echo new > state/ledger/history.sqlite",
        "echo new > state/ledger/later",
    ]
    assert [attempt for attempt in attempts if succeeds(state, attempt)] == []
    assert succeeds(state, "echo new > link; mkdir state/user-4001; echo post > state/ledger/board/v1")
    assert (state / "ledger/history.sqlite").read_text() == "old\n"
    assert os.path.samestat(board, (state / "ledger/board/v1").stat())


@pytest.mark.parametrize("name", ["ledger", "service"])
def test_a_users_own_folder_under_one_of_our_names_is_left_as_it_is(state, name):
    assert succeeds(state, "mkdir -m 777 state")
    assert succeeds(state, "mkdir state/user-4002; echo mine > state/user-4002/output", USERS[1])
    assert succeeds(state, f"mv state/user-4002 state/{name}")
    take_over(state)
    assert_taken_over(state)
    assert succeeds(state, "grep mine state/set-aside-*/output", USERS[1])


def test_a_ledger_that_a_user_makes_under_the_service_is_not_adopted(state):
    take_over(state)
    (state / "ledger").rename(state.parent / "lost")
    assert succeeds(state, SHARE)
    take_over(state)
    assert_taken_over(state)
    assert sorted(path.name for path in (state / "ledger").rglob("*")) == ["board", "jobs", "v1"]


def test_a_users_folder_above_the_state_folder_is_refused(state):
    assert succeeds(state, "mkdir -m 755 state")
    with pytest.raises(InputError, match="state belongs to the user 4001"):
        take_over(state / "inner")
    assert os.listdir(state) == []


def test_under_hidepid_an_outsider_has_no_name_and_a_hidden_jobs_child_is_none():
    lab = Lab(WORK / "hidepid", "1xA100-80GB")
    try:
        keeper = lab.spawn(["sh", "-c", '"$@"; true', "sh", *python(HOLD)], **USERS[1])
        pid = keeper.hear()
        script = PRELUDE + f"show({{}}, {{ids[0]: [os.getpid()]}}, {{ids[0]: [{keeper.pid}]}})"
        hide = 'mount -t proc -o hidepid=2 proc /proc; exec setpriv --reuid 4001 --regid 4001 --clear-groups "$@"'
        command = ["unshare", "--mount", "sh", "-ec", hide, "sh", sys.executable, "-c", script]
        (alone,), (beside_own_job,), beside_hidden_job = json.loads(lab.spawn(command).finish()[0])
    finally:
        lab.close()
    assert (alone["pid"], alone["user"], alone["program"]) == (pid, None, None)
    assert (beside_own_job, beside_hidden_job) == (alone, [])
