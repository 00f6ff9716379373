"""What a job asks for."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from aliquot.model.device import Device

Direction = Literal["binpack", "spread"]
SortKey = Literal["binpack", "spread", "numa"]
# What a quota counts: MiB, percent of a device's compute, slices of any size, or a team's millionths of a device.
Measure = Literal["memory", "cores", "count", "share"]
Role = Literal["init", "sidecar", "app"]
# How a slice is cut from its device: as any share up to the whole, as one of the hardware's templates, as any share of
# an Ascend chip that is in soft mode, or as a MIG instance.
Mode = Literal["fraction", "template", "soft", "mig"]


class Request(Struct, frozen=True):
    """`count` distinct devices of one kind. Memory and cores are per device."""

    kind: str
    count: int = 1
    memory_mib: int | None = None  # None: `memory_percent` of whatever the device has
    memory_percent: int = 100
    cores: int = 100  # percent, where 0 is no cap and no reservation
    template: str | None = None
    mode: Mode = "fraction"

    def __post_init__(self) -> None:
        if self.template and self.mode == "fraction":
            force_setattr(self, "mode", "template")

    def memory_on(self, device: Device) -> int:
        if self.memory_mib is not None:
            return self.memory_mib
        return max(1, device.memory_mib * self.memory_percent // 100)


class ContainerRequest(Struct, frozen=True):
    """One container's request."""

    container: str
    request: Request
    role: Role = "app"


class Selector(Struct, frozen=True):
    """Which devices of one kind will do. An empty allow list allows all."""

    models: tuple[str, ...] = ()  # lower-case parts of a model's name
    not_models: tuple[str, ...] = ()
    ids: frozenset[str] = frozenset()
    not_ids: frozenset[str] = frozenset()
    one_numa_node: bool = False
    mig: bool | None = None  # whether a device must be in MIG mode, or must not

    def allows_device(self, device: Device) -> bool:
        """Return whether its model and its mode will do, whatever its id."""
        return self.allows_mode(device) and self.allows(device.model)

    def allows_mode(self, device: Device) -> bool:
        return self.mig is None or self.mig == bool(device.mig)

    def of_hardware(self) -> "Selector":
        """Return only what `allows_device` goes by."""
        return Selector(self.models, self.not_models, mig=self.mig)

    def allows(self, model: str) -> bool:
        model = model.lower()
        if self.models and not any(part in model for part in self.models):
            return False
        return not any(part in model for part in self.not_models)


_ANY = Selector()


class Preferences(Struct, frozen=True):
    """A job's own say in where it goes. Whatever is unset is left to the policy."""

    selectors: dict[str, Selector] = {}  # by kind
    node_order: Direction | None = None
    device_order: tuple[SortKey, ...] = ()
    idle_only: bool = False
    spare_linked: bool = False  # a single device should be the worst connected one
    weights: tuple[int, int, int] = (1, 1, 1)  # of slots, cores and memory in a device's score

    def selector(self, kind: str) -> Selector:
        return self.selectors.get(kind, _ANY)

    @property
    def names_devices(self) -> bool:
        return any(selector.ids or selector.not_ids for selector in self.selectors.values())


class QuotaRemaining(Struct, frozen=True):
    """What is left of one quota."""

    quota: str
    kind: str
    measure: Measure
    limit: int
    left: int


class JobRequest(Struct, frozen=True):
    """All that one job needs on one node. Its containers are in the order that they start."""

    containers: tuple[ContainerRequest, ...]
    preferences: Preferences = Preferences()
    cpu_milli: int = 0
    host_memory_bytes: int = 0
    quota_remaining: tuple[QuotaRemaining, ...] = ()
