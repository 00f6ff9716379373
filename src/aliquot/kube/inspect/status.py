"""Who holds each device of a cluster, and why each pod waits. No I/O."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.objects.hand_off import read_hand_offs
from aliquot.kube.objects.held import checked_grants
from aliquot.kube.objects.injection import SCHEDULER_NAME
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.webhook.admission import HAMI_SCHEDULER
from aliquot.model.device import INVENTORY_ANNOTATION
from aliquot.placement.fleet import NodeState
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.kinds import NVIDIA


class SliceStatus(Struct):
    namespace: str
    pod: str
    container: str
    memory_mib: int
    cores: int
    template: str | None


class DeviceStatus(Struct):
    id: str  # NODE/POSITION, as `aliquot plan` names it
    uuid: str
    model: str
    memory_mib: int
    granted_memory_mib: int
    granted_cores: int
    notes: list[str]
    slices: list[SliceStatus]


class NodeReport(Struct):
    name: str
    notes: list[str]
    devices: list[DeviceStatus]


class WaitingPod(Struct):
    namespace: str
    pod: str
    since: str | None
    reason: str


class QuotaStatus(Struct):
    namespace: str
    quota: str
    resource: str
    used: int
    limit: int


class ClusterStatus(Struct):
    nodes: list[NodeReport]
    waiting: list[WaitingPod]
    quotas: list[QuotaStatus]


def describe(snapshot: Snapshot, reader: PodReader, namespace: str | None = None) -> ClusterStatus:
    """A namespace narrows the slices and pods that are listed, but not the devices' totals."""
    pods = [pod for pod in snapshot.pods if namespace in (None, pod.metadata.namespace)]
    slices: dict[tuple[str, str], list[SliceStatus]] = defaultdict(list)
    unread: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        holding, meta = snapshot.fleet.allocations.get(pod.metadata.uid), pod.metadata
        try:
            checked_grants(pod, reader)
        except InputError as error:
            unread[pod.spec.node_name].append(f"{meta.namespace}/{meta.name}: {error}")
        for grant in holding.grants if holding else ():
            for piece in grant.slices:
                slice_ = SliceStatus(
                    meta.namespace, meta.name, grant.container, piece.memory_mib, piece.cores, piece.template
                )
                slices[pod.spec.node_name, piece.id].append(slice_)
    nodes = []
    gpu_class = reader.config.kinds[NVIDIA].runtime_class
    for node in snapshot.nodes:
        state = snapshot.fleet.state(name := node.metadata.name)
        devices = [
            DeviceStatus(
                *(f"{name}/{at}", device.id, device.model, device.memory_mib, used.memory_mib, used.cores),
                notes=[*device.notes, *["cordoned"] * (device.id in state.node.cordoned)],
                slices=slices[name, device.id],
            )
            for at, (device, used) in enumerate(zip(state.node.devices, state.used, strict=True))
        ]
        if devices or state.node.unknown_holders or INVENTORY_ANNOTATION in node.metadata.annotations:
            nodes.append(NodeReport(name, [*_notes(node, state, gpu_class), *unread[name]], devices))
    waiting = [
        pod for pod in pods if pod.spec.scheduler_name in (SCHEDULER_NAME, HAMI_SCHEDULER) and not pod.spec.node_name
    ]
    waiting.sort(key=lambda pod: (-pod.spec.priority, pod.metadata.creation_timestamp or ""))
    return ClusterStatus(
        nodes,
        [WaitingPod(p.metadata.namespace, p.metadata.name, p.metadata.creation_timestamp, _why(p)) for p in waiting],
        [
            QuotaStatus(owner, cap.quota, cap.resource, used, cap.limit)
            for owner, cap, used in snapshot.fleet.quotas.every_limit()
            if namespace in (None, owner)
        ],
    )


def _notes(node: NodeObject, state: NodeState, gpu_class: str | None) -> Iterator[str]:
    if node.spec.unschedulable:
        yield "it is cordoned"
    if any(
        taint.key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable") for taint in node.spec.taints
    ):
        yield "it is not ready"
    if not state.node.devices:
        yield "it offers no device: its agent is down, or found none"
    report = read_hand_offs(node.metadata.annotations)
    if report and report.of(gpu_class).closed:
        yield f"it takes no GPU pod, since {report.of(gpu_class).detail}. Run aliquot doctor"
    if count := state.node.unknown_holders:
        yield f"it takes no device pod while it runs {count} whose devices are unknown"


def _why(pod: Pod) -> str:
    if pod.spec.scheduler_name == HAMI_SCHEDULER:
        return "only HAMi's scheduler can place it. To move it to Aliquot, create it again."
    said = next((c.message for c in pod.status.conditions if c.type == "PodScheduled" and c.message), "")
    # kube-scheduler goes on to say that preemption won't help, which is no news.
    return (
        said.partition(" preemption: ")[0].partition(" no new claims to")[0]
        or "the scheduler hasn't looked at it yet. If that lasts, run aliquot doctor."
    )
