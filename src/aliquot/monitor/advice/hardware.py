"""What the vendors can tell about a device of which only the model is known. No I/O."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from aliquot.config.config import Config
from aliquot.model.kind import Kind
from aliquot.vendors.base import FixedSize, Vendor
from aliquot.vendors.registry import all_vendors


class Hardware(NamedTuple):
    vendor: Vendor[Any]
    kind: Kind
    fixed_sizes: Sequence[FixedSize] | None  # smallest first. None if a slice can have any size.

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


def hardware_of(model: str, config: Config) -> Hardware:
    """A model that no vendor knows goes to the one that takes any."""
    vendors = all_vendors()
    for vendor in vendors:
        if kind := vendor.kind_of_model(model, _kinds(vendor, config)):
            return Hardware(vendor, kind, vendor.fixed_sizes(kind))
    vendor = next(vendor for vendor in vendors if vendor.takes_any_model)
    kind = _kinds(vendor, config)[0]
    return Hardware(vendor, kind, vendor.fixed_sizes(kind))


def _kinds(vendor: Vendor[Any], config: Config) -> list[Kind]:
    return [kind for kind in config.kinds.values() if kind.vendor == vendor.name]
