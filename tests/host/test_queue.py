"""The planner, which has no I/O. `Queue` checks at every start that no GPU is overcommitted."""

import random
import re
from collections import defaultdict

import pytest

from aliquot.cli.units import duration
from aliquot.host.limits import Limits, UserLimits
from aliquot.host.queue import LEAST_EXPECTED_S, Obstacle, Plan, size_of
from aliquot.host.waiting import decide, explain_all
from aliquot.model.grant import Slice
from tests.host.planner import Queue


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
        queue.end(next(job.id for job in queue.jobs if job.slices))
        if big in queue.started:
            return
    pytest.fail("the big job never started")


def serve_in_order(queue):
    """End the running jobs one by one. Return the users of those that start meanwhile."""
    before = len(queue.started)
    while queue.running:
        queue.end(queue.running[0].id)
    return [queue.submitted[job_id].uid for job_id in queue.started[before:]]


@pytest.mark.parametrize("why", ["another program", "its user's limit"])
def test_a_job_that_is_stuck_does_not_put_a_newcomers_jobs_ahead_of_a_sweep(why):
    if why == "another program":
        queue = Queue(taken=[Slice("0", "nvidia", 0, 10, 0)])
    else:
        queue = Queue(limits=Limits(by_uid={9: UserLimits(devices=0.5)}))
    queue.submit(9, 100)
    for _ in range(10):
        queue.submit(1, 60)
    for _ in range(6):
        queue.end(queue.running[0].id)
    for _ in range(3):
        queue.submit(2, 60)
    assert serve_in_order(queue) == [1, 2, 1, 2, 1, 2]


@pytest.mark.parametrize("why", ["absent", "after"])
def test_a_job_that_cannot_start_neither_holds_others_up_nor_lets_newcomers_pass_them(why):
    queue = Queue()
    stopped = queue.submit(8, 100, absent=True)
    stuck = queue.submit(9, 100, after=(stopped,)) if why == "after" else stopped
    for uid in (1, 1, 1, 1, 1, 1):
        queue.submit(uid, 100)
    for _ in range(3):
        queue.end(queue.running[0].id)
    for uid in (2, 2, 2):
        queue.submit(uid, 100)
    assert serve_in_order(queue) == [1, 2, 1, 2, 2]
    assert stuck not in queue.started


def test_a_job_keeps_its_turn_while_it_is_absent_or_comes_after_another():
    queue = Queue()
    first = queue.submit(1, 100)
    queue.submit(2, 100, after=(first,))
    queue.submit(3, 100, absent=True)
    for uid in (4, 4, 4):
        queue.submit(uid, 100)
    queue.absent.clear()
    assert serve_in_order(queue) == [2, 3, 4, 4, 4]


def test_a_job_with_a_time_limit_fills_reserved_gpus_only_if_it_ends_in_time():
    queue = Queue(gpus=2)
    queue.submit(1, 10, time_s=600)
    big = queue.submit(2, 100, gpus=2)
    endless, too_long, in_time = (queue.submit(uid, 10, time_s=s) for uid, s in ((3, None), (4, 601), (5, 600)))
    assert queue.started[1:] == [in_time]
    queue.advance(600)
    assert queue.running[0].id == big
    assert not {endless, too_long} & set(queue.started)


def test_fillers_do_not_drive_a_reservation_to_a_busier_gpu():
    queue = Queue(gpus=2)
    blocker, _, _ = (queue.submit(1, 10, on=gpu) for gpu in "011")
    big = queue.submit(2, 100)
    fillers = [queue.submit(3, 10, on="0", time_s=60) for _ in range(3)]
    queue.submit(4, 10, on="0")
    assert queue.started[3:] == fillers
    queue.advance(60)
    queue.end(blocker)
    assert queue.started[-1] == big


