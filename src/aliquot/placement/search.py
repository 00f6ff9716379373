"""Finds devices on one node for each of a job's containers."""

from operator import attrgetter
from typing import NamedTuple

from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Grant
from aliquot.model.request import JobRequest
from aliquot.model.usage import Usage
from aliquot.placement.choices import Choice, Chooser
from aliquot.placement.fleet import Allocation, NodeState
from aliquot.placement.policy import Policy
from aliquot.placement.quota import overspent, spending
from aliquot.placement.reasons import NodeFitFailure
from aliquot.support.quantity import MIB

# Packing a pod's containers is NP-hard. Real pods need a handful of tries; this bounds a contrived one.
_MAX_TRIES = 300
_FEW_CLAIMS = 4
_KIND = attrgetter("kind")


class Effort:
    """The tries that one decision has left, over all nodes. Then a job with many claims gets only first choices."""

    left = 10 * _MAX_TRIES


class Fit(NamedTuple):
    allocation: Allocation
    cohesion: float  # 1 when each container's devices are all linked


def fit(state: NodeState, demand: JobRequest, policy: Policy, effort: Effort | None = None) -> Fit | NodeFitFailure:
    return node_shortfall(state, demand) or _Search(state, demand, policy, effort or Effort()).run()


def node_shortfall(state: NodeState, demand: JobRequest) -> NodeFitFailure | None:
    node = state.node
    for claim in demand.containers:
        if claim.request.kind not in map(_KIND, node.devices):
            return NodeFitFailure(DeviceFitFailure(Reason.NoSuchDevice), claim, state.rules[claim.request.kind])
    if node.unknown_holders:
        return NodeFitFailure(DeviceFitFailure(Reason.NodeHasUnknownHolders))
    if node.cpu_milli is not None and (free := max(0, node.cpu_milli - state.cpu_milli)) < demand.cpu_milli:
        return NodeFitFailure(DeviceFitFailure(Reason.NodeInsufficientCpu, free, demand.cpu_milli))
    total = node.host_memory_bytes
    if total is not None and (free := max(0, total - state.host_memory_bytes)) < demand.host_memory_bytes:
        return NodeFitFailure(
            DeviceFitFailure(Reason.NodeInsufficientMemory, free // MIB, -(-demand.host_memory_bytes // MIB))
        )
    return None


class _Search:
    """Takes the policy's choice for each container in turn, and backs up when a later one then has no room."""

    def __init__(self, state: NodeState, demand: JobRequest, policy: Policy, effort: Effort) -> None:
        self._effort = effort
        self._state = state
        self._demand = demand
        self._claims = demand.containers
        self._chooser = Chooser(state, demand.preferences, policy)
        self._lasting = [at for at, claim in enumerate(demand.containers) if claim.role != "init"]
        self._chosen: dict[int, Choice] = {}
        self._tries = 0

    def run(self) -> Fit | NodeFitFailure:
        if len(self._claims) > 1:
            for claim in self._claims:
                if isinstance(misfit := self._chooser.choices(claim.request, self._state.used), DeviceFitFailure):
                    return NodeFitFailure(misfit, claim, self._state.rules[claim.request.kind])
        if shortfall := self._place_lasting(0, self._state.used):
            return shortfall
        cohesion = sum(map(self._chooser.cohesion, self._chosen.values())) / len(self._chosen) if self._chosen else 1
        demand = self._demand
        return Fit(
            Allocation(self._state.node.name, self._grants(), demand.cpu_milli, demand.host_memory_bytes), cohesion
        )

    def _place_lasting(self, done: int, used: list[Usage]) -> NodeFitFailure | None:
        if done == len(self._lasting):
            return self._place_inits() or self._over_quota()
        at = self._lasting[done]
        choices = self._chooser.choices(self._claims[at].request, used)
        if isinstance(choices, DeviceFitFailure):
            return NodeFitFailure(
                choices, self._claims[at], self._state.rules[self._claims[at].request.kind], beside_others=done > 0
            )
        first: NodeFitFailure | None = None
        for choice in choices:
            self._chosen[at] = choice
            self._tries += 1
            shortfall = self._place_lasting(done + 1, self._with(used, at))
            if shortfall is None:
                return None
            first = first or shortfall
            self._effort.left -= 1
            if self._tries >= _MAX_TRIES or (self._effort.left <= 0 and len(self._claims) > _FEW_CLAIMS):
                break
        return first

    def _place_inits(self) -> NodeFitFailure | None:
        """An init container runs beside earlier sidecars only, and costs least on a device its pod holds anyway."""
        used = self._state.used
        held = frozenset(position for at in self._lasting for position in self._chosen[at])
        for at, claim in enumerate(self._claims):
            if claim.role == "sidecar":
                used = self._with(used, at)
            elif claim.role == "init":
                choices = self._chooser.choices(claim.request, used, held)
                if isinstance(choices, DeviceFitFailure):
                    return NodeFitFailure(
                        choices,
                        claim,
                        self._state.rules[claim.request.kind],
                        beside_others=used is not self._state.used,
                    )
                self._chosen[at] = next(choices)
                held = held.union(self._chosen[at])
        return None

    def _over_quota(self) -> NodeFitFailure | None:
        """Checked last, since a percentage costs less on a smaller device."""
        return (
            overspent(self._demand.quota_remaining, spending(self._grants())) if self._demand.quota_remaining else None
        )

    def _with(self, used: list[Usage], at: int) -> list[Usage]:
        request = self._claims[at].request
        rule, after = self._state.rules[request.kind], list(used)
        for position in self._chosen[at]:
            after[position] = rule.add(
                after[position], rule.cost(rule.cut(self._state.node.devices[position], request))
            )
        return after

    def _grants(self) -> tuple[Grant, ...]:
        grants: dict[str, Grant] = {}
        for at, claim in enumerate(self._claims):
            rule, devices = self._state.rules[claim.request.kind], self._state.node.devices
            slices = tuple(rule.cut(devices[position], claim.request) for position in self._chosen[at])
            earlier = grants[claim.container].slices if claim.container in grants else ()
            grants[claim.container] = Grant(claim.container, claim.role, earlier + slices)
        return tuple(grants.values())
