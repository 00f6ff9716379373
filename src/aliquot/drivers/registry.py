"""The one table of drivers. Each belongs to a vendor in aliquot.vendors.registry."""

import time
from collections.abc import Callable

from aliquot.config.config import Config
from aliquot.drivers.ascend.driver import AscendDriver
from aliquot.drivers.base import Driver
from aliquot.drivers.nvidia.driver import NvidiaDriver
from aliquot.support.errors import AliquotError
from aliquot.vendors.ascend.kinds import ASCEND
from aliquot.vendors.nvidia.kinds import NVIDIA
from aliquot.vendors.registry import all_vendors, vendor_named

_DRIVERS: dict[str, type[Driver]] = {NVIDIA: NvidiaDriver, ASCEND: AscendDriver}


def register_driver(vendor_name: str, driver_class: type[Driver]) -> None:
    """Add the driver of a vendor that is registered already."""
    vendor_named(vendor_name)  # refuses an unknown one
    if vendor_name in _DRIVERS:
        raise ValueError(f"the vendor {vendor_name} has a driver already")
    _DRIVERS[vendor_name] = driver_class


def all_drivers(config: Config, clock: Callable[[], float] = time.monotonic) -> list[Driver]:
    """Return a new driver for each vendor, in the vendors' order."""
    drivers = []
    for vendor in all_vendors():
        if vendor.name not in _DRIVERS:
            raise AliquotError(f"the vendor {vendor.name} has no driver. Add one with register_driver.")
        driver_class = _DRIVERS[vendor.name]
        drivers.append(driver_class(vendor, config, clock))
    return drivers
