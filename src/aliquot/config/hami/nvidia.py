"""What the sections `nvidia` and `nodeconfig` change."""

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.config.hami.schema import ConfigFile
from aliquot.model.grant import CorePolicy
from aliquot.model.kind import Offer, Resources
from aliquot.support.errors import InputError
from aliquot.vendors.nvidia.kinds import GPU_RESOURCES, NVIDIA, GpuKind

_CORE_POLICIES: dict[str, CorePolicy] = {"": "hard", "default": "burst", "force": "hard", "disable": "off"}


def with_gpus(config: Config, file: ConfigFile) -> Config:
    section = file.nvidia
    if section is None:
        return config
    resources = Resources(
        count=section.resource_count_name or GPU_RESOURCES.count,
        memory=section.resource_memory_name or GPU_RESOURCES.memory,
        cores=section.resource_core_name or GPU_RESOURCES.cores,
        memory_percent=section.resource_memory_percentage_name or GPU_RESOURCES.memory_percent,
        priority=section.resource_priority_name or GPU_RESOURCES.priority,
    )
    kind = GpuKind(
        resources=resources,
        memory_factor=section.memory_factor or 1,
        runtime_class=section.runtime_class_name or None,
        default_count=section.default_gpus,
        default_memory_mib=section.default_memory,
        default_cores=section.default_cores,
    )
    offer = Offer(
        gpu_slots=section.device_split_count,
        memory_scaling=section.device_memory_scaling,
        core_scaling=section.device_core_scaling,
        unified_memory_mib=section.pre_configured_device_memory or None,
    )
    core_policy = "off" if section.disable_core_limit else _CORE_POLICIES[section.gpu_core_policy]
    return replace(config, kinds=config.kinds | {NVIDIA: kind}, core_policy=core_policy, offer=offer)


def with_gpu_nodes(config: Config, file: ConfigFile) -> Config:
    offers = dict(config.node_offers)
    for node in file.nodeconfig:
        if node.operating_mode not in ("", "hami-core") or node.mig_strategy not in ("", "none"):
            raise InputError(
                f"nodeconfig: {node.name}: MIG and MPS are not supported. "
                "Set operatingmode to hami-core and migstrategy to none."
            )
        offer = offers.get(node.name, config.offer)
        offers[node.name] = replace(
            offer,
            gpu_slots=node.device_split_count or offer.gpu_slots,
            memory_scaling=node.device_memory_scaling or offer.memory_scaling,
            core_scaling=node.device_core_scaling or offer.core_scaling,
            unified_memory_mib=node.pre_configured_device_memory or offer.unified_memory_mib,
            hidden_ids=offer.hidden_ids.union(node.filter_devices.uuid),
            hidden_gpu_indices=frozenset(node.filter_devices.index),
        )
    return replace(config, node_offers=offers)
