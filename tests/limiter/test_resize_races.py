"""A shrink against the job's allocations, against its own death, and against the last release's limiter."""

import itertools
import os
import random
import runpy
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from aliquot.drivers.limiter import read_counters, read_limits, resizing
from aliquot.model.resize import ResizeRefusedError
from aliquot.support.native import LIMITER
from aliquot.support.quantity import MIB
from tests.helpers import ROOT
from tests.limiter.resizable import ResizableJob, refusal

pytestmark = [pytest.mark.simulator_only, pytest.mark.slow]

RELEASE = "2b1c49c"
RELEASED_READER = "src/aliquot/host/counters.py"
FILL = """
import time
addresses = []
def fill(count):
    for _ in range(count):
        if not fits(lambda: addresses.append(allocate(2))):
            return False
        time.sleep(0.00002)
    return True
def empty():
    while addresses:
        ok(cu.cuMemFree(addresses.pop()))
"""


def test_a_shrink_holds_or_fails_with_no_allocation_slipping_through_or_refused(lab, tmp_path, monkeypatch):
    chance = random.Random(20)
    commit = resizing.commit_table

    def commit_late(*arguments):
        time.sleep(chance.uniform(0, 0.002))  # The job goes on allocating after its rows have been summed.
        commit(*arguments)

    monkeypatch.setattr(resizing, "commit_table", commit_late)
    monkeypatch.setattr(resizing, "PATIENCE_S", 60)
    job = ResizableJob(lab, tmp_path, 8192)
    processes = [job.process() for _ in range(3)]
    for process in processes:
        process.run(FILL)
    contexts_mib = job.held_mib()
    outcomes = []
    while min(outcomes.count(True), outcomes.count(False)) < 25:
        job.resize(memory_mib=8192)
        for process in processes:
            process.begin("fill(50)")
        time.sleep(chance.uniform(0, 0.003))
        limit_mib = job.held_mib() + chance.randrange(-20, 40)
        with suppress(ResizeRefusedError):
            job.resize(memory_mib=limit_mib)
        all_fitted = [process.result() for process in processes] == [True] * 3
        allocated_mib = 2 * sum(process("len(addresses)") for process in processes)
        outcomes.append(job.slices[0].memory_mib == limit_mib)
        assert contexts_mib + allocated_mib <= job.slices[0].memory_mib
        assert all_fitted or outcomes[-1]
        for process in processes:
            process("empty()")
        assert len(outcomes) < 2000


def die_in_write(number, part, action):
    """Runs it in a child, which is killed after that part of a write. Returns False if it makes fewer writes."""
    pid = os.fork()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    writes, write = itertools.count(), os.pwrite

    def write_or_die(descriptor, data, offset):
        if next(writes) == number:
            write(descriptor, data[: int(len(data) * part)], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        return write(descriptor, data, offset)

    os.pwrite = write_or_die
    try:
        action()
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("old_mib", "new_mib"), [(4096, 2048), (2048, 4096)], ids=["shrink", "growth"])
def test_a_resizer_that_is_killed_at_any_step_leaves_the_old_size_or_the_new(new_lab, tmp_path, old_mib, new_mib):
    job = ResizableJob(new_lab("2xA100-80GB"), tmp_path, old_mib, cores=30)
    process = job.process()
    old, new = job.slices, job.sized(memory_mib=new_mib, cores=50)
    left = set()
    for number, part in itertools.product(range(10), (0, 0.5, 1)):
        if not die_in_write(number, part, lambda: job.set(new)):
            break
        in_force = read_limits(job.counters, old) or old
        assert in_force in (old, new)
        left.add(in_force)
        limit_mib = in_force[0].memory_mib
        assert process("[ok(cu.cuDeviceTotalMem(device)) // MIB for device in (0, 1)]") == [limit_mib] * 2
        assert process("fits(lambda: allocators.plain(3000)())") == (limit_mib == 4096)
        assert process("fits(lambda: allocators.plain(1000)())")
        job.set(old)
    assert left == {old, new}


@pytest.fixture(scope="module")
def released_limiter(tmp_path_factory):
    folder = tmp_path_factory.mktemp(RELEASE)
    sources = subprocess.run(["git", "archive", RELEASE, "native", RELEASED_READER], cwd=ROOT, capture_output=True)
    if sources.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x"], cwd=folder, input=sources.stdout, check=True)
    subprocess.run(["make", "-sC", folder / "native", f"OUT={folder}", "CFLAGS=-O0", folder / LIMITER], check=True)
    return folder / LIMITER


def test_the_last_releases_limiter_shares_the_counters_and_is_refused(lab, tmp_path, released_limiter):
    job = ResizableJob(lab, tmp_path)
    new = job.process()
    job.resize(memory_mib=3000)
    job.write_grant()
    read_as_released = runpy.run_path(released_limiter.parent / RELEASED_READER)["read_counters"]
    assert read_as_released(job.counters).used_bytes[0] // MIB == 3000 - new("free_mib()")
    job.use_limiter(released_limiter)
    old = job.process()
    old("allocate(1500)")
    assert (new("fits(allocate, 1500)"), old("fits(allocate, 1500)")) == (False, False)
    assert read_counters(job.counters).used_bytes[0] // MIB == 3000 - old("free_mib()")
    refused = refusal(job.resize, memory_mib=4096)
    assert (refused.cause, "older release" in refused.message) == ("impossible", True)
