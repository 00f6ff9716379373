"""Which chips a node in soft mode offers as soft, and what it says of the others."""

import json

import pytest

from tests.helpers import simulated

pytestmark = pytest.mark.slow

START = """
import json
from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.drivers.discovery import Discovery
from aliquot.model.kind import Offer
from aliquot.sim import Machine
from tests.dcmi_client import Chip
machine, seen = Machine.current(), {}
def look(name, **offer):
    devices = Discovery(Config(), Offer(**{"soft_chips": True, "switches_chips": True} | offer)).scan().devices
    seen[name] = [
        ("soft" if each.soft else "whole" if each.whole_only else "templates", each.slots, " ".join(each.notes))
        for each in devices
    ]
    return [each.index for each in devices]
"""


def looks(devices, script):
    return simulated(devices, f"{START}{script}\nprint(json.dumps(seen))")


def test_a_chip_is_soft_once_its_flag_is_set():
    script = """
first, second = look("not chosen", soft_chips=False)
look("by another than the agent", switches_chips=False)
machine.set_ascend_driver("25.2.0")
look("old driver")
machine.set_ascend_driver("25.5.0")
machine.set_ascend_host(virtual_machine=True)
look("virtual machine")
machine.set_ascend_host(as_root=False)
look("aliquot run", in_containers=False, switches_chips=False)
machine.set_ascend_host()
machine.occupy_npu(first)
chip = Chip("libdcmi.so", second)
vnpu = chip.create("vir05_1c_16g")
look("in use")
machine.occupy_npu(first, occupied=False)
chip.destroy(vnpu)
look("idle")
machine.occupy_npu(first)
look("with pods", switches_chips=False)
machine.occupy_npu(first, occupied=False)
machine.share_npu(first, shared=False)  # as a reboot does
look("after a reboot", switches_chips=False)
look("by the agent after a reboot")
"""
    seen = looks("2xAscend910B3", script)
    expected = {
        "not chosen": ("templates", 4, ""),
        "by another than the agent": ("whole", 10, "only the node's agent sets it"),
        "old driver": ("templates", 4, "needs driver 25.5 or newer, and this is 25.2.0"),
        "virtual machine": ("whole", 1, "shares no chip in a virtual machine"),
        "aliquot run": ("soft", 10, ""),
        "in use": ("whole", 10, "until the containers that use it have ended"),
        "idle": ("soft", 10, ""),
        "with pods": ("soft", 10, ""),
        "after a reboot": ("whole", 10, "its share flag is off"),
        "by the agent after a reboot": ("soft", 10, ""),
    }
    for name, (mode, slots, says) in expected.items():
        first = seen[name][0]
        assert (first[:2], says in first[2]) == ([mode, slots], True), (name, first)
    assert seen["in use"][1] == ["whole", 10, "not in soft mode: it still holds vNPUs"]


def test_a_910cs_dies_are_let_work_apart_where_the_driver_can():
    script = """
machine.set_ascend_driver("25.5.0")
look("with no such setting")
machine.set_ascend_driver("26.0.0")
look("joined", switches_chips=False)
look("apart")
assert Dcmi().dies_work_apart()
"""
    seen = looks("2xAscend910C", script)
    assert [[mode for mode, *_ in chips] for chips in seen.values()] == [["soft"] * 2, ["whole"] * 2, ["soft"] * 2]


def test_the_doctor_says_why_a_chip_is_not_soft(new_lab, tmp_path):
    lab = new_lab("1xAscend910B3")
    config = tmp_path / "config.yaml"
    config.write_text("vnpus: {hamiVnpuCore: true}")

    def check():
        flags = ("--node", "--json", "--host-root", lab.machine.folder, "--config", config)
        checks = {each["name"]: each for each in json.loads(lab.aliquot("doctor", *flags)[0])["checks"]}
        assert "vNPUs" not in checks
        return checks["soft slices"]

    unset = check()
    assert (unset["status"], "share flag is off" in unset["detail"]) == ("warning", True)
    (device,) = json.loads(lab.aliquot("devices", "--json")[0])["devices"]
    lab.machine.share_npu(device["index"])
    assert check()["status"] == "ok"
