"""What Prometheus says of each workload."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from aliquot.kube.objects.right_sizing import Store
from aliquot.monitor.advice.cluster import Reader
from aliquot.monitor.advice.prometheus import Prometheus
from aliquot.monitor.advice.runs import Run
from aliquot.support.errors import InputError

_RECENT_S = 15 * 60  # at least
_REREAD_S = 3600


class Evidence(NamedTuple):
    """Runs, by the name of their workload. The recent ones begin where the others end."""

    earlier: Mapping[str, Sequence[Run]]
    recent: Mapping[str, Sequence[Run]]


class History:
    """Reads the whole window once an hour, and each time only what has come since."""

    def __init__(self, prometheus: Prometheus, window_s: float) -> None:
        self._prometheus = prometheus
        self._window_s = math.ceil(window_s)
        self._earlier: dict[str, list[Run]] = {}
        self._earlier_end = 0

    def read(self, store: Store, now: int) -> Evidence:
        """Raise AliquotError if Prometheus can't be read."""
        breaks = breaks_in(store)
        if not _RECENT_S <= now - self._earlier_end <= _RECENT_S + _REREAD_S:
            end = now - _RECENT_S
            self._earlier = self._runs(now - self._window_s, end, breaks)
            self._earlier_end = end
        return Evidence(self._earlier, self._runs(self._earlier_end, now, breaks))

    def _runs(self, start: int, end: int, breaks: Mapping[str, Sequence[int]]) -> dict[str, list[Run]]:
        runs = list(Reader(self._prometheus, start, end, breaks).runs())
        if any(run.cluster for run in runs):
            raise InputError(f"{self._prometheus.url} has several clusters. Name this one, with --match cluster=NAME.")
        return by_workload(runs)


def breaks_in(store: Store) -> dict[str, list[int]]:
    """Return, by workload, the times before which its use must be told from what came after."""
    breaks = defaultdict(list)
    for workload in store.workloads:
        breaks[workload.name].append(workload.evidence_from)
        if workload.undoing:
            breaks[workload.name].append(workload.undoing.at)
    return breaks


def by_workload(runs: Iterable[Run]) -> dict[str, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.workload].append(run)
    return dict(grouped)
