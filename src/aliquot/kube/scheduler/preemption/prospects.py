"""Finds the nodes of a large cluster on which a search for victims is most likely to pay. No I/O."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.kube.scheduler.bound_pods import BoundPods
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet, NodeState, charge
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES

_MOST_PRIORITIES = 4  # that are followed at once. Clusters have few that preempt.
_NODES_PER_TURN = 100  # how many are read before the event loop's other tasks get a turn


class _Outlook(NamedTuple):
    """What evicting could do on one node."""

    has_terminating: bool
    most_mib_after_one: int  # the most that one eviction can leave free on a device
    victims_to_empty: list[float]  # for each device, the fewest first. A pod on two devices is half on each.


class _View:
    """The cluster as a preemptor of one priority sees it."""

    def __init__(self, real: Fleet) -> None:
        self.fleet = real.empty_twin()  # with only the pods that it can't evict
        self.placer = Placer(self.fleet, POLICIES["binpack"])
        self.outlooks: dict[str, _Outlook] = {}  # by node
        self.stale = set(real.nodes)


class Prospects:
    def __init__(self, fleet: Fleet, bound_pods: BoundPods) -> None:
        self._fleet = fleet
        self._bound_pods = bound_pods
        self._views: OrderedDict[int, _View] = OrderedDict()  # by priority, the most recently used last

    def changed(self, node: str) -> None:
        """Take note that a node's pods or devices have changed."""
        for view in self._views.values():
            view.stale.add(node)

    async def best_first(self, priority: int, job: JobRequest, nodes: Sequence[str]) -> list[str]:
        """Return the nodes where the job would fit if all that it outranks left, the likely fewest victims first."""
        view = await self._view(priority)
        request = max((container.request for container in job.containers), key=lambda request: request.count)
        needed_mib = request.memory_mib or 0

        def cost(node: str) -> tuple[bool, bool, float, str]:
            outlook = view.outlooks[node]
            takes_several = outlook.most_mib_after_one < needed_mib
            return not outlook.has_terminating, takes_several, sum(outlook.victims_to_empty[: request.count]), node

        return sorted(view.placer.fitting(job, nodes), key=cost)

    async def _view(self, priority: int) -> _View:
        view = self._views.pop(priority, None) or _View(self._fleet)
        self._views[priority] = view
        if len(self._views) > _MOST_PRIORITIES:
            self._views.popitem(last=False)
        nodes_read = 0
        while view.stale:
            self._read(view.stale.pop(), priority, view)
            nodes_read += 1
            if nodes_read % _NODES_PER_TURN == 0:
                view.placer.refit()
                await asyncio.sleep(0)
        view.placer.refit()  # It also drops the device states that have gone out of use.
        return view

    def _read(self, node: str, priority: int, view: _View) -> None:
        real = self._fleet.state(node)
        remaining = NodeState(real.node, self._fleet.rules)
        evictable = []
        has_terminating = False
        for uid in self._bound_pods.on(node):
            bound = self._bound_pods[uid]
            allocation = self._fleet.allocations.get(uid)
            if bound.terminating:
                has_terminating = True
            elif allocation and bound.priority < priority:
                evictable.append(allocation)
            elif allocation:
                remaining.add(allocation)
        view.fleet.set_state(remaining)
        view.outlooks[node] = _outlook(real, remaining, evictable, has_terminating)
        if remaining.is_empty:
            del view.outlooks[node]


def _outlook(real: NodeState, remaining: NodeState, evictable: list[Allocation], has_terminating: bool) -> _Outlook:
    largest_mib: dict[str, int] = defaultdict(int)  # These two are by device id.
    victims: dict[str, float] = defaultdict(float)
    for allocation in evictable:
        costs = charge(allocation.grants, real.rules)
        for device_id, cost in costs.items():
            largest_mib[device_id] = max(largest_mib[device_id], cost.memory_mib)
            victims[device_id] += 1 / len(costs)

    most_mib = 0
    to_empty = []
    for device, used, staying in zip(real.node.devices, real.used, remaining.used, strict=True):
        most_mib = max(most_mib, device.memory_mib - used.memory_mib + largest_mib[device.id])
        # A device that can't be emptied counts as more than any that can.
        to_empty.append(device.slots + 1 if staying.slots else victims[device.id])
    return _Outlook(has_terminating, most_mib, sorted(to_empty))
