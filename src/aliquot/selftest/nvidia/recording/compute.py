"""Records how the GPU's time is divided, what caps come to, and what calls cost."""

import time
from contextlib import ExitStack

from aliquot.selftest.nvidia.harness import GpuHarness
from aliquot.selftest.nvidia.recording.memory import require_framework
from aliquot.selftest.nvidia.recording.rows import CallTimes, CappedLoad, Gate, KernelNames, TimeSlices
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.results import CannotLookError
from aliquot.selftest.slices.harness import Kernel, Load
from aliquot.selftest.slices.messages import Gaps, KernelName
from aliquot.selftest.slices.worker_process import Worker

_KERNELS_US = (20, 1000, 50_000)
_USUAL_KERNEL_US = 1000
# Of the selftest's duration, for each case.
_ALONE_PART = 1 / 35
_TOGETHER_PART = 1 / 15

_NEIGHBOURS_S = 2
_CHAIN_LENGTH = 200


def record_caps(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    kernels = dict(zip(_KERNELS_US, harness.kernels(*_KERNELS_US), strict=True))

    def save(caps: list[int], kernel_us: int, load: Load) -> None:
        launch_s = kernels[kernel_us].launch_s
        recorder.save(CappedLoad(caps, kernel_us, launch_s, load.start, load.settled, load.end, load.progress))

    for caps in ([20, 0, 0, 0], [30, 70]):
        with recorder.attempting(f"caps of {caps} side by side"), ExitStack() as stack:
            jobs = [stack.enter_context(harness.warm_worker(cap)) for cap in caps]
            load = harness.burn(jobs, kernels[_USUAL_KERNEL_US], duration_s * _TOGETHER_PART)
            save(caps, _USUAL_KERNEL_US, load)
    for cap in (20, 50, 80):
        with recorder.attempting(f"a cap of {cap}"), harness.warm_worker(cap) as job:
            for kernel_us, kernel in kernels.items():
                load = harness.burn([job], kernel, duration_s * _ALONE_PART)
                save([cap], kernel_us, load)


def record_time_slices(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    (kernel,) = harness.kernels(_USUAL_KERNEL_US)
    spinning = Kernel(amount=500 * kernel.amount, launch_s=500 * kernel.launch_s)
    with ExitStack() as stack:
        watcher = stack.enter_context(harness.warm_worker())

        def record(beside: str, neighbours: list[Worker], their_kernel: Kernel) -> None:
            probe = _TimeSliceProbe(watcher, kernel, beside)
            with recorder.attempting(f"time slices beside {beside}"):
                load = harness.burn(neighbours, their_kernel, _NEIGHBOURS_S, probe.measure_once)
                if probe.row is None or probe.finished_at > load.end:
                    raise CannotLookError("the neighbours had stopped before the measurement ended")
                recorder.save(probe.row)

        neighbours = [stack.enter_context(harness.warm_worker())]
        record("1 busy process", neighbours, kernel)
        record("a spinning kernel", neighbours, spinning)
        while len(neighbours) < 3:
            neighbours.append(stack.enter_context(harness.warm_worker()))
        record("3 busy processes", neighbours, kernel)


class _TimeSliceProbe:
    """Has one worker note when it loses the GPU to its neighbours."""

    def __init__(self, watcher: Worker, kernel: Kernel, beside: str) -> None:
        self._watcher = watcher
        self._kernel = kernel
        self._beside = beside
        self.row: TimeSlices | None = None
        self.finished_at = 0.0

    def measure_once(self) -> None:
        time.sleep(0.3)  # The neighbours are busy by then.
        if self.row is not None:
            return
        short_amount = self._kernel.amount // 5
        long_amount = self._kernel.amount * 100
        ends = self._watcher.ask("ends_of_kernels", short_amount, _CHAIN_LENGTH, shape=list[float])
        gaps = self._watcher.ask("gaps_in_kernel", long_amount, shape=Gaps | None)
        self.row = TimeSlices(self._beside, ends, gaps)
        self.finished_at = time.monotonic()


def record_calls(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    (kernel,) = harness.kernels(_USUAL_KERNEL_US)

    def record(worker: Worker, situation: str, function: str, kernel_us: int) -> None:
        with recorder.attempting(f"calls {situation}"):
            amount = kernel.amount * kernel_us // _USUAL_KERNEL_US
            times = worker.ask(function, amount, shape=dict[str, list[int]])
            recorder.save(CallTimes(situation, times))

    with harness.warm_worker() as worker:
        record(worker, "on an idle GPU", "time_calls_when_idle", kernel_us=1)
        record(worker, "with a full queue", "time_calls_with_full_queue", kernel_us=200)
        record(worker, "while another thread frees", "time_calls_while_freeing", kernel_us=200)
        with recorder.attempting("launches behind a blocked stream"):
            launches = worker.ask("launches_behind_gate", kernel.amount // _USUAL_KERNEL_US, shape=int)
            recorder.save(Gate(launches))
    # A job that waits for each of these tiny kernels is far below its cap, so this is the limiter's own cost.
    with harness.warm_worker(cap=80) as job:
        record(job, "on an idle GPU under a cap", "time_calls_when_idle", kernel_us=1)


def record_kernel_names(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    for library in ("the selftest", "cuBLAS", "PyTorch"):
        with recorder.attempting(f"the names of the kernels of {library}"):
            if library == "PyTorch":
                require_framework(library)
            with harness.worker() as worker:  # A capture that fails can spoil its process.
                kernels = worker.ask("kernel_names", library, shape=list[KernelName])
                recorder.save(KernelNames(library, kernels))
