"""Carries nominations out, one at a time: records each on its pod, and then evicts its victims."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from prometheus_client import Counter

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.evictions import evict
from aliquot.kube.objects.injection import NOMINATION_ANNOTATION
from aliquot.kube.scheduler.bound_pods import BoundPod
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.preemption.nominations import Nomination
from aliquot.kube.scheduler.preemption.preemption import Preemption
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import InputError

_TICK_S = 0.05
_RETRY_S = 1
_log = logging.getLogger(__name__)


class Evictor:
    def __init__(
        self,
        api: Api,
        preemption: Preemption,
        events: Events,
        evictions: Counter,
        confirm_leading: Callable[[], Awaitable[None]],
    ) -> None:
        self._api = api
        self._preemption = preemption
        self._events = events
        self._evictions = evictions
        self._confirm_leading = confirm_leading

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            nomination = await self._preemption.next_nomination(began)
            # Resting as long as it searched leaves half the time to pods that need no eviction.
            rest_s = max(_TICK_S, time.monotonic() - began)
            if nomination:
                try:
                    await self._carry_out(nomination)
                except (ApiError, InputError) as error:
                    _log.warning("making room: %s", error)
                    retry_after_s = error.retry_after_s if isinstance(error, ApiError) else 0
                    nomination.next_try = time.monotonic() + max(_RETRY_S, retry_after_s)
            await asyncio.sleep(rest_s)

    async def _carry_out(self, nomination: Nomination) -> None:
        """Raise if there was no clear answer. The nomination is then tried again, with the same victims."""
        victims = self._preemption.to_evict(nomination)
        # All of them get a dry run first, so that none is evicted in vain.
        for uid, victim in victims.items():
            if not await self._evict(nomination, uid, victim, dry_run=True):
                return
        if not await self._record(nomination):
            return
        for uid, victim in victims.items():
            if not await self._evict(nomination, uid, victim, dry_run=False):
                return
            self._preemption.evicted(uid)
            self._report_eviction(nomination.pod, uid, victim)
        nomination.carried_out = True
        if victims:
            message = f"evicted {len(victims)} of lower priority from {nomination.node}"
            self._events.record(nomination.pod.metadata, "Preempting", message)

    def _report_eviction(self, preemptor: Pod, uid: str, victim: BoundPod) -> None:
        pod = preemptor.metadata
        self._evictions.inc()
        _log.info("evicted %s/%s for %s/%s", victim.namespace, victim.name, pod.namespace, pod.name)
        evicted = Metadata(name=victim.name, namespace=victim.namespace, uid=uid)
        # Not the preemptor's name, which may be another team's business.
        self._events.record(evicted, "Preempted", f"by pod {pod.uid}, of priority {preemptor.spec.priority}")

    async def _record(self, nomination: Nomination) -> bool:
        """Write the nomination on its pod. Return False, having dropped it, if that is refused or of no use."""
        pod = nomination.pod.metadata
        await self._confirm_leading()
        patch = {"metadata": {"uid": pod.uid, "annotations": {NOMINATION_ANNOTATION: nomination.annotation()}}}
        try:
            current = await self._api.patch(pod_path(pod.namespace, pod.name), patch, Pod)
        except ApiError as error:
            if error.may_have_applied or error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            _log.warning("can't record the nomination of %s/%s: %s", pod.namespace, pod.name, error)
            if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
                # A policy bars the change. Sparing the victims keeps the same nomination from coming straight back.
                self._preemption.give_up(nomination, nomination.victims, time.monotonic())
            else:
                self._preemption.drop(nomination)
            return False
        if current.spec.node_name or current.metadata.deletion_timestamp:
            self._preemption.drop(nomination)
            return False
        return True

    async def _evict(self, nomination: Nomination, uid: str, victim: BoundPod, *, dry_run: bool) -> bool:
        """Evict one victim. Return False, having dropped the nomination, if that is refused or no longer wanted."""
        await self._confirm_leading()
        if not self._preemption.is_wanted(nomination):
            self._preemption.drop(nomination)
            return False
        pod = Metadata(name=victim.name, namespace=victim.namespace, uid=uid)
        if refusal := await evict(self._api, pod, dry_run=dry_run):
            _log.warning("%s/%s can't be evicted: %s", victim.namespace, victim.name, refusal)
            self._preemption.give_up(nomination, [uid], time.monotonic())
            return False
        return True
