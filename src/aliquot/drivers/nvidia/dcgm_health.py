"""DCGM's health watches, in dcgm-exporter's words."""

import struct
from collections.abc import Sequence
from contextlib import suppress

from aliquot.drivers.nvidia.dcgm_api import Connection, RefusedError
from aliquot.drivers.nvidia.dcgm_entities import DcgmGpu
from aliquot.drivers.nvidia.dcgm_watch import create_group
from aliquot.drivers.nvidia.readings import Health

_ALL = 0xFFFFFFFF  # As an incident's system, a fault of the whole GPU.
_SYSTEMS = {
    0x1: "PCIE",
    0x2: "NVLINK",
    0x4: "PMU",
    0x8: "MCU",
    0x10: "MEM",
    0x20: "SM",
    0x40: "INFOROM",
    0x80: "THERMAL",
    0x100: "POWER",
    0x200: "DRIVER",
    _ALL: "ALL",
}
# Those that health watches raise. DCGM's other codes are its diagnostics'.
_ERRORS = {
    0: "OK",
    3: "PCI_REPLAY_RATE",
    4: "VOLATILE_DBE_DETECTED",
    5: "VOLATILE_SBE_DETECTED",
    6: "PENDING_PAGE_RETIREMENTS",
    7: "RETIRED_PAGES_LIMIT",
    8: "RETIRED_PAGES_DBE_LIMIT",
    9: "CORRUPT_INFOROM",
    10: "CLOCK_THROTTLE_THERMAL",
    11: "POWER_UNREADABLE",
    12: "CLOCK_THROTTLE_POWER",
    13: "NVLINK_ERROR_THRESHOLD",
    14: "NVLINK_DOWN",
    33: "FIELD_VIOLATION",
    36: "FIELD_THRESHOLD_DBL",
    52: "FAULTY_MEMORY",
    70: "NVLINK_CRC_ERROR_THRESHOLD",
    71: "NVLINK_ERROR_CRITICAL",
    80: "ROW_REMAP_FAILURE",
    81: "UNCONTAINED_ERROR",
    101: "XID_ERROR",
    119: "NVLINK_EFFECTIVE_BER_THRESHOLD",
    120: "FALLEN_OFF_BUS",
    121: "NVLINK_SYMBOL_BER_THRESHOLD",
    122: "IMEX_UNHEALTHY",
    123: "FABRIC_PROBE_STATE",
    125: "GPU_RECOVERY_RESET",
    126: "GPU_RECOVERY_REBOOT",
    127: "GPU_RECOVERY_DRAIN_P2P",
    128: "GPU_RECOVERY_DRAIN_RESET",
    131: "CONTAINED_ERROR",
    132: "UNCORRECTABLE_ROW_REMAP_LIMIT",
}
_INCIDENT = struct.Struct("=II1024xIII")  # system, result, error, entity group, entity id
_HEADER = struct.Struct("=8xI")  # the number of incidents
_SIZES = {5: _HEADER.size + 1024 * _INCIDENT.size, 4: _HEADER.size + 64 * _INCIDENT.size}  # by version
_PASSED = {system: Health(watch, "DCGM_FR_OK", result=0) for system, watch in _SYSTEMS.items()}


class HealthWatch:
    def __init__(self, connection: Connection, gpus: Sequence[DcgmGpu]) -> None:
        self._connection = connection
        self._gpus = gpus
        self._group = create_group(connection, [gpu.entity for gpu in gpus])
        try:
            connection.call("dcgmHealthSet", self._group, -1)  # every bit
        except RefusedError:
            self.stop()
            raise

    def check(self) -> dict[str, tuple[Health, ...]]:
        """Return each watch's worst incident, by the GPU's UUID."""
        _, reply = self._connection.query("dcgmHealthCheck", _SIZES, self._group)
        (count,) = _HEADER.unpack_from(reply)
        incidents = sorted(_INCIDENT.iter_unpack(reply[_HEADER.size :][: count * _INCIDENT.size]))
        found = {gpu.entity: dict(_PASSED) for gpu in self._gpus}
        for system, result, error, group, entity_id in incidents:  # A system's worst comes last.
            if (group, entity_id) in found and system in _SYSTEMS:
                found[group, entity_id][system] = _health(_SYSTEMS[system], result, error)
        return {gpu.uuid: tuple(found[gpu.entity].values()) for gpu in self._gpus}

    def stop(self) -> None:
        with suppress(RefusedError):
            self._connection.call("dcgmHealthSet", self._group, 0)
        with suppress(RefusedError):
            self._connection.call("dcgmGroupDestroy", self._group)


def _health(watch: str, result: int, error: int) -> Health:
    return Health(watch, "DCGM_FR_" + _ERRORS.get(error, f"UNKNOWN({error})"), result)
