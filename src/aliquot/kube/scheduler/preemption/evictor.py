"""Carries claims out, one at a time: records each on its pod, and then evicts its victims."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.kube.objects.injection import CLAIM_ANNOTATION
from aliquot.kube.scheduler.bound_pods import BoundPod
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.preemption.nominations import Nomination
from aliquot.kube.scheduler.preemption.preemption import Preemption
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import InputError

_TICK_S = 0.05
_RETRY_S = 1
_log = logging.getLogger(__name__)


class Evictor:
    def __init__(
        self, api: Api, preemption: Preemption, events: Events, metrics: Metrics, confirm: Callable[[], Awaitable[None]]
    ) -> None:
        self._api, self._preemption, self._events, self._metrics, self._confirm = (
            api,
            preemption,
            events,
            metrics,
            confirm,
        )

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            claim = await self._preemption.next_claim(began)
            # Resting as long as it searched leaves half the time to pods that need no eviction.
            rest_s = max(_TICK_S, time.monotonic() - began)
            if claim:
                try:
                    await self._carry_out(claim)
                except (ApiError, InputError) as error:
                    _log.warning("making room: %s", error)
                    asked_s = error.retry_after_s if isinstance(error, ApiError) else 0
                    claim.next_try = time.monotonic() + max(_RETRY_S, asked_s)
            await asyncio.sleep(rest_s)

    async def _carry_out(self, claim: Nomination) -> None:
        """Raises if there was no clear answer. The same claim is then tried again, with the same victims."""
        pod, victims = claim.pod.metadata, self._preemption.to_evict(claim)
        # Rehearse all of them first, so that none is evicted in vain.
        for uid, victim in victims.items():
            if not await self._evict(claim, uid, victim, rehearse=True):
                return
        if not await self._record(claim):
            return
        for uid, victim in victims.items():
            if not await self._evict(claim, uid, victim, rehearse=False):
                return
            self._preemption.evicted(uid)
            self._metrics.evictions.inc()
            _log.info("evicted %s/%s for %s/%s", victim.namespace, victim.name, pod.namespace, pod.name)
            evicted = Metadata(victim.name, namespace=victim.namespace, uid=uid)
            # Not the pod's name, which may be another team's business.
            self._events.record(evicted, "Preempted", f"by pod {pod.uid}, of priority {claim.pod.spec.priority}")
        claim.carried_out = True
        if victims:
            self._events.record(
                pod, "Preempting", f"evicted {len(victims)} of lower priority from {claim.holding.node}"
            )

    async def _record(self, claim: Nomination) -> bool:
        pod = claim.pod.metadata
        await self._confirm()
        patch = {"metadata": {"uid": pod.uid, "annotations": {CLAIM_ANNOTATION: claim.annotation()}}}
        try:
            current = await self._api.patch(pod_path(pod.namespace, pod.name), patch, Pod)
            if not (current.spec.node_name or current.metadata.deletion_timestamp):
                return True
        except ApiError as error:
            if error.may_have_applied or error.status == 429:
                raise
            _log.warning("can't record the claim of %s/%s: %s", pod.namespace, pod.name, error)
            if error.status in (400, 403):
                self._preemption.give_up(claim, claim.victims, time.monotonic())
        self._preemption.drop(claim)
        return False

    async def _evict(self, claim: Nomination, uid: str, victim: BoundPod, *, rehearse: bool) -> bool:
        await self._confirm()
        if not self._preemption.still_wants(claim):
            self._preemption.drop(claim)
            return False
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": victim.namespace, "name": victim.name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] * rehearse},
        }
        try:
            await self._api.post(f"{pod_path(victim.namespace, victim.name)}/eviction", eviction, WRITE_TIMEOUT_S)
        except ApiError as error:
            if error.status == 404 or (error.status == 409 and "UID" in str(error)):
                return True
            # A 500 is how the API server refuses a pod that has several budgets.
            if error.may_have_applied and not (rehearse and error.status == 500):
                raise
            _log.warning("%s/%s can't be evicted: %s", victim.namespace, victim.name, error)
            self._preemption.give_up(claim, [uid], time.monotonic())
            return False
        return True
