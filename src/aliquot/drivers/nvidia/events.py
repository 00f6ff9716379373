"""Counts of what has happened to a GPU: XIDs, and samples in which its clock was held back."""

from collections import Counter, deque
from collections.abc import Iterable

from aliquot.model.readings import GpuReading
from aliquot.vendors.nvidia.fields import CLOCK_EVENT_REASONS

_CLOCK_EVENTS = (
    *("gpu_idle", "clocks_setting", "power_cap", "hw_slowdown", "sync_boost"),
    *("sw_thermal", "hw_thermal", "hw_power_brake", "display_clocks"),
)  # by bit


class Window:
    def __init__(self, size_ms: int) -> None:
        self.size_ms = size_ms
        self.counts = Counter[str]()
        self._seen: deque[tuple[float, Counter[str]]] = deque()

    def add(self, now_s: float, events: Iterable[str]) -> None:
        if new := Counter(events):
            self._seen.append((now_s, new))
            self.counts += new
        while self._seen and self._seen[0][0] <= now_s - self.size_ms / 1000:
            self.counts -= self._seen.popleft()[1]


class Events:
    def __init__(self, xid_window_ms: int, clock_window_ms: int) -> None:
        self.watched = False
        self.xids = Counter[int]()
        self.last_xid = 0
        self.recent_xids, self.clock_events = Window(xid_window_ms), Window(clock_window_ms)

    def add(self, gpu: GpuReading, now_s: float) -> None:
        xids = gpu.xids or ()
        self.watched |= gpu.xids is not None
        self.xids.update(xids)
        self.last_xid = xids[-1] if xids else self.last_xid
        self.recent_xids.add(now_s, map(str, xids))
        reasons = gpu.fields.get(CLOCK_EVENT_REASONS)
        bits = reasons if isinstance(reasons, int) else 0
        self.clock_events.add(now_s, (name for bit, name in enumerate(_CLOCK_EVENTS) if bits >> bit & 1))
