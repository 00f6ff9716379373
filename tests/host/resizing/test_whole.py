"""A job with a whole GPU that has asked to be resizable."""

import pytest

from aliquot.host.owners import RunJobs
from aliquot.model.holding import Holding
from tests.helpers import eventually
from tests.host.resizing.sizes import GIB, HOLDER, agreed_size, gets, holder, resize


def test_a_whole_job_is_cut_and_a_waiting_job_starts_beside_it(machine, monkeypatch):
    job = holder(machine, "--resizable")
    assert gets(job, 10)
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(machine.state))
    (shown,) = RunJobs().report([]).holdings
    assert shown == Holding(shown.owner, shown.device, whole=True, memory_mib=80 * GIB, cores=100)
    waiting = machine.start("--memory 40Gi", *HOLDER)

    assert "holds 10" in resize(machine, 1, "--memory 8Gi", status=2)
    assert "still keeps others off the device. A --cores below 100" in resize(machine, 1, "--memory 20Gi")
    assert not gets(job, 15)
    assert not eventually(lambda: machine.find(2)).job.slices
    assert resize(machine, 1, "--cores 50") == "Job 1 now has 20480 MiB and 50% of the compute.\n"
    assert waiting.hear() == 2
    assert (gets(waiting, 39), gets(job, 5)) == (True, True)
    assert agreed_size(machine, 1) == (20 * GIB, 50)
    assert not RunJobs().report([]).holdings[0].whole


@pytest.mark.slow
def test_a_whole_ascend_chip_is_refused_the_flag(new_lab):
    lab = new_lab("1xAscend910B3")
    said = "".join(lab.aliquot("run", "--resizable", "--", "true", status=2))
    assert "it has a whole NPU, with no limiter. Give a --memory below the device's, for a soft slice." in said
