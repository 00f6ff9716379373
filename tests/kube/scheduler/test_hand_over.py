"""What a replica waits for between winning the Lease and acting, on a clock that moves only when all tasks sleep."""

import asyncio
import gc
import selectors
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec
import pytest

from aliquot.kube.objects.budgets import BUDGETS
from aliquot.kube.objects.quotas import QUOTAS
from aliquot.kube.scheduler.informers import NODES
from aliquot.kube.scheduler.preemption.evictor import Evictor
from aliquot.kube.scheduler.replica import Replica
from aliquot.placement.policy import POLICIES
from tests.kube.scheduler.test_take_over import LateApi
from tests.kube.world import READER, node_object

HAND_OVER_S = 2
LAST_WRITE_S = 3
TEAM = {"namespace": "team", "name": "new"}
# A new object of each kind, and whether a cache has it.
NEWS = {
    NODES: (msgspec.to_builtins(node_object("new", "nvidia")), lambda cache: "new" in cache.fleet.nodes),
    QUOTAS: (
        {"metadata": TEAM, "spec": {"hard": {"limits.nvidia.com/gpumem": "1"}}},
        lambda cache: "team" in cache.quotas.limits,
    ),
    BUDGETS: ({"metadata": TEAM, "spec": {"selector": {}}}, lambda cache: bool(cache.preemption.budgets.allowed)),
}


@pytest.fixture
def run(monkeypatch):
    class SkippingSelector(selectors.DefaultSelector):
        now = 0

        def select(self, timeout):
            self.now += timeout
            return super().select(0)

    selector = SkippingSelector()
    monkeypatch.setattr(time, "monotonic", lambda: selector.now)
    monkeypatch.setattr(gc, "collect", lambda: None)  # It would walk all that pytest has loaded.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        yield runner.run


class DeafApi(LateApi):
    """A watch of anything but pods gets only what had happened when it was opened. A stuck one gets nothing."""

    sends_bookmarks = False

    def __init__(self, is_stuck=False):
        super().__init__()
        self.is_stuck = is_stuck
        self.added = defaultdict(list)
        self.opened = defaultdict(int)

    def add(self, path, item):
        self.version += 1
        self.added[path].append(item | {"metadata": item["metadata"] | {"resourceVersion": str(self.version)}})

    async def get(self, path, shape, query, *_):
        if path not in self.added:
            return await super().get(path, shape, query)
        page = {"metadata": {"resourceVersion": str(self.version)}, "items": self.added[path]}
        return msgspec.json.decode(msgspec.json.encode(page), type=shape)

    async def lines(self, path, query, *_):
        self.opened[path] += 1
        if not self.is_stuck:
            for item in self.added.get(path, ()):
                yield msgspec.json.encode({"type": "ADDED", "object": item})
        async for line in super().lines(path, query):
            yield line


class Election:
    hand_over_s = HAND_OVER_S
    last_write_s = LAST_WRITE_S

    def __init__(self):
        self.won = asyncio.Event()
        self.changed = asyncio.Event()

    async def follow(self, api):
        pass

    async def next_term(self):
        await self.won.wait()
        return SimpleNamespace(holder_identity="standby")


@asynccontextmanager
async def just_elected(api):
    """Yield a replica that has stood by for a while. It learns of its election when the caller next waits."""
    election = Election()
    replica = Replica(api, READER, POLICIES["binpack"], election)
    running = asyncio.create_task(replica.run())
    await asyncio.sleep(1)
    election.won.set()
    yield replica
    running.cancel()


def test_a_bind_that_the_last_leader_starts_at_its_last_moment_is_not_given_away(run):
    async def scenario():
        api = LateApi()
        async with just_elected(api) as replica:
            await asyncio.sleep(HAND_OVER_S - 0.01)
            assert replica.leader is None
            api.create("last")
            api.bind("last")
            leader = await replica.wait_for_leader()
            assert set(leader.cache.fleet.allocations) == {"last"}

    run(scenario())


def test_nobody_is_evicted_until_the_last_leaders_evictions_have_timed_out(run, monkeypatch):
    evicting = asyncio.Event()

    async def start_evicting(_):
        evicting.set()

    monkeypatch.setattr(Evictor, "run", start_evicting)

    async def scenario():
        async with just_elected(LateApi()) as replica:
            await asyncio.sleep(HAND_OVER_S + LAST_WRITE_S - 0.01)
            assert replica.leader
            assert not evicting.is_set()
            await asyncio.sleep(0.02)
            assert evicting.is_set()

    run(scenario())


@pytest.mark.parametrize("is_stuck", [False, True], ids=["dead", "stuck"])
@pytest.mark.parametrize("path", NEWS)
def test_a_new_leader_knows_what_a_watch_failed_to_show(run, path, is_stuck):
    item, is_known = NEWS[path]

    async def scenario():
        api = DeafApi(is_stuck)
        async with just_elected(api) as replica:
            api.add(path, item)
            leader = await replica.wait_for_leader()
            assert is_known(leader.cache)

    run(scenario())


def test_quiet_watches_are_replaced_within_the_wait_for_the_last_leaders_binds(run):
    async def scenario():
        api = DeafApi()
        async with just_elected(api) as replica:
            api.create("pending")
            await asyncio.sleep(HAND_OVER_S + 0.2)
            assert replica.leader
            assert [api.opened[path] for path in NEWS] == [2, 2, 2]

    run(scenario())
