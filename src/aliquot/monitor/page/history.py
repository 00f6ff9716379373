"""The last few samples of each device and slice, at a byte a figure."""

from msgspec import Struct

from aliquot.model.holding import Owner
from aliquot.model.shares import SliceUse
from aliquot.monitor.snapshot import DeviceUse, Snapshot

POINTS = 120
FULL = 200  # the byte for 100%; those above it show an overrun
UNKNOWN = 255

_Key = tuple[str, Owner | None, int | None]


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
        self._times = [*self._times[1 - POINTS :], round(snapshot.time, 2)]
        before, self._series = self._series, {}
        for device in snapshot.devices:
            uses: tuple[DeviceUse | SliceUse, ...] = (device, *device.slices)
            for use in uses:
                limit_bytes = use.memory_limit_bytes if isinstance(use, SliceUse) else None
                key = _key(device, use)
                self._series[key] = before.get(key, Series()).extended(
                    use.memory_used_bytes, limit_bytes or device.memory_total_bytes, use.compute_used_ratio
                )

    def of(self, snapshot: Snapshot) -> Recent:
        """For the snapshot that was added last."""
        devices = [
            DeviceHistory(self._series[_key(device, device)], [self._series[_key(device, s)] for s in device.slices])
            for device in snapshot.devices
        ]
        return Recent(snapshot, self._times, devices)


def _key(device: DeviceUse, use: DeviceUse | SliceUse) -> _Key:
    # By name, since a device that has never answered has no UUID.
    return (device.name, use.owner, use.part_id) if isinstance(use, SliceUse) else (device.name, None, None)


def _append(points: bytes, ratio: float | None) -> bytes:
    known = ratio is not None and ratio >= 0  # which NaN is not
    return points[1 - POINTS :] + bytes([round(min((ratio or 0) * FULL, UNKNOWN - 1)) if known else UNKNOWN])
