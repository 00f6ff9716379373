"""The service between ordinary accounts: whose jobs each can touch, their limits, and the other commands."""

import json
import signal
import sys

from tests.cluster.accounts import FIRST, SECOND, SUPERUSER, THIRD, workstation  # noqa: F401
from tests.cluster.meddler import Meddler, as_started, entry_of
from tests.exporter import start_exporter
from tests.helpers import eventually
from tests.lab import ALIQUOT, python

HOLD_MEMORY = python("start(); allocate(1000); tell(0); pause()")
IMPATIENT_ROUND = """
import os, sys
from aliquot.host.daemon import admissions
admissions._LONGEST_START_S = -1
ledger = admissions.Admissions(admissions.Machine(), admissions.Limits())
for lock in sys.argv[1:]:
    os.utime(lock)  # as a waiter does, to show that it is there
ledger.pass_over_dawdlers()
print([listed.job.id for listed in ledger.schedule().listing()], flush=True)
"""


def order_of(meddle):
    return [job["id"] for job, _ in meddle("ask", "Listing")["answer"]]


def refusal_of(reply):
    assert reply["answer"] is None
    return reply["refusal"]["message"]


def test_no_user_can_cancel_reorder_or_erase_anothers_jobs(lab):
    lab.start_service('max_time = "1h"')
    running = lab.hold("", **FIRST.options)
    waiting = lab.queue("", **FIRST.options)
    assert [lab.detach(account, "", "sleep", 600) for account in (FIRST, SECOND, SECOND, SECOND)] == [3, 4, 5, 6]
    meddle = Meddler(lab, SECOND)
    order = order_of(meddle)
    assert order == [1, 2, 4, 3, 5, 6]

    # By the commands, and by the files.
    for command in (("cancel", 1, 4), ("forget", 3)):
        assert "another user's" in lab.ask(SECOND, *command, status=2)
    home = lab.home(SECOND)
    for folder in (lab.home(FIRST), lab.state / "service"):
        assert meddle("changes_that_work", folder) == []
    assert meddle("changes_that_work", lab.ledger) == [f"overwrite {lab.ledger}/board/v1"]

    # By questions.
    for job_id in (1, 2, 3):
        assert "another user's" in refusal_of(meddle("ask", "Cancel", job_ids=[job_id], grace_s=0, uid=0))
        for kind in ("Start", "PutBack"):
            assert "no longer in the ledger" in refusal_of(meddle("ask", kind, job_id=job_id))
    assert meddle("ask", "Start", job_id=6)["answer"]["started"] is None
    theirs = entry_of(lab.folder_of(FIRST, 3))
    assert "your folder" in refusal_of(meddle("ask", "Submit", proposal=theirs))
    forged = as_started(theirs, 80000) | {"home": f"{home}//", "turn": 0, "time_s": None}
    admitted = meddle("ask", "Submit", proposal=forged | {"candidates": [*theirs["candidates"], "x" * 9999]})["answer"]
    expected = {"id": 7, "uid": SECOND.uid, "slices": [], "time_s": 3600, "candidates": theirs["candidates"]}
    assert {name: admitted[name] for name in expected} == expected

    # By entries in their own home, which the service also sees when it starts, with or without its ledger.
    meddle("forge_folder", home / "queued/6", forged)
    for job_id in (1, 2, 3):
        meddle("forge_folder", home / f"active/{job_id}", forged)
    meddle("forge_folder", home / "queued/99999999999999", forged)
    meddle("forge_folder", home / "active/50", forged, version=99)
    meddle("os.rename", home / "active/50/submitted.json", home / "active/50/started.json")
    meddle("forge_folder", f"{lab.state}/user-\udcff/queued/9", forged)
    meddle("os.chmod", f"{lab.state}/user-\udcff", 0o755)
    assert order_of(meddle) == order
    lab.stop_service()
    (lab.ledger / "ledger.sqlite").unlink()
    lab.start_service()
    assert order_of(meddle) == order
    listing = {job["id"]: job for job, _ in meddle("ask", "Listing")["answer"]}
    assert [listing[job_id]["uid"] for job_id in (1, 2, 3)] == [FIRST.uid] * 3
    assert (listing[6]["slices"], listing[6]["time_s"]) == ([], 3600)
    assert lab.detach(FIRST, "", "true") == 8
    assert "the service does not know it" in lab.ask(FIRST, "jobs", "--all")

    running.finish()
    assert waiting.hear() == 0


