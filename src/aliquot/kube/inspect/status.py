"""Who holds each device of a cluster, and why each pod waits. No I/O."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.kube.inspect.live import Snapshot
from aliquot.kube.inspect.mig_status import MigStatus, mig_status
from aliquot.kube.inspect.queue_status import TeamStatus, WaitingPod, team_statuses, waiting_pods
from aliquot.kube.inspect.slice_status import SlicesByDevice, SliceStatus, slices_by_device
from aliquot.kube.objects.hand_off import read_hand_offs, uses_dra
from aliquot.kube.objects.held import checked_grants
from aliquot.kube.objects.holds import expiries_by_run
from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import INVENTORY_ANNOTATION
from aliquot.model.grant import Slice
from aliquot.placement.fleet import Fleet, NodeState
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class DeviceStatus(Struct):
    id: str  # NODE/POSITION, as `aliquot plan` names it
    uuid: str
    model: str
    memory_mib: int
    granted_memory_mib: int  # what is guaranteed, and so without loans
    granted_cores: int
    notes: list[str]
    slices: list[SliceStatus]
    mig: MigStatus | None = None


class NodeReport(Struct):
    name: str
    notes: list[str]
    devices: list[DeviceStatus]
    hand_off: Literal["dra", "device-plugin"] = "device-plugin"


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
    teams: list[TeamStatus] = []


_GrantedByDevice = dict[tuple[str, str], list[Slice]]  # by the node's name and the device's id


def describe(snapshot: Snapshot, reader: PodReader, namespace: str | None = None) -> ClusterStatus:
    """A namespace narrows the slices and pods that are listed, but not the devices' totals."""
    pods = [pod for pod in snapshot.pods if namespace in (None, pod.metadata.namespace)]
    slices = slices_by_device(pods, snapshot, reader.config)
    granted = _granted_by_device(snapshot.fleet)
    unreadable = _unreadable_grants(pods, reader)

    nodes = []
    for node in snapshot.nodes:
        name = node.metadata.name
        state = snapshot.fleet.state(name)
        has_agent = INVENTORY_ANNOTATION in node.metadata.annotations
        if has_agent or state.node.devices or state.node.unknown_holders:
            notes = [*_node_notes(node, state, reader.config), *unreadable[name]]
            report = NodeReport(name, notes, _devices(state, slices, granted))
            if uses_dra(node.metadata.annotations):
                report.hand_off = "dra"
            nodes.append(report)

    quotas = [
        QuotaStatus(owner, limit.quota, limit.resource, used, limit.limit)
        for owner, limit, used in snapshot.fleet.quotas.every_limit()
        if namespace in (None, owner)
    ]
    assert snapshot.cache is not None, "`look` gives every snapshot one"
    waiting = [pod for pod in waiting_pods(snapshot.pods, snapshot.cache) if namespace in (None, pod.namespace)]
    return ClusterStatus(nodes, waiting, quotas, team_statuses(snapshot.cache, namespace))


def _granted_by_device(fleet: Fleet) -> _GrantedByDevice:
    granted: _GrantedByDevice = defaultdict(list)
    for allocation in fleet.allocations.values():
        for grant in allocation.grants:
            for piece in grant.slices:
                granted[allocation.node, piece.id].append(piece)
    return granted


def _unreadable_grants(pods: list[Pod], reader: PodReader) -> dict[str, list[str]]:
    """Return, by node, a note on each pod whose devices are unknown."""
    notes: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        try:
            checked_grants(pod, reader)
        except InputError as error:
            notes[pod.spec.node_name].append(f"{pod.metadata.namespace}/{pod.metadata.name}: {error}")
    return notes


def _devices(state: NodeState, slices: SlicesByDevice, granted: _GrantedByDevice) -> list[DeviceStatus]:
    node = state.node
    statuses = []
    for position, device in enumerate(node.devices):
        notes = list(device.notes)
        if device.soft:
            notes.append("in soft mode")
        if device.id in node.cordoned:
            notes.append("cordoned")
        used = state.used[position]
        status = DeviceStatus(
            id=f"{node.name}/{position}",
            uuid=device.id,
            model=device.model,
            memory_mib=device.memory_mib,
            granted_memory_mib=used.memory_mib,
            granted_cores=used.cores,
            notes=notes,
            slices=slices[node.name, device.id],
            mig=mig_status(device, granted[node.name, device.id]),
        )
        statuses.append(status)
    return statuses


def _node_notes(node: NodeObject, state: NodeState, config: Config) -> Iterator[str]:
    if node.spec.unschedulable:
        yield "it is cordoned"
    if any(taint.key in _NOT_READY_TAINTS for taint in node.spec.taints):
        yield "it is not ready"
    if not state.node.devices:
        yield "it offers no device: its agent is down, or found none"
    if any(expires > time.time() for expires in expiries_by_run(node.metadata.annotations).values()):
        yield "aliquot defrag holds room on it, or is freeing it"
    yield from _hand_off_notes(node, config)
    if count := state.node.unknown_holders:
        yield f"it takes no device pod while it runs {count} whose devices are unknown"


def _hand_off_notes(node: NodeObject, config: Config) -> Iterator[str]:
    report = read_hand_offs(node.metadata.annotations)
    if report is None:
        return
    if report.dra:
        if report.other.closed:
            yield f"it takes no device pod, since {report.other.detail}. Run aliquot doctor"
        return
    for kind in config.kinds.values():
        vendor = config.vendor_of(kind.name)
        hand_off = report.of(kind.runtime_class)
        if vendor.reports_hand_offs and hand_off.closed:
            yield f"it takes no {vendor.noun} pod, since {hand_off.detail}. Run aliquot doctor"
