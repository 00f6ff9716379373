"""1,000 detached jobs of three users, through kills, a full disk and a lost ledger.

ALIQUOT_TEST_SEED chooses another order of faults, and other moments for them.
"""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import repeat
from typing import NamedTuple

import pytest

from aliquot.drivers import procfs
from tests import submitter
from tests.cluster.accounts import ACCOUNTS, FIRST, SECOND, THIRD, VAR_TMP, Workstation
from tests.helpers import eventually

SEED = int(os.environ.get("ALIQUOT_TEST_SEED", "0"))
JOBS = {FIRST: 334, SECOND: 333, THIRD: 333}
GPU_MIB = 81920
# The two slices fit together. No user's job fits beside another of their own, so its place in the log is its order.
SIZES = {FIRST: (GPU_MIB, 100), SECOND: (49152, 20), THIRD: (16384, 60)}  # memory in MiB, and cores
THROUGH_THE_COMMAND = 40  # one job in this many. The rest come from one process for each user.
SUBMITTED_EACH_ROUND = 30  # by each user
RUSH = 60  # They may run this far ahead during a fault, so that it finds them submitting.
FULL_S = 1
STALL_S = 120  # only bounds a failure

DISPATCHER, KEEPER = "aliquot-queue", "aliquot-keeper"
# The log is not on the disk that fills. A job lasts for as long as there is a file to hold it.
SCRIPT = """
echo "start $2 $3 $4" >> "$1/log"
echo "some output"
while [ -e "$1/hold-$2-$3" ]; do sleep 0.05; done
sleep 0.003
echo "end $2 $3 $4" >> "$1/log"
"""


class Run(NamedTuple):
    user: str
    number: int
    attempt: int  # A job is submitted again if it was refused, or if a kill left it without an answer.

    @property
    def name(self):
        return f"{self.user}-{self.number}-{self.attempt}"


class User:
    """Submits their jobs one after another, as far as they are allowed to."""

    def __init__(self, account, machine):
        self.account = account
        self.accepted = {}  # each run's job number
        self.unanswered = set()
        self.allowed = 0
        self.is_submitting = False
        self._machine = machine
        self._submitter = None

    def submit_all(self, stop):
        for number in range(JOBS[self.account]):
            while number >= self.allowed:
                if stop.wait(0.01):
                    return
            self._submit_until_accepted(number, stop)
        if self._submitter:
            self._submitter.communicate()

    def _submit_until_accepted(self, number, stop):
        run = Run(self.account.name, number, 0)
        while not stop.is_set():
            self.is_submitting = True
            answer = self._submit(run)
            self.is_submitting = False
            if isinstance(answer, int):
                self.accepted[run] = answer
                return
            if answer is None:
                self.unanswered.add(run)
            else:
                assert "the disk is full" in answer or "service doesn't answer" in answer, answer
                time.sleep(0.1)
            run = run._replace(attempt=run.attempt + 1)

    def _submit(self, run):
        """Returns the job's number, the text of a refusal, or None after a kill."""
        command = ["sh", "-c", SCRIPT, "sh", self._machine.scratch, *run]
        memory_mib, cores = SIZES[self.account]
        sizes = {} if memory_mib == GPU_MIB else {"memory_mib": memory_mib, "cores": cores}
        if run.number % THROUGH_THE_COMMAND == 0:
            flags = f"--memory {memory_mib} --cores {cores}" if sizes else ""
            process = self._machine.start(f"--detach --name {run.name} {flags}", *command, **self.account.options)
            output, errors = process.communicate()
            if process.returncode == -signal.SIGKILL:
                return None
            return errors if process.returncode else int(output)
        if self._submitter is None:
            self._submitter = self._machine.spawn(submitter.COMMAND, **self.account.options)
        answer = submitter.submit(self._submitter, command, name=run.name, **sizes)
        if answer is None:
            _, errors = self._submitter.communicate()
            assert self._submitter.returncode == -signal.SIGKILL, errors
            self._submitter = None
        return answer


