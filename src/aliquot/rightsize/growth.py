"""How fast a workload's memory is growing. No I/O.

Once a pod is cut, others take the room that it gave up. So a cut has to allow for the growth that can be seen coming.
"""

from collections import Counter
from collections.abc import Sequence

from aliquot.monitor.advice.runs import Run

_DAY_HOURS = 24
_COMPARED_HOURS = 6
_COMPARED_DAYS = 2
_LEAST_GROWTH = 0.04  # in a day. Less can't be told from the differences between one pod and the next.
_DAYS_AHEAD = 7
_LASTING_S = 6 * 3600


def weeks_growth_mib(runs: Sequence[Run], now: int) -> int:
    """Return what it would gain in a week, if its latest hours are all above the same hours of the days before.

    The same hours are compared so that a daily cycle is no growth, and the least rise counts so that a spike is none.
    """
    # Pods that come and go need no allowance, since each new one is admitted with the latest size.
    if not _has_lasting_pod(runs):
        return 0
    latest = now // 3600
    peaks: dict[int, int] = {}
    rises = []
    for day in range(_COMPARED_DAYS + 1):
        for hour in range(latest - day * _DAY_HOURS - _COMPARED_HOURS, latest - day * _DAY_HOURS + 1):
            if peak_mib := max((run.hourly_peaks_mib.get(hour, 0) for run in runs), default=0):
                peaks[hour] = peak_mib
            if hour in peaks and hour + _DAY_HOURS in peaks:
                rises.append(peaks[hour + _DAY_HOURS] - peaks[hour])
    if not rises or min(rises) < _LEAST_GROWTH * min(peaks.values()):
        return 0
    return _DAYS_AHEAD * min(rises)


def _has_lasting_pod(runs: Sequence[Run]) -> bool:
    seconds: Counter[str] = Counter()
    for run in runs:
        seconds[run.instance] += round(run.ended - run.began)
    return max(seconds.values(), default=0) >= _LASTING_S
