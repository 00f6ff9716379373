"""Records how the GPU's time is divided, what caps come to, and what calls cost."""

import time
from contextlib import ExitStack

from aliquot.selftest.harness import Harness, Kernel, Load
from aliquot.selftest.messages import Gaps, KernelName
from aliquot.selftest.processes import Worker
from aliquot.selftest.recording.file import Recorder
from aliquot.selftest.recording.memory import require_framework
from aliquot.selftest.recording.rows import CallTimes, CappedLoad, Gate, KernelNames, TimeSlices
from aliquot.selftest.results import CannotLookError

_KERNELS_US = (20, 1000, 50_000)
_ALONE_PART, _TOGETHER_PART = 1 / 35, 1 / 15  # of the selftest's duration, for each case

_NEIGHBOURS_S = 2
_CHAIN_LENGTH = 200


def record_caps(harness: Harness, recorder: Recorder, duration_s: float) -> None:
    kernels = dict(zip(_KERNELS_US, harness.kernels(*_KERNELS_US), strict=True))

    def save(caps: list[int], kernel_us: int, load: Load) -> None:
        launch_s = kernels[kernel_us].launch_s
        recorder.save(CappedLoad(caps, kernel_us, launch_s, load.start, load.settled, load.end, load.progress))

    for caps in ([20, 0, 0, 0], [30, 70]):
        with recorder.attempting(f"caps of {caps} side by side"), ExitStack() as stack:
            jobs = [stack.enter_context(harness.warm_worker(cap)) for cap in caps]
            save(caps, 1000, harness.burn(jobs, kernels[1000], duration_s * _TOGETHER_PART))
    for cap in (20, 50, 80):
        with recorder.attempting(f"a cap of {cap}"), harness.warm_worker(cap) as job:
            for kernel_us, kernel in kernels.items():
                save([cap], kernel_us, harness.burn([job], kernel, duration_s * _ALONE_PART))


def record_time_slices(harness: Harness, recorder: Recorder, duration_s: float) -> None:
    (kernel,) = harness.kernels(1000)
    spinning = Kernel(500 * kernel.amount, 500 * kernel.launch_s)
    with ExitStack() as stack:
        watcher = stack.enter_context(harness.warm_worker())

        def record(beside: str, neighbours: list[Worker], their_kernel: Kernel) -> None:
            rows: list[TimeSlices] = []
            finished_at: list[float] = []

            def watch_once() -> None:
                time.sleep(0.3)
                if not rows:
                    ends = watcher.ask("ends_of_kernels", kernel.amount // 5, _CHAIN_LENGTH, shape=list[float])
                    gaps = watcher.ask("gaps_in_kernel", 100 * kernel.amount, shape=Gaps | None)
                    rows.append(TimeSlices(beside, ends, gaps))
                    finished_at.append(time.monotonic())

            with recorder.attempting(f"time slices beside {beside}"):
                load = harness.burn(neighbours, their_kernel, _NEIGHBOURS_S, watch_once)
                if not rows or finished_at[0] > load.end:
                    raise CannotLookError("the neighbours had stopped before the measurement ended")
                recorder.save(rows[0])

        neighbours = [stack.enter_context(harness.warm_worker())]
        record("1 busy process", neighbours, kernel)
        record("a spinning kernel", neighbours, spinning)
        neighbours += [stack.enter_context(harness.warm_worker()) for _ in range(2)]
        record("3 busy processes", neighbours, kernel)


def record_calls(harness: Harness, recorder: Recorder, duration_s: float) -> None:
    (kernel,) = harness.kernels(1000)

    def record(worker: Worker, situation: str, function: str, kernel_us: int) -> None:
        with recorder.attempting(f"calls {situation}"):
            times = worker.ask(function, kernel.amount * kernel_us // 1000, shape=dict[str, list[int]])
            recorder.save(CallTimes(situation, times))

    with harness.warm_worker() as worker:
        record(worker, "on an idle GPU", "time_calls_when_idle", 1)
        record(worker, "with a full queue", "time_calls_with_full_queue", 200)
        record(worker, "while another thread frees", "time_calls_while_freeing", 200)
        with recorder.attempting("launches behind a blocked stream"):
            recorder.save(Gate(worker.ask("launches_behind_gate", kernel.amount // 1000, shape=int)))
    # A job that waits for each of these tiny kernels is far below its cap, so this is the limiter's own cost.
    with harness.warm_worker(cap=80) as job:
        record(job, "on an idle GPU under a cap", "time_calls_when_idle", 1)


def record_kernel_names(harness: Harness, recorder: Recorder, duration_s: float) -> None:
    for library in ("the selftest", "cuBLAS", "PyTorch"):
        with recorder.attempting(f"the names of the kernels of {library}"):
            if library == "PyTorch":
                require_framework(library)
            with harness.worker() as worker:  # A capture that fails can spoil its process.
                recorder.save(KernelNames(library, worker.ask("kernel_names", library, shape=list[KernelName])))
