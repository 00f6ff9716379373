"""The fleet as NumPy arrays, so that a job can be scored against every node at once.

A large fleet repeats itself, and the table keeps each thing once:

- A device state stands for all the devices that have the same hardware, health and usage. It is known by its position
  in `Table.states`, and a request is scored once for each state.
- A row stands for all the nodes whose devices are in the same states and wired alike, and that have the same CPU and
  memory free. The arrays have an entry for each row.

Device states are only ever added, so that scores can be cached by state. `Table.compact` starts afresh when too many
are out of date, and `Table.generation` tells the caches so.
"""

import itertools
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from aliquot.model.device import Device
from aliquot.model.usage import Usage
from aliquot.placement.device_types import DeviceType, type_of
from aliquot.placement.fleet import Fleet, Node, NodeState
from aliquot.placement.node_rows import NodeRows
from aliquot.placement.prices import Floats, Ints
from aliquot.placement.waste import MOST_DEVICES
from aliquot.vendors.fit_rule import MEMORY, Amounts

UNLIMITED = 1e18  # the CPU or memory of a node whose count someone else keeps
_NO_DEVICE = 0  # the state that pads the row of a node with fewer devices than the widest
_CLOSED = -1  # as a row's free CPU, this keeps out even a job that asks for none
_LEAST_STATES_TO_COMPACT = 20_000
_LEAST_NEW_ROWS = 16


class DeviceState(NamedTuple):
    """All the devices that have the same hardware, health and usage."""

    device: Device  # any one of them
    used: Usage
    cordoned: bool
    type: DeviceType
    free: Amounts  # zeros if it can take no job
    free_share: float  # of its memory
    spec_id: int  # the same for states that differ only in their usage


# A node in a row: its number in the order of arrival, and its name. These sort earliest first.
Member = tuple[int, str]


class Row(NamedTuple):
    """All the nodes that are alike."""

    key: Hashable  # what they have in common
    state_ids: tuple[int, ...]  # of each device
    members: list[Member]  # sorted
    topology_id: int  # the same for rows whose devices are numbered and linked alike


class _Layout(NamedTuple):
    """What a node's row takes from the node alone, and so needn't be worked out again for each pod."""

    node: Node
    spec_ids: list[int]  # for each device: see `_spec`
    types: list[DeviceType]  # for each device
    topology_id: int  # the same for nodes whose devices are numbered and linked alike
    links: list[int]  # for each device, the position of the first that it is linked with
    mean_device_mib: float


