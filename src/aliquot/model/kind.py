"""Kinds of device, and how a node's hardware is put on offer."""

from msgspec import Struct


class Resources(Struct, frozen=True):
    """The Kubernetes resource names through which pods ask for one kind of device."""

    count: str
    memory: str
    cores: str
    memory_percent: str | None = None
    priority: str | None = None

    @classmethod
    def named_after(cls, count: str) -> "Resources":
        """Return the usual three: vendor.com/device, vendor.com/device-memory and vendor.com/device-core."""
        return cls(count=count, memory=f"{count}-memory", cores=f"{count}-core")

    def by_role(self) -> dict[str, str]:
        names = {role: getattr(self, role) for role in self.__struct_fields__}
        return {role: name for role, name in names.items() if name}


class Kind(Struct, frozen=True, kw_only=True):
    """Devices that pods ask for under the same resource names, such as NVIDIA's GPUs or one Ascend chip.

    A vendor that needs to know more about its kinds adds fields in a subclass.
    """

    name: str
    vendor: str
    resources: Resources
    memory_factor: int = 1  # the MiB that one unit of the memory resource stands for
    runtime_class: str | None = None


class MigAllowList(Struct, frozen=True):
    """The only MIG profiles to offer on some models of GPU."""

    models: tuple[str, ...]  # parts of a model's name
    profiles: tuple[str, ...]


class Offer(Struct, frozen=True):
    """How one node's hardware is put on offer. These are the settings that HAMi's configuration has for a node."""

    gpu_slots: int = 10
    memory_scaling: float = 1
    core_scaling: float = 1
    unified_memory_mib: int | None = None  # for GPUs whose driver reports no memory of their own
    chip_slots: int | None = None
    soft_chips: bool = False  # Ascend chips give soft slices, and no templates.
    soft_slots: int | None = None  # for each of those, unless `chip_slots` is set
    soft_core_scaling: float = 1
    switches_chips: bool = False  # Only a node's agent sets the driver up for soft mode. Others just look.
    in_containers: bool = True  # False under `aliquot run`, whose jobs are all in one mount namespace
    hidden_ids: frozenset[str] = frozenset()
    hidden_gpu_indices: frozenset[int] = frozenset()
    hidden_cards: frozenset[int] = frozenset()
    mig_allow_lists: tuple[MigAllowList, ...] = ()
    cuts_mig: bool = False  # Only an agent that uses DRA can make an instance before its container starts.
