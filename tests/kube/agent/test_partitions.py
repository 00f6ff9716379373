import pytest

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Vnpu
from aliquot.drivers.ascend.partitioner import VnpuPartitioner
from aliquot.drivers.ascend.scanner import as_partition
from aliquot.kube.agent.partitions import audit
from aliquot.kube.objects.injection import grant_annotations
from aliquot.model.device import Device
from aliquot.model.grant import Grant, Slice
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from tests.helpers import npu, pod

CHIP = Device("chip", "Ascend310P", "310P3", index=0, memory_mib=21527, slots=7)
PARTITIONER = VnpuPartitioner(dcmi=None, npus={})


def vnpu(id, template="vir02", in_use=False, group=0):
    return as_partition(Vnpu(id, template, in_use, group, int(template[-1])))


def holder(template="vir02", state="running", phase="Running", on="chip"):
    grant = Grant("main", "app", (Slice(on, "Ascend310P", 0, 1, 1, template),))
    status = {"phase": phase, "containerStatuses": [{"name": "main", "state": {state: {}}}]}
    return convert(pod(npu("310P"), annotations=grant_annotations((grant,), Config())) | {"status": status}, Pod)


def hamis(on="chip"):
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}
    record = {"hami.io/Ascend310P-devices-allocated": f"{on},Ascend310P,6144,0:;"}
    return convert(pod(npu("310P", memory=6144), annotations=record) | {"status": status}, Pod)


@pytest.mark.parametrize(
    ("vnpus", "pods", "leaked", "surplus"),
    [
        ([vnpu(100)], [], [100], 1),
        ([vnpu(100)], [holder()], [], 0),
        ([vnpu(100)], [holder(state="waiting")], [], 1),
        ([vnpu(100)], [holder(phase="Failed")], [100], 1),
        ([vnpu(100)], [holder(on="another chip")], [100], 1),
        ([vnpu(100), vnpu(101, "vir01")], [holder()], [101], 1),
        ([vnpu(100, in_use=True), vnpu(101)], [holder()], [], 1),
        ([vnpu(100, in_use=True)], [], [], 1),
        ([vnpu(100)], [holder(template=None)], [], 1),
        ([vnpu(100)], [convert(pod(npu("310P")), Pod)], [], 1),
        ([vnpu(100)], [convert(pod(annotations={"grant.aliquot.io/main": "?"}), Pod)], [], 1),
        ([vnpu(100)], [hamis()], [], 0),
        ([vnpu(100), vnpu(101, "vir01")], [hamis()], [], 1),
        ([vnpu(100)], [hamis(on="another chip")], [], 1),
        ([vnpu(100)], [convert(pod(), Pod)], [100], 1),
    ],
)
def test_only_what_no_pod_could_own_is_leaked(vnpus, pods, leaked, surplus):
    result = audit(CHIP, vnpus, pods, PodReader(Config()), PARTITIONER)
    assert ([v.id for v in result.leaked], result.surplus.total()) == (leaked, surplus)


@pytest.mark.parametrize(("groups", "scattered"), [((0, 0, 1), 0), ((0, 1), 2), ((0, 1, 3), 3)])
def test_scattered_groups_are_reported_only_when_they_waste_one(groups, scattered):
    vnpus = [vnpu(100 + n, "vir01", group=group) for n, group in enumerate(groups)]
    assert PARTITIONER.scattered_groups(vnpus) == scattered
