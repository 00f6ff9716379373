"""Whatever is killed during a resize, the job has the old size or the new, and nothing stays reserved."""

import os
import signal
import sys

import pytest

from tests.helpers import eventually
from tests.host.resizing.sizes import agreed_size, in_entry, in_ledger, resize, start_service

pytestmark = pytest.mark.slow

KILLED = [sys.executable, "-m", "tests.host.resizing.killed"]


@pytest.mark.parametrize("has_service", [False, True])
def test_the_command_can_be_killed_at_each_step(machine, has_service):
    if has_service:
        start_service(machine)
    machine.hold("--memory 2000 --cores 60")
    assert int(machine.spawn(KILLED).finish()[0]) > 10


@pytest.mark.parametrize("survivor", ["keeper", "dispatcher"])
def test_a_reservation_that_is_left_over_is_released(machine, survivor):
    machine.hear(machine.gated("--memory 2000 --cores 60"))
    if survivor == "dispatcher":
        os.kill(machine.keeper(1), signal.SIGKILL)
    else:
        (dispatcher,) = machine.dispatchers()
        os.kill(dispatcher, signal.SIGSTOP)  # The command would replace one that was dead.
    machine.spawn([*KILLED, "once"]).finish()
    assert eventually(lambda: agreed_size(machine, 1)) == (2000, 60)


def test_the_service_releases_it_alone_and_can_be_killed_too(machine):
    service = start_service(machine)
    job = machine.hold("--memory 2000 --cores 60")
    helpers = (job.pid, machine.keeper(1))
    for pid in helpers:
        os.kill(pid, signal.SIGSTOP)
    machine.spawn([*KILLED, "once"]).finish()
    assert in_entry(machine, 1).memory_mib == 4000
    service.kill()
    service.wait()
    start_service(machine)
    eventually(lambda: in_ledger(machine, 1) == (2000, 60))

    resize(machine, 1, "--memory 3000")
    assert agreed_size(machine, 1) == (3000, 60)
