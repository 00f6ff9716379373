"""What a DCGM engine knows of: GPUs, their MIG instances, switches, links and CPUs."""

import ctypes
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot.drivers.nvidia.dcgm_api import Connection, Entity, Kind, RefusedError
from aliquot.drivers.nvidia.readings import Value
from aliquot.model.readings import Missing

Labels = tuple[tuple[str, str], ...]

UUID_FIELD = 54
_NAME, _MINOR, _BUS_ID, _MAX_SLICES = 50, 55, 57, 69
_MAX_GPUS, _MAX_SWITCHES, _MAX_CPUS = 32, 12, 8
_LINK_UP = 3

_MIG_ENTRY = struct.Struct("=4I132xI8xI")  # entity, parent, NVML's instance id, slices
_MIG_SIZES = {2: 8 + 448 * _MIG_ENTRY.size}
_CPU = struct.Struct("=I12x128s")  # id, a bit for each core
_CPU_SIZES = {1: 8 + _MAX_CPUS * _CPU.size}
_LINK_COUNTS = {5: (36, 256), 4: (18, 256), 3: (18, 64)}  # of a GPU and of a switch, by the struct's version
_LINK_SIZES = {v: 12 + 4 * (_MAX_GPUS * (1 + g) + _MAX_SWITCHES * (1 + s)) for v, (g, s) in _LINK_COUNTS.items()}


class Instance(NamedTuple):
    entity: Entity
    id: int
    profile: str
    uuids: tuple[str, ...]
    share: float | None
    members: tuple[Entity, ...]  # its compute instances


class Gpu(NamedTuple):
    entity: Entity
    uuid: str
    name: str
    pci_bus_id: str
    minor: int | None
    instances: tuple[Instance, ...]

    def measured(self) -> list[Entity]:
        return [self.entity, *(instance.entity for instance in self.instances)]

    def family(self) -> list[Entity]:
        return self.measured() + [member for instance in self.instances for member in instance.members]


class Inventory:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._layout: object = None
        self._gpus: dict[int, Gpu] = {}
        self._clock_ahead_us = 0

    def now_us(self) -> int:
        """By the engine's clock, which stamps its values."""
        return time.time_ns() // 1000 + self._clock_ahead_us

    def gpus(self) -> tuple[Gpu, ...]:
        """One that has never answered is left out."""
        found, count = (ctypes.c_uint * _MAX_GPUS)(), ctypes.c_int()
        self._connection.call("dcgmGetAllSupportedDevices", found, ctypes.byref(count))
        ids, mig = found[: count.value], self._hierarchy()
        if self._layout != (ids, mig):
            self._layout, self._gpus = (ids, mig), {}
        self._gpus |= {id: gpu for id in ids if id not in self._gpus and (gpu := self._identify((Kind.GPU, id), mig))}
        return tuple(self._gpus[id] for id in ids if id in self._gpus)

    def parts(self, kind: int, *, of_switches: bool) -> dict[Entity, Labels]:
        """With dcgm-exporter's labels. Links are those that are up, of either the switches or the GPUs."""
        try:
            if kind == Kind.LINK:
                return dict(self._links(Kind.SWITCH if of_switches else Kind.GPU))
            if kind in (Kind.CPU, Kind.CORE):
                return {entity: labels for entity, labels in self._cpus() if entity[0] == kind}
            ids, count = (ctypes.c_uint * 1024)(), ctypes.c_int(1024)
            self._connection.call("dcgmGetEntityGroupEntities", kind, ids, ctypes.byref(count), 0)
        except RefusedError:  # The module for these isn't loaded.
            return {}
        label, prefix = ("nvswitch", "nvswitch") if kind == Kind.SWITCH else ("connectx", "")
        return {(kind, id): ((label, f"{prefix}{id}"),) for id in ids[: count.value]}

    def _hierarchy(self) -> list[tuple[int, ...]]:
        try:
            _, reply = self._connection.query("dcgmGetGpuInstanceHierarchy", _MIG_SIZES)
        except RefusedError:
            return []
        return list(_entries(reply, _MIG_ENTRY))

    def _identify(self, gpu: Entity, mig: list[tuple[int, ...]]) -> Gpu | None:
        own = self._ask(gpu, _NAME, UUID_FIELD, _MINOR, _BUS_ID, _MAX_SLICES)
        if UUID_FIELD not in own:
            return None
        instances, most = [], int(own.get(_MAX_SLICES, 0))
        for kind, id, *parent, nvml_id, slices in mig:
            if tuple(parent) == gpu:
                members = tuple((entry[0], entry[1]) for entry in mig if entry[2:4] == (kind, id))
                uuids = tuple(str(uuid) for member in members for uuid in self._ask(member, UUID_FIELD).values())
                profile = str(self._ask((kind, id), _NAME).get(_NAME, ""))
                instances.append(
                    Instance((kind, id), nvml_id, profile, uuids, slices / most if most else None, members)
                )
        uuid, name, bus_id = (str(own.get(field, "")) for field in (UUID_FIELD, _NAME, _BUS_ID))
        return Gpu(gpu, uuid, name, bus_id, int(own[_MINOR]) if _MINOR in own else None, tuple(instances))

    def _ask(self, entity: Entity, *fields: int) -> dict[int, Value]:
        try:
            samples = list(self._connection.latest([entity], fields, live=True))
        except RefusedError:
            return {}
        if newest_us := max(time_us for _, _, time_us, _ in samples):
            self._clock_ahead_us = newest_us - time.time_ns() // 1000
        return {field: value for _, field, _, value in samples if not isinstance(value, Missing)}

    def _cpus(self) -> Iterator[tuple[Entity, Labels]]:
        for id, mask in _entries(self._connection.query("dcgmGetCpuHierarchy", _CPU_SIZES)[1], _CPU):
            yield (Kind.CPU, id), (("cpu", str(id)),)
            cores = int.from_bytes(mask, "little")
            for core in range(cores.bit_length()):
                if cores >> core & 1:
                    yield (Kind.CORE, core), (("cpucore", str(core)), ("cpu", str(id)))

    def _links(self, kind: int) -> Iterator[tuple[Entity, Labels]]:
        version, reply = self._connection.query("dcgmGetNvLinkLinkStatus", _LINK_SIZES)
        of_gpu, of_switch = (struct.Struct(f"={1 + count}I") for count in _LINK_COUNTS[version])
        rows = (
            _entries(reply, of_gpu) if kind == Kind.GPU else _entries(reply[4 + _MAX_GPUS * of_gpu.size :], of_switch)
        )
        for id, *states in rows:
            if kind == Kind.SWITCH:
                owner: Labels = (("nvswitch", f"nvswitch{id}"),)
            elif gpu := self._gpus.get(id):
                values = (str(id), gpu.uuid, gpu.pci_bus_id, f"nvidia{id}", gpu.name)
                owner = tuple(zip(("gpu", "gpu_uuid", "pci_bus_id", "device", "model_name"), values, strict=True))
            else:
                continue
            for index, state in enumerate(states):
                if state == _LINK_UP:
                    link = kind | index << 8 | (id & 0xFF) << self._connection.link_owner_shift
                    yield (Kind.LINK, link), (("nvlink", str(index)), *owner)


def _entries(reply: memoryview, layout: struct.Struct) -> Iterator[tuple[Any, ...]]:
    """Of a struct that starts with one word, a count and an array."""
    (count,) = struct.unpack_from("=I", reply, 4)
    return layout.iter_unpack(reply[8 : 8 + count * layout.size])
