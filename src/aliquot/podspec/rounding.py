"""Turns the numbers that a container wrote for one kind of device into the request that will be served."""

from typing import NamedTuple

from aliquot.config.config import Config, Kind
from aliquot.model.request import Request
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.rings import can_link, explain_counts


class Written(NamedTuple):
    """A figure, memory being in MiB, and the resource name that it was written under."""

    name: str
    value: int


class Rounded(NamedTuple):
    request: Request
    figures: dict[str, int]  # by role: what the pod should say, so that reading it again gives the same request


def round_request(config: Config, kind: Kind, written: dict[str, Written], warnings: list[str]) -> Rounded | None:
    """None when the container asks for no device of this kind."""
    count = written.get("count")
    if count and count.value == 0:
        if sized := next((other for role, other in written.items() if other.value and role != "priority"), None):
            raise InputError(f"{sized.name} is set, but {count.name} is 0. Ask for a device, or drop {sized.name}.")
        return None
    if kind.chip:
        return _round_npu(kind, kind.chip, written, warnings)
    return _round_gpu(config, kind, written, warnings)


def check_rings(kind: Kind, request: Request) -> None:
    """Raises InputError for a number of chips that no server's rings can link."""
    ring_size = kind.chip.ring_size if kind.chip else None
    if ring_size and not can_link(ring_size, request.count):
        raise InputError(
            f"{kind.resources.count} is {request.count}, but {explain_counts(ring_size)}. Ask for one of those."
        )


def _round_gpu(config: Config, kind: Kind, written: dict[str, Written], warnings: list[str]) -> Rounded:
    names = kind.resources
    figures = {role: figure.value for role, figure in written.items()}
    if "count" not in figures:
        if not config.default_gpus or figures.keys() == {"priority"}:
            raise InputError(f"{next(iter(written.values())).name} needs {names.count}. Say how many GPUs.")
        figures["count"] = config.default_gpus

    memory_mib, percent = figures.get("memory"), figures.get("memory_percent")
    if percent is not None and percent > 100:
        raise InputError(f"{names.memory_percent} is {percent}. Write a percentage from 0 to 100.")
    if memory_mib and percent:
        warnings.append(f"{names.memory} wins over {names.memory_percent}.")

    # HAMi's exclusive rule: asking for no less than all the memory asks for all the cores.
    if "cores" not in figures and (percent == 100 or (percent is None and memory_mib is None)):
        figures["cores"] = 100
    if figures.get("cores", 0) > 100:
        warnings.append(f"{names.cores} is a percentage of each GPU, so {figures['cores']} counts as 100.")
        figures["cores"] = 100

    if figures.get("priority", 1) > 1:
        raise InputError(f"{names.priority} is {figures['priority']}. Write 0 (high) or 1.")
    if figures.get("priority") == 0:
        warnings.append(f"{names.priority} only sets CUDA_TASK_PRIORITY. Neighbours on the GPU are not paused.")

    request = Request(
        kind.name,
        figures["count"],
        memory_mib=memory_mib or (None if percent else config.default_memory_mib or None),
        memory_percent=percent or 100,
        cores=figures.get("cores", config.default_cores),
    )
    return Rounded(request, figures)


def _round_npu(kind: Kind, chip: Chip, written: dict[str, Written], warnings: list[str]) -> Rounded:
    memory, cores = written.get("memory"), written.get("cores")
    count = written.get("count") or Written(kind.resources.count, 1)
    if "count" not in written:
        warnings.append(f"{count.name} is missing, so one chip is assumed.")
    if memory and memory.value > chip.capacity_mib:
        raise InputError(
            f"{memory.name} asks for {memory.value} MiB, and one {chip.word} has {chip.capacity_mib}. "
            "Ask for less, or drop the memory limit and ask for several whole chips."
        )
    if cores and cores.value > 100:
        raise InputError(f"{cores.name} is {cores.value}. Write a percentage from 0 to 100.")

    sized = memory or (cores if cores and cores.value else None)
    least_mib = memory.value if memory else 0
    if meant := chip.formerly_sized(least_mib):
        warnings.append(f"{least_mib} MiB is HAMi's size for {meant.name}, which really has {meant.memory_mib}.")
        least_mib = meant.memory_mib
    template = chip.covering(least_mib, cores.value if cores else 0) if sized else None
    if sized and template:
        if count.value != 1:
            raise InputError(
                f"{sized.name} needs {count.name}: 1, not {count.value}. Ask for one chip, or drop the "
                f"{'memory' if memory else 'core'} limit to get {count.value} whole ones."
            )
        percent = chip.percent(template)
        request = Request(kind.name, 1, template.memory_mib, cores=percent, template=template.name)
        return Rounded(request, {"count": 1, "memory": template.memory_mib} | ({"cores": percent} if cores else {}))

    chips = count.value
    if chip.paired and chips == 1:
        warnings.append(f"whole {chip.word} chips come in pairs, so it gets 2.")
        chips = 2
    elif chip.paired and chips % 2:
        raise InputError(f"{count.name} is {chips}, but whole {chip.word} chips come in pairs. Ask for {chips + 1}.")
    figures = {"count": chips} | ({"cores": 100} if cores else {})
    if memory and memory.value > chip.allocatable_mib:
        warnings.append(f"it gets the whole chip, of whose {chip.capacity_mib} MiB {chip.allocatable_mib} are usable.")
    if memory:
        # Where sizes vary, asking for the catalog's would rule out every chip but the largest.
        figures["memory"] = min(memory.value, chip.allocatable_mib) if chip.sizes_vary else chip.allocatable_mib
    return Rounded(Request(kind.name, chips, figures.get("memory")), figures)
