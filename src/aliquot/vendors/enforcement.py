"""What holds a job to the size of its slice."""

from typing import Any, Literal

from aliquot.model.grant import Slice
from aliquot.vendors.base import Vendor

# `driver` is the vendor's driver's own memory limit. `hami` is the library of HAMi, in a pod that HAMi placed.
Enforcer = Literal["hardware", "limiter", "limiter+driver", "hami", "nothing"]

_UNCAPPED = (0, 100)


def enforcer(vendor: Vendor[Any], piece: Slice, device_mib: int, *, has_driver_limit: bool = False) -> Enforcer:
    """Return what enforces a slice that Aliquot gave out. `device_mib` is all the memory of its device."""
    if piece.template:
        return "hardware"
    is_whole = piece.mode == "fraction" and piece.memory_mib >= device_mib and piece.cores in _UNCAPPED
    if is_whole or not vendor.is_limited(piece.mode):
        return "nothing"
    return "limiter+driver" if has_driver_limit else "limiter"
