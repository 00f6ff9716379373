"""Rules out a plan by totals alone, which spares a full cluster a search that could never finish."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from aliquot.model.device import Device
from aliquot.model.request import Request
from aliquot.placement.defrag.problem import Job, Problem
from aliquot.placement.fleet import charge
from aliquot.placement.quota import Spending


class Supply:
    """The device memory and compute that would be free if every movable job left, and what those need at least."""

    def __init__(self, problem: Problem) -> None:
        fleet = problem.fleet
        self._rules = fleet.rules
        self._examples: dict[object, Device] = {}  # one of each sort of device
        self._least_for = cache(self._least_for_request)
        self._by_node: dict[str, Spending] = {}
        self._demand: Spending = Counter()

        for name, state in fleet.nodes.items():
            free: Spending = Counter()
            for device, used in zip(state.node.devices, state.used, strict=True):
                free[device.kind, "memory"] += max(0, device.memory_mib - used.memory_mib)
                free[device.kind, "cores"] += max(0, device.cores - used.cores)
                modes = (device.whole_only, device.soft, device.mig)
                self._examples[device.kind, device.memory_mib, device.variant, modes] = device
            self._by_node[name] = free

        for job in problem.movable:
            home = fleet.allocations[job.id]
            kinds = {piece.id: piece.kind for grant in home.grants for piece in grant.slices}
            held: Spending = Counter()
            for device_id, usage in charge(home.grants, fleet.rules).items():
                held[kinds[device_id], "memory"] += usage.memory_mib
                held[kinds[device_id], "cores"] += usage.cores
            self._by_node[home.node].update(held)
            self._demand.update(self.least_need(job) & held)  # It can always stay where it is.

    def surplus(self, nodes: Iterable[str]) -> Spending:
        """Return the most that these nodes would have left with all movable jobs on them. It may be negative."""
        left: Spending = Counter()
        for node in nodes:
            left.update(self.on(node))
        left.subtract(self._demand)
        return left

    def on(self, node: str) -> Spending:
        return self._by_node.get(node, Counter())

    def least_need(self, job: Job) -> Spending:
        """Return what the job takes at least, on whichever devices."""
        need: Spending = Counter()
        for container in job.request.containers:
            need |= self._least_for(container.request)  # Its containers may take turns.
        return need

    def _least_for_request(self, request: Request) -> Spending:
        rule = self._rules[request.kind]
        devices = [device for device in self._examples.values() if device.kind == request.kind]
        costs = [rule.cost(rule.cut(device, request)) for device in devices]
        need: Spending = Counter()
        need[request.kind, "memory"] = request.count * min((cost.memory_mib for cost in costs), default=0)
        need[request.kind, "cores"] = request.count * min((cost.cores for cost in costs), default=0)
        return need
