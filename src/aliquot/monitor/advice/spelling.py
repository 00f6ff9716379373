"""A request as its owner would write it."""

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.monitor.advice.runs import Dialect
from aliquot.podspec.pod_requests import spell_figure
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.nvidia.kinds import NVIDIA


class Size(Struct, frozen=True):
    """Memory and cores are per device."""

    devices: int
    memory_mib: int | None
    cores: int  # 0 for no cap
    template: str | None = None


def spell(size: Size, dialect: Dialect, chip: Chip | None, config: Config) -> str:
    if dialect == "pod":
        kind = config.kinds[chip.word if chip else NVIDIA]
        names = kind.resources.by_role()
        # A template follows from its memory.
        figures = {"count": size.devices, "memory": size.memory_mib or 0} | ({} if chip else {"cores": size.cores})
        limits = ", ".join(f"{names[role]}: {spell_figure(kind, role, value)}" for role, value in figures.items())
        return f"limits: {{{limits}}}"
    sizes = {"gpus": size.devices * (size.devices > 1), "memory": size.memory_mib, "cores": size.cores}
    if dialect == "command":
        return " ".join(f"--{name} {value}" for name, value in sizes.items() if value)
    if dialect == "task":
        return ", ".join(f"{'gpu_' * (name != 'gpus')}{name}={value}" for name, value in sizes.items() if value)
    return f"{size.memory_mib} MiB" + f" and {size.cores}%" * bool(size.cores) + " of each GPU"
