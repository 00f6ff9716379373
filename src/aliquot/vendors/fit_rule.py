"""What placement needs to know about one way of sharing a device."""

from typing import Protocol

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import Usage


class FitRule(Protocol):
    module_size: int  # whole devices are given in modules of this many neighbouring indices
    ring_size: int | None  # a request's devices must keep to rings of this many neighbouring indices

    def cut(self, device: Device, request: Request) -> Slice:
        """The slice that the request would get."""

    def cost(self, piece: Slice) -> Usage:
        """What a slice takes from its device."""

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        """Why the request doesn't fit beside what is used, if it doesn't."""

    def free(self, device: Device, used: Usage) -> Usage:
        """What is left: no slice fits whose cost is more, in a field that isn't 0 for an idle device."""

    def with_reported(self, device: Device, held: Usage) -> Usage:
        """What grants hold, plus whatever else the device's agent found in use."""
