"""Discovery, the meter and the sweeper on the hosts and chips that Huawei's driver treats differently."""

import json
import sys

import pytest

from aliquot.sim.chips import NPU_MODELS, Family
from aliquot.vendors.ascend.catalog import CHIPS
from tests.helpers import simulated

pytestmark = pytest.mark.slow

START = """
import asyncio, json, logging, msgspec
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.ascend.npu_meter import NpuMeter, npu_addresses
from aliquot.kube.agent.sweeper import Sweeper
from aliquot.config.config import Config
from aliquot.podspec.pod_requests import PodReader
from aliquot.sim import Machine
from tests.dcmi_client import Chip
machine, discovery = Machine.current(), Discovery(Config(), Config().offer)
async def no_pods(): return []
sweeper = Sweeper(PodReader(Config()), no_pods)
def sweep():
    scan = discovery.scan()
    def swept(device):
        if device.id not in scan.partitions: return device
        partitioner = discovery.driver_of(device).partitioner
        return asyncio.run(sweeper.sweep(partitioner, device, scan.partitions[device.id], []))
    return [swept(device) for device in scan.devices]
def readings(): return [NpuMeter(address).read() for address in npu_addresses()]
def tell(*values): print(msgspec.json.encode(values).decode())
"""


def listed(lab):
    found = json.loads(lab.aliquot("devices", "--json")[0])
    assert found["problems"] == []
    return found["devices"]


def doctor(lab, status=0):
    checks = json.loads(lab.aliquot("doctor", "--node", "--json", "--host-root", lab.machine.folder, status=status)[0])
    return {check["name"]: check for check in checks["checks"]}


def test_a_leaked_vnpu_stays_and_is_counted_until_the_agent_has_the_hosts_files():
    script = """
import aliquot.kube.agent.sweeper
aliquot.kube.agent.sweeper._VERDICT_S = 600
chip, elsewhere = Chip("libdcmi.so", 2), machine.folder / "container"
chip.create("vir05_1c_16g")
machine.set_ascend_files(elsewhere)
sweep()
stuck = [sweep()[0]]
(elsewhere / "run").mkdir(parents=True)
stuck += [sweep()[0]]
machine.set_ascend_files(machine.folder / "host")
tell(stuck, sweep()[0], chip.vnpus(), (machine.folder / "host/etc/vnpu.cfg").read_text())
"""
    (no_lock, no_list), after, left, at_boot = simulated("Ascend910B3", START + script)
    assert no_lock["surplus"] == no_list["surplus"] == ["vir05_1c_16g"]
    assert "(-8020)" in no_lock["notes"][0]
    assert "(-8014)" in no_list["notes"][0]
    assert "/run/vnpu_cfg_lock and /etc/vnpu.cfg" in no_list["notes"][0]
    assert (after.get("surplus"), after.get("notes"), left) == (None, None, {})
    assert "create-vnpu" not in at_boot


def test_a_user_who_is_not_root_sees_every_chip_and_is_not_told_that_it_has_no_vnpus(new_lab):
    lab = new_lab("8xAscend910B3")
    assert [device["vnpus"] for device in listed(lab)] == [[]] * 8
    lab.machine.set_ascend_host(as_root=False)
    devices = listed(lab)
    assert [(d["healthy"], d["ai_cores"], d["slots"], d["vnpus"]) for d in devices] == [(True, 20, 4, None)] * 8
    assert "vNPUs are unknown" in devices[0]["notes"][0]
    assert lab.start("--npus 2", "sh", "-c", "echo $ASCEND_RT_VISIBLE_DEVICES").finish()[0] == "0,1\n"
    assert doctor(lab)["vNPUs"]["status"] == "skipped"


def test_a_user_who_is_not_root_can_meter_every_chip_and_sweeps_nothing():
    script = """
machine.use_npu(0, 7, 2000, 60, Chip("libdcmi.so", 0).create("vir05_1c_16g"))
machine.set_ascend_host(as_root=False)
sweep()
tell(readings(), sweep())
"""
    readings, devices = simulated("8xAscend910B3", START + script)
    assert [(reading["ai_cores"], reading["vnpus"]) for reading in readings] == [(20, None)] * 8
    sliced = next(reading["fields"] for reading in readings if reading["physical_id"] == 0)
    assert (sliced["hbm_used_memory"], sliced["pcie_rx_cpl_bw"]) == (2000, "no_permission")
    assert len(devices) == 8


