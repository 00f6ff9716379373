"""A request as its owner would write it."""

from msgspec import Struct

from aliquot.model.kind import Kind
from aliquot.monitor.advice.runs import Dialect
from aliquot.podspec.pod_requests import spell_figure


class Size(Struct, frozen=True):
    """Memory and cores are per device."""

    devices: int
    memory_mib: int | None
    cores: int  # 0 for no cap
    template: str | None = None


def spell(size: Size, dialect: Dialect, kind: Kind) -> str:
    if dialect == "pod":
        return _limits(size, kind)
    if dialect == "claim":
        return _parameters(size)
    count = size.devices if size.devices > 1 else None  # One is the default.
    if dialect == "command":
        # With no cap it still names --cores, so that it takes the place of the one in the user's command.
        flags = {"--gpus": count, "--memory": size.memory_mib, "--cores": size.cores}
        return " ".join(f"{flag} {value}" for flag, value in flags.items() if value is not None)
    if dialect == "task":
        arguments = {"gpus": count, "gpu_memory": size.memory_mib, "gpu_cores": size.cores}
        return ", ".join(f"{name}={value}" for name, value in arguments.items() if value)
    if size.cores:
        return f"{size.memory_mib} MiB and {size.cores}% of each GPU"
    return f"{size.memory_mib} MiB of each GPU"


def _parameters(size: Size) -> str:
    cores = "" if size.template else f", cores: {size.cores}"  # A template follows from its memory.
    return f"parameters: {{apiVersion: aliquot.io/v1, kind: Slice, memory: {size.memory_mib}Mi{cores}}}"


def _limits(size: Size, kind: Kind) -> str:
    figures = {"count": size.devices, "memory": size.memory_mib or 0}
    if size.template is None:  # A template follows from its memory.
        figures["cores"] = size.cores
    names = kind.resources.by_role()
    limits = ", ".join(f"{names[role]}: {spell_figure(kind, role, value)}" for role, value in figures.items())
    return f"limits: {{{limits}}}"
