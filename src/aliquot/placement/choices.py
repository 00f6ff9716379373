"""The sets of devices on one node that could serve one request, best first.

A device is known by its position in the node's devices. A module is the devices that can only be taken together, which
is usually just one. A pool is a list of modules, the best first, and all of a request's modules come from one pool.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import TypeVar

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import Preferences, Request
from aliquot.model.usage import Usage
from aliquot.placement.fleet import NodeState
from aliquot.placement.policy import Policy, instance_cost
from aliquot.vendors.fit_rule import Cut, FitRule

Choice = tuple[int, ...]  # positions
Module = tuple[int, ...]  # positions
Pool = list[Module]
T = TypeVar("T")

_MOST_COMBINATIONS = 500
_RINGS_IN_A_SERVER = 2


def check_device(
    rule: FitRule, device: Device, used: Usage, cordoned: bool, request: Request, preferences: Preferences
) -> DeviceFitFailure | None:
    """Return why the request can't have this device, whatever its neighbours, or None if it can."""
    if not device.healthy:
        return DeviceFitFailure(Reason.CardNotHealth)
    if cordoned:
        return DeviceFitFailure(Reason.CardCordoned)
    selector = preferences.selector(request.kind)
    if (selector.models or selector.not_models) and not selector.allows(device.model):
        return DeviceFitFailure(Reason.CardTypeMismatch)
    if selector.mig is not None and not selector.allows_mode(device):
        text = "0 are in MIG mode" if selector.mig else "all are in MIG mode, which its annotations rule out"
        return DeviceFitFailure(Reason.CardModeMismatch, text=text)
    if device.id in selector.not_ids or (selector.ids and device.id not in selector.ids):
        return DeviceFitFailure(Reason.CardUuidMismatch)
    failure = rule.check(device, used, request)
    if failure is None and preferences.idle_only and used.slots:
        return DeviceFitFailure(Reason.ExclusiveDeviceAllocateConflict)
    return failure