class Ordeal:
    def __init__(self, machine, has_service):
        self.machine = machine
        self.has_service = has_service
        self.users = [User(account, machine) for account in ACCOUNTS]
        self.killed = Counter()  # by the name of the process
        self.submissions_killed = 0
        self._random = random.Random(f"{SEED} {has_service}")
        self._pacer = self._random.choice(ACCOUNTS).name  # the user whose jobs are held
        self._submitting = []
        self._held = None  # the file that holds this round's job
        self._log = machine.scratch / "log"
        self._log.touch()
        self._log.chmod(0o666)

    def run(self):
        if self.has_service:
            self.machine.start_service()
        faults = self._faults()
        # Each fault has a job that can't end before it, so the queue outlasts them however slow this process is.
        spacing = min(JOBS.values()) // (len(faults) + 1)
        held_numbers = [spacing * (index + 1) for index in range(len(faults))]
        for number in held_numbers:
            self._hold_file(number).touch()
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            self._submitting = [pool.submit(user.submit_all, stop) for user in self.users]
            try:
                for fault, number in zip(faults, held_numbers, strict=True):
                    self._round(fault, number, spacing)
                self._wait_for(lambda: all(future.done() for future in self._submitting))
                self._wait_for(lambda: not self._folders("queued") and not self._folders("active"))
            except BaseException:
                print(self.machine.aliquot("jobs")[0][:4000])
                stop.set()
                self.machine.kill()
                raise

    def events(self):
        lines = self._log.read_text().split("\n")[:-1]
        return [(what, Run(user, int(number), int(attempt))) for what, user, number, attempt in map(str.split, lines)]

    def _faults(self):
        """Returns each twice: first for while jobs are being submitted, and then for the long queue that is left."""
        kinds = [
            self.kill_a_dispatcher,
            self.kill_keepers,
            self.kill_everything,
            self.fill_the_disk,
            self.delete_the_file,
            self.delete_the_folder,
            self.damage_the_file,
            self.all_at_once,
            self.kill_the_service if self.has_service else self.kill_dispatchers,
        ]
        return self._random.sample(kinds, len(kinds)) + self._random.sample(kinds, len(kinds))

    def _round(self, fault, number, spacing):
        """Strikes while the job with this number is held, or at some moment since the last one was."""
        self._held = self._hold_file(number)
        moment = self._random.choice([number, self._random.randrange(number - spacing + 1, number)])
        self._allow(SUBMITTED_EACH_ROUND)
        self._wait_for(lambda: f"start {self._pacer} {moment} " in self._log.read_text())
        self._wait_for(lambda: self._has_submitted_beyond(number))
        self._allow(RUSH)
        time.sleep(self._random.uniform(0.02, 0.08))
        waiting = len(self._folders("queued"))
        assert waiting
        print(f"{fault.__name__} at job {moment} of {self._pacer}, with {waiting} waiting")
        fault()
        self._allow(-RUSH)
        self._held.unlink(missing_ok=True)

    def _has_submitted_beyond(self, number):
        """A job behind the held one is sure to be waiting when the fault strikes."""
        (user,) = [user for user in self.users if user.account.name == self._pacer]
        return len(user.accepted) > number + 1

    def _allow(self, more_jobs):
        for user in self.users:
            user.allowed += more_jobs

    def _hold_file(self, number):
        return self.machine.scratch / f"hold-{self._pacer}-{number}"

    def _folders(self, stage):
        homes = [*VAR_TMP.glob("*user-*"), *self.machine.state.glob("user-*")]
        return [name for home in homes if (home / stage).exists() for name in os.listdir(home / stage)]

    def _wait_for(self, condition):
        """Gives up only once no job has started or ended for a long time."""
        size, changed_at = None, None
        while not condition():
            for future in self._submitting:
                if future.done():
                    future.result()
            if size != self._log.stat().st_size:
                size, changed_at = self._log.stat().st_size, time.monotonic()
            assert time.monotonic() - changed_at < STALL_S, "the queue has stalled"
            time.sleep(0.02)

    # The faults

    def kill_a_dispatcher(self):
        pids = eventually(lambda: self._processes(DISPATCHER))
        self._kill([self._random.choice(pids)])
        self._recover()

    def kill_dispatchers(self):
        self._kill(eventually(lambda: self._processes(DISPATCHER)))
        self._recover()

    def kill_keepers(self):
        before = self.killed[KEEPER]
        while self.killed[KEEPER] == before:  # A brief job may end between the look and the kill.
            self._kill(eventually(lambda: self._processes(KEEPER)))

    def kill_the_service(self):
        self._kill([self.machine.service.pid])
        self._recover()

    def kill_everything(self):
        self._kill_all()
        self._recover()

    def fill_the_disk(self):
        self._fill()
        self._held.unlink()  # so that jobs end, and others try to start
        until = time.monotonic() + FULL_S
        while time.monotonic() < until:
            self._fill()  # Jobs that end give some room back.
            time.sleep(0.01)
        (VAR_TMP / "filler").unlink()

    def delete_the_file(self):
        self._ledger_file().unlink()

    def delete_the_folder(self):
        self._ledger_file()
        gone = VAR_TMP / "deleted"
        self.machine.ledger.rename(gone)  # Removing it in place would race with those who write there.
        eventually(lambda: shutil.rmtree(gone) or True, ignoring=OSError)

    def damage_the_file(self):
        with self._ledger_file().open("r+b") as file:
            file.seek(self._random.choice([0, 100, 4096]))  # its header, its schema or its rows
            file.write(self._random.randbytes(8192))

    def all_at_once(self):
        self._ledger_file()
        self._fill()
        self._kill_all()
        shutil.rmtree(self.machine.ledger, ignore_errors=True)
        self._fill()
        self._recover()
        self.fill_the_disk()

    def _ledger_file(self):
        """Returns it once it is back from the last fault."""
        path = self.machine.ledger / "ledger.sqlite"
        if not path.exists():
            self.machine.aliquot("jobs", "--json")
        eventually(path.exists)
        return path

    def _fill(self):
        with (VAR_TMP / "filler").open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
            file.writelines(repeat(bytes(2**20)))

    def _processes(self, name=None):
        """Returns Aliquot's processes, with those that submit. The jobs' own are not among them."""
        names = self.machine.processes()
        # Until it has become the job's command, a keeper's child has the keeper's name.
        own = [
            pid for pid in names if names[pid] not in ("sh", "sleep", "") and names.get(procfs.parent(pid)) != KEEPER
        ]
        return [pid for pid in own if name in (None, names[pid])]

    def _kill_all(self):
        pids = self._processes()
        self.submissions_killed += sum(user.is_submitting for user in self.users)
        self._kill(pids)

    def _kill(self, pids):
        names = {pid: procfs.read(pid, "comm").decode().strip() for pid in pids}
        if self.machine.service and self.machine.service.pid in names:
            names[self.machine.service.pid] = "service"
        for pid, name in names.items():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self.killed[name] += 1
        eventually(lambda: self.machine.processes().keys().isdisjoint(pids))
        if "service" in names.values():
            self.machine.service.wait()

    def _recover(self):
        """Does what systemd would, or with no service what users do sooner or later: they look at their jobs."""
        if not self.has_service:
            for account in ACCOUNTS:
                self.machine.ask(account, "jobs", "--json")
        elif self.machine.service.poll() is not None:
            self.machine.start_service()


