"""Pods that found no room, and which of them to wake when some appears. No I/O.

kube-scheduler retries a pod the moment another ends, maybe before our watch has seen that, and then not for minutes.
"""

from collections.abc import Container
from typing import NamedTuple

from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation
from aliquot.placement.placer import Placer
from aliquot.placement.quota import Account
from aliquot.placement.search import Fit, fit
from aliquot.podspec.pod import Metadata

# A woken pod may not take the room, say for want of CPU. After this long the next in line gets its turn.
TURN_S = 2


class Waiting(NamedTuple):
    pod: Metadata
    priority: int
    demand: JobRequest
    account: Account
    nodes: frozenset[str]  # those that only we refused; kube-scheduler watches the others itself
    since: float
    closed: Container[str] = ()  # the nodes whose container runtime would have given it no GPU


class UnschedulablePods:
    def __init__(self, placer: Placer) -> None:
        self._fleet = placer.fleet
        self._placer = placer
        self._pods: dict[str, Waiting] = {}
        self._due: dict[str, float] = {}  # node, to when to look at it
        self._quota_due: dict[str, float] = {}  # likewise for namespaces
        self._last_nodes: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self._pods)

    def enter(self, waiting: Waiting) -> frozenset[str]:
        """Returns its nodes, as a set to share."""
        if waiting.nodes != self._last_nodes:
            self._last_nodes = waiting.nodes
        # Most pods are refused by the same nodes, and thousands of copies of that set would add up.
        self._pods[waiting.pod.uid] = waiting._replace(nodes=self._last_nodes)
        return self._last_nodes

    def leave(self, uid: str) -> None:
        self._pods.pop(uid, None)

    def keep_only(self, uids: set[str], began: float) -> None:
        self._pods = {uid: waiting for uid, waiting in self._pods.items() if uid in uids or waiting.since >= began}

    def room_appeared(self, node: str) -> None:
        if self._pods:
            self._due[node] = 0

    def runtime_changed(self, node: str) -> None:
        """Pods that the node was closed to may try it again."""
        widened: dict[frozenset[str], frozenset[str]] = {}  # shared, as in `enter`
        for uid, waiting in self._pods.items():
            if node in waiting.closed:
                if waiting.nodes not in widened:
                    widened[waiting.nodes] = waiting.nodes | {node}
                self._pods[uid] = waiting._replace(nodes=widened[waiting.nodes])
        if widened:
            self.room_appeared(node)

    def quota_changed(self, namespace: str) -> None:
        if self._pods:
            self._quota_due[namespace] = 0

    def released(self, holding: Allocation) -> None:
        self.room_appeared(holding.node)
        if holding.account and holding.account.namespace in self._fleet.quotas.limits:
            self.quota_changed(holding.account.namespace)

    def to_wake(self, now: float) -> list[Metadata]:
        """As many pods as the new room holds, in kube-scheduler's order. They stop waiting."""
        nodes, namespaces = _take_due(self._due, now), _take_due(self._quota_due, now)
        if not (nodes or namespaces):
            return []
        queue = sorted(self._pods.values(), key=lambda w: (-w.priority, w.pod.creation_timestamp or "", w.since))
        woken = []
        for node in nodes:
            if found := self._fitting_on(node, queue):
                woken += found
                self._due[node] = now + TURN_S
        for namespace in namespaces:
            if found := self._within_quota([each for each in queue if each.account.namespace == namespace]):
                woken += found
                self._quota_due[namespace] = now + TURN_S
        return woken

    def _fitting_on(self, node: str, queue: list[Waiting]) -> list[Metadata]:
        state, woken = self._fleet.state(node).without(), []
        too_big: list[tuple[JobRequest, Account]] = []
        for pod, _, demand, account, nodes, _, _ in queue:
            if node not in nodes or pod.uid not in self._pods or (demand, account) in too_big:
                continue
            if isinstance(result := fit(state, self._fleet.quotas.limited(demand, account), self._placer.policy), Fit):
                state.add(result.allocation)
                woken.append(self._pods.pop(pod.uid).pod)
            else:
                too_big = [(demand, account), *too_big[:15]]
        return woken

    def _within_quota(self, queue: list[Waiting]) -> list[Metadata]:
        quotas, woken = self._fleet.quotas, []
        too_big: list[tuple[JobRequest, Account, frozenset[str]]] = []
        for pod, _, demand, account, nodes, _, _ in queue:
            if pod.uid not in self._pods or (demand, account, nodes) in too_big:
                continue
            if holding := self._placer.place(quotas.limited(demand, account), nodes):
                quotas.charge(account, holding.grants)
                woken.append((self._pods.pop(pod.uid), holding))
            else:
                too_big = [(demand, account, nodes), *too_big[:15]]
        for waiting, holding in woken:
            quotas.charge(waiting.account, holding.grants, -1)
        return [waiting.pod for waiting, _ in woken]


def _take_due(times: dict[str, float], now: float) -> list[str]:
    due = [key for key, time in times.items() if time <= now]
    for key in due:
        del times[key]
    return due
