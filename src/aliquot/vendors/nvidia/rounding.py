"""Turns the figures that a container wrote for GPUs into the request that will be served, under HAMi's rules."""

from collections.abc import Mapping

from aliquot.model.request import Request
from aliquot.support.errors import InputError
from aliquot.vendors.base import Rounded, Written
from aliquot.vendors.nvidia.kinds import GpuKind


def round_gpu(kind: GpuKind, written: Mapping[str, Written], warnings: list[str]) -> Rounded:
    names = kind.resources
    figures = {role: figure.value for role, figure in written.items()}
    if "count" not in figures:
        figures["count"] = _implied_count(kind, written)

    memory_mib = figures.get("memory")
    percent = figures.get("memory_percent")
    if percent is not None and percent > 100:
        raise InputError(f"{names.memory_percent} is {percent}. Write a percentage from 0 to 100.")
    if memory_mib and percent:
        warnings.append(f"{names.memory} wins over {names.memory_percent}.")

    # HAMi's exclusive rule: asking for no less than all the memory asks for all the cores.
    wants_all_memory = percent == 100 or (percent is None and memory_mib is None)
    if "cores" not in figures and wants_all_memory:
        figures["cores"] = 100
    if figures.get("cores", 0) > 100:
        warnings.append(f"{names.cores} is a percentage of each GPU, so {figures['cores']} counts as 100.")
        figures["cores"] = 100

    if "priority" in figures:
        _check_priority(written["priority"].value, kind, warnings)

    if not memory_mib and not percent:
        memory_mib = kind.default_memory_mib
    request = Request(
        kind.name,
        count=figures["count"],
        memory_mib=memory_mib or None,
        memory_percent=percent or 100,
        cores=figures.get("cores", kind.default_cores),
    )
    return Rounded(request, figures)


def _implied_count(kind: GpuKind, written: Mapping[str, Written]) -> int:
    if not kind.default_count or written.keys() == {"priority"}:
        first = next(iter(written.values()))
        raise InputError(f"{first.name} needs {kind.resources.count}. Say how many GPUs.")
    return kind.default_count


def _check_priority(priority: int, kind: GpuKind, warnings: list[str]) -> None:
    name = kind.resources.priority
    if priority > 1:
        raise InputError(f"{name} is {priority}. Write 0 (high) or 1.")
    if priority == 0:
        warnings.append(f"{name} only sets CUDA_TASK_PRIORITY. Neighbours on the GPU are not paused.")
