"""The families of HAMi's scheduler."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.model.device import Device
from aliquot.model.hami_metrics import ZONE, HamiFamily, HamiNames, device_type
from aliquot.model.usage import Usage
from aliquot.placement.fleet import charge
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia.kinds import NVIDIA

Figure = tuple[HamiFamily, tuple[object, ...], float]

_DEVICE = ("node", "device_uuid", "device_index", "device_type", "device_cores", "device_memory_limit")
_OLD_DEVICE = ("nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "devicememorylimit")
_POD = ("namespace", "node", "pod", "container_index", "device_uuid")
_OLD_POD = ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid")


def _by_device(name: str, help: str, old_name: str, labels: int = 4, old_labels: int | None = None) -> HamiFamily:
    return HamiFamily(name, help, _DEVICE[:labels], old_name, _OLD_DEVICE[: old_labels or labels])


_MEMORY = _by_device("hami_gpu_memory_limit_bytes", "Memory on offer.", "GPUDeviceMemoryLimit")
_CORES = _by_device("hami_gpu_core_limit_ratio", "Percent of a GPU, or AI cores, on offer.", "GPUDeviceCoreLimit")
_GRANTED = _by_device("hami_gpu_memory_allocated_bytes", "Memory granted.", "GPUDeviceMemoryAllocated", 5)
_GRANTED_CORES = _by_device("hami_gpu_core_allocated_ratio", "Cores granted.", "GPUDeviceCoreAllocated")
_SHARERS = _by_device("hami_gpu_shared_count", "Containers that share the device.", "GPUDeviceSharedNum")
_OVERVIEW = _by_device("hami_node_gpu_overview", "Bytes granted.", "nodeGPUOverview", 6)
_FULLNESS = _by_device(
    "hami_node_gpu_memory_allocated_ratio", "Memory granted, from 0 to 1.", "nodeGPUMemoryPercentage", old_labels=3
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
    def __init__(self, bookings: Callable[[], SchedulingCycle | None], names: HamiNames) -> None:
        self._bookings = bookings  # only the leader has any
        self._legacy = names == "legacy"

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (bookings := self._bookings()) is None:
            return
        families: dict[str, GaugeMetricFamily] = {}
        for family, values, figure in (*_devices(bookings), *_pods(bookings), *_quotas(bookings)):
            for name, labels in family.series(values, self._legacy):
                if name not in families:
                    families[name] = GaugeMetricFamily(name, family.help)
                families[name].add_sample(name, labels | dict([ZONE]), figure)
        yield from families.values()


def _devices(bookings: SchedulingCycle) -> Iterator[Figure]:
    for name, state in bookings.fleet.nodes.items():
        for device, used in zip(state.node.devices, state.used, strict=True):
            model, cores = _model(device), device.ai_cores or device.cores
            values = (name, device.id, device.index, model, cores, device.memory_mib)
            yield _MEMORY, values, device.memory_mib * MIB
            yield _CORES, values, cores
            if not state.node.unknown_holders:
                yield _GRANTED, values, used.memory_mib * MIB
                yield _GRANTED_CORES, values, _cores(used)
                yield _SHARERS, values, used.slots
                yield _OVERVIEW, values, used.memory_mib * MIB
                yield _FULLNESS, values, used.memory_mib / device.memory_mib


def _pods(bookings: SchedulingCycle) -> Iterator[Figure]:
    """HAMi adds up a pod's containers on each device, and calls the sum container 0."""
    for uid, holding in bookings.fleet.allocations.items():
        if pod := bookings.residents.get(uid):
            for id, used in charge(holding.grants, bookings.fleet.rules).items():
                values = (pod.namespace, holding.node, pod.name, 0, id)
                yield _POD_MEMORY, values, used.memory_mib * MIB
                yield _POD_CORES, values, _cores(used)


def _quotas(bookings: SchedulingCycle) -> Iterator[Figure]:
    """HAMi's labels leave room for one quota on a resource, so it is the one with the least left."""
    most_left_first = sorted(bookings.quotas.every_limit(), key=lambda each: each[2] - each[1].limit)
    tightest = {(namespace, cap.resource): (cap.limit, used) for namespace, cap, used in most_left_first}
    for key, (limit, used) in tightest.items():
        yield _QUOTA_LIMIT, key, limit
        yield _QUOTA_USED, (*key, limit), used


def _model(device: Device) -> str:
    return device_type(device.model) if device.kind == NVIDIA else device.kind


def _cores(used: Usage) -> int:
    """In the unit of the device's limit."""
    return used.ai_cores or used.cores
