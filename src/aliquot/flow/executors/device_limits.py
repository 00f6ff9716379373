"""A task's accelerators as the limits of a container, under the names that their vendor gives."""

from typing import Any

from aliquot.config.config import Config
from aliquot.flow.settings.resources import Resources
from aliquot.model.kind import Kind
from aliquot.support.errors import InputError, suggestion
from aliquot.vendors.base import Vendor, Written
from aliquot.vendors.registry import all_vendors


def device_limits(resources: Resources) -> dict[str, int]:
    """Raise InputError for a request that the webhook would refuse."""
    config = Config()
    if resources.npus:
        kind = _chip_kind(resources.npu_type, config)
        figures = {"count": resources.npus, "memory": resources.npu_memory_mib, "cores": resources.npu_cores}
    elif resources.gpus:
        kind = next(iter(config.kinds_of(_vendor_of("GPU").name).values()))
        figures = {"count": resources.gpus, "memory": resources.gpu_memory_mib, "cores": resources.gpu_cores}
        if not resources.gpu_memory_mib:  # as `aliquot run --cores` does
            figures["memory_percent"] = resources.gpu_cores
    else:
        return {}
    names = kind.resources.by_role()
    written = {role: Written(names[role], figure) for role, figure in figures.items() if figure}
    vendor = config.vendor_of(kind.name)
    if mode := vendor.asked_mode(_pod_annotations(resources)):
        vendor.round_in_mode(kind, written, mode, warnings=[])
    else:
        vendor.round(kind, written, warnings=[])
    return dict(written.values())


def _pod_annotations(resources: Resources) -> dict[str, str]:
    """Return those that the profile gives the task's pod. The API server refuses any of a wrong shape."""
    metadata = resources.pod.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if not isinstance(annotations, dict):
        return {}
    return {key: str(value) for key, value in annotations.items()}


def _vendor_of(noun: str) -> Vendor[Any]:
    return next(vendor for vendor in all_vendors() if vendor.noun == noun)


def _chip_kind(npu_type: str | None, config: Config) -> Kind:
    vendor = _vendor_of("NPU")
    kinds = config.kinds_of(vendor.name)
    if not npu_type:
        raise InputError(f'on Kubernetes each {vendor.title} has its own name. Set npu_type, as in npu_type = "910B3".')
    for word, kind in kinds.items():
        if npu_type.lower() in (word.lower(), word.lower().removeprefix(vendor.brand.lower())):
            return kind
    short_names = [word.removeprefix(vendor.brand) for word in kinds]
    hint = suggestion(npu_type, [*short_names, *kinds])
    raise InputError(f"npu_type: there is no chip {npu_type[:40]}.{hint} There are {', '.join(short_names)}.")
