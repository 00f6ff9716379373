"""What one look at a device gives. NVIDIA's figures are keyed by DCGM's field ids and in its units, from any source."""

from enum import StrEnum

from msgspec import Struct

Value = int | float | str


class Missing(StrEnum):
    """Why there is no figure."""

    NOT_SUPPORTED = "not_supported"
    NO_PERMISSION = "no_permission"
    NEEDS_DCGM = "needs_dcgm"
    DCGM_DOWN = "dcgm_down"
    PAUSED = "paused"
    IN_USE = "in_use"  # another profiler has the counters
    NO_SAMPLE_YET = "no_sample_yet"
    HIDDEN_PROCESSES = "hidden_processes"
    FAILED = "failed"


Fields = dict[int, Value | Missing]


class Process(Struct, frozen=True):
    pid: int  # the host's
    memory_bytes: int | None
    busy_ratio: float | None  # of the device's time


class InstanceReading(Struct, frozen=True):
    """A MIG GPU instance."""

    id: int  # NVML's GPU instance id
    profile: str  # such as 1g.10gb
    uuids: tuple[str, ...]  # of the MIG devices in it, one for each compute instance
    share: float | None  # of the GPU's compute
    fields: Fields
    processes: tuple[Process, ...] | None  # None if they can't be listed


class GpuReading(Struct, frozen=True):
    index: int
    uuid: str
    name: str
    pci_bus_id: str
    minor: int | None
    fields: Fields
    processes: tuple[Process, ...] | None = None
    instances: tuple[InstanceReading, ...] = ()
    xids: tuple[int, ...] | None = None  # raised since the last reading; None if they can't be watched


class PartReading(Struct, frozen=True):
    """An NVSwitch, one of its links, a CPU or one of its cores. Only DCGM knows of these."""

    labels: tuple[tuple[str, str], ...]  # dcgm-exporter's, in its order, without the host's name
    fields: Fields


class Health(Struct, frozen=True):
    """The result of one of DCGM's health watches, in dcgm-exporter's words."""

    watch: str
    error_code: str
    result: int  # 0 pass, 10 warning, 20 failure


class EngineReading(Struct, frozen=True):
    gpus: tuple[GpuReading, ...]
    parts: tuple[PartReading, ...] = ()
    health: dict[str, tuple[Health, ...]] = {}  # by UUID


class VnpuReading(Struct, frozen=True):
    id: int
    template: str
    ai_cores: int
    memory_bytes: int | None  # its size
    used_bytes: int | None
    busy_ratio: float | None  # of its own AI cores


class NpuReading(Struct, frozen=True):
    physical_id: int
    card: int
    uuid: str
    name: str  # as npu-exporter's model_name, such as 910B3-Ascend-V1
    pci_bus_id: str
    ai_cores: int | None
    memory_bytes: int | None  # HBM where a chip has it, and DDR otherwise
    used_bytes: int | None
    fields: dict[str, int | float | Missing]  # by what follows npu_chip_info_ in npu-exporter's names, in its units
    processes: tuple[Process, ...] | None = None
    vnpus: tuple[VnpuReading, ...] | None = ()  # None if the driver won't tell this user