def test_small_vnpus_in_two_groups_are_reported_as_scattered():
    script = """
chip = Chip("libdcmi.so", 2)
first, second, third = (chip.create("vir01") for _ in range(3))
chip.destroy(second)
tell(sweep()[0])
"""
    assert simulated("Ascend310P", START + script)[0].get("scattered_groups") == 2


# By model: its resource, MiB and AI cores.
MISSING = {
    "Ascend910A": ("Ascend910A", 32768, 32),
    "Ascend910ProA": ("Ascend910ProA", 32768, 32),
    "Ascend910PremiumA": ("Ascend910PremiumA", 32768, 32),
    "Ascend910ProB": ("Ascend910ProB", 32768, 30),
    "Ascend910B-gen1": ("Ascend910B-gen1", 32768, 30),
    "Ascend910B1": ("Ascend910B1", 65536, 24),
    "Ascend910B2C": ("Ascend910B2C", 65536, 24),
    "Ascend310P1": ("Ascend310P1", 21527, 10),
    "Ascend310P5": ("Ascend310P5", 21527, 8),
    "Ascend310P7": ("Ascend310P7", 21527, 8),
    "Ascend910C-9362": ("Ascend910C", 65536, 20),
    "Ascend910C-9363": ("Ascend910C", 32768, 20),
    "Ascend910C-9372": ("Ascend910C", 65536, 20),
    **{f"Ascend910C-{variant}": ("Ascend910C", 65536, 24) for variant in (9381, 9382, 9391, 9392)},
}
OF_950 = {
    "Ascend950PR": ("Ascend950PR", 131072, 36),
    "Ascend950PR-957c": ("Ascend950PR", 86016, 28),
    "Ascend950DT": ("Ascend950DT", 147456, 36),
}


@pytest.mark.parametrize("models", [MISSING, OF_950], ids=["older", "950"])
def test_every_chip_is_offered_and_metered(models):
    script = """
scan = discovery.scan()
for npu in scan.details.values():
    machine.use_npu(npu.physical_id, 7, 4096, 80)
tell(scan.devices, readings(), scan.problems)
"""
    devices, readings, problems = simulated(",".join(models), START + script)
    by_id = {device["id"]: device for device in devices}
    assert (problems, len(devices)) == ([], len(models))
    offered = [by_id[reading["uuid"]] for reading in readings]
    assert [(d["kind"], d["memory_mib"], d["ai_cores"]) for d in offered] == list(models.values())
    for reading, (_, memory_mib, ai_cores) in zip(readings, models.values(), strict=True):
        assert (reading["memory_bytes"] >> 20, reading["ai_cores"]) == (memory_mib, ai_cores)
        assert (reading["used_bytes"] >> 20, reading["fields"]["utilization"]) == (4096, 80)
        assert [process["pid"] for process in reading["processes"]] == [7]
        assert "failed" not in reading["fields"].values()


def test_a_950_goes_by_its_logic_id_and_is_given_whole(new_lab):
    lab = new_lab("2xAscend950DT")  # Their physical ids are 2 and 3.
    assert [(d["resource"], d["index"], d["slots"], d["notes"]) for d in listed(lab)] == [
        ("huawei.com/Ascend950DT", index, 1, []) for index in (0, 1)
    ]
    assert lab.start("--npus 2", "sh", "-c", "echo $ASCEND_RT_VISIBLE_DEVICES").finish()[0] == "0,1\n"
    assert doctor(lab)["Ascend driver"]["detail"] == "26.0.0"


