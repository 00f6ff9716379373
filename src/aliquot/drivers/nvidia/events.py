"""Counts of what has happened to a GPU: XIDs, and samples in which its clock was held back."""

from collections import Counter, deque
from collections.abc import Iterable

from aliquot.drivers.nvidia.readings import GpuReading
from aliquot.vendors.nvidia.fields import CLOCK_EVENT_REASONS

_CLOCK_EVENT_BITS = {
    "gpu_idle": 0x1,
    "clocks_setting": 0x2,
    "power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
    "display_clocks": 0x100,
}


class Window:
    """Counts each kind of event over the last `size_ms`."""

    def __init__(self, size_ms: int) -> None:
        self.size_ms = size_ms
        self.counts = Counter[str]()
        self._added: deque[tuple[float, Counter[str]]] = deque()  # with the time of each, oldest first

    def add(self, now_s: float, events: Iterable[str]) -> None:
        if new := Counter(events):
            self._added.append((now_s, new))
            self.counts += new
        start_s = now_s - self.size_ms / 1000
        while self._added and self._added[0][0] <= start_s:
            _, expired = self._added.popleft()
            self.counts -= expired


class Events:
    def __init__(self, xid_window_ms: int, clock_window_ms: int) -> None:
        self.watched = False  # whether XIDs could ever be watched
        self.xids = Counter[int]()
        self.last_xid = 0
        self.recent_xids = Window(xid_window_ms)
        self.clock_events = Window(clock_window_ms)

    def add(self, gpu: GpuReading, now_s: float) -> None:
        if gpu.xids is not None:
            self.watched = True
        if gpu.xids:
            self.xids.update(gpu.xids)
            self.last_xid = gpu.xids[-1]
        self.recent_xids.add(now_s, map(str, gpu.xids or ()))

        reasons = gpu.fields.get(CLOCK_EVENT_REASONS)
        bits = reasons if isinstance(reasons, int) else 0
        self.clock_events.add(now_s, [name for name, bit in _CLOCK_EVENT_BITS.items() if bits & bit])
