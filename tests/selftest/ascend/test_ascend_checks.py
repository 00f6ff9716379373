"""The Ascend checks pass where the catalog is right, and fail where it isn't."""

import json
import sys

import pytest

from aliquot.selftest.ascend.rows import MadeVnpu, Vnpus
from aliquot.selftest.ascend.templates import judge_templates
from aliquot.sim.chips import NPU_MODELS
from aliquot.vendors.ascend.catalog import Chip, Template
from tests.selftest.running import checks, fault, only, refusal

OF_THE_CATALOG = only("ascend-discovery", "ascend-templates")

# The catalog's 910B3 is changed.
WRONG_CATALOG = """
    from msgspec.structs import replace
    from aliquot.vendors.ascend import catalog
    from aliquot.vendors.ascend.catalog import Template
    catalog.CHIPS = tuple(replace(c, {}) if c.name == "910B3" else c for c in catalog.CHIPS)
"""


def test_every_chip_that_has_templates_takes_as_many_as_the_scheduler_would_place(new_lab):
    models = [name for name in NPU_MODELS if not name.startswith(("Ascend950", "Ascend910C-", "Ascend910A-"))]
    lab = new_lab(",".join(models))
    lab.machine.set_ascend_driver("26.0.0")
    found = checks(lab, *OF_THE_CATALOG)
    assert [(name, status) for name, (status, _) in found.items()] == [
        ("ascend-discovery", "pass"),
        ("ascend-templates", "pass"),
    ]
    assert "an Ascend910B2 took 4 vir06_1c_16g, 2 vir12_3c_32g" in found["ascend-templates"][1]
    assert "an Ascend310P took 7 vir01, 3 vir02, 1 vir04" in found["ascend-templates"][1]
    devices = json.loads(lab.aliquot("devices", "--json")[0])["devices"]
    assert [device["vnpus"] for device in devices] == [[]] * len(models)


def test_a_910_of_half_the_size_is_no_fault(new_lab):
    found = checks(new_lab("Ascend910A-16GB"), *OF_THE_CATALOG)
    assert (found["ascend-discovery"][0], found["ascend-templates"][0]) == ("pass", "skip")


@pytest.mark.parametrize(
    ("change", "check", "says"),
    [
        ("name='910X'", "ascend-discovery", "is a 910B3, which is not in the catalog"),
        ("ai_cores=24", "ascend-discovery", "has 20 AI cores, and the catalog says 24"),
        ("templates=(Template('vir03_1c_8g', 8192, 3, 1),)", "ascend-templates", "the driver made 0 where"),
        ("templates=(Template('vir05_1c_16g', 8192, 4, 1),)", "ascend-templates", "the driver made 4 where"),
    ],
)
def test_a_wrong_catalog_fails_and_leaves_no_vnpu(new_lab, tmp_path, change, check, says):
    lab = new_lab("Ascend910B3")
    wrong = fault(tmp_path, "selftest", WRONG_CATALOG.format(change))
    status, detail = checks(lab, *OF_THE_CATALOG, env=wrong, status=1)[check]
    assert status == "fail"
    assert says in detail
    (device,) = json.loads(lab.aliquot("devices", "--json")[0])["devices"]
    assert device["vnpus"] == []


@pytest.mark.parametrize(
    ("made", "status"),
    [
        (MadeVnpu("vir05_1c_8g", 5, 7168, None), "pass"),  # as on boards that keep some for the driver
        (MadeVnpu("vir05_1c_8g", 5, 4096, None), "fail"),
        (MadeVnpu("vir05_1c_8g", 5, None, None), "fail"),
        (MadeVnpu("vir05_1c_8g", 4, 8192, None), "fail"),
        (MadeVnpu("", 5, 8192, None), "fail"),
    ],
)
def test_a_vnpu_must_read_back_as_the_catalog_has_it(made, status):
    chip = Chip("910B4", "Ascend910B4", 32768, 32768, 20, 7, (Template("vir05_1c_8g", 8192, 5, 1),))
    assert judge_templates(chip, [Vnpus(chip.word, "vir05_1c_8g", 1, [made], None)]).status == status


@pytest.mark.parametrize(
    ("host", "says"), [({"as_root": False}, "only root may"), ({"virtual_machine": True}, "in a virtual machine")]
)
def test_where_no_vnpu_can_be_made_the_templates_are_skipped(new_lab, host, says):
    lab = new_lab("Ascend910B3")
    lab.machine.set_ascend_host(**host)
    found = checks(lab, *OF_THE_CATALOG)
    assert (found["ascend-discovery"][0], found["ascend-templates"][0]) == ("pass", "skip")
    assert says in found["ascend-templates"][1]


def test_a_card_is_left_alone_if_either_of_its_chips_is_used(new_lab):
    lab = new_lab("2xAscend310P-Duo")
    lab.machine.use_npu(3, pid=4321, memory_mib=2000, percent=0)
    assert "there is no idle device: chip 3: it has 1 program." in refusal(lab)
    lab.machine.use_npu(3, pid=4321, memory_mib=0, percent=0)
    create = "from tests.dcmi_client import Chip; Chip('libdcmi.so', 3).create('vir01')"
    lab.spawn([sys.executable, "-c", create]).finish()
    assert "there is no idle device: chip 3: it has 1 vNPU." in refusal(lab)
