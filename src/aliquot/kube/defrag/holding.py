"""Asks the scheduler to hold a plan's room, through a record on each node, and withdraws that again."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from http import HTTPStatus
from urllib.parse import quote

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.defrag.cluster import Cluster
from aliquot.kube.objects import holds
from aliquot.kube.objects.holds import Hold, HoldRecord
from aliquot.placement.defrag.problem import Job, Plan
from aliquot.placement.fleet import Allocation
from aliquot.podspec.pod import ApiObject
from aliquot.support.errors import AliquotError

_ANSWER_S = 60  # A change of leader fits in this.
_POLL_S = 0.2
_MOST_SKEW_S = 60


class _Answer(ApiObject, frozen=True):
    reason: str
    message: str
    first_timestamp: datetime


def records_for(
    cluster: Cluster, plan: Plan, waiting: Job | None, evicted: Collection[str], expires: int
) -> dict[str, HoldRecord]:
    """Return each node's record, for the time when these of the plan's pods are evicted."""
    held: dict[str, list[Hold]] = defaultdict(list)
    for job, allocation in plan.moves:
        if job.id in evicted:
            held[allocation.node].append(_hold(cluster, job, allocation, is_replaced=True))
    is_whole_plan = len(evicted) == len(plan.moves)
    closed = None
    if is_whole_plan and waiting and plan.room:
        held[plan.node].append(_hold(cluster, waiting, plan.room, is_replaced=False))
    elif is_whole_plan:
        closed = plan.node
        held[closed] = []

    cache = cluster.cache
    records = {}
    for node, its_holds in held.items():
        known = frozenset(uid for uid in cache.bound_pods.on(node) if cache.fleet.allocations[uid].grants)
        records[node] = HoldRecord(
            holds.HOLD_VERSION, expires, known, frozenset(evicted), tuple(its_holds), closed=node == closed
        )
    return records


def _hold(cluster: Cluster, job: Job, allocation: Allocation, is_replaced: bool) -> Hold:
    pod = cluster.pods[job.id].metadata
    return Hold(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        controller=pod.controller.uid if is_replaced and pod.controller else None,
        grants=allocation.grants,
        cpu_milli=allocation.cpu_milli,
        host_memory_bytes=allocation.host_memory_bytes,
        quota_scopes=job.account.traits,
    )


class NodeRecords:
    """One run's records on the cluster's nodes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._run = secrets.token_hex(6)
        self._nodes: set[str] = set()  # that may have one

    async def remove_expired(self, cluster: Cluster) -> None:
        """Tidy up after runs that were killed. The scheduler passes over their records already."""
        for name, node in cluster.nodes.items():
            for run, expires in holds.expiries_by_run(node.metadata.annotations).items():
                if expires <= time.time():
                    await self._patch(name, run, None)

    async def set(self, records: dict[str, HoldRecord]) -> None:
        """Write these records, and withdraw the run's others."""
        for node, record in records.items():
            try:
                await self._patch(node, self._run, record.annotation())
            except ApiError as error:
                if error.may_have_applied:
                    self._nodes.add(node)
                raise
            except asyncio.CancelledError:
                self._nodes.add(node)
                raise
            self._nodes.add(node)
        for node in sorted(self._nodes - records.keys()):
            try:
                await self._patch(node, self._run, None)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            self._nodes.remove(node)

    async def wait_until_held(self, written_at: float) -> None:
        """Raise AliquotError unless the scheduler says that it holds all of the room."""
        deadline = time.monotonic() + _ANSWER_S
        for node in sorted(self._nodes):
            while (answer := await self._answer(node)) is None:
                if time.monotonic() > deadline:
                    raise AliquotError(
                        f"the scheduler didn't confirm the hold on {node} within {_ANSWER_S} s. It may be down, or "
                        "older than this command, or its clock may be far ahead. Run aliquot doctor."
                    )
                await asyncio.sleep(_POLL_S)
            if answer.reason != holds.ACCEPTED:
                raise AliquotError(f"{node}: {answer.message}. Run it again.")
            answered_at = answer.first_timestamp.timestamp()
            if not written_at - _MOST_SKEW_S < answered_at < time.time() + _MOST_SKEW_S:
                raise AliquotError(
                    f"this machine's clock and the scheduler's are over {_MOST_SKEW_S} s apart, so the holds would "
                    "expire at the wrong time. Set the clock."
                )

    async def _answer(self, node: str) -> _Answer | None:
        try:
            return await self._api.get(f"{holds.ANSWERS}/{quote(holds.answer_name(node, self._run))}", _Answer)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _patch(self, node: str, run: str, text: str | None) -> None:
        patch = {"metadata": {"annotations": {holds.HOLD_PREFIX + run: text}}}  # In a merge patch, null removes a key.
        await self._api.patch(f"/api/v1/nodes/{quote(node, safe='')}", patch, ApiObject)
