"""Runs a trace by its own clock: pods arrive, wait until they fit, run for their lifetime, and leave.

As under kube-scheduler, the oldest waiting pod is tried first, and one that doesn't fit holds up nobody.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aliquot.model.trace import TimedPod, TraceNode, TracePod
from aliquot.placement.policy import Policy
from aliquot.placement.trace_cluster import Outcome, TraceCluster, TraceRoom


class Run(NamedTuple):
    """Where and when one pod ran."""

    outcome: Outcome
    started_s: int


class Moment(NamedTuple):
    """The cluster from one time until the next moment's."""

    time_s: int
    gpus_in_use: int  # with any share allocated
    nodes_in_use: int  # with any pod
    pods_waiting: int


class TimedReplay(NamedTuple):
    runs: list[Run | None]  # for each pod, in the trace's order. None: it never started.
    moments: list[Moment]


def timed_replay(
    pods: Sequence[TimedPod], nodes: Sequence[TraceNode], policy: Policy, kube_cpu_pods: bool = False
) -> TimedReplay:
    return _Simulation(pods, nodes, TraceCluster(nodes, policy, kube_cpu_pods)).run()


class _Queue:
    """The waiting pods, in one line for each shape, so that a node's room is compared with all shapes at once."""

    def __init__(self, pods: Iterable[TracePod], models: Iterable[str]) -> None:
        shapes = list(dict.fromkeys(map(_shape, pods)))
        self._shape_ids = {shape: shape_id for shape_id, shape in enumerate(shapes)}
        self._lines: list[deque[int]] = [deque() for _ in shapes]  # pods' numbers, the oldest first
        self._length = 0
        # These are by shape.
        self._oldest = np.full(len(shapes), math.inf)  # the number of the line's first pod
        self._cpu_milli = np.array([shape.cpu_milli for shape in shapes])
        self._memory_mib = np.array([shape.memory_mib for shape in shapes])
        self._gpus = np.array([shape.gpus for shape in shapes])
        self._gpu_milli = np.array([shape.gpu_milli for shape in shapes])
        self._allows = {model: np.array([_allows(shape, model) for shape in shapes]) for model in set(models)}

    def __len__(self) -> int:
        return self._length

    def add(self, number: int, pod: TracePod) -> None:
        shape_id = self._shape_ids[_shape(pod)]
        self._lines[shape_id].append(number)
        self._oldest[shape_id] = self._lines[shape_id][0]
        self._length += 1

    def pop_fitting(self, rooms: Iterable[TraceRoom]) -> int | None:
        """Remove the oldest pod that fits one of these nodes, and return its number."""
        fits = np.zeros(len(self._lines), bool)
        for room in rooms:
            gpus_with_room = (room.gpu_milli[:, None] >= self._gpu_milli).sum(axis=0)
            has_gpus = (gpus_with_room >= self._gpus) & self._allows[room.model]
            fits |= has_gpus & (room.cpu_milli >= self._cpu_milli) & (room.memory_mib >= self._memory_mib)
        candidates = np.where(fits, self._oldest, math.inf)
        shape_id = int(candidates.argmin())
        if candidates[shape_id] == math.inf:
            return None
        line = self._lines[shape_id]
        number = line.popleft()
        self._oldest[shape_id] = line[0] if line else math.inf
        self._length -= 1
        return number


def _shape(pod: TracePod) -> TracePod:
    return pod._replace(name="")


def _allows(pod: TracePod, model: str) -> bool:
    return not pod.gpus or not pod.models or model in pod.models


class _Simulation:
    """Pods are numbered in their order of arrival."""

    def __init__(self, pods: Sequence[TimedPod], nodes: Sequence[TraceNode], cluster: TraceCluster) -> None:
        self._rows = sorted(range(len(pods)), key=lambda row: pods[row].created_s)  # by number: its place in the trace
        self._pods = [pods[row] for row in self._rows]
        self._cluster = cluster
        self._queue = _Queue((each.pod for each in pods), (node.model for node in nodes))
        self._runs: dict[int, Run] = {}  # by number
        self._endings: list[tuple[int, int]] = []  # a heap of times and numbers
        self._pods_on_node: Counter[str | None] = Counter()
        self._pods_on_gpu: Counter[tuple[str | None, int]] = Counter()

    def run(self) -> TimedReplay:
        arrivals = deque((each.created_s, number) for number, each in enumerate(self._pods))
        moments: dict[int, Moment] = {}  # A pod with no lifetime ends in a second round at the same time.
        while arrivals or self._endings:
            now = min(events[0][0] for events in (arrivals, self._endings) if events)
            self._start_waiting(self._end_due(now), now)
            while arrivals and arrivals[0][0] == now:
                _, number = arrivals.popleft()
                if not self._start(number, now):
                    self._queue.add(number, self._pods[number].pod)
            moments[now] = Moment(now, len(self._pods_on_gpu), len(self._pods_on_node), len(self._queue))

        runs: list[Run | None] = [None] * len(self._pods)
        for number, run in self._runs.items():
            runs[self._rows[number]] = run
        return TimedReplay(runs, list(moments.values()))

    def _end_due(self, now: int) -> set[str]:
        """End the pods whose time is up, and return their nodes."""
        freed = set()
        while self._endings and self._endings[0][0] == now:
            _, number = heapq.heappop(self._endings)
            outcome = self._runs[number].outcome
            assert outcome.node is not None
            self._cluster.remove(number, self._pods[number].pod, outcome)
            self._count(outcome, -1)
            freed.add(outcome.node)
        return freed

    def _start_waiting(self, freed: set[str], now: int) -> None:
        """Start the waiting pods that now fit. None fitted before, so only the freed nodes need be looked at."""
        while freed and self._queue:
            number = self._queue.pop_fitting(map(self._cluster.free.of_node, freed))
            if number is None:
                return
            started = self._start(number, now)
            assert started, "no policy turns away a pod that fits"

    def _start(self, number: int, now: int) -> bool:
        pod, _, lifetime_s = self._pods[number]
        outcome = self._cluster.offer(number, pod)
        if outcome.node is None:
            return False
        self._runs[number] = Run(outcome, started_s=now)
        self._count(outcome, +1)
        if lifetime_s is not None:
            heapq.heappush(self._endings, (now + lifetime_s, number))
        return True

    def _count(self, outcome: Outcome, change: int) -> None:
        """Keep count of the pods on each node and GPU. One that has none has no entry."""
        self._pods_on_node[outcome.node] += change
        if not self._pods_on_node[outcome.node]:
            del self._pods_on_node[outcome.node]
        for index in outcome.devices:
            gpu = (outcome.node, index)
            self._pods_on_gpu[gpu] += change
            if not self._pods_on_gpu[gpu]:
                del self._pods_on_gpu[gpu]
