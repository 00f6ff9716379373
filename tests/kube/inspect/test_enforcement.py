"""What `aliquot status` and `aliquot doctor` say of a slice's sizes, and of what enforces them."""

import msgspec
from msgspec.structs import replace

from aliquot.kube.inspect.doctor.enforcement import check_enforcement
from aliquot.kube.inspect.status import describe
from aliquot.kube.objects import resizes
from aliquot.kube.objects.driver_limits import DriverLimit, written_driver_limits
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.resizes import Record, Step
from aliquot.model.device import INVENTORY_ANNOTATION, DriverLimitUse, encode_inventory
from aliquot.model.grant import Slice
from aliquot.support.documents import convert
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.kube.inspect.test_status import MIG_GPU, look, shown
from tests.kube.owners.bound_pods import bound, fraction, mig
from tests.kube.world import READER

IN_USE = DriverLimitUse(None)
SET = DriverLimit({"GPU-1": 8704})


def node(name="n", driver_limit=IN_USE, resizes=True):
    devices = (MIG_GPU, *(offer_gpu(READER.config.offer, f"GPU-{index}", "A100", index, 81920) for index in (1, 2)))
    annotations = {INVENTORY_ANNOTATION: encode_inventory(devices, resizes=resizes, driver_limit=driver_limit)}
    status = {"allocatable": {"nvidia.com/gpu": "30"}}
    return convert({"metadata": {"name": name, "annotations": annotations}, "status": status}, NodeObject)


def limited(pod, **limits):
    pod.metadata.annotations.update(written_driver_limits(limits))
    return pod


PODS = [
    bound("instance", mig(0)),
    bound("whole", Slice("GPU-2", "nvidia", 2, 81920, 100)),
    bound("starting", fraction("GPU-1")),
    limited(bound("backed", fraction("GPU-1")), main=SET),
    limited(bound("pair", fraction("GPU-1"), ["a", "b"]), a=SET, b=DriverLimit(problem="Not Supported")),
]


def slices(status):
    return {piece.pod: piece for device in status.nodes[0].devices for piece in device.slices}


def test_each_slice_has_its_enforcer():
    def enforcers(on):
        return {name: piece.enforced_by for name, piece in slices(describe(look([on], PODS), READER)).items()}

    expected = {"instance": "hardware", "whole": "nothing", "starting": "limiter", "pair": "limiter"}
    assert enforcers(node()) == expected | {"backed": "limiter+driver"}
    for since in (None, DriverLimitUse("the driver is older now")):
        assert enforcers(node(driver_limit=since)) == expected | {"backed": "limiter"}


def test_a_limit_that_the_driver_would_not_lower_is_not_said_to_enforce_the_slice():
    stuck = limited(bound("cut", fraction("GPU-1")), main=DriverLimit({"GPU-1": 60000}, problem="Invalid Argument"))
    assert slices(describe(look([node()], [stuck]), READER))["cut"].enforced_by == "limiter"


def test_a_loan_a_ceiling_and_a_resize_under_way_are_shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    piece = replace(fraction("GPU-1"), borrowed_mib=2048, ceiling_mib=40960)
    elastic = bound("elastic", piece)
    step = Step(1, "main", (replace(piece, memory_mib=20000, borrowed_mib=0, cores=0),))
    elastic.metadata.annotations.update(resizes.written(Record(1, 1, step)))
    status = describe(look([node()], [elastic]), READER)
    notes = "6144 MiB guaranteed, 2048 borrowed; ceiling 40960 MiB; resizing to 20000 MiB and no cap"
    assert f"ml/elastic/main 8192 MiB 30% limiter {notes}" in shown(status, capsys)
    sizes = {"memory_mib": 8192, "guaranteed_mib": 6144, "borrowed_mib": 2048, "ceiling_mib": 40960}
    expected = sizes | {"resizing_to": {"memory_mib": 20000, "cores": 0}}
    assert expected.items() <= msgspec.to_builtins(slices(status)["elastic"]).items()


def test_doctor_counts_the_enforcers_and_says_what_each_node_lacks():
    nodes = [node(), node("v1", DriverLimitUse("it needs cgroup v2")), node("old", None, resizes=False)]
    checks = check_enforcement(look(nodes, PODS), READER.config)
    counts = (
        "1 slice by the hardware; 1 slice by the limiter and the driver; 2 slices by the limiter; 1 slice by nothing"
    )
    assert [check[:3] for check in checks] == [
        ("enforcement", "ok", f"{counts}, having a whole device"),
        ("driver's limit", "ok", "on n it is in use"),
        ("driver's limit", "ok", "on v1 it is not in use: it needs cgroup v2"),
        ("driver's limit", "warning", "it can't be set for ml/pair: Not Supported"),
        ("resizing", "warning", "the agent on old can't resize pods or lend them memory"),
    ]
