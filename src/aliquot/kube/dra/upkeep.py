"""Keeps prepared claims right between the kubelet's calls, of which there are none while it thinks one prepared.

It thinks so even for another pod: one that gets a written claim while an earlier pod, deleted by force, is stopping.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from aliquot.kube.dra.ledger import Ledger, PreparedClaim
from aliquot.kube.dra.pods import awaited_claims, names_claim
from aliquot.kube.dra.preparer import Preparer
from aliquot.kube.dra.reading import ClaimName, ClaimReader
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError

ABANDONED_AFTER_S = 120  # The kubelet looks for claims that it has missed once a minute.

_log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self, ledger: Ledger, reader: ClaimReader, preparer: Preparer, may_still_run: Callable[[str], bool]
    ) -> None:
        self._ledger = ledger
        self._reader = reader
        self._preparer = preparer
        self._may_still_run = may_still_run
        self._podless_since: dict[PreparedClaim, float] = {}
        self._complaints: set[str] = set()

    async def run_once(self, pods: Mapping[str, Pod]) -> None:
        """`pods` has the node's live pods by UID, as a watch last saw them."""
        claims = self._ledger.records.claims
        self._podless_since = {claim: since for claim, since in self._podless_since.items() if claim in claims}
        complaints: set[str] = set()
        # Those without a pod come first, since the others may have to wait for a driver.
        for claim in sorted(claims, key=lambda claim: claim.pod_uid in pods):
            with _noting(claim.namespace, claim.name, complaints):
                await self._tend(claim, pods)
        for pod in list(pods.values()):
            for name in awaited_claims(pod):
                with _noting(pod.metadata.namespace, name, complaints):
                    await self._hand_on(pod, name)
        for complaint in sorted(complaints - self._complaints):
            _log.warning("%s", complaint)
        self._complaints = complaints

    async def _tend(self, claim: PreparedClaim, pods: Mapping[str, Pod]) -> None:
        if self._preparer.is_busy_with(claim):
            return
        if pod := pods.get(claim.pod_uid):
            claim = self._preparer.follow_grants(claim, pod.metadata.annotations)
            if not self._preparer.is_delivered(claim):
                await self._preparer.prepare_in_place_of(claim, claim)
            return
        if claim not in self._podless_since:
            if not await self._reader.has_lost_its_pod(claim):
                return  # The watch has yet to see it.
            self._podless_since[claim] = time.monotonic()

        self._preparer.revoke(claim)
        podless_s = time.monotonic() - self._podless_since[claim]
        if podless_s >= ABANDONED_AFTER_S and not self._may_still_run(claim.pod_uid):
            await self._preparer.abandon(claim)
        for pod in list(pods.values()):
            if names_claim(pod, claim.namespace, claim.name):
                await self._hand_on(pod, claim.name)

    async def _hand_on(self, pod: Pod, name: str) -> None:
        """Prepare a claim for a pod that the kubelet won't ask it for."""
        namespace = pod.metadata.namespace
        recorded = [each for each in self._ledger.records.claims if (each.namespace, each.name) == (namespace, name)]
        if any(claim.pod_uid == pod.metadata.uid for claim in recorded):
            return
        claim = (await self._reader.read(ClaimName(namespace, name, uid=""))).claim
        if not claim.requests:
            return  # Another driver's claim has the name now.
        earlier = next((each for each in recorded if each.uid == claim.uid), None)
        await self._preparer.prepare_in_place_of(earlier, claim)


@contextmanager
def _noting(namespace: str, name: str, complaints: set[str]) -> Iterator[None]:
    try:
        yield
    except (AliquotError, OSError) as error:
        complaints.add(f"the claim {namespace}/{name}: {error}")
