"""Ascend chips: whole, or cut into the hardware's templates."""

from collections.abc import Sequence

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import IDLE, Usage
from aliquot.vendors.ascend.catalog import Chip, Template

# Chips of one model report sizes a few MiB apart, and a request for the catalog's figure means any of them.
_SIZE_TOLERANCE = 1.01


class TemplateRule:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._variants = {variant.name: chip.as_variant(variant.name) for variant in chip.variants}
        self._costs: dict[str, Usage] = {}
        for own in (chip, *self._variants.values()):
            for template in (*own.templates, *own.other_templates, *own.former_templates):
                self._costs.setdefault(template.name, _template_cost(own, template))
        self.module_size = 2 if chip.paired else 1
        self.ring_size = chip.ring_size

    def _whole_cost(self, memory_mib: int) -> Usage:
        return Usage(1, memory_mib, 100, self._chip.ai_cores, self._chip.ai_cpus or 0, wholes=1)

    def _named_cost(self, template: str, memory_mib: int) -> Usage:
        # Nothing is safe beside a template that the configuration no longer has.
        return self._costs.get(template) or self._whole_cost(memory_mib)._replace(vnpus=1)

    def _template_on(self, device: Device, request: Request) -> str | None:
        """A request is rounded before its node is known, so each variant gives its own template of that size."""
        if device.whole_only:
            return None
        if device.variant is None or not self._variants:
            return request.template
        own = self._variants.get(device.variant)
        template = own.covering(request.memory_on(device), request.cores) if own else None
        return template.name if template else None

    def cut(self, device: Device, request: Request) -> Slice:
        if request.template is None:
            return Slice(device.id, device.kind, device.index, device.memory_mib, request.cores)
        template = self._template_on(device, request) or request.template
        if template == request.template:
            return Slice(device.id, device.kind, device.index, request.memory_on(device), request.cores, template)
        cost = self._costs[template]
        return Slice(device.id, device.kind, device.index, cost.memory_mib, cost.cores, template)

    def cost(self, piece: Slice) -> Usage:
        if piece.template is None:
            return self._whole_cost(piece.memory_mib)
        return self._named_cost(piece.template, piece.memory_mib)

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        free_mib = max(0, device.memory_mib - used.memory_mib)
        if request.template is None:
            if request.memory_on(device) > device.memory_mib * _SIZE_TOLERANCE:
                return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, request.memory_on(device))
            return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, device.memory_mib) if used.slots else None

        template = self._template_on(device, request)
        if template is None:
            return DeviceFitFailure(Reason.CardNotSliceable)
        cost = self._costs[template]
        ai_cores = device.ai_cores or self._chip.ai_cores
        if free_mib < cost.memory_mib:
            return DeviceFitFailure(Reason.CardInsufficientMemory, free_mib, cost.memory_mib)
        if ai_cores - used.ai_cores < cost.ai_cores:
            return DeviceFitFailure(Reason.CardInsufficientAiCore, max(0, ai_cores - used.ai_cores), cost.ai_cores)
        if device.ai_cpus and device.ai_cpus - used.ai_cpus < cost.ai_cpus:
            return DeviceFitFailure(Reason.CardInsufficientAiCpu, max(0, device.ai_cpus - used.ai_cpus), cost.ai_cpus)
        if self._chip.grouped:
            free_groups = ai_cores // 2 - used.groups - used.half_groups
            new_groups = cost.groups + used.plus(cost).half_groups - used.half_groups
            if new_groups > max(0, free_groups):
                return DeviceFitFailure(Reason.CardInsufficientGroup, max(0, free_groups), new_groups)
        if used.slots >= device.slots:
            return DeviceFitFailure(Reason.CardTimeSlicingExhausted, need=device.slots)
        return None

    def free(self, device: Device, used: Usage) -> Usage:
        ai_cores = device.ai_cores or self._chip.ai_cores
        free = Usage(
            slots=device.slots - used.slots,
            memory_mib=device.memory_mib - used.memory_mib,
            ai_cores=ai_cores - used.ai_cores,
            ai_cpus=device.ai_cpus - used.ai_cpus if device.ai_cpus else 0,
            groups=max(0, ai_cores // 2 - used.groups - used.half_groups) * self._chip.grouped,
        )
        return free if free.slots > 0 and min(free) >= 0 else IDLE

    def with_reported(self, device: Device, held: Usage) -> Usage:
        for template in device.surplus:
            held = held.plus(self._named_cost(template, device.memory_mib))
        return held._replace(half_groups=max(held.half_groups, min(device.scattered_groups, held.halves)))


def _template_cost(chip: Chip, template: Template) -> Usage:
    groups, halves = divmod(template.ai_cores, 2) if chip.grouped else (0, 0)
    cores = chip.percent(template)
    return Usage(1, template.memory_mib, cores, template.ai_cores, template.ai_cpus, groups, halves, vnpus=1)


def cards_in_other_mode(devices: Sequence[Device], used: Sequence[Usage], request: Request) -> set[int]:
    """The Duo cards that are held whole if the request is for a slice, or that are sliced if it is for whole chips."""
    cards = set()
    for device, usage in zip(devices, used, strict=True):
        conflicts = usage.wholes if request.template else usage.vnpus
        if conflicts and device.duo_card is not None:
            cards.add(device.duo_card)
    return cards
