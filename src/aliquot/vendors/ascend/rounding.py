"""Turns the figures that a container wrote for an Ascend chip into a template, soft slices or whole chips."""

from collections.abc import Mapping

from aliquot.model.request import Mode, Request
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.annotations import NPU_MODE
from aliquot.vendors.ascend.catalog import Chip, Template
from aliquot.vendors.ascend.kinds import ChipKind
from aliquot.vendors.base import Rounded, Written


def round_npu(kind: ChipKind, written: Mapping[str, Written], mode: Mode | None, warnings: list[str]) -> Rounded:
    """`mode` is what the pod's annotation asks for, if it has one."""
    count = written.get("count")
    if count is None:
        count = Written(kind.resources.count, 1)
        warnings.append(f"{count.name} is missing, so one chip is assumed.")
    memory = written.get("memory")
    cores = written.get("cores")
    _check_sizes(kind.chip, memory, cores)
    is_soft_by_default = mode is None and kind.soft_by_default
    if mode == "soft" or (is_soft_by_default and _asks_for_part(kind.chip, memory, cores)):
        return _soft_slices(kind, count, memory, cores, warnings)

    template = None if is_soft_by_default else _template_for(kind.chip, memory, cores, warnings)
    if template is None:
        return _whole_chips(kind, count, memory, cores, warnings)

    if count.value != 1:
        size_name = written["memory" if memory else "cores"].name
        raise InputError(
            f"{size_name} needs {count.name}: 1, not {count.value}. Ask for one chip, or drop the "
            f"{'memory' if memory else 'core'} limit to get {count.value} whole ones."
        )
    percent = kind.chip.percent(template)
    figures = {"count": 1, "memory": template.memory_mib}
    if cores:
        figures["cores"] = percent
    request = Request(kind.name, count=1, memory_mib=template.memory_mib, cores=percent, template=template.name)
    return Rounded(request, figures)


def _soft_slices(
    kind: ChipKind, count: Written, memory: Written | None, cores: Written | None, warnings: list[str]
) -> Rounded:
    """As in HAMi, memory that is left out or 0 means all of it, and compute that is left out means no cap."""
    chip = kind.chip
    if not chip.has_soft_mode:
        raise InputError(f"an {chip.word} has no soft mode. Remove the annotation {NPU_MODE} to get whole chips.")
    figures = {"count": count.value}
    if cores:
        figures["cores"] = cores.value
    if memory and memory.value:
        figures["memory"] = min(memory.value, chip.allocatable_mib)
    if memory and memory.value > chip.allocatable_mib:
        warnings.append(f"it gets {chip.allocatable_mib} MiB, which is all that is usable of {chip.capacity_mib}.")
    request = Request(
        kind.name, count=count.value, memory_mib=figures.get("memory"), cores=figures.get("cores", 0), mode="soft"
    )
    return Rounded(request, figures)


def _asks_for_part(chip: Chip, memory: Written | None, cores: Written | None) -> bool:
    if memory and 0 < memory.value < chip.allocatable_mib:
        return True
    return cores is not None and 0 < cores.value < 100


def _check_sizes(chip: Chip, memory: Written | None, cores: Written | None) -> None:
    if memory and memory.value > chip.capacity_mib:
        raise InputError(
            f"{memory.name} asks for {memory.value} MiB, and one {chip.word} has {chip.capacity_mib}. "
            "Ask for less, or drop the memory limit and ask for several whole chips."
        )
    if cores and cores.value > 100:
        raise InputError(f"{cores.name} is {cores.value}. Write a percentage from 0 to 100.")


def _template_for(chip: Chip, memory: Written | None, cores: Written | None, warnings: list[str]) -> Template | None:
    """Return the smallest that is large enough. None means whole chips."""
    least_percent = cores.value if cores else 0
    if memory is None and not least_percent:
        return None
    least_mib = memory.value if memory else 0
    if meant := chip.formerly_sized(least_mib):
        warnings.append(f"{least_mib} MiB is HAMi's size for {meant.name}, which really has {meant.memory_mib}.")
        least_mib = meant.memory_mib
    return chip.covering(least_mib, least_percent)


def _whole_chips(
    kind: ChipKind, count: Written, memory: Written | None, cores: Written | None, warnings: list[str]
) -> Rounded:
    chip = kind.chip
    chips = count.value
    if chip.paired and chips == 1:
        warnings.append(f"whole {chip.word} chips come in pairs, so it gets 2.")
        chips = 2
    elif chip.paired and chips % 2:
        raise InputError(f"{count.name} is {chips}, but whole {chip.word} chips come in pairs. Ask for {chips + 1}.")

    figures = {"count": chips}
    if cores:
        figures["cores"] = 100
    if memory and memory.value > chip.allocatable_mib:
        warnings.append(f"it gets the whole chip, of whose {chip.capacity_mib} MiB {chip.allocatable_mib} are usable.")
    if memory and chip.sizes_vary:
        # Asking for the catalog's size would rule out every chip but the largest.
        figures["memory"] = min(memory.value, chip.allocatable_mib)
    elif memory:
        figures["memory"] = chip.allocatable_mib
    return Rounded(Request(kind.name, count=chips, memory_mib=figures.get("memory")), figures)
