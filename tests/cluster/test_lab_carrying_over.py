"""Jobs outlast the service's arrival, its crashes, its ledger, a full disk, a reboot and its removal."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

from aliquot.host.daemon.takeover import hand_back
from tests.cluster.accounts import FIRST, SECOND, SUPERUSER, THIRD, workstation  # noqa: F401
from tests.cluster.meddler import Meddler, as_started, entry_of
from tests.helpers import ROOT, eventually

RELEASE = ROOT / "tests/releases/2b1c49c"


def places(lab):
    live = {job_id: job for job_id, job in lab.listed().items() if job["state"] in ("running", "waiting")}
    return [(job_id, job["user"], job["state"], job["time_limit_s"]) for job_id, job in live.items()]


def fill_queue(lab):
    """Returns the jobs in the foreground: one that runs beside a detached one, and one that waits before another."""
    running = lab.hold("--memory 30Gi", **FIRST.options)
    lab.wait_for_start(SECOND, lab.detach(SECOND, "--memory 30Gi", *lab.gated("go", "echo", "went on")))
    waiting = lab.queue("--time 1h", **SECOND.options)
    lab.detach(FIRST, "", "true")
    return running, waiting


def assert_queue_drains(lab, running, waiting):
    running.finish()
    lab.open_gate("go")
    assert waiting.stdout.readline() == "0\n"
    waiting.finish()
    eventually(lambda: set(lab.states().values()) <= {"succeeded", "cancelled"})


def test_jobs_numbers_and_the_history_outlast_the_services_arrival_and_removal(lab):
    lab.start("", "true", **THIRD.options).finish()
    running, waiting = fill_queue(lab)
    lab.start("--memory 1Gi --time 1m", "true", **THIRD.options).finish()
    lab.ask(THIRD, "forget", 6)
    before = places(lab)
    assert [state for _, _, state, _ in before] == ["running", "running", "waiting", "waiting"]

    lab.start_service()
    assert places(lab) == before
    lab.start("--memory 1Gi --time 1m", "true", **THIRD.options).finish()
    lab.ask(THIRD, "forget", 7)

    assert lab.stop_service(signal.SIGTERM) == 0
    hand_back(lab.state)
    assert places(lab) == before
    assert lab.detach(THIRD, "", "true") == 8
    assert_queue_drains(lab, running, waiting)
    eventually(lambda: sorted(lab.history()) == ["first"] * 2 + ["second"] * 2 + ["third"] * 4)


def test_the_first_releases_ledger_and_history_carry_over(lab):
    meddle = Meddler(lab, SECOND)
    for job_id in (2, 3):
        meddle("forge_folder", lab.ledger / f"jobs/{job_id}", {})
    for name in ("ledger.sqlite", "history.sqlite"):
        shutil.copyfile(RELEASE / name, lab.ledger / name)
        (lab.ledger / name).chmod(0o666)
    history = lab.history()
    lab.start_service()
    assert lab.states() == {2: "running", 3: "waiting"}
    assert lab.listed()[2]["devices"][0]["memory_mib"] == 8192
    waiter = lab.start("--memory 75Gi", "true", **FIRST.options)
    assert "job 4 is waiting" in waiter.stderr.readline()
    meddle.process.finish()
    waiter.finish()
    assert lab.history() == [*history, "first"]


def test_a_ledger_that_a_user_left_in_the_services_format_is_not_believed(lab):
    blocker = lab.hold("", **SECOND.options)
    job_id = lab.detach(FIRST, "--memory 2Gi", "sh", "-c", 'echo "$LD_PRELOAD"')
    lab.kill(FIRST)
    forged = as_started(entry_of(lab.folder_of(FIRST, job_id)), 80000) | {"home": str(lab.home(SECOND))}
    with closing(sqlite3.connect(lab.ledger / "ledger.sqlite")) as database, database:
        database.execute("CREATE TABLE admitted (id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT)")
        database.execute("INSERT INTO admitted VALUES (?, ?)", (job_id, json.dumps(forged)))
        database.execute("PRAGMA user_version = 2")
    lab.start_service()
    assert lab.states() == {1: "running", job_id: "waiting"}
    blocker.finish()
    assert lab.ask(FIRST, "logs", "--follow", job_id).startswith(str(lab.home(FIRST)))


def test_the_queue_outlasts_the_service_and_its_ledger(lab):
    lab.start_service('default_time = "2h"')
    running, waiting = fill_queue(lab)
    before = places(lab)
    files = [lab.state / folder / "ledger.sqlite" for folder in ("ledger", "service")]

    def damage():
        for path in files:
            with path.open("r+b") as file:
                file.seek(4096)
                file.write(b"\xff" * 4096)

    def delete():
        for path in files:
            shutil.rmtree(path.parent)

    def is_whole(path):
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM admitted").fetchone() == (4,)

    for spoil in (damage, delete):
        lab.service.send_signal(signal.SIGSTOP)
        with lab.paused(FIRST, SECOND):
            spoil()
            lab.service.send_signal(signal.SIGCONT)
            eventually(lambda: all(map(is_whole, files)), ignoring=sqlite3.Error)
        assert places(lab) == before
        with lab.paused(FIRST, SECOND):
            lab.stop_service()
            spoil()
            lab.start_service()
        assert places(lab) == before
    assert "has a service already" in lab.ask(SUPERUSER, "service", "serve", status=2)

    extra = lab.detach(THIRD, "", "true")
    assert extra == 5
    lab.stop_service()
    refused = lab.start("--detach", "true", **THIRD.options)
    listing = lab.ask(FIRST, "jobs")
    assert "service doesn't answer" in listing
    assert (listing.count(" running "), listing.count(" waiting #")) == (2, 3)
    lab.ask(THIRD, "cancel", extra)
    lab.open_gate("go")
    lab.ask(SECOND, "wait", 2)
    assert lab.ask(SECOND, "logs", 2) == "went on\n"
    assert "service doesn't answer" in refused.finish(75)[1]
    assert (running.poll(), waiting.poll()) == (None, None)
    lab.start_service()
    assert_queue_drains(lab, running, waiting)
    eventually(lambda: lab.history().count("second") == 2)  # also the job that ended while the service was down


def test_on_a_full_disk_jobs_go_on_or_wait_also_through_a_restart(lab):
    lab.start_service()
    running, waiting = fill_queue(lab)
    extra = lab.detach(THIRD, "", "true")
    filler = lab.fill_disk()
    assert "the disk is full" in lab.ask(THIRD, "run", "--", "true", status=2)
    lab.stop_service()
    lab.start_service()
    lab.ask(SUPERUSER, "cancel", extra)
    lab.open_gate("go")
    lab.ask(SECOND, "wait", 2)
    assert lab.ask(SECOND, "logs", 2) == "went on\n"
    assert lab.states() == {2: "succeeded", extra: "cancelled", 1: "running", 3: "waiting", 4: "waiting"}

    with lab.paused(SECOND), lab.paused(FIRST, names={"aliquot-queue"}):
        running.finish()
        lab.fill_disk()  # with what the jobs that ended have left
    assert "the disk is full" in waiting.stderr.readline()
    filler.unlink()
    assert waiting.hear() == 0
    waiting.finish()
    lab.ask(FIRST, "wait", 4)


def test_after_a_reboot_queued_jobs_start_as_their_owners_with_nobody_logged_in(lab):
    lab.start_service()
    fill_queue(lab)
    with lab.paused(SUPERUSER):
        saved = {path: path.read_bytes() for path in lab.state.glob("*/ledger.sqlite")}
    script = "id; grep -c ROOTS_TOKEN /proc/$PPID/environ; true"
    assert [lab.detach(account, "--memory 1Gi", "sh", "-c", script) for account in (FIRST, THIRD)] == [5, 6]
    lab.reboot()
    for path, content in saved.items():  # The power was cut before the last two jobs were on the disk there.
        path.write_bytes(content)
    lab.env["ROOTS_TOKEN"] = "of the administrator's shell"
    lab.start_service()
    eventually(lambda: not places(lab))
    jobs = lab.listed()
    assert [jobs[job_id]["state"] for job_id in range(1, 7)] == ["lost"] * 3 + ["succeeded"] * 3
    assert jobs[2]["reason"] == "the machine was restarted while it ran"
    assert jobs[3]["reason"] == "the machine was restarted while it waited"
    assert lab.ask(FIRST, "logs", 5) == "uid=4001(first) gid=4001(first) groups=4001(first),4101(datasets)\n0\n"
    assert lab.ask(THIRD, "logs", 6) == "uid=4003(third) gid=4003(third) groups=4003(third),4100(operators)\n0\n"
