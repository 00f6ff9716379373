"""One term as leader: keeps the cache in step with the cluster, and runs the parts that act on it."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import attrgetter

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.kube.objects import injection
from aliquot.kube.objects.budgets import BUDGETS, BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.binder import Binder
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.preemption.evictor import Evictor
from aliquot.podspec.pod import Metadata, Pod

_TICK_S = 0.05
_ALLOCATIONS_PER_COLLECTION = 50_000
_REFIT_S = 0.5
_REST_PER_REFIT = 10  # It rests ten times as long as a refit took.
_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        api: Api,
        cache: SchedulerCache,
        config: Config,
        metrics: Metrics,
        confirm_leading: Callable[[], Awaitable[None]],
    ) -> None:
        """`confirm_leading` raises InputError unless this replica still leads."""
        self.cache = cache
        self.cycle = SchedulingCycle(cache)
        self.ready = False
        self._api = api
        self._events = Events(api)
        self._tasks = asyncio.TaskGroup()
        self._activator = PodActivator(api, self._tasks)
        self._evictor = Evictor(api, cache.preemption, self._events, metrics.evictions, confirm_leading)
        self.binder = Binder(
            api, self.cycle, config, metrics, self._events, self._activator, self._tasks, confirm_leading
        )

    async def run(self) -> None:
        # By default the collector would walk the whole fleet again and again while it is listed, and find nothing.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        gc.collect()  # An earlier term's fleet would otherwise stay until long after this one's is built.
        async with self._tasks:
            self._tasks.create_task(self._events.run())
            await self._activator.take_over()
            await self._sync_cache()
            self.cycle.resume(time.monotonic())
            await self._refit()
            self._tasks.create_task(self._keep_refitting())
            self._tasks.create_task(self._evictor.run())
            self.ready = True
            self._log_ready()
            while True:
                self._tick(time.monotonic())
                await asyncio.sleep(_TICK_S)

    async def _sync_cache(self) -> None:
        """Start the watches that keep the cache up to date, and wait until each has listed its objects."""
        cache = self.cache
        budgets = cache.preemption.budgets
        pod_watch = Watch(Pod, attrgetter("metadata.uid"), cache.pod_changed, cache.remove_pod, cache.pods_listed)
        node_watch = Watch(
            NodeObject, attrgetter("metadata.name"), cache.node_changed, cache.node_deleted, cache.nodes_listed
        )
        quota_watch = Watch(
            QuotaObject, attrgetter("key"), cache.quota_changed, cache.quota_deleted, cache.quotas_listed
        )
        budget_watch = Watch(BudgetObject, attrgetter("key"), budgets.changed, budgets.deleted, budgets.listed)
        self._tasks.create_task(pod_watch.run(self._api, "/api/v1/pods", LIVE_PODS))
        self._tasks.create_task(node_watch.run(self._api, "/api/v1/nodes"))
        self._tasks.create_task(quota_watch.run(self._api, QUOTAS))
        self._tasks.create_task(budget_watch.run(self._api, BUDGETS))
        for watch in (pod_watch, node_watch, quota_watch, budget_watch):
            await watch.synced.wait()

    def _log_ready(self) -> None:
        fleet = self.cache.fleet
        with_devices = [state for state in fleet.nodes.values() if state.node.devices]
        _log.info("ready: %d nodes with devices, %d pods", len(with_devices), len(fleet.allocations))

    def _tick(self, now: float) -> None:
        """Start whatever has become due: expiring assumed pods, waking waiting ones, and checking on binds."""
        self.cache.expire(now)
        for pod in self.cache.unschedulable.to_wake(now):
            self._tasks.create_task(self._activator.activate(pod))
        for pod in self.cache.preemption.to_wake(now):
            self._tasks.create_task(self._activator.activate(pod))
        for pod in self.cache.preemption.to_start_over():
            self._tasks.create_task(self._activator.activate(pod, erase=[injection.NOMINATION_ANNOTATION]))
        for pod in self.cache.unconfirmed(now):
            self._tasks.create_task(self._remove_if_gone(pod))

    async def _keep_refitting(self) -> None:
        while True:
            began = time.monotonic()
            await self._refit()
            took_s = time.monotonic() - began
            await asyncio.sleep(max(_REFIT_S, _REST_PER_REFIT * took_s))

    async def _refit(self) -> None:
        """Renew the placer's estimate of waste on another thread, if that is due."""
        work = self.cache.placer.refit()
        if work is None:
            return
        try:
            waste = await asyncio.to_thread(work)
            self.cache.placer.adopt(waste)
        except Exception:  # An old estimate packs a little worse, which is no reason to stop placing pods.
            _log.exception("the estimate of waste was not renewed")

    async def _remove_if_gone(self, pod: Metadata) -> None:
        with suppress(ApiError):
            current = await self._activator.look_up(pod)
            if current is None or current.ended:
                self.cache.remove_pod(pod.uid)
