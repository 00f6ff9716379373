"""Nothing is lost to a reboot, a lost ledger or a full disk."""

import fcntl
import json
import os
import shutil
import sys

from aliquot.host.state import boot_id
from tests.helpers import eventually, needs_user_namespaces


def test_after_a_reboot_running_jobs_are_lost_and_queued_ones_run(machine):
    runs = machine.folder / "runs"
    ran = machine.gated("--memory 50Gi", first=f"echo ran >> {runs}")
    machine.hear(ran)
    queued = machine.detach("--memory 50Gi", "sh", "-c", f"echo queued >> {runs}")
    dependent = machine.detach(f"--after {ran}", "true")
    machine.queue("")
    machine.kill_everything()
    machine.find(ran).folder.spawned_file.unlink()  # as if it had not reached the disk
    for entry in machine.state.glob("user-*/*/*/*.json"):
        entry.write_text(entry.read_text().replace(boot_id(), "an earlier boot"))

    listed = {job["id"]: job for job in json.loads(machine.aliquot("jobs", "--all", "--json")[0])["jobs"]}
    assert [(listed[job]["state"], listed[job]["status"], listed[job]["reason"]) for job in (ran, 4)] == [
        ("lost", None, "the machine was restarted while it ran"),
        ("lost", None, "the machine was restarted while it waited"),
    ]
    assert [machine.ending(job) for job in (queued, dependent)] == [("succeeded", 0), ("skipped", 125)]
    assert (runs.read_text(), machine.output(ran)) == ("ran\nqueued\n", "ready\n")


def test_a_lost_ledger_gives_away_no_slice_and_no_number(machine):
    ledger = machine.state / "ledger"
    running = machine.gated("--memory 60Gi")
    waiter = machine.queue("--memory 60Gi")
    queued = machine.detach("--memory 60Gi", "true")
    cancelled = machine.detach("", "true")
    machine.aliquot("cancel", cancelled)

    def rename_and_remove():
        shutil.rmtree(ledger.rename(machine.folder / "removed"))  # A waiter may make files in it meanwhile.

    losses = (lambda: (ledger / "ledger.sqlite").write_text("damaged" * 1000), rename_and_remove)
    for number, lose in enumerate(losses, start=cancelled + 1):
        lose()
        later = machine.start("--memory 30Gi", "true")
        assert any(f"job {number} is waiting" in line for line in later.stderr)
        later.terminate()
        later.finish(143)
    machine.release(running)
    assert waiter.finish()[0] == "0\n"
    assert [machine.ending(job) for job in (running, queued)] == [("succeeded", 0)] * 2


def test_a_deleted_ledger_is_restored_for_the_release_that_goes_by_it(machine):
    machine.hold("")
    shutil.rmtree((machine.state / "ledger").rename(machine.folder / "removed"))
    eventually((machine.state / "ledger/jobs/1/lock").exists)


def test_whole_gpus_of_that_release_stay_taken_without_its_ledger(machine):
    folder = machine.state / "ledger/jobs/7"
    folder.mkdir(parents=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(os.getpid(), end="", file=lock, flush=True)
        assert "In the way: job 7" in machine.start("--no-wait --memory 1Gi", "true").finish(75)[1]


@needs_user_namespaces
def test_a_full_disk_ends_no_job(lab, tmp_path):
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", "tests.host.full_disk", tmp_path]
    lab.spawn(command).finish()
