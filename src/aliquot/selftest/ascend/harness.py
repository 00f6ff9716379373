"""Runs CANN programs in soft slices of the chip that the selftest holds."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot.drivers.ascend.dcmi import Dcmi, Npu
from aliquot.drivers.ascend.npu_meter import NpuMeter
from aliquot.drivers.ascend.npu_shares import NpuShares
from aliquot.drivers.errors import DriverError
from aliquot.model.device import Device
from aliquot.selftest.results import CannotLookError
from aliquot.selftest.slices.harness import Harness, Kernel
from aliquot.selftest.slices.worker_process import Worker
from aliquot.support.quantity import MIB
from aliquot.vendors.ascend.runtime import NPU_VARIABLE

# Of the square matrices that are multiplied. That should take a millisecond on a 910B, and four on a 310P.
_SIDE = 5120


class ChipHarness(Harness):
    noun = "chip"
    program_noun = "the CANN program"
    worker_module = "aliquot.selftest.ascend.worker"
    run_flag = "--npus=1"
    ways = ("aclrtMallocAlign32", "aclrtMalloc", "aclrtMallocPhysical")

    def __init__(self, device: Device, npu: Npu, dcmi: Dcmi, state_dir: Path, keep_hold: Callable[[], None]) -> None:
        self._dcmi = dcmi
        self._address = npu.address
        self._meter = NpuMeter(npu.address)
        self._shares = NpuShares(npu.uuid, [self.board_in(state_dir)])
        self._kernel: Kernel | None = None
        super().__init__(device, state_dir, keep_hold, {NPU_VARIABLE: str(npu.logic_id)})

    def used_mib(self) -> int:
        used_bytes = self._meter.read().used_bytes
        if used_bytes is None:
            raise DriverError("DCMI doesn't give the chip's used memory")
        return used_bytes // MIB

    def process_bytes(self) -> dict[int, int]:
        return self._dcmi.memory_by_process(self._address)

    def busy_ratios(self, jobs: Collection[Worker]) -> dict[Worker, float | None]:
        ratios = self._shares.read([job.pid for job in jobs], busy_ratio=None)
        return {job: ratios[job.pid] for job in jobs}

    @contextmanager
    def warm_worker(self, cap: int | None = None) -> Iterator[Worker]:
        with super().warm_worker(cap) as worker:
            if self._kernel:  # Otherwise no check has needed work yet.
                worker.ask("load_product", _SIDE)
            yield worker

    def require_cann(self) -> None:
        """Raise CannotLookError if CANN is not installed, and DriverError if it can't open the chip."""
        try:
            with self.worker():
                return
        except DriverError as error:
            if not error.unsupported:
                raise
            raise CannotLookError(str(error)) from None

    def usual_kernel(self) -> Kernel:
        if self._kernel is None:
            self._kernel = Kernel(_SIDE, self._time_product())
        return self._kernel

    def _time_product(self) -> float:
        with self.worker() as worker:
            try:
                launch_s: float = worker.ask("time_launches", _SIDE, shape=float)
            except DriverError as error:
                if not error.unsupported:
                    raise
                raise CannotLookError(f"there is no work to give the chip. {error}") from None
        if launch_s <= 0:
            raise DriverError("the runtime's events say that a product of matrices took no time")
        return launch_s
