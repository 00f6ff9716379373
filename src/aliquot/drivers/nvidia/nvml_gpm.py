"""DCGM's profiling fields from NVML's GPU performance monitoring, which Hopper and newer GPUs have."""

import math
import struct
import time
from collections.abc import Set
from contextlib import suppress
from typing import Any

import pynvml

from aliquot.drivers.nvidia.nvml_raw import LASTING, raise_if_gone, reason
from aliquot.drivers.nvidia.readings import Fields
from aliquot.model.readings import Missing
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia.fields import field_id

# GPM's ids, by DCGM's. It gives activity in percent and traffic in MiB/s.
_ACTIVITY = {
    field_id("PROF_GR_ENGINE_ACTIVE"): 1,
    field_id("PROF_SM_ACTIVE"): 2,
    field_id("PROF_SM_OCCUPANCY"): 3,
    field_id("PROF_PIPE_TENSOR_ACTIVE"): 5,
    field_id("PROF_DRAM_ACTIVE"): 10,
    field_id("PROF_PIPE_FP64_ACTIVE"): 11,
    field_id("PROF_PIPE_FP32_ACTIVE"): 12,
    field_id("PROF_PIPE_FP16_ACTIVE"): 13,
    field_id("PROF_PIPE_TENSOR_IMMA_ACTIVE"): 9,
    field_id("PROF_PIPE_TENSOR_HMMA_ACTIVE"): 7,
    field_id("PROF_PIPE_TENSOR_DFMA_ACTIVE"): 6,
    field_id("PROF_PIPE_INT_ACTIVE"): 4,
    **{field_id(f"PROF_NVDEC{engine}_ACTIVE"): 30 + engine for engine in range(8)},
    **{field_id(f"PROF_NVJPG{engine}_ACTIVE"): 40 + engine for engine in range(8)},
    **{field_id(f"PROF_NVOFA{engine}_ACTIVE"): 50 + engine for engine in range(2)},
}


def _link_traffic() -> dict[int, int]:
    ids = {}
    for link in range(18):
        received = 62 + 2 * link
        ids[field_id(f"PROF_NVLINK_L{link}_TX_BYTES")] = received + 1
        ids[field_id(f"PROF_NVLINK_L{link}_RX_BYTES")] = received
    return ids


_TRAFFIC = {
    field_id("PROF_PCIE_TX_BYTES"): 20,
    field_id("PROF_PCIE_RX_BYTES"): 21,
    field_id("PROF_NVLINK_TX_BYTES"): 61,
    field_id("PROF_NVLINK_RX_BYTES"): 60,
    **_link_traffic(),
}
METRICS = _ACTIVITY | _TRAFFIC
FIELDS = frozenset(METRICS)

_SHORTEST_S = 0.11  # NVML needs more than 100 ms between samples.
_ANSWER = struct.Struct("4xId24x")  # nvmlGpmMetric_t: status, value


def has_gpm(handle: Any) -> bool:
    try:
        return bool(pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice)
    except pynvml.NVMLError as error:
        raise_if_gone(error.value)
        return False


class GpmReader:
    """Averages since the last read, of a GPU or of one of its MIG instances."""

    def __init__(self, handle: Any, instance_id: int | None, fields: Set[int]) -> None:
        self._handle = handle
        self._instance_id = instance_id
        self._fields = sorted(fields)
        self._request = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(fields))
        for metric, field in zip(self._request.metrics, self._fields, strict=False):
            metric.metricId = METRICS[field]
        self._answers = memoryview(self._request.metrics).cast("B")[: len(fields) * _ANSWER.size]
        self._samples: list[Any] = []  # the older first
        self._sampled_at: float | None = None
        self._refused = False
        self._latest: Fields = dict.fromkeys(fields, Missing.NO_SAMPLE_YET)

    def read(self) -> Fields:
        is_too_soon = self._sampled_at is not None and time.monotonic() - self._sampled_at < _SHORTEST_S
        if self._refused or is_too_soon:
            return self._latest
        try:
            self._sample()
            is_first = self._sampled_at is None
            self._sampled_at = time.monotonic()
            self._latest = dict.fromkeys(self._fields, Missing.NO_SAMPLE_YET) if is_first else self._averages()
        except pynvml.NVMLError as error:
            self._sampled_at = None
            why = reason(error.value)
            self._latest = dict.fromkeys(self._fields, why)
            self._refused = why in LASTING
        return self._latest

    def close(self) -> None:
        while self._samples:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(self._samples.pop())

    def _sample(self) -> None:
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        self._samples.reverse()  # The older one is written over.
        if self._instance_id is None:
            pynvml.nvmlGpmSampleGet(self._handle, self._samples[1])
        else:
            pynvml.nvmlGpmMigSampleGet(self._handle, self._instance_id, self._samples[1])

    def _averages(self) -> Fields:
        self._request.sample1, self._request.sample2 = self._samples
        pynvml.nvmlGpmMetricsGet(self._request)
        found: Fields = {}
        for field, (status, value) in zip(self._fields, _ANSWER.iter_unpack(self._answers), strict=True):
            if status:
                found[field] = reason(status)
            elif not math.isfinite(value):
                found[field] = Missing.NO_SAMPLE_YET
            elif field in _ACTIVITY:
                found[field] = value / 100
            else:
                found[field] = int(value * MIB)
        return found
