"""Which of the nodes and devices that fit to prefer."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from aliquot.model.device import Device
from aliquot.model.request import Direction, Preferences, Request
from aliquot.model.usage import Usage
from aliquot.support.errors import InputError, suggestion

_SIGN = {"binpack": -1, "spread": 1}


class Estimate(Protocol):
    def rise(self, device: Device, before: Usage, request: Request) -> float:
        """How much more would go to waste with the request on this device."""


class Policy(Struct, frozen=True):
    """Lower keys come first, and a job's own preferences win. The directions are those of HAMi's scores."""

    nodes: Direction
    devices: Direction
    goal: Literal["fullness", "leftover", "waste"] = "fullness"  # what a node is scored by
    waste: Estimate | None = None

    def node_sign(self, preferences: Preferences) -> int:
        return _SIGN[preferences.node_order or self.nodes]

    def device_key(
        self, device: Device, before: Usage, after: Usage, request: Request, preferences: Preferences
    ) -> tuple[float, ...]:
        score = fullness([device], [after], preferences.weights)
        own = ((device.numa or 0) if key == "numa" else _SIGN[key] * score for key in preferences.device_order)
        rise = self.waste.rise(device, before, request) if self.waste and preferences.weights == (1, 1, 1) else 0
        return (*own, rise, _SIGN[self.devices] * score)


POLICIES = {
    "least-waste": Policy("binpack", "binpack", "waste"),
    "best-fit": Policy("binpack", "binpack", "leftover"),
    "binpack": Policy("binpack", "binpack"),
    "spread": Policy("spread", "spread"),
    "hami": Policy("binpack", "spread"),
}
DEFAULT_POLICY = "least-waste"


def policy_named(name: str | None) -> Policy:
    name = DEFAULT_POLICY if name is None else name
    if name not in POLICIES:
        raise InputError(f"--policy: {name!r} is not one of {', '.join(POLICIES)}.{suggestion(name, POLICIES)}")
    return POLICIES[name]


def fullness(devices: Sequence[Device], used: Sequence[Usage], weights: tuple[int, int, int] = (1, 1, 1)) -> float:
    """The weighted sum of the shares of slots, cores and memory in use."""
    if not devices:
        return 0
    slots = cores = memory_mib = all_slots = all_cores = all_mib = 0
    for device, usage in zip(devices, used, strict=True):
        slots, cores, memory_mib = slots + usage.slots, cores + usage.cores, memory_mib + usage.memory_mib
        all_slots, all_cores, all_mib = all_slots + device.slots, all_cores + device.cores, all_mib + device.memory_mib
    return weights[0] * slots / all_slots + weights[1] * cores / all_cores + weights[2] * memory_mib / all_mib
