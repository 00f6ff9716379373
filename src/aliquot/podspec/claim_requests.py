"""Reads what a user's ResourceClaim asks for, as the limits that a container would write for the same. No I/O."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.kind import Kind
from aliquot.model.request import Request
from aliquot.podspec.claims import DRIVER, MAX_REQUESTS, RECORD_ANNOTATION, ClaimedSlice, encode_record, users_of
from aliquot.podspec.other_plugins import PLUGINS_VENDOR
from aliquot.podspec.pod import ApiObject, Pod, phases
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.support.errors import InputError, choice_advice, located
from aliquot.support.quantity import RawQuantity, device_memory_mib, parse_quantity

ClaimSpec = Mapping[str, Any]  # a ResourceClaim's spec, or the one in a template

_CLASS_SUFFIX = f".{DRIVER}"
_CHOOSE_BY_ANNOTATION = "Choose devices with the pod's annotations, such as nvidia.com/use-gputype."

_Name = Annotated[str, Meta(max_length=253)]


class _Parameters(ApiObject, frozen=True, forbid_unknown_fields=True):
    api_version: Literal["aliquot.io/v1"] = "aliquot.io/v1"
    kind: Literal["Slice"] = "Slice"
    memory: RawQuantity | None = None
    memory_percent: RawQuantity | None = None
    cores: RawQuantity | None = None


class _Capacity(ApiObject, frozen=True):
    requests: dict[_Name, RawQuantity] = {}


class _Exactly(ApiObject, frozen=True):
    device_class_name: _Name = ""
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    selectors: tuple[Any, ...] = ()
    capacity: _Capacity = _Capacity()


class _Request(_Exactly, frozen=True):
    """The API's beta versions have the fields of `exactly` in the request itself."""

    name: _Name = ""
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()

    def class_names(self) -> list[str]:
        return [each.device_class_name for each in self.first_available or (self.exactly or self,)]


class _Opaque(ApiObject, frozen=True):
    driver: _Name = ""
    parameters: Any = {}


class _Setting(ApiObject, frozen=True):
    requests: tuple[_Name, ...] = ()  # Empty means all.
    opaque: _Opaque = _Opaque()


class _Devices(ApiObject, frozen=True):
    requests: Annotated[tuple[_Request, ...], Meta(max_length=MAX_REQUESTS)] = ()
    constraints: tuple[Any, ...] = ()
    config: Annotated[tuple[_Setting, ...], Meta(max_length=MAX_REQUESTS)] = ()


class _Spec(ApiObject, frozen=True):
    devices: _Devices = _Devices()


def device_class(kind: Kind) -> str:
    """Return the name of the DeviceClass by which a claim asks for this kind."""
    word = "gpu" if kind.name == PLUGINS_VENDOR else kind.name.lower()
    return re.sub(r"[^a-z0-9]+", "-", word).strip("-") + _CLASS_SUFFIX


def class_names(spec: ClaimSpec) -> list[str]:
    """Return the DeviceClasses that a claim names. Raise InputError if it is no claim."""
    requests = convert(spec, _Spec).devices.requests
    return [name for request in requests for name in request.class_names()]


def is_for_us(spec: ClaimSpec) -> bool:
    return any(name.endswith(_CLASS_SUFFIX) for name in class_names(spec))


def read_claims(pod: Pod, specs: Mapping[str, ClaimSpec], reader: PodReader) -> list[ClaimedSlice]:
    """Return what the pod's written claims ask of us, given their specs by their names within the pod.

    Raise InputError for whatever can't be served as it is written.
    """
    slices: list[ClaimedSlice] = []
    for name, spec in specs.items():
        with located(f'claim "{name[:63]}"'):
            if is_for_us(spec):
                slices += _read_claim(name, convert(spec, _Spec).devices, reader.config)
    if len(slices) > MAX_REQUESTS:
        raise InputError(f"its claims have more than {MAX_REQUESTS} requests for slices. Split the pod.")
    if slices:
        _check_uses(with_record(pod, slices), slices, reader)
    return slices


def with_record(pod: Pod, slices: Sequence[ClaimedSlice]) -> Pod:
    """Return the pod as it is once the scheduler has read its claims."""
    annotations = pod.metadata.annotations | {RECORD_ANNOTATION: encode_record(slices)}
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))


def _read_claim(name: str, devices: _Devices, config: Config) -> list[ClaimedSlice]:
    if devices.constraints:
        raise InputError(f"constraints are not read. Remove them. {_CHOOSE_BY_ANNOTATION}")
    request_names = [request.name for request in devices.requests]
    for setting in devices.config:
        _check_setting(setting, request_names)

    slices = []
    for request in devices.requests:
        with located(f'request "{request.name}"'):
            if request.first_available:
                raise InputError("firstAvailable is not read. Write exactly, with one DeviceClass.")
            settings = [each for each in devices.config if not each.requests or request.name in each.requests]
            limits = _limits(request.exactly or request, settings, config)
        slices.append(ClaimedSlice(name, request.name, limits))
    return slices


