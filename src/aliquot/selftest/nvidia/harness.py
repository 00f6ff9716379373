"""Runs CUDA programs on the GPU that the selftest holds."""

from collections.abc import Callable, Collection
from pathlib import Path

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.gpu_meter import GpuMeter
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.model.device import Device
from aliquot.selftest.slices.harness import Harness, Kernel
from aliquot.selftest.slices.messages import Filled
from aliquot.selftest.slices.worker_process import Worker
from aliquot.vendors.nvidia.fields import FB_USED
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

WORKER_VARIABLES = {"CUDA_CACHE_DISABLE": "1"}  # The driver would keep what it compiles in the home folder.

_CALIBRATION_AMOUNT = 10**7
_USUAL_KERNEL_US = 1000
_TIMING_US = 20_000  # how much work a kernel is timed over
_LARGER_STACKS = "cuMemAlloc after cuCtxSetLimit"


class GpuHarness(Harness):
    noun = "GPU"
    program_noun = "the CUDA program"
    worker_module = "aliquot.selftest.nvidia.worker"
    run_flag = "--gpus=1"
    ways = ("cuMemAlloc", "cuGetProcAddress", "cuMemAllocAsync", "cuMemCreate", _LARGER_STACKS)

    def __init__(self, gpu: Device, state_dir: Path, keep_hold: Callable[[], None]) -> None:
        self._nvml = Nvml()
        self._meter = GpuMeter(gpu.index, boards=[self.board_in(state_dir)])
        self._kernels: dict[int, Kernel] = {}
        super().__init__(gpu, state_dir, keep_hold, WORKER_VARIABLES | {GPU_VARIABLE: gpu.id})

    def close(self) -> None:
        self._meter.close()

    def used_mib(self) -> int:
        used = self._meter.read([FB_USED], profiling=False).fields[FB_USED]
        if not isinstance(used, int):
            raise DriverError(f"NVML doesn't give the GPU's used memory: {used}")
        return used

    def process_bytes(self) -> dict[int, int]:
        return self._nvml.use(self.device.id).compute_bytes

    def busy_ratios(self, jobs: Collection[Worker]) -> dict[Worker, float | None]:
        processes = self._meter.read([], profiling=False).processes or ()
        ratios = {process.pid: process.busy_ratio for process in processes}
        return {job: ratios.get(job.listed_pid or 0) for job in jobs}

    def fill(self, job: Worker, way: str, most_mib: int) -> Filled:
        if way != _LARGER_STACKS:
            return super().fill(job, way, most_mib)
        job.ask("grow_stacks", self.slice_mib // 4)
        return super().fill(job, self.ways[0], most_mib)

    def usual_kernel(self) -> Kernel:
        (kernel,) = self.kernels(_USUAL_KERNEL_US)
        return kernel

    def _calibrate(self, worker: Worker) -> float:
        """Return the burn kernel's amount for a microsecond."""
        seconds: float = worker.ask("time_launches", _CALIBRATION_AMOUNT, 1, shape=float)
        if seconds <= 0:
            raise DriverError("the driver's events say that a long kernel took no time")
        return _CALIBRATION_AMOUNT / (1e6 * seconds)

    def kernels(self, *lengths_us: int) -> list[Kernel]:
        """Return kernels of about these lengths. Ask while nothing else runs, since new ones have to be timed."""
        missing = [length_us for length_us in lengths_us if length_us not in self._kernels]
        if missing:
            with self.warm_worker() as worker:
                amount_per_us = self._calibrate(worker)
                for length_us in missing:
                    amount = round(length_us * amount_per_us)
                    count = max(1, _TIMING_US // length_us)
                    launch_s = worker.ask("time_launches", amount, count, shape=float)
                    self._kernels[length_us] = Kernel(amount, launch_s)
        return [self._kernels[length_us] for length_us in lengths_us]
