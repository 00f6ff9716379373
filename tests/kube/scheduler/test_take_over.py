"""A standby that takes over while its watch is behind, in orders that a real API server can't be made to keep."""

import asyncio

import msgspec
import pytest
from msgspec.structs import replace

from aliquot.kube.client import catch_up, watch
from aliquot.kube.client.api import ApiError
from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import NOMINATION_ANNOTATION
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.informers import NODES, PODS
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.scheduler import HandOver, Scheduler
from aliquot.placement.policy import POLICIES
from tests.helpers import gpu, pod
from tests.kube.world import READER, World, node_object


class LateApi:
    """Serves a World's pods, in which the last leader works. A watch is sent one event at a time, each late."""

    sends_bookmarks = True  # on the watches of other things than pods

    def __init__(self):
        node = node_object("n", "nvidia", count=1)
        self.world = World(replace(node, metadata=replace(node.metadata, resource_version="1")))
        self.version = 100
        self.log = []  # each change to a pod
        self.is_connection_dead = False
        self.is_watched = asyncio.Event()
        self.lists = 0
        self.patched = []
        self.before_patch = lambda: None

    def write(self, name):
        self.version += 1
        stored = self.world.pods[name]
        stored = replace(stored, metadata=replace(stored.metadata, resource_version=str(self.version)))
        self.log.append(stored)
        self.world.pods[name] = stored
        return stored

    def create(self, name):
        self.world.create(pod(gpu(), name=name))
        self.write(name)

    def bind(self, name):
        assert self.world.bind(self.world.pods[name], ["n"])
        self.write(name)

    async def get(self, path, shape, query, *_):
        items = {PODS: self.world.pods, NODES: self.world.nodes}.get(path, {})
        if path == PODS and query["limit"] != "1":
            self.lists += 1
        page = {"metadata": {"resourceVersion": str(self.version)}, "items": list(items.values())}
        return msgspec.json.decode(msgspec.json.encode(page), type=shape)

    async def patch(self, path, *_):
        name = path.rpartition("/")[2]
        self.before_patch()
        if name not in self.world.pods:
            raise ApiError(404, "gone")
        self.patched.append(name)
        return self.write(name)

    async def lines(self, path, query, *_):
        sent = int(query["resourceVersion"])
        if path == PODS:
            self.is_connection_dead = False
            self.is_watched.set()
        while path == PODS and not self.is_connection_dead:
            due = [each for each in self.log if int(each.metadata.resource_version) > sent]
            await asyncio.sleep(0.015)
            if due and not self.is_connection_dead:
                sent = int(due[0].metadata.resource_version)
                yield msgspec.json.encode({"type": "MODIFIED", "object": due[0]})
        while path != PODS and self.sends_bookmarks:
            await asyncio.sleep(0.015)
            bookmark = {"metadata": {"resourceVersion": str(self.version)}}
            yield msgspec.json.encode({"type": "BOOKMARK", "object": bookmark})
        await asyncio.Future()


def taken_over(api, meanwhile):
    """Start a standby, let the last leader do something, and return the cache the moment that the standby leads."""

    async def run():
        cache = SchedulerCache(READER, POLICIES["binpack"])
        standby, elected = Scheduler(api, cache, READER.config, Metrics(lambda: None), None), asyncio.Future()
        running = asyncio.create_task(standby.run(elected))
        await api.is_watched.wait()
        assert not standby.ready
        assert not api.patched
        meanwhile()
        now = watch.time.monotonic()
        elected.set_result(HandOver(now, now))
        async with asyncio.timeout(60):
            while not standby.ready:
                assert not running.done(), running.result()
                await asyncio.sleep(0)
        held = set(cache.fleet.allocations)
        running.cancel()
        return held

    return asyncio.run(run())


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(catch_up, "_QUIET_S", 1000)
    return LateApi()


def test_a_bind_that_the_watch_has_yet_to_show_is_waited_for_and_nothing_is_listed(api):
    assert taken_over(api, lambda: (api.create("last"), api.bind("last"))) == {"last"}
    assert api.lists == 1


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_bind_that_lands_just_before_it_would_be_voided_is_waited_for(api, was_seen):
    api.before_patch = lambda: api.bind("racing")
    if was_seen:
        api.create("racing")
    assert taken_over(api, lambda: was_seen or api.create("racing")) == {"racing"}
    assert api.patched == ["racing"]


def test_a_dead_connection_is_replaced(api, monkeypatch):
    monkeypatch.setattr(catch_up, "_QUIET_S", 0.03)
    monkeypatch.setattr(watch, "_SHORTEST_BACKOFF_S", 0)
    monkeypatch.setattr(watch.Watch, "list_again", lambda _: None)

    def meanwhile():
        api.is_connection_dead = True
        api.create("last")
        api.bind("last")

    assert taken_over(api, meanwhile) == {"last"}


@pytest.mark.parametrize("step", [5, -50], ids=["the watch is stuck", "etcd is restored"])
def test_where_the_watch_proves_nothing_the_pods_are_listed(api, monkeypatch, step):
    monkeypatch.setattr(catch_up, "_QUIET_S", 0.01)
    monkeypatch.setattr(watch, "_SHORTEST_BACKOFF_S", 0)

    def meanwhile():
        api.create("last")
        api.bind("last")
        api.log.clear()
        api.version += step

    assert taken_over(api, meanwhile) == {"last"}


def test_where_no_pod_changes_the_cache_is_not_filled_again(api, monkeypatch):
    monkeypatch.setattr(catch_up, "_QUIET_S", 0.01)
    monkeypatch.setattr(watch.Watch, "list_again", None)
    api.create("old")
    api.bind("old")
    assert taken_over(api, lambda: setattr(api, "version", api.version + 5)) == {"old"}


def test_a_standby_learns_from_each_bound_pod_and_forgets_a_nomination_that_was_withdrawn():
    world = World(node_object("n", "nvidia"))
    standby = SchedulerCache(READER, POLICIES["least-waste"])
    standby.learn_from_listed()
    world.schedule(pod(gpu(mem=3000), name="bound"))
    standby.pod_changed(world.pods["bound"])
    assert len(standby.placer.mix.take()) == 1

    for name in ("kept", "withdrawn"):
        world.create(pod(gpu(), name=name))
        world.edit(name, annotations={NOMINATION_ANNOTATION: "{}"})
        standby.pod_changed(world.pods[name])
    world.edit("withdrawn", annotations={})
    standby.pod_changed(world.pods["withdrawn"])
    assert [each.metadata.name for each in standby.finish_sync()] == ["kept"]


def test_a_pod_whose_resize_the_last_leader_could_be_writing_is_changed_so_that_the_write_fails(api):
    for name in ("asking", "quiet"):
        api.world.create(pod(gpu(mem=1000), name=name))
        api.bind(name)

    def meanwhile():
        annotations = api.world.pods["asking"].metadata.annotations | resizes.written(
            resizes.Request(1, "id", "", 9000)
        )
        api.world.edit("asking", annotations=annotations)
        api.write("asking")

    assert taken_over(api, meanwhile) == {"asking", "quiet"}
    assert api.patched == ["asking"]
