"""`aliquot run` between users who are not root. It is here because only root can become them."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster.accounts import Workstation, open_python_to_all
from tests.cluster.sandbox import WORK
from tests.host.crowd import crowd
from tests.lab import Lab, python

USERS = [{"user": uid, "group": uid, "extra_groups": [], "umask": 0o077} for uid in (4001, 4002)]


@pytest.fixture(scope="module", autouse=True)
def reachable_python(sandboxed):
    open_python_to_all()


@pytest.fixture
def lab(request):
    lab = Lab(WORK / request.node.name[:30], "2xA100-80GB")
    lab.env["HOME"] = "/"
    yield lab
    lab.close()


def test_50_jobs_of_two_users_with_random_kills(lab):
    assert Path(lab.env["ALIQUOT_STATE_DIR"]).stat().st_mode & 0o1000  # sticky, as /var/tmp is
    crowd(
        lab, lab.machine.folder / "audit", sys.executable, lambda n, *arguments: lab.start(*arguments, **USERS[n % 2])
    )


def test_users_see_but_cannot_cancel_each_others_jobs(lab):
    script = python("start(); allocate(1000); burner()(1000); tell(fits(allocate, 1000)); pause()")
    jobs = [lab.start("--memory 2Gi --cores 20", *script, **user) for user in USERS]
    assert [job.hear() for job in jobs] == [False, False]
    ids = {job["user"]: job["id"] for job in lab.jobs()}
    assert lab.aliquot("jobs", **USERS[0])[0].count("1248 of 2048") == 2
    assert "another user's" in lab.aliquot("cancel", ids["4002"], status=2, **USERS[0])[1]
    lab.aliquot("cancel", ids["4002"], **USERS[1])
    assert (jobs[0].poll(), jobs[1].wait()) == (None, 143)


def test_a_ledger_that_a_user_cannot_write_is_an_error():
    with closing(Workstation()) as lab:  # The user's home is made in /var/tmp.
        lab.state.mkdir(0o755)
        assert "Permission denied" in lab.start("", "true", **USERS[0]).finish(2)[1]
