"""Runs workers on the device that the selftest holds, and measures them from outside."""

import os
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple

from aliquot.host.state import STATE_VARIABLE, ledger_path, why_unfit_for_a_ledger
from aliquot.model.device import Device
from aliquot.selftest.processes import ALIQUOT, PATIENCE_S
from aliquot.selftest.results import CannotLookError, DisturbedError
from aliquot.selftest.slices import host_memory
from aliquot.selftest.slices.messages import Filled, Progress
from aliquot.selftest.slices.progress import percent_of_device
from aliquot.selftest.slices.worker_process import Worker
from aliquot.support.native import BOARD_FILE

_WORKER_HOST_MIB = 250  # a process with the vendor's libraries loaded, and `aliquot run` around it
_START_DELAY_S = 0.1
_WATCH_INTERVAL_S = 1
_MOST_SETTLING_S = 3
_TEARDOWN_S = 2  # for which a driver may go on listing a process that has ended


def new_state_dir() -> tempfile.TemporaryDirectory[str]:
    """Make a folder for the ledger of the selftest's own jobs. Under Slurm, TMPDIR is often on a shared disk."""
    usual = Path(tempfile.gettempdir())
    parent = "/var/tmp" if why_unfit_for_a_ledger(usual) else usual
    return tempfile.TemporaryDirectory(prefix="aliquot-selftest-", dir=parent)


def require_host_memory() -> None:
    """Raise CannotLookError if one more worker could take the last of this container's memory."""
    free_mib = host_memory.free_host_mib()
    if free_mib < _WORKER_HOST_MIB:
        raise CannotLookError(
            f"a test program needs about {_WORKER_HOST_MIB} MiB of the host's memory, and this container's limit "
            f"leaves {free_mib:.0f}. In an agent's pod, raise the chart's agent.resources.limits.memory"
        )


class Kernel(NamedTuple):
    amount: int  # what tells the vendor's worker how long a kernel to launch
    launch_s: float  # what one launch takes in a stream of them, with the device to itself and no limiter


class Load(NamedTuple):
    """Workers that were kept busy together."""

    start: float
    end: float
    progress: list[Progress]  # for each worker

    @property
    def settled(self) -> float:
        """The moment by which a job has spent the credit that it started with."""
        return self.start + min(_MOST_SETTLING_S, (self.end - self.start) / 4)

    def percents(self) -> list[float]:
        return [percent_of_device(progress, self.settled, self.end) for progress in self.progress]


class Harness(ABC):
    """Starts workers on one device, and watches for other programs on it.

    Its jobs are in a ledger of their own, since in the machine's the selftest holds the whole device.
    `keep_hold` raises DisturbedError if the device is no longer the selftest's. `variables` keep a worker to it.
    """

    noun: ClassVar[str]  # for the device
    program_noun: ClassVar[str]  # for a worker that has no slice
    worker_module: ClassVar[str]  # It has the functions identify, warm_up, fill, free_all and burn.
    run_flag: ClassVar[str]  # with which `aliquot run` gives one such device
    ways: ClassVar[tuple[str, ...]]  # to allocate. Every driver has the first.

    def __init__(
        self, device: Device, state_dir: Path, keep_hold: Callable[[], None], variables: Mapping[str, str]
    ) -> None:
        self.device = device
        self.slice_mib = min(4096, device.memory_mib // 5)  # Four slices fit, and so does one that passes its limit.
        self.environment = {**os.environ, **variables, STATE_VARIABLE: str(state_dir)}
        self._keep_hold = keep_hold
        self._workers: list[Worker] = []
        self._torn_down_by = 0.0
        self.idle_mib = self.used_mib()

    @staticmethod
    def board_in(state_dir: Path) -> Path:
        return state_dir / ledger_path().name / BOARD_FILE

    @abstractmethod
    def used_mib(self) -> int:
        """Return the whole device's used memory, which needs no process ids and which no limiter has a say in."""

    @abstractmethod
    def process_bytes(self) -> dict[int, int]:
        """Return each program's memory, by the id that the driver lists it under."""

    @abstractmethod
    def busy_ratios(self, jobs: Collection[Worker]) -> dict[Worker, float | None]:
        """Return each job's share of the device's time since the last call, from the reader that the exporter uses."""

    @abstractmethod
    def usual_kernel(self) -> Kernel:
        """Return a kernel of about a millisecond. Ask while nothing else runs, since it may have to be timed."""

    def fill(self, job: Worker, way: str, most_mib: int) -> Filled:
        """Have the job allocate in one of the `ways`, until it is refused or has that much more."""
        filled: Filled = job.ask("fill", way, most_mib, shape=Filled)
        return filled

    def watch(self) -> None:
        """Raise DisturbedError if anyone else has the device."""
        self._keep_hold()
        # In a container the driver's process ids aren't ours, so other programs are found by counting.
        while len(self.process_bytes()) > len(self._workers):
            if time.monotonic() > self._torn_down_by:
                raise DisturbedError(f"another program has started to use {self.noun} {self.device.index}")
            time.sleep(0.1)

    @contextmanager
    def worker(self, cap: int | None = None) -> Iterator[Worker]:
        """Start a worker. With a cap, it runs in a slice under `aliquot run`, where 0 leaves compute uncapped."""
        self.watch()
        require_host_memory()
        name = self.program_noun
        command = [sys.executable, "-m", self.worker_module, self.device.id]
        if cap is not None:
            name = "the job"
            sizes = (self.run_flag, f"--memory={self.slice_mib}", f"--cores={cap}")
            command = [*ALIQUOT, "run", "--no-wait", *sizes, "--", *command]
        worker = Worker(name, command, self.environment, self.watch)
        self._workers.append(worker)
        try:
            worker.identify()
            yield worker
        finally:
            worker.stop()
            self._workers.remove(worker)
            self._torn_down_by = time.monotonic() + _TEARDOWN_S

    @contextmanager
    def warm_worker(self, cap: int | None = None) -> Iterator[Worker]:
        """Start a worker that has opened the device and loaded its kernel, which can take seconds."""
        with self.worker(cap) as worker:
            worker.ask("warm_up")
            # Workers start one at a time, so the id that has appeared is this one's, in a container too.
            appeared = self.process_bytes().keys() - {other.listed_pid for other in self._workers}
            if len(appeared) == 1:
                worker.listed_pid = appeared.pop()
            yield worker

    def burn(
        self, workers: Sequence[Worker], kernel: Kernel, seconds: float, meanwhile: Callable[[], None] | None = None
    ) -> Load:
        """Keep the workers busy. `meanwhile` is called again and again until the end, and does its own waiting."""
        start = time.monotonic() + _START_DELAY_S
        end = start + seconds
        for worker in workers:
            worker.send("burn", kernel.amount, kernel.launch_s, start, end)
        watched = start
        while meanwhile is not None and time.monotonic() < end:
            meanwhile()
            if time.monotonic() > watched + _WATCH_INTERVAL_S:
                watched = time.monotonic()
                self.watch()
        progress = [worker.receive(Progress, seconds + PATIENCE_S) for worker in workers]
        self.watch()
        return Load(start, end, progress)
