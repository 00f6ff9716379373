"""DCGM's profiling fields from NVML's GPU performance monitoring, which Hopper and newer GPUs have."""

import math
import struct
import time
from collections.abc import Set
from contextlib import suppress
from typing import Any

import pynvml

from aliquot.drivers.nvidia.nvml_raw import LASTING, reason
from aliquot.drivers.nvidia.readings import Fields
from aliquot.model.readings import Missing
from aliquot.support.quantity import MIB

# GPM's ids. It gives activity in percent and traffic in MiB/s, and unlike DCGM it numbers receiving first.
_ACTIVITY = {
    1001: 1, 1002: 2, 1003: 3, 1004: 5, 1005: 10, 1006: 11, 1007: 12, 1008: 13, 1013: 9, 1014: 7, 1015: 6, 1016: 4,
    **{1017 + n: 30 + n for n in range(8)}, **{1025 + n: 40 + n for n in range(8)}, 1033: 50, 1034: 51,
}  # fmt: skip
_TRAFFIC = {1009: 20, 1010: 21, 1011: 61, 1012: 60, **{1040 + n: 62 + (n ^ 1) for n in range(36)}}
METRICS = _ACTIVITY | _TRAFFIC
FIELDS = frozenset(METRICS)

_SHORTEST_S = 0.11  # NVML needs more than 100 ms between samples.
_ANSWER = struct.Struct("4xId24x")  # nvmlGpmMetric_t


def has_gpm(handle: Any) -> bool:
    try:
        return bool(pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice)
    except pynvml.NVMLError as error:
        reason(error.value)
        return False


class GpmReader:
    """Averages since the last read, of a GPU or of one of its MIG instances."""

    def __init__(self, handle: Any, instance_id: int | None, fields: Set[int]) -> None:
        self._handle, self._instance_id, self._fields = handle, instance_id, sorted(fields)
        self._request = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(fields))
        for metric, field in zip(self._request.metrics, self._fields, strict=False):
            metric.metricId = METRICS[field]
        self._answers = memoryview(self._request.metrics).cast("B")[: len(fields) * _ANSWER.size]
        self._samples: list[Any] = []  # the older first
        self._sampled_at: float | None = None
        self._refused = False
        self._latest: Fields = dict.fromkeys(fields, Missing.NO_SAMPLE_YET)

    def read(self) -> Fields:
        if self._refused or (self._sampled_at is not None and time.monotonic() - self._sampled_at < _SHORTEST_S):
            return self._latest
        try:
            self._sample()
            first, self._sampled_at = self._sampled_at is None, time.monotonic()
            self._latest = dict.fromkeys(self._fields, Missing.NO_SAMPLE_YET) if first else self._averages()
        except pynvml.NVMLError as error:
            self._sampled_at = None
            self._latest = dict.fromkeys(self._fields, why := reason(error.value))
            self._refused = why in LASTING
        return self._latest

    def close(self) -> None:
        while self._samples:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(self._samples.pop())

    def _sample(self) -> None:
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        self._samples.reverse()
        if self._instance_id is None:
            pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])
        else:
            pynvml.nvmlGpmMigSampleGet(self._handle, self._instance_id, self._samples[1])

    def _averages(self) -> Fields:
        self._request.sample1, self._request.sample2 = self._samples
        pynvml.nvmlGpmMetricsGet(self._request)
        found: Fields = {}
        for field, (status, value) in zip(self._fields, _ANSWER.iter_unpack(self._answers), strict=True):
            if status or not math.isfinite(value):
                found[field] = reason(status) if status else Missing.NO_SAMPLE_YET
            else:
                found[field] = value / 100 if field in _ACTIVITY else int(value * MIB)
        return found
