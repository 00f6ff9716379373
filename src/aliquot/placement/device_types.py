"""Devices that take the same slices, and how large a request is on them."""

from typing import NamedTuple

from aliquot.model.device import Device, MigProfile
from aliquot.model.request import Request
from aliquot.model.usage import IDLE
from aliquot.placement.prices import Floats
from aliquot.vendors.fit_rule import Amounts, FitRule


class DeviceType(NamedTuple):
    """What devices have in common if they take the same slices."""

    kind: str
    model: str
    capacity: Amounts  # what is free when one is idle
    variant: str | None = None
    whole_only: bool = False
    mig: tuple[MigProfile, ...] = ()
    soft: bool = False


def type_of(device: Device, rule: FitRule) -> DeviceType:
    capacity = rule.free(device, IDLE)
    return DeviceType(device.kind, device.model, capacity, device.variant, device.whole_only, device.mig, device.soft)


def size_on(device: Device, rule: FitRule, request: Request) -> Amounts | None:
    """Return what the request takes from a device of this type, or None if it doesn't fit even an idle one."""
    if request.kind != device.kind or rule.check(device, IDLE, request):
        return None
    size = rule.amounts(rule.cost(rule.cut(device, request)))
    # It fits, so where it exceeds the capacity, the device has no such limit or the slice is simply all of it.
    capacity = rule.free(device, IDLE)
    return tuple(map(min, size, capacity))


def in_devices(request: Request, device_mib: float | Floats) -> float | Floats:
    """Return how many devices of this size the request's memory comes to."""
    if request.memory_mib is None:
        return request.count * (request.memory_percent / 100)
    return request.count * (request.memory_mib / device_mib)
