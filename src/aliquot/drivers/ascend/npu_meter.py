"""An Ascend chip's figures, under npu-exporter's names and in its units."""

import ctypes
import functools
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from aliquot.drivers.ascend import npu_fields
from aliquot.drivers.ascend.dcmi import DDR_INFO, HBM_INFO, ChipAddress, Dcmi, DcmiError, Npu, Vnpu
from aliquot.drivers.ascend.npu_shares import NpuShares
from aliquot.drivers.ascend.readings import Figure, NpuReading, VnpuReading
from aliquot.drivers.errors import DriverError
from aliquot.model.readings import Missing, Process
from aliquot.support.quantity import MIB

_Answer = tuple[Any, ...] | Missing

_KIB = 1024

# DCMI's numbers for what a call asks about.
_USE_KINDS = {"utilization": 2, "vector_utilization": 12, "overall_utilization": 13}
_USE_OF_HBM = 6
_ECC_OF_HBM = 2
_AI_CORE_CLOCK = 7

_NETWORK_WELL = (0, 6)  # reachable, or not yet checked
_MAX_ERRORS = 128
_WINDOW = struct.pack("i", 20)  # The milliseconds for which a bandwidth call measures, and blocks.

_INT = struct.Struct("=i")  # Read so, the all-ones that some sensors give for "unknown" is negative.
_USE_INFO = struct.Struct("=4i32x")
_ECC_INFO = struct.Struct("=7I8x")
_PCI_INFO = struct.Struct("=16x4I32x")  # domain, bus, slot, function
_PCIE_MEANS = struct.Struct("=4x" + "8xi" * 3 + "12x" + "8xi" * 3)  # of each kind sent, and then of each received
_HCCS_TOTALS = struct.Struct("=8x2d256x")

_dcmi = functools.cache(Dcmi)


def npu_addresses() -> list[tuple[int, int]]:
    """Return each chip's card, and its number on that card."""
    return list(_dcmi().addresses())


