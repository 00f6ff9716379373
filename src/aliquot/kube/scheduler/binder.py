"""Binds a pod with its grant in one write, and finds out what became of a write that got no clear answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.kube.objects import injection
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.model.grant import Grant, Slice
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import AliquotError, InputError

_log = logging.getLogger(__name__)


class Binder:
    def __init__(
        self,
        api: Api,
        bookings: SchedulingCycle,
        config: Config,
        metrics: Metrics,
        events: Events,
        waker: PodActivator,
        tasks: asyncio.TaskGroup,
        confirm: Callable[[], Awaitable[None]],
    ) -> None:
        self._api, self._bookings, self._config = api, bookings, config
        self._metrics, self._events, self._waker, self._tasks, self._confirm = metrics, events, waker, tasks, confirm
        # Fewer than there are connections, or a burst of binds would spend its timeout in our own queue.
        self._binds = asyncio.Semaphore(32)

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        """Raises InputError or ApiError if the pod is not, or may not be, bound."""
        # A task of its own, so that kube-scheduler hanging up can't leave the outcome unrecorded.
        task = self._tasks.create_task(self._bind(namespace, name, uid, node))
        await asyncio.wait([task])
        if task.cancelled():
            raise InputError("this replica no longer leads")
        if error := task.result():
            raise error

    async def _bind(self, namespace: str, name: str, uid: str, node: str) -> AliquotError | None:
        try:
            pod = self._bookings.filtered_pod(uid) or await self._unbound_pod(pod_path(namespace, name), uid)
            holding = self._bookings.begin_bind(pod, node, time.monotonic())
        except AliquotError as refusal:
            return refusal
        names = self._bookings.gpu_names(pod, node)
        annotations = injection.grant_annotations(holding.grants, self._config, names) if holding else {}
        if error := await self._send_binding(pod.metadata, node, annotations):
            return error
        granted = "; ".join(map(_in_words, holding.grants)) if holding else ""
        _log.info(
            "bound %s/%s to %s",
            namespace,
            name,
            node,
            extra={"facts": {"namespace": namespace, "pod": name, "node": node, "granted": granted}},
        )
        self._metrics.binds.labels("bound").inc()
        if granted:
            self._events.record(pod.metadata, "SliceGranted", granted)
        return None

    async def _send_binding(self, pod: Metadata, node: str, annotations: dict[str, str]) -> AliquotError | None:
        path = pod_path(pod.namespace, pod.name)

        async def send(version: str) -> None:
            # Naming the pod's version is what lets `PodActivator` rule out a bind that is still on its way.
            metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": version, "annotations": annotations}
            binding = {
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": metadata,
                "target": {"kind": "Node", "name": node},
            }
            async with self._binds:
                # After the version was read: a successor touches every pod that existed while we led.
                await self._confirm()
                await self._api.post(f"{path}/binding", binding, WRITE_TIMEOUT_S)

        try:
            try:
                await send(pod.resource_version)
            except ApiError as error:
                if error.status != 409:
                    raise
                await send((await self._unbound_pod(path, pod.uid)).metadata.resource_version)
        except (ApiError, InputError) as error:
            if isinstance(error, ApiError) and error.may_have_applied:
                _log.warning("the bind of %s/%s may have succeeded: %s", pod.namespace, pod.name, error)
                self._metrics.binds.labels("unknown").inc()
                self._events.record(
                    pod, "BindUnconfirmed", f"its slices on {node} stay held until that is known: {error}", warning=True
                )
                self._tasks.create_task(self._settle(pod))
            else:
                self._metrics.binds.labels("failed").inc()
                self._bookings.bind_failed(pod.uid)
            return error
        return None

    async def _unbound_pod(self, path: str, uid: str) -> Pod:
        pod = await self._api.get(path, Pod)
        if pod.metadata.uid != uid or pod.spec.node_name:
            raise InputError("the pod is already bound, or has been replaced")
        return pod

    async def _settle(self, pod: Metadata) -> None:
        """Find out whether a bind that got no clear answer took effect. If it did, the watch will show that."""
        current = await self._waker.void_binds(pod)
        if current is None or not current.spec.node_name:
            self._bookings.bind_failed(pod.uid)
            # kube-scheduler may have retried, and been turned away, before the first touch was answered.
            await self._waker.touch(pod)


def _in_words(grant: Grant) -> str:
    return f"{grant.container} gets {', '.join(map(_size, grant.slices))}"


def _size(piece: Slice) -> str:
    cores = f" and {piece.cores}%" if piece.cores else ""
    template = f" ({piece.template})" if piece.template else ""
    return f"{piece.memory_mib} MiB{cores} of {piece.kind} {piece.index}{template}"
