"""What the agent asks the scheduler for, for a job under the real limiter."""

import itertools
from types import SimpleNamespace

import pytest

from aliquot.drivers import limiter
from aliquot.drivers.limiter import Wishes
from aliquot.kube.agent.resizing.sizes import PodSizes
from aliquot.kube.agent.resizing.wishes import BURST, PERIOD_S, SCHEDULER_PATIENCE_S, UNUSED_FOR_S, Wisher
from aliquot.kube.objects.resizes import Record
from aliquot.model.grant import Grant
from tests.kube.agent.resizing.node import sized
from tests.limiter.resizable import ResizableJob


class Agent:
    def __init__(self, job):
        self.job = job
        self.now = 0
        self.wisher = Wisher(lambda: self.now)
        self.wish, self.served = None, 0

    def tend(self, after_s=0):
        """Return the limit that it newly wishes for."""
        self.now += after_s
        grants = {"main": Grant("main", "app", self.job.slices)}
        sizes = PodSizes(grants, Record(1, wish=self.served), None, self.wish)
        wish = self.wisher.tend(sizes, {"main": self.job.counters})
        if wish is None:
            return None
        assert wish.number == self.served + 1
        self.wish = wish
        return wish.limits_mib[0]

    def serve(self, limit_mib=None):
        self.served = self.wish.number
        if limit_mib:
            self.job.lend([limit_mib])


def test_a_wish_is_passed_on_answered_and_given_back(lab, tmp_path):
    job = ResizableJob(lab, tmp_path, 2048, ceiling_mib=40000)
    agent, small, large = Agent(job), job.process(), job.process()
    contexts_mib = job.held_mib()
    assert agent.tend(after_s=100) is None

    small.begin("int(kept := allocate(4000)) > 0")
    large.begin("fits(allocate, 30000)")
    job.await_wishes(2)
    assert (agent.tend(), agent.tend()) == (contexts_mib + 34000, None)
    agent.serve()
    assert agent.tend() == contexts_mib + 4000
    agent.serve(8000)
    assert small.result()
    assert (agent.tend(), large.result()) == (None, False)

    assert (agent.tend(), agent.tend(after_s=UNUSED_FOR_S - 1)) == (None, None)
    assert agent.tend(after_s=1) == contexts_mib + 4000
    agent.serve(contexts_mib + 4000)
    assert (agent.tend(), agent.tend(after_s=10 * UNUSED_FOR_S)) == (None, None)
    small("ok(cu.cuMemFree(kept))")
    assert (agent.tend(), agent.tend(after_s=UNUSED_FOR_S)) == (None, 2048)

    # With no word from the scheduler, an allocation is not kept waiting.
    small.begin("fits(allocate, 9000)")
    job.await_wishes()
    assert (agent.tend(after_s=SCHEDULER_PATIENCE_S + 1), small.result()) == (None, False)


def test_a_container_that_never_stops_wishing_causes_few_writes(tmp_path, monkeypatch):
    job = SimpleNamespace(slices=sized(1000), counters=tmp_path)
    sizes_mib = itertools.count(100_000, -1)  # Each is less than any that was denied.

    def read_wishes(counters, slices):
        wanted_mib = (next(sizes_mib),)
        return Wishes((0,), wanted_mib, wanted_mib, waiting=("an allocation",))

    monkeypatch.setattr(limiter, "read_wishes", read_wishes)
    agent = Agent(job)
    for _ in range(100 * 60):
        if agent.tend(after_s=0.01):
            agent.serve()
    assert agent.served == pytest.approx(BURST + 60 / PERIOD_S, abs=1)
