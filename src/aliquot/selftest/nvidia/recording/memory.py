"""Records the memory that the driver takes by itself, and what frameworks get in a slice."""

from importlib.util import find_spec

from aliquot.selftest.nvidia.harness import GpuHarness
from aliquot.selftest.nvidia.recording.rows import Framework, MemoryStep
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.results import CannotLookError
from aliquot.selftest.slices.messages import Filled

_STEPS = ("context", "first kernel", "module", "graph", "pool", "stack limit", "large stack", "cuBLAS")
_PACKAGES = {"PyTorch": "torch", "CuPy": "cupy", "JAX": "jax"}


def record_memory(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    with harness.worker() as worker:
        recorder.save(MemoryStep("nothing", harness.used_mib(), process_bytes=None, free_bytes=None, total_bytes=None))
        for step in _STEPS:
            with recorder.attempting(f"the memory that is taken for: {step}"):
                worker.ask("take_step", step)
                free_bytes, total_bytes = worker.ask("memory_info", shape=tuple[int, int])
                process_bytes = sum(harness.process_bytes().values()) or None
                recorder.save(MemoryStep(step, harness.used_mib(), process_bytes, free_bytes, total_bytes))


def require_framework(name: str) -> None:
    if find_spec(_PACKAGES[name]) is None:
        raise CannotLookError(f"{name} is not installed")


def record_frameworks(harness: GpuHarness, recorder: Recorder, duration_s: float) -> None:
    for name in _PACKAGES:
        with recorder.attempting(f"{name} in a slice"):
            require_framework(name)
            with harness.worker(cap=0) as job:
                seen = job.ask("fill_framework", name, harness.slice_mib * 5 // 4, shape=Filled)
                true_mib = harness.used_mib() - harness.idle_mib
                recorder.save(Framework(name, harness.slice_mib, seen, true_mib))
