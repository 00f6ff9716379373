"""Reads a set of DCGM fields from NVML, asking only for what can have changed."""

import ctypes
import struct
import time
from collections.abc import Callable, Iterable, Set
from typing import Any

import pynvml

from aliquot.drivers.nvidia.nvml_queries import QUERIES, Query
from aliquot.drivers.nvidia.nvml_raw import LASTING, function, reason
from aliquot.drivers.nvidia.readings import Fields
from aliquot.model.readings import Missing


def _run(first: int, last: int, first_in_nvml: int) -> dict[int, int]:
    return {field: first_in_nvml + field - first for field in range(first, last + 1)}


_INSTANT_POWER = 157
# NVML's ids for what its one batched call gives.
_BATCHED = {
    140: 82, 156: 83, _INSTANT_POWER: 186, 202: 94,
    **_run(240, 247, 74),  # time spent throttled
    **_run(300, 301, 1), **_run(310, 323, 3), **_run(324, 333, 18),  # ECC
    **_run(390, 392, 29), 393: 143, 394: 142, 395: 145, 396: 144,  # retired pages and remapped rows
    **_run(400, 405, 32), 409: 38, **_run(410, 415, 39), 419: 45,  # NVLink's errors
    **_run(420, 425, 46), 429: 52, **_run(430, 435, 53), 439: 59,
}  # fmt: skip
# NVLink's bandwidth, by the link that NVML calls its scope.
_LINKS = {**_run(440, 445, 0), **_run(475, 480, 6), **_run(446, 448, 12), **_run(494, 496, 15), 449: 0xFFFFFFFF}
_SENT_KIB, _RECEIVED_KIB = 138, 139

BATCHED_FIELDS = (*_BATCHED, *_LINKS)
FIELDS = frozenset((*BATCHED_FIELDS, *(field for query in QUERIES for field in query.fields)))

_QUESTION, _ANSWER = struct.Struct("II32x"), struct.Struct("24xII8s")  # nvmlFieldValue_t
_VALUE_TYPES = tuple(struct.Struct(code).unpack_from for code in "dILQqiH")


def questions(field: int) -> list[tuple[int, int]]:
    """The ids and scopes by which nvmlDeviceGetFieldValues is asked for one of BATCHED_FIELDS."""
    link = _LINKS.get(field)
    return [(_BATCHED[field], 0)] if link is None else [(_SENT_KIB, link), (_RECEIVED_KIB, link)]


class FieldReader:
    def __init__(self, handle: Any, fields: Set[int], queries: Iterable[Query] = QUERIES) -> None:
        self._handle = handle
        self._settled: Fields = {}
        self._queries = [
            query._replace(fields=asked)
            for query in queries
            if (asked := {field: convert for field, convert in query.fields.items() if field in fields})
        ]
        self._get_values: Callable[..., int] = function("nvmlDeviceGetFieldValues")
        self._link_totals: dict[int, tuple[float, float]] = {}
        self._prepare(sorted(fields & set(BATCHED_FIELDS)))

    def read(self) -> Fields:
        found = self._settled.copy()
        for query in self._queries:
            try:
                answer = query.ask(self._handle)
            except pynvml.NVMLError as error:
                found |= dict.fromkeys(query.fields, why := reason(error.value))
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
        self._batch, self._count = batch, len(asked)
        self._buffer = ctypes.create_string_buffer(packed, len(packed))

    def _read_batch(self, found: Fields) -> None:
        failure = self._get_values(self._handle, self._count, self._buffer)
        answers = (
            reason(failure or status) if failure or status else _VALUE_TYPES[kind](value)[0]
            for kind, status, value in _ANSWER.iter_unpack(self._buffer)
        )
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

    def _bandwidth(self, field: int, sent: float | Missing, received: float | Missing) -> int | Missing:
        """In DCGM's unit, a thousand KiB a second."""
        if isinstance(sent, Missing):
            return sent
        if isinstance(received, Missing):
            return received
        before = self._link_totals.get(field)
        now, total = self._link_totals[field] = time.monotonic(), sent + received
        if not before or total < before[1]:  # A reset zeroes the counters.
            return Missing.NO_SAMPLE_YET
        return int((total - before[1]) / (now - before[0]) / 1000)
