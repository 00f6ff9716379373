"""Measures a job while it runs, from the process that started it."""

import os
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from aliquot.host.counters import read_open_counters
from aliquot.host.ledger import Job, Ledger
from aliquot.host.machine import Machine
from aliquot.host.usage import measure
from aliquot.model.use import Tally, Use
from aliquot.support.quantity import MIB

_EARLY_S = 60
_EARLY_INTERVAL_S, _INTERVAL_S = 1, 5


class Meter:
    def __init__(self, job: Job, ledger: Ledger, machine: Machine) -> None:
        self._job, self._ledger, self._machine = job, ledger, machine
        self._tallies = [Tally() for _ in job.slices]
        self._lock = threading.Lock()
        self._began = time.monotonic()
        self._counters: int | None = None
        # Kept open, since the next job clears the folder away the moment this one ends.
        with suppress(OSError):
            self._counters = os.open(ledger.folder(job.id).counters_file, os.O_RDONLY | os.O_NOFOLLOW)

    def start(self) -> None:
        """On a thread, so that a driver that hangs keeps no signal from the job."""
        threading.Thread(target=self._run, daemon=True).start()

    def finish(self) -> dict[str, Use]:
        self._lock.acquire()
        seconds = round(time.monotonic() - self._began, 1)
        counters = None if self._counters is None else read_open_counters(self._counters)
        devices = {device.id: device for device in self._machine.scan.devices}
        uses = {}
        for at, (piece, tally) in enumerate(zip(self._job.slices, self._tallies, strict=True)):
            device = devices[piece.id]
            use = tally.summary(seconds, device.model, device.memory_mib, piece.memory_mib, piece.cores)
            if counters and (counters.peak_bytes[at] or counters.refusals[at]):  # The limiter saw every allocation.
                peak_mib, refused = -(-counters.peak_bytes[at] // MIB), counters.refusals[at] > 0
                use = replace(
                    use, memory_known_s=seconds, peak_memory_mib=peak_mib, is_peak_exact=True, refused=refused
                )
            elif counters:  # It saw none, maybe because the job escaped it.
                use = Use(seconds, device.model, device.memory_mib, piece.memory_mib, piece.cores)
            uses[piece.id] = use
        return uses

    def _run(self) -> None:
        while True:
            interval_s = _EARLY_INTERVAL_S if time.monotonic() - self._began < _EARLY_S else _INTERVAL_S
            time.sleep(interval_s)
            with suppress(OSError):
                samples = measure(self._job, self._ledger, self._machine)
                with self._lock:
                    for tally, sample in zip(self._tallies, samples, strict=True):
                        if sample.memory_mib is not None:
                            tally.add_memory(sample.memory_mib, interval_s)
                        if sample.cores is not None:
                            tally.add_compute(sample.cores, sample.cores, interval_s)
