"""Binds a pod with its grant in one write, and finds out what became of a write that got no clear answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError, pod_path
from aliquot.kube.client.lease import WRITE_TIMEOUT_S
from aliquot.kube.objects import injection
from aliquot.kube.scheduler.activator import PodActivator
from aliquot.kube.scheduler.claims.writer import ClaimWriter
from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.kube.scheduler.events import Events
from aliquot.kube.scheduler.metrics import Metrics
from aliquot.kube.scheduler.ranks.keeper import rank_annotations
from aliquot.model.grant import Grant, Slice
from aliquot.podspec.claims import RECORD_ANNOTATION, generated_claim
from aliquot.podspec.elastic import with_ceiling
from aliquot.podspec.pod import Metadata, Pod
from aliquot.podspec.resizable import with_resizable
from aliquot.support.errors import AliquotError, InputError

# Fewer than there are connections, or a burst of binds would spend its timeout in our own queue.
_MOST_BINDS_AT_ONCE = 32
_PATIENCE_S = 25  # for the gang and for loans. kube-scheduler gives up on a bind after 30.
_LOAN_POLL_S = 0.05
_log = logging.getLogger(__name__)


class Binder:
    def __init__(
        self,
        api: Api,
        cycle: SchedulingCycle,
        config: Config,
        metrics: Metrics,
        events: Events,
        activator: PodActivator,
        tasks: asyncio.TaskGroup,
        confirm_leading: Callable[[], Awaitable[None]],
    ) -> None:
        self._api = api
        self._cycle = cycle
        self._config = config
        self._metrics = metrics
        self._events = events
        self._activator = activator
        self._tasks = tasks
        self._confirm_leading = confirm_leading
        self._claims = ClaimWriter(api, confirm_leading)
        self._writing: set[str] = set()  # the pods whose claims are being written
        self._binds = asyncio.Semaphore(_MOST_BINDS_AT_ONCE)

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        """Raise InputError or ApiError if the pod is not, or may not be, bound."""
        # A task of its own, so that kube-scheduler hanging up can't leave the outcome unrecorded.
        task = self._tasks.create_task(self._bind(namespace, name, uid, node))
        await asyncio.wait([task])
        if task.cancelled():
            raise InputError("this replica no longer leads")
        if error := task.result():
            raise error

    async def _bind(self, namespace: str, name: str, uid: str, node: str) -> AliquotError | None:
        """Bind the pod, or return why not. A task that raised would end all the others in its group."""
        give_up_at = time.monotonic() + _PATIENCE_S
        try:
            uses_dra = self._cycle.cache.hand_offs.uses_dra(node)
            if self._config.dra.enabled:  # First, so that a claim which can't be written starts none of a gang.
                await self._write_claim(await self._latest(namespace, name, uid), delivers=uses_dra)
            await self._wait_for_loans(uid, give_up_at)  # before the gang, so that its members still start together
            await self._wait_for_gang(uid, give_up_at)
            pod = await self._latest(namespace, name, uid)
            if self._cycle.cache.hand_offs.uses_dra(node) != uses_dra:
                raise InputError(f"{node} has just changed its hand-off")
            allocation = self._cycle.begin_bind(pod, node, time.monotonic())
            await self._wait_for_loans(uid, give_up_at, is_binding=True)  # Its room may have been chosen only now.
        except AliquotError as refusal:
            return refusal

        annotations = {}
        granted = ""
        if allocation:
            names = self._cycle.gpu_names(pod, node)
            grants = tuple(with_ceiling(grant, pod.metadata.annotations, self._config) for grant in allocation.grants)
            grants = tuple(with_resizable(grant, pod.metadata.annotations, self._config) for grant in grants)
            annotations = injection.grant_annotations(grants, self._config, names)
            annotations |= self._cycle.cache.queue.binding_annotations(uid, time.monotonic())
            annotations |= rank_annotations(self._cycle.cache, pod)
            granted = "; ".join(_describe_grant(grant) for grant in allocation.grants)
        try:
            await self._send_binding(pod.metadata, node, annotations)
        except (ApiError, InputError) as error:
            self._handle_failure(pod.metadata, node, error)
            return error

        facts = {"namespace": namespace, "pod": name, "node": node, "granted": granted}
        _log.info("bound %s/%s to %s", namespace, name, node, extra={"facts": facts})
        self._metrics.binds.labels("bound").inc()
        if granted:
            self._events.record(pod.metadata, "SliceGranted", granted)
        return None

    async def _latest(self, namespace: str, name: str, uid: str) -> Pod:
        assumed = self._cycle.cache.assumed_pod(uid)
        pod = assumed.pod if assumed else await self._unbound_pod(pod_path(namespace, name), uid)
        # We may have woken it since its filter, and a Binding must name its last version.
        waiting = self._cycle.cache.queue.parts.waiting.pods.get(uid)
        latest = waiting.pod if waiting else pod
        _check_same_claims(pod.metadata, latest.metadata)
        return latest

    async def _write_claim(self, pod: Pod, *, delivers: bool) -> None:
        """Make the pod's generated claim ready. A kubelet that finds it missing is slow to look again."""
        uid = pod.metadata.uid
        if generated_claim(pod) is None or self._cycle.cache.may_be_bound(uid):
            return  # In the second case the claim may be in use, and `begin_bind` refuses.
        if uid in self._writing:
            raise InputError("an earlier bind of this pod is still writing its claim")
        self._writing.add(uid)
        try:
            async with self._binds:
                await self._claims.write_generated(pod, delivers=delivers)
        except (ApiError, InputError):
            # Whatever became of that write, no Binding was sent.
            self._metrics.binds.labels("failed").inc()
            self._cycle.bind_failed(uid)
            raise
        finally:
            self._writing.remove(uid)

    async def _wait_for_loans(self, uid: str, give_up_at: float, *, is_binding: bool = False) -> None:
        """Hold a bind back until borrowers have left the pod's room. Raise InputError if they take too long."""
        cache = self._cycle.cache
        if cache.may_be_bound(uid) and not is_binding:
            return  # An earlier bind has the room, and `begin_bind` refuses.
        while assumed := cache.assumed_pod(uid):
            allocation = assumed.allocation
            if allocation is None or cache.resizer.loans.is_clear(allocation):
                return
            if time.monotonic() > give_up_at:
                if is_binding:
                    self._cycle.bind_failed(uid)  # No Binding has been sent.
                raise InputError(f"an elastic pod on {allocation.node} has yet to give back the memory that it needs")
            cache.resizer.recall.look_at(allocation.node)
            await asyncio.sleep(_LOAN_POLL_S)

    async def _wait_for_gang(self, uid: str, give_up_at: float) -> None:
        """Hold a member's bind back until kube-scheduler wants all of the others bound too."""
        start = self._cycle.cache.starts.arrive(uid, time.monotonic())
        if start is None:
            return
        with suppress(TimeoutError):  # `begin_bind` then refuses, and kube-scheduler comes again.
            async with asyncio.timeout(give_up_at - time.monotonic()):
                await start.decided.wait()
        if start.failure:
            raise InputError(start.failure)

    async def _send_binding(self, pod: Metadata, node: str, annotations: dict[str, str]) -> None:
        """Bind the pod as it was filtered. If it has changed since, try once more with its current version."""
        try:
            await self._post_binding(pod, node, annotations)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            current = await self._unbound_pod(pod_path(pod.namespace, pod.name), pod.uid)
            _check_same_claims(pod, current.metadata)
            await self._post_binding(current.metadata, node, annotations)

    async def _post_binding(self, pod: Metadata, node: str, annotations: dict[str, str]) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                # Naming the pod's version is what lets `PodActivator` rule out a bind that is still on its way.
                "resourceVersion": pod.resource_version,
                "annotations": annotations,
            },
            "target": {"kind": "Node", "name": node},
        }
        async with self._binds:
            # This comes after the version was read: a successor changes every pod that existed while we led.
            await self._confirm_leading()
            await self._api.post(f"{pod_path(pod.namespace, pod.name)}/binding", binding, WRITE_TIMEOUT_S)

    def _handle_failure(self, pod: Metadata, node: str, error: AliquotError) -> None:
        if isinstance(error, ApiError) and error.may_have_applied:
            _log.warning("the bind of %s/%s may have succeeded: %s", pod.namespace, pod.name, error)
            self._metrics.binds.labels("unknown").inc()
            message = f"its slices on {node} stay held until that is known: {error}"
            self._events.record(pod, "BindUnconfirmed", message, warning=True)
            self._tasks.create_task(self._settle(pod))
        else:
            self._metrics.binds.labels("failed").inc()
            self._cycle.bind_failed(pod.uid)

    async def _unbound_pod(self, path: str, uid: str) -> Pod:
        pod = await self._api.get(path, Pod)
        if pod.metadata.uid != uid or pod.spec.node_name:
            raise InputError("the pod is already bound, or has been replaced")
        return pod

    async def _settle(self, pod: Metadata) -> None:
        """Find out whether a bind that got no clear answer took effect. If it did, the watch will show that."""
        current = await self._activator.void_binds(pod)
        if current is None or not current.spec.node_name:
            self._cycle.bind_failed(pod.uid)
            # kube-scheduler may have retried, and been turned away, before the first change was answered.
            await self._activator.activate(pod)


def _check_same_claims(placed: Metadata, current: Metadata) -> None:
    if placed.annotations.get(RECORD_ANNOTATION) != current.annotations.get(RECORD_ANNOTATION):
        raise InputError("the pod's claims have changed since it was placed")


def _describe_grant(grant: Grant) -> str:
    slices = ", ".join(_describe_slice(piece) for piece in grant.slices)
    return f"{grant.container} gets {slices}"


def _describe_slice(piece: Slice) -> str:
    cores = f" and {piece.cores}%" if piece.cores else ""
    template = f" ({piece.template})" if piece.template else ""
    return f"{piece.memory_mib} MiB{cores} of {piece.kind} {piece.index}{template}"
