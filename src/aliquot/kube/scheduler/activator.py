"""Changes a waiting pod, which wakes it in kube-scheduler and voids the binds that are still on their way."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.kube.client.watch import LIVE_PODS, pages
from aliquot.kube.objects import injection
from aliquot.podspec.pod import Metadata, Pod

_RETRY_S = 1
_WAKE_FOR_S = 300  # by then kube-scheduler has tried the pod again by itself
_log = logging.getLogger(__name__)


class PodActivator:
    def __init__(self, api: Api, tasks: asyncio.TaskGroup) -> None:
        self._api, self._tasks = api, tasks
        self._patches = asyncio.Semaphore(16)

    async def take_over(self) -> None:
        """Rule out binds that an earlier scheduler left on their way, and hear again from the pods it left waiting."""
        selector = f"{LIVE_PODS},spec.nodeName=,spec.schedulerName={injection.SCHEDULER_NAME}"
        while True:
            try:
                unbound = [
                    pod.metadata async for _, page in pages(self._api, "/api/v1/pods", selector, Pod) for pod in page
                ]
                break
            except ApiError as error:
                _log.warning("listing pods: %s", error)
                await asyncio.sleep(max(_RETRY_S, error.retry_after_s))
        await asyncio.gather(*map(self.void_binds, unbound))

    async def void_binds(self, pod: Metadata) -> Pod | None:
        """Returns the pod once no earlier bind of it can succeed, or None if it has gone."""
        readable_since: float | None = None
        while True:
            try:
                return await self._change(pod)
            except ApiError as error:
                _log.warning("can't change %s/%s: %s", pod.namespace, pod.name, error)
                await asyncio.sleep(max(_RETRY_S, error.retry_after_s))
                if error.status == 429:
                    continue
            try:
                current = await self.look_up(pod)
            except ApiError:
                readable_since = None
                continue
            readable_since = readable_since or time.monotonic()
            # A policy or a broken webhook bars changes to this pod, and mustn't stop all others. Binds have timed out.
            if time.monotonic() - readable_since > WRITE_TIMEOUT_S:
                self._tasks.create_task(self.touch(pod))
                return current

    async def touch(self, pod: Metadata, *erased: str) -> None:
        """Has kube-scheduler try the pod again."""
        began = time.monotonic()
        while (waited_s := time.monotonic() - began) < _WAKE_FOR_S:
            try:
                await self._change(pod, *erased)
                return
            except ApiError as error:
                _log.warning("can't wake %s/%s: %s", pod.namespace, pod.name, error)
                await asyncio.sleep(max(_RETRY_S, waited_s / 4, error.retry_after_s))

    async def _change(self, pod: Metadata, *erased: str) -> Pod | None:
        """Any change wakes a pod, and voids the binds that were sent before it."""
        annotations = {injection.WAKE_ANNOTATION: str(time.time_ns()), **dict.fromkeys(erased)}
        # With the UID, the API server refuses to change another pod that has taken the name.
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        async with self._patches:
            try:
                return await _if_same(pod, self._api.patch(pod_path(pod.namespace, pod.name), patch, Pod))
            except ApiError as error:
                if error.status in (409, 422) and await self.look_up(pod) is None:
                    return None
                raise

    async def look_up(self, pod: Metadata) -> Pod | None:
        return await _if_same(pod, self._api.get(pod_path(pod.namespace, pod.name), Pod))


async def _if_same(pod: Metadata, reply: Awaitable[Pod]) -> Pod | None:
    """None if the pod has gone, or another has its name."""
    try:
        current = await reply
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return current if current.metadata.uid == pod.uid else None