class Chooser:
    def __init__(self, state: NodeState, preferences: Preferences, policy: Policy) -> None:
        self._state = state
        self._devices = state.node.devices
        self._preferences = preferences
        self._policy = policy
        self.has_mig = state.has_mig

    def choices(
        self, request: Request, used: Sequence[Usage], favoured: frozenset[int] = frozenset()
    ) -> Iterator[Choice] | DeviceFitFailure:
        """Return at least one choice, or why there is none. Devices at `favoured` positions go first."""
        rule = self._state.rules[request.kind]
        fitting = self._fitting(rule, request, used)
        if isinstance(fitting, DeviceFitFailure):
            return fitting
        ranked = self._ranked(fitting, request, used, favoured)
        module_size = rule.module_size(request)
        if request.count == 1 and module_size == 1:
            return self._without_repeats(((position,) for position in ranked), request, used)

        modules = self._whole_modules(ranked, module_size)
        wanted = request.count // module_size
        # A process that is given an instance sees no whole device beside it.
        pools = _grouped(modules, self._is_in_mig_mode) if self.has_mig else [modules]
        largest = max(map(len, pools), default=0)
        if largest < wanted:
            return DeviceFitFailure(Reason.NodeInsufficientDevice, largest * module_size, request.count)
        if self._preferences.selector(request.kind).one_numa_node:
            pools = [group for pool in pools for group in _grouped(pool, self._numa_node)]
        largest = max(map(len, pools))
        if largest < wanted:
            return DeviceFitFailure(Reason.NumaNotFit, largest * module_size, request.count)
        if rule.ring_size and module_size == 1:
            if failure := rule.check_count(request.count):
                return failure
            return self._from_rings(pools, rule.ring_size, request, used)
        return self._from_pools(pools, wanted, request, used)

    def cohesion(self, choice: Choice) -> float:
        """Return the largest share of these devices that is in one linked group, such as an NVLink set."""
        if len(choice) == 1:
            return 1
        if self._is_in_mig_mode(choice):
            return 0  # Instances can't reach each other even over PCIe, so any other devices are better.
        group_sizes = Counter(self._linked_group((position,)) for position in choice)
        return max(group_sizes.values()) / len(choice)

    def cuts(self, position: int, used: Usage, request: Request) -> Sequence[Cut]:
        """Return the places that the request could have on a device in MIG mode, the best first."""
        device = self._devices[position]
        cuts = self._state.rules[request.kind].cuts(device, used, request, self._policy.demand(device))
        planned = [Cut(cut.piece, loss=-math.inf) for cut in cuts if cut.piece in self._policy.planned]
        return [*planned, *(cut for cut in cuts if cut.piece not in self._policy.planned)]

    # Single devices

    def _fitting(self, rule: FitRule, request: Request, used: Sequence[Usage]) -> list[int] | DeviceFitFailure:
        """Return the devices that the request can have, or the nearest miss if there are none."""
        cordoned = self._state.node.cordoned
        barred = {}
        if rule.neighbours_matter(self._devices):
            barred = rule.barred_by_neighbours(self._devices, used, request)
        fitting = []
        failures = []
        for position, device in enumerate(self._devices):
            if device.kind != request.kind:
                continue
            failure = check_device(rule, device, used[position], device.id in cordoned, request, self._preferences)
            if failure:
                failures.append(failure)
            elif position in barred:
                failures.append(barred[position])
            else:
                fitting.append(position)
        return fitting or max(failures, default=DeviceFitFailure(Reason.NoSuchDevice))

    def _ranked(
        self, fitting: list[int], request: Request, used: Sequence[Usage], favoured: frozenset[int]
    ) -> list[int]:
        """Return the devices in order of preference."""
        if len(fitting) == 1:
            return fitting
        rule = self._state.rules[request.kind]
        # A job may ask for the device with the fewest links, which keeps linked ones for jobs that need them.
        group_sizes = None
        if self._preferences.spare_linked and request.count == 1:
            group_sizes = Counter(self._linked_group((position,)) for position in fitting)
        # Ties go to the ring with the fewest idle devices, which keeps the other for a job that needs all of it.
        idle_in_ring = None
        if rule.ring_size:
            idle_in_ring = Counter(self._ring(position) for position in fitting if not used[position].slots)
        policy_keys: dict[Hashable, tuple[float, ...]] = {}  # worked out once for devices that are alike

        def sort_key(position: int) -> tuple[float, ...]:
            device = self._devices[position]
            before = used[position]
            alike = (
                device.model,
                device.memory_mib,
                device.cores,
                device.slots,
                device.numa,
                device.variant,
                device.mig,
                device.soft,
                before,
            )
            policy_key = None if self._policy.planned else policy_keys.get(alike)
            if policy_key is None:
                after = rule.add(before, rule.cost(rule.cut(device, request)))
                loss = self._loss(position, before, request) if device.mig else 0
                policy_key = self._policy.device_key(device, before, after, request, self._preferences, loss)
                policy_keys[alike] = policy_key
            linked = group_sizes[self._linked_group((position,))] if group_sizes else 0
            idle = idle_in_ring[self._ring(position)] if idle_in_ring else 0
            return (position not in favoured, linked, *policy_key, idle)

        return sorted(fitting, key=sort_key)

    def _loss(self, position: int, used: Usage, request: Request) -> float:
        best = self.cuts(position, used, request)[0]
        return round(best.loss + instance_cost(self._devices[position], best.piece, request, not used.slots), 6)

    # Sets of devices

    def _whole_modules(self, positions: list[int], module_size: int) -> Pool:
        """Return the modules that have all of their devices among these."""
        groups = _grouped(positions, lambda position: self._devices[position].index // module_size)
        return [tuple(group) for group in groups if len(group) == module_size]

    def _from_rings(
        self, pools: list[Pool], ring_size: int, request: Request, used: Sequence[Usage]
    ) -> Iterator[Choice] | DeviceFitFailure:
        """Choose within one ring if a ring is large enough, or else pairs with the same place in a server's two."""

        def index(module: Module) -> int:
            return self._devices[module[0]].index

        def ring(module: Module) -> int:
            return index(module) // ring_size

        def server(module: Module) -> int:
            return ring(module) // _RINGS_IN_A_SERVER

        def pairs(pool: Pool) -> Pool:
            places = _grouped(pool, lambda module: (server(module), index(module) % ring_size))
            return [_joined(place) for place in places if len(place) == _RINGS_IN_A_SERVER]

        if request.count <= ring_size:
            reason = Reason.HccsRingNotFit
            module_size = 1
            pools = [group for pool in pools for group in _grouped(pool, ring)]
        else:
            reason = Reason.HccsPairsNotFit
            module_size = _RINGS_IN_A_SERVER
            pools = [group for pool in pools for group in _grouped(pairs(pool), server)]
        wanted = request.count // module_size
        largest = max(map(len, pools), default=0)
        if largest < wanted:
            return DeviceFitFailure(reason, largest * module_size, request.count)
        return self._from_pools(pools, wanted, request, used)

    def _from_pools(self, pools: list[Pool], wanted: int, request: Request, used: Sequence[Usage]) -> Iterator[Choice]:
        """Choose `wanted` modules from one pool: first the best linked set of each pool, and then any others."""
        pools = [pool for pool in pools if len(pool) >= wanted]
        best_linked = [self._best_linked(pool, wanted) for pool in pools]
        best_linked.sort(key=self.cohesion, reverse=True)
        others = (_joined(modules) for pool in pools for modules in combinations(pool, wanted))
        return self._without_repeats(chain(best_linked, islice(others, _MOST_COMBINATIONS)), request, used)

    def _best_linked(self, pool: Pool, wanted: int) -> Choice:
        """Choose from as few linked groups as possible, and from one NUMA node if that takes no more groups."""
        for key in (self._linked_group_and_numa_node, self._linked_group):
            if group := _first_large_enough(_grouped(pool, key), wanted):
                return _joined(group[:wanted])
        on_one_numa_node = _first_large_enough(_grouped(pool, self._numa_node), wanted) or pool
        near = self._from_largest_groups(on_one_numa_node, wanted)
        anywhere = self._from_largest_groups(pool, wanted)
        return max(near, anywhere, key=self.cohesion)

    def _from_largest_groups(self, pool: Pool, wanted: int) -> Choice:
        groups = sorted(_grouped(pool, self._linked_group), key=len, reverse=True)
        return _joined(islice(chain.from_iterable(groups), wanted))

    def _without_repeats(self, choices: Iterator[Choice], request: Request, used: Sequence[Usage]) -> Iterator[Choice]:
        """Yield the choices, each in order of position, except those that only mirror an earlier one."""
        first = next(choices)
        yield tuple(sorted(first))  # Usually nobody asks for another, so nothing is compared until now.

        # The job's other containers may need whole modules, even if this request doesn't.
        module_size = self._state.rules[request.kind].module_size(Request(request.kind))

        def likeness(choice: Choice) -> Hashable:
            counts = Counter(self._likeness(position, used[position], module_size) for position in choice)
            return frozenset(counts.items())

        seen = {likeness(first)}
        for choice in choices:
            alike = likeness(choice)
            if alike not in seen:
                seen.add(alike)
                yield tuple(sorted(choice))

    def _likeness(self, position: int, used: Usage, module_size: int) -> Hashable:
        """Return what two devices have in common if taking either leaves the same room for other containers."""
        device = self._devices[position]
        module = device.index // module_size if module_size > 1 else None
        place = (device.numa, device.group, module, self._ring(position), device.duo_card)
        return (device.memory_mib, device.cores, device.slots, device.variant, device.mig, device.soft, place, used)

    # Where a device is

    def _linked_group(self, module: Module) -> Hashable:
        """Return the module's linked group. One with no links is a group by itself."""
        group = self._devices[module[0]].group
        return module if group is None else group

    def _is_in_mig_mode(self, module: Module) -> bool:
        return bool(self._devices[module[0]].mig)

    def _numa_node(self, module: Module) -> Hashable:
        return self._devices[module[0]].numa

    def _linked_group_and_numa_node(self, module: Module) -> Hashable:
        return (self._linked_group(module), self._numa_node(module))

    def _ring(self, position: int) -> int | None:
        device = self._devices[position]
        ring_size = self._state.rules[device.kind].ring_size
        return device.index // ring_size if ring_size else None


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group the items by key, in the order of each group's first member."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _first_large_enough(pools: Iterable[Pool], wanted: int) -> Pool | None:
    return next((pool for pool in pools if len(pool) >= wanted), None)


def _joined(modules: Iterable[Module]) -> Choice:
    return tuple(chain.from_iterable(modules))
