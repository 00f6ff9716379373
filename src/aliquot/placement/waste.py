"""How much of the free capacity a mix of requests is expected to leave unused, in devices.

A placement is as good as it raises this little. There are five terms:

- of each device's remainder, the part that even its best filling leaves (see `prices`);
- each remainder, times the share of requests that can't use it, for its size or its model, less the share of its
  model's devices that the requests with no other choice are expected to need;
- a node's idle devices, times the share of requests that need more of them;
- the free devices that a node's free CPU or memory can't feed;
- as far as jobs leave, each device's free share times its used share.

The first is what an ideal packing wastes too. The middle two, which are FGD's measure, only choose between placements
that the prices find equal, so they weigh little. Half of the fourth is made up by pods that need less than the mean.
The prices take every remainder as final, and would open an idle device to avoid a poor one. Where jobs leave, a poor
remainder soon grows, but a device is idle again only once all of its jobs have gone. The last term charges for that.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aliquot.model.device import Device
from aliquot.model.request import Request
from aliquot.model.usage import IDLE, Usage
from aliquot.placement.fleet import Rules
from aliquot.placement.mix import Job, Shape
from aliquot.placement.prices import Floats, Grid, Ints, worth
from aliquot.vendors.fit_rule import MEMORY, Amounts, FitRule

_UNUSABLE, _TOO_FEW, _UNFED = 0.1, 0.3, 0.5
_MOST_PRICED = 8  # sizes of device, the commonest first
MOST_DEVICES = 64


class DeviceType(NamedTuple):
    """Devices of one sort take the same slices."""

    kind: str
    model: str
    room: Amounts
    variant: str | None = None
    whole_only: bool = False


def sort_of(device: Device, rule: FitRule) -> DeviceType:
    return DeviceType(device.kind, device.model, rule.free(device, IDLE), device.variant, device.whole_only)


def size_on(device: Device, rule: FitRule, request: Request) -> Amounts | None:
    """What the request takes from a device of this sort, if it can use one."""
    if request.kind != device.kind or rule.check(device, IDLE, request):
        return None
    return tuple(map(min, rule.amounts(rule.cost(rule.cut(device, request))), rule.free(device, IDLE)))


class _Remainders(NamedTuple):
    grid: Grid
    worth: Floats
    takers: Floats  # the share of requests that fit, plus how scarce its sort is


class Waste:
    """Never changed once it is made, which takes long enough to be done on another thread."""

    def __init__(
        self, rules: Rules, jobs: Sequence[Job] = (), devices: Mapping[Device, int] | None = None, turnover: float = 0
    ) -> None:
        """`devices` has one of each sort, with how many there are."""
        self._rules, self._turnover = rules, turnover
        self._remainders: dict[DeviceType, _Remainders] = {}
        self._known: dict[tuple[DeviceType, Amounts], float] = {}
        self.sorts = frozenset(sort_of(device, rules[device.kind]) for device in devices or ())
        self.too_few: dict[str, Floats] = {}  # by kind, and then by how many are idle
        self.appetite: dict[str, tuple[float, float]] = {}  # by kind: the mean CPU and memory for one device
        shapes = Counter(shape for job in jobs for shape in job.shapes)
        for kind in {shape.request.kind for shape in shapes}:
            own = {shape: count for shape, count in shapes.items() if shape.request.kind == kind}
            if alike := {device: count for device, count in (devices or {}).items() if device.kind == kind}:
                self._price(own, alike)
                self._count(kind, own, [job for job in jobs if job.shapes[0].request.kind == kind], alike)

    def of_remainders(self, sort: DeviceType, free: Ints) -> Floats:
        share: Floats = np.maximum(free[:, MEMORY], 0) / sort.room[MEMORY]
        if (known := self._remainders.get(sort)) is None:
            return share * _UNUSABLE
        at = tuple(known.grid.cells(free).T)
        waste: Floats = share - known.worth[at] + _UNUSABLE * share * (1 - known.takers[at])
        if self._turnover:
            waste += self._turnover * share * (1 - share)
        return waste

    def rise(self, device: Device, before: Usage, request: Request) -> float:
        rule = self._rules[device.kind]
        sort, free = sort_of(device, rule), rule.free(device, before)
        size = size_on(device, rule, request)
        rest = tuple(map(int.__sub__, free, size)) if size else free
        return round(self._of_remainder(sort, rest) - self._of_remainder(sort, free), 6)

    @staticmethod
    def of_hosts(devices: Floats, fed: Floats) -> Floats:
        """From the devices that are free, and how many the free CPU and memory would feed."""
        return _UNFED * np.maximum(devices - fed, 0)

    def _of_remainder(self, sort: DeviceType, free: Amounts) -> float:
        if (sort, free) not in self._known:
            self._known[sort, free] = float(self.of_remainders(sort, np.array([free]))[0])
        return self._known[sort, free]

    def _price(self, shapes: Mapping[Shape, int], devices: Mapping[Device, int]) -> None:
        priced: dict[Amounts, tuple[Grid, Floats]] = {}  # Models of one size share their prices.
        rule = self._rules[next(iter(devices)).kind]
        rooms: Counter[Amounts] = Counter()
        for device, count in devices.items():
            rooms[sort_of(device, rule).room] += count
        common = dict(rooms.most_common(_MOST_PRICED))
        fits = {
            device: {shape: size for shape in shapes if (size := size_on(device, rule, shape.request))}
            for device in devices
            if sort_of(device, rule).room in common
        }
        scarcity = _scarcity(shapes, devices, fits)
        for device, fitting in fits.items():
            sort = sort_of(device, rule)
            if not fitting:
                continue
            sizes = np.array(list(fitting.values()))
            if sort.room not in priced:
                grid = Grid(np.array(sort.room), sizes)
                counts = np.array([shapes[shape] * shape.request.count for shape in fitting], float)
                priced[sort.room] = grid, worth(grid, sizes, counts)
            grid, worths = priced[sort.room]
            takers = np.zeros(grid.shape)
            allowed = [shapes[shape] * shape.selector.allows(device.model) for shape in fitting]
            np.add.at(takers, tuple(grid.cells(sizes).T), allowed)
            for axis in range(takers.ndim):
                takers = takers.cumsum(axis)
            self._remainders[sort] = _Remainders(grid, worths, takers / sum(shapes.values()) + scarcity[device])

    def _count(self, kind: str, shapes: Mapping[Shape, int], jobs: list[Job], devices: Mapping[Device, int]) -> None:
        wanted = np.bincount(
            [min(shape.request.count, MOST_DEVICES) for shape in shapes], list(shapes.values()), MOST_DEVICES + 1
        )
        self.too_few[kind] = _TOO_FEW * np.arange(MOST_DEVICES + 1) * (1 - wanted.cumsum() / wanted.sum())
        memory_mib = sum(device.memory_mib * count for device, count in devices.items()) / sum(devices.values())
        asked = sum(
            count * float(np.minimum(share_of(shape.request, memory_mib), shape.request.count))
            for shape, count in shapes.items()
        )
        if asked:
            self.appetite[kind] = sum(j.cpu_milli for j in jobs) / asked, sum(j.host_memory_bytes for j in jobs) / asked


def _scarcity(
    shapes: Mapping[Shape, int], devices: Mapping[Device, int], fits: Mapping[Device, Mapping[Shape, Amounts]]
) -> dict[Device, float]:
    """In a full cluster, the share of each sort that goes to requests which can't use every sort.

    It is squared, so that it counts for little until they are close to needing it all.
    """
    wanted, total = dict.fromkeys(fits, 0.0), 0.0
    for shape, count in shapes.items():
        if usable := [device for device in fits if shape in fits[device] and shape.selector.allows(device.model)]:
            total += (size := count * shape.request.count * fits[usable[0]][shape][MEMORY] / usable[0].memory_mib)
            for device in usable if len(usable) < len(fits) else ():
                wanted[device] += size / sum(devices[each] for each in usable)
    supply = sum(devices[device] for device in fits)
    return {device: min(2, each * supply / total) ** 2 if total else 0 for device, each in wanted.items()}


def share_of(request: Request, memory_mib: float | Floats) -> float | Floats:
    """How many devices of this size its memory comes to."""
    return request.count * (
        request.memory_percent / 100 if request.memory_mib is None else request.memory_mib / memory_mib
    )
