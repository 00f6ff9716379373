"""The last few samples of each device and slice, at a byte a figure."""

from typing import NamedTuple

from msgspec import Struct

from aliquot.model.holding import Owner
from aliquot.model.shares import SliceUse
from aliquot.monitor.snapshot import DeviceUse, Snapshot

POINTS = 120
FULL = 200  # the byte for 100%; those above it show an overrun
UNKNOWN = 255


class _Key(NamedTuple):
    device: str  # its name
    model: str  # Two vendors may both have a GPU 0.
    owner: Owner | None = None  # None for the whole device
    part_id: int | None = None


class Series(Struct, frozen=True):
    """Oldest first, and ending at the latest sample."""

    memory: bytes = b""  # of a slice's limit, or else of the device
    compute: bytes = b""  # of the device

    def extended(self, used_bytes: int | None, of_bytes: int | None, compute_ratio: float | None) -> "Series":
        memory_ratio = used_bytes / of_bytes if used_bytes is not None and of_bytes else None
        return Series(_append(self.memory, memory_ratio), _append(self.compute, compute_ratio))


class DeviceHistory(Struct, frozen=True):
    whole: Series
    slices: list[Series]


class Recent(Struct, frozen=True):
    snapshot: Snapshot
    times: list[float]
    devices: list[DeviceHistory]  # in the snapshot's order


class History:
    def __init__(self) -> None:
        self._times: list[float] = []
        self._series: dict[_Key, Series] = {}

    def add(self, snapshot: Snapshot) -> None:
        """Whatever the snapshot lacks is forgotten."""
        self._times = [*self._times[-(POINTS - 1) :], round(snapshot.time, 2)]
        before = self._series
        self._series = {}

        def extend(key: _Key, use: DeviceUse | SliceUse, of_bytes: int | None) -> None:
            series = before.get(key, Series())
            self._series[key] = series.extended(use.memory_used_bytes, of_bytes, use.compute_used_ratio)

        for device in snapshot.devices:
            extend(_device_key(device), device, device.memory_total_bytes)
            for use in device.slices:
                extend(_slice_key(device, use), use, use.memory_limit_bytes or device.memory_total_bytes)

    def of(self, snapshot: Snapshot) -> Recent:
        """Return the history behind the snapshot that was added last."""
        devices = []
        for device in snapshot.devices:
            slices = [self._series[_slice_key(device, use)] for use in device.slices]
            devices.append(DeviceHistory(self._series[_device_key(device)], slices))
        return Recent(snapshot, self._times, devices)


def _device_key(device: DeviceUse) -> _Key:
    return _Key(device.name, device.model)


def _slice_key(device: DeviceUse, use: SliceUse) -> _Key:
    return _Key(device.name, device.model, use.owner, use.part_id)


def _append(points: bytes, ratio: float | None) -> bytes:
    point = UNKNOWN
    if ratio is not None and ratio >= 0:  # which NaN is not
        point = round(min(ratio * FULL, UNKNOWN - 1))
    return points[-(POINTS - 1) :] + bytes([point])
