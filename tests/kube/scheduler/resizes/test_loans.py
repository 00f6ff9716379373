"""Elastic pods, and cuts that are undone. A GPU here has 16000 MiB."""

import pytest

from aliquot.kube.objects.resizes import Record
from aliquot.kube.scheduler.resizes import loans
from aliquot.kube.scheduler.resizes.recall import YIELD_S
from aliquot.kube.webhook.admission import admit
from aliquot.model.resize import Size
from aliquot.podspec.elastic import CEILING_ANNOTATION, CUT_ANNOTATION, written_cuts
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from tests.helpers import gpu, npu, pod
from tests.kube.scheduler.resizes.resizing import ResizingWorld, able_node, sliced
from tests.kube.world import READER


@pytest.fixture(autouse=True)
def lending_all(monkeypatch):
    """It keeps the sums round. test_harm.py has the memory that is never lent."""
    monkeypatch.setattr(loans, "NEVER_LENT_MIB", 0)


@pytest.fixture
def world():
    world = ResizingWorld()
    world.run(sliced("fixed", 4000))
    world.run(sliced("elastic", 2000, ceiling=14000))
    return world


def test_a_pod_borrows_only_what_nobody_is_guaranteed(world):
    assert world.allocate("elastic", 5000)
    granted = world.grant("elastic")
    assert (granted["memory_mib"], granted["borrowed_mib"], granted["ceiling_mib"]) == (5632, 3632, 14000)
    assert world.allocate("elastic", 12000)
    assert not world.allocate("elastic", 12001)
    assert not world.allocate("elastic", 12001)
    assert world.reasons() == ["Borrowing", "MemoryDenied"]


def test_no_loan_goes_past_the_ceiling_or_to_a_pod_with_none():
    world = ResizingWorld()
    world.run(sliced("fixed", 1000))
    world.run(sliced("elastic", 1000, ceiling=3000))
    assert not world.allocate("fixed", 1001)
    assert not world.allocate("elastic", 3001)
    assert world.allocate("elastic", 2999)
    assert world.limits["elastic"][1] == 3000


def test_a_borrower_that_no_longer_holds_the_memory_yields_it_and_stays(world):
    world.allocate("elastic", 12000)
    world.allocate("elastic", 3000)
    world.run(sliced("new", 9000))
    assert (world.evicted, world.limits["elastic"][1]) == ([], 3000)


def test_a_borrower_that_holds_the_memory_is_evicted_and_the_new_pod_waits_until_it_has_gone(world):
    world.allocate("elastic", 12000)
    assert world.start_bind(sliced("new", 1000))
    assert not world.finish_bind("new")
    world.settle()
    assert world.evicted == ["elastic"]
    assert not world.finish_bind("new")
    world.delete("elastic")
    world.deliver()
    assert world.finish_bind("new")


def test_a_borrower_that_never_answers_is_evicted_in_time(world):
    world.allocate("elastic", 12000)
    world.holds["elastic"] = 0
    world.silent.add("elastic")
    world.start_bind(sliced("new", 1000))
    world.finish_bind("new")
    world.settle()
    assert not world.evicted
    world.tick(YIELD_S)
    world.settle()
    assert world.evicted == ["elastic"]


def test_a_resize_takes_lent_memory_back_before_it_grows(world):
    world.allocate("elastic", 12000)
    world.ask("fixed", 5000)
    world.settle()
    assert (world.evicted, world.limits["fixed"][1]) == (["elastic"], 4000)
    assert world.read(Record, "fixed").answer is None
    world.delete("elastic")
    world.settle()
    assert world.limits["fixed"][1] == 5000


@pytest.mark.parametrize(
    ("priorities", "need_mib", "victims"),
    [((0, 0, 0), 1000, ["large"]), ((0, 5, 5), 1000, ["small"]), ((0, 5, 9), 5000, ["medium"])],
)
def test_victims_go_by_priority_and_then_by_loan_and_none_is_needless(priorities, need_mib, victims):
    world = ResizingWorld()
    for name, priority, held_mib in zip(("small", "medium", "large"), priorities, (2000, 6000, 8000), strict=True):
        world.run(sliced(name, 1000, ceiling=held_mib, priority=priority))
        assert world.allocate(name, held_mib)
    world.start_bind(sliced("new", need_mib))
    world.finish_bind("new")
    world.settle()
    assert world.evicted == victims


