"""Measures a job whose GPUs came from Slurm or Kubernetes: `python -m aliquot.host.sampler FILE PID OWN_GPUS`.

It runs beside the job, whose processes descend from PID. OWN_GPUS is how many GPUs the job has to itself. On SIGUSR1 it
writes FILE, as `aliquot run --record` does.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from aliquot.drivers.base import Driver
from aliquot.drivers.limiter import read_counters
from aliquot.host.child import wait_for_signal
from aliquot.host.machine import Machine
from aliquot.host.meter import JobMeter
from aliquot.host.processes import ProcessTree
from aliquot.host.usage import Reading
from aliquot.model.device import Device
from aliquot.model.grant import Slice, decode_slices
from aliquot.model.readings import total
from aliquot.model.use import USE_VERSION, JobUse, Use
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError
from aliquot.support.native import BOARD_FILE, COUNTERS_FILE, GRANT_FILE, POD_LIMITER_DIR
from aliquot.support.quantity import MIB

_BOARD = POD_LIMITER_DIR / BOARD_FILE
_COUNTERS = POD_LIMITER_DIR / COUNTERS_FILE


class _Sampler:
    def __init__(self, job_pid: int, own_gpus: int) -> None:
        self._job_pid = job_pid
        self._machine = Machine()
        # A pod with whole GPUs has the file too, but its limiter steps aside and counts nothing.
        self._is_limited = read_counters(_COUNTERS).job_id != 0
        if self._is_limited:
            self._slices = decode_slices((POD_LIMITER_DIR / GRANT_FILE).read_text())
        else:
            self._slices = tuple(map(_all_of, self._machine.allowed("GPU", os.environ)))
        self._devices = {device.id: device for device in self._machine.scan.devices}
        if not self._slices or any(piece.id not in self._devices for piece in self._slices):
            raise AliquotError("; ".join(self._machine.scan.problems) or "its GPUs can't be seen")
        self._has_them_alone = len(self._slices) == own_gpus
        self.meter = JobMeter(self._slices, self._machine, _COUNTERS, self._read)

    def _read(self) -> list[Reading]:
        return [self._read_one(position, piece) for position, piece in enumerate(self._slices)]

    def _read_one(self, position: int, piece: Slice) -> Reading:
        use = self._machine.memory_use(piece)
        listed = use.compute_bytes if use else {}
        own_pids = self._own_pids(piece, listed)
        memory_mib = None
        if self._is_limited:
            memory_mib = read_counters(_COUNTERS).used_bytes[position] // MIB
        elif use and own_pids is not None:
            memory_mib = sum(listed[pid] for pid in own_pids) // MIB
        cores = None
        if use and own_pids is not None:
            busy = self._machine.driver_of(piece).busy_percent(piece.id, listed.keys(), _BOARD)
            percent = None if busy is None else total(busy.get(pid, 0.0) for pid in own_pids)
            cores = None if percent is None else round(percent)
        return Reading(memory_mib=memory_mib, peak_memory_mib=None, cores=cores)

    def _own_pids(self, piece: Slice, listed: Collection[int]) -> set[int] | None:
        """Return the job's among a GPU's processes, or None if they can't be told from the others."""
        if self._is_limited:
            return _own_pids_in_pod(self._machine.driver_of(piece), listed)
        if self._has_them_alone:
            return set(listed)
        return ProcessTree().with_descendants([self._job_pid]).intersection(listed)

    def finish(self) -> dict[str, Use]:
        uses = self.meter.finish()
        if not self._is_limited:
            return uses
        # The limiter gives us the slice's size for the GPU's, also once the slice has all of the cores.
        return {device_id: replace(use, device_mib=None) for device_id, use in uses.items()}


def _all_of(device: Device) -> Slice:
    return Slice(id=device.id, kind=device.kind, index=device.index, memory_mib=device.memory_mib, cores=100)


def _own_pids_in_pod(driver: Driver, listed: Collection[int]) -> set[int] | None:
    """The driver lists processes by the host's ids, which a limiter that meters them posts on the board."""
    counters = read_counters(_COUNTERS)
    if not counters.pids:
        return set()
    if posted := driver.pids_of_job(_BOARD, counters.job_id).intersection(listed):
        return posted
    return set(listed) if len(listed) == 1 else None


def main() -> None:
    path, job_pid, own_gpus = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    began = time.time()
    try:
        sampler = _Sampler(job_pid, own_gpus)
        # Only now, so that a driver that hangs while it is scanned can't keep the job from ending.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        sampler.meter.start()
        while wait_for_signal({signal.SIGUSR1}, 5) is None:
            if os.getppid() != job_pid:
                return
        use = JobUse(USE_VERSION, user="", name="", began=began, status=0, devices=sampler.finish())
        write_atomically(path, msgspec.json.encode(use) + b"\n")
    except (AliquotError, OSError) as error:
        print(f"aliquot: this task's use of its GPUs is not measured: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
    os._exit(0)  # The meter's thread may be stuck in the driver.
