"""The rows of a recording. They hold what was read, and leave the reasoning to whoever reads them.

A moment called `at`, `start` or `end` is in seconds by the machine's monotonic clock.
"""

from typing import Annotated

from msgspec import Meta, Struct

from aliquot.selftest.nvidia.exporter import Scrape
from aliquot.selftest.nvidia.messages import Filled, Gaps, KernelName, Progress, Real
from aliquot.selftest.results import Check

RECORDING_VERSION = 1

Count = Annotated[int, Meta(ge=1, le=1000)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _Row(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class RecordedDevice(Struct, frozen=True):
    kind: str
    model: str
    memory_mib: Integer
    driver: str
    architecture: Integer | None = None  # such as 90 for sm_90


class Header(_Row, frozen=True, tag="aliquot-selftest"):
    version: int
    aliquot: str
    linux: str
    date: str
    simulated: bool
    duration_s: Annotated[float, Meta(ge=1, le=86400)]
    devices: list[RecordedDevice]


class Checked(_Row, frozen=True, tag="check"):
    check: Check


class CheckedPhase(_Row, frozen=True, tag="check-phase"):
    """What the checks of caps and of figures were judged by."""

    caps: list[Integer]
    job_ids: list[str | None]
    start: Real
    end: Real
    progress: list[Progress]
    scrapes: list[Scrape]


class PartBegan(_Row, frozen=True, tag="begin"):
    part: str


class PartEnded(_Row, frozen=True, tag="end"):
    part: str


class NotRecorded(_Row, frozen=True, tag="not-recorded"):
    subject: str
    reason: str


class Finished(_Row, frozen=True, tag="finished"):
    """The last row. A file without it was cut short."""


class Field(_Row, frozen=True, tag="field"):
    """One of the figures that the exporter reads."""

    field: Integer  # DCGM's id
    source: str  # how NVML was asked
    status: Integer  # NVML's return code
    value: float | str | None


class Sample(Struct, frozen=True, array_like=True):
    """An nvmlProcessUtilizationSample_t. Some drivers leave nonsense in these, which is kept."""

    pid: int
    stamp_us: Annotated[int, Meta(ge=0)]
    sm: Integer
    memory: Integer
    encoder: Integer
    decoder: Integer


class Poll(_Row, frozen=True, tag="poll"):
    """One call of nvmlDeviceGetProcessUtilization. Those that found nothing new are left out."""

    processes: Count  # how many were busy
    window: str  # "new" asks for what is newer than the last sample, "second" for the last second, "all" for all
    at: Real
    wall_us: Integer
    since_us: Integer
    status: Integer
    samples: list[Sample]


class BusyProcesses(_Row, frozen=True, tag="busy"):
    """The truth beside which the polls before it were made."""

    own_pids: Annotated[list[int], Meta(min_length=1)]
    listed_pids: list[int | None]  # under which NVML listed each. None if it didn't.
    start: Real
    end: Real
    progress: list[Progress]


class MemoryStep(_Row, frozen=True, tag="memory"):
    step: str
    gpu_used_mib: Integer  # by NVML
    process_bytes: Integer | None  # by NVML
    free_bytes: Integer | None  # by cuMemGetInfo, as is the total
    total_bytes: Integer | None


class CappedLoad(_Row, frozen=True, tag="caps"):
    caps: Annotated[list[Integer], Meta(min_length=1)]  # 0 is no cap
    kernel_us: Integer
    launch_s: float
    start: Real
    settled: Real
    end: Real
    progress: list[Progress]


class TimeSlices(_Row, frozen=True, tag="time-slices"):
    beside: str
    kernel_ends_us: list[Real]  # of a chain of short kernels, by events
    gaps_us: Gaps | None  # that one long kernel saw in the GPU's timer. None if it wasn't executed.


class CallTimes(_Row, frozen=True, tag="calls"):
    situation: str
    nanoseconds: dict[str, Annotated[list[Integer], Meta(min_length=1)]]


class Gate(_Row, frozen=True, tag="gate"):
    launches: Integer  # that returned while their stream was blocked


class Framework(_Row, frozen=True, tag="framework"):
    name: str
    slice_mib: Integer
    seen: Filled
    true_mib: Integer  # by NVML, at the first refusal


class KernelNames(_Row, frozen=True, tag="kernel-names"):
    library: str
    kernels: list[KernelName]


class Chip(_Row, frozen=True, tag="chip"):
    """What DCMI says of one Ascend chip."""

    physical_id: Integer
    name: str
    variant: str
    version: str
    memory_mib: Integer | None
    ai_cores: Integer | None
    ai_cpus: Integer | None
    health: Integer


class MadeVnpu(Struct, frozen=True):
    template: str
    ai_cores: Integer
    memory_mib: Integer | None
    group: Integer | None


class Vnpus(_Row, frozen=True, tag="vnpus"):
    """What came of filling an idle chip with one template."""

    chip: str  # Aliquot's word for its kind
    template: str
    asked: Integer
    made: list[MadeVnpu]
    refusal: str | None


Row = (
    Header
    | Checked
    | CheckedPhase
    | PartBegan
    | PartEnded
    | NotRecorded
    | Finished
    | Field
    | Poll
    | BusyProcesses
    | MemoryStep
    | CappedLoad
    | TimeSlices
    | CallTimes
    | Gate
    | Framework
    | KernelNames
    | Chip
    | Vnpus
)