class Table:
    # These two are indexed by a device's position in its node, and then by row.
    state_ids: Ints
    links: Ints  # equal for devices that are linked

    # The rest are indexed by row.
    free_cpu_milli: Floats
    free_memory_bytes: Floats
    free_devices: Floats  # the sum of each device's free share of memory
    mean_device_mib: Floats
    fullness: Floats  # HAMi's score
    whole_devices: Floats  # 0 unless all are idle, and then their number times the free share of the node's CPU
    idle_devices: Ints
    kind_ids: Ints  # the position in `kinds` of the first device's kind
    first_arrival: Ints  # the number of the row's earliest node

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._arrivals: dict[str, int] = {}  # by node: a number that is higher for a later one
        self._arrival_numbers = itertools.count()
        self.kinds = list(fleet.rules)
        self.generation = 0
        self._start_generation()

    def _start_generation(self) -> None:
        self.generation += 1
        self._compact_above = _LEAST_STATES_TO_COMPACT

        self._spec_ids: dict[Hashable, int] = {}
        self._spec_types: list[DeviceType] = []  # by spec id
        self._type_counts: Counter[DeviceType] = Counter()
        self._type_examples: dict[DeviceType, Device] = {}
        self.states: list[DeviceState | None] = [None]  # The first is _NO_DEVICE.
        self._state_id_of: dict[Hashable, int] = {}  # by spec id and usage

        self._layouts: dict[str, _Layout] = {}  # by node
        self._topology_ids: dict[Hashable, int] = {}
        self.rows: list[Row | None] = []  # None is vacant
        self.row_of: dict[str, int] = {}  # by node
        self.node_rows = NodeRows(self.row_of)
        self._row_id_of: dict[Hashable, int] = {}  # by Row.key
        self._vacant_rows: list[int] = []

        self.has_mig = False  # whether any device of this generation has been in MIG mode
        # The most that any node of this generation has had.
        self.most_devices = 1
        self.most_cpu_milli = 1  # among the nodes whose CPU we count
        self.cpu_milli_ceiling = 0.0  # UNLIMITED, if there is a node whose CPU we don't count
        self.memory_bytes_ceiling = 0.0

        self.state_ids = np.zeros((1, 0), np.int64)
        self.links = np.zeros((1, 0), np.int64)
        # The arrays that are indexed by row are views of these two blocks. `_grow` names them.
        self._floats = np.zeros((6, 0))
        self._ints = np.zeros((3, 0), np.int64)
        self._grow(new_rows=_LEAST_NEW_ROWS, width=1)

    def sync(self) -> None:
        """Catch up with the nodes that have changed."""
        changed = self._fleet.changed
        self._fleet.changed = {}
        for name in changed:
            self._update(name)
            self.node_rows.moved(name)

    def compact(self) -> None:
        """Start a new generation if most device states are likely to be ones that no device is in any more."""
        if len(self.states) <= self._compact_above:
            return
        self.sync()
        self._start_generation()
        for name in list(self._arrivals):
            self._update(name)
        self._compact_above = max(_LEAST_STATES_TO_COMPACT, 2 * len(self.states))

    def device_types(self) -> dict[DeviceType, tuple[Device, int]]:
        """Return each type in the fleet, with one of its devices and how many there are."""
        return {
            device_type: (self._type_examples[device_type], count)
            for device_type, count in self._type_counts.items()
            if count
        }

    def cpu_pressure(self) -> float:
        """Return the share of the device nodes' CPU that is taken, over the share of their devices that is."""
        all_milli = taken_milli = 0
        all_devices = taken_devices = 0.0
        for name, row_id in self.row_of.items():
            state = self._fleet.nodes[name]
            if state.node.devices and state.node.cpu_milli:
                all_milli += state.node.cpu_milli
                taken_milli += state.cpu_milli
                all_devices += len(state.node.devices)
                taken_devices += len(state.node.devices) - self.free_devices.item(row_id)
        if not taken_devices:
            return 0
        return (taken_milli / all_milli) / (taken_devices / all_devices)

    def find_state(self, device: Device, used: Usage) -> int | None:
        """Return the id of the state of a device that isn't cordoned, if the table has that state."""
        spec_id = self._spec_ids.get(_spec(device, cordoned=False))
        return self._state_id_of.get((spec_id, used))

    # Nodes

    def _update(self, name: str) -> None:
        self._leave_row(name)
        state = self._fleet.nodes.get(name)
        if state is None:
            self._drop_layout(name)
            self._arrivals.pop(name, None)
            return
        if name not in self._arrivals:
            self._arrivals[name] = next(self._arrival_numbers)
        layout = self._layouts.get(name)
        if layout is None or layout.node is not state.node:
            self._drop_layout(name)
            layout = self._add_layout(state.node)
        if state.node.devices or state.node.cpu_milli is not None:
            self._join_row(name, self._row_for(state, layout))

    def _drop_layout(self, name: str) -> None:
        if layout := self._layouts.pop(name, None):
            self._type_counts.subtract(layout.types)

    def _add_layout(self, node: Node) -> _Layout:
        devices = node.devices
        spec_ids = [self._spec_id(device, device.id in node.cordoned) for device in devices]
        types = [self._spec_types[spec_id] for spec_id in spec_ids]
        self._type_counts.update(types)
        topology = tuple((device.index, device.numa, device.group, device.duo_card) for device in devices)
        topology_id = self._topology_ids.setdefault(topology, len(self._topology_ids))
        groups = [device.group for device in devices]
        links = [position if group is None else groups.index(group) for position, group in enumerate(groups)]
        mean_device_mib = sum(device.memory_mib for device in devices) / len(devices) if devices else 1
        layout = _Layout(node, spec_ids, types, topology_id, links, mean_device_mib)
        self._layouts[node.name] = layout
        return layout

    # Devices

    def _spec_id(self, device: Device, cordoned: bool) -> int:
        spec_id = self._spec_ids.setdefault(_spec(device, cordoned), len(self._spec_ids))
        if spec_id == len(self._spec_types):
            device_type = type_of(device, self._fleet.rules[device.kind])
            self._spec_types.append(device_type)
            self.has_mig |= bool(device.mig)
            self._type_examples.setdefault(device_type, device)
        return spec_id

    def _states_of(self, state: NodeState, layout: _Layout) -> tuple[int, ...]:
        """Return the id of each device's state, adding the states that are new."""
        state_ids: list[int] = []
        for key in zip(layout.spec_ids, state.used, strict=True):
            state_id = self._state_id_of.get(key)
            if state_id is None:
                state_id = self._add_state(layout, position=len(state_ids), used=key[1])
            state_ids.append(state_id)
        return tuple(state_ids)

    def _state(self, state_id: int) -> DeviceState:
        state = self.states[state_id]
        assert state is not None, "only padding has no state"
        return state

    def _add_state(self, layout: _Layout, position: int, used: Usage) -> int:
        device = layout.node.devices[position]
        device_type = layout.types[position]
        cordoned = device.id in layout.node.cordoned
        if device.healthy and not cordoned:
            free = self._fleet.rules[device.kind].free(device, used)
        else:
            free = (0,) * len(device_type.capacity)
        free_share = free[MEMORY] / device_type.capacity[MEMORY]
        state_id = len(self.states)
        self.states.append(
            DeviceState(device, used, cordoned, device_type, free, free_share, layout.spec_ids[position])
        )
        self._state_id_of[layout.spec_ids[position], used] = state_id
        return state_id

    # Rows

    def _leave_row(self, name: str) -> None:
        row_id = self.row_of.pop(name, None)
        if row_id is None:
            return
        row = self.rows[row_id]
        assert row is not None
        del row.members[bisect_left(row.members, (self._arrivals[name], name))]
        if row.members:
            self.first_arrival[row_id] = row.members[0][0]
            return
        del self._row_id_of[row.key]
        self.rows[row_id] = None
        self.free_cpu_milli[row_id] = _CLOSED
        self._vacant_rows.append(row_id)

    def _join_row(self, name: str, row_id: int) -> None:
        row = self.rows[row_id]
        assert row is not None
        insort(row.members, (self._arrivals[name], name))
        self.first_arrival[row_id] = row.members[0][0]
        self.row_of[name] = row_id

    def _row_for(self, state: NodeState, layout: _Layout) -> int:
        """Return the id of the row for nodes like this one, adding it if there is none."""
        node = state.node
        state_ids = self._states_of(state, layout)
        cpu_milli = _left(node.cpu_milli, state.cpu_milli)
        memory_bytes = _left(node.host_memory_bytes, state.host_memory_bytes)
        key = (state_ids, node.cpu_milli, cpu_milli, memory_bytes, node.unknown_holders, layout.topology_id)
        row_id = self._row_id_of.get(key)
        if row_id is not None:
            return row_id

        row_id = self._take_vacant_row(width=len(state_ids))
        self._row_id_of[key] = row_id
        self.rows[row_id] = Row(key, state_ids, members=[], topology_id=layout.topology_id)
        padding = [_NO_DEVICE] * (len(self.state_ids) - len(state_ids))
        self.state_ids[:, row_id] = [*state_ids, *padding]
        self.links[:, row_id] = layout.links + padding

        device_states = [self._state(state_id) for state_id in state_ids]
        idle = [each for each in device_states if each.free == each.type.capacity]
        self.free_cpu_milli[row_id] = _CLOSED if node.unknown_holders else max(0, cpu_milli)
        self.free_memory_bytes[row_id] = max(0, memory_bytes)
        self.free_devices[row_id] = sum([each.free_share for each in device_states])
        self.mean_device_mib[row_id] = layout.mean_device_mib
        self.fullness[row_id] = state.fullness
        self.whole_devices[row_id] = len(idle) * _free_cpu_share(state) if len(idle) == len(device_states) else 0
        self.idle_devices[row_id] = min(MOST_DEVICES, len(idle))
        self.kind_ids[row_id] = self.kinds.index(node.devices[0].kind) if node.devices else 0
        self._note_size(node)
        return row_id

    def _note_size(self, node: Node) -> None:
        self.most_devices = max(self.most_devices, len(node.devices))
        self.most_cpu_milli = max(self.most_cpu_milli, node.cpu_milli or 0)
        self.cpu_milli_ceiling = max(self.cpu_milli_ceiling, _left(node.cpu_milli, taken=0))
        self.memory_bytes_ceiling = max(self.memory_bytes_ceiling, _left(node.host_memory_bytes, taken=0))

    def _take_vacant_row(self, width: int) -> int:
        """Return the id of an unused row, in arrays that have room for `width` devices."""
        if not self._vacant_rows:
            self._grow(max(_LEAST_NEW_ROWS, len(self.rows) // 8), width)
        elif width > len(self.state_ids):
            self._grow(0, width)
        return self._vacant_rows.pop()

    def _grow(self, new_rows: int, width: int) -> None:
        new_positions = max(0, width - len(self.state_ids))
        self.state_ids = np.pad(self.state_ids, ((0, new_positions), (0, new_rows)))
        self.links = np.pad(self.links, ((0, new_positions), (0, new_rows)))
        self._floats = np.pad(self._floats, ((0, 0), (0, new_rows)), constant_values=_CLOSED)
        self._ints = np.pad(self._ints, ((0, 0), (0, new_rows)))
        self.free_cpu_milli, self.free_memory_bytes, self.free_devices, self.mean_device_mib = self._floats[:4]
        self.fullness, self.whole_devices = self._floats[4:]
        self.idle_devices, self.kind_ids, self.first_arrival = self._ints
        self._vacant_rows += reversed(range(len(self.rows), len(self.rows) + new_rows))
        self.rows += [None] * new_rows


def _spec(device: Device, cordoned: bool) -> Hashable:
    """Return all that decides what fits on a device, apart from its usage."""
    sizes = (device.memory_mib, device.slots, device.cores, device.ai_cores, device.ai_cpus)
    modes = (device.whole_only, device.soft, device.mig)
    return (device.kind, device.model, device.variant, modes, sizes, device.healthy, cordoned)


def _free_cpu_share(state: NodeState) -> float:
    if not state.node.cpu_milli:
        return 1
    return max(0, 1 - state.cpu_milli / state.node.cpu_milli)


def _left(total: int | None, taken: int) -> float:
    return UNLIMITED if total is None else total - taken
