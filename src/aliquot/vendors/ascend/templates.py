"""Ascend chips: whole, or cut into the hardware's templates."""

from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import Usage
from aliquot.vendors.ascend.catalog import Chip, Template
from aliquot.vendors.ascend.rings import can_link, explain_counts
from aliquot.vendors.fit_rule import Amounts, FitRule, zeros_if_exhausted

# Chips of one model report sizes a few MiB apart, and a request for the catalog's figure means any of them.
_SIZE_TOLERANCE = 1.01
_CORES_IN_A_GROUP = 2


class ChipUsage(NamedTuple):
    """What is taken of an Ascend chip besides slots, memory and cores. This is its `Usage.extra`."""

    ai_cores: int = 0
    ai_cpus: int = 0
    groups: int = 0  # core groups that a vNPU has to itself
    halves: int = 0  # one-core vNPUs, which share a group in twos
    # The most groups that the halves can be occupying. The driver pairs them in the order they start, which we
    # don't see, so one that leaves may free no group: this only falls when there are fewer halves than groups.
    half_groups: int = 0
    # How the chip is held. One pod may hold it both ways, in its init container and then in another.
    wholes: int = 0
    vnpus: int = 0
    soft_slices: int = 0


_NOTHING = ChipUsage()


def chip_usage(used: Usage) -> ChipUsage:
    """Return the Ascend part of a usage. It is zeros for an idle chip, and for another vendor's device."""
    return used.extra if isinstance(used.extra, ChipUsage) else _NOTHING


