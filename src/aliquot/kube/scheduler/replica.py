"""One of the scheduler's replicas. It schedules while it leads, and starts each term knowing nothing."""

import asyncio
import logging
from functools import partial

from aliquot.kube.client.api import Api
from aliquot.kube.client.lease import Leadership, Term
from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.scheduler import Scheduler
from aliquot.placement.policy import Policy
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import AliquotError

_PATIENCE_S = 25  # kube-scheduler gives up on us after 30
_POLL_S = 0.1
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
        """This replica's scheduler, if it leads and has listed the cluster."""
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
                self._leadership.changed.clear()
                term = self._leadership.term
                leading = tasks.create_task(self._lead(term)) if term else None
                await self._leadership.changed.wait()
                if leading:
                    self._latest = None
                    leading.cancel()
                    _log.info("no longer leading")

    async def _lead(self, term: Term) -> None:
        if wait_s := self._leadership.hand_over_s:
            _log.info("leading as %s, after %d s for earlier binds to end", term.holder_identity, wait_s)
            await asyncio.sleep(wait_s)
        confirm_leading = partial(self._leadership.confirm, self._api, term)
        cache = SchedulerCache(self._reader, self._policy)
        self._latest = Scheduler(self._api, cache, self._reader.config, self.metrics, confirm_leading)
        await self._latest.run()
