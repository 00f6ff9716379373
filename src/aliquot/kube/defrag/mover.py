"""Carries a plan out: holds the new places, evicts, and waits for each pod to be bound."""

import asyncio
import math
import time
from collections.abc import Callable
from urllib.parse import quote

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.evictions import evict
from aliquot.kube.client.watch import LIVE_PODS
from aliquot.kube.defrag.cluster import Cluster
from aliquot.kube.defrag.holding import NodeRecords, records_for
from aliquot.kube.defrag.pods import FullPod, full_name
from aliquot.kube.defrag.recheck import require_movable, require_pending
from aliquot.kube.defrag.report import Applied, Arrival
from aliquot.kube.inspect.live import list_all
from aliquot.placement.defrag.problem import Job, Plan
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError

_POLL_S = 0.5
_REST_PER_POLL = 4  # In a large namespace it rests four times as long as a list took.


class Mover:
    def __init__(self, api: Api, cluster: Cluster, plan: Plan, waiting: Job | None, say: Callable[[str], None]) -> None:
        self._api = api
        self._cluster = cluster
        self._plan = plan
        self._waiting = waiting
        self._say = say
        self._records = NodeRecords(api)
        self._moving = [cluster.pods[move.job.id] for move in plan.moves]
        self._evicted: list[str] = []  # UIDs, also of one whose eviction got no clear answer
        # These two are by the UID of the pod that room is held for.
        self._planned_nodes = {move.job.id: move.allocation.node for move in plan.moves}
        if waiting:
            self._planned_nodes[waiting.id] = plan.node
        self._arrived: dict[str, Pod] = {}

    async def run(self, timeout_s: float) -> Applied:
        """`timeout_s` is on top of the longest grace period. The holds expire when it is over."""
        grace_s = max(pod.spec.termination_grace_period_seconds for pod in self._moving)
        expires = math.ceil(time.time() + grace_s + timeout_s)
        problems = []
        try:
            await self._evict_all(expires)
        except AliquotError as error:
            problems.append(str(error) if self._evicted else f"nothing was evicted: {error}")
        try:
            if self._evicted:
                problems += await self._wait(expires)
                await self._records.set({})
        except ApiError as error:
            problems.append(f"{error}. The holds stay until they expire.")
        return Applied(done=not problems, reason=" ".join(problems), pods=self._arrivals())

    # Evicting

    async def _evict_all(self, expires: int) -> None:
        if self._cluster.cache.holds.entries:
            entry = max(self._cluster.cache.holds.entries, key=lambda entry: entry.record.expires)
            left_s = math.ceil(entry.record.expires - time.time())
            raise AliquotError(f"another run holds room on {entry.node}, for up to {left_s} s more. Wait for it.")
        # All of them get a dry run first, so that none is evicted in vain.
        for pod in self._moving:
            if refusal := await evict(self._api, pod.metadata, dry_run=True):
                raise AliquotError(f"{full_name(pod)} can't be evicted: {refusal}")
        await self._records.remove_expired(self._cluster)
        everyone = [pod.metadata.uid for pod in self._moving]
        try:
            written_at = time.time()
            await self._hold_for(everyone, expires)
            await self._records.wait_until_held(written_at)
            if time.time() >= expires:
                raise AliquotError("the holds expired before they were confirmed. Give a longer --timeout.")
            # The first is not to be evicted in vain for a later one that has changed already.
            for pod in self._moving[1:]:
                await require_movable(self._api, pod)
            for pod in self._moving:
                await self._evict(pod)
        finally:
            # Also after Ctrl-C: room stays held for those that have been evicted, and for nobody else.
            if self._evicted != everyone:
                await self._hold_for(self._evicted, expires)

    async def _hold_for(self, evicted: list[str], expires: int) -> None:
        await self._records.set(records_for(self._cluster, self._plan, self._waiting, evicted, expires))

    async def _evict(self, pod: FullPod) -> None:
        if self._waiting:
            await require_pending(self._api, self._cluster.pods[self._waiting.id])
        await require_movable(self._api, pod)
        self._evicted.append(pod.metadata.uid)
        if refusal := await evict(self._api, pod.metadata, dry_run=False):
            self._evicted.pop()
            raise AliquotError(f"{full_name(pod)} can't be evicted: {refusal}")
        self._say(f"evicted {full_name(pod)}")

    # Waiting

    async def _wait(self, expires: int) -> list[str]:
        """Wait until the evicted have gone and all are bound, or until the holds expire. Return what went wrong."""
        awaited = list(self._evicted)
        if self._waiting and len(self._evicted) == len(self._moving):
            awaited.append(self._waiting.id)
        namespaces = {self._cluster.pods[uid].metadata.namespace for uid in awaited}
        while True:
            began = time.monotonic()
            pods = await self._list(namespaces)
            self._note_arrivals(awaited, pods)
            unfinished = [f"{self._name(uid)} is still there" for uid in self._evicted if uid in pods]
            unfinished += [f"{self._heir_of(uid)} is not bound" for uid in awaited if uid not in self._arrived]
            if not unfinished or time.time() >= expires:
                break
            await asyncio.sleep(max(_POLL_S, _REST_PER_POLL * (time.monotonic() - began)))

        problems = [f"The time is up, and {', '.join(unfinished)}. See aliquot status."] if unfinished else []
        for uid, pod in self._arrived.items():
            if pod.spec.node_name != self._planned_nodes[uid]:
                problems.append(f"{full_name(pod)} went to {pod.spec.node_name}, not {self._planned_nodes[uid]}.")
        return problems

    async def _list(self, namespaces: set[str]) -> dict[str, Pod]:
        pods = {}
        for namespace in sorted(namespaces):
            for pod in await list_all(self._api, f"/api/v1/namespaces/{quote(namespace)}/pods", Pod, LIVE_PODS):
                pods[pod.metadata.uid] = pod
        return pods

    def _note_arrivals(self, awaited: list[str], pods: dict[str, Pod]) -> None:
        accounted_for = {pod.metadata.uid for pod in self._arrived.values()}
        for pod in pods.values():
            if not pod.spec.node_name or pod.metadata.uid in accounted_for:
                continue
            matches = [uid for uid in awaited if uid not in self._arrived and self._is_heir(pod, uid)]
            if matches:
                # One controller's new pods are alike, so each stands for whichever was to go to its node.
                uid = max(matches, key=lambda uid: self._planned_nodes[uid] == pod.spec.node_name)
                self._arrived[uid] = pod
                self._say(f"{full_name(pod)} is bound to {pod.spec.node_name}")

    def _is_heir(self, pod: Pod, uid: str) -> bool:
        if uid not in self._evicted:
            return pod.metadata.uid == uid
        old = self._cluster.pods[uid].metadata
        is_new = pod.metadata.uid not in self._cluster.pods
        return is_new and (pod.metadata.namespace, pod.metadata.controller) == (old.namespace, old.controller)

    def _name(self, uid: str) -> str:
        return full_name(self._cluster.pods[uid])

    def _heir_of(self, uid: str) -> str:
        return f"the replacement of {self._name(uid)}" if uid in self._evicted else self._name(uid)

    def _arrivals(self) -> list[Arrival]:
        arrivals = []
        for uid in self._planned_nodes:
            pod = self._cluster.pods[uid].metadata
            arrival = Arrival(pod.namespace, pod.name, evicted=uid in self._evicted)
            if heir := self._arrived.get(uid):
                arrival.bound_pod = heir.metadata.name
                arrival.node = heir.spec.node_name
            arrivals.append(arrival)
        return arrivals
