"""dcgm-exporter's families."""

import math
import re

from aliquot.model.readings import Fields, InstanceReading, Missing, PartReading
from aliquot.monitor import counters
from aliquot.monitor.attribution import Shares
from aliquot.drivers.nvidia.events import Window
from aliquot.monitor.metrics.text import SHARED, Exposition, Family, Naming, labels, owner_labels
from aliquot.monitor.sample import GpuSample, Sample
from aliquot.vendors.nvidia.fields import CLOCK_EVENT_REASONS, FB_TOTAL, PROFILING_FIELDS, XID_ERRORS
from aliquot.vendors.nvidia.xids import XID_NAMES

_OLD_NAMES = {"UUID": "uuid", "pod": "pod_name", "namespace": "pod_namespace", "container": "container_name"}
_PER_INSTANCE = {*range(FB_TOTAL, FB_TOTAL + 5), *PROFILING_FIELDS}
_P2P_STATES = (
    *("OK", "ChipsetNotSupported", "GPUNotSupported", "TopologyNotSupported"),
    *("DisabledByRegKey", "NotSupported", "Unknown"),
)
# A pod's own label must not repeat one of these: Prometheus would refuse the whole scrape.
_TAKEN = {
    *_OLD_NAMES,
    *_OLD_NAMES.values(),
    *("gpu", "pci_bus_id", "device", "modelName", "GPU_I_PROFILE", "GPU_I_ID", "Hostname", "pod_uid", "vgpu"),
    *("err_code", "err_msg", "xid", "clock_event", "window_size_in_ms", "health_watch", "health_error_code"),
    *("peer_gpu", "link_status", "user", "job_id", "hpc_job"),
}


def write_gpus(out: Exposition, sample: Sample, naming: Naming) -> None:
    rows = [(row, Family(row.name, row.help, row.type)) for row in sample.counters]
    on_parts = {id for part in sample.readings.engine.parts for id in part.fields}
    for gpu in sample.gpus:
        device = naming.device_labels(gpu.reading)
        # A MIG GPU's power, heat and errors appear once, and not for each instance, unless there is no row for them.
        has_own_row = naming.gpus.has_whole(gpu.reading.index)
        per_gpu = [pair for pair in rows if pair[0].id not in _PER_INSTANCE]
        per_instance = [pair for pair in rows if pair[0].id in _PER_INSTANCE]
        parts = [(i, shares, per_instance if has_own_row else rows) for i, shares in gpu.instances]
        whole = (None, gpu.whole, per_gpu if gpu.instances and naming.gpus.flexible else rows)
        for instance, shares, its_rows in (whole, *parts):
            if not (naming.gpus.has_part(instance.id) if instance else has_own_row):
                continue
            fields = gpu.reading.fields | instance.fields if instance else gpu.reading.fields
            labelled = _labels(sample, naming, gpu, instance, shares)
            for row, family in its_rows:
                if row.id is None:
                    if reason := _write_computed(out, family, labelled, sample, gpu):
                        out.missing(device, row.name, reason)
                    continue
                value = fields.get(row.id, Missing.NOT_SUPPORTED)
                if row.type != "label" and isinstance(value, int | float) and math.isfinite(value):
                    out.add(family, labelled + _xid_labels(int(value)) if row.id == XID_ERRORS else labelled, value)
                elif (row.type != "label" or isinstance(value, Missing)) and row.id not in on_parts:
                    out.missing(device, row.name, value if isinstance(value, Missing) else Missing.NOT_SUPPORTED)
    for part in filter(lambda part: _is_chosen(part, naming), sample.readings.engine.parts):
        labelled = labels((*part.labels, ("Hostname", naming.hostname), *_label_fields(sample, part.fields).items()))
        for row, family in rows:
            if row.id and row.type != "label" and isinstance(figure := part.fields.get(row.id), int | float):
                out.add(family, labelled, figure)


