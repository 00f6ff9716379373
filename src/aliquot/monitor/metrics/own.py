"""Aliquot's own families: slices, XID counters, and the state of the exporter's sources."""

from functools import lru_cache

from aliquot.model.holding import Owner
from aliquot.model.readings import GpuReading, Missing, NpuReading
from aliquot.monitor.attribution import Shares
from aliquot.monitor.metrics.text import Exposition, Family, Naming, labels, owner_labels
from aliquot.monitor.sample import Sample
from aliquot.vendors.nvidia.xids import PROGRAM_XIDS

_MEMORY_USED = Family("aliquot_slice_memory_used_bytes", "Device memory that a container or job holds.")
_MEMORY_LIMIT = Family("aliquot_slice_memory_limit_bytes", "Device memory that it was granted.")
_COMPUTE_USED = Family("aliquot_slice_compute_used_ratio", "Share of the whole device that a container or job used.")
_COMPUTE_LIMIT = Family("aliquot_slice_compute_limit_ratio", "Share of the whole device that it was granted.")
_UNOWNED_MEMORY = Family("aliquot_unowned_memory_used_bytes", "Device memory held by processes that are no slice's.")
_UNOWNED_COMPUTE = Family("aliquot_unowned_compute_used_ratio", "Share of the device that those processes used.")
_XIDS = Family("aliquot_xid_errors_total", "XIDs since the exporter started, by their likely cause.", "counter")
_XIDS_BY_CODE = Family("aliquot_xid_errors_by_code_total", "XIDs since the exporter started, by code.", "counter")
_UP = Family("aliquot_source_up", "1 if a device, driver or source of owners answered for the last sample.")
_PAUSED = Family("aliquot_profiling_paused", "1 while the profiling fields are left to another profiler.")
_SAMPLES = Family("aliquot_samples_total", "Samples taken since the exporter started.", "counter")
_TIME = Family("aliquot_sample_timestamp_seconds", "When the devices were last read.")


def write_own(out: Exposition, sample: Sample, naming: Naming) -> None:
    for npu, shares in sample.npus:
        _write_slices(out, sample, naming, npu, shares)
    for gpu in sample.gpus:
        _write_slices(out, sample, naming, gpu.reading, gpu.whole)
        device = naming.device_labels(gpu.reading)
        if not gpu.events.watched:
            out.missing(device, _XIDS.name, Missing.NOT_SUPPORTED)
            continue
        # These start at 0, since increase() can't see the first event of a series that begins with it.
        by_programs = sum(count for code, count in gpu.events.xids.items() if code in PROGRAM_XIDS)
        out.add(_XIDS, f'{device},cause="device"', gpu.events.xids.total() - by_programs)
        out.add(_XIDS, f'{device},cause="program"', by_programs)
        for code, count in gpu.events.xids.items():
            out.add(_XIDS_BY_CODE, f'{device},xid="{code}"', count)
    host = labels([("Hostname", naming.hostname)])
    for source, problem in sample.readings.problems.items():
        out.add(_UP, host + labels([("source", source)]), problem is None)
    out.add(_PAUSED, host, sample.profiling_paused)
    out.add(_SAMPLES, host, sample.number)
    out.add(_TIME, host, sample.time)


def _write_slices(
    out: Exposition, sample: Sample, naming: Naming, reading: GpuReading | NpuReading, shares: Shares
) -> None:
    device = naming.device_labels(reading)
    reason = Missing.FAILED if reading.uuid in sample.readings.troubles else shares.why_missing
    part_names = ("GPU_I_PROFILE", "GPU_I_ID") if isinstance(reading, GpuReading) else ("template", "v_dev_id")
    for use in shares.slices:
        labelled = device + _owned(use.owner)
        if use.part:
            labelled += labels(zip(part_names, (use.part, use.part_id), strict=True))
        for family, value in ((_MEMORY_USED, use.memory_used_bytes), (_COMPUTE_USED, use.compute_used_ratio)):
            out.add(family, labelled, value)
            if value is None:
                out.missing(device, family.name, reason)
        out.add(_MEMORY_LIMIT, labelled, use.memory_limit_bytes)
        out.add(_COMPUTE_LIMIT, labelled, use.compute_limit_ratio)
    out.add(_UNOWNED_MEMORY, device, shares.unowned_memory_bytes)
    out.add(_UNOWNED_COMPUTE, device, shares.unowned_compute_ratio)


@lru_cache(512)
def _owned(owner: Owner) -> str:
    return labels(owner_labels(owner).items())
