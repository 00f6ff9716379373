"""Asks for a running pod's slices to be resized, and waits for the answer. It needs only to get and patch that pod."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from http import HTTPStatus

from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import read_grants
from aliquot.kube.objects.resizes import Record, Request
from aliquot.model.resize import Outcome, ResizeRefusedError, Size
from aliquot.podspec import elastic
from aliquot.podspec.pod import Pod
from aliquot.support.errors import AliquotError, BusyError, InputError

_POLL_S = 0.1


class PodResize:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._path = pod_path(namespace, name)
        self._subject = f"pod {namespace[:63]}/{name[:253]}"
        self._uid: str | None = None

    async def run(self, container: str, size: Size, timeout_s: float) -> Outcome:
        """Return the container's slices once its new limits hold. With no name, it is the only one that has any."""
        give_up_at = time.monotonic() + timeout_s
        try:
            request = await self._send(container, size, give_up_at)
            while True:
                pod = await self._running_pod()
                if outcome := self._outcome(pod, request):
                    return outcome
                if time.monotonic() > give_up_at:
                    await self._give_up(pod, request)
                await asyncio.sleep(_POLL_S)
        except ResizeRefusedError as error:
            raise error.refusal.error(self._subject) from None

    async def _send(self, container: str, size: Size, give_up_at: float) -> Request:
        while True:
            pod = await self._running_pod()
            if not pod.spec.node_name:
                raise ResizeRefusedError("busy", "it has not been scheduled yet.")
            holder = resizes.grant_named(read_grants(pod), container).container
            request = Request(1, secrets.token_hex(8), holder, size.memory_mib, size.cores)
            # The owner's own size is no cut for right-sizing to undo.
            annotations = resizes.written(request) | _without_cut(pod, holder)
            if not _has_step(pod) and await self._patch(pod, annotations):
                return request
            if time.monotonic() > give_up_at:
                raise ResizeRefusedError("busy", f"an earlier resize is still under way. {_check_agent(pod)}")
            await asyncio.sleep(_POLL_S)

    def _outcome(self, pod: Pod, request: Request) -> Outcome | None:
        """Return the new slices, or None while there is no answer. Raise if there will be no new size."""
        record = _record_of(pod)
        if record.answer and record.answer.request == request.id:
            if refusal := record.answer.refusal:
                raise refusal.error(self._subject)
            grant = resizes.grant_named(read_grants(pod), request.container)
            return Outcome(grant.slices, record.answer.strands_memory)
        is_under_way = record.step is not None and record.step.request == request.id
        if not is_under_way and resizes.readable(Request, pod.metadata.annotations) != request:
            raise BusyError(f"another resize of {self._subject} has taken this one's place. See aliquot status.")
        return None

    async def _give_up(self, pod: Pod, request: Request) -> None:
        """Raise, having withdrawn the request if that is still possible. Return if the pod has just changed."""
        step = _record_of(pod).step
        if step and step.request == request.id:
            raise AliquotError(f"the resize of {self._subject} has begun, and will go on. {_check_agent(pod)}")
        if await self._patch(pod, {resizes.REQUEST_ANNOTATION: None}):
            raise AliquotError(
                f"{self._subject} keeps its size: the resize didn't begin in time. If it needs lent memory, give it a "
                "longer --timeout. Otherwise check with aliquot doctor that this release's scheduler is running."
            )

    async def _running_pod(self) -> Pod:
        try:
            pod = await self._api.get(self._path, Pod)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise InputError(f"there is no {self._subject}. Check its name, and --namespace.") from None
            raise self._explained(error) from None
        self._uid = self._uid or pod.metadata.uid
        if pod.ended or pod.metadata.uid != self._uid:
            raise ResizeRefusedError("impossible", "it has ended.")
        return pod

    async def _patch(self, pod: Pod, annotations: Mapping[str, str | None]) -> bool:
        """Return False if the pod has changed since it was read."""
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}}
        try:
            await self._api.patch(self._path, patch, Pod)
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return False
            raise self._explained(error) from None
        return True

    def _explained(self, error: ApiError) -> AliquotError:
        if error.status == HTTPStatus.FORBIDDEN:
            return InputError(f"only someone who may get and patch {self._subject} can resize it: {error}")
        return error


def _record_of(pod: Pod) -> Record:
    return resizes.read(Record, pod.metadata.annotations) or Record(version=1)


def _has_step(pod: Pod) -> bool:
    return _record_of(pod).step is not None


def _without_cut(pod: Pod, holder: str) -> dict[str, str | None]:
    cuts = elastic.read_cuts(pod.metadata.annotations)
    if cuts.pop(holder, None) is None:
        return {}
    return {elastic.CUT_ANNOTATION: elastic.written_cuts(cuts)}


def _check_agent(pod: Pod) -> str:
    return f"It waits for Aliquot's agent on {pod.spec.node_name}. Check that with aliquot doctor."
