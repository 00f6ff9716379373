"""How devices are named, sized and shared. `hami_config` reads this from a file."""

from typing import Literal

from msgspec import Struct, field

from aliquot.model.device import NVIDIA, Device
from aliquot.model.grant import CorePolicy
from aliquot.vendors.ascend.catalog import ALIASES, CHIPS, Chip

GpuNames = Literal["uuid", "cdi"]  # how NVIDIA_VISIBLE_DEVICES names a GPU: GPU-a, or runtime.nvidia.com/gpu=GPU-a


class Resources(Struct, frozen=True):
    """The Kubernetes resource names through which pods ask for one kind of device."""

    count: str
    memory: str
    cores: str
    memory_percent: str | None = None
    priority: str | None = None

    def by_role(self) -> dict[str, str]:
        return {role: name for role in self.__struct_fields__ if (name := getattr(self, role))}

    @classmethod
    def ascend(cls, count: str) -> "Resources":
        return cls(count, f"{count}-memory", f"{count}-core")


class Kind(Struct, frozen=True):
    """One kind of device: NVIDIA GPUs, or one Ascend chip."""

    name: str
    resources: Resources
    chip: Chip | None = None
    memory_factor: int = 1
    runtime_class: str | None = None


class Offer(Struct, frozen=True):
    """How a node's hardware is put on offer."""

    gpu_slots: int = 10
    memory_scaling: float = 1
    core_scaling: float = 1
    unified_memory_mib: int | None = None  # for GPUs whose driver reports no memory of their own
    chip_slots: int | None = None
    hidden_ids: frozenset[str] = frozenset()
    hidden_gpu_indices: frozenset[int] = frozenset()
    hidden_cards: frozenset[int] = frozenset()

    def hides(self, device: Device, card: int | None = None) -> bool:
        if device.id in self.hidden_ids:
            return True
        return device.index in self.hidden_gpu_indices if device.kind == NVIDIA else card in self.hidden_cards

    def gpu(self, id: str, model: str, index: int, memory_mib: int) -> Device:
        return Device(
            id=id,
            kind=NVIDIA,
            model=model,
            index=index,
            memory_mib=max(1, int(memory_mib * self.memory_scaling)),
            slots=self.gpu_slots,
            cores=max(1, round(100 * self.core_scaling)),
        )

    def npu(
        self,
        id: str,
        model: str,
        index: int,
        chip: Chip,
        memory_mib: int | None = None,
        *,
        variant: str | None = None,
        can_slice: bool = True,
    ) -> Device:
        """Offer the catalog's memory or the measured, whichever is less: templates grow with a larger chip."""
        own = chip.as_variant(variant)
        has_templates = bool(own.templates) and not own.is_half_size(memory_mib)
        whole_only = bool(chip.templates) and not (can_slice and has_templates)
        # The kubelet has a token for each slot, and pods that hold a former template go on holding theirs.
        sizes = [template.memory_mib for template in (*own.templates, *own.former_templates)]
        most = max(1, own.allocatable_mib // min(sizes)) if own.templates else 1
        return Device(
            id=id,
            kind=chip.word,
            model=model,
            index=index,
            memory_mib=min(own.allocatable_mib, memory_mib or own.allocatable_mib),
            slots=1 if whole_only else self.chip_slots or most,
            ai_cores=own.ai_cores,
            ai_cpus=own.ai_cpus,
            group=index // chip.network_size if chip.network_size else None,
            variant=variant if chip.variants else None,
            whole_only=whole_only,
        )


NVIDIA_RESOURCES = Resources(
    "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/gpumem-percentage", "nvidia.com/priority"
)


def _built_in_kinds() -> dict[str, Kind]:
    chips = {chip.word: Kind(chip.word, Resources.ascend(f"huawei.com/{chip.word}"), chip) for chip in CHIPS}
    return {NVIDIA: Kind(NVIDIA, NVIDIA_RESOURCES), **chips}


def _built_in_aliases() -> dict[str, str]:
    return {alias: chip.word for alias, name in ALIASES.items() for chip in CHIPS if chip.name == name}


class Config(Struct, frozen=True):
    kinds: dict[str, Kind] = field(default_factory=_built_in_kinds)
    aliases: dict[str, str] = field(default_factory=_built_in_aliases)  # another word for a chip, to its own
    default_gpus: int = 1
    default_memory_mib: int = 0
    default_cores: int = 0
    core_policy: CorePolicy = "hard"
    offer: Offer = Offer()
    node_offers: dict[str, Offer] = {}
    always_slice: bool = False  # offer slices even where the driver seems unable to make them
    warnings: tuple[str, ...] = ()  # about the files that this was read from
    gpu_names: GpuNames | None = None  # None: each node's agent chooses
    node_gpu_names: dict[str, GpuNames | None] = {}
    avoids_failing_runtimes: bool = True

    @property
    def chips(self) -> dict[str, Chip]:
        return {word: kind.chip for word, kind in self.kinds.items() if kind.chip}

    def chip_words(self) -> dict[str, str]:
        """Every word for a chip, aliases included, to the chip's own."""
        return self.aliases | {word: word for word in self.chips}

    def offer_on(self, node: str | None) -> Offer:
        return self.node_offers.get(node or "", self.offer)

    def gpu_names_on(self, node: str) -> GpuNames | None:
        return self.node_gpu_names.get(node, self.gpu_names)
