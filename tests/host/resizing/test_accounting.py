"""The ledger's decisions on resizes and loans, on GPUs of 100 MiB and with no process."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from aliquot.host import loans
from aliquot.host.ledger import sizes
from aliquot.host.ledger.protocol import Borrow, Resize
from aliquot.host.ledger.schedule import Schedule
from aliquot.host.ledger.survey import LiveJobs
from aliquot.host.limits import Limits, UserLimits
from aliquot.host.loans import Borrower, Recall
from aliquot.host.queue import Obstacle
from aliquot.model.grant import Slice
from aliquot.model.resize import Size, with_limits
from tests.host.planner import Queue


@pytest.fixture(autouse=True)
def small_loans(monkeypatch, tmp_path):
    monkeypatch.setattr(loans, "_LOAN_STEP_MIB", 4)
    monkeypatch.setattr(loans, "NEVER_LENT_MIB", 0)
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(tmp_path))


def schedule_of(queue):
    live = LiveJobs(queue.jobs, queue.absent, set(), set())
    schedule = Schedule(live, SimpleNamespace(without_jobs=lambda jobs: queue.state), queue.limits)
    schedule._borrowers = queue.borrowers
    schedule.may_need_loans = lambda: True
    return schedule


def ask(queue, question):
    uid = queue.submitted[question.job_id].uid
    amendment = sizes.amend(schedule_of(queue), question, uid)
    queue.put(question.job_id, slices=amendment.job.slices, change=amendment.job.change)
    return amendment


def refusal(queue, job_id, **size):
    found = sizes.amend(schedule_of(queue), Resize(job_id, Size(**size)), queue.submitted[job_id].uid).refusal
    return found and (found.cause, found.message)


def recalls(queue):
    return sizes.recalls(schedule_of(queue))


def evicted(queue):
    return sorted(job_id for job_id, recall in recalls(queue).items() if recall.evicts)


def with_borrowers(*sizes_mib, gpus=1, **options):
    """Each has its GPU, its guarantee, its limit and what it holds."""
    queue = Queue(gpus, **options)
    for gpu, guaranteed_mib, limit_mib, held_mib in sizes_mib:
        queue.borrow(queue.submit(1, guaranteed_mib, on=[str(gpu)]), limit_mib, held_mib)
    return queue


@pytest.mark.parametrize(
    ("needed_mib", "yielding", "victims"),
    [(5, [], []), (15, [1], []), (20, [1], [3]), (60, [1], [3]), (70, [1], [1, 3]), (71, [], [])],
)
def test_borrowers_yield_first_and_the_fewest_are_evicted(needed_mib, yielding, victims):
    queue = with_borrowers((0, 10, 30, 20), (0, 10, 15, 15), (0, 10, 50, 50))
    claimant = queue.submit(2, needed_mib)
    assert (claimant in queue.started) == (needed_mib == 5)
    assert sorted(recalls(queue)) == sorted({*yielding, *victims})
    assert evicted(queue) == victims


def test_a_job_goes_where_borrowers_lose_least():
    queue = with_borrowers((0, 20, 90, 90), (1, 10, 90, 10), (2, 5, 30, 30), gpus=3)
    assert queue.slices(queue.submit(2, 70))[0].id == "2"
    second = queue.submit(3, 70)
    assert recalls(queue) == {2: Recall(second, is_claim=True)}
    assert "lent to job 2" in queue.why(second).reason


def test_nobody_more_is_evicted_while_a_victim_leaves():
    queue = with_borrowers((0, 10, 50, 50), (0, 10, 45, 45))
    queue.submit(2, 40)
    queue.borrowers[2] = queue.borrowers[2]._replace(is_leaving=True)
    assert evicted(queue) == [2]


@pytest.mark.parametrize(
    "fields", [{"absent": True}, {"after": (1,)}, {"after": (77,)}, {"gpus": 2}, {"cores": 100}, {"uid": 9}]
)
def test_nobody_is_evicted_for_a_job_that_still_could_not_start(fields):
    queue = with_borrowers((0, 10, 90, 90), gpus=2, limits=Limits(by_uid={9: UserLimits(devices=0.1)}))
    queue.submit(1, 100)
    queue.submit(**{"uid": 2, "mib": 50} | fields)
    assert recalls(queue) == {}


def test_nobody_is_evicted_where_a_loan_that_cant_be_had_back_is_in_the_way():
    queue = with_borrowers((0, 10, 60, 60), (0, 10, 40, 40))
    del queue.borrowers[1]
    assert "steward is not running" in queue.why(queue.submit(2, 50)).reason
    assert recalls(queue) == {}


def test_memory_that_has_come_back_is_not_lent_again_before_the_job_starts():
    queue = with_borrowers((0, 10, 50, 50), (0, 10, 10, 10))
    queue.submit(2, 60)
    assert ask(queue, Borrow(2, (11,), (11,))).refusal.cause == "no-room"


def test_a_wish_takes_idle_loans_and_evicts_nobody():
    queue = with_borrowers((0, 10, 80, 30), (0, 10, 10, 10))
    assert ask(queue, Borrow(2, (71,), (71,))).refusal.cause == "no-room"
    assert ask(queue, Borrow(2, (70,), (70,))).waits_for == (1,)
    queue.borrowers[2] = Borrower((10,), (70,))
    assert recalls(queue) == {1: Recall(2, is_claim=False)}


def test_what_the_driver_keeps_is_not_lent_and_can_still_be_guaranteed(monkeypatch):
    monkeypatch.setattr(loans, "NEVER_LENT_MIB", 5)
    queue = with_borrowers((0, 10, 50, 10))
    assert ask(queue, Borrow(1, (96,), (96,))).refusal
    assert queue.submit(2, 45) in queue.started
    last = queue.submit(3, 45)
    assert recalls(queue) == {1: Recall(last, is_claim=True)}
    queue.borrow(1, 10, 10)
    queue.poll()
    assert last in queue.started


def test_only_a_job_with_a_ceiling_borrows():
    queue = Queue()
    assert ask(queue, Borrow(queue.submit(1, 10), (11,), (11,))).refusal


def test_growth_keeps_to_other_programs_memory_and_to_the_users_limit():
    outside = Slice("0", "nvidia", 0, 30, 0)
    queue = Queue(2, taken=[outside], limits=Limits(UserLimits(devices=0.8)))
    job_id = queue.submit(1, 10, on=["0"])
    assert "room for 70 MiB, not 71" in refusal(queue, job_id, memory_mib=71)[1]
    assert refusal(queue, job_id, memory_mib=70) is None
    assert refusal(queue, job_id, cores=81)[0] == "impossible"
    queue.submit(1, 40, on=["1"])
    assert refusal(queue, job_id, memory_mib=40) is None
    assert "would count as 0.81 devices" in refusal(queue, job_id, memory_mib=41)[1]
    queue.submit(1, 70)
    assert "waiting until you hold less" in refusal(queue, job_id, memory_mib=11)[1]
    assert refusal(queue, job_id, memory_mib=9) is None


def test_reserved_room_goes_only_to_a_job_that_ends_before_it_is_needed():
    queue = Queue()
    lasting, brief = queue.submit(1, 40), queue.submit(1, 10, time_s=60)
    queue.submit(1, 30)
    queue.submit(2, 60)
    assert "reserved for job 4" in refusal(queue, lasting, memory_mib=41)[1]
    assert refusal(queue, brief, memory_mib=30) is None


def test_a_job_may_grow_past_a_waiting_one_that_needs_its_end_anyway():
    queue = Queue()
    in_the_way, beside = queue.submit(1, 41), queue.submit(1, 10)
    queue.submit(2, 60)
    assert refusal(queue, in_the_way, memory_mib=90) is None
    assert "reserved for job 3" in refusal(queue, beside, memory_mib=11)[1]


class Machine:
    """Random users, stewards and limiters. It keeps each limiter's limits and holdings apart from the ledger's."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.queue = Queue(2)
        self.limits = {}
        self.seen = Counter()

    def submit(self):
        job_id = self.queue.submit(self.random.randrange(3), self.random.randint(5, 30), self.random.choice((1, 1, 2)))
        if self.random.random() < 0.6:
            self.queue.put(job_id, ceiling_mib=100)

    def end(self, job):
        self.queue.end(job.id)

    def allocate(self, job):
        if job.change or not job.is_elastic:
            return
        wanted = tuple(self.random.randint(1, 90) for _ in job.slices)
        if change := ask(self.queue, Borrow(job.id, wanted, wanted)).job.change:
            self.seen["loans"] += 1
            self.settle(job.id, change.new)
        self.hold(job.id, wanted)

    def free(self, job):
        self.hold(job.id, [self.random.randint(0, held) for held in self.held(job)])

    def resize(self, job):
        size = Size(job.change.new[0].guaranteed_mib if job.change else self.random.randint(5, 70))
        amended, refused, waits_for = ask(self.queue, Resize(job.id, size))
        if amended.change is None or (waits_for and self.random.random() < 0.9):
            return
        old, new = amended.change.old, amended.change.new
        holds_more = any(held > piece.memory_mib for held, piece in zip(self.held(job), new, strict=True))
        is_killed = self.random.random() < 0.2
        self.seen["resizes"] += 1
        self.settle(job.id, old if refused or waits_for or holds_more or is_killed else new)

    def obey(self, job):
        recall = recalls(self.queue).get(job.id)
        if recall and recall.evicts:
            assert any(held > piece.guaranteed_mib for held, piece in zip(self.held(job), job.slices, strict=True))
            self.seen["evictions"] += 1
            self.end(job)
        elif recall and not job.change:
            self.seen["yields"] += 1
            self.settle(job.id, with_limits(job.slices, self.held(job)))
        return recall

    def held(self, job):
        borrower = self.queue.borrowers.get(job.id)
        return borrower.held_mib if borrower else (0,) * len(job.slices)

    def hold(self, job_id, wanted):
        held = tuple(min(mib, piece.memory_mib) for mib, piece in zip(wanted, self.limits[job_id], strict=True))
        self.queue.borrowers[job_id] = Borrower(held, (0,) * len(held))

    def settle(self, job_id, in_force):
        self.limits[job_id] = in_force
        self.queue.put(job_id, slices=in_force, change=None)

    def check(self):
        self.queue.poll()
        for job in self.queue.running:
            if job.id not in self.limits:
                self.settle(job.id, tuple(replace(piece, ceiling_mib=job.ceiling_mib) for piece in job.slices))
                self.hold(job.id, self.held(job))
        allowed, guaranteed = Counter(), Counter()
        for job in self.queue.running:
            for set_aside, in_force in zip(job.slices, self.limits[job.id], strict=True):
                assert in_force.memory_mib <= set_aside.memory_mib
                allowed[in_force.id] += in_force.memory_mib
                guaranteed[in_force.id] += set_aside.guaranteed_mib
        assert max([0, *allowed.values(), *guaranteed.values()]) <= 100

    def step(self):
        running = self.queue.running
        if len(self.queue.jobs) < 9 and (not running or self.random.random() < 0.2):
            self.submit()
        elif running:
            actions = (self.allocate, self.allocate, self.allocate, self.free, self.resize, self.obey, self.end)
            self.random.choice(actions)(self.random.choice(running))
        self.check()

    def give_all_back(self):
        """Once every recall has been obeyed, nobody waits for a loan."""
        for job in self.queue.running:
            self.settle(job.id, self.limits[job.id])
        for _ in range(30):
            if not any(map(self.obey, self.queue.running)):
                break
            self.check()
        assert Obstacle.LENT not in [verdict for _, verdict in self.queue.plan().steps()]


def test_limits_never_add_up_to_more_than_a_device_and_no_guaranteed_job_is_kept_waiting(monkeypatch):
    monkeypatch.setattr(Queue, "_check_room", lambda *_: None)  # What is set aside may exceed it while a loan is owed.
    monkeypatch.setattr(loans, "NEVER_LENT_MIB", 3)
    seen = Counter()
    for seed in range(15):
        machine = Machine(seed)
        for _ in range(8):
            for _ in range(15):
                machine.step()
            machine.give_all_back()
        seen += machine.seen
    assert min(seen[kind] for kind in ("loans", "resizes", "yields", "evictions")) >= 10, seen
