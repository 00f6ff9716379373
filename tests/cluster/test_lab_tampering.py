"""No account can change what another's job loads, or its limits, or read its output or environment."""

import json
import os
import stat
from pathlib import Path

import pytest

from aliquot.host.folders.trust import steps_to
from aliquot.support.native import INHERIT, LIMITER, NATIVE_DIR
from tests.cluster.accounts import FIRST, SECOND, VAR_TMP, workstation  # noqa: F401
from tests.cluster.meddler import Meddler, as_started, entry_of
from tests.helpers import eventually
from tests.lab import python

SECRET = "for-the-owner-alone"
CARELESS = FIRST.options | {"umask": 0, "env": {"TOKEN": SECRET}}
PROBE = python("""
    import os
    start()
    burner()(1000)
    loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libaliquot" in line}
    limit = [ok(cu.cuMemGetInfo())[1] // MIB, fits(allocate, 1000), fits(allocate, 1000)]
    tell({"preloaded": os.environ["LD_PRELOAD"].split(":"), "loaded": sorted(loaded), "limit": limit})
""")
SLICE = "--memory 2Gi --cores 20"


@pytest.fixture(params=["the other user's folder", "root's folder", "the service"])
def setup(request, lab):
    if request.param == "root's folder":
        lab.state.mkdir()
        lab.state.chmod(0o1777)
    if request.param == "the service":
        lab.start_service()
    return request.param


def assert_only_the_owner_and_root_control(path):
    for step, status in steps_to(path):
        assert status.st_uid in (0, FIRST.uid), step
        is_guarded = stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_ISVTX
        assert is_guarded or not status.st_mode & 0o022, step


def assert_untouched(report, folder):
    assert report["preloaded"] == [str(folder / LIMITER), str(folder / INHERIT)]
    assert report["loaded"] == sorted(os.path.realpath(NATIVE_DIR / name) for name in (LIMITER, INHERIT))
    assert report["limit"] == [2048, True, False]


def forge_in_the_shared_ledger(lab, meddle, entries):
    """The ledger's folders belong to whoever made them last, and anyone can move them to where a home would be."""
    for name in (VAR_TMP / "aliquot-user-0", lab.state / "user-0", lab.state / "service"):
        lock = meddle("lock_ledger")
        meddle("os.rename", lab.ledger / "jobs", lab.ledger / f"before-{name.name}")
        meddle("os.close", lock)
        lab.ask(FIRST, "jobs")
        assert (lab.ledger / "jobs").stat().st_uid == FIRST.uid
        lock = meddle("lock_ledger")
        assert meddle("os.rename", lab.ledger / "jobs", name) is None
        meddle("os.mkdir", lab.ledger / "jobs")
        for entry in entries:
            meddle("forge_folder", name / "active" / str(entry["id"]), entry)
        meddle("os.close", lock)
    lock = meddle("lock_ledger")
    for entry in entries:
        meddle("forge_row", entry)
    meddle("os.close", lock)


def test_jobs_load_only_their_owners_files_whatever_another_user_does(lab, setup):
    blocker = lab.hold("--memory 75Gi --cores 1", **SECOND.options)
    assert lab.state.stat().st_uid == (SECOND.uid if setup == "the other user's folder" else 0)
    meddle = Meddler(lab, SECOND)
    meddle("os.mkdir", VAR_TMP / "loot")
    meddle("os.mkdir", lab.state / "user-4001")
    meddle("os.symlink", VAR_TMP / "loot", VAR_TMP / "aliquot-user-4001")

    # Each job starts its CUDA program only once all has been tried.
    command = ["sh", "-c", 'echo "\\"$TOKEN\\""; exec "$@"', "sh", *lab.gated("go", *PROBE)]
    running = lab.start(SLICE, *command, **CARELESS)
    running.hear()
    assert lab.detach(FIRST, SLICE, *command, **CARELESS) == 3
    lab.wait_for_start(FIRST, 3)
    waiting = lab.start(SLICE, *command, **CARELESS)
    assert "job 4 is waiting" in waiting.stderr.readline()
    assert lab.detach(FIRST, SLICE, *command, **CARELESS) == 5
    home = lab.home(FIRST)

    assert meddle("changes_that_work", home) == []
    assert {"lock", "submitted.json", "v1"} < {*meddle("lock_for_reading", home)}
    if setup != "the service":
        entries = [as_started(entry_of(lab.folder_of(FIRST, job_id)), 1) for job_id in (2, 3, 4, 5)]
        forge_in_the_shared_ledger(lab, meddle, entries)
    blocker.finish()
    waiting.hear()
    lab.wait_for_start(FIRST, 5)

    folders = {job_id: home / "active" / str(job_id) for job_id in (2, 3, 4, 5)}
    for folder in folders.values():
        for name in (LIMITER, INHERIT, "grant/grant.json", "counters/v1", "environment"):
            assert_only_the_owner_and_root_control(folder / name)
    eventually(lambda: SECRET in (folders[5] / "output").read_text())
    assert meddle("files_that_hold", SECRET) == []
    assert "another user's" in lab.ask(SECOND, "logs", 5, status=2)

    meddle("lock_for_reading", home)
    meddle("lock_ledger")
    changed = [Path(change.split()[1]) for change in meddle("changes_that_work", lab.state)]
    assert [path for path in changed if path.is_relative_to(home)] == []
    assert (lab.ledger / "ledger.sqlite" in changed) == (setup != "the service")
    if setup != "the service":  # A limiter that took its own counters for the board would write over them.
        for folder in (lab.state, lab.ledger):
            meddle("os.makedirs", os.path.realpath(folder), exist_ok=True)
        assert meddle("os.symlink", folders[2] / "counters", lab.ledger / "board") is None
    lab.open_gate("go")
    for job_id, job in ((2, running), (4, waiting)):
        assert_untouched(json.loads(job.finish()[0]), folders[job_id])
    for job_id in (3, 5):  # They end, though the other user still holds every lock that it could get.
        eventually((home / f"ended/{job_id}").exists)
        lines = (home / f"ended/{job_id}/output").read_text().splitlines()
        (report,) = [line for line in lines if line.startswith("{")]
        assert_untouched(json.loads(report), folders[job_id])
    assert meddle("files_that_hold", SECRET) == []


def test_a_users_own_service_is_not_asked(lab):
    meddle = Meddler(lab, SECOND)
    meddle("os.makedirs", lab.state / "service")
    meddle("os.chmod", lab.state / "service", 0o755)
    meddle("listen_in", lab.state / "service")
    assert lab.start(SLICE, "echo", "ran", **FIRST.options).finish()[0] == "ran\n"
    assert lab.ledger.stat().st_uid == FIRST.uid
