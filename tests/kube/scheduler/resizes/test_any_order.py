"""Whatever order things happen in, the limits on a device never add up to more than it has."""

import random

import pytest

from aliquot.kube.objects.resizes import Record, Request, Wish
from tests.kube.scheduler.resizes.resizing import ResizingWorld, able_node, sliced


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = ResizingWorld(able_node(count=2))
        self.binding = set()
        self.elastic = set()

    def arrive(self):
        name = f"pod-{self.world.version}"
        is_elastic = self.random.random() < 0.5
        manifest = sliced(name, self.random.randint(500, 6000), self.random.choice((0, 10, 30)), is_elastic and 16000)
        if self.world.start_bind(manifest):
            self.binding.add(name)
            self.elastic |= {name} if is_elastic else set()
        else:
            self.world.delete(name)

    def bind(self):
        self.binding = {name for name in sorted(self.binding) if not self.world.finish_bind(name)}

    def leave(self, name):
        self.world.delete(name)

    def resize(self, name):
        memory_mib = self.random.choice((None, self.random.randint(500, 9000)))
        self.world.ask(name, memory_mib, self.random.choice((0, 10, 60)))

    def allocate(self, name):
        total_mib = self.random.randint(0, 14000)
        wish, record = self.world.read(Wish, name), self.world.read(Record, name)
        if total_mib <= self.world.limits[name][1]:
            self.world.holds[name] = total_mib
        elif name in self.elastic and (wish is None or (record and record.wish == wish.number)):
            self.world.wish(name, total_mib)

    def carry_out(self, name):
        self.world.carry_out(name, reports=self.random.random() < 0.7)

    def land(self):
        if self.world.in_flight:
            self.world.land(self.world.in_flight.pop(self.random.randrange(len(self.world.in_flight))))

    def finish_evictions(self):
        for name in set(self.world.evicted) & self.world.pods.keys():
            self.world.delete(name)

    def fail_over(self):
        """The old leader's writes stay on their way."""
        for name in self.binding:
            self.world.delete(name)
        self.binding = set()
        self.world.fail_over()

    def step(self):
        world = self.world
        name = self.random.choice(sorted(world.limits) or [None])
        actions = {
            self.arrive: 2,
            self.bind: 4,
            self.land: 12,
            world.decide: 12,
            self.finish_evictions: 1,
            self.fail_over: 0.5,
            lambda: world.deliver(self.random.randint(1, 4)): 12,
            lambda: world.tick(5): 0.5,
        }
        if name:
            actions[lambda: self.leave(name)] = 0.7
            actions[lambda: self.resize(name)] = 2
            actions[lambda: self.allocate(name)] = 6
            actions[lambda: self.carry_out(name)] = 20
        self.random.choices(list(actions), list(actions.values()))[0]()


@pytest.mark.parametrize("seed", range(8))
def test_no_order_of_resizes_loans_and_failovers_overcommits_or_evicts_a_guaranteed_pod(seed):
    chaos = Chaos(seed)
    world = chaos.world
    for _ in range(1500):
        chaos.step()
        world.audit_limits()
    assert set(world.evicted) <= chaos.elastic
    assert {"Resized", "Borrowing"} <= set(world.reasons())

    for _ in range(4):
        chaos.finish_evictions()
        chaos.bind()
        world.settle()
    assert not chaos.binding
    for name, (device, memory_mib, cores) in world.limits.items():
        granted = world.grant(name)
        assert (granted["id"], granted["memory_mib"], granted["cores"]) == (device, memory_mib, cores)
        if request := world.read(Request, name):
            assert world.read(Record, name).answer.request == request.id
