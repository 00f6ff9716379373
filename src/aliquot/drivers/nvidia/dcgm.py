"""Any of DCGM's fields, from a host engine that is embedded or remote."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.dcgm_api import MAX_FIELDS, Connection, Entity, Kind, RefusedError, batches
from aliquot.drivers.nvidia.dcgm_entities import UUID_FIELD, Gpu, Inventory, Labels
from aliquot.drivers.nvidia.dcgm_health import HealthWatch
from aliquot.drivers.nvidia.dcgm_watch import Watch
from aliquot.drivers.nvidia.readings import EngineReading, EntityReading, Fields, GpuReading, Health, InstanceReading
from aliquot.model.readings import Missing
from aliquot.vendors.nvidia.fields import PROFILING_FIELDS

_XID = 230
_PROFILING = frozenset((*PROFILING_FIELDS, 1532, 1533))  # The last two are per link.
# Stored when something happens, so that an old value is still the right one.
_EVENT_FIELDS = frozenset((6, *range(350, 364), 450, 856, 857))
_SWITCH_FIELDS = range(700, 900)
_PART_KINDS = (Kind.SWITCH, Kind.LINK, Kind.CPU, Kind.CORE, Kind.CONNECTX)

_LEAST_PERIOD_S = 0.1  # DCGM's profiling can go no faster.
_LATE_S = 2.0  # A value is stale when it is this much older than two periods.
_XID_KEEP_S = 3600.0
_CLOSE_S = 2.0


class _StaleError(DriverError):
    """The engine answers from a cache that it no longer refreshes, as it does while a GPU hangs."""


class Engine:
    """`address` is host[:port] or unix://path, and None for an engine inside this process."""

    def __init__(self, address: str | None) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self._xids = _Xids()
        self._closed = False

    def read(self, fields: Collection[int], interval_s: float, *, profiling: bool, health: bool) -> EngineReading:
        """Raises DriverError if there is no engine or nothing fresh in it. An engine that hangs can block it."""
        with self._lock:
            if self._closed:
                raise DriverError("DCGM: the connection was closed")
            self._session = self._session or _Session(Connection(self._address), self._xids)
            try:
                return self._session.read(frozenset(fields), max(interval_s, _LEAST_PERIOD_S), profiling, health)
            except _StaleError:
                raise
            except DriverError:
                self._disconnect()
                raise

    def close(self) -> None:
        """Waits only briefly for an engine that hangs, which is then let go when it answers."""

        def finish() -> None:
            with self._lock:
                self._disconnect()

        self._closed = True
        closer = threading.Thread(target=finish, name="dcgm-close", daemon=True)
        closer.start()
        closer.join(_CLOSE_S)

    def _disconnect(self) -> None:
        if session := self._session:
            self._session = None
            with suppress(DriverError):
                session.pause(False)
            session.connection.close()


class _Xids:
    """Outlives a connection, so that no XID is counted twice."""

    def __init__(self) -> None:
        self.seen_us: int | None = None
        self.last: dict[str, int] = {}  # by UUID
        self.unreported: dict[str, list[int]] = {}


