"""Reads what a pod spec asks for. Whatever can't be served as written is refused by name."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.kind import Kind
from aliquot.model.request import ContainerRequest, JobRequest, Mode, Preferences, Request
from aliquot.podspec.annotations import MAX_NAME_LENGTH, PreferenceReader
from aliquot.podspec.claims import is_claimed, lasting_role, possible_holders
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.pod import Container, Pod, PodSpec, ResourceLists
from aliquot.podspec.resource_names import ResourceNames
from aliquot.support.errors import InputError, located
from aliquot.support.quantity import RawQuantity, device_memory_mib, parse_quantity
from aliquot.vendors.base import Rounded, Written
from aliquot.vendors.registry import all_vendors

MAX_CONTAINERS = 256
MAX_DEVICE_CONTAINERS = 64
MAX_RESOURCE_NAMES = 64  # of ours, in one container
_MOST_CACHED_CONTAINERS = 4096

_Figures = tuple[tuple[str, str], ...]  # a container's limits and requests under our resource names
_Modes = tuple[tuple[str, Mode], ...]  # what a pod's annotations ask for, by vendor


class Reading(Struct, frozen=True):
    job_request: JobRequest | None  # None: the pod asks for no device
    resources: dict[str, dict[str, str]]  # by container: our resources, under their registered names and rounded
    warnings: tuple[str, ...]


class _ContainerReading(NamedTuple):
    requests: tuple[Request, ...]
    resources: Mapping[str, str]  # as they should be written
    warnings: tuple[str, ...]


class PodReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.names = ResourceNames(config)
        self._preferences = PreferenceReader(config)
        self._vendors = all_vendors()
        # A cluster's pods ask for the same few sizes, and reading them is a sixth of a filter call.
        self._read_container = lru_cache(_MOST_CACHED_CONTAINERS)(self._read_figures)

    def read(self, pod: Pod) -> Reading:
        """Raises InputError for a request that is invalid on any cluster."""
        check_size(pod.spec.init_containers + pod.spec.containers)
        self._refuse_pod_level_devices(pod.spec)

        container_requests: list[ContainerRequest] = []
        resources: dict[str, dict[str, str]] = {}
        warnings: list[str] = []
        modes = self._asked_modes(pod.metadata.annotations)
        for container, role in possible_holders(pod):
            place = _place_of(container.name)
            with located(place):
                if container.name in resources:
                    raise InputError("the name is used twice. Give each container its own.")
                requests, rounded, remarks = self._read_container(self._our_figures(container.resources), modes)
                if not pod.spec.node_name:  # A pod that another scheduler has placed must still be counted.
                    self._check_placeable(requests)
            resources[container.name] = dict(rounded)
            container_requests += [ContainerRequest(container.name, request, role) for request in requests]
            warnings += [f"{place}: {remark}" for remark in remarks]

        if not container_requests:
            return Reading(None, resources, tuple(warnings))
        if len(container_requests) > MAX_DEVICE_CONTAINERS:
            raise InputError(f"more than {MAX_DEVICE_CONTAINERS} containers ask for devices. Split the pod.")
        preferences = self._preferences.read(pod.metadata.annotations, warnings)
        warnings += self._preferences.look_alikes(pod.metadata.annotations, pod.metadata.labels)
        warnings += self._remarks(container_requests, preferences)
        cpu_milli, host_memory_bytes = host_requests(pod.spec)
        job_request = JobRequest(
            _with_lasting_roles(pod, container_requests), preferences, cpu_milli, host_memory_bytes
        )
        return Reading(job_request, resources, tuple(warnings))

    def _asked_modes(self, annotations: Mapping[str, str]) -> _Modes:
        modes = []
        for vendor in self._vendors:
            if mode := vendor.asked_mode(annotations):
                modes.append((vendor.name, mode))
        return tuple(modes)

    def _remarks(self, askers: Sequence[ContainerRequest], preferences: Preferences) -> Iterator[str]:
        for asker in askers:
            kind = asker.request.kind
            for remark in self.config.vendor_of(kind).remarks(asker.request, preferences.selector(kind)):
                yield f"{_place_of(asker.container)}: {remark}"

    def _refuse_pod_level_devices(self, spec: PodSpec) -> None:
        for name in (*spec.resources.limits, *spec.resources.requests, *spec.overhead):
            if self.names.is_ours(name):
                raise InputError(
                    f"{name[:MAX_NAME_LENGTH]} is set on the whole pod. Move it to the container that uses the device."
                )

    def _check_placeable(self, requests: Sequence[Request]) -> None:
        for request in requests:
            self.config.vendor_of(request.kind).check_placeable(self.config.kinds[request.kind], request)

    def _our_figures(self, lists: ResourceLists) -> _Figures:
        everything = [*lists.limits.items(), *lists.requests.items()]
        return tuple((name, str(raw).strip()) for name, raw in everything if self.names.is_ours(name))

    def _read_figures(self, figures: _Figures, modes: _Modes) -> _ContainerReading:
        warnings: list[str] = []
        requests: list[Request] = []
        resources: dict[str, str] = {}
        for kind_name, written in self._written_by_kind(figures, warnings).items():
            if _asks_for_none(written):
                continue
            kind = self.config.kinds[kind_name]
            rounded = self._round(kind, written, dict(modes).get(kind.vendor), warnings)
            requests.append(rounded.request)
            names = kind.resources.by_role()
            for role, value in rounded.figures.items():
                resources[names[role]] = spell_figure(kind, role, value)
        self._check_one_kind_per_vendor(requests)
        self.check_one_limiter(requests)
        return _ContainerReading(tuple(requests), resources, tuple(dict.fromkeys(warnings)))

    def _round(self, kind: Kind, written: Mapping[str, Written], mode: Mode | None, warnings: list[str]) -> Rounded:
        vendor = self.config.vendor_of(kind.name)
        if mode is None:
            return vendor.round(kind, written, warnings)
        return vendor.round_in_mode(kind, written, mode, warnings)

    def check_one_limiter(self, requests: Sequence[Request]) -> None:
        """Refuse one container's requests if its limiter would have to hold it to two vendors' devices."""
        limited = [request for request in requests if self.config.vendor_of(request.kind).is_limited(request.mode)]
        soft = [request for request in limited if request.mode == "soft"]
        others = [request for request in limited if request.mode != "soft"]
        if soft and others:
            other = self.config.vendor_of(others[0].kind).title
            raise InputError(
                f"it asks for both an {other} and a soft slice of an {soft[0].kind}. Put them in two containers."
            )

    def _check_one_kind_per_vendor(self, requests: list[Request]) -> None:
        """A vendor's container runtime has one variable for all of its kinds."""
        kind_by_vendor: dict[str, str] = {}
        for request in requests:
            vendor = self.config.vendor_of(request.kind)
            first = kind_by_vendor.setdefault(vendor.name, request.kind)
            if first != request.kind:
                raise InputError(
                    f"it asks for both {first} and {request.kind}. A container can use one kind of {vendor.title}."
                )

    def _written_by_kind(self, figures: _Figures, warnings: list[str]) -> dict[str, dict[str, Written]]:
        """Return the figures by kind, and then by role."""
        names = {name for name, _ in figures}
        if len(names) > MAX_RESOURCE_NAMES or any(len(name) > MAX_NAME_LENGTH for name in names):
            raise InputError("it names too many device resources, or too long a one. Keep only those that it needs.")

        by_kind: dict[str, dict[str, Written]] = {}
        for name, raw in figures:
            kind_name, role = self.names.resolve(name, names, warnings)
            figure = _read_figure(name, raw, self.config.kinds[kind_name], role, warnings)
            by_role = by_kind.setdefault(kind_name, {})
            _check_same(by_role.setdefault(role, figure), figure)
        return by_kind


