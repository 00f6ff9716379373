"""Prepares and unprepares claims. Either can be repeated, or be cut short at any step."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

from msgspec.structs import replace

from aliquot.kube.dra.cdi import SpecFiles
from aliquot.kube.dra.cutter import Cutter, NoRoomYetError
from aliquot.kube.dra.delivery import Deliverer
from aliquot.kube.dra.ledger import HeldRequest, Ledger, MadePartition, PreparedClaim
from aliquot.kube.objects.injection import GRANT_PREFIX

_log = logging.getLogger(__name__)


class Preparer:
    """Its methods raise AliquotError or OSError, and leave a state from which any of them can be called."""

    def __init__(
        self,
        ledger: Ledger,
        specs: SpecFiles,
        cutter: Cutter,
        deliverer: Deliverer,
        may_still_run: Callable[[str], bool],
    ) -> None:
        """`may_still_run` says whether the kubelet has yet to finish with the pod of some UID."""
        self._ledger = ledger
        self._specs = specs
        self._cutter = cutter
        self._deliverer = deliverer
        self._may_still_run = may_still_run
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by the claim's UID
        self._delivered: set[str] = set()  # by this process. An older spec may name what a reboot has changed.

    async def prepare(self, claim: PreparedClaim) -> None:
        async with self._lock(claim.uid):
            await self._prepare(claim)

    async def prepare_in_place_of(self, earlier: PreparedClaim | None, claim: PreparedClaim) -> None:
        """Prepare a claim that the kubelet has not asked for, unless it has been unprepared or prepared meanwhile."""
        async with self._lock(claim.uid):
            if self._ledger.claim(claim.uid) == earlier:
                await self._prepare(claim)

    async def unprepare(self, uid: str) -> set[MadePartition]:
        """Return those of its partitions that can't be removed yet. Each later survey tries again."""
        async with self._lock(uid):
            had = set(self._ledger.records.partitions)
            self._release(uid)
            disowned = set(self._ledger.records.partitions) - had
        if disowned:
            await self._cutter.survey()
        return disowned.intersection(self._ledger.records.partitions)

    async def abandon(self, claim: PreparedClaim) -> None:
        """Unprepare a claim that the kubelet has forgotten, unless a later pod has taken it over."""
        async with self._lock(claim.uid):
            if self._ledger.claim(claim.uid) == claim:
                self._release(claim.uid)

    def follow_grants(self, claim: PreparedClaim, annotations: Mapping[str, str]) -> PreparedClaim:
        """Record and return a prepared claim with the grants in its pod's annotations, which a resize rewrites."""
        requests = tuple(
            replace(request, grant=annotations.get(GRANT_PREFIX + request.holder, request.grant))
            for request in claim.requests
        )
        return self._resize(claim, requests) if self._ledger.claim(claim.uid) == claim else claim

    def revoke(self, claim: PreparedClaim) -> None:
        """Keep any further container from starting with what the claim was prepared with."""
        if self._ledger.claim(claim.uid) == claim:
            self._specs.remove(claim.uid)

    def is_delivered(self, claim: PreparedClaim) -> bool:
        return claim.uid in self._delivered and self._specs.exists(claim.uid)

    def is_busy_with(self, claim: PreparedClaim) -> bool:
        return self._lock(claim.uid).locked()

    def _lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    async def _prepare(self, asked: PreparedClaim) -> None:
        claim = self._record(asked)
        devices = {piece.id for _, piece in claim.slices()}
        is_on_cut_device = any(made.device_id in devices for made in self._ledger.records.partitions)
        provided = await self._cutter.provide(claim) if claim.wanted() or is_on_cut_device else {}
        edits = {request.name: await self._deliverer.edits(claim, request, provided) for request in claim.requests}
        if not all(self._ledger.partition(wanted) for wanted in provided):
            raise NoRoomYetError("a partition vanished while the claim was being prepared")
        # The kubelet gives a written claim's spec to its next pod unasked, if the last was deleted by force.
        self._specs.write(claim.uid, edits, only_for=claim.pod_uid if claim.is_written else None)
        self._delivered.add(claim.uid)
        _log.info("prepared the claim %s/%s for the pod %s", claim.namespace, claim.name, claim.pod_name)

    def _record(self, asked: PreparedClaim) -> PreparedClaim:
        """Return the claim as the ledger has it. A written claim may be there for an earlier pod, and is taken over."""
        earlier = self._ledger.claim(asked.uid)
        if earlier and earlier.pod_uid == asked.pod_uid:
            return self._resize(earlier, asked.requests)
        if earlier:
            self.revoke(earlier)
            # Its containers could open whichever partition got the same id next.
            if earlier.wanted() and self._may_still_run(earlier.pod_uid):
                raise NoRoomYetError(f"the claim's earlier pod, {earlier.pod_name}, has not stopped yet")
            self._deliverer.limiter.remove(earlier.uid)
        claim = replace(asked, secret=secrets.token_hex(16))
        self._ledger.set_claim(claim.uid, claim)
        return claim

    def _resize(self, claim: PreparedClaim, requests: tuple[HeldRequest, ...]) -> PreparedClaim:
        """Return the recorded claim with these requests' sizes. Its devices and partitions never change."""
        resized = replace(claim, requests=requests)
        if resized == claim or _places(resized) != _places(claim):
            return claim
        # The ledger comes last, so that this is repeated after a kill.
        for request in requests:
            self._deliverer.limiter.rewrite_grant(resized, request)
        self._ledger.set_claim(claim.uid, resized)
        return resized

    def _release(self, uid: str) -> None:
        self._specs.remove(uid)
        self._delivered.discard(uid)
        self._deliverer.limiter.remove(uid)
        if claim := self._ledger.claim(uid):
            self._ledger.set_claim(uid, None)
            _log.info("unprepared the claim %s/%s", claim.namespace, claim.name)


def _places(claim: PreparedClaim) -> list[tuple[str, str, str | None, int | None]]:
    return [(request.name, piece.id, piece.template, piece.start) for request, piece in claim.slices()]
