"""Nobody is evicted for a loan without need, and no borrower can keep one. A GPU here has 16000 MiB."""

import pytest

from aliquot.kube.objects import resizes
from aliquot.kube.objects.resizes import Record, Report, Request, Wish
from aliquot.kube.scheduler.resizes.recall import LEAVE_S, YIELD_S
from aliquot.model.kind import Offer
from aliquot.model.resize import Size
from aliquot.podspec.elastic import CEILING_ANNOTATION, CUT_ANNOTATION, written_cuts
from aliquot.vendors.nvidia.kinds import offer_gpu
from tests.helpers import container, gpu, pod
from tests.kube.scheduler.resizes.resizing import ResizingWorld, able_node, sliced


@pytest.fixture
def world():
    world = ResizingWorld()
    world.run(sliced("fixed", 4000))
    world.run(sliced("elastic", 2000, ceiling=10000))
    return world


def test_a_resize_that_the_limiter_would_refuse_evicts_nobody(world):
    assert world.allocate("elastic", 10000)
    world.older.add("fixed")
    world.ask("fixed", 9000)
    world.settle()
    assert not world.evicted
    assert world.read(Record, "fixed").answer.refusal.cause == "impossible"


def test_a_loan_that_has_yet_to_be_written_is_dropped_for_a_new_pod(world):
    world.wish("elastic", 10000)
    world.deliver()
    world.decide()
    world.edit("elastic")  # which voids the write
    assert world.start_bind(sliced("new", 8000))
    assert not world.finish_bind("new")
    world.settle()
    assert (world.evicted, world.limits["elastic"][1]) == ([], 2000)
    assert world.finish_bind("new")


def test_a_victim_that_does_not_leave_is_not_waited_for_while_another_borrower_could(world):
    world.run(sliced("other", 1000, ceiling=4000))
    assert world.allocate("elastic", 6000)
    assert world.allocate("other", 4000)
    world.start_bind(sliced("new", 3000))
    world.finish_bind("new")
    world.settle()
    world.tick(LEAVE_S / 2)
    world.settle()
    assert world.evicted == ["elastic"]
    world.tick(LEAVE_S)
    world.settle()
    assert world.evicted == ["elastic", "other"]


def test_a_cut_is_undone_only_in_part_where_all_of_it_would_evict(world):
    world.run(sliced("cut", 1000, annotations={CUT_ANNOTATION: written_cuts({"main": Size(10000)})}))
    assert world.allocate("elastic", 6000)
    world.wish("cut", 1001)
    world.settle()
    assert (world.evicted, world.limits["cut"][1]) == ([], 1280)


def test_a_new_pod_passes_over_any_number_of_lent_nodes_for_an_empty_one():
    world = ResizingWorld(*[able_node(f"n{index}") for index in range(21)], policy="binpack")
    for index in range(20):
        world.run(sliced(f"elastic{index}", 9000, ceiling=14000))
        assert world.allocate(f"elastic{index}", 14000)
    assert world.start_bind(sliced("new", 6000))
    assert world.finish_bind("new")


def test_a_new_pod_passes_over_a_gpu_whose_last_gib_it_would_need():
    world = ResizingWorld(able_node(count=2), policy="binpack")
    lent = world.run(sliced("elastic", 2000, ceiling=10000))
    assert world.allocate("elastic", 10000)
    assert world.start_bind(sliced("new", 5500))
    assert world.finish_bind("new")
    assert world.limits["new"][0] != lent


def test_a_gpu_lends_none_of_the_memory_that_scaling_has_made_up():
    scaled = offer_gpu(Offer(memory_scaling=2), "n/0", "GPU", 0, 16000)
    world = ResizingWorld(able_node(memory_mib=scaled.memory_mib, unbacked_mib=scaled.unbacked_mib))
    world.run(sliced("fixed", 4000))
    world.run(sliced("elastic", 2000, ceiling=30000))
    assert not world.allocate("elastic", 12000)
    assert world.allocate("elastic", 10000)
    assert world.start_bind(sliced("new", 4000))
    assert not world.finish_bind("new")


def test_a_pod_with_a_preference_is_offered_the_nodes_without_loans_first():
    world = ResizingWorld(able_node("m"), able_node("n"), policy="binpack")
    world.run(sliced("elastic", 2000, ceiling=14000))
    assert world.allocate("elastic", 14000)
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    assert world.start_bind(sliced("new", 6000, topologySpreadConstraints=[spread]))
    assert world.finish_bind("new")


def test_a_pod_that_keeps_wishing_has_its_neighbours_yield_only_now_and_then(world):
    world.run(sliced("other", 2000, ceiling=14000))
    assert world.allocate("elastic", 8000)
    steps = world.read(Record, "elastic").steps
    for _ in range(5):
        assert not world.allocate("other", 9000)
    assert world.read(Record, "elastic").steps == steps + 1


class TwoContainers(ResizingWorld):
    """The pod `two` has the container main, which has borrowed, and the container side."""

    def __init__(self, *nodes):
        super().__init__(*nodes)
        self.fixed_on = self.run(sliced("fixed", 1000))
        containers = [container(name, gpu(mem=1000)) for name in ("main", "side")]
        on_it = {"nvidia.com/use-gpuuuid": self.fixed_on}
        self.run(pod(name="two", containers=containers, annotations={CEILING_ANNOTATION: "main=12000"} | on_it))
        assert self.allocate("two", 12000)

    def carry_out(self, name, reports=True):
        record, report = self.read(Record, name), self.read(Report, name)
        step = record and record.step
        if not step or step.container == "main":
            super().carry_out(name, reports)
        elif report.step != step.number:
            self.annotate(name, resizes.written(Report(1, step.number, (step.slices[0].memory_mib,))))

    def grow_side(self):
        self.annotate("two", resizes.written(Request(1, "grow", "side", 6000)))
        self.settle(rounds=12)


def test_a_container_grows_into_what_another_of_its_pod_no_longer_holds():
    world = TwoContainers()
    world.holds["two"] = 0
    world.grow_side()
    assert world.read(Record, "two").answer == resizes.Answer("grow")


def test_a_pod_is_not_evicted_for_its_own_resize_whatever_else_happens():
    world = TwoContainers(able_node(count=2))
    world.grow_side()
    world.annotate("two", resizes.written(Wish(1, 9, "main", (1000,))))
    assert world.start_bind(sliced("elsewhere", 15000))
    world.settle(rounds=16)
    steps = world.read(Record, "two").steps
    world.tick(YIELD_S + 1)
    world.settle()
    assert (world.evicted, world.read(Record, "two").steps) == ([], steps)


def test_a_borrower_cannot_keep_its_loan_by_waiting_for_a_resize_of_its_own():
    world = TwoContainers()
    world.grow_side()
    world.ask("fixed", 6000)
    world.settle(rounds=16)
    assert world.evicted == ["two"]
