"""Prometheus alert rules. A figure that is unknown is absent, so none of them fires on it."""

from typing import Any

from aliquot.monitor.dashboards.queries import DEVICE, copy_label, per_gpu, per_npu, per_slice

_DEVICE = "{{ $labels.device }} on {{ $labels.Hostname }}"
_SLICE = "{{ $labels.owner }} on {{ $labels.Hostname }} {{ $labels.device }}"
_MEMORY_USED = per_slice("aliquot_slice_memory_used_bytes")
_MEMORY_LIMIT = per_slice("aliquot_slice_memory_limit_bytes > 0")
_ELASTIC = per_slice("aliquot_slice_memory_guaranteed_bytes")  # Their limits follow what they hold.
_COMPUTE_USED = "aliquot_slice_compute_used_ratio"
_COMPUTE_CAP = per_slice("aliquot_slice_compute_limit_ratio > 0 < 1")


def _rule(name: str, severity: str, lasting: str, query: str, summary: str, advice: str) -> dict[str, Any]:
    return {
        "alert": f"Aliquot{name}",
        "expr": query,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": advice},
    }


def _xids(cause: str) -> str:
    return f'max by ({DEVICE}) (increase(aliquot_xid_errors_total{{cause="{cause}"}}[15m])) > 0'


def _slices(condition: str) -> str:
    """Return the slices that meet a condition, each with its workload's namespace, for routing."""
    return copy_label(condition, "namespace", "owner", "([^/]+)/[^/]+/[^/]+")


def _compute(function: str) -> str:
    """Return each slice's use over five minutes. The last term keeps that from bridging an unknown stretch."""
    return per_slice(f"{function}_over_time({_COMPUTE_USED}[5m]) and {_COMPUTE_USED}")


def rules() -> dict[str, Any]:
    devices = [
        _rule(
            "GpuFault",
            "critical",
            "0s",
            _xids("device"),
            f"{_DEVICE} raised an XID that points to the device.",
            "Find the code in aliquot_xid_errors_by_code_total or the kernel's log. Drain the node and reset the GPU.",
        ),
        _rule(
            "GpuProgramFault",
            "info",
            "0s",
            _xids("program"),
            f"A program crashed on {_DEVICE}.",
            "The GPU is probably sound. Look in the logs of the jobs that were on it.",
        ),
        _rule(
            "NpuUnhealthy",
            "critical",
            "2m",
            f"{per_npu('npu_chip_info_health_status')} == 0",
            f"{_DEVICE} is unhealthy.",
            "Find the code in npu_chip_info_error_code, or with npu-smi info -t health.",
        ),
        _rule(
            "DeviceHot",
            "warning",
            "5m",
            f"{per_gpu('DCGM_FI_DEV_GPU_TEMP')} > 85 or {per_npu('npu_chip_info_temperature')} > 85",
            _DEVICE + " is at {{ $value }} C.",
            "A hot device slows itself down. Check the fans, the airflow and the inlet temperature.",
        ),
    ]
    slices = [
        _rule(
            "SliceNearMemoryLimit",
            "warning",
            "10m",
            _slices(f"{_MEMORY_USED} / {_MEMORY_LIMIT} > 0.95 unless {_ELASTIC}"),
            _SLICE + " holds {{ $value | humanizePercentage }} of its memory.",
            "Allocations past the limit fail. Ask for more memory or lower the batch size.",
        ),
        _rule(
            "SliceAtComputeCap",
            "info",
            "30m",
            _slices(f"{_compute('avg')} / {_COMPUTE_CAP} > 0.95"),
            f"{_SLICE} runs at its compute cap.",
            "A larger share would make it faster.",
        ),
        _rule(
            "SliceIdle",
            "info",
            "1h",
            # The window catches bursts between evaluations.
            _slices(f"{_compute('max')} < 0.01"),
            f"{_SLICE} has been idle for an hour.",
            "Others can't be given what it holds. End it, or give it a smaller slice.",
        ),
    ]
    exporter = [
        _rule(
            "SourceDown",
            "warning",
            "5m",
            "min by (cluster, Hostname, source) (aliquot_source_up) == 0",
            "The exporter on {{ $labels.Hostname }} can't read {{ $labels.source }}.",
            "Its figures are missing, and alerts on them are silent. The exporter's log and page say why.",
        ),
        _rule(
            "ExporterDown",
            "warning",
            "5m",
            # Its job has whatever name the site gave it, so it is known by what it used to export.
            "group by (cluster, Hostname) (last_over_time(aliquot_sample_timestamp_seconds[1d])"
            " and on (cluster, job, instance) up == 0)",
            "The exporter on {{ $labels.Hostname }} doesn't answer.",
            "Every other alert for this node is silent until it does.",
        ),
    ]
    groups = {"devices": devices, "slices": slices, "exporter": exporter}
    return {"groups": [{"name": f"aliquot-{name}", "interval": "1m", "rules": group} for name, group in groups.items()]}
