"""Each Ascend chip is a kind of its own."""

from collections.abc import Mapping

from msgspec.structs import replace

from aliquot.model.device import Device
from aliquot.model.kind import Kind, Offer, Resources
from aliquot.vendors.ascend.catalog import Chip

ASCEND = "ascend"
_SOFT_SLOTS = 10  # HAMi's default


class ChipKind(Kind, frozen=True, kw_only=True):
    vendor: str = ASCEND
    chip: Chip
    soft_by_default: bool = False  # Every node is in soft mode, so a pod needn't ask for it.


def chip_resources(word: str) -> Resources:
    return Resources.named_after(f"huawei.com/{word}")


def chips_in(kinds: Mapping[str, Kind]) -> dict[str, Chip]:
    """Return the Ascend chips among these kinds, under the same keys."""
    return {word: kind.chip for word, kind in kinds.items() if isinstance(kind, ChipKind)}


def offer_npu(
    offer: Offer,
    id: str,
    model: str,
    index: int,
    chip: Chip,
    memory_mib: int | None = None,
    *,
    variant: str | None = None,
    can_slice: bool = True,
) -> Device:
    """Return a chip as a node offers it.

    It has the catalog's memory or the measured, whichever is less, since templates grow with a larger chip.
    """
    own = chip.as_variant(variant)
    has_templates = bool(own.templates) and not own.is_half_size(memory_mib)
    whole_only = bool(chip.templates) and not (can_slice and has_templates)
    slots = 1
    if not whole_only:
        slots = offer.chip_slots or _most_vnpus(own)
    return Device(
        id=id,
        kind=chip.word,
        model=model,
        index=index,
        memory_mib=min(own.allocatable_mib, memory_mib or own.allocatable_mib),
        slots=slots,
        ai_cores=own.ai_cores,
        ai_cpus=own.ai_cpus,
        group=index // chip.network_size if chip.network_size else None,
        variant=variant if chip.variants else None,
        whole_only=whole_only,
    )


def in_soft_mode(device: Device, offer: Offer) -> Device:
    """Return a chip as a node offers it once several jobs can open it."""
    # The kubelet has a token for each slot, and pods that still hold templates go on holding theirs.
    slots = offer.chip_slots or offer.soft_slots or max(_SOFT_SLOTS, device.slots)
    return replace(device, soft=True, whole_only=True, slots=slots, cores=round(100 * offer.soft_core_scaling))


def is_npu_hidden(offer: Offer, device: Device, card: int) -> bool:
    return device.id in offer.hidden_ids or card in offer.hidden_cards


def _most_vnpus(chip: Chip) -> int:
    if not chip.templates:
        return 1
    # The kubelet has a token for each slot, and pods that hold a former template go on holding theirs.
    smallest_mib = min(template.memory_mib for template in (*chip.templates, *chip.former_templates))
    return max(1, chip.allocatable_mib // smallest_mib)
