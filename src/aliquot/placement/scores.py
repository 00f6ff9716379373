"""Scores every row of the table for a demand at once. Lower is better, and infinite means that it can't fit.

A finite score promises nothing: `search.fit` has the last word.
"""

from collections import OrderedDict, defaultdict

import numpy as np

from aliquot.model.device import Device
from aliquot.model.request import JobRequest, Request
from aliquot.model.usage import Usage
from aliquot.placement.fleet import Rules
from aliquot.placement.mix import Shape, shape_of
from aliquot.placement.policy import Policy
from aliquot.placement.prices import Floats, Ints
from aliquot.placement.table import PLENTY, DeviceState, Table
from aliquot.placement.waste import MOST_DEVICES, DeviceType, Waste, share_of, size_on
from aliquot.vendors.fit_rule import SLOTS, Amounts

_NO_FIT = 2**40
_STEPS = 10**6
_RESOLUTION = 1 / _STEPS
_FULLER_FIRST = 1e-4  # for each free device: enough to break ties, and less than any waste that matters
_KEPT_SHAPES, _KEPT_RISES = 512, 2**22  # The second is 32 MiB.


class _OfSort:
    """The conditions of one sort, in order. Each array's last axis is those."""

    def __init__(self, example: DeviceState) -> None:
        self.example = example
        self.ids: Ints = np.zeros(0, np.int64)
        self.free: Ints = np.zeros((len(example.free), 0), np.int64)
        self.now: Floats = np.zeros(0)


