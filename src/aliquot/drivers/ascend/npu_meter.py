"""An Ascend chip's figures, under npu-exporter's names and in its units."""

import ctypes
import functools
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from aliquot.drivers.ascend.dcmi import DDR_INFO, HBM_INFO, ChipAddress, Dcmi, DcmiError, Npu, Vnpu
from aliquot.drivers.errors import DriverError
from aliquot.model.readings import Missing, NpuReading, Process, VnpuReading
from aliquot.support.quantity import MIB

_Figure = int | float | Missing

_USE = {
    "cube_utilization": "Use of the cube units, in percent.",
    "vector_utilization": "Use of the vector units, in percent.",
    "utilization": "Use of the AI cores, in percent.",
    "overall_utilization": "Use of the chip as a whole, in percent.",
}
_HBM = {
    "hbm_total_memory": "Size of the HBM, in MiB.",
    "hbm_used_memory": "HBM in use, in MiB.",
    "hbm_temperature": "Temperature of the HBM, in degrees Celsius.",
    "hbm_bandwidth_utilization": "Use of the HBM's bandwidth, in percent.",
}
_DDR = {"total_memory": "Size of the DDR memory, in MiB.", "used_memory": "DDR memory in use, in MiB."}
_ECC = {
    "hbm_ecc_enable_flag": "1 if the HBM's error correction is on.",
    "hbm_ecc_single_bit_error_cnt": "Single-bit HBM errors.",
    "hbm_ecc_double_bit_error_cnt": "Double-bit HBM errors.",
    "hbm_ecc_total_single_bit_error_cnt": "Single-bit HBM errors in the chip's life.",
    "hbm_ecc_total_double_bit_error_cnt": "Double-bit HBM errors in the chip's life.",
    "hbm_ecc_single_bit_isolated_pages_cnt": "HBM pages retired for single-bit errors.",
    "hbm_ecc_double_bit_isolated_pages_cnt": "HBM pages retired for double-bit errors.",
}
_PCIE = {
    f"pcie_{way}_{kind}_bw": f"PCIe {what} {verb}, in MB/ms."
    for way, verb in (("tx", "sent"), ("rx", "received"))
    for kind, what in (("p", "posted requests"), ("np", "non-posted requests"), ("cpl", "completions"))
}
_HCCS = {
    "hccs_bandwidth_info_total_tx": "Sent over all HCCS links, in GB/s.",
    "hccs_bandwidth_info_total_rx": "Received over all HCCS links, in GB/s.",
}
# A reading has as many of these as the chip has errors.
_ERROR_CODES = {f"error_code{f'_{n}' if n else ''}": "The code of an error that the chip has now." for n in range(10)}

NPU_FIELDS: Mapping[str, str] = {
    **_USE,
    **_HBM,
    "hbm_utilization": "HBM in use, in percent.",
    **_DDR,
    "temperature": "Temperature of the chip, in degrees Celsius.",
    "power": "Power drawn, in watts. On a 310P, by the whole card.",
    "voltage": "Voltage of the chip, in volts.",
    "aicore_current_freq": "Clock of the AI cores, in MHz.",
    "health_status": "1 if the chip is healthy, and 0 if not.",
    "network_status": "1 if the chip's network is healthy, and 0 if not.",
    "process_info_num": "Processes on the chip.",
    **_ERROR_CODES,
    **_ECC,
    **_PCIE,
    **_HCCS,
}
# Labels that npu-exporter adds to a field. Of its least, most and mean PCIe traffic, we give the mean.
NPU_FIELD_LABELS: Mapping[str, tuple[tuple[str, str], ...]] = dict.fromkeys(_PCIE, (("pcie_bw_type", "avgPcieBw"),))

_USE_KINDS = {"utilization": 2, "vector_utilization": 12, "overall_utilization": 13}
_USE_OF_HBM, _ECC_OF_HBM, _AI_CORE_CLOCK = 6, 2, 7
_NETWORK_WELL = (0, 6)  # reachable, or not yet checked
_MAX_ERRORS = 128
_MAX_PROCESSES = 1024  # DCMI takes no size. Huawei's own callers leave room for 32.
_WINDOW = struct.pack("i", 20)  # The milliseconds for which a bandwidth call measures, and blocks.

