"""What kube-scheduler counts on a node besides CPU, memory and our devices: pods, host ports and other resources."""

import math
from collections import Counter

from aliquot.kube.defrag.cluster import Cluster
from aliquot.kube.defrag.pods import FullPod
from aliquot.podspec.host_requests import requested
from aliquot.podspec.resource_names import ResourceNames
from aliquot.support.quantity import parse_quantity

_COUNTED_BY_THE_FLEET = {"cpu", "memory"}


def needs_of(pod: FullPod, names: ResourceNames) -> tuple[tuple[str, int], ...]:
    spec = pod.spec
    needs = {"pods": 1} | dict.fromkeys(_host_ports(pod), 1)
    resources = {*spec.resources.requests, *spec.overhead}
    for container, _ in spec.in_start_order():
        resources.update(container.resources.requests, container.resources.limits)
    for resource in resources - _COUNTED_BY_THE_FLEET:
        if not names.is_ours(resource) and (amount := requested(spec, resource)):
            needs[resource] = amount
    return tuple(sorted(needs.items()))


def spare_by_node(cluster: Cluster) -> dict[str, Counter[str]]:
    """Return what each node with devices has left of all that `needs_of` can name."""
    ports = {port for pod in cluster.pods.values() for port in _host_ports(pod)}
    spare = {}
    for name, node in cluster.nodes.items():
        if cluster.cache.fleet.state(name).node.devices:
            left = Counter(ports)
            for resource, quantity in node.status.allocatable.items():
                left[resource] = math.floor(parse_quantity(quantity).value)
            spare[name] = left
    for pod in cluster.pods.values():
        if pod.spec.node_name in spare:
            spare[pod.spec.node_name].subtract(dict(needs_of(pod, cluster.cache.reader.names)))
    return spare


def _host_ports(pod: FullPod) -> list[str]:
    """Two pods could share a port on different addresses. Taking that for a clash errs on the safe side."""
    ports = [port for container in (*pod.spec.init_containers, *pod.spec.containers) for port in container.ports]
    return [f"host port {port.host_port}/{port.protocol}" for port in ports if port.host_port]
