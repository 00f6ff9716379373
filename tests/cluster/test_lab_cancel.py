"""Cancelling several jobs, on a machine that has a service."""

from tests.cluster.accounts import FIRST, SECOND, THIRD, workstation  # noqa: F401


def test_an_ended_job_is_passed_over_and_all_means_only_ones_own(lab):
    lab.start_service('administrators = ["second"]')
    ended = lab.detach(FIRST, "--memory 1Gi", "true")
    lab.ask(FIRST, "wait", ended)
    first, second, third = (lab.detach(FIRST, "--memory 1Gi", "sleep", "600") for _ in range(3))
    administrators = lab.detach(SECOND, "--memory 1Gi", "sleep", "600")

    assert "another user's" in lab.ask(THIRD, "cancel", ended, first, status=2)
    assert f"there is no job {ended} running or waiting" in lab.ask(FIRST, "cancel", ended, status=2)
    for account, job in ((FIRST, first), (SECOND, second)):
        assert lab.ask(account, "cancel", ended, job) == f"aliquot: job {ended} had already ended.\n"
    lab.ask(SECOND, "cancel", "--all")
    states = lab.states()
    assert [states[job] for job in (first, second, administrators)] == ["cancelled"] * 3
    assert states[third] in ("waiting", "running")
