"""Sends the resizer's writes, and evicts the borrowers that stand in a guaranteed pod's way."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from prometheus_client import Counter

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.evictions import evict_despite_budget
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.notices import Event
from aliquot.kube.scheduler.resizes.pods import ResizingPod, Write
from aliquot.kube.scheduler.resizes.resizer import Resizer
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

GRACE_S = 10  # the most that an evicted borrower gets to end in, since a pod that is guaranteed its memory waits

_TICK_S = 0.05
_REST_S = 0.005
_RETRY_S = 1
_MOST_WRITES_AT_ONCE = 16
_log = logging.getLogger(__name__)


class ResizeKeeper:
    def __init__(
        self,
        api: Api,
        resizer: Resizer,
        events: Events,
        evictions: Counter,
        confirm_leading: Callable[[], Awaitable[None]],
    ) -> None:
        self._api = api
        self._resizer = resizer
        self._events = events
        self._evictions = evictions
        self._confirm_leading = confirm_leading
        self._turns = asyncio.Semaphore(_MOST_WRITES_AT_ONCE)

    async def run(self) -> None:
        has_changed = asyncio.Event()
        self._resizer.on_change = has_changed.set
        async with asyncio.TaskGroup() as tasks:
            while True:
                now = time.monotonic()
                for victim in self._resizer.recall.victims(now):
                    tasks.create_task(self._evict(victim))
                for write in self._resizer.next_writes(now):
                    tasks.create_task(self._send(write))
                for event in self._resizer.take_events():
                    self._record(event)
                # However many pods borrow, at least half of the time is left for placing others.
                await asyncio.sleep(max(_REST_S, time.monotonic() - now))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_S):
                        await has_changed.wait()
                has_changed.clear()

    async def _send(self, write: Write) -> None:
        """Repeat a write that got no clear answer. It names a version, so it takes effect at most once."""
        pod = write.pod
        patch = {
            "metadata": {"uid": pod.uid, "resourceVersion": pod.resource_version, "annotations": write.annotations}
        }
        may_have_applied = False
        while self._resizer.is_awaited(write):
            try:
                async with self._turns:
                    # This comes after the version was read: a successor changes every pod that could be growing.
                    await self._confirm_leading()
                    await self._api.patch(pod_path(pod.namespace, pod.name), patch, Pod, WRITE_TIMEOUT_S)
            except InputError:
                await asyncio.sleep(_RETRY_S)
            except ApiError as error:
                if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    return  # The watch has more to tell.
                _log.warning("can't resize %s/%s: %s", pod.namespace, pod.name, error)
                may_have_applied = may_have_applied or error.may_have_applied
                if not may_have_applied and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    self._resizer.write_refused(write, time.monotonic())
                    return
                await asyncio.sleep(max(_RETRY_S, error.retry_after_s))
            else:
                if write.event:
                    self._record(write.event)
                return

    async def _evict(self, victim: ResizingPod) -> None:
        pod = victim.pod.metadata
        borrowed_mib = sum(piece.borrowed_mib for grant in victim.set_aside() for piece in grant.slices)
        while pod.uid in self._resizer.pods.by_uid:
            try:
                await self._confirm_leading()
                if not self._resizer.recall.confirm(victim):
                    return
                # As under a kubelet's memory pressure, a disruption budget doesn't keep what was only lent.
                await evict_despite_budget(self._api, pod, _grace_s(victim.pod))
            except (ApiError, InputError) as error:
                _log.warning("can't evict the borrower %s/%s: %s", pod.namespace, pod.name, error)
                await asyncio.sleep(_RETRY_S)
                continue
            self._evictions.inc()
            _log.info("evicted %s/%s, which had borrowed %d MiB", pod.namespace, pod.name, borrowed_mib)
            message = f"it was evicted: it held {borrowed_mib} MiB beyond its guarantee, which another pod needs"
            self._events.record(pod, "LoanRecalled", message, warning=True)
            return

    def _record(self, event: Event) -> None:
        _log.info("%s/%s: %s", event.pod.namespace, event.pod.name, event.message)
        self._events.record(event.pod, event.reason, event.message, warning=event.is_warning)


def _grace_s(pod: Pod) -> int:
    """With none at all, the pod would vanish from the API server while its containers still held their memory."""
    return max(1, min(pod.spec.termination_grace_period_seconds, GRACE_S))
