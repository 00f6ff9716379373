"""Reads every device once, from whichever source has each field."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.drivers.ascend.npu_meter import NpuMeter, npu_addresses
from aliquot.drivers.errors import DriverAbsentError
from aliquot.drivers.nvidia.dcgm import Engine
from aliquot.drivers.nvidia.gpu_meter import GpuMeter, count_gpus
from aliquot.model.readings import EngineReading, Fields, GpuReading, Missing, NpuReading
from aliquot.drivers.workers import Worker
from aliquot.support.errors import AliquotError

Problems = dict[str, str | None]  # by source; None where it answered


class Wanted(NamedTuple):
    fields: frozenset[int]
    profiling: bool = True
    health: bool = False
    p2p: bool = False


class Readings(NamedTuple):
    gpus: list[GpuReading]
    npus: list[NpuReading]
    engine: EngineReading
    p2p: dict[str, dict[int, int]]  # by UUID and the peer's index
    troubles: dict[str, str]  # by the UUID of a device that didn't answer
    problems: Problems


class _Gpu:
    def __init__(self, index: int, patience_s: float, boards: Sequence[Path]) -> None:
        self.worker, self.meter = Worker(f"gpu{index}", patience_s), GpuMeter(index, boards)
        self.last: GpuReading | None = None
        self.p2p: dict[int, int] = {}
        self._xids: deque[int] = deque(maxlen=10_000)  # A reading that comes too late is dropped, but not its XIDs.

    def read(self, wanted: Wanted) -> GpuReading:
        try:
            reading = self.meter.read(wanted.fields, profiling=wanted.profiling)
        except AliquotError:
            self._xids.extend(self.meter.take_xids() or ())
            raise
        self._xids.extend(reading.xids or ())
        self.p2p = self.meter.p2p_status() if wanted.p2p else {}
        return reading

    def settle(self, outcome: GpuReading | AliquotError) -> GpuReading | None:
        xids = tuple(self._xids.popleft() for _ in range(len(self._xids)))
        if isinstance(outcome, GpuReading):
            self.last = outcome
            return outcome if outcome.xids is None else replace(outcome, xids=xids)
        if self.last is None:
            return None
        # It keeps its name and its owners, and has no figures.
        failed: Fields = dict.fromkeys(self.last.fields, Missing.FAILED)
        instances = tuple(replace(instance, fields=failed, processes=None) for instance in self.last.instances)
        return replace(self.last, fields=failed, processes=None, instances=instances, xids=xids or None)


class _Npu:
    def __init__(self, address: tuple[int, int], patience_s: float) -> None:
        self.worker, self.meter = Worker(f"npu-card{address[0]}-chip{address[1]}", patience_s), NpuMeter(address)
        self.last: NpuReading | None = None

    def settle(self, outcome: NpuReading | AliquotError) -> NpuReading | None:
        if isinstance(outcome, NpuReading):
            self.last = outcome
            return outcome
        if self.last is None:
            return None
        failed: dict[str, int | float | Missing] = dict.fromkeys(self.last.fields, Missing.FAILED)
        vnpus = self.last.vnpus
        if vnpus:
            vnpus = tuple(replace(vnpu, used_bytes=None, busy_ratio=None) for vnpu in vnpus)
        return replace(self.last, fields=failed, used_bytes=None, processes=None, vnpus=vnpus)


class Collector:
    def __init__(
        self,
        interval_s: float,
        patience_s: float,
        remote_engine: str | None,
        use_engine: bool,
        boards: Sequence[Path] = (),
    ) -> None:
        self._boards = boards
        self._interval_s, self._patience_s = interval_s, patience_s
        self._address, self._remote = remote_engine, remote_engine is not None
        self._engine = Engine(remote_engine) if use_engine else None
        self._nvml, self._dcmi, self._dcgm = (Worker(name, patience_s) for name in ("nvml", "dcmi", "dcgm"))
        self._gpus: list[_Gpu] = []
        self._npus: dict[tuple[int, int], _Npu] = {}
        self._for_engine: frozenset[int] = frozenset()
        self._engine_started = self._engine_is_elsewhere = False

    def read(self, wanted: Wanted) -> Readings:
        problems = self._find_devices()
        gpu_waits = [(gpu, gpu.worker.start(partial(gpu.read, wanted))) for gpu in self._gpus]
        npu_waits = [(npu, npu.worker.start(npu.meter.read)) for npu in self._npus.values()]
        found = Readings([], [], EngineReading(()), {}, {}, problems)

        def note(source: str, outcome: object, device: GpuReading | NpuReading | None) -> None:
            problems[source] = str(outcome) if isinstance(outcome, AliquotError) else None
            if device and problems[source]:
                found.troubles[device.uuid] = str(outcome)

        for gpu, gpu_wait in gpu_waits:
            if gpu_reading := gpu.settle(gpu_outcome := gpu_wait()):
                found.gpus.append(gpu_reading)
                found.p2p[gpu_reading.uuid] = gpu.p2p if isinstance(gpu_outcome, GpuReading) else {}
            note(gpu.worker.name, gpu_outcome, gpu_reading)
        for npu, npu_wait in npu_waits:
            if npu_reading := npu.settle(npu_outcome := npu_wait()):
                found.npus.append(npu_reading)
            note(npu.worker.name, npu_outcome, npu_reading)
        return self._with_engine(found, wanted)

    def close(self) -> None:
        if self._engine and self._engine_started:
            self._dcgm.start(self._engine.close)()

    def _find_devices(self) -> Problems:
        counting, listing = self._nvml.start(count_gpus), self._dcmi.start(npu_addresses)
        count, addresses = counting(), listing()
        if not isinstance(count, AliquotError):
            # One that has fallen off the bus may no longer be counted, and must go on being reported as down.
            self._gpus += [_Gpu(index, self._patience_s, self._boards) for index in range(len(self._gpus), count)]
        if not isinstance(addresses, AliquotError):
            self._npus |= {at: _Npu(at, self._patience_s) for at in addresses if at not in self._npus}
        nothing = not (self._gpus or self._npus or self._remote)
        return {
            source: str(outcome) if isinstance(outcome, AliquotError) else None
            for source, outcome, seen in (("nvml", count, self._gpus), ("dcmi", addresses, self._npus))
            if seen or nothing or not isinstance(outcome, DriverAbsentError)
        }

    def _with_engine(self, found: Readings, wanted: Wanted) -> Readings:
        # Remembered, so that a GPU's bad moment doesn't make the engine start its watches afresh.
        self._for_engine = wanted.fields & self._for_engine.union(
            id
            for gpu in found.gpus
            for fields in (gpu.fields, *(instance.fields for instance in gpu.instances))
            for id, value in fields.items()
            if value is Missing.NEEDS_DCGM
        )
        fields = wanted.fields if self._remote else self._for_engine
        if self._engine is None or not (fields or (wanted.health and found.gpus)):
            if self._engine_started:
                self.close()
                self._engine, self._engine_started = Engine(self._address), False
            return found
        self._engine_started = True
        call = partial(self._engine.read, fields, self._interval_s, profiling=wanted.profiling, health=wanted.health)
        outcome = self._dcgm.start(call)()
        if isinstance(outcome, DriverAbsentError) and not self._remote:
            return found
        if isinstance(outcome, AliquotError):
            found.problems["dcgm"] = str(outcome)
            local = [] if self._engine_is_elsewhere else found.gpus
            return found._replace(gpus=[_filled(gpu, None, _engine_down) for gpu in local])
        found.problems["dcgm"] = None
        theirs = {gpu.uuid: gpu for gpu in outcome.gpus}
        gpus = [_filled(gpu, theirs.get(gpu.uuid), _best) for gpu in found.gpus]
        if self._remote:
            known = {gpu.uuid for gpu in gpus}
            self._engine_is_elsewhere = bool(theirs) and known.isdisjoint(theirs)
            gpus = ([] if self._engine_is_elsewhere else gpus) + [g for g in outcome.gpus if g.uuid not in known]
        return found._replace(gpus=gpus, engine=outcome)


def _best(ours: Fields, theirs: Fields) -> Fields:
    def choose(id: int) -> bool:
        return ours.get(id) is Missing.NEEDS_DCGM or (
            isinstance(ours.get(id), Missing) and not isinstance(theirs[id], Missing)
        )

    return ours | {id: value for id, value in theirs.items() if choose(id)}


def _engine_down(ours: Fields, _: Fields) -> Fields:
    return {id: Missing.DCGM_DOWN if value is Missing.NEEDS_DCGM else value for id, value in ours.items()}


def _filled(gpu: GpuReading, other: GpuReading | None, merge: Callable[[Fields, Fields], Fields]) -> GpuReading:
    by_id = {instance.id: instance.fields for instance in other.instances} if other else {}
    return replace(
        gpu,
        fields=merge(gpu.fields, other.fields if other else {}),
        instances=tuple(replace(i, fields=merge(i.fields, by_id.get(i.id, {}))) for i in gpu.instances),
        xids=other.xids if other and gpu.xids is None else gpu.xids,
    )
