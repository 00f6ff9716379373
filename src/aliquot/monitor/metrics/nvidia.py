"""dcgm-exporter's families, and Aliquot's counters of XIDs."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot.drivers.meter import Wanted
from aliquot.drivers.nvidia.dcgm_supplement import DCGM
from aliquot.drivers.nvidia.events import Window
from aliquot.drivers.nvidia.meter import MeteredGpu
from aliquot.drivers.nvidia.readings import EntityReading, Fields
from aliquot.model.readings import Missing
from aliquot.monitor.counters import CLOCK_EVENTS_COUNT, HEALTH_STATUS, P2P_STATUS, XID_COUNT, Counters
from aliquot.monitor.metrics.nvidia_labels import entity_labels, gpu_labels
from aliquot.monitor.metrics.text import Exposition, Family, Naming, label, labels
from aliquot.monitor.sample import DeviceSample, Sample
from aliquot.vendors.nvidia.fields import CLOCK_EVENT_REASONS, MEMORY_FIELDS, PROFILING_FIELDS, XID_ERRORS
from aliquot.vendors.nvidia.xids import PROGRAM_XIDS, XID_NAMES

_XIDS = Family("aliquot_xid_errors_total", "XIDs since the exporter started, by their likely cause.", "counter")
_XIDS_BY_CODE = Family("aliquot_xid_errors_by_code_total", "XIDs since the exporter started, by code.", "counter")

_COMPUTED_FROM = {XID_COUNT: XID_ERRORS, CLOCK_EVENTS_COUNT: CLOCK_EVENT_REASONS}
_PER_INSTANCE = {*MEMORY_FIELDS, *PROFILING_FIELDS}
_P2P_STATES = {
    0: "OK",
    1: "ChipsetNotSupported",
    2: "GPUNotSupported",
    3: "TopologyNotSupported",
    4: "DisabledByRegKey",
    5: "NotSupported",
}
_TRAILING_NUMBER = re.compile(r"\d+$")


class _Metric(NamedTuple):
    """A row of the counters file."""

    field: int | None  # None for what the exporter computes
    family: Family


def wanted_for(counters: Counters, *, profiling: bool) -> Wanted:
    """Return what must be read in order to write the families that a counters file names."""
    names = {row.name for row in counters}
    fields = {row.id for row in counters if row.id}
    fields.update(field for name, field in _COMPUTED_FROM.items() if name in names)
    return Wanted(frozenset(fields), profiling, health=HEALTH_STATUS in names, links=P2P_STATUS in names)


def gpus_in(sample: Sample) -> Iterator[tuple[MeteredGpu, DeviceSample]]:
    for device in sample.devices:
        if isinstance(device.reading, MeteredGpu):
            yield device.reading, device


def write_gpus(out: Exposition, sample: Sample, naming: Naming) -> None:
    writer = _Writer(out, sample, naming)
    for reading, device in gpus_in(sample):
        writer.write_gpu(reading, device)
    writer.write_entities()


def write_xid_totals(out: Exposition, sample: Sample, naming: Naming) -> None:
    for reading, _ in gpus_in(sample):
        device_labels = naming.device_labels(reading)
        if not reading.events.watched:
            out.missing(device_labels, _XIDS.name, Missing.NOT_SUPPORTED)
            continue
        xids = reading.events.xids
        # These start at 0, since increase() can't see the first event of a series that begins with it.
        by_programs = sum(count for code, count in xids.items() if code in PROGRAM_XIDS)
        out.add(_XIDS, f'{device_labels},cause="device"', xids.total() - by_programs)
        out.add(_XIDS, f'{device_labels},cause="program"', by_programs)
        for code, count in xids.items():
            out.add(_XIDS_BY_CODE, f'{device_labels},xid="{code}"', count)


class _Writer:
    """Writes the counters file's families for one sample."""

    def __init__(self, out: Exposition, sample: Sample, naming: Naming) -> None:
        self._out = out
        self._sample = sample
        self._naming = naming
        self._metrics = [_Metric(row.id, Family(row.name, row.help, row.type)) for row in sample.counters]
        self._entities = [extra for extra in sample.extras if isinstance(extra, EntityReading)]
        self._entity_fields = {field for entity in self._entities for field in entity.fields}

    def write_gpu(self, reading: MeteredGpu, device: DeviceSample) -> None:
        gpu = reading.gpu
        chosen = self._naming.gpus
        # A MIG GPU's power, heat and errors appear once, and not for each instance, unless only instances are chosen.
        instance_metrics = self._metrics
        if chosen.has_whole(gpu.index):
            gpu_metrics = self._metrics
            if gpu.instances:
                instance_metrics = [metric for metric in self._metrics if metric.field in _PER_INSTANCE]
            if gpu.instances and chosen.flexible:
                gpu_metrics = [metric for metric in self._metrics if metric.field not in _PER_INSTANCE]
            label_text = gpu_labels(self._sample, self._naming, reading, None, device.shares)
            self._write_metrics(gpu_metrics, reading, gpu.fields, label_text)
        for instance, shares in zip(gpu.instances, device.partition_shares, strict=True):
            if chosen.has_part(instance.id):
                label_text = gpu_labels(self._sample, self._naming, reading, instance, shares)
                self._write_metrics(instance_metrics, reading, gpu.fields | instance.fields, label_text)

    def write_entities(self) -> None:
        for entity in self._entities:
            if not _is_chosen(entity, self._naming):
                continue
            label_text = entity_labels(self._sample.counters, self._naming, entity)
            for field, family in self._metrics:
                value = entity.fields.get(field) if field else None
                if family.type != "label" and isinstance(value, int | float):
                    self._out.add(family, label_text, value)

    def _write_metrics(self, metrics: Sequence[_Metric], reading: MeteredGpu, fields: Fields, label_text: str) -> None:
        device_labels = self._naming.device_labels(reading)
        for field, family in metrics:
            if field is None:
                why_missing = self._write_computed(family, reading, label_text)
            else:
                why_missing = self._write_field(family, field, fields, label_text)
            # A switch's or a CPU's field is not missing from a GPU.
            if why_missing and field not in self._entity_fields:
                self._out.missing(device_labels, family.name, why_missing)

    def _write_field(self, family: Family, field: int, fields: Fields, label_text: str) -> Missing | None:
        """Write the field's series, or return why there is none."""
        value = fields.get(field, Missing.NOT_SUPPORTED)
        if isinstance(value, str):  # as each Missing is. Tested first because it is quick.
            if isinstance(value, Missing):
                return value
            return None if family.type == "label" else Missing.NOT_SUPPORTED
        if family.type == "label":
            return None
        if not math.isfinite(value):
            return Missing.NOT_SUPPORTED
        if field == XID_ERRORS:
            code = int(value)
            label_text += labels({"err_code": code, "err_msg": XID_NAMES.get(code, "Unknown Error")})
        self._out.add(family, label_text, value)
        return None

    def _write_computed(self, family: Family, reading: MeteredGpu, label_text: str) -> Missing | None:
        """Write the series of a DCGM_EXP_ family, or return why there are none."""
        if family.name == XID_COUNT:
            if not reading.events.watched:
                return Missing.NOT_SUPPORTED
            self._write_window(family, label_text, "xid", reading.events.recent_xids)
        elif family.name == CLOCK_EVENTS_COUNT:
            reasons = reading.gpu.fields.get(CLOCK_EVENT_REASONS)
            if isinstance(reasons, Missing):
                return reasons
            self._write_window(family, label_text, "clock_event", reading.events.clock_events)
        elif family.name == HEALTH_STATUS:
            if reading.health is None:
                return Missing.DCGM_DOWN if self._sample.problems.get(DCGM) else Missing.NEEDS_DCGM
            for health in reading.health:
                watch_labels = labels({"health_error_code": health.error_code, "health_watch": health.watch})
                self._out.add(family, label_text + watch_labels, health.result)
        elif family.name == P2P_STATUS:
            if not reading.p2p_status:
                return Missing.NOT_SUPPORTED
            for peer, state in reading.p2p_status.items():
                link_labels = labels({"link_status": _P2P_STATES.get(state, "Unknown"), "peer_gpu": peer})
                self._out.add(family, label_text + link_labels, state)
        return None

    def _write_window(self, family: Family, label_text: str, event_label: str, window: Window) -> None:
        label_text += label("window_size_in_ms", window.size_ms)
        for event, count in window.counts.items():
            self._out.add(family, label_text + label(event_label, event), count)
        if not window.counts:
            self._out.add(family, label_text, 0)


def _is_chosen(entity: EntityReading, naming: Naming) -> bool:
    numbers = {}
    for name, text in entity.labels:
        if digits := _TRAILING_NUMBER.search(text):
            numbers[name] = int(digits[0])
    chosen = naming.cpus if "cpu" in numbers else naming.switches
    link_or_core = numbers.get("nvlink", numbers.get("cpucore"))
    if link_or_core is not None:
        return chosen.has_part(link_or_core)
    return chosen.has_whole(numbers.get("nvswitch", numbers.get("cpu", 0)))
