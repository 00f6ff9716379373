"""The nodes, and who holds what on them."""

import copy
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.grant import Grant
from aliquot.model.usage import IDLE, Usage
from aliquot.placement.policy import fullness
from aliquot.placement.quota import Account, Quotas
from aliquot.podspec.pod import phases
from aliquot.vendors.fit_rule import FitRule

Rules = Mapping[str, FitRule]


class Node(Struct, frozen=True):
    name: str
    devices: tuple[Device, ...]
    cordoned: frozenset[str] = frozenset()
    cpu_milli: int | None = None  # None: someone else keeps count
    host_memory_bytes: int | None = None
    unknown_holders: int = 0  # pods that use its devices with no grant that we can read


class Allocation(Struct, frozen=True, gc=False):
    node: str
    grants: tuple[Grant, ...]
    cpu_milli: int = 0
    host_memory_bytes: int = 0
    account: Account | None = None


def charge(grants: Sequence[Grant], rules: Rules) -> dict[str, Usage]:
    """Per device, the most that the containers running together ever take, as Kubernetes charges CPU."""
    peaks: dict[str, Usage] = {}
    if not grants:
        return peaks
    for phase in phases([(grant.role, grant) for grant in grants]):
        totals: dict[str, Usage] = {}
        for piece in (piece for grant in phase for piece in grant.slices):
            totals[piece.id] = totals.get(piece.id, IDLE).plus(rules[piece.kind].cost(piece))
        for id, total in totals.items():
            peaks[id] = total.peak(peaks[id]) if id in peaks else total
    return peaks


class NodeState:
    """A node and what is taken of it. Holdings outlive the devices they name, which may come back."""

    __slots__ = ("_held", "_used", "cpu_milli", "host_memory_bytes", "node", "rules")

    def __init__(self, node: Node, rules: Rules) -> None:
        self.rules = rules
        self._held: dict[str, Usage] = {}
        self.cpu_milli = self.host_memory_bytes = 0
        self.set_node(node)

    def set_node(self, node: Node) -> None:
        self.node = node
        self._used: list[Usage] | None = None

    def add(self, holding: Allocation) -> None:
        for id, usage in charge(holding.grants, self.rules).items():
            self._held[id] = self._held[id].plus(usage) if id in self._held else usage
            self._used = None
        self.cpu_milli += holding.cpu_milli
        self.host_memory_bytes += holding.host_memory_bytes

    def remove(self, holding: Allocation) -> None:
        for id, usage in charge(holding.grants, self.rules).items():
            if (rest := self._held.pop(id).minus(usage)).slots:
                self._held[id] = rest
            self._used = None
        self.cpu_milli -= holding.cpu_milli
        self.host_memory_bytes -= holding.host_memory_bytes

    def without(self, holdings: Iterable[Allocation] = ()) -> "NodeState":
        """A copy."""
        twin = copy.copy(self)
        twin._held = dict(self._held)
        for holding in holdings:
            twin.remove(holding)
        return twin

    @property
    def used(self) -> list[Usage]:
        """For each device."""
        if self._used is None:
            self._used = [self.rules[d.kind].with_reported(d, self._held.get(d.id, IDLE)) for d in self.node.devices]
        return self._used

    @property
    def fullness(self) -> float:
        return fullness(self.node.devices, self.used)

    @property
    def is_empty(self) -> bool:
        node = self.node
        offers = node.devices or node.cpu_milli is not None
        return not (offers or node.unknown_holders or self._held or self.cpu_milli or self.host_memory_bytes)


class Fleet:
    def __init__(self, config: Config) -> None:
        self.rules: Rules = {name: config.vendor_of(name).fit_rule(kind) for name, kind in config.kinds.items()}
        self.nodes: dict[str, NodeState] = {}
        self.allocations: dict[str, Allocation] = {}
        self.quotas = Quotas()
        self.changed: dict[str, None] = {}  # the nodes that a `Table` has yet to catch up with, in order

    def state(self, name: str) -> NodeState:
        """A node that we know nothing of has no devices."""
        return self.nodes.get(name) or NodeState(Node(name, ()), self.rules)

    def set_node(self, node: Node) -> None:
        state = self.state(node.name)
        state.set_node(node)
        self._keep(state)

    def hold(self, owner: str, holding: Allocation) -> None:
        """Record a holding, in place of any that the owner had. Whether it fits is the caller's business."""
        if self.allocations.get(owner) != holding:
            self.release(owner)
            state = self.state(holding.node)
            state.add(holding)
            self._keep(state)
            if holding.account and holding.grants:
                self.quotas.charge(holding.account, holding.grants)
        self.allocations[owner] = holding

    def release(self, owner: str) -> Allocation | None:
        if holding := self.allocations.pop(owner, None):
            state = self.state(holding.node)
            state.remove(holding)
            self._keep(state)
            if holding.account and holding.grants:
                self.quotas.charge(holding.account, holding.grants, -1)
        return holding

    def _keep(self, state: NodeState) -> None:
        self.changed[state.node.name] = None
        if state.is_empty:
            self.nodes.pop(state.node.name, None)
        else:
            self.nodes[state.node.name] = state
