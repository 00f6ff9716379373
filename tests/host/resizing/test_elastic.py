"""Elastic jobs, with real stewards and limiters."""

import os
import signal

import pytest

from aliquot.host.processes import is_steward
from aliquot.host.request import RunOptions
from aliquot.host.submission import _ceiling_mib
from aliquot.model.request import Request
from aliquot.support.errors import InputError
from tests.helpers import eventually
from tests.host.planner import Queue
from tests.host.resizing.sizes import GIB, frees, gets, holder, in_entry, resize, start_service, steward_of
from tests.lab import python

ELASTIC = "--memory 8Gi --memory-ceiling 70Gi"


def test_a_job_borrows_up_to_its_ceiling_and_is_evicted_for_a_guaranteed_one(machine):
    borrower = holder(machine, ELASTIC)
    assert (gets(borrower, 60), gets(borrower, 15)) == (True, False)
    assert (in_entry(machine, 1).guaranteed_mib, in_entry(machine, 1).memory_mib) == (8 * GIB, 60 * GIB + 512)

    guaranteed = holder(machine, "--memory 40Gi --no-wait")
    assert gets(guaranteed, 39)
    assert "job 1 was ended: it had borrowed memory beyond its 8192 MiB, and job 2 needed it" in borrower.finish(123)[1]
    assert machine.ending(1) == ("evicted", 123)


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
def test_a_borrower_is_told_of_its_eviction_while_it_can_still_save_its_work(machine, is_detached):
    script = python("""
        import signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        start()
        while not fits(lambda: allocate(60000)):
            time.sleep(0.1)
        tell(1)
        time.sleep(600)
    """)
    notice = "job 1 is being evicted, and has 10 s to exit: it had borrowed memory beyond its 8192 MiB, and job 2"
    if is_detached:
        machine.detach(ELASTIC, *script)
        machine.hear(1, "1\n")
        machine.start("--memory 40Gi", "true")
        machine.hear(1, notice)
    else:
        borrower = machine.start(ELASTIC, *script)
        assert borrower.hear() == 1
        machine.start("--memory 40Gi", "true")
        assert notice in borrower.stderr.readline()


@pytest.mark.slow
@pytest.mark.parametrize("has_service", [False, True])
def test_idle_loans_go_to_whoever_needs_them(machine, has_service):
    if has_service:
        start_service(machine)
    first, second = holder(machine, ELASTIC), holder(machine, ELASTIC)
    assert gets(first, 60)
    eventually(lambda: "of 61952 MiB (53760 lent)" in machine.aliquot("jobs")[0])
    frees(first)
    assert gets(second, 50)
    frees(second)
    machine.hold("--memory 40Gi")
    assert (gets(first, 40), gets(first, 25)) == (False, True)

    # A resize is guaranteed too. Only the borrower that holds a loan is evicted for it.
    assert "Job 3 now has 61440 MiB" in resize(machine, 3, "--memory 60Gi")
    assert first.wait(60) == 123
    assert gets(second, 7)
    second.finish()
    eventually(lambda: not any(map(is_steward, machine.processes())))


@pytest.mark.slow
def test_a_borrower_that_takes_all_it_can_leaves_a_neighbour_its_whole_guarantee(machine):
    neighbour = holder(machine, "--memory 40Gi")
    borrower = holder(machine, ELASTIC)
    assert gets(borrower, 38)
    while gets(borrower, 1 / 8):
        pass
    assert gets(neighbour, 39.75)  # Its context has the rest.


@pytest.mark.slow
def test_a_detached_borrower_outlives_its_helpers_and_returns_an_unused_loan(machine):
    script = "start(); tell(0); wait = lambda: open(sys.argv[1]).read(); wait(); held = allocate(30000); tell(1)"
    gate = machine.folder / "gate-1"
    os.mkfifo(gate)
    machine.detach(ELASTIC, *python(f"{script}; ok(cu.cuMemFree(held)); __import__('time').sleep(600)"), gate)
    machine.hear(1, "0\n")
    killed = steward_of(machine, 1)
    machine.kill_dispatchers()
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: steward_of(machine, 1) != killed)
    os.kill(machine.keeper(1), signal.SIGKILL)
    machine.release(1)
    machine.hear(1, "1\n")
    eventually(lambda: in_entry(machine, 1).memory_mib == 8 * GIB)


@pytest.mark.slow
def test_a_loan_that_nobody_can_give_back_counts_as_taken(machine):
    borrower = holder(machine, ELASTIC)
    assert gets(borrower, 60)
    steward = steward_of(machine, 1)
    lock = machine.find(1).folder.resize_lock
    eventually(lambda: not lock.is_held())
    os.kill(steward, signal.SIGSTOP)
    waiter = machine.start("--memory 40Gi", "echo", "0")
    assert "once the memory that is lent to job 1" in waiter.stderr.readline()
    os.utime(machine.find(1).folder.steward_lock, (0, 0))
    assert "Job 1 keeps the memory that it borrowed, since its steward is not running" in machine.jobs()[1]["reason"]
    os.kill(steward, signal.SIGCONT)
    assert (waiter.hear(), borrower.wait(60)) == (0, 123)


@pytest.mark.parametrize(
    ("memory_mib", "ceiling_mib", "says"),
    [(None, 9, "Add --memory"), (9, 9, "9 MiB is not above --memory"), (100, 200, "none to borrow")],
)
def test_a_ceiling_that_could_do_nothing_is_refused(memory_mib, ceiling_mib, says):
    options = RunOptions(memory_mib=memory_mib, ceiling_mib=ceiling_mib)
    with pytest.raises(InputError, match=f"^--memory-ceiling: .*{says}"):
        _ceiling_mib(options, Request("nvidia"), Queue().state.node.devices, None, print)
