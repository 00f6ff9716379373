"""Tells monitoring what this node's pods hold, under our device plugin or another."""

import asyncio
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import grpc
from msgspec.structs import replace

from aliquot.drivers import procfs
from aliquot.kube.client import kubelet
from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import LIVE_PODS, Mirror
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.injection import read_grants
from aliquot.vendors.nvidia.device_ids import holding_of
from aliquot.model.holding import Holding, Owner, OwnerReport, PodDetails
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

_CONTAINER_ID = re.compile(rb"[0-9a-f]{64}")
_VNPU_NODE = re.compile(r"davinci(\d{3,})")
_KUBELET_TIMEOUT_S = 1.5  # Less than the sampler's patience, so that a hung kubelet doesn't take the grants with it.


class PodOwners:
    """`claims` is called from another thread than the event loop's."""

    def __init__(
        self, node: str, socket: Path, resources: Collection[str], api: Api | InputError, reader: PodReader
    ) -> None:
        self._reader = reader
        self._node, self._socket, self._resources, self._api = node, socket, resources, api
        self._loop = asyncio.get_running_loop()
        self._pods = Mirror(Pod, lambda pod: pod.metadata.uid)
        self._from_kubelet: list[Holding] = []
        self._has_other_holders = False  # whose IDs name no device, as ours don't
        self._vnpus: dict[str, int] = {}  # by container id

    async def follow(self) -> None:
        if isinstance(self._api, Api):
            await self._pods.run(self._api, "/api/v1/pods", f"spec.nodeName={self._node},{LIVE_PODS}")

    async def settled(self) -> None:
        """Waits a moment for the first list, so that the first sample has its owners."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pods.synced.wait(), 3 if isinstance(self._api, Api) else 0)

    def claims(self, pids: Collection[int]) -> OwnerReport:
        listed, kubelet_problem = asyncio.run_coroutine_threadsafe(self._ask_kubelet(), self._loop).result()
        pods = list(self._pods.objects.copy().values())
        api_problem = self._api_problem(bool(pods), listed)
        live = {(pod.metadata.namespace, pod.metadata.name) for pod in pods}
        held = [h for h in self._from_kubelet if (h.owner.namespace, h.owner.pod) in live]
        # Containers outlast their kubelet, so its last word holds for the pods that still exist.
        if not kubelet_problem and api_problem:
            held = self._from_kubelet

        details = {owner: found for pod in pods for owner, found in _details(pod)}
        by_id = {found.container_id.encode(): owner for owner, found in details.items() if found.container_id}
        owners, complete = {}, True
        for pid in pids:
            ids = _CONTAINER_ID.findall(cgroups := procfs.read(pid, "cgroup"))
            if owner := next((by_id[id] for id in ids if id in by_id), None):
                owners[pid] = owner
            elif ids and (b"pod" in cgroups or b"k8s.io" in cgroups):
                complete = False  # A pod's status trails its containers, if we can read it at all.
        granted = self._with_vnpus([holding for pod in pods for holding in _granted(pod, self._reader)], details)
        problems = {"kubelet": kubelet_problem}
        # With no account, as dcgm-exporter is deployed, the kubelet alone does for pods that hold whole devices.
        whole = {holding.owner for holding in held if holding.whole}
        if isinstance(self._api, Api) or self._has_other_holders or any(h.owner not in whole for h in held):
            problems["api-server"] = api_problem
        return OwnerReport([*held, *granted], owners, details, problems, complete)

    async def _ask_kubelet(self) -> tuple[int, str | None]:
        try:
            pods = await kubelet.pod_resources(self._socket, _KUBELET_TIMEOUT_S)
        except grpc.aio.AioRpcError as error:
            return 0, f"no answer at {self._socket} ({error.code().name.lower().replace('_', ' ')})"
        listed = [
            holding_of(Owner(pod.namespace, pod.name, container.name), id)
            for pod in pods
            for container in pod.containers
            for devices in container.devices
            if devices.resource_name.startswith(("nvidia.com/", "huawei.com/"))
            or devices.resource_name in self._resources
            for id in devices.ids
        ]
        self._from_kubelet, self._has_other_holders = list(filter(None, listed)), None in listed
        return len(pods), None

    def _api_problem(self, has_pods: bool, kubelet_pods: int) -> str | None:
        if isinstance(self._api, InputError):
            return str(self._api)
        if self._pods.problem or not self._pods.synced.is_set():
            return self._pods.problem or "it has not listed the pods yet"
        if kubelet_pods > 1 and not has_pods:
            return f"it knows no pod on a node named {self._node}. Set NODE_NAME."
        return None

    def _with_vnpus(self, holdings: list[Holding], details: dict[Owner, PodDetails]) -> list[Holding]:
        """DCMI doesn't say whose a vNPU is, but its device node in the container has its id."""
        ids = {h.owner: details[h.owner].container_id for h in holdings if h.template and h.owner in details}
        self._vnpus = {id: self._vnpus[id] for id in ids.values() if id in self._vnpus}
        sought = {id.encode() for id in ids.values() if id and id not in self._vnpus}
        for pid in procfs.pids() if sought else ():
            for id in sought.intersection(_CONTAINER_ID.findall(procfs.read(pid, "cgroup"))):
                with suppress(OSError):
                    nodes = [m[1] for name in os.listdir(f"/proc/{pid}/root/dev") if (m := _VNPU_NODE.fullmatch(name))]
                    if len(nodes) == 1:
                        self._vnpus[id.decode()] = int(nodes[0])
        return [replace(h, vnpu=self._vnpus.get(ids.get(h.owner, ""))) if h.template else h for h in holdings]


def _details(pod: Pod) -> Iterator[tuple[Owner, PodDetails]]:
    meta, status = pod.metadata, pod.status
    for container in status.init_container_statuses + status.container_statuses + status.ephemeral_container_statuses:
        id = container.container_id.rpartition("/")[2] if container.state.running else ""
        yield Owner(meta.namespace, meta.name, container.name), PodDetails(meta.uid, id, meta.labels)


def _granted(pod: Pod, reader: PodReader) -> Iterator[Holding]:
    try:
        grants = read_grants(pod) or held_grants(pod, reader) or ()  # Our own need no configuration.
    except InputError:  # Its processes still show, without limits.
        return
    # An init container and the app containers take turns with the same room.
    starting = [grant for grant in grants if grant.role == "init" and grant.container in pod.status.running()]
    for grant in grants:
        if grant.role == "sidecar" or (grant in starting if starting else grant.role == "app"):
            owner = Owner(pod.metadata.namespace, pod.metadata.name, grant.container)
            for at, piece in enumerate(grant.slices):
                whole = piece.cores == 100 and not piece.template
                yield Holding(
                    owner, piece.id, whole, piece.memory_mib, piece.cores, template=piece.template, position=at
                )
