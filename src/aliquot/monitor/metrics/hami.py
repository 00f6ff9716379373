"""The families of HAMi's monitors, which cover NVIDIA GPUs and Ascend's soft slices."""

from collections import Counter
from collections.abc import Sequence

from aliquot.drivers.ascend.meter import MeteredNpu
from aliquot.drivers.ascend.readings import NpuReading
from aliquot.drivers.nvidia.readings import GpuReading
from aliquot.model.hami_metrics import ZONE, HamiFamily, device_type
from aliquot.model.holding import SHARED, Holding, Owner
from aliquot.model.shares import Shares, SliceUse
from aliquot.monitor.metrics.nvidia import gpus_in
from aliquot.monitor.metrics.text import Exposition, Family, Naming, label, labels
from aliquot.monitor.sample import Sample
from aliquot.monitor.sharers import compute_by_user, memory_by_user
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
_MIG = HamiFamily(
    "hami_mig_device_info",
    "1, with a container's MIG instance as labels.",
    (*_SLICE, "mig_uuid", "profile", "gpu_instance_id", "compute_instance_id"),
    "MigInfo",
    (*_OLD_SLICE, "", "", "instanceid"),
)


def write_hami(out: Exposition, sample: Sample, naming: Naming) -> None:
    writer = _Writer(out, naming)
    for reading, device in gpus_in(sample):
        writer.write_gpu(reading.gpu, device.shares)
    for device in sample.devices:
        if isinstance(device.reading, MeteredNpu):
            writer.write_npu(device.reading.npu, device.shares)


class _Writer:
    def __init__(self, out: Exposition, naming: Naming) -> None:
        self._out = out
        self._naming = naming
        self._zone = label(*ZONE)
        self._devices_so_far = Counter[Owner]()

    def write_gpu(self, gpu: GpuReading, shares: Shares) -> None:
        of_device = (self._naming.hostname or "", gpu.index, gpu.uuid, device_type(gpu.name, always=True))
        self._add(_MEMORY, of_device, gpu.fields.get(ids.FB_USED), factor=MIB)
        self._add(_BUSY, of_device, gpu.fields.get(ids.GPU_UTIL))
        self._add(_COPYING, of_device, gpu.fields.get(ids.MEM_COPY_UTIL))
        for use, holding in zip(shares.slices, shares.holdings, strict=True):
            if not use.owner.pod:
                continue
            place = (self._position(holding), gpu.uuid)
            self._write_slice(use, place)
            if identity := _mig_identity(gpu, use.part_id):
                for user in holding.users:
                    self._add(_MIG, (*_names(user), *place, *identity), 1)

    def write_npu(self, npu: NpuReading, shares: Shares) -> None:
        """Of a chip's holders, HAMi's monitor knows only those of soft slices."""
        chip_name = npu.name.partition("-Ascend")[0]
        of_device = (self._naming.hostname or "", npu.logic_id, npu.uuid, f"Ascend-{chip_name}")
        self._add(_MEMORY, of_device, npu.used_bytes)
        self._add(_BUSY, of_device, npu.number("utilization"))
        for use, holding in zip(shares.slices, shares.holdings, strict=True):
            if use.owner.pod and holding.is_soft:
                self._write_slice(use, (self._position(holding), npu.uuid))

    def _position(self, holding: Holding) -> int:
        position = self._devices_so_far[holding.owner] if holding.position is None else holding.position
        self._devices_so_far[holding.owner] += 1
        return position

    def _write_slice(self, use: SliceUse, place: tuple[int, str]) -> None:
        for user, memory in memory_by_user(use).items():
            if user.container != SHARED:
                self._add(_USED, (*_names(user), *place), memory)
                self._add(_USED_AGAIN, (*_names(user), *place), memory)
        self._add(_LIMIT, (*_names(use.owner), *place), use.memory_limit_bytes)
        for user, compute in compute_by_user(use).items():
            if user.container != SHARED:
                self._add(_SHARE, (*_names(user), *place), compute, factor=100)

    def _add(self, family: HamiFamily, label_values: Sequence[object], figure: object, factor: int = 1) -> None:
        if isinstance(figure, int | float):
            for name, its_labels in family.series(label_values, legacy=self._naming.hami == "legacy"):
                self._out.add(Family(name, family.help), labels(its_labels) + self._zone, figure * factor)


def _names(owner: Owner) -> tuple[str, str, str]:
    return owner.namespace, owner.pod, owner.container


def _mig_identity(gpu: GpuReading, instance_id: int | None) -> tuple[object, ...] | None:
    """Return the values of the labels that name a MIG instance, if it has just one compute instance, as ours do."""
    for instance in gpu.instances:
        if instance.id == instance_id and len(instance.uuids) == 1 and instance.compute_id is not None:
            return instance.uuids[0], instance.profile, instance.id, instance.compute_id
    return None
