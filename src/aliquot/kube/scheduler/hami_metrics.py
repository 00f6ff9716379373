"""The metrics that HAMi's scheduler serves, under its names and labels."""

from collections.abc import Callable, Iterator
from itertools import chain

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from aliquot.kube.scheduler.cache import SchedulerCache
from aliquot.model.device import Device
from aliquot.model.hami_metrics import ZONE, HamiFamily, HamiNames, device_type
from aliquot.model.usage import Usage
from aliquot.placement.fleet import charge
from aliquot.support.quantity import MIB
from aliquot.vendors.ascend.templates import chip_usage
from aliquot.vendors.nvidia.kinds import NVIDIA

Figure = tuple[HamiFamily, tuple[object, ...], float]  # a family, its labels' values, and the sample's value

_DEVICE = ("node", "device_uuid", "device_index", "device_type", "device_cores", "device_memory_limit")
_OLD_DEVICE = ("nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "devicememorylimit")
_POD = ("namespace", "node", "pod", "container_index", "device_uuid")
_OLD_POD = ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid")


def _by_device(
    name: str, help: str, old_name: str, *, label_count: int = 4, old_label_count: int | None = None
) -> HamiFamily:
    """Define a family that has the first few of a device's labels."""
    labels = _DEVICE[:label_count]
    old_labels = _OLD_DEVICE[: old_label_count or label_count]
    return HamiFamily(name, help, labels, old_name, old_labels)


_MEMORY = _by_device("hami_gpu_memory_limit_bytes", "Memory on offer.", "GPUDeviceMemoryLimit")
_CORES = _by_device("hami_gpu_core_limit_ratio", "Percent of a GPU, or AI cores, on offer.", "GPUDeviceCoreLimit")
_GRANTED = _by_device("hami_gpu_memory_allocated_bytes", "Memory granted.", "GPUDeviceMemoryAllocated", label_count=5)
_GRANTED_CORES = _by_device("hami_gpu_core_allocated_ratio", "Cores granted.", "GPUDeviceCoreAllocated")
_SHARERS = _by_device("hami_gpu_shared_count", "Containers that share the device.", "GPUDeviceSharedNum")
_OVERVIEW = _by_device("hami_node_gpu_overview", "Bytes granted.", "nodeGPUOverview", label_count=6)
_FULLNESS = _by_device(
    "hami_node_gpu_memory_allocated_ratio", "Memory granted, from 0 to 1.", "nodeGPUMemoryPercentage", old_label_count=3
)
_POD_MEMORY = HamiFamily("hami_vgpu_memory_allocated_bytes", "A pod's memory.", _POD, "vGPUMemoryAllocated", _OLD_POD)
_POD_CORES = HamiFamily("hami_vgpu_core_allocated_ratio", "A pod's cores.", _POD, "vGPUCoreAllocated", _OLD_POD)
_QUOTA_LIMIT = HamiFamily("hami_resource_quota_limit", "In MiB, or percent of a device.", ("namespace", "quota_name"))
_QUOTA_USED = HamiFamily(
    "hami_resource_quota_used",
    "In MiB, or percent of a device.",
    ("namespace", "quota_name", "limit"),
    "QuotaUsed",
    ("quotanamespace", "quotaName", "limit"),
)


class HamiMetrics(Collector):
    def __init__(self, leader_cache: Callable[[], SchedulerCache | None], names: HamiNames) -> None:
        """`leader_cache` returns None while this replica doesn't lead."""
        self._leader_cache = leader_cache
        self._legacy = names == "legacy"

    def collect(self) -> Iterator[GaugeMetricFamily]:
        cache = self._leader_cache()
        if cache is None:
            return
        families: dict[str, GaugeMetricFamily] = {}
        for family, values, figure in chain(_devices(cache), _pods(cache), _quotas(cache)):
            for name, labels in family.series(values, self._legacy):
                if name not in families:
                    families[name] = GaugeMetricFamily(name, family.help)
                families[name].add_sample(name, labels | dict([ZONE]), figure)
        yield from families.values()


def _devices(cache: SchedulerCache) -> Iterator[Figure]:
    for name, state in cache.fleet.nodes.items():
        for device, used in zip(state.node.devices, state.used, strict=True):
            model = _model(device)
            cores = device.ai_cores or device.cores
            values = (name, device.id, device.index, model, cores, device.memory_mib)
            yield _MEMORY, values, device.memory_mib * MIB
            yield _CORES, values, cores
            if not state.node.unknown_holders:
                yield _GRANTED, values, used.memory_mib * MIB
                yield _GRANTED_CORES, values, _cores(used)
                yield _SHARERS, values, used.slots
                yield _OVERVIEW, values, used.memory_mib * MIB
                yield _FULLNESS, values, used.memory_mib / device.memory_mib


def _pods(cache: SchedulerCache) -> Iterator[Figure]:
    """Yield what each bound pod holds. HAMi adds up its containers on each device, and calls the sum container 0."""
    container_index = 0
    for uid, allocation in cache.fleet.allocations.items():
        pod = cache.bound_pods.get(uid)
        if pod is None:
            continue
        for device_id, used in charge(allocation.grants, cache.fleet.rules).items():
            values = (pod.namespace, allocation.node, pod.name, container_index, device_id)
            yield _POD_MEMORY, values, used.memory_mib * MIB
            yield _POD_CORES, values, _cores(used)


def _quotas(cache: SchedulerCache) -> Iterator[Figure]:
    """Yield the quota with the least left of each resource, since HAMi's labels leave room for only one."""
    tightest: dict[tuple[str, str], tuple[int, int]] = {}  # by namespace and resource: the limit, and what is left
    for namespace, quota_limit, used in cache.quotas.every_limit():
        key = (namespace, quota_limit.resource)
        left = quota_limit.limit - used
        if key in tightest:
            _, least_left = tightest[key]
            if left > least_left:
                continue
        tightest[key] = (quota_limit.limit, left)
    for (namespace, resource), (limit, left) in tightest.items():
        yield _QUOTA_LIMIT, (namespace, resource), limit
        yield _QUOTA_USED, (namespace, resource, limit), limit - left


def _model(device: Device) -> str:
    return device_type(device.model) if device.kind == NVIDIA else device.kind


def _cores(used: Usage) -> int:
    """Return the cores granted, in the unit of the device's limit."""
    return chip_usage(used).ai_cores or used.cores