def test_a_user_who_keeps_giving_slices_back_goes_behind_the_others_in_their_own_order(lab):
    lab.start_service()
    blocker = lab.hold("", **FIRST.options)
    waiters = [lab.queue("", **account.options) for account in (SECOND, SECOND, THIRD)]
    meddle = Meddler(lab, SECOND)
    for waiter in waiters:
        waiter.send_signal(signal.SIGSTOP)
    blocker.finish()
    assert order_of(meddle) == [2, 4, 3]
    for _ in range(21):
        assert meddle("ask", "Start", job_id=2)["answer"]["started"]
        meddle("ask", "PutBack", job_id=2)
    assert order_of(meddle) == [4, 2, 3]

    # So does one who never takes them. This is a round of the service's, with no patience.
    lab.stop_service()
    locks = [lab.folder_of(account, job_id) / "lock" for account, job_id in ((SECOND, 2), (THIRD, 4))]
    assert lab.spawn([sys.executable, "-c", IMPATIENT_ROUND, *locks]).hear() == [2, 4, 3]


def test_malformed_oversized_and_silent_clients_harm_nobody(lab):
    lab.start_service()
    meddle = Meddler(lab, SECOND)
    lab.start("", "true", **SECOND.options).finish()
    proposal = entry_of(lab.folder_of(SECOND, 1))
    questions = [
        {"ask": "Reboot"},
        {"ask": "Start", "job_id": 10**30},
        {"ask": "Cancel", "job_ids": [1], "grace_s": -1},
        {"ask": "Profiling", "is_paused": True, "duration_s": 1e300},
        {"ask": "Submit", "proposal": proposal | {"name": "\ud800"}},
        {"ask": "Submit", "proposal": proposal | {"home": "/\0"}},
        {"ask": "Submit", "proposal": proposal | {"time_s": 0}},
        *(
            {"ask": "Submit", "proposal": proposal | {"request": proposal["request"] | change}}
            for change in ({"count": 0}, {"count": 2}, {"memory_mib": -1}, {"kind": "x"}, {"template": "vir02"})
        ),
    ]
    for line in ("", "\xff\0", "[" * 100_000, '{"ask": "Listing", "x": ' + "[" * 100_000, *map(json.dumps, questions)):
        assert refusal_of(meddle("send", line + "\n")), line[:200]
    assert meddle("send", '{"ask": "Listing"}') is None
    assert meddle("send", "x" * 1024, times=10_000) is None
    meddle("stay_silent", 500)
    lab.start("", "true", **FIRST.options).finish()
    assert lab.service.poll() is None


def test_each_user_is_held_to_their_limits_which_a_reload_changes(lab):
    lab.start_service(
        'devices = 0.5\nwaiting_jobs = 1\ndefault_time = "1h"\nmax_time = "2h"\n[users.second]\nrunning_jobs = 1'
    )
    assert "you may hold 0.5 at once" in lab.ask(FIRST, "run", "--", "true", status=2)
    assert "at most 2h" in lab.ask(FIRST, "run", "--memory", "1Gi", "--time", "3h", "--", "true", status=2)
    lab.hold("--memory 30Gi", **FIRST.options)
    over_devices = lab.queue("--memory 20Gi --time 90m", **FIRST.options)
    assert "the most allowed" in lab.ask(FIRST, "run", "--detach", "--memory", "1Gi", "--", "true", status=2)
    lab.hold("--memory 1Gi", **SECOND.options)
    over_jobs = lab.detach(SECOND, "--memory 1Gi", "true")
    jobs = lab.listed()
    assert [jobs[job_id]["time_limit_s"] for job_id in (1, 2)] == [3600, 5400]
    assert jobs[2]["reason"].startswith("first may hold 0.5 of the machine's devices at once")
    assert jobs[over_jobs]["reason"].startswith("second may run 1 job at once")

    lab.reload_service("device = 1")
    assert "Did you mean devices?" in lab.service_log
    assert lab.states()[2] == "waiting"
    lab.reload_service("devices = 1")
    assert over_devices.hear() == 0
    lab.ask(SECOND, "wait", over_jobs)


def test_the_time_limit_holds_with_the_keeper_and_the_wrapper_killed_and_the_entry_forged(lab):
    lab.start_service('max_time = "1s"')
    # The job kills them itself, so the limit can't come first.
    script = """
        trap '' TERM
        sed -i 's/"time_s":1.0/"time_s":9999/' "${LD_PRELOAD%%/libaliquot*}"/started.json
        kill -9 "$(cut -d ' ' -f 4 /proc/$PPID/stat)" $PPID
        trap - TERM
        exec sleep 600
    """
    wrapper = lab.start("--memory 1Gi", "sh", "-c", script, **FIRST.options)
    wrapper.finish(-signal.SIGKILL)  # Its pipes close when the job has gone too.
    assert lab.processes(FIRST) == {}
    (job,) = lab.listed().values()
    assert (job["state"], job["reason"]) == ("timed-out", "it reached its time limit of 1s")


