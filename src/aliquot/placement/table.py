"""The fleet as arrays, in which devices that are alike, and then nodes that are alike, appear once."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

import numpy as np

from aliquot.model.device import Device
from aliquot.model.usage import Usage
from aliquot.placement.fleet import Fleet, Node, NodeState
from aliquot.placement.prices import Ints
from aliquot.placement.waste import MOST_DEVICES, DeviceType, sort_of
from aliquot.vendors.fit_rule import MEMORY, Amounts

PLENTY = 1e18
_LEAST_TO_TIDY = 20_000


class DeviceState(NamedTuple):
    """One of the devices that have the same sort, use and health."""

    device: Device
    used: Usage
    cordoned: bool
    sort: DeviceType
    free: Amounts
    free_share: float  # of its memory


class _Layout(NamedTuple):
    """What a node's row takes from the node alone, and so needn't be worked out again for each pod."""

    node: Node
    makes: list[int]  # for each device, the same where all but their use is the same
    sorts: list[DeviceType]
    wiring: int  # the same for nodes whose devices are numbered and linked alike
    links: list[int]
    device_mib: float


class Row(NamedTuple):
    key: Hashable
    conditions: tuple[int, ...]
    members: list[tuple[int, str]]  # the nodes, each after its place in the fleet


class Table:
    """Each array's last axis is the rows. A row with no members has no CPU, so nothing fits it."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._order: dict[str, int] = {}
        self._numbers = count()
        self.kinds = list(fleet.rules)
        self.generation = 0
        self._start()

    def _start(self) -> None:
        self.generation += 1
        self.conditions: list[DeviceState | None] = [None]  # The first stands for no device.
        self.rows: list[Row | None] = []
        self.row_of: dict[str, int] = {}
        self._condition_ids: dict[Hashable, int] = {}
        self._row_ids: dict[Hashable, int] = {}
        self._vacant: list[int] = []
        self._layouts: dict[str, _Layout] = {}
        self._makes: dict[Hashable, int] = {}
        self._make_sorts: list[DeviceType] = []
        self._wirings: dict[Hashable, int] = {}
        self._sorts: Counter[DeviceType] = Counter()
        self._examples: dict[DeviceType, Device] = {}
        self._tidy_at = _LEAST_TO_TIDY
        self.slots: Ints = np.zeros((1, 0), np.int64)  # each device's condition
        self.links: Ints = np.zeros((1, 0), np.int64)  # the same for devices that are linked
        self._floats, self._ints = np.zeros((5, 0)), np.zeros((3, 0), np.int64)
        self.most_cpu_milli = self.most_devices = 1
        self.most_offered = [0.0, 0.0]  # CPU and memory, by any node
        self._grow(16, 1)

    def sync(self) -> None:
        changed, self._fleet.changed = self._fleet.changed, {}
        for name in changed:
            self._update(name)

    def tidy(self) -> None:
        """Start afresh once most conditions are ones that no device is in any more."""
        if len(self.conditions) > self._tidy_at:
            names = sorted(self._fleet.nodes, key=lambda name: self._order.get(name, len(self._order)))
            self._order = {}
            self._start()
            self._fleet.changed = dict.fromkeys(names)
            self.sync()
            self._tidy_at = max(_LEAST_TO_TIDY, 2 * len(self.conditions))

    def sorts(self) -> dict[DeviceType, tuple[Device, int]]:
        """A device of each, and how many there are."""
        return {sort: (self._examples[sort], number) for sort, number in self._sorts.items() if number}

    def condition_of(self, device: Device, used: Usage) -> int | None:
        """Of a device that isn't cordoned."""
        return self._condition_ids.get((self._makes.get(_make(device, False)), used))

    def _update(self, name: str) -> None:
        member = self._order.setdefault(name, next(self._numbers)), name
        state = self._fleet.nodes.get(name)
        if state is None:
            del self._order[name]
        if state is None or name not in self._layouts or self._layouts[name].node is not state.node:
            self._lay_out(name, state.node if state else None)
        if (at := self.row_of.pop(name, None)) is not None and (row := self.rows[at]):
            del row.members[bisect_left(row.members, member)]
            if row.members:
                self.first[at] = row.members[0][0]
            else:
                del self._row_ids[row.key]
                self.rows[at], self.cpu_milli[at] = None, -1
                self._vacant.append(at)
        if state and (state.node.devices or state.node.cpu_milli is not None):
            self.row_of[name] = at = self._row_for(state)
            if row := self.rows[at]:
                insort(row.members, member)
                self.first[at] = row.members[0][0]

    def _lay_out(self, name: str, node: Node | None) -> None:
        if before := self._layouts.pop(name, None):
            self._sorts.subtract(before.sorts)
        if node is None:
            return
        devices, makes = node.devices, []
        for device in devices:
            makes.append(self._makes.setdefault(_make(device, device.id in node.cordoned), len(self._makes)))
            if len(self._make_sorts) < len(self._makes):
                self._make_sorts.append(sort := sort_of(device, self._fleet.rules[device.kind]))
                self._examples.setdefault(sort, device)
        sorts, groups = [self._make_sorts[make] for make in makes], [device.group for device in devices]
        self._sorts.update(sorts)
        wiring = tuple((d.index, d.numa, d.group, d.duo_card) for d in devices)
        self._layouts[name] = _Layout(
            node,
            makes,
            sorts,
            self._wirings.setdefault(wiring, len(self._wirings)),
            [n if group is None else groups.index(group) for n, group in enumerate(groups)],
            sum(device.memory_mib for device in devices) / len(devices) if devices else 1,
        )

    def _row_for(self, state: NodeState) -> int:
        node, devices, layout = state.node, state.node.devices, self._layouts[state.node.name]
        # Lazily, since a new condition may be the next device's too.
        known = map(self._condition_ids.get, zip(layout.makes, state.used, strict=True))
        ids = tuple([id or self._condition(layout, at, state.used[at]) for at, id in enumerate(known)])
        cpu_milli = PLENTY if node.cpu_milli is None else node.cpu_milli - state.cpu_milli
        memory_bytes = PLENTY if node.host_memory_bytes is None else node.host_memory_bytes - state.host_memory_bytes
        key = ids, cpu_milli, memory_bytes, node.unknown_holders, layout.wiring
        if (at := self._row_ids.get(key)) is not None:
            return at
        if not self._vacant or len(ids) > len(self.slots):
            self._grow(0 if self._vacant else max(16, len(self.rows) // 8), len(ids))
        self._row_ids[key] = at = self._vacant.pop()
        self.rows[at] = Row(key, ids, [])
        conditions = [each for id in ids if (each := self.conditions[id])]
        padding = [0] * (len(self.slots) - len(ids))
        self.slots[:, at] = [*ids, *padding]
        self.links[:, at] = layout.links + padding
        self._floats[:, at] = (
            -1 if node.unknown_holders else max(0, cpu_milli),
            max(0, memory_bytes),
            sum([each.free_share for each in conditions]),
            layout.device_mib,
            state.fullness,
        )
        self.idle[at] = min(MOST_DEVICES, sum([each.free == each.sort.room for each in conditions]))
        self.kind[at] = self.kinds.index(devices[0].kind) if devices else 0
        self.most_cpu_milli = max(self.most_cpu_milli, node.cpu_milli or 0)
        offered = (PLENTY if each is None else each for each in (node.cpu_milli, node.host_memory_bytes))
        self.most_offered = list(map(max, self.most_offered, offered))
        self.most_devices = max(self.most_devices, len(devices))
        return at

    def _condition(self, layout: _Layout, at: int, used: Usage) -> int:
        """Adds one."""
        device, sort = layout.node.devices[at], layout.sorts[at]
        cordoned = device.id in layout.node.cordoned
        free = (
            self._fleet.rules[device.kind].free(device, used)
            if device.healthy and not cordoned
            else (0,) * len(sort.room)
        )
        self._condition_ids[layout.makes[at], used] = id = len(self.conditions)
        self.conditions.append(DeviceState(device, used, cordoned, sort, free, free[MEMORY] / sort.room[MEMORY]))
        return id

    def _grow(self, rows: int, width: int) -> None:
        wider = max(0, width - len(self.slots))
        self.slots, self.links = (np.pad(each, ((0, wider), (0, rows))) for each in (self.slots, self.links))
        self._floats = np.pad(self._floats, ((0, 0), (0, rows)), constant_values=-1)
        self._ints = np.pad(self._ints, ((0, 0), (0, rows)))
        # What is free of the first three, the size of a mean device, and HAMi's score.
        self.cpu_milli, self.memory_bytes, self.devices, self.device_mib, self.fullness = self._floats
        self.idle, self.kind, self.first = self._ints
        self._vacant += reversed(range(len(self.rows), len(self.rows) + rows))
        self.rows += [None] * rows


def _make(d: Device, cordoned: bool) -> Hashable:
    sizes = d.memory_mib, d.slots, d.cores, d.ai_cores, d.ai_cpus
    return d.kind, d.model, d.variant, d.whole_only, sizes, d.healthy, cordoned
