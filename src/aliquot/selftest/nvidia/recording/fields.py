"""Records each NVML field and GPM metric that the exporter reads, with its return code."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pynvml

from aliquot.drivers.nvidia import nvml_fields, nvml_gpm
from aliquot.drivers.nvidia.nvml_queries import QUERIES
from aliquot.selftest.nvidia.harness import GpuHarness
from aliquot.selftest.nvidia.recording.rows import Field
from aliquot.selftest.recording.recorder import Recorder

_GPM_WINDOW_S = 0.25
_IDENTIFYING = {53, 54}  # The serial number and the UUID are nothing that a bug report needs.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t


def record_fields(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    handle = pynvml.nvmlDeviceGetHandleByUUID(harness.device.id)
    for read in (_by_own_calls, _by_field_values, _by_gpm):
        for row in read(handle):
            recorder.save(row)


def _by_own_calls(handle: Any) -> Iterator[Field]:
    for query in QUERIES:
        try:
            answer = query.ask(handle)
        except pynvml.NVMLError as error:
            yield from (Field(field, "its own call", error.value, None) for field in query.fields)
            continue
        for field, convert in query.fields.items():
            value = None if field in _IDENTIFYING else convert(answer)
            yield Field(field, "its own call", pynvml.NVML_SUCCESS, value)


def _by_field_values(handle: Any) -> Iterator[Field]:
    for field in nvml_fields.BATCHED_FIELDS:
        for nvml_id, scope in nvml_fields.questions(field):
            source = f"field value {nvml_id}"
            try:
                (answer,) = pynvml.nvmlDeviceGetFieldValues(handle, [(nvml_id, scope)])
            except pynvml.NVMLError as error:
                yield Field(field, source, error.value, None)
                continue
            value = None
            if answer.nvmlReturn == pynvml.NVML_SUCCESS:
                value = getattr(answer.value, _VALUE_MEMBERS[answer.valueType], None)
            yield Field(field, source, answer.nvmlReturn, value)


def _by_gpm(handle: Any) -> Iterator[Field]:
    request = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(nvml_gpm.METRICS))
    for metric, metric_id in zip(request.metrics, nvml_gpm.METRICS.values(), strict=False):
        metric.metricId = metric_id
    failure = pynvml.NVML_SUCCESS
    try:
        with ExitStack() as stack:
            samples = []
            for _ in range(2):
                sample = pynvml.nvmlGpmSampleAlloc()
                stack.callback(pynvml.nvmlGpmSampleFree, sample)
                pynvml.nvmlGpmSampleGet(handle, sample)
                samples.append(sample)
                time.sleep(_GPM_WINDOW_S)
            request.sample1, request.sample2 = samples
            pynvml.nvmlGpmMetricsGet(request)
    except pynvml.NVMLError as error:
        failure = error.value
    for metric, field in zip(request.metrics, nvml_gpm.METRICS, strict=False):
        status = failure or metric.nvmlReturn
        value = metric.value if status == pynvml.NVML_SUCCESS else None
        yield Field(field, f"GPM metric {metric.metricId}", status, value)