class TemplateRule(FitRule):
    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._variants = {variant.name: chip.as_variant(variant.name) for variant in chip.variants}
        self._template_costs: dict[str, Usage] = {}
        for variant in (chip, *self._variants.values()):
            for template in (*variant.templates, *variant.other_templates, *variant.former_templates):
                self._template_costs.setdefault(template.name, _template_cost(variant, template))
        self._whole_chip = ChipUsage(ai_cores=chip.ai_cores, ai_cpus=chip.ai_cpus or 0, wholes=1)
        self.ring_size = chip.ring_size

    # One slice

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        if request.template is None:
            return _check_whole(device, used, request)
        template = self._template_on(device, request)
        if template is None:
            return DeviceFitFailure(Reason.CardNotSliceable)
        return self._check_template(device, used, self._template_costs[template])

    def _check_template(self, device: Device, used: Usage, cost: Usage) -> DeviceFitFailure | None:
        free_mib = max(0, device.memory_mib - used.memory_mib)
        if free_mib < cost.memory_mib:
            return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, cost.memory_mib)
        taken = chip_usage(used)
        needed = chip_usage(cost)
        free_ai_cores = self._ai_cores_of(device) - taken.ai_cores
        if free_ai_cores < needed.ai_cores:
            return DeviceFitFailure(Reason.CardInsufficientAiCore, max(0, free_ai_cores), needed.ai_cores)
        if device.ai_cpus:
            free_ai_cpus = device.ai_cpus - taken.ai_cpus
            if free_ai_cpus < needed.ai_cpus:
                return DeviceFitFailure(Reason.CardInsufficientAiCpu, max(0, free_ai_cpus), needed.ai_cpus)
        if self._chip.grouped:
            free_groups = self._free_groups(device, taken)
            new_groups = needed.groups + _half_groups_after(taken, needed) - taken.half_groups
            if free_groups < new_groups:
                return DeviceFitFailure(Reason.CardInsufficientGroup, free_groups, new_groups)
        if used.slots >= device.slots:
            return DeviceFitFailure(Reason.CardTimeSlicingExhausted, need=device.slots)
        return None

    def cut(self, device: Device, request: Request) -> Slice:
        if request.template is None:
            return Slice(device.id, device.kind, device.index, device.memory_mib, request.cores)
        template = self._template_on(device, request) or request.template
        if template == request.template:
            return Slice(device.id, device.kind, device.index, request.memory_on(device), request.cores, template)
        cost = self._template_costs[template]
        return Slice(device.id, device.kind, device.index, cost.memory_mib, cost.cores, template)

    def cost(self, piece: Slice) -> Usage:
        if piece.template is None:
            return Usage(slots=1, memory_mib=piece.memory_mib, cores=100, extra=self._whole_chip)
        return self._vnpu_cost(piece.template, piece.memory_mib)

    def least_memory_mib(self, request: Request) -> int:
        if request.template:
            return request.memory_mib or 0
        return 0  # A whole chip is charged whatever it has, which can be less than was asked for.

    def _template_on(self, device: Device, request: Request) -> str | None:
        """Return the template that the request would get on this chip, or None if the chip has none for it.

        A request is rounded before its node is known, so each variant gives its own template of that size.
        """
        if device.whole_only:
            return None
        if device.variant is None or not self._variants:
            return request.template
        variant = self._variants.get(device.variant)
        if variant is None:
            return None
        template = variant.covering(request.memory_on(device), request.cores)
        return template.name if template else None

    def _vnpu_cost(self, template: str, memory_mib: int) -> Usage:
        if template in self._template_costs:
            return self._template_costs[template]
        # Nothing is safe beside a template that the configuration no longer has.
        return Usage(slots=1, memory_mib=memory_mib, cores=100, extra=self._whole_chip._replace(vnpus=1))

    # Adding up

    def add(self, used: Usage, cost: Usage) -> Usage:
        taken = chip_usage(used)
        joining = chip_usage(cost)
        total = ChipUsage(
            taken.ai_cores + joining.ai_cores,
            taken.ai_cpus + joining.ai_cpus,
            taken.groups + joining.groups,
            taken.halves + joining.halves,
            _half_groups_after(taken, joining),
            taken.wholes + joining.wholes,
            taken.vnpus + joining.vnpus,
            taken.soft_slices + joining.soft_slices,
        )
        return Usage(used.slots + cost.slots, used.memory_mib + cost.memory_mib, used.cores + cost.cores, total)

    def subtract(self, used: Usage, cost: Usage) -> Usage:
        taken = chip_usage(used)
        leaving = chip_usage(cost)
        halves = taken.halves - leaving.halves
        half_groups = min(taken.half_groups, halves)
        rest = ChipUsage(
            taken.ai_cores - leaving.ai_cores,
            taken.ai_cpus - leaving.ai_cpus,
            taken.groups - leaving.groups,
            halves,
            half_groups,
            taken.wholes - leaving.wholes,
            taken.vnpus - leaving.vnpus,
            taken.soft_slices - leaving.soft_slices,
        )
        return Usage(used.slots - cost.slots, used.memory_mib - cost.memory_mib, used.cores - cost.cores, rest)

    def peak(self, first: Usage, second: Usage) -> Usage:
        peak = super().peak(first, second)
        return peak._replace(extra=ChipUsage(*peak.extra))

    def with_reported(self, device: Device, allocated: Usage) -> Usage:
        used = allocated
        for template in device.surplus:
            used = self.add(used, self._vnpu_cost(template, device.memory_mib))
        taken = chip_usage(used)
        reported_groups = min(device.scattered_groups, taken.halves)
        if reported_groups > taken.half_groups:
            return used._replace(extra=taken._replace(half_groups=reported_groups))
        return used

    # Packing

    def amounts(self, cost: Usage) -> Amounts:
        needed = chip_usage(cost)
        return (cost.slots, cost.memory_mib, needed.ai_cores, needed.ai_cpus, needed.groups)

    def free(self, device: Device, used: Usage) -> Amounts:
        taken = chip_usage(used)
        slots = device.slots - used.slots
        memory_mib = device.memory_mib - used.memory_mib
        ai_cores = self._ai_cores_of(device) - taken.ai_cores
        ai_cpus = device.ai_cpus - taken.ai_cpus if device.ai_cpus else 0
        groups = self._free_groups(device, taken) if self._chip.grouped else 0
        return zeros_if_exhausted((slots, memory_mib, ai_cores, ai_cpus, groups))

    def _ai_cores_of(self, device: Device) -> int:
        return device.ai_cores or self._chip.ai_cores

    def _free_groups(self, device: Device, taken: ChipUsage) -> int:
        all_groups = self._ai_cores_of(device) // _CORES_IN_A_GROUP
        return max(0, all_groups - taken.groups - taken.half_groups)

    # Several chips on one node

    def check_count(self, count: int) -> DeviceFitFailure | None:
        if self.ring_size is None or can_link(self.ring_size, count):
            return None
        return DeviceFitFailure(Reason.HccsCountNotAllowed, self.ring_size, count, explain_counts(self.ring_size))

    def module_size(self, request: Request) -> int:
        return 2 if self._chip.paired and not request.template else 1

    def neighbours_matter(self, devices: Sequence[Device]) -> bool:
        return any(device.duo_card is not None for device in devices)

    def barred_by_neighbours(
        self, devices: Sequence[Device], used: Sequence[Usage], request: Request
    ) -> dict[int, DeviceFitFailure]:
        """Bar the chips of Duo cards that are held the other way: a card's two are both sliced, or both whole."""
        barred_cards = set()
        for device, usage in zip(devices, used, strict=True):
            taken = chip_usage(usage)
            held_the_other_way = taken.wholes + taken.soft_slices if request.template else taken.vnpus
            if held_the_other_way and device.duo_card is not None:
                barred_cards.add(device.duo_card)
        conflict = DeviceFitFailure(Reason.CardModeConflict)
        return {position: conflict for position, device in enumerate(devices) if device.duo_card in barred_cards}


def _check_whole(device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
    free_mib = max(0, device.memory_mib - used.memory_mib)
    asked_mib = request.memory_on(device)
    if asked_mib > device.memory_mib * _SIZE_TOLERANCE:
        return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, asked_mib)
    if used.slots:
        return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, device.memory_mib)
    return None


def _template_cost(chip: Chip, template: Template) -> Usage:
    groups, halves = divmod(template.ai_cores, _CORES_IN_A_GROUP) if chip.grouped else (0, 0)
    extra = ChipUsage(ai_cores=template.ai_cores, ai_cpus=template.ai_cpus, groups=groups, halves=halves, vnpus=1)
    return Usage(slots=1, memory_mib=template.memory_mib, cores=chip.percent(template), extra=extra)


def _half_groups_after(taken: ChipUsage, joining: ChipUsage) -> int:
    """Return how many groups the one-core vNPUs occupy once more have joined. They fill shared groups first."""
    halves = taken.halves + joining.halves
    return max(taken.half_groups, (halves + 1) // 2)
