"""Where users' homes go, and what their jobs inherit, between ordinary accounts."""

import shutil
from contextlib import closing

import pytest

from tests.cluster.accounts import FIRST, GROUPS, SECOND, Workstation
from tests.helpers import eventually
from tests.lab import ALIQUOT


@pytest.fixture
def machine(sandboxed):
    with closing(Workstation()) as machine:
        yield machine


def test_the_services_jobs_outlast_its_whole_state_directory(machine):
    machine.start_service()
    running = machine.detach(FIRST, "--memory 60Gi", *machine.gated("gate", "true"))
    queued = machine.detach(FIRST, "--memory 60Gi", "true")
    machine.wait_for_start(FIRST, running)
    shutil.rmtree(machine.state, ignore_errors=True)
    eventually((machine.state / "service/socket").exists)
    assert "In the way: job 1" in machine.ask(SECOND, "run", "--no-wait", "true", status=75)
    machine.open_gate("gate")
    machine.ask(FIRST, "wait", running, queued)


def test_a_user_namespace_does_not_make_another_users_folder_pass_for_roots(machine):
    assert machine.shell(FIRST, "mkdir -m 1777 $1", machine.state)
    command = ["unshare", "-r", *ALIQUOT, "run", "--memory", "1Gi", "printenv", "LD_PRELOAD"]
    preloaded, _ = machine.spawn(command, **SECOND.options).finish()
    assert preloaded.startswith(f"{machine.state}-user-")


def test_a_job_has_a_group_that_its_owner_joined_after_the_dispatcher_started(machine):
    first = machine.detach(FIRST, "", *machine.gated("gate", "true"), extra_groups=[])
    machine.wait_for_start(FIRST, first)
    second = machine.detach(FIRST, "", "id", "-G")
    machine.open_gate("gate")
    assert str(GROUPS["datasets"]) in machine.ask(FIRST, "logs", "--follow", second).split()
