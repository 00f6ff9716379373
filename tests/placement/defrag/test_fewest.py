"""The search for moves, against a brute force that shares no code with placement."""

import math
import random
from collections import Counter
from functools import cache
from itertools import combinations
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from aliquot.kube.objects.nodes import read_node
from aliquot.placement.defrag.fewest import free_node, make_room
from aliquot.placement.defrag.pinned import devices_of, fit_pinned
from aliquot.placement.defrag.problem import Job, Outcome, Problem
from aliquot.placement.fleet import Fleet
from aliquot.placement.quota import Account, QuotaLimit
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert
from tests.helpers import container, gpu, npu, pod
from tests.kube.world import CAPACITY, READER, TEMPLATES, node_object

CPUS = 8
TEAM = Account("team")


class Size(NamedTuple):
    limits: dict
    takes: Counter  # of each device
    count: int = 1


def share(memory_mib, cores=0, count=1):
    takes = Counter(memory_mib=memory_mib, compute=cores, slots=1)
    return Size(gpu(count, mem=memory_mib, cores=cores), takes, count)


def template(chip, name, memory_mib):
    return Size(npu(chip, memory=memory_mib), Counter(memory_mib=memory_mib, slots=1) + TEMPLATES[name])


SIZES = {
    "nvidia": [
        *(share(3000), share(5000, 30), share(6000), share(7000, 60), share(9000), share(11000, 30), share(13000)),
        share(5000, 30, count=2),
        Size(gpu(), CAPACITY["nvidia"]),
    ],
    "Ascend910B2": [
        *[template("910B2", "vir06_1c_16g", 16384)] * 3,
        *[template("910B2", "vir12_3c_32g", 32768)] * 3,
        Size(npu("910B2"), CAPACITY["Ascend910B2"]),
    ],
    "Ascend910C": [
        *[template("910C", "vir05_1c_16g", 16384)] * 2,
        *[template("910C", "vir10_3c_32g", 32768)] * 3,
        Size(npu("910C", 2), CAPACITY["Ascend910C"], count=2),
    ],
}


class Made(NamedTuple):
    name: str
    size: Size
    cpus: int
    nodes: frozenset
    has_port: bool = False
    has_budget: bool = False
    is_movable: bool = True


def request_of(limits, annotations=None, **spec):
    return READER.read(convert(pod(limits, annotations=annotations, **spec), Pod)).job_request


@cache
def _request(limits):
    return request_of(dict(limits))


def job_of(made):
    request = _request((*made.size.limits.items(), ("cpu", made.cpus)))
    needs = (("port", 1),) if made.has_port else ()
    return Job(made.name, request, TEAM, made.nodes, needs, "budget" if made.has_budget else None)


@cache
def _node(name, kind, count, **fields):
    return replace(read_node(node_object(name, kind, count, **fields), READER.config), cpu_milli=1000 * CPUS)


class Small:
    """A cluster of three nodes with two devices each. A layout is a list of (job, node, devices)."""

    def __init__(self, kind, rng):
        self.kind = kind
        self.rng = rng
        self.nodes = ("a", "b", "c")
        self.allowed = rng.choice((0, 1, 2))
        self.layout = []
        for number in range(rng.randint(6, 9)):
            made = self.make(str(number), rng.choice(SIZES[kind]))
            places = [place for place in self.places(made, self.nodes) if self.holds([*self.layout, place])]
            if places:
                self.layout.append(rng.choice(places))

    def make(self, name, size):
        rng = self.rng
        nodes = frozenset(rng.sample(self.nodes, rng.choice((2, 3, 3, 3))))
        has_port, has_budget, is_fixed = (rng.random() < odds for odds in (0.15, 0.25, 0.08))
        return Made(name, size, rng.choice((0, 1, 1, 2, 4)), nodes, has_port, has_budget, not is_fixed)

    def places(self, made, nodes):
        for node in sorted(nodes):
            for devices in combinations((f"{node}/0", f"{node}/1"), made.size.count):
                yield made, node, frozenset(devices)

    def holds(self, layout):
        """Whether the node of the layout's last job is within its means."""
        _, node, devices = layout[-1]
        neighbours = [made for made, its_node, _ in layout if its_node == node]
        if sum(made.cpus for made in neighbours) > CPUS or sum(made.has_port for made in neighbours) > 1:
            return False
        for device in devices:
            sharers = [made.size.takes for made, _, its_devices in layout if device in its_devices]
            if any(sum(takes[key] for takes in sharers) > most for key, most in CAPACITY[self.kind].items()):
                return False
        return True

    def can_place(self, layout, homeless, nodes):
        if not homeless:
            return True
        made, *others = homeless
        layouts = ([*layout, place] for place in self.places(made, made.nodes & nodes))
        return any(self.holds(each) and self.can_place(each, others, nodes) for each in layouts)

    def fewest(self, waiting=(), closed=None):
        """Takes out every set of jobs in turn, and tries every way of putting them back."""
        must_go = [place for place in self.layout if place[1] == closed]
        may_go = [place for place in self.layout if place[1] != closed and place[0].is_movable]
        for count in range(len(may_go) + 1):
            for chosen in combinations(may_go, count):
                moved = [made for made, _, _ in (*must_go, *chosen)]
                if not self.may_move(moved):
                    continue
                staying = [place for place in self.layout if place[0] not in moved]
                if self.can_place(staying, [*waiting, *moved], set(self.nodes) - {closed}):
                    return len(moved)
        return math.inf

    def may_move(self, moved):
        return all(made.is_movable for made in moved) and sum(made.has_budget for made in moved) <= self.allowed

    def problem(self):
        fleet = Fleet(READER.config)
        spare = {}
        for node in self.nodes:
            fleet.set_node(_node(node, self.kind, 2))
            spare[node] = {"port": 1}
        for made, node, devices in self.layout:
            fleet.hold(made.name, fit_pinned(fleet.state(node), job_of(made).request, devices))
            spare[node]["port"] -= made.has_port
        movable = [job_of(made) for made, _, _ in self.layout if made.is_movable]
        return Problem(fleet, movable, {"budget": self.allowed}, spare)

    def check(self, outcome, fewest, waiting=None):
        assert outcome.is_proven
        plan = outcome.plan
        assert (len(plan.moves) if plan else math.inf) == fewest
        if plan is None:
            return
        by_name = {made.name: made for made, _, _ in self.layout}
        arrivals = [(by_name[move.job.id], move.allocation) for move in plan.moves]
        moved = [made for made, _ in arrivals]
        assert self.may_move(moved)
        layout = [place for place in self.layout if place[0] not in moved]
        if waiting:
            arrivals.append((waiting, plan.room))
        for made, allocation in arrivals:
            layout.append((made, allocation.node, devices_of(allocation)))
            assert layout[-1] in self.places(made, made.nodes)
            assert self.holds(layout)
        assert waiting or all(node != plan.node for _, node, _ in layout)


