"""The CPU and memory that a pod takes from its node."""

import math
from fractions import Fraction
from functools import lru_cache

from aliquot.model.request import Role
from aliquot.podspec.pod import PodSpec, ResourceLists, phases
from aliquot.support.errors import located
from aliquot.support.quantity import RawQuantity, parse_quantity


def host_requests(spec: PodSpec) -> tuple[int, int]:
    """Return thousandths of a CPU, and bytes, as kube-scheduler charges them."""
    return _total(spec, "cpu", scale=1000), _total(spec, "memory", scale=1)


def requested(spec: PodSpec, resource: str) -> int:
    """Return what kube-scheduler charges the pod of a resource that is counted in whole units, such as bytes."""
    return _total(spec, resource, scale=1)


def _total(spec: PodSpec, resource: str, scale: int) -> int:
    of_containers = tuple((role, _asked(container.resources, resource)) for container, role in spec.in_start_order())
    of_pod = _asked(spec.resources, resource)
    pod_has_request = resource in spec.resources.requests
    overhead = spec.overhead.get(resource, 0)
    return _add_up(resource, scale, of_containers, of_pod, pod_has_request, overhead)


def _asked(lists: ResourceLists, resource: str) -> RawQuantity:
    """A limit stands for a request that is left out."""
    return lists.requests.get(resource, lists.limits.get(resource, 0))


@lru_cache(maxsize=4096)  # Every pod of a cluster passes through here, and exact arithmetic is slow.
def _add_up(
    resource: str,
    scale: int,
    of_containers: tuple[tuple[Role, RawQuantity], ...],
    of_pod: RawQuantity,
    pod_has_request: bool,
    overhead: RawQuantity,
) -> int:
    with located(resource):
        peak = max(_sum(phase) for phase in phases(of_containers))
        pods_own = parse_quantity(of_pod).value if pod_has_request or not peak else peak
        return math.ceil(scale * (pods_own + parse_quantity(overhead).value))


def _sum(quantities: list[RawQuantity]) -> Fraction:
    return sum((parse_quantity(quantity).value for quantity in quantities), Fraction())
