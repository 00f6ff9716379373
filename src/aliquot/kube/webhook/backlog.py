"""Notices when our kube-scheduler has stopped looking at the CPU pods that the webhook sends it.

A pod's scheduler can never be changed, so each pod that is sent to a dead one waits until that is back.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from operator import attrgetter

from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import LIVE_PODS, Watch
from aliquot.kube.objects.injection import CPU_SCHEDULER_NAME
from aliquot.podspec.pod import ApiObject, Metadata, PodStatus

STALL_S = 10
# A stalled pod that is deleted looks like one that was bound. Its replacement must not be sent the same way.
PAUSE_S = 60
_log = logging.getLogger(__name__)


class _Volume(ApiObject, frozen=True):
    persistent_volume_claim: ApiObject | None = None
    ephemeral: ApiObject | None = None


class _Spec(ApiObject, frozen=True):
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[ApiObject, ...] = ()
    scheduling_gates: tuple[ApiObject, ...] = ()


class PendingPod(ApiObject, frozen=True):
    """The fields that say why a pod waits. `Pod` lacks them, to keep the scheduler's cache small."""

    spec: _Spec
    metadata: Metadata = Metadata()
    status: PodStatus = PodStatus()

    def is_due(self) -> bool:
        """Whether a working kube-scheduler would bind it, or mark it as unschedulable, as soon as it came to it."""
        if any(condition.type == "PodScheduled" for condition in self.status.conditions):
            return False
        if self.metadata.deletion_timestamp or self.spec.scheduling_gates or self.spec.resource_claims:
            return False
        # kube-scheduler writes nothing on a pod while it waits for a volume to be provisioned, which can take minutes.
        return all(volume.persistent_volume_claim is None and volume.ephemeral is None for volume in self.spec.volumes)


class Backlog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._untried: set[str] = set()  # the UIDs of the pods that wait for nothing but kube-scheduler
        self._moved_at = 0.0  # when the backlog began, or a pod last left it
        self._paused_until = -math.inf
        self._is_needed = asyncio.Event()

    async def follow(self, api: Api) -> None:
        await self._is_needed.wait()  # A cluster in which no namespace has opted in is spared the watch.
        watch = Watch(PendingPod, attrgetter("metadata.uid"), self.pod_changed, self.pod_left, self._listed)
        await watch.run(api, "/api/v1/pods", f"{LIVE_PODS},spec.nodeName=,spec.schedulerName={CPU_SCHEDULER_NAME}")

    def is_moving(self) -> bool:
        """Whether a pod that is sent now can expect to be looked at."""
        self._is_needed.set()
        self._pause_if_stalled()
        return self._clock() >= self._paused_until

    def pod_changed(self, pod: PendingPod) -> None:
        if not pod.is_due():
            self.pod_left(pod.metadata.uid)
            return
        if not self._untried:
            self._moved_at = self._clock()
        self._untried.add(pod.metadata.uid)

    def pod_left(self, uid: str) -> None:
        if uid in self._untried:
            self._pause_if_stalled()
            self._untried.remove(uid)
            self._moved_at = self._clock()

    def _listed(self, uids: set[str], began: float) -> None:
        for uid in self._untried - uids:
            self.pod_left(uid)

    def _pause_if_stalled(self) -> None:
        now = self._clock()
        if not self._untried or now - self._moved_at <= STALL_S:
            return
        if now >= self._paused_until:
            _log.warning(
                "%s has looked at none of its pods for %d s, so new CPU pods are left to the default scheduler. "
                "Check that Aliquot's kube-scheduler runs, with this release's configuration.",
                CPU_SCHEDULER_NAME,
                STALL_S,
            )
        self._paused_until = now + PAUSE_S
