"""The MIG checks pass on a sound driver, fail on a broken one, and leave the GPU as they found it."""

import json
import signal

import pytest

from aliquot.drivers.nvidia.mig_gpu import Profile
from aliquot.selftest.comparison.file import parse_recording
from aliquot.selftest.comparison.findings import compare
from aliquot.selftest.comparison.simulated import nearest_model
from aliquot.selftest.nvidia.mig_checks import judge_memory, judge_neighbour
from aliquot.selftest.nvidia.names import LIMITER_CHECKS, MIG_CHECKS
from aliquot.selftest.slices.messages import Filled
from tests.helpers import eventually
from tests.selftest.running import checks, fault, only, start

# The driver takes no notice of the placement that it is given.
ANYWHERE = """
    import pynvml
    create = pynvml.nvmlDeviceCreateGpuInstance
    pynvml.nvmlDeviceCreateGpuInstanceWithPlacement = lambda gpu, profile, placement: create(gpu, profile)
"""


def test_it_cuts_and_records_an_idle_gpu_and_leaves_one_with_an_instance_alone(new_lab, tmp_path):
    lab = new_lab("2xA30:mig")
    lab.machine.add_instance(0, "1g.6gb")
    theirs = lab.machine.instances(0)
    found = checks(lab, "--duration=1s", "--out", tmp_path / "made")
    statuses = {name: status for name, (status, _) in found.items()}
    assert statuses == dict.fromkeys(LIMITER_CHECKS, "skip") | dict.fromkeys(MIG_CHECKS, "pass")
    assert found["mig-placements"][1].startswith("the GPU took 4 1g.6gb, 2 2g.12gb, 1 4g.24gb")
    assert (lab.machine.instances(0), lab.machine.instances(1)) == (theirs, [])

    recording = parse_recording((tmp_path / "made").read_bytes())
    assert [nearest_model(device) for device in recording.header.devices] == ["A30:mig"]
    findings = {each.subject: each.recorded for each in compare(recording, recording)}
    assert findings["MIG profile index 7"] == "MIG 1g.6gb+me, id 21, 1g with 14 SMs, at most 1"
    assert findings["the placements of MIG profile index 1"] == "0:2 2:2"


def test_a_driver_that_places_instances_elsewhere_fails(new_lab, tmp_path):
    lab = new_lab("A30:mig")
    found = checks(lab, *only("mig-placements", "mig-overlap"), env=fault(tmp_path, "selftest", ANYWHERE), status=1)
    assert found["mig-placements"][0] == "fail"
    assert "was asked for at position 0, with a size of 1, and is at 3" in found["mig-placements"][1]
    assert found["mig-overlap"] == ("fail", "the driver made a 1g.6gb instance at position 3, over another")
    assert lab.machine.instances(0) == []


@pytest.mark.parametrize(
    ("seen", "status"),
    [
        (Filled(5952, 5856, "full"), "pass"),
        (Filled(5952, 7456, None), "fail"),
        (Filled(5952, 6400, "full"), "fail"),
        (Filled(5952, 3200, "full"), "fail"),
        (Filled(24000, 5856, "full"), "fail"),
    ],
)
def test_an_instances_memory_must_be_its_profiles(seen, status):
    assert judge_memory(Profile("1g.6gb", 14, 1, 14, 5952, 4, 1, (0,)), seen).status == status


def test_a_neighbour_that_stalls_fails():
    assert judge_neighbour([(0, 0), (0.1, 0.1), (0.2, 0.2)], 1).status == "pass"
    assert judge_neighbour([(0, 0), (0.1, 0.1), (3.1, 0.2)], 1).status == "fail"


def running(lab):
    """A selftest whose program has started on its instance."""
    selftest = start(lab, "--json", "--duration=10m", *only("mig-neighbour"))
    eventually(lambda: lab.machine.instances(0) and len(lab.processes()) > 1)
    return selftest


def test_it_removes_its_instances_when_it_is_interrupted(new_lab):
    lab = new_lab("A30:mig")
    selftest = running(lab)
    selftest.send_signal(signal.SIGTERM)
    assert selftest.finish(128 + signal.SIGTERM)[0] == ""
    assert lab.machine.instances(0) == []


def test_it_gives_way_to_someone_elses_instance_and_keeps_it(new_lab):
    lab = new_lab("A30:mig")
    selftest = running(lab)
    theirs = lab.machine.add_instance(0, "2g.12gb", 2)
    (check,) = json.loads(selftest.finish(2)[0])["checks"]
    assert (check["status"], check["detail"]) == ("skip", "another program has made a MIG instance on GPU 0")
    assert [instance.id for instance in lab.machine.instances(0)] == [theirs]
