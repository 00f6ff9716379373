"""Reads a set of DCGM fields from NVML, asking only for what can have changed."""

import ctypes
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import pynvml

from aliquot.drivers.nvidia.nvml_queries import QUERIES, Query
from aliquot.drivers.nvidia.nvml_raw import LASTING, function, reason
from aliquot.drivers.nvidia.readings import Fields
from aliquot.model.readings import Missing
from aliquot.vendors.nvidia.fields import field_id


def _consecutive(first: str, count: int, first_in_nvml: int) -> dict[int, int]:
    """Pair fields that DCGM and NVML number in the same order."""
    return {field_id(first) + offset: first_in_nvml + offset for offset in range(count)}


# NVML's ids for what its one batched call gives, by DCGM's.
_BATCHED = {
    field_id("DEV_MEMORY_TEMP"): 82,
    field_id("DEV_TOTAL_ENERGY_CONSUMPTION"): 83,
    field_id("DEV_POWER_USAGE_INSTANT"): 186,
    field_id("DEV_PCIE_REPLAY_COUNTER"): 94,
    # Time spent throttled
    **_consecutive("DEV_POWER_VIOLATION", count=8, first_in_nvml=74),
    # ECC
    **_consecutive("DEV_ECC_CURRENT", count=2, first_in_nvml=1),
    **_consecutive("DEV_ECC_SBE_VOL_TOTAL", count=14, first_in_nvml=3),
    **_consecutive("DEV_ECC_SBE_AGG_L1", count=10, first_in_nvml=18),
    # Retired pages and remapped rows
    **_consecutive("DEV_RETIRED_SBE", count=3, first_in_nvml=29),
    field_id("DEV_UNCORRECTABLE_REMAPPED_ROWS"): 143,
    field_id("DEV_CORRECTABLE_REMAPPED_ROWS"): 142,
    field_id("DEV_ROW_REMAP_FAILURE"): 145,
    field_id("DEV_ROW_REMAP_PENDING"): 144,
    # NVLink's errors, of six links and in all
    **_consecutive("DEV_NVLINK_CRC_FLIT_ERROR_COUNT_L0", count=6, first_in_nvml=32),
    field_id("DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"): 38,
    **_consecutive("DEV_NVLINK_CRC_DATA_ERROR_COUNT_L0", count=6, first_in_nvml=39),
    field_id("DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL"): 45,
    **_consecutive("DEV_NVLINK_REPLAY_ERROR_COUNT_L0", count=6, first_in_nvml=46),
    field_id("DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL"): 52,
    **_consecutive("DEV_NVLINK_RECOVERY_ERROR_COUNT_L0", count=6, first_in_nvml=53),
    field_id("DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"): 59,
}
_INSTANT_POWER = field_id("DEV_POWER_USAGE_INSTANT")  # NVML gives it in milliwatts.

# The link of each of DCGM's bandwidth fields. NVML has two counters, and takes the link as their scope.
_ALL_LINKS = 0xFFFFFFFF
_LINKS = {
    **_consecutive("DEV_NVLINK_BANDWIDTH_L0", count=6, first_in_nvml=0),
    **_consecutive("DEV_NVLINK_BANDWIDTH_L6", count=6, first_in_nvml=6),
    **_consecutive("DEV_NVLINK_BANDWIDTH_L12", count=3, first_in_nvml=12),
    **_consecutive("DEV_NVLINK_BANDWIDTH_L15", count=3, first_in_nvml=15),
    field_id("DEV_NVLINK_BANDWIDTH_TOTAL"): _ALL_LINKS,
}
_SENT_KIB = 138
_RECEIVED_KIB = 139

BATCHED_FIELDS = (*_BATCHED, *_LINKS)
FIELDS = frozenset((*BATCHED_FIELDS, *(field for query in QUERIES for field in query.fields)))

# Two views of nvmlFieldValue_t.
_QUESTION = struct.Struct("II32x")  # id, scope
_ANSWER = struct.Struct("24xII8s")  # the value's type, status, value
_VALUE_TYPES = tuple(struct.Struct(code) for code in "dILQqiH")  # by nvmlValueType_t


def questions(field: int) -> list[tuple[int, int]]:
    """Return the ids and scopes by which nvmlDeviceGetFieldValues is asked for one of BATCHED_FIELDS."""
    if field in _LINKS:
        return [(_SENT_KIB, _LINKS[field]), (_RECEIVED_KIB, _LINKS[field])]
    return [(_BATCHED[field], 0)]


class FieldReader:
    def __init__(self, handle: Any, fields: Set[int], queries: Iterable[Query] = QUERIES) -> None:
        self._handle = handle
        self._settled: Fields = {}  # those that can't change, and so are not asked for again
        self._queries: list[Query] = []
        for query in queries:
            asked = {field: convert for field, convert in query.fields.items() if field in fields}
            if asked:
                self._queries.append(query._replace(fields=asked))
        self._get_values: Callable[..., int] = function("nvmlDeviceGetFieldValues")
        self._link_totals: dict[int, tuple[float, float]] = {}  # by field: when it was last read, and KiB
        self._prepare(sorted(fields & set(BATCHED_FIELDS)))

    def read(self) -> Fields:
        found = self._settled.copy()
        for query in self._queries:
            try:
                answer = query.ask(self._handle)
            except pynvml.NVMLError as error:
                why = reason(error.value)
                found |= dict.fromkeys(query.fields, why)
                settled = why in LASTING
            else:
                for field, convert in query.fields.items():
                    found[field] = convert(answer)
                settled = query.static
            if settled:
                self._settled |= {field: found[field] for field in query.fields}
                self._queries = [other for other in self._queries if other is not query]
        if self._batch:
            self._read_batch(found)
        return found

    def _prepare(self, batch: list[int]) -> None:
        asked = [question for field in batch for question in questions(field)]
        packed = b"".join(_QUESTION.pack(*question) for question in asked)
        self._batch = batch
        self._count = len(asked)
        self._buffer = ctypes.create_string_buffer(packed, len(packed))

    def _read_batch(self, found: Fields) -> None:
        answers = self._answers()
        for field in self._batch:
            value = next(answers)
            if field in _LINKS:
                value = self._bandwidth(field, value, next(answers))
            elif field == _INSTANT_POWER and not isinstance(value, Missing):
                value /= 1000
            found[field] = value
            if value in LASTING:
                self._settled[field] = value
        if not self._settled.keys().isdisjoint(self._batch):
            self._prepare([field for field in self._batch if field not in self._settled])

    def _answers(self) -> Iterator[float | Missing]:
        failure = self._get_values(self._handle, self._count, self._buffer)
        for value_type, status, raw in _ANSWER.iter_unpack(self._buffer):
            if failure or status:
                yield reason(failure or status)
            else:
                yield _VALUE_TYPES[value_type].unpack_from(raw)[0]

    def _bandwidth(self, field: int, sent: float | Missing, received: float | Missing) -> int | Missing:
        """Return the rate since the last reading in DCGM's unit, a thousand KiB a second."""
        if isinstance(sent, Missing):
            return sent
        if isinstance(received, Missing):
            return received
        before = self._link_totals.get(field)
        now = time.monotonic()
        total_kib = sent + received
        self._link_totals[field] = (now, total_kib)
        if before is None:
            return Missing.NO_SAMPLE_YET
        then, earlier_kib = before
        if total_kib < earlier_kib:  # A reset zeroes the counters.
            return Missing.NO_SAMPLE_YET
        return int((total_kib - earlier_kib) / (now - then) / 1000)
