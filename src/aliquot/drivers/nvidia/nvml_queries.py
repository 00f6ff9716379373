"""The DCGM fields that each take an NVML call, and how their units differ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from aliquot.drivers.nvidia.readings import Value
from aliquot.model.readings import Missing
from aliquot.support.quantity import MIB

_BRANDS = dict(enumerate((
    "Unknown", "Quadro", "Tesla", "NVS", "Grid", "GeForce", "Titan", "NVIDIA Virtual Applications", "NVIDIA Virtual PC",
    "NVIDIA Virtual Compute Server", "NVIDIA RTX Virtual Workstation", "NVIDIA vGaming", "Quadro RTX", "NVIDIA RTX",
    "NVIDIA", "GeForce RTX", "Titan RTX",
)))  # fmt: skip


class Query(NamedTuple):
    ask: Callable[[Any], Any]  # of a device's handle
    fields: dict[int, Callable[[Any], Value | Missing]]  # from its answer
    static: bool = False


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


def _licensed(answer: Any) -> int:
    features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount] if answer.isGridLicenseSupported else ()
    return int(any(f.featureCode == pynvml.NVML_GRID_LICENSE_FEATURE_CODE_VGPU and f.featureState for f in features))


def _plain(field: int, name: str, *arguments: int, static: bool = False) -> Query:
    return Query(_device(name, *arguments), {field: _same}, static)


# Before driver 510, what the driver reserves counts as used.
MEMORY = Query(
    _or_older(_device("MemoryInfo", pynvml.nvmlMemory_v2), _device("MemoryInfo")),
    {
        250: lambda memory: memory.total // MIB,
        251: lambda memory: memory.free // MIB,
        252: lambda memory: memory.used // MIB,
        253: lambda memory: memory.reserved // MIB if hasattr(memory, "reserved") else Missing.NOT_SUPPORTED,
        254: lambda memory: memory.used / ((memory.used + memory.free) or 1),
    },
)

QUERIES = (
    Query(_system("DriverVersion"), {1: _same}, static=True),
    Query(_system("NVMLVersion"), {2: _same}, static=True),
    Query(_system("CudaDriverVersion"), {5: _same}, static=True),
    _plain(50, "Name", static=True),
    Query(_device("Brand"), {51: lambda brand: _BRANDS.get(brand, "Unknown")}, static=True),
    _plain(52, "Index", static=True),
    _plain(53, "Serial", static=True),
    _plain(54, "UUID", static=True),
    _plain(55, "MinorNumber", static=True),
    _plain(56, "InforomVersion", pynvml.NVML_INFOROM_OEM, static=True),
    Query(
        _device("PciInfo"),
        {57: lambda pci: pci.busId, 58: lambda pci: pci.pciDeviceId, 59: lambda pci: pci.pciSubSystemId},
        static=True,
    ),
    Query(_device("CudaComputeCapability"), {63: lambda pair: pair[0] << 16 | pair[1]}, static=True),
    _plain(65, "ComputeMode"),
    _plain(66, "PersistenceMode"),
    _plain(80, "InforomVersion", pynvml.NVML_INFOROM_ECC, static=True),
    _plain(81, "InforomVersion", pynvml.NVML_INFOROM_POWER, static=True),
    _plain(82, "InforomImageVersion", static=True),
    _plain(85, "VbiosVersion", static=True),
    Query(
        _device("BAR1MemoryInfo"),
        {
            90: lambda bar: bar.bar1Total // MIB,
            92: lambda bar: bar.bar1Used // MIB,
            93: lambda bar: bar.bar1Free // MIB,
        },
    ),
    _plain(100, "ClockInfo", pynvml.NVML_CLOCK_SM),
    _plain(101, "ClockInfo", pynvml.NVML_CLOCK_MEM),
    _plain(102, "ClockInfo", pynvml.NVML_CLOCK_VIDEO),
    Query(_or_older(_device("CurrentClocksEventReasons"), _device("CurrentClocksThrottleReasons")), {112: _same}),
    _plain(113, "MaxClockInfo", pynvml.NVML_CLOCK_SM, static=True),
    _plain(114, "MaxClockInfo", pynvml.NVML_CLOCK_MEM, static=True),
    _plain(115, "MaxClockInfo", pynvml.NVML_CLOCK_VIDEO, static=True),
    _plain(150, "Temperature", pynvml.NVML_TEMPERATURE_GPU),
    _plain(151, "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX, static=True),
    _plain(152, "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX, static=True),
    Query(_device("PowerUsage"), {155: _watts}),
    _plain(158, "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, static=True),
    _plain(159, "TemperatureThreshold", pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN, static=True),
    Query(_device("PowerManagementLimit"), {160: _watts}),
    Query(
        _device("PowerManagementLimitConstraints"),
        {161: lambda pair: _watts(pair[0]), 162: lambda pair: _watts(pair[1])},
        static=True,
    ),
    Query(_device("PowerManagementDefaultLimit"), {163: _watts}, static=True),
    Query(_device("EnforcedPowerLimit"), {164: _watts}),
    _plain(190, "PerformanceState"),
    _plain(191, "FanSpeed"),
    Query(_device("UtilizationRates"), {203: lambda rates: rates.gpu, 204: lambda rates: rates.memory}),
    Query(_device("EncoderUtilization"), {206: lambda pair: pair[0]}),
    Query(_device("DecoderUtilization"), {207: lambda pair: pair[0]}),
    _plain(235, "MaxPcieLinkGeneration", static=True),
    _plain(236, "MaxPcieLinkWidth", static=True),
    _plain(237, "CurrPcieLinkGeneration"),
    _plain(238, "CurrPcieLinkWidth"),
    MEMORY,
    Query(_device("GridLicensableFeatures"), {526: _licensed}),
)