@pytest.mark.parametrize("nodes", [[able_node(count=2)], [able_node("m"), able_node("n")]])
def test_a_new_pod_goes_where_nobody_has_to_be_evicted(nodes):
    world = ResizingWorld(*nodes, policy="binpack")
    lent = world.run(sliced("elastic", 2000, ceiling=12000))
    world.allocate("elastic", 12000)
    assert world.run(sliced("small", 1000)) == lent
    assert world.run(sliced("large", 8000)) != lent
    assert not world.evicted


def test_borrowers_yield_to_each_other_and_evict_nobody(world):
    world.run(sliced("other", 2000, ceiling=14000))
    world.allocate("elastic", 10000)
    assert not world.allocate("other", 3000)
    world.allocate("elastic", 1000)
    world.tick(3)
    assert world.allocate("other", 10000)
    assert (world.limits["elastic"][1], world.evicted) == (2000, [])


def test_a_loan_fits_in_the_quota_and_keeps_no_guarantee_out_of_it(world):
    world.set_quota("team", {"nvidia.com/gpumem": 10000})
    assert not world.allocate("elastic", 6001)
    assert world.allocate("elastic", 6000)
    assert not world.allocate("elastic", 6001)
    world.run(sliced("new", 4000))


def test_raising_a_borrowers_guarantee_makes_its_loan_safe(world):
    world.allocate("elastic", 12000)
    assert world.resize("elastic", 12000) is None
    assert "borrowed_mib" not in world.grant("elastic")
    assert not world.start_bind(sliced("new", 1000))


@pytest.mark.parametrize(("neighbour_mib", "restored_mib"), [(1000, 12000), (8000, 4608), (11900, 4001), (12000, 4000)])
def test_a_cut_pod_that_reaches_its_limit_is_guaranteed_as_much_again_as_there_is_room_for(neighbour_mib, restored_mib):
    world = ResizingWorld()
    world.run(sliced("cut", 4000, annotations={CUT_ANNOTATION: written_cuts({"main": Size(12000)})}))
    world.run(sliced("neighbour", neighbour_mib))
    assert world.allocate("cut", 4001) == (restored_mib > 4000)
    assert (world.grant("cut")["memory_mib"], world.grant("cut").get("borrowed_mib")) == (restored_mib, None)
    assert world.reasons() == ["CutUndone" if restored_mib > 4000 else "MemoryDenied"]


@pytest.mark.parametrize(
    ("limits", "ceiling", "message"),
    [
        (gpu(mem=8192), "8Gi", "its ceiling of 8192 MiB is not above the 8192"),
        (gpu(), "40Gi", "guaranteed all of its device's memory"),
        (npu("910B2", memory=16000), "40Gi", "the template vir06_1c_16g"),
        (gpu(mem=1000), "mian=4Gi", "Did you mean main?"),
        (gpu(mem=1000), "lots", "'lots' is no size"),
        (gpu(mem=1000), "", "needs 1 to 64 sizes"),
        (gpu(mem=1000), "4Gi,5Gi", "two sizes for every container"),
    ],
)
def test_a_ceiling_that_could_have_no_effect_is_refused(limits, ceiling, message):
    with pytest.raises(InputError, match=CEILING_ANNOTATION) as refusal:
        admit(convert(pod(limits, annotations={CEILING_ANNOTATION: ceiling}), Pod), READER)
    assert message in str(refusal.value)


def test_a_quota_has_room_for_a_loan_again_once_another_has_ended_or_gone_back(world):
    world.run(sliced("other", 2000, ceiling=14000))
    world.set_quota("team", {"nvidia.com/gpumem": 11000})
    assert world.allocate("elastic", 5000)
    world.fail_over()
    assert not world.allocate("other", 2001)
    world.holds["elastic"] = 0
    world.wish("elastic", 2000)
    world.settle()
    assert world.allocate("other", 5000)
    world.delete("other")
    assert world.allocate("elastic", 7000)
    assert not world.allocate("elastic", 7001)
