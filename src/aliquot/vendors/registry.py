"""The one table of vendors."""

from typing import Any

from aliquot.support.errors import InputError
from aliquot.vendors.ascend.vendor import Ascend
from aliquot.vendors.base import Vendor
from aliquot.vendors.nvidia.vendor import Nvidia

_VENDORS: dict[str, Vendor[Any]] = {vendor.name: vendor for vendor in (Nvidia(), Ascend())}


def register_vendor(vendor: Vendor[Any]) -> None:
    """Add a vendor. A Config that was made earlier has none of its kinds."""
    if vendor.name in _VENDORS:
        raise ValueError(f"a vendor called {vendor.name} is registered already")
    _VENDORS[vendor.name] = vendor


def all_vendors() -> list[Vendor[Any]]:
    return list(_VENDORS.values())


def vendor_named(name: str) -> Vendor[Any]:
    if name not in _VENDORS:
        raise InputError(f"there is no vendor called {name[:40]!r}. Choose from {', '.join(_VENDORS)}.")
    return _VENDORS[name]


def cdi_domains() -> list[str]:
    """Return the domains of the annotations through which a pod could ask a container runtime for devices."""
    of_vendors = [domain for vendor in all_vendors() for domain in vendor.cdi_domains]
    return ["cdi.k8s.io", *of_vendors]
