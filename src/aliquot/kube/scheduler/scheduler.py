"""One term: keeps the cache warm as a standby, takes over, and then runs the parts that act on it as leader."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.objects import injection
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.autoscaling.keeper import keep_autoscaler_informed
from aliquot.kube.scheduler.binder import Binder
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.claims.keeper import ClaimKeeper, warn_that_dra_is_off
from aliquot.kube.scheduler.claims.serving import ClaimServer
from aliquot.kube.scheduler.claims.writer import ClaimWriter
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.holds.keeper import HoldKeeper
from aliquot.kube.scheduler.informers import CatchUps, sync_cache
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.preemption.evictor import Evictor
from aliquot.kube.scheduler.queue.evictor import QueueEvictor
from aliquot.kube.scheduler.queue.keeper import earmark_inherited, keep_earmarking, keep_evicting, keep_reporting
from aliquot.kube.scheduler.queue.look_ups import LookUps
from aliquot.kube.scheduler.ranks.keeper import keep_rank_tables
from aliquot.kube.scheduler.resizes.keeper import ResizeKeeper
from aliquot.kube.scheduler.take_over import bring_up_to_date, take_over
from aliquot.podspec.pod import Metadata

_TICK_S = 0.05
_ALLOCATIONS_PER_COLLECTION = 50_000
_REFIT_S = 0.5
_REST_PER_REFIT = 10  # It rests ten times as long as a refit took.
_log = logging.getLogger(__name__)


class HandOver(NamedTuple):
    """When an earlier leader's writes are over, on the monotonic clock."""

    last_start: float  # It starts none after this,
    last_end: float  # and by this time the last has timed out.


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
        self._confirm_leading = confirm_leading
        self._events = Events(api)
        self._tasks = asyncio.TaskGroup()
        self._activator = PodActivator(api, self._tasks)
        self._evictor = Evictor(api, cache.preemption, self._events, metrics.evictions, confirm_leading)
        self._queue_evictor = QueueEvictor(api, cache.queue, self._events, metrics.evictions, confirm_leading)
        self._resize_keeper = ResizeKeeper(api, cache.resizer, self._events, metrics.evictions, confirm_leading)
        self.binder = Binder(
            api, self.cycle, config, metrics, self._events, self._activator, self._tasks, confirm_leading
        )

    async def run(self, elected: asyncio.Future[HandOver]) -> None:
        """Stand by until `elected`, which writes nothing to the cluster, and then lead."""
        # By default the collector would walk the whole fleet again and again while it is listed, and find nothing.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        gc.collect()  # An earlier term's fleet would otherwise stay until long after this one's is built.
        async with self._tasks:
            catch_ups = await sync_cache(self._api, self.cache, self._tasks)
            self.cache.learn_from_listed()
            await self._refit()
            self._tasks.create_task(self._keep_refitting())
            if not elected.done():
                self._log_fleet("standing by")

            hand_over = await elected
            await self._take_over(catch_ups, hand_over.last_start)
            look_ups = LookUps(self._api, self.cache.queue, self._activator)
            await look_ups.catch_up()
            self.cycle.resume(time.monotonic())
            await earmark_inherited(self.cache.queue, time.monotonic())
            self._tasks.create_task(self._events.run())
            self._tasks.create_task(keep_earmarking(self.cache.queue))
            self._tasks.create_task(keep_reporting(self.cache.queue))
            self._tasks.create_task(look_ups.run())
            self._tasks.create_task(self._evict_from(hand_over.last_end))
            self._tasks.create_task(HoldKeeper(self._api, self.cache.holds, self._activator).run())
            self._tasks.create_task(
                keep_autoscaler_informed(self._api, self.cache, self._events, self._confirm_leading)
            )
            self._tasks.create_task(keep_rank_tables(self._api, self.cache, self._confirm_leading))
            self._tasks.create_task(self._keep_claims())
            self._tasks.create_task(self._resize_keeper.run())
            self.ready = True
            self._log_fleet("ready")
            while True:
                self._tick(time.monotonic())
                await asyncio.sleep(_TICK_S)

    async def _keep_claims(self) -> None:
        writer = ClaimWriter(self._api, self._confirm_leading)
        server = ClaimServer(self._api, self.cache.reader, writer, self._events)
        if self.cache.reader.config.dra.enabled:
            await ClaimKeeper(self._api, self.cache.claiming, server).run()
        else:
            warn_that_dra_is_off(self.cache.claiming, server)

    async def _take_over(self, catch_ups: CatchUps, last_start: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            # A leader binds only pods. The other watches catch up during the wait, since a quiet one takes a second.
            since = min(time.monotonic(), last_start)
            for catch_up in catch_ups.others:
                tasks.create_task(bring_up_to_date(catch_up, since))
            await _sleep_until(last_start)
            await take_over(self.cache, catch_ups.pods, self._activator, since=last_start)

    async def _evict_from(self, moment: float) -> None:
        await _sleep_until(moment)
        self._tasks.create_task(keep_evicting(self.cache.queue, self._queue_evictor))
        await self._evictor.run()

    def _log_fleet(self, state: str) -> None:
        fleet = self.cache.fleet
        with_devices = [each for each in fleet.nodes.values() if each.node.devices]
        _log.info("%s: %d nodes with devices, %d pods", state, len(with_devices), len(fleet.allocations))

    def _tick(self, now: float) -> None:
        """Start whatever has become due: expiring assumed pods, waking waiting ones, and checking on binds."""
        self.cache.expire(now)
        self.cache.queue.tick(now)
        for wake in self.cache.notices.take_wakes():
            self._tasks.create_task(self._activator.activate(wake.pod, wake.annotations))
        for event in self.cache.notices.take_events():
            self._events.record(event.pod, event.reason, event.message, warning=event.is_warning)
        for pod in self.cache.unschedulable.to_wake(now):
            self._tasks.create_task(self._activator.activate(pod))
        for pod in self.cache.preemption.to_wake(now):
            self._tasks.create_task(self._activator.activate(pod))
        for pod in self.cache.preemption.to_start_over():
            self._tasks.create_task(self._activator.activate(pod, {injection.NOMINATION_ANNOTATION: None}))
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


async def _sleep_until(moment: float) -> None:
    await asyncio.sleep(max(0, moment - time.monotonic()))
