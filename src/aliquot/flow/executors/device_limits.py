"""A task's accelerators as the limits of a container, under the names that their vendor gives."""

from aliquot.config.config import Config
from aliquot.flow.settings.resources import Resources
from aliquot.model.kind import Kind
from aliquot.support.errors import InputError, suggestion
from aliquot.vendors.ascend.kinds import ASCEND
from aliquot.vendors.base import Written
from aliquot.vendors.nvidia.kinds import NVIDIA


def device_limits(resources: Resources) -> dict[str, int]:
    """Raise InputError for a request that the webhook would refuse."""
    config = Config()
    if resources.npus:
        kind = _chip_kind(resources.npu_type, config)
        figures = {"count": resources.npus, "memory": resources.npu_memory_mib, "cores": resources.npu_cores}
    elif resources.gpus:
        kind = config.kinds[NVIDIA]
        figures = {"count": resources.gpus, "memory": resources.gpu_memory_mib, "cores": resources.gpu_cores}
        if not resources.gpu_memory_mib:  # as `aliquot run --cores` does
            figures["memory_percent"] = resources.gpu_cores
    else:
        return {}
    names = kind.resources.by_role()
    written = {role: Written(names[role], figure) for role, figure in figures.items() if figure}
    config.vendor_of(kind.name).round(kind, written, warnings=[])
    return dict(written.values())


def _chip_kind(npu_type: str | None, config: Config) -> Kind:
    kinds = config.kinds_of(ASCEND)
    if not npu_type:
        raise InputError('on Kubernetes each Ascend chip has its own name. Set npu_type, as in npu_type = "910B3".')
    for word, kind in kinds.items():
        if npu_type.lower() in (word.lower(), word.lower().removeprefix("ascend")):
            return kind
    short_names = [word.removeprefix("Ascend") for word in kinds]
    hint = suggestion(npu_type, [*short_names, *kinds])
    raise InputError(f"npu_type: there is no chip {npu_type[:40]}.{hint} There are {', '.join(short_names)}.")
