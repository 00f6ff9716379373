"""Node groups: what a new node would be like, learnt from the nodes that there have been. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from aliquot.kube.objects.nodes import NodeObject
from aliquot.model.device import MAX_DEVICES, Device
from aliquot.placement.fleet import Node
from aliquot.podspec.pod import Taint
from aliquot.support.errors import InputError

HOSTNAME = "kubernetes.io/hostname"
MAX_GROUPS = 100  # With a hundred labels each, these fit in a ConfigMap.

_VERSION = 1
# Pods choose among nodes of one kind by these, so each value makes a group of its own.
_POOL_LABELS = (
    "topology.kubernetes.io/zone",
    "karpenter.sh/nodepool",
    "karpenter.sh/capacity-type",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
)
# Parts of the keys of taints that a node has while it starts, as in node.cilium.io/agent-not-ready.
_STARTING_TAINTS = ("not-ready", "startup", "ignore-taint.", "uninitialized", "unregistered", "network-unavailable")
_AILING_TAINTS = ("node.kubernetes.io/", "karpenter.sh/", "status-taint.", "ClusterAutoscaler")

Labels = tuple[tuple[str, str], ...]
GroupKey = tuple[Labels, tuple[Taint, ...], frozenset[tuple[str, bool]]]


class NodeGroup(Struct, frozen=True):
    """An empty node of the group."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    devices: Annotated[tuple[Device, ...], Meta(min_length=1, max_length=MAX_DEVICES)]
    # What its DaemonSets leave. None: the node didn't say.
    cpu_milli: int | None = None
    host_memory_bytes: int | None = None
    pods: int | None = None

    @property
    def device_memory_mib(self) -> int:
        return sum(device.memory_mib for device in self.devices)

    def selector(self, group_labels: Sequence[str]) -> Labels:
        """Return the labels by which to ask for this kind of machine."""
        return labels_among(self.labels, group_labels)

    def key(self, group_labels: Sequence[str]) -> GroupKey:
        return group_key(self.labels, self.taints, self.devices, group_labels)

    def new_node(self, name: str) -> Node:
        devices = tuple(replace(device, id=f"{name}/{device.id}") for device in self.devices)
        return Node(name, devices, cpu_milli=self.cpu_milli, host_memory_bytes=self.host_memory_bytes)


class DaemonUse(Struct, frozen=True):
    """What the pods that run on every node take of one."""

    cpu_milli: int = 0
    host_memory_bytes: int = 0
    pods: int = 0


def labels_among(labels: Mapping[str, str], keys: Iterable[str]) -> Labels:
    return tuple((key, labels[key]) for key in keys if key in labels)


def pool_of(labels: Mapping[str, str], group_labels: Sequence[str]) -> Labels:
    return labels_among(labels, (*group_labels, *_POOL_LABELS))


def group_key(
    labels: Mapping[str, str], taints: tuple[Taint, ...], devices: Iterable[Device], group_labels: Sequence[str]
) -> GroupKey:
    """The number of devices is no part of it, or a node that had lost one would found a group."""
    return pool_of(labels, group_labels), taints, frozenset((device.model, device.soft) for device in devices)


def taints_once_started(node: NodeObject) -> tuple[Taint, ...]:
    return _without(node.hard_taints(), _STARTING_TAINTS)


def lasting_taints(node: NodeObject) -> tuple[Taint, ...]:
    """Return the taints that a node has from its group, and not from its own state."""
    return _without(taints_once_started(node), _AILING_TAINTS)


def _without(taints: Iterable[Taint], key_parts: Sequence[str]) -> tuple[Taint, ...]:
    return tuple(taint for taint in taints if not any(part in taint.key for part in key_parts))


def most_pods(node: NodeObject) -> int | None:
    text = node.status.allocatable.get("pods", "")
    return int(text) if text.isdecimal() else None


def group_like(sample: NodeObject, node: Node, daemons: DaemonUse) -> NodeGroup:
    """Return the group of a node that offers devices. `node` is what placement has read of `sample`."""
    devices = tuple(
        replace(device, id=str(position), healthy=True, surplus=(), scattered_groups=0, mig_blocked=(), notes=())
        for position, device in enumerate(node.devices)
    )
    return NodeGroup(
        labels={key: value for key, value in sample.metadata.labels.items() if key != HOSTNAME},
        taints=lasting_taints(sample),
        devices=devices,
        cpu_milli=_less(node.cpu_milli, daemons.cpu_milli),
        host_memory_bytes=_less(node.host_memory_bytes, daemons.host_memory_bytes),
        pods=_less(most_pods(sample), daemons.pods),
    )


def _less(total: int | None, taken: int) -> int | None:
    return None if total is None else max(0, total - taken)


def remember(
    earlier: Sequence[NodeGroup], present: Sequence[NodeGroup], group_labels: Sequence[str]
) -> list[NodeGroup]:
    """Return the groups that have nodes, and then the others, from the last seen on. The oldest are forgotten."""
    by_key: dict[GroupKey, NodeGroup] = {}
    for group in (*present, *earlier):
        by_key.setdefault(group.key(group_labels), group)
    return list(by_key.values())[:MAX_GROUPS]


class _Versioned(Struct):
    version: int


class _Stored(_Versioned):
    groups: Annotated[list[NodeGroup], Meta(max_length=MAX_GROUPS)]


def encode_groups(groups: list[NodeGroup]) -> str:
    return msgspec.json.encode(_Stored(_VERSION, groups)).decode()


def decode_groups(text: str) -> list[NodeGroup]:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != _VERSION:
            raise InputError(f"they have version {version}, and this release reads version {_VERSION}")
        return msgspec.json.decode(text, type=_Stored).groups
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"they are malformed: {error}") from None
