"""Measures a job while it runs."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from aliquot.drivers.limiter import Counters, read_open_counters
from aliquot.host.machine import Machine
from aliquot.host.pulses import Pulses, watch_pulses
from aliquot.host.usage import Reading
from aliquot.model.grant import Slice
from aliquot.model.use import Tally, Use
from aliquot.support.quantity import MIB

# A job is read more often at first, so that a short one has some readings too.
_EARLY_S = 60
_EARLY_INTERVAL_S = 1
_INTERVAL_S = 5


class JobMeter:
    def __init__(
        self,
        slices: Sequence[Slice],
        machine: Machine,
        counters_file: Path,
        read: Callable[[], list[Reading]],
        began_clock_s: float | None = None,
    ) -> None:
        """`read` returns what the job uses of each slice now. A job with no limiter has no `counters_file`."""
        self._first_slices = self._slices = [piece.guaranteed() for piece in slices]
        self._ceilings_mib = [piece.ceiling_mib or None for piece in slices]
        self._outgrown_refusals: Sequence[int] = ()
        self._read = read
        self._devices = {device.id: device for device in machine.scan.devices}
        self._tallies = [Tally() for _ in slices]
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self._began = began_clock_s or time.monotonic()
        began_s = time.time() - (time.monotonic() - self._began)
        self._pulses = [Pulses(began_s) for _ in slices]
        for piece, pulses in zip(slices, self._pulses, strict=True):
            if piece.cores and piece.id in self._devices:  # A job with no cap is never advised one.
                watch_pulses(pulses, partial(machine.driver_of(piece).busy_samples, piece.id), self._finished)
        self._counters_descriptor: int | None = None
        # Kept open, since the file is removed the moment the job ends.
        with suppress(OSError):
            self._counters_descriptor = os.open(counters_file, os.O_RDONLY | os.O_NOFOLLOW)

    def start(self) -> None:
        # On a thread, so that a driver that hangs keeps no signal from the job.
        threading.Thread(target=self._run, daemon=True).start()

    def resize(self, slices: Sequence[Slice], outgrown_refusals: Sequence[int]) -> None:
        """Go by these sizes from now on. That many refusals of each slice's memory came under a lower limit."""
        with self._lock:
            for tally, before, after in zip(self._tallies, self._slices, slices, strict=True):
                if after.cores != before.cores:  # What it did under one cap says nothing of what it needs of another.
                    tally.forget_compute()
            self._slices = [piece.guaranteed() for piece in slices]
            self._outgrown_refusals = outgrown_refusals

    def finish(self) -> dict[str, Use]:
        """Return what the job used of each device, by the device's id."""
        with self._lock:
            self._finished.set()
        seconds = round(time.monotonic() - self._began, 1)
        counters = None
        if self._counters_descriptor is not None:
            counters = read_open_counters(self._counters_descriptor)
            os.close(self._counters_descriptor)
        uses = {}
        for position, (first, last) in enumerate(zip(self._first_slices, self._slices, strict=True)):
            use = replace(self._use(position, seconds, counters), ceiling_mib=self._ceilings_mib[position])
            if first != last:
                use = replace(use, first_memory_mib=first.memory_mib, first_cores=first.cores)
            uses[last.id] = use
        return uses

    def _use(self, position: int, seconds: float, counters: Counters | None) -> Use:
        piece = self._slices[position]
        device = self._devices.get(piece.id)
        if device is None:  # It was lost before the job was taken over from a dispatcher that had been killed.
            return Use(seconds, memory_mib=piece.memory_mib, cores=piece.cores)
        sampled = self._tallies[position].summary(
            seconds, device.model, device.memory_mib, piece.memory_mib, piece.cores
        )
        harmless_cores = self._pulses[position].harmless_cores(time.time())
        sampled = replace(sampled, harmless_cores=harmless_cores, is_soft=piece.mode == "soft")
        if counters is None:
            return sampled
        peak_bytes = counters.peak_bytes[position]
        outgrown = self._outgrown_refusals[position] if self._outgrown_refusals else 0
        was_refused = counters.refusals[position] > outgrown
        if not (peak_bytes or was_refused):
            # The limiter saw no allocation, maybe because the job escaped it, so nothing is known.
            return Use(seconds, device.model, device.memory_mib, piece.memory_mib, piece.cores)
        peak_mib = math.ceil(peak_bytes / MIB)
        return replace(
            sampled, memory_known_s=seconds, peak_memory_mib=peak_mib, is_peak_exact=True, refused=was_refused
        )

    @property
    def interval_s(self) -> int:
        """How long to leave until the next reading."""
        is_early = time.monotonic() - self._began < _EARLY_S
        return _EARLY_INTERVAL_S if is_early else _INTERVAL_S

    def _run(self) -> None:
        while True:
            interval_s = self.interval_s
            time.sleep(interval_s)
            with suppress(OSError):
                self.take_readings(interval_s)

    def take_readings(self, interval_s: int) -> list[Reading]:
        """Read each slice's use, and count it for that long. This is for a caller that doesn't use `start`."""
        readings = self._read()
        with self._lock:
            if self._finished.is_set():
                return readings
            for tally, reading in zip(self._tallies, readings, strict=True):
                if reading.memory_mib is not None:
                    tally.add_memory(reading.memory_mib, interval_s)
                if reading.cores is not None:
                    tally.add_compute(reading.cores, reading.cores, interval_s)
        return readings