def busy_machine(rng, timed):
    """Return a queue and its one waiting job, which needs several whole GPUs."""
    queue = Queue(gpus=rng.randint(2, 4))
    for gpu in queue.state.node.devices[1:]:
        for _ in range(rng.randint(1, 3)):
            runs_s = rng.randint(100, 3000)
            queue.submit(1, rng.randint(5, 33), on=[gpu.id], runs_s=runs_s, time_s=runs_s if timed else None)
    gpus = len(queue.state.node.devices)
    if timed:  # Otherwise a GPU that it has not reserved may happen to be free first.
        gpus = rng.randint(2, gpus)
    return queue, queue.submit(2, rng.choice((96, 100)), gpus)


def wait_among_fillers(queue, big, rng):
    """Offer timed jobs until the big one starts. Return how many of them started first."""
    for uid in range(10, 90):
        if big in queue.started:
            return sum(job_id > big for job_id in queue.started[: queue.started.index(big)])
        filler = queue.submit(uid, rng.randint(3, 60), time_s=rng.choice((50, 300, 900, 2000)))
        if filler not in queue.started:
            queue.end(filler)
        queue.advance(rng.randint(30, 200))
    pytest.fail("the big job never started")


@pytest.mark.parametrize("timed", [True, False])
def test_fillers_delay_a_big_job_by_nothing_or_beside_untimed_jobs_by_a_bounded_time(timed):
    fillers = 0
    for seed in range(12):
        alone, big = busy_machine(random.Random(seed), timed)
        began = alone.now
        alone.advance(3000)
        rng = random.Random(seed)
        filled, _ = busy_machine(rng, timed)
        fillers += wait_among_fillers(filled, big, rng)
        delay_s = filled.started_at[big] - alone.started_at[big]
        # Nobody knows when a job with no limit ends. It is expected to run for as long again as it has.
        assert delay_s <= (0 if timed else max(LEAST_EXPECTED_S, alone.started_at[big] - began)), seed
    assert fillers > 25


def test_however_old_a_notebook_is_jobs_beside_it_delay_a_big_one_by_at_most_an_hour():
    queue = Queue(gpus=2)
    notebook = queue.submit(1, 1)
    queue.advance(14 * 86400)
    big = queue.submit(2, 100, gpus=2)
    too_long, longest = queue.submit(3, 10, time_s=3601), queue.submit(4, 10, time_s=3600)
    assert (too_long in queue.started, longest in queue.started) == (False, True)
    queue.end(notebook)
    queue.advance(3600)
    assert big in queue.started


def test_a_users_limits_hold_only_that_user_back():
    limits = Limits(UserLimits(devices=1), {2: UserLimits(running_jobs=1)})
    queue = Queue(gpus=4, limits=limits)
    by_memory, by_cores = queue.submit(1, 40), queue.submit(1, 1, cores=40)
    over, small = queue.submit(1, 30), queue.submit(1, 10)
    two_gpus, second = queue.submit(2, 100, gpus=2), queue.submit(2, 1)
    other = queue.submit(3, 100)
    assert queue.started == [by_memory, by_cores, two_gpus, other]
    assert "may hold 1 of the machine's devices at once" in queue.why(over).reason
    assert queue.why(small).in_the_way == (by_memory, by_cores)
    assert "may run 1 job at once" in queue.why(second).reason
    queue.end(by_cores)
    assert set(queue.started[4:]) == {over, small}


def test_a_waiter_is_told_its_place_and_whose_job_is_in_its_way():
    queue = Queue(gpus=2, taken=[Slice("1", "nvidia", 1, 1, 0)])
    soon = queue.submit(70001, 50, on="0", name="soon", time_s=3600)
    queue.submit(70001, 20, on="0", time_s=7200)
    first, second = (queue.submit(70002, 70, on="0", name="a\x1bb") for _ in range(2))
    small = queue.submit(70003, 10, on="0")
    dependent = queue.submit(70004, 1, after=(soon,))
    stopped = queue.submit(70005, 1, absent=True)
    hopeless = queue.submit(70006, 100, on="1")
    told = [(job.id, waiting.place, waiting.in_the_way) for job, waiting in explain_all(queue.plan())]
    assert told == [
        (first, 1, (soon,)),
        (small, 2, (first, soon)),
        (dependent, 3, (soon,)),
        (stopped, 4, ()),
        (hopeless, 5, ()),
        (second, 6, (first, soon)),
    ]
    assert queue.why(first).reason.endswith("the most free is 30 MiB. In the way: job 1 (70001, soon)")
    assert queue.why(second).reason.startswith(r"job 3 (70002, a\x1bb) is of the same size and starts first")
    assert "reserved for job 3 (70002, a\\x1bb), which waits for job 1 (70001, soon)" in queue.why(small).reason
    assert queue.why(dependent).reason == "it comes after job 1 (70001, soon)"
    assert queue.why(stopped).reason == "its process is stopped"
    assert "No job is in the way" in queue.why(hopeless).reason


