"""`aliquot run` with part of an Ascend chip."""

import sys

import pytest

from tests.helpers import eventually

pytestmark = pytest.mark.slow

# Allocates as many MiB as each line says, or at first its argument, and says whether that fitted.
HOLDER = """
import itertools, json, sys
from aliquot.drivers.ascend import acl
device, held = acl.Device(0), []
for mib in itertools.chain(sys.argv[1:], sys.stdin):
    try:
        held.append(acl.Memory(int(mib) << 20))
        fits = True
    except acl.OutOfMemoryError:
        fits = False
    print(json.dumps([fits, device.memory_bytes()[1] >> 20]), flush=True)
"""


def holder(mib):
    return [sys.executable, "-c", HOLDER, mib]


def allocate(job, mib):
    print(mib, file=job.stdin, flush=True)
    return job.hear()


def test_an_ordinary_users_jobs_share_a_chip_and_queue_for_it(new_lab):
    lab = new_lab("1xAscend910B3")
    lab.machine.set_ascend_host(as_root=False)
    first = lab.start("--memory 17Gi --cores 30", *holder(16000))
    assert first.hear() == [True, 17408]
    second = lab.start("--cores 50", *holder(33000))
    assert second.hear() == [False, 32768]
    eventually(lambda: 16000 <= lab.jobs()[0]["devices"][0]["used_memory_mib"] <= 17408)

    waiter = lab.start("--memory 20Gi", "true")
    assert "needs a soft slice of 1 Ascend910B3 with 20480 MiB" in waiter.stderr.readline()
    lab.start("--no-wait", "true").finish(75)
    second.finish()
    waiter.finish()

    assert allocate(first, 2000) == [False, 17408]
    lab.aliquot("resize", "1", "--memory", "19001")
    assert allocate(first, 2000) == [True, 19001]
    assert "the largest has 65536 MiB" in lab.start("--memory 65Gi", "true").finish(2)[1]


def test_another_programs_memory_is_left_to_it(new_lab):
    lab = new_lab("1xAscend910B3")
    assert lab.spawn(holder(40000)).hear() == [True, 65536]
    lab.start("--no-wait --memory 30000", "true").finish(75)
    lab.start("--no-wait --memory 20000", "true").finish()


def test_a_950_is_given_whole(new_lab):
    errors = new_lab("1xAscend950PR").start("--memory 1Gi", "true").finish()[1]
    assert "given whole, since they have no soft mode" in errors