def _check_setting(setting: _Setting, request_names: Sequence[str]) -> None:
    """A setting that was passed over would turn a slice into a whole device."""
    if setting.opaque.driver != DRIVER:
        raise InputError(f"it has parameters for the driver {setting.opaque.driver!r}. Write driver: {DRIVER}.")
    for name in setting.requests:
        if name not in request_names:
            raise InputError(f"its config names no request of the claim: {name}. {choice_advice(name, request_names)}")


def _limits(asked: _Exactly, settings: Sequence[_Setting], config: Config) -> dict[str, str]:
    kind = _kind_of(asked.device_class_name, config)
    if asked.selectors:
        raise InputError(f"selectors are not read. Remove them. {_CHOOSE_BY_ANNOTATION}")
    if asked.admin_access:
        raise InputError("adminAccess would reach other pods' slices. Remove it.")
    if asked.allocation_mode != "ExactCount" or asked.count < 1:
        raise InputError("it must say how many devices. Write a count of 1 or more, and no allocationMode.")

    resources = kind.resources.by_role()
    limits = {kind.resources.count: str(asked.count)}
    for role, written in _sizes(asked, settings).items():
        if role not in resources:
            raise InputError(f"{asked.device_class_name} takes no memoryPercent. Write memory.")
        with located(role.replace("_percent", "Percent")):
            limits[resources[role]] = _spelled(role, written)
    return limits


def _kind_of(class_name: str, config: Config) -> Kind:
    kinds = {device_class(kind): kind for kind in config.kinds.values()}
    if class_name in kinds:
        return kinds[class_name]
    if class_name.endswith(_CLASS_SUFFIX):
        raise InputError(f"Aliquot has no DeviceClass {class_name}. {choice_advice(class_name, kinds)}")
    raise InputError(f"{class_name} is another driver's, and one claim can't have both. Give it a claim of its own.")


def _sizes(asked: _Exactly, settings: Sequence[_Setting]) -> dict[str, RawQuantity]:
    """Return the sizes by their role in Resources. As with other drivers, a later setting overrides an earlier one."""
    sizes: dict[str, RawQuantity] = {}
    for setting in settings:
        with located("parameters"):
            parameters = convert(setting.opaque.parameters, _Parameters)
        written = {"memory": parameters.memory, "memory_percent": parameters.memory_percent, "cores": parameters.cores}
        sizes |= {role: size for role, size in written.items() if size is not None}
    for name, size in asked.capacity.requests.items():
        if name not in ("memory", "cores"):
            raise InputError(f"capacity.requests: a slice has no {name}. Write memory or cores.")
        if name in sizes:
            raise InputError(f"{name} is in both capacity.requests and the parameters. Keep one.")
        sizes[name] = size
    return sizes


def _spelled(role: str, written: RawQuantity) -> str:
    quantity = parse_quantity(written)
    if role == "memory":
        return f"{device_memory_mib(quantity)}Mi"  # With a unit, no memoryFactor applies.
    return str(quantity.whole())


def _run_together(pod: Pod, names: Sequence[str]) -> bool:
    containers = [(role, container.name) for container, role in pod.spec.in_start_order() if container.name in names]
    return any(len(together) > 1 for together in phases(containers))


def _check_uses(pod: Pod, slices: Sequence[ClaimedSlice], reader: PodReader) -> None:
    """Refuse a use that would give a container no device, or more than one grant from a vendor."""
    job_request = reader.read(pod).job_request
    assert job_request, "each slice has a count"
    holders: dict[tuple[str, str], str] = {}  # by container and vendor
    requests_by_user: dict[str, list[Request]] = {}
    for each in job_request.containers:
        vendor = reader.config.vendor_of(each.request.kind)
        users = users_of(pod, each.container)
        if not users:
            raise InputError(f"no container uses {each.container}. Name the claim under its resources.claims.")
        if vendor.opens_in_one_container(each.request) and _run_together(pod, users):
            raise InputError(
                f"containers that run together use {each.container}, and {vendor.brand}'s driver lets only one "
                "of them open it. Give each a request of its own."
            )
        for user in users:
            requests_by_user.setdefault(user, []).append(each.request)
            first = holders.setdefault((user, vendor.name), each.container)
            if first != each.container:
                second = "its own limits" if each.container == user else each.container
                raise InputError(
                    f'container "{user}" gets {vendor.title}s from both {first} and {second}. '
                    "Keep one, and raise its count for more devices."
                )

    with_devices = {user for user, _ in holders}
    claims = {claimed.claim for claimed in slices}
    requests = {(claimed.claim, claimed.request) for claimed in slices}
    for container, role in pod.spec.in_start_order():
        with located(f'container "{container.name}"'):
            reader.check_one_limiter(requests_by_user.get(container.name, ()))
            if container.security_context.privileged and (role != "init" or container.name in with_devices):
                raise InputError("privileged would show it every device on the node. Remove it.")
            for use in container.resources.claims:
                if use.name in claims and use.request and (use.name, use.request) not in requests:
                    raise InputError(f'the claim "{use.name}" has no request "{use.request[:63]}". Correct the name.')
