"""Looks for pulses in the driver's own samples, which are finer than a job's readings."""

import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from aliquot.drivers.base import BusySample
from aliquot.model.credit import cap_never_reached
from aliquot.model.use import quantile

# A driver averages whatever it has sampled since it was last asked. NVIDIA's samples six times a second.
_ASK_EVERY_S = 0.12
_LATE_S = 2  # A sample may be this old when it first shows.
_KEPT_S = 10  # by the driver
_ROUNDING_PERCENT = 0.5
_MOST_MISSED = 0.02  # of the job's time
# Of its work. Holding back the rest, such as a busy start, can add at most a fiftieth to the job's time.
_COVERED = 0.99
# With this much work that needs a cap this high, the job is taken to need the whole device, and is not watched further.
_HOPELESS_MS = 30_000
_HOPELESS_CORES = 60

SampleSource = Callable[[float], Sequence[BusySample] | None]  # those after a time, or None if the driver gives none


class Pulses:
    """The caps that a device's work would have needed, period by period. Times are in seconds since 1970.

    The work of a job's neighbours counts too, since a driver may credit a whole period to any one of them.
    """

    def __init__(self, began_s: float) -> None:
        self._began_s = began_s
        self._asked_s = began_s
        self._sampled_until_s = began_s
        self._missed_s = 0.0
        self._work_ms: Counter[int] = Counter()  # by the cap that it needed

    def ask(self, source: SampleSource, now_s: float) -> None:
        since_s = max(self._sampled_until_s, self._asked_s - _LATE_S)
        samples = source(since_s)
        waited_s = now_s - self._asked_s
        self._asked_s = now_s
        if samples is None:
            self._missed_s += waited_s
            return
        self._missed_s += max(0, waited_s - _KEPT_S)

        busy_s: dict[float, float] = defaultdict(float)  # by the end of its period
        counted_until_s: dict[int, float] = {}  # by process
        for sample in sorted(samples, key=lambda sample: sample.ended_s):
            covered_s = sample.ended_s - counted_until_s.get(sample.pid, since_s)
            if covered_s > 0:
                busy_s[sample.ended_s] += covered_s * (sample.percent + _ROUNDING_PERCENT) / 100
                counted_until_s[sample.pid] = sample.ended_s
        work_ms = self._work_ms.copy()  # Another thread may be reading it.
        for ended_s, seconds in busy_s.items():
            work_ms[cap_never_reached(seconds, ended_s - since_s)] += round(1000 * seconds)
            since_s = self._sampled_until_s = ended_s
        self._work_ms = work_ms

    @property
    def is_hopeless(self) -> bool:
        return sum(ms for cores, ms in self._work_ms.items() if cores > _HOPELESS_CORES) > _HOPELESS_MS

    @property
    def is_worth_asking(self) -> bool:
        gives_no_samples = self._missed_s > _KEPT_S and not self._work_ms
        return not (self.is_hopeless or gives_no_samples)

    def harmless_cores(self, now_s: float) -> int | None:
        """Return the least cap that the samples show to be harmless, or None if they show nothing."""
        if self.is_hopeless:
            return 100
        unasked_s = max(0, now_s - self._asked_s - 2 * _ASK_EVERY_S)
        if self._missed_s + unasked_s > _MOST_MISSED * (now_s - self._began_s):
            return None
        return quantile(self._work_ms, _COVERED)


def watch_pulses(pulses: Pulses, source: SampleSource, finished: threading.Event) -> None:
    """Keep asking the driver, on a thread, until the job has finished."""

    def run() -> None:
        while pulses.is_worth_asking and not finished.wait(_ASK_EVERY_S):
            pulses.ask(source, time.time())

    # The thread inherits the mask, and so takes no signal that the main thread is to wait for.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        threading.Thread(target=run, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
