"""One GPU's figures through NVML, by DCGM's field ids and in its units."""

import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any

import pynvml

from aliquot.drivers.nvidia import nvml_fields, nvml_gpm
from aliquot.drivers.nvidia.nvml import NVLINK, Nvml, driver_error
from aliquot.drivers.nvidia.nvml_fields import FieldReader
from aliquot.drivers.nvidia.nvml_gpm import GpmReader, has_gpm
from aliquot.drivers.nvidia.nvml_processes import ProcessReader
from aliquot.drivers.nvidia.nvml_queries import MEMORY
from aliquot.drivers.nvidia.nvml_raw import LASTING, reason
from aliquot.drivers.nvidia.readings import Fields, GpuReading, InstanceReading
from aliquot.model.readings import Missing
from aliquot.vendors.nvidia.fields import PROFILING_FIELDS

_MIG_MODE, _LAST_XID = 67, 230
_PEER_WAIT_S = 1.0

NVML_FIELDS = nvml_fields.FIELDS | nvml_gpm.FIELDS | {_MIG_MODE, _LAST_XID}


@cache
def _nvml() -> Nvml:
    return Nvml()


def count_gpus() -> int:
    return _nvml().count()


def _ask(function: Any, *arguments: object) -> Any:
    """The answer, or a Missing."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        return reason(error.value)


class _Readers:
    """For one set of fields, of a GPU or of one of its MIG instances."""

    def __init__(self, gpu: Any, plain: FieldReader, fields: frozenset[int], profiling: bool, id: int | None) -> None:
        self._plain = plain
        measured = fields & nvml_gpm.FIELDS if profiling and has_gpm(gpu) else frozenset()
        self._gpm = GpmReader(gpu, id, measured) if measured else None
        self._absent: Fields = {
            field: Missing.PAUSED if field in PROFILING_FIELDS and not profiling else Missing.NEEDS_DCGM
            for field in fields - nvml_fields.FIELDS - measured
        }

    def read(self) -> Fields:
        return {**self._absent, **self._plain.read(), **(self._gpm.read() if self._gpm else {})}

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()


class _Instance:
    """Its fields are its memory and the profiling ones. The rest are the whole GPU's."""

    def __init__(self, gpu: Any, id: int, handle: Any, slices: int, fields: frozenset[int], profiling: bool) -> None:
        own = frozenset(field for field in fields if field in MEMORY.fields or field in PROFILING_FIELDS)
        # As in "NVIDIA A100-SXM4-40GB MIG 1c.3g.20gb", where 1c is the compute instance's part.
        self.profile = re.sub(r".* MIG (\d+c\.)?", "", pynvml.nvmlDeviceGetName(handle))
        attributes = _ask(pynvml.nvmlDeviceGetAttributes, handle)
        self.share = None if isinstance(attributes, Missing) else attributes.gpuInstanceSliceCount / slices
        self.processes = ProcessReader()
        self.readers = _Readers(gpu, FieldReader(handle, own, [MEMORY]), own, profiling, id)