def _is_chosen(part: PartReading, naming: Naming) -> bool:
    numbers = {name: int(digits[0]) for name, text in part.labels if (digits := re.search(r"\d+$", text))}
    chosen = naming.cpus if "cpu" in numbers else naming.switches
    if (minor := numbers.get("nvlink", numbers.get("cpucore"))) is not None:
        return chosen.has_part(minor)
    return chosen.has_whole(numbers.get("nvswitch", numbers.get("cpu", 0)))


def _label_fields(sample: Sample, fields: Fields) -> dict[str, object]:
    values = ((row.name, fields.get(row.id or 0)) for row in sample.counters if row.type == "label")
    return {name: value for name, value in values if value is not None and not isinstance(value, Missing)}


def _labels(sample: Sample, naming: Naming, gpu: GpuSample, instance: InstanceReading | None, shares: Shares) -> str:
    reading = gpu.reading
    identity = {
        "gpu": reading.index,
        "UUID": reading.uuid,
        "pci_bus_id": reading.pci_bus_id,
        "device": f"nvidia{reading.index}",
        "modelName": naming.model(reading),
        "GPU_I_PROFILE": instance and instance.profile,
        "GPU_I_ID": instance and instance.id,
        "Hostname": naming.hostname,
    }
    extra = _label_fields(sample, reading.fields)
    owners = {holding.owner for holding in shares.holdings}
    owned: dict[str, str | None] = {"container": SHARED} if owners else {}
    if len(owners) == 1:
        holding = shares.holdings[0]
        owned = {**owner_labels(holding.owner), "vgpu": holding.replica if naming.replicas else None}
        if details := sample.ownership.details.get(holding.owner):
            owned["pod_uid"] = details.uid if naming.pod_uid else None
            extra = _pod_labels(details.labels, naming) | extra
    pairs = [*identity.items(), *sorted(extra.items()), *sorted(owned.items())]
    return labels([(_OLD_NAMES.get(name, name), value) for name, value in pairs] if naming.old_namespace else pairs)


def _pod_labels(own: dict[str, str], naming: Naming) -> dict[str, object]:
    allowed = {key: value for key, value in own.items() if any(rule.search(key) for rule in naming.pod_labels)}
    named = {re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", key): value for key, value in sorted(allowed.items())}
    return {name: value for name, value in named.items() if name not in _TAKEN and not name.startswith("__")}


def _xid_labels(code: int) -> str:
    return labels((("err_code", code), ("err_msg", XID_NAMES.get(code, "Unknown Error"))))


def _write_computed(out: Exposition, family: Family, labelled: str, sample: Sample, gpu: GpuSample) -> Missing | None:
    uuid = gpu.reading.uuid
    if family.name == counters.XID_COUNT:
        if not gpu.events.watched:
            return Missing.NOT_SUPPORTED
        _write_window(out, family, labelled, "xid", gpu.events.recent_xids)
    elif family.name == counters.CLOCK_EVENTS_COUNT:
        if isinstance(reasons := gpu.reading.fields.get(CLOCK_EVENT_REASONS), Missing):
            return reasons
        _write_window(out, family, labelled, "clock_event", gpu.events.clock_events)
    elif family.name == counters.HEALTH_STATUS:
        if uuid not in sample.readings.engine.health:
            return Missing.DCGM_DOWN if sample.readings.problems.get("dcgm") else Missing.NEEDS_DCGM
        for health in sample.readings.engine.health[uuid]:
            extra = labels((("health_error_code", health.error_code), ("health_watch", health.watch)))
            out.add(family, labelled + extra, health.result)
    elif peers := sample.readings.p2p.get(uuid):
        for peer, state in peers.items():
            extra = labels((("link_status", _P2P_STATES[min(state, len(_P2P_STATES) - 1)]), ("peer_gpu", peer)))
            out.add(family, labelled + extra, state)
    else:
        return Missing.NOT_SUPPORTED
    return None


def _write_window(out: Exposition, family: Family, labelled: str, label: str, window: Window) -> None:
    labelled += labels([("window_size_in_ms", window.size_ms)])
    for event, count in window.counts.items():
        out.add(family, labelled + labels([(label, event)]), count)
    if not window.counts:
        out.add(family, labelled, 0)
