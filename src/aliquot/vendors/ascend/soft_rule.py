"""Ascend chips in either mode. A soft chip is shared in any proportions, as a GPU is, and any other by templates.

A chip holds soft slices, or vNPUs, or one whole job. That stays so while a node changes its mode under running pods.
"""

from msgspec.structs import replace

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import Usage
from aliquot.vendors.ascend.annotations import NPU_MODE, SOFT
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.templates import ChipUsage, TemplateRule, chip_usage
from aliquot.vendors.fit_rule import Amounts
from aliquot.vendors.fractions import FractionRule

_ONE_SOFT_SLICE = ChipUsage(soft_slices=1)
_NO_TEMPLATE_AMOUNTS = (0, 0)  # AI CPUs and core groups, which only templates take

_NOT_SOFT = DeviceFitFailure(
    Reason.CardModeMismatch,
    text="0 are in soft mode. The node needs hami-vnpu-core: true, and aliquot doctor --node says what else",
)
_ONLY_SOFT = DeviceFitFailure(
    Reason.CardModeMismatch,
    text=f"the chips are in soft mode, and make no vNPU. For a soft slice, add the annotation {NPU_MODE}: {SOFT}",
)
_STILL_HAS_VNPUS = DeviceFitFailure(Reason.CardTimeSlicingExhausted, text="a chip still holds vNPUs")
_STILL_HAS_SOFT_SLICES = DeviceFitFailure(Reason.CardTimeSlicingExhausted, text="a chip still holds soft slices")


class ChipRule(TemplateRule):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self._fractions = FractionRule(chip.word)

    # One slice

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        if device.soft:
            return self._check_soft_chip(device, used, request)
        if request.mode == "soft":
            return _NOT_SOFT
        if request.template and chip_usage(used).soft_slices:
            return _STILL_HAS_SOFT_SLICES
        return super().check(device, used, request)

    def _check_soft_chip(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        if request.template:
            return _ONLY_SOFT
        if chip_usage(used).vnpus:
            return _STILL_HAS_VNPUS
        if self.is_plain(device, request):
            return self._fractions.check(device, used, request)
        return super().check(device, used, request)

    def is_plain(self, device: Device, request: Request) -> bool:
        # A request for the whole chip fits exactly where one for all of its memory does.
        return device.soft and (request.mode == "soft" or request.memory_on(device) == device.memory_mib)

    def cut(self, device: Device, request: Request) -> Slice:
        if request.mode == "soft":
            return replace(self._fractions.cut(device, request), mode="soft")
        return super().cut(device, request)

    def cost(self, piece: Slice) -> Usage:
        if piece.mode == "soft":
            return Usage(slots=1, memory_mib=piece.memory_mib, cores=piece.cores, extra=_ONE_SOFT_SLICE)
        return super().cost(piece)

    def least_memory_mib(self, request: Request) -> int:
        if request.mode == "soft":
            return self._fractions.least_memory_mib(request)
        return super().least_memory_mib(request)

    def describe(self, request: Request) -> str:
        if request.mode != "soft":
            return super().describe(request)
        slices = "a soft slice" if request.count == 1 else "soft slices"
        return f"{slices} of {self._fractions.describe(request)}"

    # Adding up

    def with_reported(self, device: Device, allocated: Usage) -> Usage:
        used = super().with_reported(device, allocated)
        if device.soft and chip_usage(used).vnpus:
            # Placement judges a plain device by slots, memory and cores alone, so these must show that it is closed.
            return used._replace(slots=used.slots + device.slots)
        return used

    # Packing. On a soft chip, percent of the compute takes the place of AI cores.

    def amounts(self, cost: Usage) -> Amounts:
        if chip_usage(cost).soft_slices:
            return self._fractions.amounts(cost) + _NO_TEMPLATE_AMOUNTS
        return super().amounts(cost)

    def free(self, device: Device, used: Usage) -> Amounts:
        if device.soft:
            return self._fractions.free(device, used) + _NO_TEMPLATE_AMOUNTS
        free = super().free(device, used)
        return (0,) * len(free) if chip_usage(used).soft_slices else free

    # Several chips on one node

    def module_size(self, request: Request) -> int:
        if request.mode == "soft" and request.count % 2:
            return 1  # As with a template, one die of a 910C will do.
        return super().module_size(request)
