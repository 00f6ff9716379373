"""A recording's rows about a GPU.

A moment called `at`, `start` or `end` is in seconds by the machine's monotonic clock.
"""

from typing import Annotated

from msgspec import Meta, Struct

from aliquot.selftest.recording.rows import Integer, Row
from aliquot.selftest.slices.exporter import Scrape
from aliquot.selftest.slices.messages import Filled, Gaps, KernelName, Progress, Real

Count = Annotated[int, Meta(ge=1, le=1000)]


class CheckedPhase(Row, frozen=True, tag="check-phase"):
    """What the checks of caps and of figures were judged by."""

    caps: list[Integer]
    job_ids: list[str | None]
    start: Real
    end: Real
    progress: list[Progress]
    scrapes: list[Scrape]


class Field(Row, frozen=True, tag="field"):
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


class Poll(Row, frozen=True, tag="poll"):
    """One call of nvmlDeviceGetProcessUtilization. Those that found nothing new are left out."""

    processes: Count  # how many were busy
    window: str  # "new" asks for what is newer than the last sample, "second" for the last second, "all" for all
    at: Real
    wall_us: Integer
    since_us: Integer
    status: Integer
    samples: list[Sample]


class BusyProcesses(Row, frozen=True, tag="busy"):
    """The truth beside which the polls before it were made."""

    own_pids: Annotated[list[int], Meta(min_length=1)]
    listed_pids: list[int | None]  # under which NVML listed each. None if it didn't.
    start: Real
    end: Real
    progress: list[Progress]


class MemoryStep(Row, frozen=True, tag="memory"):
    step: str
    gpu_used_mib: Integer  # by NVML
    process_bytes: Integer | None  # by NVML
    free_bytes: Integer | None  # by cuMemGetInfo, as is the total
    total_bytes: Integer | None


class CappedLoad(Row, frozen=True, tag="caps"):
    caps: Annotated[list[Integer], Meta(min_length=1)]  # 0 is no cap
    kernel_us: Integer
    launch_s: float
    start: Real
    settled: Real
    end: Real
    progress: list[Progress]


class TimeSlices(Row, frozen=True, tag="time-slices"):
    beside: str
    kernel_ends_us: list[Real]  # of a chain of short kernels, by events
    gaps_us: Gaps | None  # that one long kernel saw in the GPU's timer. None if it wasn't executed.


class CallTimes(Row, frozen=True, tag="calls"):
    situation: str
    nanoseconds: dict[str, Annotated[list[Integer], Meta(min_length=1)]]


class Gate(Row, frozen=True, tag="gate"):
    launches: Integer  # that returned while their stream was blocked


class Framework(Row, frozen=True, tag="framework"):
    name: str
    slice_mib: Integer
    seen: Filled
    true_mib: Integer  # by NVML, at the first refusal


class KernelNames(Row, frozen=True, tag="kernel-names"):
    library: str
    kernels: list[KernelName]


class MigMode(Row, frozen=True, tag="mig-mode"):
    status: Integer  # NVML's return code
    current: Integer | None
    pending: Integer | None


class MigProfileAnswer(Row, frozen=True, tag="mig-profile"):
    """What NVML says of one profile index. Those that it doesn't describe are left out."""

    index: Integer
    id: Integer
    name: str | None  # NVML gives none outside MIG mode
    slices: Integer
    most_instances: Integer
    multiprocessors: Integer
    memory_mib: Integer
    placements_status: Integer  # NVML's return code
    placements: list[tuple[Integer, Integer]]  # each one's start and size


ROW_TYPES = (
    CheckedPhase,
    Field,
    Poll,
    BusyProcesses,
    MemoryStep,
    CappedLoad,
    TimeSlices,
    CallTimes,
    Gate,
    Framework,
    KernelNames,
    MigMode,
    MigProfileAnswer,
)
