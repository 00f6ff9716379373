"""What keeps a long queue of detached jobs cheap, and its ledger writable."""

import random
import shutil
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from aliquot.host.daemon.store import Store
from aliquot.host.daemon.takeover import mend_folders, take_over
from aliquot.host.ledger.schedule import Schedule
from aliquot.host.ledger.survey import LiveJobs
from aliquot.host.queue import Obstacle, Plan
from tests.host.planner import Queue

# Wakes the dispatcher as a burst of submissions would, and prints how many were started.
BURST = """
from aliquot.host import upkeep
from aliquot.host.folders.home import Homes
home = Homes().own_or_new()
home.new_draft().path.rename(home.path / "queued/1")
starts = []
start = upkeep.start_dispatcher
upkeep.start_dispatcher = lambda *arguments: starts.append(start(*arguments))
for _ in range(5):
    upkeep.wake_dispatcher(home)
print(len(starts))
"""
# Submits a job, and deletes the ledger's folder just after it has been made.
DELETING = """
import shutil
from aliquot.host.detached.detach import detach_job
from aliquot.host.ledger import shared
from aliquot.host.request import RunOptions
writing = shared.writing
def deleting(path, *arguments):
    shared.writing = writing
    shutil.rmtree(path.parent)
    return writing(path, *arguments)
shared.writing = deleting
print(detach_job(["true"], RunOptions(detach=True), print))
"""


def test_a_burst_of_jobs_starts_one_dispatcher(machine):
    assert machine.spawn([sys.executable, "-c", BURST]).finish()[0] == "1\n"


def test_a_job_is_accepted_though_the_ledgers_folder_goes_during_its_submission(machine):
    assert machine.spawn([sys.executable, "-c", DELETING]).finish()[0] == "1\n"
    assert machine.ending(1) == ("succeeded", 0)


def test_the_service_saves_its_jobs_though_the_ledgers_folder_has_gone(tmp_path, monkeypatch):
    state = tmp_path / "state"
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(state))
    take_over(state)
    queue = Queue()
    job = queue.submitted[queue.submit(1, 100)]
    shutil.rmtree(state / "ledger")
    store = Store(state, mend_folders)
    store.save({job.id: job}, [], job.id)
    assert store.load() == ({job.id: job}, job.id)
    assert (state / "ledger/ledger.sqlite").exists()


@pytest.mark.parametrize("seed", range(20))
def test_a_dispatcher_that_plans_part_of_the_queue_finds_what_the_whole_plan_does(seed):
    chance = random.Random(seed)
    queue = Queue(gpus=2)
    for _ in range(20):
        after = (chance.choice(list(queue.submitted)),) if queue.submitted and chance.random() < 0.3 else ()
        queue.submit(chance.randrange(3), chance.choice([20, 50, 100]), after=after, absent=chance.random() < 0.2)
    jobs = [replace(job, home=f"home-{job.uid}") for job in queue.jobs if job is not queue.running[0]]
    live = LiveJobs(jobs, queue.absent, set(), {job.id for job in jobs if not job.slices})
    schedule = Schedule(live, SimpleNamespace(without_jobs=lambda jobs: queue.state))
    steps = Plan(jobs, queue.state, queue.now, absent=queue.absent).steps()
    startable = [job for job, verdict in steps if not isinstance(verdict, Obstacle)]
    for home in {job.home for job in jobs}:
        assert schedule.next_detached(home) == next((job for job in startable if job.home == home), None)
