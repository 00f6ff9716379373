"""The sets of devices on one node that could serve one request, best first."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import TypeVar

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import Preferences, Request
from aliquot.model.usage import Usage
from aliquot.placement.fleet import NodeState
from aliquot.placement.policy import Policy
from aliquot.vendors.fit_rule import FitRule

Choice = tuple[int, ...]  # positions in the node's devices
T = TypeVar("T")

_MAX_COMBINATIONS = 500


class Chooser:
    def __init__(self, state: NodeState, preferences: Preferences, policy: Policy) -> None:
        self._state = state
        self._devices = state.node.devices
        self._preferences = preferences
        self._policy = policy

    def choices(
        self, request: Request, used: Sequence[Usage], favoured: frozenset[int] = frozenset()
    ) -> Iterator[Choice] | DeviceFitFailure:
        """At least one choice, or why there is none. Devices at `favoured` positions go first."""
        selector = self._preferences.selector(request.kind)
        rule, cordoned = self._state.rules[request.kind], self._state.node.cordoned
        verdicts = {
            at: misfit_on(rule, device, used[at], device.id in cordoned, request, self._preferences)
            for at, device in enumerate(self._devices)
            if device.kind == request.kind
        }
        if rule.neighbours_matter(self._devices):
            for at, failure in rule.barred_by_neighbours(self._devices, used, request).items():
                if at in verdicts and verdicts[at] is None:
                    verdicts[at] = failure
        fitting = [at for at, misfit in verdicts.items() if misfit is None]
        if not fitting:
            return max(
                (misfit for misfit in verdicts.values() if misfit), default=DeviceFitFailure(Reason.NoSuchDevice)
            )

        size = rule.module_size(request)
        ranked = self._ranked(fitting, request, used, favoured)
        if request.count == size == 1:
            return self._unlike(((at,) for at in ranked), used)
        modules = [tuple(m) for m in _grouped(ranked, lambda at: self._devices[at].index // size) if len(m) == size]
        wanted = request.count // size
        if len(modules) < wanted:
            return DeviceFitFailure(Reason.NodeInsufficientDevice, len(modules) * size, request.count)
        pools = _grouped(modules, self._numa) if selector.one_numa_node else [modules]
        if (most := max(map(len, pools))) < wanted:
            return DeviceFitFailure(Reason.NumaNotFit, most * size, request.count)
        if rule.ring_size and size == 1:
            return rule.check_count(request.count) or self._on_rings(pools, request.count, rule.ring_size, used)
        return self._distinct([pool for pool in pools if len(pool) >= wanted], wanted, used)

    def _on_rings(
        self, pools: list[list[Choice]], count: int, ring_size: int, used: Sequence[Usage]
    ) -> Iterator[Choice] | DeviceFitFailure:
        """Chips of one ring if a ring is large enough, or else pairs that have the same place in a server's two."""

        def index(module: Choice) -> int:
            return self._devices[module[0]].index

        def ring(module: Choice) -> int:
            return index(module) // ring_size

        def server(module: Choice) -> int:
            return ring(module) // 2

        def pairs(pool: list[Choice]) -> list[Choice]:
            places = _grouped(pool, lambda module: (server(module), index(module) % ring_size))
            return [place[0] + place[1] for place in places if len(place) == 2]

        if count <= ring_size:
            reason, size = Reason.HccsRingNotFit, 1
            pools = [group for pool in pools for group in _grouped(pool, ring)]
        else:
            reason, size = Reason.HccsPairsNotFit, 2
            pools = [group for pool in pools for group in _grouped(pairs(pool), server)]
        wanted = count // size
        most = max(map(len, pools), default=0)
        if most < wanted:
            return DeviceFitFailure(reason, most * size, count)
        return self._distinct([pool for pool in pools if len(pool) >= wanted], wanted, used)

    def cohesion(self, choice: Choice) -> float:
        """The share of these devices that is in one NVLink set or Ascend network."""
        return 1 if len(choice) == 1 else max(Counter(self._group((at,)) for at in choice).values()) / len(choice)

    def _ranked(
        self, fitting: list[int], request: Request, used: Sequence[Usage], favoured: frozenset[int]
    ) -> list[int]:
        rule = self._state.rules[request.kind]
        spare_linked = self._preferences.spare_linked and request.count == 1
        peers = Counter(self._group((at,)) for at in fitting) if spare_linked else None
        by_policy: dict[Hashable, tuple[float, ...]] = {}
        # Ties go to the ring with the fewest idle chips, which keeps the other for a job that needs all of it.
        idle = Counter(self._ring(at) for at in fitting if not used[at].slots) if rule.ring_size else None

        def key(at: int) -> tuple[float, ...]:
            device = self._devices[at]
            alike = device.model, device.memory_mib, device.cores, device.slots, device.numa, device.variant, used[at]
            if alike not in by_policy:
                after = rule.add(used[at], rule.cost(rule.cut(device, request)))
                by_policy[alike] = self._policy.device_key(device, used[at], after, request, self._preferences)
            linked = peers[self._group((at,))] if peers else 0
            return (at not in favoured, linked, *by_policy[alike], idle[self._ring(at)] if idle else 0)

        return sorted(fitting, key=key) if len(fitting) > 1 else fitting

    def _distinct(self, pools: list[list[Choice]], wanted: int, used: Sequence[Usage]) -> Iterator[Choice]:
        """The closest-knit sets, then any others."""
        closest = sorted((self._closest(pool, wanted) for pool in pools), key=lambda c: -self.cohesion(c))
        others = (sum(modules, ()) for pool in pools for modules in combinations(pool, wanted))
        return self._unlike(chain(closest, islice(others, _MAX_COMBINATIONS)), used)

    def _unlike(self, choices: Iterable[Choice], used: Sequence[Usage]) -> Iterator[Choice]:
        """Leaves out those that only mirror an earlier one."""

        def likeness(choice: Choice) -> Hashable:
            return frozenset(Counter(self._likeness(at, used[at]) for at in choice).items())

        choices = iter(choices)
        yield tuple(sorted(first := next(choices)))  # Usually nobody asks for another.
        seen = {likeness(first)}
        for choice in choices:
            if (alike := likeness(choice)) not in seen:
                seen.add(alike)
                yield tuple(sorted(choice))

    def _closest(self, pool: list[Choice], wanted: int) -> Choice:
        """From one linked group if any is large enough, or else from as few as possible. Likewise for NUMA nodes."""
        for keys in ((self._group, self._numa), (self._group,)):
            for group in _grouped(pool, lambda module: tuple(key(module) for key in keys)):  # noqa: B023
                if len(group) >= wanted:
                    return sum(group[:wanted], ())
        near = next((group for group in _grouped(pool, self._numa) if len(group) >= wanted), pool)
        spans = [
            sum(islice(chain(*sorted(_grouped(modules, self._group), key=len, reverse=True)), wanted), ())
            for modules in (near, pool)
        ]
        return max(spans, key=self.cohesion)

    def _group(self, module: Choice) -> Hashable:
        group = self._devices[module[0]].group
        return module if group is None else group

    def _ring(self, at: int) -> int | None:
        device = self._devices[at]
        ring_size = self._state.rules[device.kind].ring_size
        return device.index // ring_size if ring_size else None

    def _numa(self, module: Choice) -> Hashable:
        return self._devices[module[0]].numa

    def _likeness(self, at: int, used: Usage) -> Hashable:
        device = self._devices[at]
        size = self._state.rules[device.kind].module_size(Request(device.kind))
        module = device.index // size if size > 1 else None
        place = device.numa, device.group, module, self._ring(at), device.duo_card
        return device.memory_mib, device.cores, device.slots, device.variant, place, used


def misfit_on(
    rule: FitRule, device: Device, used: Usage, cordoned: bool, request: Request, preferences: Preferences
) -> DeviceFitFailure | None:
    selector = preferences.selector(request.kind)
    if not device.healthy:
        return DeviceFitFailure(Reason.CardNotHealth)
    if cordoned:
        return DeviceFitFailure(Reason.CardCordoned)
    if (selector.models or selector.not_models) and not selector.allows(device.model):
        return DeviceFitFailure(Reason.CardTypeMismatch)
    if device.id in selector.not_ids or (selector.ids and device.id not in selector.ids):
        return DeviceFitFailure(Reason.CardUuidMismatch)
    misfit = rule.check(device, used, request)
    if misfit is None and preferences.idle_only and used.slots:
        return DeviceFitFailure(Reason.ExclusiveDeviceAllocateConflict)
    return misfit


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Groups in the order of their first members."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
