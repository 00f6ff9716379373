"""One cycle's readings with their owners: what both the metrics and the page are made from."""

from typing import NamedTuple

from aliquot.model.readings import Fields, GpuReading, InstanceReading, NpuReading
from aliquot.monitor.attribution import Shares, Unit, divide, total
from aliquot.monitor.collector import Readings
from aliquot.monitor.counters import Counters
from aliquot.drivers.nvidia.events import Events
from aliquot.monitor.owners import Ownership
from aliquot.monitor.snapshot import DeviceUse, SliceUse, Snapshot
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia import fields as ids

ALWAYS_READ = frozenset({ids.FB_TOTAL, ids.FB_USED, ids.GPU_UTIL, ids.MEM_COPY_UTIL, ids.GPU_TEMP, ids.POWER_USAGE})


class GpuSample(NamedTuple):
    reading: GpuReading
    whole: Shares  # with those of its instances
    instances: list[tuple[InstanceReading, Shares]]
    events: Events


class NpuSample(NamedTuple):
    reading: NpuReading
    shares: Shares


class Sample(NamedTuple):
    number: int  # from 1
    time: float
    counters: Counters
    profiling_paused: bool
    readings: Readings
    ownership: Ownership
    gpus: list[GpuSample]
    npus: list[NpuSample]


def sample_gpu(gpu: GpuReading, ownership: Ownership, events: Events) -> GpuSample:
    names = [gpu.uuid, f"gpu{gpu.index}", *([] if gpu.minor is None else [f"nvidia{gpu.minor}"])]
    if not gpu.instances:
        unit = Unit(names, gpu.processes, *_memory(gpu.fields), _number(gpu.fields, ids.GPU_UTIL, 0.01))
        return GpuSample(gpu, divide(unit, ownership), [], events)
    instances = []
    for part in gpu.instances:
        aliases = [*(f"{name}/gi{part.id}" for name in names), *part.uuids]
        busy = _number(part.fields, ids.GR_ENGINE_ACTIVE)
        unit = Unit(aliases, part.processes, *_memory(part.fields), busy, part.share, part.profile, part.id)
        instances.append((part, divide(unit, ownership)))
    parts = [shares for _, shares in instances]
    whole = Shares(
        tuple(use for shares in parts for use in shares.slices),
        total(shares.unowned_memory_bytes for shares in parts),
        total(shares.unowned_compute_ratio for shares in parts),
        min(shares.why_missing for shares in parts),
        tuple(holding for shares in parts for holding in shares.holdings),
    )
    return GpuSample(gpu, whole, instances, events)


def snapshot(sample: Sample, hostname: str, interval_s: float) -> Snapshot:
    devices = []
    troubles = sample.readings.troubles
    for gpu, shares, _, events in sample.gpus:
        total_bytes, used_bytes = _memory(gpu.fields)
        busy = _number(gpu.fields, ids.GPU_UTIL, 0.01)
        if gpu.instances:
            busy = total(_number(i.fields, ids.GR_ENGINE_ACTIVE, i.share) if i.share else None for i in gpu.instances)
        heat, power = _number(gpu.fields, ids.GPU_TEMP), _number(gpu.fields, ids.POWER_USAGE)
        trouble = troubles.get(gpu.uuid) or (f"XID {events.last_xid}" if events.recent_xids.counts else "")
        use = (used_bytes, total_bytes, busy, heat, power)
        devices.append(DeviceUse(gpu.uuid, f"GPU {gpu.index}", gpu.name, *use, *_shared(shares), trouble))
    for npu, shares in sample.npus:
        known = {key: value for key, value in npu.fields.items() if isinstance(value, int | float)}
        busy = known["utilization"] / 100 if "utilization" in known else None
        trouble = troubles.get(npu.uuid) or ("unhealthy" if known.get("health_status") == 0 else "")
        use = (npu.used_bytes, npu.memory_bytes, busy, known.get("temperature"), known.get("power"))
        devices.append(DeviceUse(npu.uuid, f"NPU {npu.physical_id}", npu.name, *use, *_shared(shares), trouble))
    problems = {source: problem for source, problem in sample.readings.problems.items() if problem}
    return Snapshot(hostname, sample.time, interval_s, tuple(devices), problems, sample.profiling_paused)


def _shared(shares: Shares) -> tuple[tuple[SliceUse, ...], int | None, float | None]:
    return shares.slices, shares.unowned_memory_bytes, shares.unowned_compute_ratio


def _number(fields: Fields, id: int, factor: float = 1) -> float | None:
    value = fields.get(id)
    return value * factor if isinstance(value, int | float) else None


def _memory(fields: Fields) -> tuple[int | None, int | None]:
    size, used = (_number(fields, id, MIB) for id in (ids.FB_TOTAL, ids.FB_USED))
    return None if size is None else int(size), None if used is None else int(used)