def _place_of(holder: str) -> str:
    noun = "claim" if is_claimed(holder) else "container"
    return f'{noun} "{holder}"'


def _with_lasting_roles(pod: Pod, askers: Sequence[ContainerRequest]) -> tuple[ContainerRequest, ...]:
    in_templates = {asker.request.kind for asker in askers if asker.request.mode == "template"}
    if not in_templates:
        return tuple(askers)
    counted = []
    for asker in askers:
        kinds = [other.request.kind for other in askers if other.container == asker.container]
        counted.append(replace(asker, role=lasting_role(pod, asker.role, kinds, in_templates)))
    return tuple(counted)


def _read_figure(name: str, raw: RawQuantity, kind: Kind, role: str, warnings: list[str]) -> Written:
    with located(name):
        quantity = parse_quantity(raw)
        if role == "count" and 0 < quantity.value < 1:
            raise InputError(f"{quantity.text} is not a whole number. Write 1, and set {kind.resources.memory}.")
        if role != "memory":
            return Written(name, quantity.whole())
        memory_mib = device_memory_mib(quantity, kind.memory_factor)
    if quantity.is_unusual_for_memory():
        warnings.append(f"read {name}: {quantity.text} as {memory_mib} MiB.")
    return Written(name, memory_mib)


def _check_same(earlier: Written, later: Written) -> None:
    if earlier.value == later.value:
        return
    both = (
        f"the limit and request of {later.name}" if earlier.name == later.name else f"{earlier.name} and {later.name}"
    )
    raise InputError(f"{both} differ ({earlier.value} and {later.value}). Make them equal, or drop one.")


def _asks_for_none(written: Mapping[str, Written]) -> bool:
    """Return whether the count is 0. Raise InputError if a size is given all the same."""
    count = written.get("count")
    if count is None or count.value:
        return False
    for role, figure in written.items():
        if figure.value and role != "priority":
            raise InputError(f"{figure.name} is set, but {count.name} is 0. Ask for a device, or drop {figure.name}.")
    return True


def check_size(containers: Sequence[Container]) -> None:
    """A webhook sees a pod before Kubernetes has validated it."""
    if len(containers) > MAX_CONTAINERS:
        raise InputError(f"it has more than {MAX_CONTAINERS} containers. Split the pod.")
    for container in containers:
        if len(container.name) > MAX_NAME_LENGTH:
            name = container.name[:63]
            raise InputError(f'container "{name}...": the name is too long. Kubernetes allows 63 characters.')


def spell_figure(kind: Kind, role: str, value: int) -> str:
    """Return a figure as a pod should write it."""
    if role != "memory":
        return str(value)
    units, rest = divmod(value, kind.memory_factor)
    # A bare number of a million or more would be read back as bytes.
    if rest or units >= 10**6:
        return f"{value}Mi"
    return str(units)
