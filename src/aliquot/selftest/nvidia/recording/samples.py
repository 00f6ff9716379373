"""Records NVML's utilisation samples of busy processes, beside the time that each really had."""

import ctypes
import struct
import time
from contextlib import ExitStack

import pynvml

from aliquot.drivers.nvidia.nvml_raw import function
from aliquot.selftest.nvidia.harness import GpuHarness
from aliquot.selftest.nvidia.recording.rows import BusyProcesses, Poll, Sample
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.slices.worker_process import Worker

SAMPLE = struct.Struct("I4xQ4I")  # nvmlProcessUtilizationSample_t
_ROOM = 1024  # for samples, in one call
_SECOND_US = 10**6
_POLL_S = 0.02
_PART_OF_DURATION = 1 / 12  # for each number of processes


class _Poller:
    def __init__(self, uuid: str, processes: int, recorder: Recorder) -> None:
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self._call = function("nvmlDeviceGetProcessUtilization")
        self._processes = processes
        self._recorder = recorder
        self._newest_us = time.time_ns() // 1000  # the stamp of the newest sample so far
        self._second_asked_us = self._newest_us  # when the last second's samples were last asked for
        self._last: Poll | None = None

    def read(self, window: str, since_us: int) -> Poll:
        buffer = ctypes.create_string_buffer(_ROOM * SAMPLE.size)
        count = ctypes.c_uint(_ROOM)
        status = self._call(self._handle, buffer, ctypes.byref(count), ctypes.c_ulonglong(since_us))
        written = buffer.raw[: count.value * SAMPLE.size] if status == pynvml.NVML_SUCCESS else b""
        # A driver may count the whole buffer as written. What is still all zeros is ours.
        samples = [Sample(*fields) for fields in SAMPLE.iter_unpack(written) if any(fields)]
        return Poll(
            processes=self._processes,
            window=window,
            at=time.monotonic(),
            wall_us=time.time_ns() // 1000,
            since_us=since_us,
            status=status,
            samples=samples,
        )

    def poll(self) -> None:
        poll = self.read("new", self._newest_us)
        is_repeat = self._last is not None and (poll.status, poll.samples) == (self._last.status, self._last.samples)
        if poll.status != pynvml.NVML_ERROR_NOT_FOUND and not is_repeat:
            self._recorder.save(poll)
        self._last = poll
        for sample in poll.samples:
            if self._newest_us < sample.stamp_us <= poll.wall_us:
                self._newest_us = sample.stamp_us
        if poll.wall_us >= self._second_asked_us + _SECOND_US:
            self._second_asked_us = poll.wall_us
            self._recorder.save(self.read("second", poll.wall_us - _SECOND_US))
        time.sleep(_POLL_S)


def record_samples(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    (kernel,) = harness.kernels(1000)
    workers: list[Worker] = []
    with ExitStack() as stack:
        for processes in (1, 2, 4):
            while len(workers) < processes:
                workers.append(stack.enter_context(harness.warm_worker()))
            poller = _Poller(harness.device.id, processes, recorder)
            load = harness.burn(workers, kernel, duration_s * _PART_OF_DURATION, poller.poll)
            recorder.save(poller.read("all", since_us=0))
            listed_pids = [worker.listed_pid for worker in workers]
            own_pids = [worker.pid for worker in workers]
            recorder.save(BusyProcesses(own_pids, listed_pids, load.start, load.end, load.progress))
