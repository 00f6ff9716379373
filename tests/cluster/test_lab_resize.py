"""Resizes and loans between ordinary accounts, which can neither signal each other nor write each other's files."""

import json
import sys

import pytest

from aliquot.drivers.limiter import set_limits
from aliquot.model.grant import Slice
from tests.cluster.accounts import FIRST, SECOND, SUPERUSER, THIRD, workstation  # noqa: F401
from tests.cluster.meddler import Meddler, entry_of
from tests.helpers import eventually
from tests.host.resizing.sizes import GIB, frees, gets, holder

ELASTIC = "--memory 8Gi --memory-ceiling 70Gi"
IMPATIENT_SERVICE = """
from aliquot.host.daemon import rounds, server
rounds._RECALL_S = 0
server.serve(None)
"""


def memory_of(lab, job_id):
    return lab.listed()[job_id]["devices"][0]["memory_mib"]


@pytest.mark.parametrize("has_service", [False, True])
def test_only_the_owner_resizes_and_a_borrower_gives_way_to_another_user(lab, has_service):
    if has_service:
        lab.start_service('administrators = ["@operators"]')
    borrower = holder(lab, ELASTIC, **FIRST.options)
    assert gets(borrower, 60)
    for account, way_out in ((SECOND, "Ask them"), (THIRD, "Ask them"), (SUPERUSER, "Use sudo -u first")):
        assert f"only its owner can change it. {way_out}" in lab.ask(account, "resize", 1, "--cores", 5, status=2)

    # Nor can another user hold a resize or a loan up, with the locks that they can take.
    meddle = Meddler(lab, SECOND)
    assert meddle("changes_that_work", lab.home(FIRST)) == []
    assert "v1" in meddle("lock_for_reading", lab.home(FIRST))
    lab.ask(FIRST, "resize", 1, "--memory", "10Gi")
    frees(borrower)
    guaranteed = holder(lab, "--memory 40Gi", **SECOND.options)
    assert (gets(guaranteed, 39), gets(borrower, 30)) == (True, True)

    lab.ask(SECOND, "resize", 2, "--memory", "70Gi")
    assert "job 2 needed it" in borrower.finish(123)[1]
    assert gets(guaranteed, 30)


def test_with_the_service_a_user_gains_no_room_by_their_files_or_questions(lab):
    lab.start_service("devices = 0.5")
    lab.hold("--memory 10Gi", **FIRST.options)
    lab.hold("--memory 10Gi", **SECOND.options)
    assert "you may hold 0.5 at once" in lab.ask(SECOND, "resize", 2, "--memory", "41Gi", status=2)

    folder = lab.folder_of(SECOND, 2)
    entry = entry_of(folder)
    large = [entry["slices"][0] | {"memory_mib": 70 * GIB, "ceiling_mib": 80 * GIB}]
    forged = entry | {"slices": large, "change": {"old": large, "new": large}}
    (folder / "started.json").write_text(json.dumps({"version": 1, "job": forged}))
    set_limits(folder / "counters/v1", folder / "counters/locks", [Slice(**large[0])], [Slice(**large[0])])
    meddle = Meddler(lab, SECOND)
    meddle("ask", "Settle", job_id=2)
    _, refusal, _ = meddle("ask", "Borrow", job_id=2, least_mib=[20 * GIB], wanted_mib=[20 * GIB])["answer"]
    assert refusal["cause"] == "no-room"
    assert "needs a limit" in meddle("ask", "Borrow", job_id=2, least_mib=[], wanted_mib=[])["refusal"]["message"]
    for kind, fields in (("Resize", {"size": {"memory_mib": 1}}), ("Settle", {})):
        assert meddle("ask", kind, job_id=1, **fields)["refusal"]["kind"] == "unknown-job"
    assert [memory_of(lab, job_id) for job_id in (1, 2)] == [10 * GIB] * 2


def test_the_service_evicts_a_borrower_whose_owner_has_stopped_its_helpers(lab):
    service = lab.spawn([sys.executable, "-c", IMPATIENT_SERVICE])
    assert "serving the ledger" in service.stderr.readline()
    borrower = holder(lab, ELASTIC, **FIRST.options)
    assert gets(borrower, 60)
    with lab.paused(FIRST, names=("aliquot-steward", "aliquot-keeper")):
        assert gets(holder(lab, "--memory 40Gi", **SECOND.options), 39)
    assert "job 2 needed it" in borrower.finish(123)[1]


def test_on_a_full_disk_the_old_size_stays(lab):
    job = holder(lab, "--memory 8Gi --memory-ceiling 20Gi", **FIRST.options)
    filler = lab.fill_disk()
    for size in ("4Gi", "12Gi"):
        assert "Free some space" in lab.ask(FIRST, "resize", 1, "--memory", size, status=2)
    assert (gets(job, 10), gets(job, 7), memory_of(lab, 1)) == (False, True, 8 * GIB)
    filler.unlink()
    lab.ask(FIRST, "resize", 1, "--memory", "12Gi")
    eventually(lambda: gets(job, 10))