def test_the_driver_takes_every_slice_that_placement_gives_until_the_chip_is_full():
    script = """
from aliquot.host.fitting import machine_state, slices_for
from aliquot.vendors.ascend.kinds import chips_in
from aliquot.model.request import Request
from aliquot.model.fit_failure import DeviceFitFailure
made = {}
for device in discovery.scan().devices:
    listed, chip = chips_in(Config().kinds)[device.kind], Chip("libdcmi.so", device.index)
    for template in listed.templates:
        request = Request(device.kind, 1, template.memory_mib, cores=listed.percent(template), template=template.name)
        held = []
        while not isinstance(got := slices_for(machine_state((device,), held), request, {device.id}), DeviceFitFailure):
            chip.create(got[0].template)
            held += got
        made.setdefault(device.model.split(" V1")[0], []).append(list(chip.vnpus().values()))
        for id in chip.vnpus():
            chip.destroy(id)
tell(made)
"""
    models = [name for name, model in NPU_MODELS.items() if model.family != Family.ASCEND_950]
    [made] = simulated(",".join(models), START + script)
    assert {model.split()[0] for model in made} == {chip.word for chip in CHIPS if chip.templates}
    assert made["Ascend910B2"] == made["Ascend910C 9382"] == [["vir06_1c_16g"] * 4, ["vir12_3c_32g"] * 2]
    assert made["Ascend910C 9362"] == [["vir05_1c_16g"] * 4, ["vir10_3c_32g"] * 2]
    assert made["Ascend910C 9363"] == [[], []]
    assert [len(each) for each in made["Ascend910A"]] == [0, 0, 0, 0, 16, 8, 4, 2]  # with 16 GiB, and with 32
    assert [len(each) for each in made["Ascend910ProB"]] == [15, 7, 3, 1]


@pytest.mark.parametrize(
    ("model", "host", "driver", "why"),
    [
        ("Ascend910B3", {"virtual_machine": True}, {}, "virtual machine"),
        ("Ascend910A", {"virtual_machine": True}, {}, "virtual machine"),
        ("Ascend910C", {"virtual_machine": True}, {}, "virtual machine"),
        ("Ascend910A", {"smp": True}, {}, "SMP"),
        ("Ascend910A-16GB", {}, {}, "half of the memory"),
        ("Ascend910C", {}, {"version": "25.5.0"}, "26.0"),
        ("Ascend310P", {"virtual_machine": True}, {}, None),
    ],
)
def test_a_chip_that_the_host_cannot_slice_is_offered_whole_and_the_doctor_says_why(new_lab, model, host, driver, why):
    lab = new_lab(model)
    lab.machine.set_ascend_host(**host)
    lab.machine.set_ascend_driver(**driver)
    [device], check = listed(lab), doctor(lab)["vNPUs"]
    if why is None:
        assert (device["whole_only"], device["slots"], check["status"]) == (False, 7, "ok")
    else:
        assert (device["healthy"], device["whole_only"], device["slots"]) == (True, True, 1)
        assert check["status"] == "warning"
        assert why in check["detail"]
        assert why in device["notes"][0]


def test_only_the_chips_of_a_duo_card_are_tied_together():
    [devices] = simulated("4xAscend310P-Duo,2xAscend310P", START + "tell(discovery.scan().devices)")
    assert [device.get("duo_card") for device in devices] == [24, 24, 48, 48, None, None]


def test_a_job_avoids_the_twin_of_a_chip_that_is_sliced(new_lab):
    lab = new_lab("4xAscend310P-Duo")
    lab.spawn([sys.executable, "-c", START + "Chip('libdcmi.so', 0).create('vir02')"]).finish()
    assert lab.start("--npus 2", "sh", "-c", "echo $ASCEND_RT_VISIBLE_DEVICES").finish()[0] == "2,3\n"
    assert "busy" in lab.start("--npus 3 --no-wait", "true").finish(75)[1]


def test_a_job_keeps_to_one_ring(new_lab):
    lab = new_lab("8xAscend910A")
    middle = {"ASCEND_RT_VISIBLE_DEVICES": "2,3,4,5"}
    assert "a job can have 1, 2, 4 or 8" in lab.start("--npus 3", "true").finish(2)[1]
    assert "the most that fit in one HCCS ring is 2" in lab.start("--npus 4", "true", env=middle).finish(2)[1]
    for chip in "07":
        lab.hold("--npus 1", env={"ASCEND_RT_VISIBLE_DEVICES": chip})
    assert "the most that fit in one HCCS ring is 3" in lab.start("--npus 4 --no-wait", "true").finish(75)[1]


def test_an_operator_can_overrule_the_guess_that_a_chip_cannot_be_sliced(new_lab, tmp_path):
    lab, config = new_lab("Ascend910C"), tmp_path / "config.yaml"
    lab.machine.set_ascend_driver("25.5.0")
    config.write_text("aliquot: {alwaysSlice: true}")
    [device] = json.loads(lab.aliquot("devices", "--json", "--config", config)[0])["devices"]
    assert (device["whole_only"], device["slots"], device["notes"]) == (False, 4, [])
