import random

import pytest
from msgspec.structs import replace

from aliquot.host.job import Job
from aliquot.host.queue import Obstacle, Plan, machine_state, next_turn
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.model.request import Request
from aliquot.vendors.nvidia.kinds import offer_gpu


class Queue:
    def __init__(self, gpus=1, taken=()):
        self.state = machine_state(tuple(offer_gpu(Offer(), str(n), "GPU", n, 100) for n in range(gpus)), taken)
        self.jobs, self.started, self.count = [], [], 0

    def submit(self, uid, mib, gpus=1):
        self.count += 1
        ids = frozenset(device.id for device in self.state.node.devices)
        self.jobs.append(
            Job(self.count, uid, next_turn(self.jobs, uid), (), Request("nvidia", gpus, mib, cores=0), ids, 0, None, ())
        )
        self.poll()
        return self.count

    def end(self, job_id):
        self.jobs = [job for job in self.jobs if job.id != job_id]
        self.poll()

    def poll(self):
        while may_start := [
            step for step in Plan(self.jobs, self.state, 1).steps() if not isinstance(step[1], Obstacle)
        ]:
            job, slices = may_start[-1]  # The latest asks first, and must not gain by it.
            self.jobs[self.jobs.index(job)] = replace(job, started_at=1, slices=slices)
            self.started.append(job.id)


def test_users_take_turns():
    queue = Queue()
    for uid in (1, 1, 1, 1, 2, 2, 3):
        queue.submit(uid, 100)
    while queue.jobs:
        queue.end(queue.started[-1])
    assert queue.started == [1, 2, 5, 7, 3, 6, 4]


def test_small_jobs_pass_a_big_one_only_on_other_gpus():
    queue = Queue(gpus=2)
    first, _ = queue.submit(1, 50), queue.submit(1, 60)
    big, passing, blocked = queue.submit(2, 100), queue.submit(3, 30), queue.submit(4, 30)
    assert queue.started[2:] == [passing]
    queue.end(first)
    assert big in queue.started
    assert blocked not in queue.started


def test_a_job_that_only_other_programs_block_holds_nobody_up():
    queue = Queue(taken=[Slice("0", "nvidia", 0, 50, 0)])
    queue.submit(1, 100)
    assert queue.started == []
    assert queue.submit(2, 40) in queue.started


@pytest.mark.parametrize("seed", range(10))
def test_a_stream_of_small_jobs_never_starves_a_big_one(seed):
    rng, queue = random.Random(seed), Queue(gpus=3)
    for _ in range(20):
        queue.submit(rng.randrange(3), rng.randint(20, 60))
    big = queue.submit(rng.randrange(4), 100, gpus=3)
    for _ in range(100):
        queue.submit(rng.randrange(6), rng.randint(20, 60))
        for gpu in "012":
            pieces = [piece for job in queue.jobs for piece in job.slices]
            assert sum(piece.memory_mib for piece in pieces if piece.id == gpu) <= 100
        queue.end(next(job.id for job in queue.jobs if job.slices))
        if big in queue.started:
            return
    pytest.fail("the big job never started")
