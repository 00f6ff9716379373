"""Reads what a pod spec asks for. Whatever can't be served as written is refused by name."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from msgspec import Struct

from aliquot.config.config import Config, Kind
from aliquot.model.device import NVIDIA
from aliquot.model.request import ContainerRequest, JobRequest, Request, Role
from aliquot.podspec.annotations import MAX_NAME_LENGTH, read_preferences
from aliquot.podspec.pod import Container, Pod, PodSpec, ResourceLists, phases
from aliquot.podspec.resource_names import ResourceNames
from aliquot.podspec.rounding import Written, check_rings, round_request
from aliquot.support.errors import InputError, located
from aliquot.support.quantity import RawQuantity, device_memory_mib, parse_quantity

MAX_CONTAINERS = 256
MAX_DEVICE_CONTAINERS = 64
MAX_RESOURCE_NAMES = 64  # of ours, in one container


class Reading(Struct, frozen=True):
    demand: JobRequest | None  # None: the pod asks for no device
    resources: dict[str, dict[str, str]]  # by container: our resources, under their registered names and rounded
    warnings: tuple[str, ...]


class PodReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.names = ResourceNames(config)

    def read(self, pod: Pod) -> Reading:
        """Raises InputError for a request that is invalid on any cluster."""
        check_size(pod.spec.init_containers + pod.spec.containers)
        claims: list[ContainerRequest] = []
        resources: dict[str, dict[str, str]] = {}
        warnings: list[str] = []
        for name in (*pod.spec.resources.limits, *pod.spec.resources.requests, *pod.spec.overhead):
            if self.names.is_ours(name):
                raise InputError(
                    f"{name[:MAX_NAME_LENGTH]} is set on the whole pod. Move it to the container that uses the device."
                )
        for container, role in pod.spec.in_start_order():
            place, remarks = f'container "{container.name}"', list[str]()
            with located(place):
                if container.name in resources:
                    raise InputError("the name is used twice. Give each container its own.")
                requests, resources[container.name] = self._read_container(container, remarks)
                if not pod.spec.node_name:  # A pod that another scheduler has placed must still be counted.
                    for request in requests:
                        check_rings(self.config.kinds[request.kind], request)
            claims += [ContainerRequest(container.name, request, role) for request in requests]
            warnings += [f"{place}: {remark}" for remark in dict.fromkeys(remarks)]
        if not claims:
            return Reading(None, resources, tuple(warnings))
        if len(claims) > MAX_DEVICE_CONTAINERS:
            raise InputError(f"more than {MAX_DEVICE_CONTAINERS} containers ask for devices. Split the pod.")
        demand = JobRequest(
            tuple(claims),
            read_preferences(pod.metadata.annotations, self.config, warnings),
            *host_requests(pod.spec),
        )
        return Reading(demand, resources, tuple(warnings))

    def _read_container(self, container: Container, warnings: list[str]) -> tuple[list[Request], dict[str, str]]:
        requests: list[Request] = []
        resources: dict[str, str] = {}
        for kind_name, written in self._written(container.resources, warnings).items():
            kind = self.config.kinds[kind_name]
            if rounded := round_request(self.config, kind, written, warnings):
                requests.append(rounded.request)
                names = kind.resources.by_role()
                resources |= {names[role]: spell_figure(kind, role, value) for role, value in rounded.figures.items()}
        chips = [request.kind for request in requests if request.kind != NVIDIA]
        if len(chips) > 1:
            raise InputError(f"it asks for both {chips[0]} and {chips[1]}. A container can use one kind of chip.")
        return requests, resources

    def _written(self, lists: ResourceLists, warnings: list[str]) -> dict[str, dict[str, Written]]:
        ours = [item for side in (lists.limits, lists.requests) for item in side.items() if self.names.is_ours(item[0])]
        names = {name for name, _ in ours}
        if len(names) > MAX_RESOURCE_NAMES or any(len(name) > MAX_NAME_LENGTH for name in names):
            raise InputError("it names too many device resources, or too long a one. Keep only those that it needs.")
        by_kind: dict[str, dict[str, Written]] = {}
        for name, raw in ours:
            kind, role = self.names.resolve(name, names, warnings)
            with located(name):
                quantity = parse_quantity(raw)
                if role == "count" and 0 < quantity.value < 1:
                    share = self.config.kinds[kind].resources
                    raise InputError(f"{quantity.text} is not a whole number. Write 1, and set {share.memory}.")
                factor = self.config.kinds[kind].memory_factor
                value = device_memory_mib(quantity, factor) if role == "memory" else quantity.whole()
            if role == "memory" and quantity.is_unusual_for_memory():
                warnings.append(f"read {name}: {quantity.text} as {value} MiB.")
            earlier = by_kind.setdefault(kind, {}).setdefault(role, Written(name, value))
            if earlier.value != value:
                both = f"the limit and request of {name}" if earlier.name == name else f"{earlier.name} and {name}"
                raise InputError(f"{both} differ ({earlier.value} and {value}). Make them equal, or drop one.")
        return by_kind


def check_size(containers: Sequence[Container]) -> None:
    """A webhook sees a pod before Kubernetes has validated it."""
    if len(containers) > MAX_CONTAINERS:
        raise InputError(f"it has more than {MAX_CONTAINERS} containers. Split the pod.")
    if long := next((container.name for container in containers if len(container.name) > MAX_NAME_LENGTH), None):
        raise InputError(f'container "{long[:63]}...": the name is too long. Kubernetes allows 63 characters.')


def spell_figure(kind: Kind, role: str, value: int) -> str:
    if role != "memory":
        return str(value)
    units, rest = divmod(value, kind.memory_factor)
    return f"{value}Mi" if rest or units >= 10**6 else str(units)


def host_requests(spec: PodSpec) -> tuple[int, int]:
    """Thousandths of a CPU, and bytes, as kube-scheduler charges them."""

    def total(resource: str, scale: int) -> int:
        def asked(lists: ResourceLists) -> RawQuantity:
            return lists.requests.get(resource, lists.limits.get(resource, 0))

        containers = tuple((role, asked(container.resources)) for container, role in spec.in_start_order())
        is_pods_own = resource in spec.resources.requests
        return _host_request(
            resource, scale, containers, asked(spec.resources), is_pods_own, spec.overhead.get(resource, 0)
        )

    return total("cpu", 1000), total("memory", 1)


@lru_cache(maxsize=4096)  # Every pod of a cluster passes through here, and exact arithmetic is slow.
def _host_request(
    resource: str,
    scale: int,
    containers: tuple[tuple[Role, RawQuantity], ...],
    pods: RawQuantity,
    is_pods_own: bool,
    overhead: RawQuantity,
) -> int:
    with located(resource):
        peak = max(sum((parse_quantity(each).value for each in phase), Fraction()) for phase in phases(containers))
        own = parse_quantity(pods).value if is_pods_own or not peak else peak
        return math.ceil(scale * (own + parse_quantity(overhead).value))