class Scorer:
    """For one estimate of waste, and one generation of the table."""

    def __init__(self, table: Table, rules: Rules, waste: Waste) -> None:
        self._table, self._rules, self._waste = table, rules, waste
        self._rises: OrderedDict[tuple[Shape, bool], Ints] = OrderedDict()
        self._latest: dict[Request, Ints] = {}  # the same, for the demand that was scored last
        self._sorts: dict[DeviceType, _OfSort] = {}
        self._sorted = 1  # how many conditions those account for
        self._too_few = np.concatenate([waste.too_few.get(kind, np.zeros(MOST_DEVICES + 1)) for kind in table.kinds])
        appetites = np.array([waste.appetite.get(kind, (0, 0)) for kind in table.kinds]).T
        self._per_milli, self._per_byte = 1 / np.maximum(appetites, 1 / PLENTY)

    def scores(self, demand: JobRequest, policy: Policy) -> tuple[Floats, Floats | None]:
        """With, if it asks for several devices at once, the most that they can be linked."""
        table = self._table
        cpu_milli, memory_bytes = table.cpu_milli - demand.cpu_milli, table.memory_bytes - demand.host_memory_bytes
        fits = (cpu_milli >= 0) & (memory_bytes >= 0)
        rise, idle, devices = np.zeros(len(fits), np.int64), table.idle, table.devices
        cohesions: list[Floats | float] = []
        self._latest = {}
        for claim in demand.containers:
            request = claim.request
            self._latest[request] = rises = self._rises_for(shape_of(request, demand), demand.preferences.idle_only)
            chosen, cohesion = self._least(rises.take(table.slots), request)
            cohesions.append(cohesion)
            fits &= chosen[-1] < _NO_FIT
            if claim.role != "init":
                for each in chosen:
                    rise += each >> 1
                    idle = idle - (each & 1)
                devices = devices - share_of(request, table.device_mib)

        if demand.preferences.node_order or policy.goal == "fullness":
            score = policy.node_sign(demand.preferences) * table.fullness
        elif policy.goal == "leftover":
            score = np.minimum(cpu_milli / table.most_cpu_milli, 1) + devices / table.most_devices
        else:
            score = _RESOLUTION * rise + _FULLER_FIRST * table.devices
            kinds = table.kind * (MOST_DEVICES + 1)
            score += self._too_few.take(kinds + np.maximum(idle, 0)) - self._too_few.take(kinds + table.idle)
            per_milli, per_byte = self._per_milli.take(table.kind), self._per_byte.take(table.kind)
            for sign, free, cpu, memory in (
                (1, devices, cpu_milli, memory_bytes),
                (-1, table.devices, table.cpu_milli, table.memory_bytes),
            ):
                # The tiniest amount feeds any number of pods that ask for none.
                score += sign * self._waste.of_hosts(
                    free, np.minimum((cpu + 1e-6) * per_milli, (memory + 1e-6) * per_byte)
                )
        is_spread = any(claim.request.count > 1 for claim in demand.containers)
        return np.where(fits, score, np.inf), np.asarray(sum(cohesions) / len(cohesions)) if is_spread else None

    def rise(self, device: Device, before: Usage, request: Request) -> float:
        """As `Waste.rise`, from what `scores` has just worked out."""
        id = self._table.condition_of(device, before)
        if id and request in self._latest and (rise := int(self._latest[request][id])) < _NO_FIT:
            return (rise >> 1) / _STEPS
        return self._waste.rise(device, before, request)

    def _least(self, rises: Ints, request: Request) -> tuple[Ints, Floats | float]:
        """Each row's best devices for the request."""
        if request.count == 1:
            return rises.min(axis=0, keepdims=True), 1
        if request.count > len(rises):
            return np.full((1, rises.shape[1]), _NO_FIT), np.ones(rises.shape[1])
        links, fitting = self._table.links.astype(np.int8), rises < _NO_FIT
        each_link = np.arange(len(links), dtype=np.int8)[:, None, None]
        linked = ((links == each_link) & fitting).sum(axis=1, dtype=np.int8).max(axis=0)
        chosen = np.empty((request.count, rises.shape[1]), np.int64)
        for at in range(request.count):  # A selection sort, which beats numpy's on so many short columns.
            chosen[at] = rises[at]
            for other in rises[at + 1 :]:
                lesser = np.minimum(chosen[at], other)
                np.maximum(chosen[at], other, out=other)
                chosen[at] = lesser
        return chosen, np.minimum(linked / request.count, 1)

    def _rises_for(self, shape: Shape, idle_only: bool) -> Ints:
        """By condition: twice the rise in waste, plus 1 if it takes an idle device."""
        key, count = (shape, idle_only), len(self._table.conditions)
        known = self._rises.pop(key, None)
        if known is None:
            known = np.array([_NO_FIT])
        if len(known) < count:
            self.catch_up()
            known = np.concatenate([known, self._score_conditions(len(known), shape, idle_only)])
        self._rises[key] = known
        while len(self._rises) > min(_KEPT_SHAPES, 1 + _KEPT_RISES // count):
            self._rises.popitem(last=False)
        return known

    def _score_conditions(self, start: int, shape: Shape, idle_only: bool) -> Ints:
        rises = np.full(self._sorted - start, _NO_FIT)
        for sort, own in self._sorts.items():
            if own.ids[-1] < start or sort.kind != shape.request.kind or not shape.selector.allows(sort.model):
                continue
            if size := size_on(own.example.device, self._rules[sort.kind], shape.request):
                first = own.ids.searchsorted(start)
                rests = own.free[:, first:] - np.array(size)[:, None]
                (at,) = (rests.min(axis=0) >= 0).nonzero()
                if len(at):
                    rests = rests.take(at, axis=1)
                    at += first
                    is_idle = rests[0] == sort.room[SLOTS] - size[SLOTS]
                    rise = self._waste.of_remainders(sort, rests.T) - own.now.take(at)
                    coded = 2 * np.rint(rise / _RESOLUTION) + is_idle
                    rises[own.ids.take(at) - start] = np.where(is_idle, coded, _NO_FIT) if idle_only else coded
        return rises

    def catch_up(self) -> None:
        conditions = self._table.conditions
        by_sort: dict[DeviceType, dict[int, Amounts]] = defaultdict(dict)
        for id in range(self._sorted, len(conditions)):
            if (each := conditions[id]) and each.free[SLOTS]:  # Nothing fits a device with no slot.
                by_sort[each.sort][id] = each.free
                if each.sort not in self._sorts:
                    self._sorts[each.sort] = _OfSort(each)
        self._sorted = len(conditions)
        for sort, new in by_sort.items():
            own, free = self._sorts[sort], np.array(list(new.values()))
            own.ids, own.free = np.concatenate([own.ids, list(new)]), np.concatenate([own.free, free.T], axis=1)
            own.now = np.concatenate([own.now, self._waste.of_remainders(sort, free)])
