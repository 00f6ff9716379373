"""Reads every vendor's devices at the same time, so that one that hangs holds up no other."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple

from aliquot.drivers.errors import DriverAbsentError
from aliquot.drivers.meter import DeviceReading, Meter, Poll, VendorsReading, Wanted
from aliquot.drivers.workers import Worker
from aliquot.model.readings import Problems
from aliquot.support.errors import AliquotError


class Collected(NamedTuple):
    devices: list[DeviceReading]
    extras: list[object]  # as in MeterReport
    failures: dict[str, str]  # by the UUID of a device that didn't answer
    problems: Problems


class _MeterThreads(Generic[VendorsReading]):
    """One meter, with a thread for its driver and one for each of its devices."""

    def __init__(self, meter: Meter[VendorsReading], patience_s: float) -> None:
        self.meter = meter
        self.workers: dict[str, Worker] = {}  # by device
        self._patience_s = patience_s
        self._lister = Worker(meter.source, patience_s)
        self._last_readings: dict[str, VendorsReading] = {}
        self._waits: dict[str, Callable[[], VendorsReading | AliquotError]] = {}

    def start_listing(self) -> Callable[[], list[str] | AliquotError]:
        return self._lister.start(lambda: list(self.meter.devices()))

    def add_devices(self, devices: Iterable[str]) -> None:
        """None is ever removed. One that has fallen off the bus isn't listed, and must go on showing as down."""
        for device in devices:
            if device not in self.workers:
                self.workers[device] = Worker(device, self._patience_s)

    def start_reading(self, wanted: Wanted) -> None:
        for device, worker in self.workers.items():
            self._waits[device] = worker.start(partial(self.meter.read, device, wanted))

    def finish_reading(self, found: Collected) -> list[Poll[VendorsReading]]:
        """Wait for the devices, and note their problems in `found`. One that has never answered gives no poll."""
        polls = []
        for device, wait in self._waits.items():
            outcome = wait()
            if not isinstance(outcome, AliquotError):
                found.problems[device] = None
                self._last_readings[device] = outcome
                polls.append(Poll(device, outcome, answered=True))
                continue
            found.problems[device] = str(outcome)
            if last := self._last_readings.get(device):
                found.failures[last.uuid] = str(outcome)
                polls.append(Poll(device, last.without_figures(), answered=False))
        return polls


class Collector:
    def __init__(self, meters: Sequence[Meter[Any]], patience_s: float) -> None:
        self._vendors = [_MeterThreads(meter, patience_s) for meter in meters]

    def read(self, wanted: Wanted) -> Collected:
        found = Collected(devices=[], extras=[], failures={}, problems=self._find_devices())
        for vendor in self._vendors:
            vendor.start_reading(wanted)
        polls = [vendor.finish_reading(found) for vendor in self._vendors]
        for vendor, its_polls in zip(self._vendors, polls, strict=True):
            report = vendor.meter.report(its_polls, wanted)
            found.devices.extend(report.devices)
            found.extras.extend(report.extras)
            found.problems.update(report.problems)
        return found

    def close(self) -> None:
        for vendor in self._vendors:
            vendor.meter.close()

    def _find_devices(self) -> Problems:
        waits = [vendor.start_listing() for vendor in self._vendors]
        problems: Problems = {}
        absent = []
        for vendor, wait in zip(self._vendors, waits, strict=True):
            outcome = wait()
            if isinstance(outcome, AliquotError):
                problems[vendor.meter.source] = str(outcome)
            else:
                problems[vendor.meter.source] = None
                vendor.add_devices(outcome)
            if isinstance(outcome, DriverAbsentError) and not vendor.workers:
                absent.append(vendor.meter.source)

        # Most machines have one vendor's driver. That the others' are absent matters only if there is nothing to read.
        if any(vendor.workers or vendor.meter.reads_remotely for vendor in self._vendors):
            for source in absent:
                del problems[source]
        return problems
