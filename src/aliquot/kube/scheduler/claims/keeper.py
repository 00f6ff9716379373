"""Has each pending pod's written claims served, and again whenever the pod or one of them changes."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError
from aliquot.kube.client.watch import Watch
from aliquot.kube.objects.claims import GENERATED_LABEL, RESOURCE_API
from aliquot.kube.scheduler.claims.claiming import ClaimingPods
from aliquot.kube.scheduler.claims.serving import ClaimServer, MissingClaimError
from aliquot.podspec import claims
from aliquot.podspec.pod import ApiObject, Metadata, Pod
from aliquot.support.errors import InputError

_MOST_AT_ONCE = 8
_RETRY_S = 1  # after a call that failed, and then twice as long each time
_LONGEST_RETRY_S = 60
_MISSING_GRACE_S = 2  # A claim often comes a moment after its pod, which is not worth a warning.
_log = logging.getLogger(__name__)


class _Named(ApiObject, frozen=True):
    metadata: Metadata


@dataclass
class _Attempts:
    """The attempts to serve one pod."""

    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    began: float = field(default_factory=time.monotonic)
    awaited: frozenset[str] = frozenset()  # the keys of the claims whose change makes another attempt due
    retry_s: float = _RETRY_S


class ClaimKeeper:
    def __init__(self, api: Api, claiming: ClaimingPods, server: ClaimServer) -> None:
        self._api = api
        self._claiming = claiming
        self._server = server
        self._tasks = asyncio.TaskGroup()
        self._turns = asyncio.Semaphore(_MOST_AT_ONCE)
        self._attempts: dict[str, _Attempts] = {}  # by the pod's UID
        self._waiting_for: dict[str, set[str]] = {}  # pods' UIDs, by a claim's key

    async def run(self) -> None:
        watch = Watch(_Named, _key_of, lambda claim: self._claim_changed(_key_of(claim)), self._claim_changed, _no_more)
        async with self._tasks:
            self._claiming.on_change = self._pod_changed
            for uid in self._claiming.pods:
                self._pod_changed(uid)
            await watch.run(self._api, f"/apis/{RESOURCE_API}/resourceclaims", labels=f"!{GENERATED_LABEL}")

    def _pod_changed(self, uid: str) -> None:
        if uid not in self._attempts:
            self._attempts[uid] = _Attempts()
            self._tasks.create_task(self._keep_trying(uid))
        self._attempts[uid].is_due.set()

    def _claim_changed(self, key: str) -> None:
        for uid in self._waiting_for.get(key, ()):
            self._attempts[uid].is_due.set()

    async def _keep_trying(self, uid: str) -> None:
        attempts = self._attempts[uid]
        while uid in self._claiming.pods:
            async with self._turns:
                attempts.is_due.clear()
                pod = self._claiming.pods.get(uid)
                pause_s = await self._attempt(pod, attempts) if pod else 0
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await attempts.is_due.wait()
        self._await_claims(uid, frozenset())
        del self._attempts[uid]

    def _await_claims(self, uid: str, keys: frozenset[str]) -> None:
        attempts = self._attempts[uid]
        for key in attempts.awaited - keys:
            self._waiting_for[key].remove(uid)
            if not self._waiting_for[key]:
                del self._waiting_for[key]
        for key in keys:
            self._waiting_for.setdefault(key, set()).add(uid)
        attempts.awaited = keys

    async def _attempt(self, pod: Pod, attempts: _Attempts) -> float | None:
        """Return how long to wait before the next attempt, or None to wait until the pod or a claim changes."""
        names = (claims.object_name(pod, claim) for claim in claims.written_claims(pod))
        self._await_claims(pod.metadata.uid, frozenset(f"{pod.metadata.namespace}/{name}" for name in names if name))
        try:
            try:
                await self._server.serve(pod)
            except InputError as problem:
                grace_s = attempts.began + _MISSING_GRACE_S - time.monotonic()
                if isinstance(problem, MissingClaimError) and grace_s > 0:
                    return grace_s
                await self._server.hold_back(pod, str(problem))
        except ApiError as error:
            attempts.retry_s = min(2 * attempts.retry_s, _LONGEST_RETRY_S)
            if error.status != HTTPStatus.CONFLICT:  # which only means that a watch has more to tell
                _log.warning("can't serve the claims of %s/%s: %s", pod.metadata.namespace, pod.metadata.name, error)
                await self._report_failure(pod, error)
            return max(attempts.retry_s, error.retry_after_s)
        return None

    async def _report_failure(self, pod: Pod, error: ApiError) -> None:
        """A pod that has been let through keeps its place, since the failure says nothing of its claims."""
        if claims.RECORD_ANNOTATION not in pod.metadata.annotations:
            with suppress(ApiError):
                await self._server.hold_back(pod, str(error))


def warn_that_dra_is_off(claiming: ClaimingPods, server: ClaimServer) -> None:
    """From now on, tell each pod that was admitted under DRA, once, that nothing will schedule it."""
    warned: set[str] = set()

    def pod_changed(uid: str) -> None:
        if uid not in claiming.pods:
            warned.discard(uid)
        elif uid not in warned:
            warned.add(uid)
            server.warn(
                claiming.pods[uid], "the pod was created for DRA, which is off in this scheduler. Create it again."
            )

    claiming.on_change = pod_changed
    for uid in claiming.pods:
        pod_changed(uid)


def _key_of(claim: _Named) -> str:
    return f"{claim.metadata.namespace}/{claim.metadata.name}"


def _no_more(keys: set[str], began: float) -> None:
    """A list has already reported each claim that exists, and one that has gone helps no pod."""
