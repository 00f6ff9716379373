"""On a Kubernetes node: which devices pods have been granted, and keeping new pods off the ones under test."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from aliquot.config.config import Config
from aliquot.kube.client.api import Api, ApiError, connect
from aliquot.kube.client.watch import LIVE_PODS, pages
from aliquot.kube.objects.device_hold import (
    HOLD_ANNOTATION,
    Changes,
    change_annotations,
    lifting,
    node_path,
    placing,
    read_hold,
)
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.nodes import NodeObject, read_node
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.selftest.results import DisturbedError
from aliquot.support.errors import InputError

T = TypeVar("T")

_LEASE_S = 300
_RENEWAL_S = 60
_LOOK_S = 3
_SCHEDULER_LAG_S = 2
_HOW_TO_RUN = "Run aliquot selftest in the node's agent pod, or give --node and --kubeconfig."


class ClusterNode:
    def __init__(self, name: str, kubeconfig: Path | None, config: Config) -> None:
        self._name = name
        self._kubeconfig = kubeconfig
        self._config = config
        self._holder = uuid.uuid4().hex
        self._held: Collection[str] = ()
        self._renewed_at = 0.0
        self._looked_at = 0.0

    def _ask(self, question: Callable[[Api], Awaitable[T]]) -> T:
        async def run() -> T:
            async with connect(self._kubeconfig) as api:
                return await question(api)

        return asyncio.run(run())

    def unavailable(self, ids: Collection[str]) -> dict[str, str]:
        """Return the reason for each of these devices that may not be tested, by its id."""
        try:
            node = self._ask(lambda api: api.get(node_path(self._name), NodeObject, timeout_s=10))
            reasons = self._granted(ids)
        except (ApiError, InputError) as error:
            problem = str(error).partition(". ")[0]
            raise InputError(
                f"this is a Kubernetes node, and which of its devices are granted is unknown: {problem}. {_HOW_TO_RUN}"
            ) from None
        # Only Aliquot's and HAMi's schedulers obey a device's cordon, and a device that isn't offered may be anyone's.
        offered = {device.id for device in read_node(node, self._config).devices}
        if not offered and node.spec.unschedulable:
            return reasons
        why = "the agent doesn't offer it" if offered else "no agent offers it, and the node is not cordoned"
        for device_id in ids:
            if device_id not in offered:
                reasons[device_id] = why
        return reasons

    def _granted(self, ids: Collection[str]) -> dict[str, str]:
        async def list_pods(api: Api) -> list[Pod]:
            selector = f"spec.nodeName={self._name},{LIVE_PODS}"
            pods: list[Pod] = []
            async for _, page in pages(api, "/api/v1/pods", selector, Pod):
                pods += page
            return pods

        reader = PodReader(self._config)
        reasons: dict[str, str] = {}
        for pod in self._ask(list_pods):
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            grants = held_grants(pod, reader)
            if grants is None:
                reasons |= dict.fromkeys(ids, f"pod {name} has devices that Aliquot can't name")
                continue
            for grant in grants:
                for piece in grant.slices:
                    if piece.id in ids:
                        reasons[piece.id] = f"it is granted to pod {name}"
        return reasons

    @contextmanager
    def holding(self, ids: Collection[str]) -> Iterator[None]:
        self._held = ids
        try:
            try:
                self._place()
            except ApiError as error:
                raise InputError(f"the devices can't be kept from the scheduler: {error}. {_HOW_TO_RUN}") from None
            # A pod that the scheduler placed before it saw the cordon shows up in this time.
            time.sleep(_SCHEDULER_LAG_S)
            self.keep()
            yield
        finally:
            with suppress(ApiError):  # The agent then lifts it, once it has lapsed.
                self._ask(lambda api: change_annotations(api, self._name, self._lifting_ours))

    def keep(self) -> None:
        """Raises DisturbedError if a pod has been granted a held device after all. It may be called often."""
        if time.monotonic() < self._looked_at + _LOOK_S:
            return
        try:
            if time.monotonic() > self._renewed_at + _RENEWAL_S:
                self._place()
            granted = self._granted(self._held)
        except ApiError as error:
            raise DisturbedError(f"the cluster no longer says whether the devices are free: {error}") from None
        self._looked_at = time.monotonic()
        if granted:
            device_id, why = next(iter(granted.items()))
            raise DisturbedError(f"{device_id} is no longer free: {why}")

    def _place(self) -> None:
        self._ask(lambda api: change_annotations(api, self._name, self._placing_ours))
        self._renewed_at = time.monotonic()

    def _placing_ours(self, annotations: Mapping[str, str]) -> Changes:
        hold = read_hold(annotations)
        if hold is None:
            is_free = HOLD_ANNOTATION not in annotations  # One that can't be read may be a newer release's.
        else:
            is_free = hold.holder == self._holder or hold.until < time.time()
        if not is_free:
            raise DisturbedError(f"another selftest has node {self._name}: see its {HOLD_ANNOTATION} annotation")
        return placing(annotations, self._holder, self._held, time.time() + _LEASE_S)

    def _lifting_ours(self, annotations: Mapping[str, str]) -> Changes:
        hold = read_hold(annotations)
        if hold is None or hold.holder != self._holder:
            return {}
        return lifting(annotations)