class _Session:
    """One connection's watches."""

    def __init__(self, connection: Connection, xids: _Xids) -> None:
        self.connection = connection
        self._xids = xids
        self._inventory = Inventory(connection)
        self._gpus: tuple[Gpu, ...] = ()
        self._xid_watches: list[Watch] = []
        self._health: HealthWatch | None = None
        self._asked: frozenset[int] | None = None
        self._gpu_fields: list[int] = []
        self._part_fields: dict[tuple[int, bool], list[int]] = {}  # by kind, and whether it is a switch's
        self._unknown: Fields = {}
        self._plan: object = None
        self._watches: list[Watch] = []
        self._paused = False

    def pause(self, paused: bool) -> None:
        """For the engine's other clients too, whose watches would keep the counters from a profiler."""
        if paused != self._paused:
            self._paused = paused
            with suppress(RefusedError):  # Its profiling module may not be loaded.
                self.connection.call("dcgmProfPause" if paused else "dcgmProfResume")

    def read(self, fields: frozenset[int], period_s: float, profiling: bool, health: bool) -> EngineReading:
        self.pause(not profiling)
        self._follow(self._inventory.gpus())
        if fields != self._asked:
            self._sort(fields)
        parts = {key: self._inventory.parts(key[0], of_switches=key[1]) for key in self._part_fields}
        if self._plan != (plan := (fields, period_s, profiling, self._gpus, parts)):
            self._rewatch(parts, period_s, profiling)
            self._plan = plan
        self._collect_xids()
        values = self._values(period_s)
        absent = dict(self._unknown)
        part_readings = []
        for key, found in parts.items():
            ids = self._part_fields[key]
            absent |= {} if found else dict.fromkeys(ids, Missing.NOT_SUPPORTED)
            part_readings += [EntityReading(labels, _pick(values[part], ids)) for part, labels in found.items()]
        results = self._check_health(health)
        return EngineReading(tuple(self._gpu(gpu, values, absent) for gpu in self._gpus), tuple(part_readings), results)

    def _follow(self, gpus: tuple[Gpu, ...]) -> None:
        """XIDs are watched apart from the fields, so that none falls in a gap when those change."""
        if gpus != self._gpus:
            self._check_health(False)
            for watch in self._xid_watches:
                watch.stop()
            self._gpus = gpus
            entities = [entity for gpu in gpus for entity in gpu.family()]
            self._xid_watches = self._new_watches(entities, [_XID], _XID_KEEP_S, _XID_KEEP_S)

    def _sort(self, fields: frozenset[int]) -> None:
        self._asked, self._gpu_fields, self._part_fields, self._unknown = fields, [], {}, {}
        for field in sorted(fields - {_XID}):
            kind = self.connection.kind_of(field)
            if kind is None:
                self._unknown[field] = Missing.NOT_SUPPORTED
            elif kind in _PART_KINDS:
                self._part_fields.setdefault((kind, kind == Kind.LINK and field in _SWITCH_FIELDS), []).append(field)
            else:
                self._gpu_fields.append(field)
        if cores := self._part_fields.get((Kind.CORE, False)):  # A CPU has its cores' fields too.
            self._part_fields.setdefault((Kind.CPU, False), []).extend(cores)

    def _rewatch(self, parts: dict[tuple[int, bool], dict[Entity, Labels]], period_s: float, profiling: bool) -> None:
        for watch in self._watches:
            watch.stop()
        by_model: dict[tuple[str, bool], list[Entity]] = {}
        for gpu in self._gpus:
            by_model.setdefault((gpu.name, bool(gpu.instances)), []).extend(gpu.measured())
        everyone = [entity for gpu in self._gpus for entity in gpu.measured()]
        # The UUID is always there, so its age tells whether the cache is alive.
        wanted = [(everyone, sorted({UUID_FIELD, *self._gpu_fields} - _PROFILING))]
        wanted += [
            (list(parts[key]), [f for f in ids if f not in _PROFILING]) for key, ids in self._part_fields.items()
        ]
        if profiling:
            # DCGM profiles only alike GPUs together.
            profiled = [(alike, self._gpu_fields) for alike in by_model.values()]
            profiled += [(list(parts[key]), ids) for key, ids in self._part_fields.items()]
            wanted += [(entities, [f for f in ids if f in _PROFILING]) for entities, ids in profiled]
        keep_s = 2 * period_s + _LATE_S
        self._watches = [w for entities, ids in wanted for w in self._new_watches(entities, ids, period_s, keep_s)]

    def _new_watches(self, entities: list[Entity], fields: list[int], period_s: float, keep_s: float) -> list[Watch]:
        return [
            Watch(self.connection, some, some_fields, period_s, keep_s)
            for some in batches(entities, self.connection.max_group_size)
            for some_fields in batches(fields, MAX_FIELDS)
        ]

    def _values(self, period_s: float) -> dict[Entity, Fields]:
        values: dict[Entity, Fields] = defaultdict(dict)
        beats = []
        for watch in self._watches:
            watch.ensure(self._inventory.now_us())
            for entity in watch.entities:
                values[entity].update(watch.refused)
            oldest_us = self._inventory.now_us() - round((2 * period_s + _LATE_S) * 1e6)
            stale = Missing.NO_SAMPLE_YET if watch.started_us > oldest_us else Missing.FAILED
            for entity, field, time_us, value in self.connection.latest(watch.entities, watch.fields):
                # The cache also keeps what was last measured before a pause.
                if time_us and time_us < (max(oldest_us, watch.started_us) if field in _PROFILING else oldest_us):
                    value = value if field in _EVENT_FIELDS or value is Missing.NOT_SUPPORTED else stale
                values[entity][field] = value
                if field == UUID_FIELD and time_us:
                    beats.append(max(time_us, watch.started_us) >= oldest_us)
        if beats and not any(beats):
            raise _StaleError("DCGM has stopped refreshing its values. A GPU may be hung.")
        return values

    def _collect_xids(self) -> None:
        xids, now_us = self._xids, self._inventory.now_us()
        owners = {entity: gpu.uuid for gpu in self._gpus for entity in gpu.family()}
        seen_us = now_us if xids.seen_us is None else xids.seen_us
        events = []
        for watch in self._xid_watches:
            watch.ensure(now_us)
            latest = sorted(self.connection.latest(watch.entities, watch.fields), key=lambda sample: sample[2])
            xids.last |= {owners[entity]: code for entity, _, _, code in latest if isinstance(code, int)}
            if latest and latest[-1][2] > seen_us:
                events += watch.events(seen_us + 1)
        for event in sorted(events):
            xids.unreported.setdefault(owners[event.entity], []).append(event.value)
        xids.seen_us = max([seen_us, *(event.time_us for event in events)])

    def _check_health(self, wanted: bool) -> dict[str, tuple[Health, ...]]:
        if wanted and self._gpus:
            with suppress(RefusedError):  # The engine's health module may be switched off.
                self._health = self._health or HealthWatch(self.connection, self._gpus)
                return self._health.check()
        elif self._health:
            self._health.stop()
            self._health = None
        return {}

    def _gpu(self, gpu: Gpu, values: dict[Entity, Fields], absent: Fields) -> GpuReading:
        refusal = next((w.refused[_XID] for w in self._xid_watches if w.refused and gpu.entity in w.entities), None)
        if _XID in (self._asked or ()):
            absent = absent | {_XID: refusal or self._xids.last.get(gpu.uuid, 0)}
        return GpuReading(
            index=gpu.entity[1],
            uuid=gpu.uuid,
            name=gpu.name,
            pci_bus_id=gpu.pci_bus_id,
            minor=gpu.minor,
            fields=_pick(values[gpu.entity], self._gpu_fields) | absent,
            instances=tuple(
                InstanceReading(
                    i.id, i.profile, i.uuids, i.share, _pick(values[i.entity], self._gpu_fields) | absent, None
                )
                for i in gpu.instances
            ),
            xids=None if refusal else tuple(self._xids.unreported.pop(gpu.uuid, ())),
        )


def _pick(values: Fields, fields: Sequence[int]) -> Fields:
    """Only a pause leaves a field unwatched."""
    return {field: values.get(field, Missing.PAUSED) for field in fields}