def check_never_overcommitted(events):
    sizes = {account.name: size for account, size in SIZES.items()}
    running = set()
    has_shared = False
    for what, run in events:
        if what == "end":
            running.remove(run)
            continue
        running.add(run)
        assert sum(sizes[each.user][0] for each in running) <= GPU_MIB, running
        assert sum(sizes[each.user][1] for each in running) <= 100, running
        has_shared |= len(running) > 1
    assert not running
    assert has_shared


@pytest.mark.parametrize("has_service", [False, True], ids=["no service", "service"])
def test_1000_jobs_run_once_and_in_order_through_every_fault(sandboxed, has_service):
    with closing(Workstation()) as machine:
        ordeal = Ordeal(machine, has_service)
        ordeal.run()
        listed = machine.listed()
    events = ordeal.events()
    started = [run for what, run in events if what == "start"]
    accepted = {run: job_id for user in ordeal.users for run, job_id in user.accepted.items()}
    unanswered = {run for user in ordeal.users for run in user.unanswered}
    print(f"killed: {ordeal.killed}; unanswered: {len(unanswered)}; {Counter(job['state'] for job in listed.values())}")

    assert len(set(accepted.values())) == 1000
    assert [run for run, times in Counter(started).items() if times > 1] == []
    # One whose submitter was killed may or may not have got into the queue. One that was refused has not.
    assert set(started) - unanswered == set(accepted)
    for account in ACCOUNTS:
        own = [run for run in started if run.user == account.name]
        assert own == sorted(own)
    check_never_overcommitted(events)

    assert sorted(job["name"] for job in listed.values()) == sorted(run.name for run in started)
    assert {run: listed[job_id]["name"] for run, job_id in accepted.items()} == {run: run.name for run in accepted}
    # Only a job whose keeper was killed can lose its exit status.
    unsuccessful = [job for job in listed.values() if job["state"] != "succeeded"]
    assert [job for job in unsuccessful if "its keeper was killed" not in job["reason"]] == []
    assert len(unsuccessful) <= ordeal.killed[KEEPER]

    assert ordeal.killed[DISPATCHER]
    assert ordeal.killed[KEEPER]
    assert ordeal.submissions_killed
    assert bool(ordeal.killed["service"]) == has_service
