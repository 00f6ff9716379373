"""What the vendors can tell about a device of which only the model is known. No I/O."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aliquot.config.config import Config
from aliquot.model.device import Device, MigProfile
from aliquot.model.kind import Kind
from aliquot.model.request import Mode, Request
from aliquot.model.usage import IDLE
from aliquot.model.use import Use
from aliquot.vendors.base import DescribedDevice, FixedSize, Vendor
from aliquot.vendors.fit_rule import FitRule
from aliquot.vendors.registry import all_vendors


class Hardware(NamedTuple):
    vendor: Vendor[Any]
    kind: Kind
    fixed_sizes: Sequence[FixedSize] | None  # smallest first. None if a slice can have any size.
    mode: Mode = "fraction"  # of a slice that has no fixed size

    def covering(self, memory_mib: int, cores: int) -> FixedSize | None:
        """Return the smallest fixed size that has this much memory and this percentage of the compute."""
        for size in self.fixed_sizes or ():
            if size.memory_mib >= memory_mib and size.cores >= cores:
                return size
        return None

    def template_with(self, memory_mib: int | None) -> str | None:
        for size in self.fixed_sizes or ():
            if size.memory_mib == memory_mib:
                return size.template
        return None

    def device(self, model: str, memory_mib: int | None, config: Config) -> Device | None:
        """Return such a device as a node would offer it, or None if nothing says how large it is."""
        if self.mode != "soft":
            return self.vendor.device_of_model(self.kind, model, memory_mib, config.offer)
        described = DescribedDevice(id="", model=self.kind.name, memory_mib=None, earlier=(), mode="soft")
        return self.vendor.described(described, {self.kind.name: self.kind}, config.offer, always_slice=True)


def hardware_under(use: Use, config: Config) -> Hardware:
    """No metric names a slice's mode. But one that is neither a template nor a whole device can only be soft."""
    hardware = hardware_of(use.model, config)
    if hardware.fixed_sizes is None or "soft" not in hardware.vendor.modes:
        return hardware
    is_template = use.cores > 0 and hardware.template_with(use.memory_mib) is not None
    is_whole = use.cores == 100 or use.memory_mib is None
    if use.is_soft or not (is_template or is_whole):
        return hardware._replace(fixed_sizes=hardware.vendor.fixed_sizes(hardware.kind, "soft"), mode="soft")
    return hardware


def hardware_of(model: str, config: Config) -> Hardware:
    """A model that no vendor knows goes to the one that takes any."""
    vendors = all_vendors()
    for vendor in vendors:
        if kind := vendor.kind_of_model(model, _kinds(vendor, config)):
            return Hardware(vendor, kind, vendor.fixed_sizes(kind))
    vendor = next(vendor for vendor in vendors if vendor.takes_any_model)
    kind = _kinds(vendor, config)[0]
    return Hardware(vendor, kind, vendor.fixed_sizes(kind))


class MigCard(NamedTuple):
    """A GPU in MIG mode."""

    device: Device
    rule: FitRule

    def profile_named(self, name: str | None) -> MigProfile | None:
        return next((profile for profile in self.device.mig if profile.name == name), None)

    def profile_for(self, memory_mib: int, cores: int) -> MigProfile | None:
        """Return the profile that the scheduler would round such a request up to, or None if none is large enough."""
        request = Request(self.device.kind, memory_mib=memory_mib, cores=cores)
        if self.rule.check(self.device, IDLE, request):
            return None
        return self.profile_named(self.rule.cut(self.device, request).template)


def mig_card_of(model: str, config: Config) -> MigCard | None:
    """Return None if the model's profiles are unknown."""
    hardware = hardware_of(model, config)
    device = hardware.vendor.mig_device_of_model(hardware.kind, model, config.offer)
    return MigCard(device, hardware.vendor.fit_rule(hardware.kind)) if device else None


def _kinds(vendor: Vendor[Any], config: Config) -> list[Kind]:
    return [kind for kind in config.kinds.values() if kind.vendor == vendor.name]