def test_the_time_that_a_message_advises_lets_the_job_start_when_it_is_typed():
    advised = 0
    for seed in range(60):
        rng = random.Random(seed)
        queue, _ = busy_machine(rng, timed=rng.random() < 0.7)
        queue.advance(rng.choice((0, rng.uniform(0, 1500))))
        size = (3, rng.randint(5, 60), rng.randint(1, 2))
        refused = queue.submit(*size)
        advice = refused not in queue.started and re.search(r"With --time (\S+) or less", queue.why(refused).reason)
        if not advice:
            continue
        queue.end(refused)
        queue.now += 20
        assert queue.submit(*size, time_s=duration("0.1s")(advice[1])) in queue.started, seed
        advised += 1
    assert advised > 15


def check_explanations(queue):
    live = {job.id: job for job in queue.jobs}
    explained = list(explain_all(queue.plan()))
    assert [waiting.place for _, waiting in explained] == list(range(1, len(live) - len(queue.running) + 1))
    places = {job.id: waiting.place for job, waiting in explained}
    for job, waiting in explained:
        named = {int(number) for number in re.findall(r"job (\d+) \(", waiting.reason)}
        assert named <= set(waiting.in_the_way) <= live.keys() - {job.id}
        assert all(places.get(other, 0) < waiting.place or other in job.after for other in waiting.in_the_way)
        if waiting.reason.startswith("it takes") and waiting.in_the_way:
            without_them = [other for other in queue.running if other.id not in waiting.in_the_way]
            assert not isinstance(next(Plan([*without_them, job], queue.state, queue.now).steps())[1], Obstacle)
    if explained:
        job, listed = explained[-1]
        told = decide(queue.plan(), job, queued=())
        assert (told.place, told.reason, told.in_the_way) == (listed.place, listed.reason, listed.in_the_way)


@pytest.mark.parametrize("seed", range(4))
def test_random_jobs_all_run_in_order_within_their_limits_and_every_wait_is_explained(seed):
    rng = random.Random(seed)
    limits = Limits(by_uid={0: UserLimits(devices=2), 1: UserLimits(running_jobs=2)})
    queue = Queue(gpus=3, taken=[Slice("2", "nvidia", 2, 10, 0)], limits=limits)
    sizes = [(20, 1, 0, None), (45, 1, 40, None), (90, 1, 0, None), (60, 2, 0, None), (100, 1, 100, "01")]
    for _ in range(50):
        mib, gpus, cores, on = rng.choice(sizes)
        runs_s = rng.randint(10, 600)
        time_s = rng.choice((None, runs_s, 2 * runs_s))
        after = (rng.choice(queue.jobs).id,) if queue.jobs and rng.random() < 0.15 else ()
        queue.submit(rng.randrange(4), mib, gpus, cores=cores, on=on, runs_s=runs_s, time_s=time_s, after=after)
        queue.advance(rng.randint(0, 120))
        check_explanations(queue)
        assert sum(job.uid == 1 for job in queue.running) <= 2
        assert sum(piece.memory_mib for job in queue.running if job.uid == 0 for piece in job.slices) <= 200
    queue.advance(50 * 600)
    assert queue.jobs == []

    by_size = defaultdict(list)
    for job in map(queue.submitted.get, queue.started):
        assert all(queue.started_at[other] < queue.started_at[job.id] for other in job.after)
        if not job.after:
            by_size[size_of(job)].append(job.id)
    assert all(job_ids == sorted(job_ids) for job_ids in by_size.values())
