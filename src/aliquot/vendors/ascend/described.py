"""Ascend chips that only a file describes."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.model.device import Device
from aliquot.model.kind import Offer
from aliquot.support.errors import InputError, suggestion
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.kinds import ChipKind, in_soft_mode, offer_npu
from aliquot.vendors.base import DescribedDevice


class NamedChip(NamedTuple):
    chip: Chip
    variant: str | None = None
    is_duo: bool = False


def chip_named(model: str, kinds: Mapping[str, ChipKind]) -> NamedChip | None:
    """A chip's word may be followed by a variant, as in Ascend910C-9382, or for a 310P by -Duo."""
    spelled = model.lower().replace(" ", "").removeprefix("ascend")
    for word, kind in kinds.items():
        name = word.lower().removeprefix("ascend")
        if spelled == name:
            return NamedChip(kind.chip)
        if spelled == f"{name}-duo" and "310P" in kind.chip.name:
            return NamedChip(kind.chip, is_duo=True)
        for variant in kind.chip.variants:
            if spelled == f"{name}-{variant.name}":
                return NamedChip(kind.chip, variant=variant.name)
    return None


def described_npu(device: DescribedDevice, kinds: Mapping[str, ChipKind], offer: Offer, always_slice: bool) -> Device:
    named = chip_named(device.model, kinds)
    if named is None:
        own_words = [word for word, kind in kinds.items() if word == kind.name]
        raise InputError(f"no such Ascend chip. Choose from {', '.join(own_words)}.{suggestion(device.model, kinds)}")

    chip = named.chip
    index = len([other for other in device.earlier if other.kind == chip.word])
    can_slice = always_slice or chip.slices_in_a_vm or not device.in_virtual_machine
    npu = offer_npu(
        offer, device.id, chip.word, index, chip, device.memory_mib, variant=named.variant, can_slice=can_slice
    )
    if _is_soft(device, chip, offer):
        npu = in_soft_mode(npu, offer)
    if not named.is_duo:
        return npu
    earlier_duo_chips = [other for other in device.earlier if other.duo_card is not None]
    return replace(npu, duo_card=len(earlier_duo_chips) // 2)


def _is_soft(device: DescribedDevice, chip: Chip, offer: Offer) -> bool:
    """Where the configuration chooses soft mode in vain, the chip stays as it is, as it would under an agent."""
    obstacle = None
    if not chip.has_soft_mode:
        obstacle = f"an {chip.word} has no soft mode"
    elif device.in_virtual_machine:
        obstacle = "Huawei's driver shares no chip between the containers of a virtual machine"
    if device.mode == "soft" and obstacle:
        raise InputError(f"mode: {obstacle}. Remove it.")
    is_chosen = offer.soft_chips if device.mode is None else device.mode == "soft"
    return is_chosen and not obstacle
