import pytest

from aliquot.kube.owners.device_ids import holding_of
from aliquot.model.holding import Owner

UUID = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.mark.parametrize(
    ("id", "expected"),
    [
        (f"GPU-{UUID}", (f"GPU-{UUID}", True, None, None)),
        (f"GPU-{UUID}::3", (f"GPU-{UUID}", False, "3", None)),
        (f"MIG-{UUID}", (f"MIG-{UUID}", True, None, None)),
        (f"MIG-GPU-{UUID}/7/0", (f"GPU-{UUID}/gi7", True, None, None)),
        ("nvidia1", ("nvidia1", True, None, None)),
        ("nvidia1/vgpu0", ("nvidia1", False, "0", None)),
        ("nvidia0/gi9/vgpu2", ("nvidia0/gi9", False, "2", None)),
        ("Ascend910-4", ("npu4", True, None, None)),
        ("Ascend310P-2c.1cpu-116-1", ("npu1", False, None, 116)),
        (f"GPU-{UUID}-3", None),
        ("185011D4-21104518-A0C4ED94-14CC040A-56102003-1", None),
    ],
)
def test_each_plugins_ids_name_their_device_and_tokens_name_none(id, expected):
    holding = holding_of(Owner("team", "pod", "main"), id)
    assert (holding and (holding.device, holding.whole, holding.replica, holding.partition_id)) == expected
