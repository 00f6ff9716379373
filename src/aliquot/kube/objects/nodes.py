"""Reads a Kubernetes Node into what placement needs."""

import logging
import math

from aliquot.config.config import Config
from aliquot.kube.hami.pods import registrations
from aliquot.model.device import CORDON_ANNOTATION, INVENTORY_ANNOTATION, decode_inventory
from aliquot.placement.fleet import Node
from aliquot.podspec.annotations import comma_list
from aliquot.podspec.pod import ApiObject, Metadata, Taint
from aliquot.support.errors import InputError
from aliquot.support.quantity import parse_quantity

RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"

_log = logging.getLogger(__name__)


class RuntimeClass(ApiObject, frozen=True):
    metadata: Metadata
    handler: str


class NodeInfo(ApiObject, frozen=True):
    container_runtime_version: str = ""  # such as containerd://1.7.24


class RuntimeHandler(ApiObject, frozen=True):
    name: str = ""


class NodeSpec(ApiObject, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(ApiObject, frozen=True):
    allocatable: dict[str, str] = {}
    runtime_handlers: tuple[RuntimeHandler, ...] = ()
    node_info: NodeInfo = NodeInfo()


class NodeObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    def barriers(self) -> tuple[Taint, ...]:
        """The taints that keep out pods which don't tolerate them."""
        cordon = [Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")] * self.spec.unschedulable
        return (*cordon, *(taint for taint in self.spec.taints if taint.effect != "PreferNoSchedule"))

    @property
    def engine(self) -> str | None:
        return self.status.node_info.container_runtime_version.partition(":")[0] or None

    def soft_taints(self) -> tuple[Taint, ...]:
        """The taints that make the node a last resort for pods which don't tolerate them."""
        return tuple(taint for taint in self.spec.taints if taint.effect == "PreferNoSchedule")


def read_node(node: NodeObject, config: Config) -> Node:
    name, annotations = node.metadata.name, node.metadata.annotations
    try:
        devices = decode_inventory(annotations[INVENTORY_ANNOTATION]) if INVENTORY_ANNOTATION in annotations else ()
    except InputError as error:
        _log.warning("node %s offers nothing: %s", name, error)
        devices = ()
    if registrations(annotations, config):
        devices = ()  # HAMi has the node back, and what is allocatable is its plugin's.
    # The kubelet drops a resource that it doesn't advertise, and would run the pod without calling our plugin.
    served = {
        kind.name for kind in config.kinds.values() if node.status.allocatable.get(kind.resources.count, "0") != "0"
    }
    return Node(
        name,
        tuple(device for device in devices if device.kind in served),
        frozenset(comma_list(annotations.get(CORDON_ANNOTATION, ""))),
        _allocatable(node, "cpu", 1000),
        _allocatable(node, "memory", 1),
    )


def _allocatable(node: NodeObject, resource: str, scale: int) -> int | None:
    try:
        return math.ceil(scale * parse_quantity(node.status.allocatable[resource]).value)
    except (KeyError, InputError):
        return None