class NpuMeter:
    def __init__(self, address: tuple[int, int], boards: Sequence[Path] = ()) -> None:
        """`boards` are the files in which limiters post what they have metered."""
        self._address = ChipAddress(*address)
        self._boards = boards
        self._shares: NpuShares | None = None  # until the chip's UUID is known

    def read(self) -> NpuReading:
        """Raise DriverError for a chip that is lost, and block on one that hangs."""
        npu = _dcmi().npu(self._address)
        fields = self._use() | self._memory() | self._sensors(npu) | self._traffic() | self._error_codes()
        processes = self._processes(npu, fields["utilization"])
        fields["process_info_num"] = processes if isinstance(processes, Missing) else len(processes)
        has_hbm = fields["hbm_total_memory"] is not Missing.NOT_SUPPORTED
        used_mib = fields["hbm_used_memory" if has_hbm else "used_memory"]
        return NpuReading(
            physical_id=npu.physical_id,
            logic_id=npu.logic_id,
            card=self._address.card,
            uuid=npu.uuid,
            name=f"{npu.name}-{npu.make}-{npu.version}",
            pci_bus_id=self._pci_bus_id(),
            ai_cores=npu.ai_cores,
            memory_bytes=None if npu.memory_mib is None else npu.memory_mib * MIB,
            used_bytes=None if isinstance(used_mib, Missing) else int(used_mib) * MIB,
            fields=fields,
            processes=None if isinstance(processes, Missing) else processes,
            vnpus=None if npu.vnpus is None else tuple(self._vnpu(npu, vnpu) for vnpu in npu.vnpus),
        )

    def _pci_bus_id(self) -> str:
        answer = self._ask("dcmi_get_device_pcie_info_v2", _PCI_INFO)
        if isinstance(answer, Missing):
            return ""
        domain, bus, slot, function = answer
        return f"{domain:04X}:{bus:02X}:{slot:02X}.{function:X}"

    def _use(self) -> dict[str, Figure]:
        use = _named(npu_fields.USE, self._ask("dcmi_get_device_multi_utilization_rate", _USE_INFO))
        for field, kind in _USE_KINDS.items():
            if isinstance(use[field], Missing):  # Older chips and drivers give them one at a time.
                use[field] = self._number("dcmi_get_device_utilization_rate", kind)
        use["hbm_utilization"] = self._number("dcmi_get_device_utilization_rate", _USE_OF_HBM)
        for field, percent in use.items():
            if not isinstance(percent, Missing) and percent > 100:
                use[field] = Missing.FAILED
        return use

    def _memory(self) -> dict[str, Figure]:
        hbm = self._memory_info("dcmi_get_device_hbm_info", HBM_INFO)
        ddr = self._memory_info("dcmi_get_device_memory_info_v3", DDR_INFO)
        if not isinstance(ddr, Missing):
            size_mib, free_mib = ddr[:2]
            ddr = (size_mib, size_mib - free_mib)
        ecc: _Answer = Missing.NOT_SUPPORTED
        if hbm is not Missing.NOT_SUPPORTED:
            ecc = self._ask("dcmi_get_device_ecc_info", _ECC_INFO, _ECC_OF_HBM)
        return _named(npu_fields.HBM, hbm) | _named(npu_fields.DDR, ddr) | _named(npu_fields.ECC, ecc)

    def _memory_info(self, function: str, layout: struct.Struct) -> _Answer:
        answer = self._ask(function, layout)
        if not isinstance(answer, Missing) and answer[0] == 0:  # Memory that a chip lacks may be given a size of 0.
            return Missing.NOT_SUPPORTED
        return answer

    def _sensors(self, npu: Npu) -> dict[str, Figure]:
        if _is_310p(npu):
            deciwatts = _only_figure(_attempt("dcmi_mcu_get_power_info", _INT, self._address.card))
            network: Figure = Missing.NOT_SUPPORTED
        else:
            deciwatts = self._number("dcmi_get_device_power_info")
            network = self._number("dcmi_get_device_network_health")
        centivolts = self._number("dcmi_get_device_voltage")
        return {
            "temperature": self._number("dcmi_get_device_temperature"),
            "power": deciwatts if isinstance(deciwatts, Missing) else deciwatts / 10,
            "voltage": centivolts if isinstance(centivolts, Missing) else centivolts / 100,
            "aicore_current_freq": self._number("dcmi_get_device_frequency", _AI_CORE_CLOCK),
            "health_status": int(npu.health == 0),
            "network_status": network if isinstance(network, Missing) else int(network in _NETWORK_WELL),
        }

    def _traffic(self) -> dict[str, Figure]:
        pcie = self._ask("dcmi_get_pcie_link_bandwidth_info", _PCIE_MEANS, given=_WINDOW)
        hccs = self._ask("dcmi_get_hccs_link_bandwidth_info", _HCCS_TOTALS, given=_WINDOW)
        return _named(npu_fields.PCIE, pcie) | _named(npu_fields.HCCS, hccs)

    def _error_codes(self) -> dict[str, Figure]:
        count = ctypes.c_int()
        codes = (ctypes.c_uint * _MAX_ERRORS)()
        try:
            _dcmi().call("dcmi_get_device_errorcode_v2", *self._address, ctypes.byref(count), codes, _MAX_ERRORS)
        except DriverError as error:
            return {"error_code": _why(error)}
        return dict(zip(npu_fields.ERROR_CODES, codes[: max(0, count.value)], strict=False))

    def _processes(self, npu: Npu, busy_percent: Figure) -> tuple[Process, ...] | Missing:
        try:
            sizes = _dcmi().memory_by_process(self._address)
        except DriverError as error:
            return _why(error)
        self._shares = self._shares or NpuShares(npu.uuid, self._boards)
        # The list need not reach into vNPUs, whose work is in the chip's figure.
        busy_ratio = None if npu.vnpus or isinstance(busy_percent, Missing) else busy_percent / 100
        ratios = self._shares.read(sizes, busy_ratio)
        return tuple(Process(pid, size, ratios[pid]) for pid, size in sizes.items())

    def _vnpu(self, npu: Npu, vnpu: Vnpu) -> VnpuReading:
        size_bytes = None if vnpu.memory_mib is None else vnpu.memory_mib * MIB
        used_bytes = None
        busy_ratio = None
        try:
            activity = _dcmi().vnpu_activity(self._address, vnpu.id) if _is_310p(npu) else None
        except DriverError:  # It has just been destroyed, or the driver is old.
            activity = None
        if activity and activity.total_kib:
            size_bytes = activity.total_kib * _KIB
            if activity.free_kib <= activity.total_kib:
                used_bytes = size_bytes - activity.free_kib * _KIB
            if activity.percent <= 100:
                busy_ratio = activity.percent / 100
        return VnpuReading(vnpu.id, vnpu.template, vnpu.ai_cores, size_bytes, used_bytes, busy_ratio)

    def _number(self, function: str, *arguments: int) -> Figure:
        return _only_figure(self._ask(function, _INT, *arguments))

    def _ask(self, function: str, layout: struct.Struct, *arguments: int, given: bytes = b"") -> _Answer:
        return _attempt(function, layout, *self._address, *arguments, given=given)


def _is_310p(npu: Npu) -> bool:
    return "310P" in npu.name


def _attempt(function: str, layout: struct.Struct, *arguments: int, given: bytes = b"") -> _Answer:
    try:
        return _dcmi().read(function, layout, *arguments, given=given)
    except DriverError as error:
        return _why(error)


def _why(error: DriverError) -> Missing:
    if isinstance(error, DcmiError) and error.denied:  # As for the traffic of a chip that is sliced.
        return Missing.NO_PERMISSION
    return Missing.NOT_SUPPORTED if error.unsupported else Missing.FAILED


def _figure(value: float) -> Figure:
    return value if value >= 0 else Missing.FAILED


def _only_figure(answer: _Answer) -> Figure:
    return answer if isinstance(answer, Missing) else _figure(answer[0])


def _named(fields: Iterable[str], answer: _Answer) -> dict[str, Figure]:
    if isinstance(answer, Missing):
        return dict.fromkeys(fields, answer)
    return {field: _figure(value) for field, value in zip(fields, answer, strict=True)}
