"""`aliquot resize`, as a job's owner uses it."""

import json
import math
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from aliquot.cli import completers
from aliquot.cli.main import main
from aliquot.cli.resize import _device
from aliquot.host.owners import RunJobs
from aliquot.host.resizing.command import _reserve
from aliquot.model.grant import Slice
from aliquot.model.resize import Refusal, Size, resized
from tests.helpers import eventually
from tests.host.resizing.sizes import GIB, HOLDER, agreed_size, frees, gets, holder, resize, start_service, steward_of
from tests.lab import ALIQUOT

NPU_HOLDER = """
import sys
from aliquot.drivers.ascend import acl
chip, held = acl.Device(0), []
print(1, flush=True)
for line in sys.stdin:
    try:
        held.append(acl.Memory(int(line) * 2**20))
        print("true", flush=True)
    except acl.OutOfMemoryError:
        print("false", flush=True)
"""


def test_a_job_that_was_refused_memory_is_resized_and_gets_it(machine, monkeypatch):
    record = machine.folder / "use.json"
    job = holder(machine, f"--memory 8Gi --cores 30 --burst --record {record}")
    assert not gets(job, 10)
    assert resize(machine, 1, "--memory 12Gi") == "Job 1 now has 12288 MiB and 30% of the compute.\n"
    assert gets(job, 10)

    assert agreed_size(machine, 1) == (12 * GIB, 30)
    assert '"burst"' in (machine.find(1).folder.path / "grant/grant.json").read_text()
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(machine.state))
    assert [holding.memory_mib for holding in RunJobs().report([]).holdings] == [12 * GIB]
    assert [item.value for item in completers.running_jobs(None, None, "")] == ["1"]

    assert "holds 10" in resize(machine, 1, "--memory 9Gi --cores 90", status=2)
    assert agreed_size(machine, 1) == (12 * GIB, 30)
    job.finish()
    (use,) = json.loads(record.read_text())["devices"].values()
    assert (use["memory_mib"], use["first_memory_mib"], use.get("refused")) == (12 * GIB, 8 * GIB, None)


@pytest.mark.slow
@pytest.mark.parametrize("has_service", [False, True])
def test_growth_is_checked_like_a_new_job_and_a_shrink_lets_others_start(machine, has_service):
    if has_service:
        start_service(machine)
    first = machine.gated("--memory 40Gi --cores 50")
    answer = json.loads(resize(machine, first, "--cores 60 --json"))  # at once, as a script would
    assert (answer["job"], answer["devices"][0]["cores"]) == (first, 60)
    machine.hold("--memory 20Gi --cores 20")
    assert "has room for 61440 MiB, not 62464" in resize(machine, first, "--memory 61Gi", status=75)
    assert "has only 81920 MiB" in resize(machine, first, "--memory 81Gi", status=2)

    attached = machine.queue("--memory 25Gi")
    assert "reserved for job 3" in resize(machine, first, "--memory 41Gi", status=75)
    assert "still waiting" in resize(machine, 3, "--memory 1Gi", status=75)
    detached = machine.detach("--memory 26Gi", "true")
    assert "no compute cap" in resize(machine, first, "--memory 1Gi --cores 0")
    assert (attached.hear(), machine.ending(detached)) == (0, ("succeeded", 0))
    assert "has ended (succeeded)" in resize(machine, detached, "--cores 5", status=2)
    assert [(each["memory_mib"], each["cores"]) for each in machine.jobs()[0]["devices"]] == [(GIB, 0)]


@pytest.mark.slow
def test_a_job_can_resize_itself_up_to_the_device_and_back(machine):
    grow = " ".join([*ALIQUOT, "resize $ALIQUOT_JOB_ID --memory 80Gi >&2"])
    job = machine.start("--memory 1Gi", "sh", "-c", f'{grow} && exec "$@"', "sh", *HOLDER)
    assert (job.hear(), gets(job, 70)) == (1, True)
    frees(job)
    shutil.rmtree(machine.state / "ledger")
    resize(machine, 1, "--memory 2Gi")
    assert (gets(job, 3), gets(job, 1), agreed_size(machine, 1)) == (False, True, (2 * GIB, 0))


@pytest.mark.slow
def test_of_two_resizes_at_once_only_those_that_fit_hold(machine):
    for _ in range(2):
        machine.hold("--memory 10Gi")
    asked = [(1, "--memory=50Gi"), (2, "--memory=50Gi"), (1, "--cores=40")]
    commands = [machine.spawn([*ALIQUOT, "resize", *words]) for words in asked]
    assert sorted(command.wait(120) for command in commands) == [0, 0, 75]
    sizes = [eventually(lambda job_id=job_id: agreed_size(machine, job_id)) for job_id in (1, 2)]
    assert sizes in ([(50 * GIB, 40), (10 * GIB, 0)], [(10 * GIB, 40), (50 * GIB, 0)])


def test_a_ceiling_is_shown_only_while_it_is_above_the_guarantee():
    slices = (Slice("0", "nvidia", 0, 40, 0, ceiling_mib=40, borrowed_mib=32),)
    shown = []
    for memory_mib in (20, 40, 50, 10):
        slices = resized(slices, Size(memory_mib=memory_mib))
        shown.append(_device(slices[0])["memory_ceiling_mib"])
    assert shown == [40, None, None, 40]


@pytest.mark.slow
def test_an_ascend_soft_slice_is_resized_and_borrows(new_lab):
    lab = new_lab("1xAscend910B3")
    job = lab.start("--memory 8Gi --memory-ceiling 10Gi", sys.executable, "-c", NPU_HOLDER)
    steward_of(lab, job.hear())
    assert (gets(job, 9), gets(job, 8)) == (True, False)
    assert "18432 MiB and 30%" in resize(lab, 1, "--memory 18Gi --cores 30")
    assert (gets(job, 8), gets(job, 2)) == (True, False)
    assert "it holds 17" in resize(lab, 1, "--memory 16Gi", status=2)


@pytest.mark.slow
def test_what_cant_be_resized_is_refused_with_the_way_out(new_lab):
    lab = new_lab("2xA100-80GB")
    lab.hold("")
    assert "whole GPU, so no limiter counts its memory. Start it with --resizable" in resize(
        lab, 1, "--cores 5", status=2
    )
    assert "there is no job 9" in resize(lab, 9, "--memory 1Gi", status=2)

    lab.hold("--memory 1Gi")
    (counters,) = Path(lab.env["ALIQUOT_STATE_DIR"]).glob("*/active/2/counters/v1")
    counters.write_bytes(bytes(counters.stat().st_size))  # as an older release leaves it
    assert "older release's limiter" in resize(lab, 2, "--memory 2Gi", status=2)


def test_room_that_is_set_aside_outlasts_a_moment_in_which_it_seems_taken():
    job = SimpleNamespace(id=1, change="the change")
    answers = iter([(job, None, (2,)), (job, Refusal("no-room", "it is taken."), ()), (job, None, ())])
    ledger = SimpleNamespace(amend=lambda *_: next(answers))
    assert _reserve(job, Size(1), ledger, SimpleNamespace(ring=list), math.inf, print) == "the change"


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("1", "--memory, --cores or both"),
        ("train --cores 1", "'train' is no job or pod"),
        ("pod/ --cores 1", "'pod/' is no job or pod"),
        ("1 --cores 101", "--cores: 101 is out of range"),
        ("1 --memory 0", "--memory: '0' is no size"),
        ("1 --cores 1 -n research", "--namespace is for a pod"),
    ],
)
def test_bad_words_are_refused(line, says, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["aliquot", "resize", *line.split()])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    assert says in capsys.readouterr().err
