"""Aliquot's own families, which every vendor's devices get: slices, and the state of the exporter's sources."""

from functools import lru_cache

from aliquot.model.holding import Owner
from aliquot.model.readings import Missing
from aliquot.monitor.metrics.text import Exposition, Family, Naming, label, labels, owner_labels
from aliquot.monitor.sample import DeviceSample, Sample
from aliquot.monitor.sharers import compute_by_user, memory_by_user

_MEMORY_USED = Family("aliquot_slice_memory_used_bytes", "Device memory that a container or job holds.")
_MEMORY_LIMIT = Family("aliquot_slice_memory_limit_bytes", "Device memory that it was granted.")
_MEMORY_GUARANTEED = Family(
    "aliquot_slice_memory_guaranteed_bytes", "The part of an elastic slice's limit that can't be taken back."
)
_COMPUTE_USED = Family("aliquot_slice_compute_used_ratio", "Share of the whole device that a container or job used.")
_COMPUTE_LIMIT = Family("aliquot_slice_compute_limit_ratio", "Share of the whole device that it was granted.")
_UNOWNED_MEMORY = Family("aliquot_unowned_memory_used_bytes", "Device memory held by processes that are no slice's.")
_UNOWNED_COMPUTE = Family("aliquot_unowned_compute_used_ratio", "Share of the device that those processes used.")
_UP = Family("aliquot_source_up", "1 if a device, driver or source of owners answered for the last sample.")
_PAUSED = Family("aliquot_profiling_paused", "1 while the profiling fields are left to another profiler.")
_SAMPLES = Family("aliquot_samples_total", "Samples taken since the exporter started.", "counter")
_TIME = Family("aliquot_sample_timestamp_seconds", "When the devices were last read.")


def write_slices(out: Exposition, sample: Sample, naming: Naming) -> None:
    for device in sample.devices:
        _write_device(out, device, naming.device_labels(device.reading))


def write_sources(out: Exposition, sample: Sample, naming: Naming) -> None:
    host = label("Hostname", naming.hostname)
    for source, problem in sample.problems.items():
        out.add(_UP, host + label("source", source), problem is None)
    out.add(_PAUSED, host, sample.profiling_paused)
    out.add(_SAMPLES, host, sample.number)
    out.add(_TIME, host, sample.time)


def _write_device(out: Exposition, device: DeviceSample, device_labels: str) -> None:
    shares = device.shares
    why_missing = Missing.FAILED if device.failure else shares.why_missing
    profile_label, id_label = device.reading.partition_labels
    for use in shares.slices:
        further_labels = label("claim", use.claim or None)
        if use.part:
            further_labels += label(profile_label, use.part) + label(id_label, use.part_id)
        for family, figures in ((_MEMORY_USED, memory_by_user(use)), (_COMPUTE_USED, compute_by_user(use))):
            for user, value in figures.items():
                if value is None:
                    out.missing(device_labels, family.name, why_missing)
                else:
                    out.add(family, device_labels + _owner_labels(user) + further_labels, value)
        # Once, however many containers share the slice, so that any sum of limits is right.
        slice_labels = device_labels + _owner_labels(use.owner) + further_labels
        out.add(_MEMORY_LIMIT, slice_labels, use.memory_limit_bytes)
        out.add(_MEMORY_GUARANTEED, slice_labels, use.memory_guaranteed_bytes)
        out.add(_COMPUTE_LIMIT, slice_labels, use.compute_limit_ratio)
    out.add(_UNOWNED_MEMORY, device_labels, shares.unowned_memory_bytes)
    out.add(_UNOWNED_COMPUTE, device_labels, shares.unowned_compute_ratio)


@lru_cache(512)
def _owner_labels(owner: Owner) -> str:
    return labels(owner_labels(owner))
