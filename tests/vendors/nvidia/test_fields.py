import csv

from aliquot.vendors.nvidia.fields import FIELD_IDS
from tests.helpers import outside_data


def test_old_new_and_legacy_names_share_an_id():
    names = ["DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_GPU_TEMP_CELSIUS", "dcgm_gpu_temp"]
    assert {FIELD_IDS[name] for name in names} == {150}
    assert FIELD_IDS["dcgm_fi_prof_sm_active"] == 1002
    assert FIELD_IDS["dcgm_gpu_utilization"] == 203


def test_the_names_are_exactly_those_of_nvidias_releases():
    theirs = set()
    for file in ("dcgm_field_ids.csv", "legacy_fields.csv"):
        _, *rows = csv.reader((outside_data("monitoring/fields") / file).read_text().splitlines())
        for name, *ids in rows:
            theirs |= {(name, int(id)) for id in ids if id}
    assert set(FIELD_IDS.items()) == theirs
