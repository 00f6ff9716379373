import random

import pytest

from aliquot.drivers.ascend.meter import in_common_form
from aliquot.drivers.ascend.readings import NpuReading, VnpuReading
from aliquot.model.holding import Holding, Owner
from aliquot.model.readings import Missing, Process, Unit
from aliquot.monitor.attribution import divide
from aliquot.monitor.owners import Ownership
from aliquot.monitor.sample import sample_device

GIB = 2**30
A, B = Owner("team", "a", "main"), Owner("team", "b", "main")


def gpu(processes, used_gib, busy=0.5, **fields):
    return Unit(["GPU-0", "nvidia1"], processes, 80 * GIB, used_gib * GIB, busy, **fields)


def owned(holdings, pids=None, unknown=()):
    by_device = {}
    for holding in holdings:
        by_device.setdefault(holding.device, []).append(holding)
    return Ownership(by_device, pids or {}, unknown)


def divide_npu(npu, ownership):
    return sample_device(in_common_form(npu), ownership).shares


def used(shares):
    return {use.owner: (use.memory_used_bytes, use.compute_used_ratio) for use in shares.slices}


@pytest.mark.parametrize("seed", range(200))
def test_slices_and_the_rest_add_up_to_the_device(seed):
    choose = random.Random(seed)
    owners = [Owner("team", f"pod-{n}", "main") for n in range(choose.randint(1, 6))]
    processes = [Process(pid, choose.randint(1, 5) * GIB, choose.random() / 3) for pid in range(choose.randint(0, 9))]
    pids = {p.pid: choose.choice(owners) for p in processes if choose.random() < 0.8}
    # An owner may be listed twice, under different names for the device, or not at all.
    holdings = [Holding(owner, choose.choice(["GPU-0", "nvidia1"])) for owner in choose.choices(owners, k=len(owners))]
    elsewhere = Holding(Owner("team", "elsewhere", "main"), "GPU-1")
    memory = sum(process.memory_bytes for process in processes)

    shares = divide(gpu(processes, memory // GIB), owned([*holdings, elsewhere], pids))

    assert sorted(use.owner.pod for use in shares.slices) == sorted(
        {owner.pod for owner in (*pids.values(), *(holding.owner for holding in holdings))}
    )
    for use in shares.slices:
        assert use.memory_used_bytes == sum(p.memory_bytes for p in processes if pids.get(p.pid) == use.owner)
    assert sum(use.memory_used_bytes for use in shares.slices) + shares.unowned_memory_bytes == memory
    compute = sum(use.compute_used_ratio for use in shares.slices) + shares.unowned_compute_ratio
    assert compute == pytest.approx(min(1, sum(process.busy_ratio for process in processes)))


@pytest.mark.parametrize(
    ("processes", "unknown"),
    [([Process(7, 3 * GIB, 0.5)], {7}), ([], ()), (None, ())],
    ids=["foreign ids", "left out", "no list"],
)
def test_hidden_processes_are_unknown_when_shared_and_the_holders_when_whole(processes, unknown):
    unit = gpu(processes, used_gib=3)
    shared = divide(unit, owned([Holding(A, "GPU-0"), Holding(B, "GPU-0", used_bytes=GIB)], unknown=unknown))
    assert used(shared) == {A: (None, None), B: (GIB, None)}
    assert shared.unowned_memory_bytes is None
    assert used(divide(unit, owned([Holding(A, "GPU-0")], unknown=unknown))) == {A: (None, None)}
    assert used(divide(unit, owned([Holding(A, "GPU-0", whole=True)], unknown=unknown))) == {A: (3 * GIB, 0.5)}


def test_a_stranger_on_a_whole_gpu_is_not_charged_to_its_holder():
    shares = divide(gpu([Process(7, 3 * GIB, None)], 3), owned([Holding(A, "GPU-0", whole=True)]))
    assert used(shares) == {A: (0, 0)}
    assert (shares.unowned_memory_bytes, shares.unowned_compute_ratio) == (3 * GIB, None)


def test_a_mig_instances_compute_is_a_share_of_the_gpu_and_is_not_divided():
    unit = gpu([Process(7, GIB, None), Process(8, GIB, None)], 2, share=0.25)
    (alone,) = divide(unit, owned([Holding(A, "GPU-0", whole=True)], {7: A, 8: A})).slices
    assert (alone.compute_used_ratio, alone.compute_limit_ratio) == (0.125, 0.25)
    shared = divide(unit, owned([], {7: A, 8: B}))
    assert (used(shared), shared.why_missing) == ({A: (GIB, None), B: (GIB, None)}, Missing.NOT_SUPPORTED)


def test_vnpus_that_cannot_be_told_apart_get_no_figures():
    vnpus = tuple(VnpuReading(100 + n, "vir02", 2, 6 * GIB, (n + 1) * GIB, 0.5) for n in range(2))
    npu = NpuReading(3, 0, "die", "310P3", "", 8, 21 * GIB, 4 * GIB, {"utilization": 25}, (), vnpus)
    first, second = Holding(A, "die", template="vir02"), Holding(B, "die", template="vir02")
    assert used(divide_npu(npu, owned([first, second]))) == {A: (None, None), B: (None, None)}
    known = Holding(A, "npu3", template="vir02", partition_id=101)
    assert used(divide_npu(npu, owned([known, second]))) == {A: (2 * GIB, 0.125), B: (GIB, 0.125)}
