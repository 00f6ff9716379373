"""The memory that elastic pods have borrowed. No I/O.

The fleet counts only guarantees, so placement, quotas, preemption and the autoscaler all take lent memory as free.
Whoever is given it therefore has to wait until `Loans.is_clear`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from aliquot.kube.scheduler.bound_pods import BoundPods
from aliquot.kube.scheduler.resizes.pods import ResizingPods
from aliquot.model.device import Device
from aliquot.model.grant import Grant
from aliquot.model.resize import NEVER_LENT_MIB
from aliquot.placement.defrag.pinned import devices_of
from aliquot.placement.fleet import Allocation, Fleet, charge
from aliquot.placement.growth import why_closed

_MOST_NODES_TRIED = 16


class Loans:
    def __init__(
        self, fleet: Fleet, bound_pods: BoundPods, pods: ResizingPods, arriving: Callable[[], Iterable[Allocation]]
    ) -> None:
        """`arriving` returns the room of the pods that have been placed, and are not yet seen bound."""
        self._fleet = fleet
        self._bound_pods = bound_pods
        self._pods = pods
        self._arriving = arriving

    def lent_mib(self, node: str) -> Counter[str]:
        """Return how much of each of a node's devices is lent, by the device's id."""
        lent: Counter[str] = Counter()
        for resizing in self._pods.on(node):
            lent += resizing.lent_mib(self._fleet.rules)
        return lent

    def spare_mib(self, node: str) -> Counter[str]:
        """Return what can be lent of each device: memory that is not guaranteed, kept for a waiting pod or lent."""
        state = self._fleet.state(node)
        spare: Counter[str] = Counter()
        for device, used in zip(state.node.devices, state.used, strict=True):
            if not why_closed(state, device):
                spare[device.id] = _lendable_mib(device) - used.memory_mib
        return spare - self.lent_mib(node)

    def owed_mib(self, node: str) -> Counter[str]:
        """Return how much of each device must come back before all that is guaranteed on it can be used."""
        lent = self.lent_mib(node)
        if not lent:
            return lent
        # Not the fleet's own sum, which has earmarks too: nobody is evicted for a pod that may never come.
        allocations = [self._fleet.allocations[uid] for uid in self._bound_pods.on(node)]
        guaranteed: Counter[str] = Counter()
        for allocation in (*allocations, *self.arriving_on(node)):
            for device_id, usage in charge(allocation.grants, self._fleet.rules).items():
                guaranteed[device_id] += usage.memory_mib
        owed: Counter[str] = Counter()
        for device in self._fleet.state(node).node.devices:
            excess_mib = guaranteed[device.id] + lent[device.id] - _lendable_mib(device)
            owed[device.id] = min(excess_mib, lent[device.id])
        return +owed

    def arriving_on(self, node: str) -> list[Allocation]:
        return [allocation for allocation in self._arriving() if allocation.node == node]

    def is_clear(self, allocation: Allocation) -> bool:
        """Return whether a job can use all of this room, which the fleet holds for it, whatever borrowers do."""
        node = allocation.node
        lent = self.lent_mib(node)
        lent_ids = [device_id for device_id in devices_of(allocation) if lent[device_id]]
        if not lent_ids:
            return True
        owed = self.owed_mib(node)
        # While a node doesn't offer a device, as when its agent restarts, the device's size is unknown.
        offered = {device.id for device in self._fleet.state(node).node.devices}
        return all(device_id in offered and not owed[device_id] for device_id in lent_ids)

    def place_around(
        self, place: Callable[[Sequence[str]], Allocation | None], nodes: Sequence[str]
    ) -> Allocation | None:
        """Return what `place` finds on these nodes where no loan has to be taken back, or else its first choice."""
        first = place(nodes)
        if first is None or not self.needs_lent_memory(first):
            return first
        tried = [first.node]
        while len(tried) <= _MOST_NODES_TRIED:
            with self._counted_in_fleet(tried):
                other = place(nodes)
            if other is None:
                return first
            if not self.needs_lent_memory(other):
                return other
            tried.append(other.node)
        return place([node for node in nodes if not self._has_borrowers(node)]) or first

    def unlent_first(self, nodes: list[str]) -> list[str]:
        """Return the nodes in their order, but with those that have borrowers last."""
        return sorted(nodes, key=self._has_borrowers) if self._pods.by_uid else nodes

    def _has_borrowers(self, node: str) -> bool:
        return any(resizing.borrows() for resizing in self._pods.on(node))

    def needs_lent_memory(self, allocation: Allocation) -> bool:
        """For room that the fleet doesn't hold yet."""
        if not self._pods.on(allocation.node):
            return False
        lent = self.lent_mib(allocation.node)
        spare = self.spare_mib(allocation.node)
        needs = charge(allocation.grants, self._fleet.rules)
        return any(lent[device_id] and usage.memory_mib > spare[device_id] for device_id, usage in needs.items())

    @contextmanager
    def _counted_in_fleet(self, nodes: Iterable[str]) -> Iterator[None]:
        """Have the fleet hold these nodes' loans for a moment. Nothing in the block may await."""
        stand_ins = {f"lent/{node}": self._as_allocation(node) for node in nodes}
        for owner, allocation in stand_ins.items():
            self._fleet.hold(owner, allocation)
        try:
            yield
        finally:
            for owner in stand_ins:
                self._fleet.release(owner)

    def _as_allocation(self, node: str) -> Allocation:
        """Return slices that take all of each lent device but what is spare."""
        state = self._fleet.state(node)
        lent = self.lent_mib(node)
        spare = self.spare_mib(node)
        models = {piece.id: piece for each in self._pods.on(node) for grant in each.grants for piece in grant.slices}
        slices = []
        for device, used in zip(state.node.devices, state.used, strict=True):
            if lent[device.id]:
                taken_mib = max(0, device.memory_mib - used.memory_mib - spare[device.id])
                slices.append(replace(models[device.id].guaranteed(), memory_mib=taken_mib, cores=0))
        return Allocation(node, (Grant("loans", "app", tuple(slices)),))


def _lendable_mib(device: Device) -> int:
    """Return how far loans and guarantees together may fill a device. Scaling overcommits only guarantees."""
    return device.memory_mib - device.unbacked_mib - NEVER_LENT_MIB