def test_administrators_cancel_running_waiting_and_queued_jobs(lab):
    lab.start_service('administrators = ["second", "@operators"]')
    running = lab.hold("--memory 30Gi", **FIRST.options)
    detached = lab.detach(FIRST, "--memory 30Gi", "sh", "-c", "trap '' TERM; sleep 600")
    lab.wait_for_start(FIRST, detached)
    waiting = lab.queue("", **FIRST.options)
    queued = lab.detach(FIRST, "", "touch", lab.scratch / "ran")

    lab.ask(SECOND, "cancel", 3, queued)
    lab.ask(THIRD, "cancel", "--grace", "0s", detached)
    lab.reload_service("")
    assert "another user's" in lab.ask(THIRD, "cancel", 1, status=2)
    lab.ask(SUPERUSER, "cancel", 1)
    assert "cancelled by root" in running.finish(143)[1]
    assert "cancelled by second" in waiting.finish(143)[1]
    assert "cancelled by third" in lab.ask(FIRST, "logs", detached)
    reasons = [job["reason"] for job in lab.listed().values()]
    assert reasons == [f"it was cancelled by {name}" for name in ("root", "third", "second", "second")]
    assert "third cancels job 2 of first" in lab.service_log
    assert not (lab.scratch / "ran").exists()
    assert {path.lstat().st_uid for path in lab.home(FIRST).rglob("*")} == {FIRST.uid}


def test_outside_processes_the_exporter_and_the_profiling_pause(lab):
    outsider = lab.spawn(HOLD_MEMORY, **SECOND.options)
    outsider.hear()
    lab.start_service()
    job = lab.start("--memory 2Gi", *HOLD_MEMORY, **FIRST.options)
    job.hear()
    exporter = start_exporter(lab, **THIRD.options)
    (outside,) = json.loads(lab.ask(THIRD, "jobs", "--json"))["outside"]
    assert (outside["pid"], outside["user"]) == (outsider.pid, "second")
    eventually(lambda: f"process {outsider.pid} (python) of second holds" in lab.service_log)
    assert lab.service_log.count("outside Aliquot") == 1
    exporter.until(lambda metrics: any(sample.labels.get("user") == "first" for sample in metrics.samples))

    lab.ask(FIRST, "profiling", "pause", "--minutes", "5")
    assert "paused until" in lab.ask(SECOND, "profiling")
    assert "is on" in lab.ask(SECOND, "profiling", "resume")


def test_the_history_has_each_callers_true_name_and_nobody_can_flood_it(lab):
    lab.start_service()
    record = lab.scratch / "record.json"
    lab.start(f"--memory 2Gi --name train --record {record}", *python("start()"), **FIRST.options).finish()
    use = json.loads(record.read_text())
    meddle = Meddler(lab, SECOND)
    assert "too long" in refusal_of(meddle("ask", "Remember", uses=[use | {"devices": {"x" * 99999: {"seconds": 1}}}]))
    for _ in range(201):
        assert meddle("ask", "Remember", uses=[use | {"devices": {}}] * 50)["refusal"] is None
    users = lab.history()
    assert (users.pop(0), set(users)) == ("first", {"second"})
    assert len(users) < 10_000


def test_selftest_and_a_workflows_task_take_their_devices_from_the_service(lab):
    lab.start_service("[users.second]\nrunning_jobs = 0")
    no_kubelet = ("--pod-resources", lab.folder / "no-kubelet")  # Other tests have one running in this sandbox.
    check = [*ALIQUOT, "selftest", *no_kubelet, "--only", "cap-30", "--duration", "10m"]
    assert "you may run no jobs" in "".join(lab.spawn(check, **SECOND.options).finish(2))
    selftest = lab.spawn(check, **FIRST.options)
    eventually(lambda: lab.states() == {1: "running"})
    assert lab.listed()[1]["name"] == "aliquot selftest"
    lab.ask(SUPERUSER, "cancel", 1)
    selftest.wait(60)

    project = lab.scratch / "flow.py"
    project.write_text(
        "import os\nfrom aliquot.flow import task, workflow\n"
        "@task(gpu_memory='2Gi')\ndef where(): return os.environ['LD_PRELOAD']\n"
        "@workflow\ndef main(): return where()\n"
    )
    assert f"{lab.home(FIRST)}/active/2/" in lab.ask(FIRST, "flow", "run", project, cwd=lab.scratch)
