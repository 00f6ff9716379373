"""One term as leader: keeps the bookings in step with the cluster, and runs the parts that act on them."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from operator import attrgetter
from typing import Any

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.kube.objects import injection
from aliquot.kube.objects.budgets import BUDGETS, BudgetObject
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import QUOTAS, QuotaObject
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.binder import Binder
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.preemption.evictor import Evictor
from aliquot.podspec.pod import Metadata, Pod

_TICK_S = 0.05
_ALLOCATIONS_PER_COLLECTION = 50_000
_REFIT_S = 0.5
_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        api: Api,
        bookings: SchedulingCycle,
        config: Config,
        metrics: Metrics,
        confirm: Callable[[], Awaitable[None]],
    ) -> None:
        """`confirm` raises InputError unless this replica still leads."""
        self.bookings = bookings
        self.ready = False
        self._metrics = metrics
        self._confirm = confirm
        self._api = api
        self._events = Events(api)
        self._tasks = asyncio.TaskGroup()
        self._waker = PodActivator(api, self._tasks)
        self.binder = Binder(api, bookings, config, metrics, self._events, self._waker, self._tasks, confirm)

    async def run(self) -> None:
        # By default the collector would walk the whole fleet again and again while it is listed, and find nothing.
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        gc.collect()  # An earlier term's fleet would otherwise stay until long after this one's is built.
        async with self._tasks:
            self._spawn(self._events.run())
            await self._waker.take_over()
            watches = _watches(self.bookings)
            for path, selector, watch in watches:
                self._spawn(watch.run(self._api, path, selector))
            for *_, watch in watches:
                await watch.synced.wait()
            self.bookings.resume(time.monotonic())
            await self._refit()
            self._spawn(self._keep_refitting())
            preemption = self.bookings.preemption
            self._spawn(Evictor(self._api, preemption, self._events, self._metrics, self._confirm).run())
            self.ready = True
            _log.info(
                "ready: %d nodes with devices, %d pods",
                sum(bool(state.node.devices) for state in self.bookings.fleet.nodes.values()),
                len(self.bookings.fleet.allocations),
            )
            while True:
                now = time.monotonic()
                self.bookings.expire(now)
                for pod in (*self.bookings.waiting.to_wake(now), *preemption.to_wake(now)):
                    self._spawn(self._waker.touch(pod))
                for pod in preemption.to_start_over():
                    self._spawn(self._waker.touch(pod, injection.CLAIM_ANNOTATION))
                for pod in self.bookings.unconfirmed(now):
                    self._spawn(self._forget_if_gone(pod))
                await asyncio.sleep(_TICK_S)

    async def _keep_refitting(self) -> None:
        while True:
            began = time.monotonic()
            await self._refit()
            await asyncio.sleep(max(_REFIT_S, 10 * (time.monotonic() - began)))

    async def _refit(self) -> None:
        if work := self.bookings.placer.refit():
            try:
                self.bookings.placer.adopt(await asyncio.to_thread(work))
            except Exception:  # An old estimate packs a little worse, which is no reason to stop placing pods.
                _log.exception("the estimate of waste was not renewed")

    async def _forget_if_gone(self, pod: Metadata) -> None:
        with suppress(ApiError):
            if (current := await self._waker.look_up(pod)) is None or current.ended:
                self.bookings.forget(pod.uid)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return self._tasks.create_task(work)


def _watches(books: SchedulingCycle) -> list[tuple[str, str, Watch[Any]]]:
    """Each with its path and selector."""
    budgets, key = books.preemption.budgets, attrgetter("key")
    pods = Watch(Pod, attrgetter("metadata.uid"), books.pod_changed, books.forget, books.pods_listed)
    nodes = Watch(NodeObject, attrgetter("metadata.name"), books.node_changed, books.node_deleted, books.nodes_listed)
    return [
        ("/api/v1/pods", LIVE_PODS, pods),
        ("/api/v1/nodes", "", nodes),
        (QUOTAS, "", Watch(QuotaObject, key, books.quota_changed, books.quota_deleted, books.quotas_listed)),
        (BUDGETS, "", Watch(BudgetObject, key, budgets.changed, budgets.deleted, budgets.listed)),
    ]
