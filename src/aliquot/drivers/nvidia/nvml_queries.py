"""The DCGM fields that each take an NVML call, and how their units differ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from aliquot.drivers.nvidia.readings import Value
from aliquot.model.readings import Missing
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia.fields import field_id

_BRANDS = {
    0: "Unknown",
    1: "Quadro",
    2: "Tesla",
    3: "NVS",
    4: "Grid",
    5: "GeForce",
    6: "Titan",
    7: "NVIDIA Virtual Applications",
    8: "NVIDIA Virtual PC",
    9: "NVIDIA Virtual Compute Server",
    10: "NVIDIA RTX Virtual Workstation",
    11: "NVIDIA vGaming",
    12: "Quadro RTX",
    13: "NVIDIA RTX",
    14: "NVIDIA",
    15: "GeForce RTX",
    16: "Titan RTX",
}


class Query(NamedTuple):
    ask: Callable[[Any], Any]  # of a device's handle
    fields: dict[int, Callable[[Any], Value | Missing]]  # by id, what takes each from the answer
    static: bool = False  # If so, its answer never changes.


def _query(
    ask: Callable[[Any], Any], fields: dict[str, Callable[[Any], Value | Missing]], *, static: bool = False
) -> Query:
    return Query(ask, {field_id(name): convert for name, convert in fields.items()}, static)


def _device(name: str, *arguments: int) -> Callable[[Any], Any]:
    call = getattr(pynvml, "nvmlDeviceGet" + name)
    return lambda handle: call(handle, *arguments)


def _system(name: str) -> Callable[[Any], Any]:
    return lambda _: getattr(pynvml, "nvmlSystemGet" + name)()


def _or_older(new: Callable[[Any], Any], old: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def ask(handle: Any) -> Any:
        try:
            return new(handle)
        except pynvml.NVMLError_FunctionNotFound:
            return old(handle)

    return ask


def _same(answer: Value) -> Value:
    return answer


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _percent(answer: tuple[int, int]) -> int:
    percent, _period_us = answer
    return percent


def _licensed(answer: Any) -> int:
    if not answer.isGridLicenseSupported:
        return 0
    for feature in answer.gridLicensableFeatures[: answer.licensableFeaturesCount]:
        if feature.featureCode == pynvml.NVML_GRID_LICENSE_FEATURE_CODE_VGPU and feature.featureState:
            return 1
    return 0


def _packed_capability(answer: tuple[int, int]) -> int:
    major, minor = answer
    return major << 16 | minor


def _plain(field: str, function: str, *arguments: int, static: bool = False) -> Query:
    """Return the query for a field that is just what nvmlDeviceGet<function> answers."""
    return _query(_device(function, *arguments), {field: _same}, static=static)


# Before driver 510, what the driver reserves counts as used.
MEMORY = _query(
    _or_older(_device("MemoryInfo", pynvml.nvmlMemory_v2), _device("MemoryInfo")),
    {
        "DEV_FB_TOTAL": lambda memory: memory.total // MIB,
        "DEV_FB_FREE": lambda memory: memory.free // MIB,
        "DEV_FB_USED": lambda memory: memory.used // MIB,
        "DEV_FB_RESERVED": lambda memory: (
            memory.reserved // MIB if hasattr(memory, "reserved") else Missing.NOT_SUPPORTED
        ),
        "DEV_FB_USED_PERCENT": lambda memory: memory.used / ((memory.used + memory.free) or 1),
    },
)

QUERIES = (
    _query(_system("DriverVersion"), {"DRIVER_VERSION": _same}, static=True),
    _query(_system("NVMLVersion"), {"NVML_VERSION": _same}, static=True),
    _query(_system("CudaDriverVersion"), {"CUDA_DRIVER_VERSION": _same}, static=True),
    _plain("DEV_NAME", "Name", static=True),
    _query(_device("Brand"), {"DEV_BRAND": lambda brand: _BRANDS.get(brand, "Unknown")}, static=True),
    _plain("DEV_NVML_INDEX", "Index", static=True),
    _plain("DEV_SERIAL", "Serial", static=True),
    _plain("DEV_UUID", "UUID", static=True),
    _plain("DEV_MINOR_NUMBER", "MinorNumber", static=True),
    _plain("DEV_OEM_INFOROM_VER", "InforomVersion", pynvml.NVML_INFOROM_OEM, static=True),
    _query(
        _device("PciInfo"),
        {
            "DEV_PCI_BUSID": lambda pci: pci.busId,
            "DEV_PCI_COMBINED_ID": lambda pci: pci.pciDeviceId,
            "DEV_PCI_SUBSYS_ID": lambda pci: pci.pciSubSystemId,
        },
        static=True,
    ),
    _query(_device("CudaComputeCapability"), {"DEV_CUDA_COMPUTE_CAPABILITY": _packed_capability}, static=True),
    _plain("DEV_COMPUTE_MODE", "ComputeMode"),
    _plain("DEV_PERSISTENCE_MODE", "PersistenceMode"),
    _plain("DEV_ECC_INFOROM_VER", "InforomVersion", pynvml.NVML_INFOROM_ECC, static=True),
    _plain("DEV_POWER_INFOROM_VER", "InforomVersion", pynvml.NVML_INFOROM_POWER, static=True),
    _plain("DEV_INFOROM_IMAGE_VER", "InforomImageVersion", static=True),
    _plain("DEV_VBIOS_VERSION", "VbiosVersion", static=True),
    _query(
        _device("BAR1MemoryInfo"),
        {
            "DEV_BAR1_TOTAL": lambda bar: bar.bar1Total // MIB,
            "DEV_BAR1_USED": lambda bar: bar.bar1Used // MIB,
            "DEV_BAR1_FREE": lambda bar: bar.bar1Free // MIB,
        },
    ),
    _plain("DEV_SM_CLOCK", "ClockInfo", pynvml.NVML_CLOCK_SM),
    _plain("DEV_MEM_CLOCK", "ClockInfo", pynvml.NVML_CLOCK_MEM),
    _plain("DEV_VIDEO_CLOCK", "ClockInfo", pynvml.NVML_CLOCK_VIDEO),
    _query(
        _or_older(_device("CurrentClocksEventReasons"), _device("CurrentClocksThrottleReasons")),
        {"DEV_CLOCK_THROTTLE_REASONS": _same},
    ),
    _plain("DEV_MAX_SM_CLOCK", "MaxClockInfo", pynvml.NVML_CLOCK_SM, static=True),
    _plain("DEV_MAX_MEM_CLOCK", "MaxClockInfo", pynvml.NVML_CLOCK_MEM, static=True),
    _plain("DEV_MAX_VIDEO_CLOCK", "MaxClockInfo", pynvml.NVML_CLOCK_VIDEO, static=True),
    _plain("DEV_GPU_TEMP", "Temperature", pynvml.NVML_TEMPERATURE_GPU),
    _plain("DEV_MEM_MAX_OP_TEMP", "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX, static=True),
    _plain("DEV_GPU_MAX_OP_TEMP", "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX, static=True),
    _query(_device("PowerUsage"), {"DEV_POWER_USAGE": _watts}),
    _plain("DEV_SLOWDOWN_TEMP", "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, static=True),
    _plain("DEV_SHUTDOWN_TEMP", "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN, static=True),
    _query(_device("PowerManagementLimit"), {"DEV_POWER_MGMT_LIMIT": _watts}),
    _query(
        _device("PowerManagementLimitConstraints"),
        {
            "DEV_POWER_MGMT_LIMIT_MIN": lambda limits: _watts(limits[0]),
            "DEV_POWER_MGMT_LIMIT_MAX": lambda limits: _watts(limits[1]),
        },
        static=True,
    ),
    _query(_device("PowerManagementDefaultLimit"), {"DEV_POWER_MGMT_LIMIT_DEF": _watts}, static=True),
    _query(_device("EnforcedPowerLimit"), {"DEV_ENFORCED_POWER_LIMIT": _watts}),
    _plain("DEV_PSTATE", "PerformanceState"),
    _plain("DEV_FAN_SPEED", "FanSpeed"),
    _query(
        _device("UtilizationRates"),
        {"DEV_GPU_UTIL": lambda rates: rates.gpu, "DEV_MEM_COPY_UTIL": lambda rates: rates.memory},
    ),
    _query(_device("EncoderUtilization"), {"DEV_ENC_UTIL": _percent}),
    _query(_device("DecoderUtilization"), {"DEV_DEC_UTIL": _percent}),
    _plain("DEV_PCIE_MAX_LINK_GEN", "MaxPcieLinkGeneration", static=True),
    _plain("DEV_PCIE_MAX_LINK_WIDTH", "MaxPcieLinkWidth", static=True),
    _plain("DEV_PCIE_LINK_GEN", "CurrPcieLinkGeneration"),
    _plain("DEV_PCIE_LINK_WIDTH", "CurrPcieLinkWidth"),
    MEMORY,
    _query(_device("GridLicensableFeatures"), {"DEV_VGPU_LICENSE_STATUS": _licensed}),
)