class GpuMeter:
    """For one thread, which a hung GPU can hold up in `read`."""

    def __init__(self, index: int, boards: Sequence[Path] = ()) -> None:
        self._index, self._boards = index, boards
        self._handle: Any = None
        self._asked: tuple[frozenset[int], bool, bool] | None = None
        self._instances: dict[tuple[int, tuple[str, ...]], _Instance] = {}
        self._events: Any = None
        self._last_xid: int | Missing = Missing.FAILED
        self._peer_calls: dict[int, Thread] = {}

    def read(self, fields: Collection[int], *, profiling: bool) -> GpuReading:
        try:
            return self._read(frozenset(fields), profiling)
        except pynvml.NVMLError as error:
            self._handle = None  # What comes back after a reset may differ.
            raise driver_error(f"GPU {self._index}", error) from None

    def take_xids(self) -> tuple[int, ...] | None:
        """Those raised since the last reading. It works on a lost GPU, whose last XID says why it was lost."""
        if not self._events:
            return None
        codes = []
        with suppress(pynvml.NVMLError):  # A timeout is how NVML says that there are no more.
            for _ in range(1000):
                self._last_xid = pynvml.nvmlEventSetWait_v2(self._events, 0).eventData
                codes.append(int(self._last_xid))
        return tuple(codes)

    def p2p_status(self) -> dict[int, int]:
        """NVML's status of NVLink to each other GPU, by its index: 0 is fine. Peers that don't answer are left out."""
        found: dict[int, int] = {}

        def ask(peer: int) -> None:
            with suppress(pynvml.NVMLError):
                handles = map(pynvml.nvmlDeviceGetHandleByIndex, (self._index, peer))
                found[peer] = pynvml.nvmlDeviceGetP2PStatus(*handles, NVLINK)

        # A call about a hung peer can hang too, and must not take this GPU's thread with it.
        stuck = {peer: call for peer, call in self._peer_calls.items() if call.is_alive()}
        peers = set(range(count_gpus())) - {self._index, *stuck}
        calls = {peer: Thread(target=ask, args=(peer,), daemon=True) for peer in peers}
        self._peer_calls = stuck | calls
        for call in calls.values():
            call.start()
        deadline = time.monotonic() + _PEER_WAIT_S
        for call in calls.values():
            call.join(deadline - time.monotonic())
        return dict(sorted(found.copy().items()))

    def close(self) -> None:
        self._drop_readers()
        if self._events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        self._handle = self._events = None

    def _open(self) -> None:
        _nvml()
        self._drop_readers()
        self._handle = handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        self._uuid, self._name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        pci, minor = _ask(pynvml.nvmlDeviceGetPciInfo, handle), _ask(pynvml.nvmlDeviceGetMinorNumber, handle)
        self._bus_id = "" if isinstance(pci, Missing) else pci.busId
        self._minor = None if isinstance(minor, Missing) else minor
        self._has_mig = _ask(pynvml.nvmlDeviceGetMigMode, handle) not in LASTING
        self._watch_xids()

    def _watch_xids(self) -> None:
        events = self._events or _ask(pynvml.nvmlEventSetCreate)
        if isinstance(events, Missing):
            self._last_xid = events
            return
        new, self._events = not self._events, events
        refusal = _ask(pynvml.nvmlDeviceRegisterEvents, self._handle, pynvml.nvmlEventTypeXidCriticalError, events)
        if refusal and new:
            self._events, self._last_xid = None, refusal
            pynvml.nvmlEventSetFree(events)
        elif isinstance(self._last_xid, Missing):
            self._last_xid = 0

    def _drop_readers(self) -> None:
        if self._asked:
            self._readers.close()
        for instance in self._instances.values():
            instance.readers.close()
        self._asked, self._instances = None, {}

    def _read(self, fields: frozenset[int], profiling: bool) -> GpuReading:
        if not self._handle:
            self._open()
        mig = self._has_mig and bool(pynvml.nvmlDeviceGetMigMode(self._handle)[0])
        if self._asked != (fields, profiling, mig):  # MIG changes what is supported.
            self._drop_readers()
            self._readers = _Readers(self._handle, FieldReader(self._handle, fields), fields, profiling, None)
            self._processes = ProcessReader(self._uuid, self._boards)
            self._asked = fields, profiling, mig
        found = self._readers.read()
        # On MIG the processes are listed under their instances only, so that none counts twice.
        processes = () if mig else self._processes.read([self._handle])
        instances = self._read_instances(fields, profiling) if mig else ()
        xids = self.take_xids()
        for field, value in ((_MIG_MODE, int(mig)), (_LAST_XID, self._last_xid)):
            if field in fields:
                found[field] = value
        return GpuReading(
            self._index, self._uuid, self._name, self._bus_id, self._minor, found, processes, instances, xids
        )

    def _mig_devices(self, slices: int) -> dict[int, dict[str, Any]]:
        """Their handles, by GPU instance and UUID. They can come and go at any time."""
        devices: dict[int, dict[str, Any]] = {}
        for at in range(slices):
            try:
                handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(self._handle, at)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                devices.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(handle), {})[uuid] = handle
            except pynvml.NVMLError as error:
                reason(error.value)
        return devices

    def _read_instances(self, fields: frozenset[int], profiling: bool) -> tuple[InstanceReading, ...]:
        slices = pynvml.nvmlDeviceGetMaxMigDeviceCount(self._handle)
        present = {(id, tuple(handles)): [*handles.values()] for id, handles in self._mig_devices(slices).items()}
        for key in self._instances.keys() - present.keys():
            self._instances.pop(key).readers.close()
        readings = []
        for (id, uuids), handles in sorted(present.items()):
            if not (one := self._instances.get((id, uuids))):
                one = self._instances[id, uuids] = _Instance(self._handle, id, handles[0], slices, fields, profiling)
            processes = one.processes.read(handles)
            readings.append(InstanceReading(id, one.profile, uuids, one.share, one.readers.read(), processes))
        return tuple(readings)
