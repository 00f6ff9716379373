"""The families of HAMi's node monitor, which covers NVIDIA GPUs."""

from collections import Counter
from collections.abc import Sequence

from aliquot.model.hami_metrics import ZONE, HamiFamily, device_type
from aliquot.model.holding import Owner
from aliquot.monitor.metrics.nvidia import gpus_in
from aliquot.monitor.metrics.text import Exposition, Family, Naming, label, labels
from aliquot.monitor.sample import Sample
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia import fields as ids

_DEVICE = ("node", "device_index", "device_uuid", "device_type")
_DEVICE_WITHOUT_NODE = ("", "device_index", "device_uuid", "device_type")
_OLD_DEVICE = ("nodeid", "deviceidx", "deviceuuid", "devicetype")
_SLICE = ("namespace", "pod", "container", "vdevice_index", "device_uuid")
_OLD_SLICE = ("podnamespace", "podname", "ctrname", "vdeviceid", "deviceuuid")

_MEMORY = HamiFamily("hami_host_gpu_memory_used_bytes", "Memory in use.", _DEVICE, "HostGPUMemoryUsage", _OLD_DEVICE)
_BUSY = HamiFamily("hami_host_gpu_utilization_ratio", "Percent busy.", _DEVICE, "HostCoreUtilization", _OLD_DEVICE)
_COPYING = HamiFamily(
    "hami_host_gpu_memory_controller_utilization_ratio", "Percent of time that memory was busy.", _DEVICE_WITHOUT_NODE
)
_USED = HamiFamily(
    "hami_vgpu_memory_used_bytes", "A container's memory.", _SLICE, "vGPU_device_memory_usage_in_bytes", _OLD_SLICE
)
_USED_AGAIN = HamiFamily("hami_container_device_memory_bytes", "A container's memory.", _SLICE)
_LIMIT = HamiFamily(
    "hami_vgpu_memory_limit_bytes", "A container's limit.", _SLICE, "vGPU_device_memory_limit_in_bytes", _OLD_SLICE
)
_SHARE = HamiFamily(
    "hami_container_device_utilization_ratio",
    "A container's use, in percent of the GPU.",
    _SLICE,
    "Device_utilization_desc_of_container",
    _OLD_SLICE,
)


def write_hami(out: Exposition, sample: Sample, naming: Naming) -> None:
    zone = label(*ZONE)

    def add(family: HamiFamily, label_values: Sequence[object], figure: object, factor: int = 1) -> None:
        if isinstance(figure, int | float):
            for name, its_labels in family.series(label_values, legacy=naming.hami == "legacy"):
                out.add(Family(name, family.help), labels(its_labels) + zone, figure * factor)

    devices_so_far = Counter[Owner]()
    for reading, device in gpus_in(sample):
        gpu = reading.gpu
        of_device = (naming.hostname or "", gpu.index, gpu.uuid, device_type(gpu.name, always=True))
        add(_MEMORY, of_device, gpu.fields.get(ids.FB_USED), factor=MIB)
        add(_BUSY, of_device, gpu.fields.get(ids.GPU_UTIL))
        add(_COPYING, of_device, gpu.fields.get(ids.MEM_COPY_UTIL))
        for use, holding in zip(device.shares.slices, device.shares.holdings, strict=True):
            owner = use.owner
            if not owner.pod:
                continue
            position = devices_so_far[owner] if holding.position is None else holding.position
            devices_so_far[owner] += 1
            of_slice = (owner.namespace, owner.pod, owner.container, position, gpu.uuid)
            add(_USED, of_slice, use.memory_used_bytes)
            add(_USED_AGAIN, of_slice, use.memory_used_bytes)
            add(_LIMIT, of_slice, use.memory_limit_bytes)
            add(_SHARE, of_slice, use.compute_used_ratio, factor=100)