_INT = struct.Struct("=i")  # Read so, the all-ones that some sensors give for "unknown" is negative.
_USE_INFO = struct.Struct("=4i32x")
_ECC_INFO = struct.Struct("=7I8x")
_PCI_INFO = struct.Struct("=16x4I32x")  # domain, bus, slot, function
_PCIE_MEANS = struct.Struct("=4x" + "8xi" * 3 + "12x" + "8xi" * 3)
_HCCS_TOTALS = struct.Struct("=8x2d256x")
_PROCESS = struct.Struct("=i4xQ")

_dcmi = functools.cache(Dcmi)


def npu_addresses() -> list[tuple[int, int]]:
    """Each chip's card, and its number on that card."""
    return list(_dcmi().addresses())


class NpuMeter:
    def __init__(self, address: tuple[int, int]) -> None:
        self._address = ChipAddress(*address)
        self._process_list = ctypes.create_string_buffer(_MAX_PROCESSES * _PROCESS.size)

    def read(self) -> NpuReading:
        """Raises DriverError for a chip that is lost, and blocks on one that hangs."""
        npu = _dcmi().npu(self._address)
        processes = self._processes()
        fields = self._use() | self._memory() | self._sensors(npu) | self._traffic() | self._error_codes()
        fields["process_info_num"] = processes if isinstance(processes, Missing) else len(processes)
        has_hbm = fields["hbm_total_memory"] is not Missing.NOT_SUPPORTED
        used_mib = fields["hbm_used_memory" if has_hbm else "used_memory"]
        pci = self._read("dcmi_get_device_pcie_info_v2", _PCI_INFO)
        return NpuReading(
            physical_id=npu.physical_id,
            card=self._address.card,
            uuid=npu.uuid,
            name=f"{npu.name}-{npu.make}-{npu.version}",
            pci_bus_id="" if isinstance(pci, Missing) else "{:04X}:{:02X}:{:02X}.{:X}".format(*pci),
            ai_cores=npu.ai_cores,
            memory_bytes=npu.memory_mib and npu.memory_mib * MIB,
            used_bytes=None if isinstance(used_mib, Missing) else int(used_mib) * MIB,
            fields=fields,
            processes=None if isinstance(processes, Missing) else processes,
            vnpus=None if npu.vnpus is None else tuple(self._vnpu(npu, vnpu) for vnpu in npu.vnpus),
        )

    def _use(self) -> dict[str, _Figure]:
        use = _named(_USE, self._read("dcmi_get_device_multi_utilization_rate", _USE_INFO))
        for key, kind in _USE_KINDS.items():
            if isinstance(use[key], Missing):  # Older chips and drivers give them one at a time.
                use[key] = self._number("dcmi_get_device_utilization_rate", kind)
        use["hbm_utilization"] = self._number("dcmi_get_device_utilization_rate", _USE_OF_HBM)
        return {key: v if isinstance(v, Missing) or v <= 100 else Missing.FAILED for key, v in use.items()}

    def _memory(self) -> dict[str, _Figure]:
        hbm, ddr = (
            # Memory that a chip lacks may be given a size of 0.
            info if isinstance(info, Missing) or info[0] else Missing.NOT_SUPPORTED
            for info in (
                self._read("dcmi_get_device_hbm_info", HBM_INFO),
                self._read("dcmi_get_device_memory_info_v3", DDR_INFO),
            )
        )
        ecc = hbm if hbm is Missing.NOT_SUPPORTED else self._read("dcmi_get_device_ecc_info", _ECC_INFO, _ECC_OF_HBM)
        ddr = ddr if isinstance(ddr, Missing) else (ddr[0], ddr[0] - ddr[1])
        return _named(_HBM, hbm) | _named(_DDR, ddr) | _named(_ECC, ecc)

    def _sensors(self, npu: Npu) -> dict[str, _Figure]:
        if _is_310p(npu):
            power = _named(["power"], _attempt("dcmi_mcu_get_power_info", _INT, self._address.card))["power"]
            network: _Figure = Missing.NOT_SUPPORTED
        else:
            power = self._number("dcmi_get_device_power_info")
            network = self._number("dcmi_get_device_network_health")
        voltage = self._number("dcmi_get_device_voltage")
        return {
            "temperature": self._number("dcmi_get_device_temperature"),
            "power": power if isinstance(power, Missing) else power / 10,
            "voltage": voltage if isinstance(voltage, Missing) else voltage / 100,
            "aicore_current_freq": self._number("dcmi_get_device_frequency", _AI_CORE_CLOCK),
            "health_status": int(npu.health == 0),
            "network_status": network if isinstance(network, Missing) else int(network in _NETWORK_WELL),
        }

    def _traffic(self) -> dict[str, _Figure]:
        pcie = self._read("dcmi_get_pcie_link_bandwidth_info", _PCIE_MEANS, given=_WINDOW)
        hccs = self._read("dcmi_get_hccs_link_bandwidth_info", _HCCS_TOTALS, given=_WINDOW)
        return _named(_PCIE, pcie) | _named(_HCCS, hccs)

    def _error_codes(self) -> dict[str, _Figure]:
        count, codes = ctypes.c_int(), (ctypes.c_uint * _MAX_ERRORS)()
        try:
            _dcmi().call("dcmi_get_device_errorcode_v2", *self._address, ctypes.byref(count), codes, _MAX_ERRORS)
        except DriverError as error:
            return {"error_code": _why(error)}
        return dict(zip(_ERROR_CODES, codes[: max(0, count.value)], strict=False))

    def _processes(self) -> tuple[Process, ...] | Missing:
        count = ctypes.c_int()
        try:
            _dcmi().call("dcmi_get_device_resource_info", *self._address, self._process_list, ctypes.byref(count))
        except DriverError as error:
            return _why(error)
        listed = memoryview(self._process_list)[: max(0, count.value) * _PROCESS.size]
        return tuple(Process(pid, size, None) for pid, size in _PROCESS.iter_unpack(listed))

    def _vnpu(self, npu: Npu, vnpu: Vnpu) -> VnpuReading:
        size, used, busy = vnpu.memory_mib and vnpu.memory_mib * MIB, None, None
        try:
            activity = _dcmi().vnpu_activity(self._address, vnpu.id) if _is_310p(npu) else None
        except DriverError:  # It has just been destroyed, or the driver is old.
            activity = None
        if activity and activity.total_kib:
            size = activity.total_kib * 1024
            used = size - activity.free_kib * 1024 if activity.free_kib <= activity.total_kib else None
            busy = activity.percent / 100 if activity.percent <= 100 else None
        return VnpuReading(vnpu.id, vnpu.template, vnpu.ai_cores, size, used, busy)

    def _number(self, function: str, *arguments: int) -> _Figure:
        return _named([function], self._read(function, _INT, *arguments))[function]

    def _read(
        self, function: str, layout: struct.Struct, *arguments: int, given: bytes = b""
    ) -> tuple[Any, ...] | Missing:
        return _attempt(function, layout, *self._address, *arguments, given=given)


def _is_310p(npu: Npu) -> bool:
    return "310P" in npu.name


def _attempt(function: str, layout: struct.Struct, *arguments: int, given: bytes = b"") -> tuple[Any, ...] | Missing:
    try:
        return _dcmi().read(function, layout, *arguments, given=given)
    except DriverError as error:
        return _why(error)


def _why(error: DriverError) -> Missing:
    if isinstance(error, DcmiError) and error.denied:  # As for the traffic of a chip that is sliced.
        return Missing.NO_PERMISSION
    return Missing.NOT_SUPPORTED if error.unsupported else Missing.FAILED


def _named(keys: Iterable[str], values: tuple[Any, ...] | Missing) -> dict[str, _Figure]:
    if isinstance(values, Missing):
        return dict.fromkeys(keys, values)
    return {key: value if value >= 0 else Missing.FAILED for key, value in zip(keys, values, strict=True)}
