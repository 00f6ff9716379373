"""What a job asked of a device and what it used, in the same terms whoever measured it. Unknown is None."""

import math
from collections import Counter

from msgspec import Struct

USE_VERSION = 1
IDLE_PERCENT = 1  # less than this is no work
TASK_PREFIX = "task "  # of the name of a job that a workflow started


class Use(Struct, frozen=True, omit_defaults=True):
    """Of one device. Compute is in percent of the whole device."""

    seconds: float
    model: str = ""
    device_mib: int | None = None
    memory_mib: int | None = None  # the grant
    cores: int = 0  # the cap, or 0 for none
    profile: str = ""  # of its MIG instance
    memory_known_s: float = 0
    peak_memory_mib: int | None = None
    typical_memory_mib: int | None = None  # the median
    is_peak_exact: bool = False  # from a limiter, rather than from samples
    refused: bool = False  # an allocation failed at the limit
    compute_known_s: float = 0
    idle_s: float = 0
    mean_cores: float | None = None
    busy_cores: int | None = None  # what it stayed within for 95% of the time that it worked
    peak_cores: int | None = None
    harmless_cores: int | None = None  # the least cap under which, by the driver's own samples, no pulse would wait
    is_soft: bool = False  # known to be a soft slice, even if it has a template's size
    # Of a job that was resized, `memory_mib` and `cores` are what it was last guaranteed, and these what it began with.
    first_memory_mib: int | None = None
    first_cores: int | None = None
    ceiling_mib: int | None = None  # of an elastic job, whose peak may be above its `memory_mib`


class JobUse(Struct, frozen=True):
    """One job of `aliquot run`."""

    version: int
    user: str
    name: str
    began: float
    status: int
    devices: dict[str, Use]  # by UUID


class Tally:
    """Samples of one device, in a space that doesn't grow with their number."""

    __slots__ = ("_compute", "_first_in_bucket", "_memory", "_work", "peak_memory_mib")

    def __init__(self) -> None:
        self._memory: Counter[int] = Counter()  # seconds, by MiB
        self._compute: Counter[int] = Counter()  # seconds, by percent
        self._first_in_bucket: dict[int, int] = {}
        self._work = 0.0
        self.peak_memory_mib: int | None = None

    def add_memory(self, mib: float, seconds: int) -> None:
        whole = math.ceil(mib)
        self.peak_memory_mib = max(self.peak_memory_mib or 0, whole)
        # Sizes that agree in their first eight bits, and so within 1%, count as the first of them that was seen.
        dropped_bits = max(0, whole.bit_length() - 8)
        bucket = whole >> dropped_bits << dropped_bits
        counted_as = self._first_in_bucket.setdefault(bucket, whole)
        self._memory[counted_as] += seconds

    def add_compute(self, mean: float, most: float, seconds: int) -> None:
        self._work += min(mean, 100) * seconds
        percent = 0
        if most >= IDLE_PERCENT:
            percent = min(100, math.ceil(most - 1e-6))  # so that 30.0000001 is not 31
        self._compute[percent] += seconds

    def forget_compute(self) -> None:
        self._compute.clear()
        self._work = 0.0

    def summary(self, seconds: float, model: str, device_mib: int | None, memory_mib: int | None, cores: int) -> Use:
        known_s = self._compute.total()
        busy = Counter({percent: time for percent, time in self._compute.items() if percent})
        return Use(
            seconds=seconds,
            model=model,
            device_mib=device_mib,
            memory_mib=memory_mib,
            cores=cores,
            memory_known_s=min(seconds, self._memory.total()),
            peak_memory_mib=self.peak_memory_mib,
            typical_memory_mib=quantile(self._memory, 0.5),
            compute_known_s=min(seconds, known_s),
            idle_s=min(seconds, self._compute[0]),
            mean_cores=round(self._work / known_s, 2) if known_s else None,
            busy_cores=quantile(busy, 0.95),
            peak_cores=max(self._compute, default=None),
        )


def quantile(weights: Counter[int], share: float) -> int | None:
    left = share * weights.total()
    for value in sorted(weights):
        left -= weights[value]
        if left <= 0:
            return value
    return None
