"""One of the scheduler's replicas. It follows the cluster while it stands by, and schedules while it leads."""

import asyncio
import logging
import time

from aliquot.kube.client.api import Api
from aliquot.kube.client.lease import Leadership, Term
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.scheduler import HandOver, Scheduler
from aliquot.placement.policy import Policy
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import AliquotError

_PATIENCE_S = 25  # kube-scheduler gives up on us after 30
_POLL_S = 0.02
_log = logging.getLogger(__name__)


class Replica:
    def __init__(self, api: Api, reader: PodReader, policy: Policy, leadership: Leadership) -> None:
        self._api = api
        self._reader = reader
        self._policy = policy
        self._leadership = leadership
        self._latest: Scheduler | None = None
        self.metrics = Metrics(self.leader_cache)

    @property
    def leader(self) -> Scheduler | None:
        """This replica's scheduler, if it leads and has taken over."""
        return self._latest if self._latest and self._latest.ready else None

    def leader_cache(self) -> SchedulerCache | None:
        return self.leader.cache if self.leader else None

    def is_ready(self) -> bool:
        """Whether to pass the readiness probe. A standby does too, since it serves the webhook."""
        return self._leadership.is_followed or self.leader is not None

    async def wait_for_leader(self) -> Scheduler:
        """Return this replica's scheduler once it may decide. Raise AliquotError if that takes too long.

        kube-scheduler starts asking the moment it has the Lease, which is before we may answer.
        """
        for _ in range(round(_PATIENCE_S / _POLL_S)):
            if scheduler := self.leader:
                return scheduler
            await asyncio.sleep(_POLL_S)
        raise AliquotError("this replica of Aliquot's scheduler is not leading, or is still listing the cluster")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._leadership.follow(self._api))
            while True:
                await self._serve_one_term(tasks)
                _log.info("no longer leading")

    async def _serve_one_term(self, tasks: asyncio.TaskGroup) -> None:
        """Stand by, and then lead. The cache goes with the term, since it has reservations that no pod records."""
        term: Term
        hand_over: asyncio.Future[HandOver] = asyncio.Future()

        async def confirm_leading() -> None:
            await self._leadership.confirm(self._api, term)

        cache = SchedulerCache(self._reader, self._policy)
        self._latest = Scheduler(self._api, cache, self._reader.config, self.metrics, confirm_leading)
        running = tasks.create_task(self._latest.run(hand_over))

        term = await self._leadership.next_term()
        if self._leadership.hand_over_s:
            _log.info("leading as %s, after %d s for earlier binds", term.holder_identity, self._leadership.hand_over_s)
        last_start = time.monotonic() + self._leadership.hand_over_s
        hand_over.set_result(HandOver(last_start, last_end=last_start + self._leadership.last_write_s))

        await self._leadership.changed.wait()
        self._latest = None
        running.cancel()
        await asyncio.wait([running])
