"""An elastic job asks for more at its limit, and waits for the answer."""

import signal

import pytest

from aliquot.drivers.limiter import deny_wishes, is_wishing
from tests.helpers import eventually
from tests.limiter.resizable import ResizableJob
from tests.limiter.vendors import CANN_9_1, CANN_9_2, NVIDIA, on

pytestmark = pytest.mark.simulator_only

IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
threads = ThreadPoolExecutor(100)
def in_thread(action, mib):
    return threads.submit(lambda: start() and fits(action, mib))
"""


@pytest.fixture
def job(lab, tmp_path):
    return ResizableJob(lab, tmp_path, ceiling_mib=8192)


@on(NVIDIA, slow=[CANN_9_1])
def test_a_granted_wish_is_no_refusal_whatever_the_way_to_be_charged(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path, ceiling_mib=8192)
    process = job.process()
    ways = [f"allocators.ALL[{number}](320)" for number in range(process("len(allocators.ALL)"))]
    if not any_lab.is_ascend:
        ways += ["driver_memory.stack_limit(320)", "driver_memory.module(320)"]
        ways += ["(lambda made: lambda: ok(cu.cuCtxDestroy(made)))(ok(cu.cuCtxCreate(None, 0, 0)))"]
    process("allocate(free_mib() - 10)")
    for way in ways:
        process.begin(f"free = {way}")
        wishes = job.await_wishes()
        assert is_wishing(job.counters)
        job.lend(wishes.wanted_mib)
        process.result()
        assert job.held_mib() == pytest.approx(wishes.wanted_mib[0], abs=2), way  # The driver rounds stacks up.
        assert not is_wishing(job.counters)
        process("free()")
        assert job.take_back()[0].memory_mib == 2048, way
    assert (job.refusals(), process.errors()) == (0, "")


@on(slow=[NVIDIA, CANN_9_2])
def test_a_first_context_that_is_too_large_is_wished_for(any_lab, tmp_path):
    job = ResizableJob(any_lab, tmp_path, 64, ceiling_mib=8192)
    process = job.process("0")
    process.begin("start() and total_mib()")
    job.lend(job.await_wishes().wanted_mib)
    assert process.result() == job.held_mib() > 64
    assert process.errors() == ""


@pytest.mark.slow
def test_a_denial_fails_the_allocation_and_only_a_smaller_wish_follows_at_once(job):
    process = job.process()
    process.begin("[fits(allocate, mib) for mib in (9000, 4000, 4000, 5000, 3000)]")
    context_mib = job.held_mib()
    wishes = job.await_wishes()
    assert wishes.wanted_mib == (context_mib + 4000,)
    deny_wishes(job.counters, wishes)
    wishes = job.await_wishes()
    assert wishes.wanted_mib == (context_mib + 3000,)
    job.lend(wishes.wanted_mib)
    assert process.result() == [False, False, False, False, True]
    assert job.refusals() == 4
    assert process.errors().endswith(" It may borrow only up to 8192 MiB.\n")


@pytest.mark.slow
def test_with_nobody_answering_only_the_jobs_first_allocation_waits(job):
    first, second = job.process(), job.process()
    first.begin("fits(allocate, 4000)")
    job.await_wishes()
    assert first.result() is False
    assert second("[fits(allocate, 2000 + mib) for mib in range(200)]") == [False] * 200  # or 1000 s of waiting

    job.resize(memory_mib=2100)  # Somebody is there again.
    second.begin("fits(allocate, 4000)")
    job.lend(job.await_wishes().wanted_mib)
    assert second.result() is True
    assert first.errors().endswith(" It may borrow up to 8192 MiB, but was lent no more.\n")


@pytest.mark.slow
def test_wishes_of_threads_and_processes_add_up_and_a_killed_one_counts_for_nothing(job):
    first, second, doomed = job.process(), job.process(), job.process()
    first.run(IN_THREADS)
    first("allocate(free_mib())")
    doomed.begin("allocate(500)")
    job.await_wishes()
    doomed.process.kill()
    doomed.process.wait()
    assert (job.wishes().waiting, is_wishing(job.counters)) == ((), False)

    first("allocate(free_mib())")
    first("tasks = [in_thread(allocators.plain, 100), in_thread(allocators.pooled, 320)]")
    second.begin("fits(allocate, 6000)")
    wishes = job.await_wishes(3)
    assert (wishes.held_mib, wishes.least_mib, wishes.wanted_mib) == ((2048,), (2148,), (2468,))
    job.lend(wishes.wanted_mib)
    deny_wishes(job.counters, wishes)
    assert (first("[task.result() for task in tasks]"), second.result()) == ([True, True], False)


@pytest.mark.slow
def test_more_wishes_than_seats_are_all_granted(job):
    process = job.process()
    process.run(IN_THREADS)
    process("allocate(free_mib())")
    process("tasks = [in_thread(allocators.plain, 10) for _ in range(80)]")
    job.await_wishes(64)
    eventually(lambda: job.lend(job.wishes().wanted_mib) and process("all(task.done() for task in tasks)"))
    assert process("all(task.result() for task in tasks)")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["plain", "pooled", "graph"])
def test_a_waiting_allocation_holds_up_no_free_and_takes_the_room(job, way):
    process = job.process()
    process.run(IN_THREADS)
    process("frees = [allocators.pooled(320), allocators.virtual(320)]")
    process("allocate(free_mib())")
    process(f"task = in_thread(allocators.{way}, 640)")
    job.await_wishes()
    process("[free() for free in frees]")
    assert process("task.result()") is True
    assert (job.refusals(), is_wishing(job.counters)) == (0, False)


@pytest.mark.slow
def test_a_loan_is_not_taken_back_before_its_allocation_is_charged(job):
    process = job.process()
    process.begin("fits(allocate, 4000)")
    wishes = job.await_wishes()
    process.process.send_signal(signal.SIGSTOP)
    job.lend([8000])
    assert job.take_back()[0].memory_mib == wishes.wanted_mib[0]
    process.process.send_signal(signal.SIGCONT)
    assert process.result() is True
    assert job.take_back()[0].borrowed_mib == wishes.wanted_mib[0] - 2048


@pytest.mark.slow
def test_a_ceiling_can_come_and_go_and_a_wish_that_is_not_granted_keeps_no_loan(lab, tmp_path):
    job = ResizableJob(lab, tmp_path)
    process = job.process()
    assert process("fits(allocate, 4000)") is False
    job.resize(ceiling_mib=8192)
    job.lend([3000])
    process.begin("fits(allocate, 4000)")
    job.await_wishes()
    assert job.take_back()[0].memory_mib == 2048
    job.resize(ceiling_mib=0)
    assert (process.result(), is_wishing(job.counters)) == (False, False)