def compare(kind, seed):
    """Returns what made each answer worth checking."""
    rng = random.Random(seed)
    small = Small(kind, rng)
    problem = small.problem()
    seen = set()

    waiting = small.make("waiting", rng.choice(SIZES[kind][-2:]))._replace(has_budget=False)
    fewest = small.fewest([waiting])
    outcome = make_room(problem, job_of(waiting))
    small.check(outcome, fewest, waiting)
    seen.add(("room", min(fewest, 2) if outcome.plan else None))

    by_node = {node: small.fewest(closed=node) for node in small.nodes}
    small.check(free_node(problem, small.nodes, small.nodes), min(by_node.values()))
    node = rng.choice(small.nodes)
    outcome = free_node(problem, [node], small.nodes)
    small.check(outcome, by_node[node])
    residents = sum(its_node == node for _, its_node, _ in small.layout)
    seen.add(("free", by_node[node] > residents if outcome.plan else None))
    return seen


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [("nvidia", range(18, 38)), ("Ascend910B2", [28, *range(37, 57)]), ("Ascend910C", range(69, 89))],
)
def test_no_fewer_moves_would_do(kind, seeds):
    seen = set()
    for seed in seeds:
        seen |= compare(kind, seed)
    # Brute force is slow, so the seeds are few. They must include chains of moves, and cases with no plan.
    assert seen >= {("room", 1), ("room", 2), ("room", None), ("free", True), ("free", False), ("free", None)}


def gpus(jobs, sizes=None):
    """A problem from {device: requests}, where every job may go anywhere."""
    fleet = Fleet(READER.config)
    nodes = frozenset(device.partition("/")[0] for device in jobs)
    for node in sorted(nodes):
        fleet.set_node(_node(node, "nvidia", 1, memory_mib=(sizes or {}).get(node, 16000)))
    movable = []
    for device, requests in jobs.items():
        for number, request in enumerate(requests):
            allocation = fit_pinned(fleet.state(device.partition("/")[0]), request, {device})
            fleet.hold(f"{device}-{number}", replace(allocation, account=TEAM))
            movable.append(Job(f"{device}-{number}", request, TEAM, nodes))
    return Problem(fleet, movable)


def mib(*sizes):
    return [request_of(gpu(mem=size)) for size in sizes]


def test_a_search_that_runs_out_of_steps_proves_nothing():
    problem = gpus({"a/0": mib(9000, 5000), "b/0": mib(4000, 4000), "c/0": mib(3000, 7000)})
    assert len(free_node(problem, "a", "abc").plan.moves) == 3
    short = free_node(problem, "a", "abc", effort=0.0001)
    assert short == Outcome(None, at_least=2, out_of_steps=True)
    assert not short.is_proven


def test_a_plan_that_may_not_be_the_shortest_says_so():
    two_containers = request_of(None, containers=[container(name, gpu(mem=4500)) for name in "xy"])
    problem = gpus({"a/0": [two_containers], "b/0": mib(4000, 4000), "c/0": mib(10000)})
    outcome = free_node(problem, "a", "abc")
    assert (len(outcome.plan.moves), outcome.at_least, outcome.is_proven) == (2, 1, False)


def test_a_full_cluster_is_ruled_out_without_a_search():
    problem = gpus({f"{node}/0": mib(*range(2000, 2006)) for node in "abc"})
    assert free_node(problem, "abc", "abc", effort=0) == Outcome(None, math.inf)
    assert make_room(problem, Job("whole", request_of(gpu()), TEAM, frozenset("abc")), effort=0) == Outcome(
        None, math.inf
    )


def test_nobody_joins_a_moved_job_that_wants_an_idle_device():
    alone = request_of(gpu(mem=9000), {"hami.io/gpu-scheduler-policy": "mutex"})
    assert free_node(gpus({"a/0": [alone, *mib(1000)], "b/0": []}), "a", "ab") == Outcome(None, math.inf)


def test_a_whole_gpu_goes_only_to_a_model_that_its_quota_allows():
    problem = gpus({"a/0": [request_of(gpu())], "large/0": [], "small/0": []}, sizes={"large": 80000})
    assert free_node(problem, "a", ["large", "small"]).plan.moves[0].allocation.node == "large"
    problem.fleet.quotas.set("team", "quota", (QuotaLimit("quota", "nvidia.com/gpumem", "nvidia", "memory", 16000),))
    assert free_node(problem, "a", ["large", "small"]).plan.moves[0].allocation.node == "small"
    assert free_node(problem, "a", ["large"]).plan is None
