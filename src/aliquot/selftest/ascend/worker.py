"""A CANN program that does what the selftest asks, on the one chip that is visible to it."""

import time
from collections.abc import Callable
from functools import cache

from aliquot.drivers.ascend import acl
from aliquot.drivers.ascend.operators import MatrixProduct
from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.selftest.slices.messages import CHUNK_MIB, Filled, Progress
from aliquot.selftest.slices.serving import serve
from aliquot.support.quantity import MIB

_TRIES = 5
_TIMED_LAUNCHES = 20
_BATCH_S = 0.02

# PyTorch takes its blocks in the first way, and its expandable segments in the last.
_WAYS: dict[str, Callable[[int], acl.Memory | acl.PhysicalMemory]] = {
    "aclrtMallocAlign32": lambda size_bytes: acl.Memory(size_bytes, padded=False),
    "aclrtMalloc": acl.Memory,
    "aclrtMallocPhysical": acl.PhysicalMemory,
}


class Chip:
    def __init__(self) -> None:
        try:
            acl.load_library()
        except DriverAbsentError as error:
            raise DriverError(str(error), unsupported=True) from None
        self.device = acl.Device()
        self.stream = acl.Stream()
        self.held: list[acl.Memory | acl.PhysicalMemory] = []


@cache
def _product(side: int) -> MatrixProduct:
    try:
        return MatrixProduct(side)
    except DriverAbsentError as error:
        raise DriverError(str(error), unsupported=True) from None


def warm_up(chip: Chip) -> None:
    """Have the runtime take whatever it takes for itself. The operators are left alone, since they may be missing."""
    acl.Memory(MIB).close()
    chip.stream.synchronize()


def fill(chip: Chip, way: str, most_mib: int) -> Filled:
    """Allocates until it is refused or has `most_mib`, and keeps what it got."""
    _, total_bytes = chip.device.memory_bytes()
    held_mib = 0
    refusal = None
    try:
        while held_mib < most_mib:
            chip.held.append(_WAYS[way](CHUNK_MIB * MIB))
            held_mib += CHUNK_MIB
    except acl.OutOfMemoryError as error:
        refusal = str(error)
    return Filled(total_bytes // MIB, held_mib, refusal)


def free_all(chip: Chip) -> None:
    while chip.held:
        chip.held.pop().close()


def load_product(chip: Chip, side: int) -> None:
    """CANN loads an operator's kernel at its first launch, which can take seconds."""
    _product(side).launch(chip.stream)
    chip.stream.synchronize()


def time_launches(chip: Chip, side: int) -> float:
    """Seconds for each product in a stream of them, by the chip's clock. Noise only adds time, so the best counts."""
    product = _product(side)
    start = acl.Event()
    end = acl.Event()
    tries = []
    for _ in range(_TRIES):
        product.launch(chip.stream)  # The timed launches are queued while this one runs.
        start.record(chip.stream)
        for _ in range(_TIMED_LAUNCHES):
            product.launch(chip.stream)
        end.record(chip.stream)
        chip.stream.synchronize()
        tries.append(end.seconds_since(start) / _TIMED_LAUNCHES)
    return min(tries)


def burn(chip: Chip, side: int, launch_s: float, start: float, end: float) -> Progress:
    """Always has work queued between two moments. Returns the seconds of work that had finished at each look."""
    product = _product(side)
    batch = max(1, round(_BATCH_S / launch_s))
    time.sleep(max(0, start - time.monotonic()))
    progress = [(time.monotonic(), 0.0)]
    queued: list[acl.Event] = []
    while time.monotonic() < end or queued:
        if time.monotonic() < end:
            for _ in range(batch):
                product.launch(chip.stream)
            queued.append(acl.Event())
            queued[-1].record(chip.stream)
            if len(queued) < 2:
                continue
        oldest = queued.pop(0)
        oldest.synchronize()
        oldest.close()
        batches_done = len(progress)
        progress.append((time.monotonic(), batches_done * batch * launch_s))
    return progress


if __name__ == "__main__":
    serve((warm_up, fill, free_all, load_product, time_launches, burn), Chip)
