"""What the scheduler does when the API server's answers are ones that a real one can't be made to give on cue."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from aliquot.kube.client.api import ApiError
from aliquot.kube.scheduler import activator, scheduler
from aliquot.kube.scheduler.cache import CONFIRM_S
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.podspec.pod import Metadata
from tests.helpers import gpu, pod
from tests.kube.world import READER, World, node_object


class Outage:
    """Refuses 30 changes."""

    def __init__(self, pod, status, readable):
        self.pod = pod
        self.status = status
        self.readable = readable
        self.refusals = 30

    async def patch(self, *_):
        if self.refusals:
            self.refusals -= 1
            raise ApiError(self.status, "no")
        return self.pod

    async def get(self, *_):
        if not self.readable:
            raise ApiError(self.status, "no")
        return self.pod


@pytest.mark.parametrize(
    ("status", "readable", "waits"),
    [(503, False, True), (None, False, True), (429, True, True), (403, True, False), (500, True, False)],
)
def test_voiding_a_bind_outlasts_an_outage_but_not_a_bar_on_one_pod(monkeypatch, status, readable, waits):
    monkeypatch.setattr(activator, "time", SimpleNamespace(monotonic=itertools.count(1).__next__, time_ns=int))
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda _: sleep(0))
    world = World(node_object("n", "nvidia"))
    api = Outage(world.create(pod(gpu())), status, readable)

    async def run():
        async with asyncio.TaskGroup() as tasks:
            assert await activator.PodActivator(api, tasks).void_binds(api.pod.metadata) == api.pod
            assert (api.refusals == 0) == waits

    asyncio.run(run())
    assert api.refusals == 0  # It is woken in the end either way.


def test_a_pod_that_came_and_went_during_a_list_gives_its_slice_back():
    world = World(node_object("n", "nvidia"))
    began = world.tick()
    brief = world.create(pod(gpu()))
    world.bind(brief, ["n"])
    world.cache.pods_listed(set(), began)
    assert world.cache.fleet.allocations
    (late,) = world.cache.unconfirmed(world.tick(CONFIRM_S + 1))
    leader = scheduler.Scheduler(
        Outage(brief, 404, readable=False), world.cache, READER.config, Metrics(lambda: None), None
    )
    asyncio.run(leader._remove_if_gone(late))
    assert not world.cache.fleet.allocations


class Namesake:
    """An API server on which another pod has taken the name. It applies every patch that names no other UID."""

    def __init__(self, pod, refusal):
        self.pod = pod
        self.refusal = refusal
        self.applied = []
        self.refused = []

    async def patch(self, path, body, shape):
        if body["metadata"].get("uid", self.pod.metadata.uid) != self.pod.metadata.uid:
            self.refused.append(body)
            assert len(self.refused) == 1, "the patch was sent again"
            raise ApiError(self.refusal, "the UID differs")
        self.applied.append(body)
        return self.pod

    async def get(self, *_):
        return self.pod


@pytest.mark.parametrize("refusal", [409, 422])
@pytest.mark.parametrize("method", ["activate", "void_binds"])
def test_a_new_pod_with_the_same_name_is_left_alone(method, refusal):
    api = Namesake(World().create(pod(gpu())), refusal)
    replaced = Metadata(name=api.pod.metadata.name, uid="an-earlier-pod")

    async def run():
        async with asyncio.TaskGroup() as tasks:
            return await getattr(activator.PodActivator(api, tasks), method)(replaced)

    assert asyncio.run(run()) is None
    assert (len(api.applied), len(api.refused)) == (0, 1)
