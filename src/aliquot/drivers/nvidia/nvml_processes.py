"""The processes on a GPU or MIG instance, with their memory and their share of its time."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pynvml

from aliquot.drivers.nvidia.gpu_shares import GpuShares, Sample
from aliquot.drivers.nvidia.nvml_raw import LASTING, function, reason
from aliquot.model.readings import Missing, Process

_PROCESS = struct.Struct("I4xQ8x")  # nvmlProcessInfo_t: pid, bytes
_SAMPLE = struct.Struct("I4xQI12x")  # nvmlProcessUtilizationSample_t: pid, time, percent
_UNKNOWN_BYTES = 2**64 - 1
_FIRST_ROOM = 128  # entries
_TRIES = 4  # The list can grow between two calls.


class _Listing:
    """A call that fills an array."""

    def __init__(self, layout: struct.Struct, call: Callable[..., int]) -> None:
        self._layout = layout
        self._call = call
        self._buffer = ctypes.create_string_buffer(_FIRST_ROOM * layout.size)
        self._count = ctypes.c_uint()
        self._refusal: Missing | None = None

    def read(self, *arguments: object) -> Iterable[tuple[Any, ...]] | Missing:
        if self._refusal:
            return self._refusal
        for _ in range(_TRIES):
            room = len(self._buffer) // self._layout.size
            self._count.value = room
            status = self._call(self._buffer, ctypes.byref(self._count), *arguments)
            if status == pynvml.NVML_SUCCESS:
                return self._layout.iter_unpack(memoryview(self._buffer)[: self._count.value * self._layout.size])
            if status != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                break
            self._buffer = ctypes.create_string_buffer(2 * max(room, self._count.value) * self._layout.size)
        if status == pynvml.NVML_ERROR_NOT_FOUND:
            return ()
        why = reason(status)
        if why in LASTING:
            self._refusal = why
        return why


def _processes(kind: str) -> _Listing:
    call = function(f"nvmlDeviceGet{kind}RunningProcesses_v3", f"nvmlDeviceGet{kind}RunningProcesses_v2")
    return _Listing(_PROCESS, lambda buffer, count, handle: call(handle, count, buffer))


def _note_sizes(listed: Iterable[tuple[Any, ...]], memory: dict[int, int | None]) -> None:
    for pid, size in listed:
        if size == _UNKNOWN_BYTES:
            memory.setdefault(pid, None)
        else:  # A process in several lists has the same memory in each.
            memory[pid] = max(size, memory.get(pid) or 0)


class ProcessReader:
    def __init__(self, uuid: str = "", boards: Sequence[Path] = ()) -> None:
        self._compute = _processes("Compute")
        self._others = [_processes("Graphics"), _processes("MPSCompute")]
        call = function("nvmlDeviceGetProcessUtilization")
        self._samples = _Listing(_SAMPLE, lambda buffer, count, handle, since: call(handle, buffer, count, since))
        self._shares = GpuShares(uuid, boards)

    def read(self, handles: Sequence[Any]) -> tuple[Process, ...] | None:
        """Return None if they can't be listed. A MIG instance has a handle for each of its compute instances."""
        memory: dict[int, int | None] = {}
        for handle in handles:
            for listing in (self._compute, *self._others):
                listed = listing.read(handle)
                if not isinstance(listed, Missing):
                    _note_sizes(listed, memory)
                elif listing is self._compute:
                    return None
        ratios = self._shares.read(memory, partial(self._read_samples, handles[0]))
        if ratios is None:
            return tuple(Process(pid, size, busy_ratio=None) for pid, size in memory.items())
        return tuple(Process(pid, size, ratios.get(pid, 0.0)) for pid, size in memory.items())

    def _read_samples(self, handle: Any, since_us: int) -> list[Sample] | None:
        samples = self._samples.read(handle, ctypes.c_ulonglong(since_us))
        return None if isinstance(samples, Missing) else list(map(Sample._make, samples))
