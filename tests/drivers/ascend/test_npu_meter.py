from aliquot.drivers.ascend.npu_fields import NPU_FIELDS
from tests.helpers import simulated

MIB = 1 << 20
START = """
import json, msgspec
from aliquot.drivers.ascend.npu_meter import NpuMeter, npu_addresses
from aliquot.sim import Machine
from tests.dcmi_client import Chip
machine, meters = Machine.current(), [NpuMeter(address) for address in npu_addresses()]
def tell(value): print(msgspec.json.encode(value).decode())
"""


def test_each_family_gives_its_own_figures_in_npu_exporters_units():
    script = """
for id in range(4):
    machine.use_npu(id, 700 + id, 4096, 80)
machine.set_npu(0, health=2, error_codes=[0x80E01801, 7])
machine.set_npu_temperature(0, 97)
tell([meter.read() for meter in meters])
"""
    readings = simulated("Ascend910A,Ascend910B3,Ascend910C,Ascend310P", START + script)
    a, b, c, p = (reading["fields"] for reading in readings)
    assert readings[1]["name"] == "910B3-Ascend-V1 (simulated)"
    assert (readings[1]["physical_id"], readings[1]["card"], readings[1]["pci_bus_id"]) == (0, 48, "0000:81:00.0")
    assert readings[1]["processes"] == [{"pid": 700, "memory_bytes": 4096 * MIB, "busy_ratio": 0.8}]
    assert [r["used_bytes"] / MIB for r in readings] == [4096] * 4
    assert [r["memory_bytes"] / MIB for r in readings] == [32768, 65536, 65536, 21527]
    no = "not_supported"
    expected = {
        "utilization": [80, 80, 80, 80],
        "vector_utilization": [no, 20, 20, 20],
        "cube_utilization": [no, 60, 60, no],
        "overall_utilization": [no, 80, 80, no],
        "hbm_used_memory": [4096, 4096, 4096, no],
        "hbm_utilization": [12, 6, 6, no],
        "hbm_ecc_enable_flag": [1, 1, 1, no],
        "used_memory": [939, no, no, 4096],
        "power": [290.5, 290.5, 290.5, 61.5],
        "voltage": [0.87] * 4,
        "temperature": [63, 97, 65, 64],
        "health_status": [1, 0, 1, 1],
        "network_status": [1, 1, 1, no],
        "error_code": [None, 0x80E01801, None, None],
        "error_code_1": [None, 7, None, None],
        "pcie_rx_cpl_bw": [no, 8, no, no],
        "hccs_bandwidth_info_total_tx": [no, 10, 10, no],
    }
    assert {key: [fields.get(key) for fields in (a, b, c, p)] for key in expected} == expected
    assert set(a) == {key for key in NPU_FIELDS if not key.startswith("error_code")}


def test_only_a_310p_tells_what_each_vnpu_uses():
    script = """
small, large = (Chip("libdcmi.so", 2).create(template) for template in ("vir02", "vir04"))
machine.use_npu(2, 10, 1000, 100, small)
machine.use_npu(2, 11, 3000, 50, large)
machine.use_npu(3, 12, 2000, 60, Chip("libdcmi.so", 3).create("vir05_1c_16g"))
readings = [meter.read() for meter in meters]
Chip("libdcmi.so", 2).destroy(small)
tell([*readings, meters[0].read()])
"""
    p, b, after = simulated("Ascend310P,Ascend910B3", START + script)
    assert [tuple(vnpu.values()) for vnpu in p["vnpus"] + b["vnpus"]] == [
        (132, "vir02", 2, 6144 * MIB, 1000 * MIB, 1.0),
        (133, "vir04", 4, 12288 * MIB, 3000 * MIB, 0.5),
        (148, "vir05_1c_16g", 5, 16384 * MIB, None, None),
    ]
    assert [(r["fields"]["utilization"], r["used_bytes"] / MIB) for r in (p, b, after)] == [
        (50, 4000),
        (15, 2000),
        (25, 3000),
    ]


def test_a_hung_chip_blocks_only_its_own_read_and_a_lost_one_raises():
    script = """
from concurrent.futures import ThreadPoolExecutor
machine.set_npu(2, hung=True)
hung = ThreadPoolExecutor().submit(meters[0].read)
others = [meters[1].read().physical_id for _ in range(2)], len(npu_addresses()), hung.done()
machine.set_npu(2, lost=True)
tell([*others, repr(hung.exception())])
"""
    *others, error = simulated("2xAscend910B3", START + script)
    assert others == [[3, 3], 2, False]
    assert error.startswith("DcmiError")
    assert "ioctl failed" in error
