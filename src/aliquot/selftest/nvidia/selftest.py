"""Which checks a GPU gets, and which parts are recorded of it."""

import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.driver import NvidiaDriver
from aliquot.drivers.nvidia.nvml import Gpu
from aliquot.drivers.nvidia.scanner import EXCLUSIVE
from aliquot.model.device import Device
from aliquot.selftest.base import VendorSelftest
from aliquot.selftest.nvidia.harness import GpuHarness
from aliquot.selftest.nvidia.idle import gpu_use
from aliquot.selftest.nvidia.mig_checks import check_mig
from aliquot.selftest.nvidia.names import LIMITER_CHECKS, LIMITER_PARTS, MIG_CHECKS, MIG_PART
from aliquot.selftest.nvidia.recording import compute, fields, findings, memory, mig, rows, samples
from aliquot.selftest.nvidia.recording.sample_model import MODEL_WORDS, of_samples, sample_model
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding, Headline
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.recording.rows import RecordedDevice
from aliquot.selftest.run import Run
from aliquot.selftest.slices.checks import check_slices
from aliquot.selftest.slices.harness import new_state_dir
from aliquot.selftest.slices.pair import Pair, Phase
from aliquot.sim.models import MODELS, GpuModel
from aliquot.support.text import plural
from aliquot.vendors.nvidia.kinds import NVIDIA
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

_MIG = "mig"  # the sort of a GPU in MIG mode, and its mode in a recording
_RECORDERS: dict[str, Callable[[GpuHarness, Recorder, float], None]] = {
    "fields": fields.record_fields,
    "samples": samples.record_samples,
    "memory": memory.record_memory,
    "caps": compute.record_caps,
    "time-slices": compute.record_time_slices,
    "calls": compute.record_calls,
    "frameworks": memory.record_frameworks,
    "kernel-names": compute.record_kernel_names,
}


class NvidiaSelftest(VendorSelftest[NvidiaDriver]):
    row_types = rows.ROW_TYPES
    unsimulated_parts = ("frameworks",)  # They need kernels that are executed.

    _harness: GpuHarness | None = None  # once `check` has found a GPU held

    def sort_of(self, device: Device) -> str:
        gpu = self.scan.details[device.id]
        return _MIG if isinstance(gpu, Gpu) and gpu.mig else NVIDIA

    def takes_jobs(self, device: Device) -> bool:
        return self.sort_of(device) != _MIG

    def unneeded(self, asked: Collection[str]) -> dict[str, str]:
        uses_mig = any(name in asked for name in (*MIG_CHECKS, MIG_PART))
        uses_limiter = any(name in asked for name in (*LIMITER_CHECKS, *LIMITER_PARTS, MIG_PART))
        reasons = {}
        for gpu in self.scan.devices:
            if self.sort_of(gpu) == _MIG and not uses_mig:
                reasons[gpu.id] = "it is in MIG mode, where only the mig- checks run"
            elif self.sort_of(gpu) != _MIG and not uses_limiter:
                reasons[gpu.id] = "it is not in MIG mode"
        return reasons

    def why_unfit(self, device: Device) -> str | None:
        return f"it is {EXCLUSIVE}" if EXCLUSIVE in device.notes else None

    def withheld(self) -> dict[str, str]:
        if "SLURM_JOB_ID" not in os.environ:
            return {}
        has_whole_gpus = GPU_VARIABLE in os.environ and "SLURM_SHARDS_ON_NODE" not in os.environ
        if has_whole_gpus:
            return {}
        return {gpu.id: "Slurm has not given all of it to this job" for gpu in self.scan.devices}

    def why_busy(self, device: Device) -> str | None:
        if not device.mig:
            return gpu_use(device)
        instances = self.scan.partitions[device.id]
        return f"it has {plural(len(instances), 'MIG instance')}" if instances else None

    def describe(self, device: Device) -> RecordedDevice:
        nvml = self.driver.nvml
        assert nvml is not None  # It found the device.
        version = "unknown"
        architecture = None  # such as 90 for sm_90
        try:
            version, _ = nvml.versions()
            architecture = nvml.architecture(device.index)
        except DriverError as error:
            version += f" ({error})"
        mode = _MIG if device.mig else None
        return RecordedDevice(device.kind, device.model, device.memory_mib, version, architecture, mode)

    def check(self, run: Run) -> None:
        if NVIDIA in run.hold.devices:
            folder = run.cleanup.enter_context(new_state_dir())
            self._harness = GpuHarness(run.hold.devices[NVIDIA], Path(folder), run.hold.keep)
            run.cleanup.callback(self._harness.close)
            check_slices(self._harness, run, save=partial(_save_phase, run.recorder))
        elif NVIDIA in run.hold.refusals:
            run.skip(LIMITER_CHECKS, f"no GPU is idle: {run.hold.refusals[NVIDIA]}")
        elif self.scan.devices:
            run.skip(LIMITER_CHECKS, "every GPU is in MIG mode, where the limiter has no part")
        if _MIG in run.hold.devices:
            check_mig(run.hold.devices[_MIG], run)
        elif _MIG in run.hold.refusals:
            run.skip(MIG_CHECKS, f"no GPU in MIG mode is idle: {run.hold.refusals[_MIG]}")
        elif self.scan.devices:
            run.skip(MIG_CHECKS, "no GPU is in MIG mode, and Aliquot never switches it")

    def record(self, run: Run) -> None:
        if gpu := run.hold.devices.get(_MIG) or run.hold.devices.get(NVIDIA):
            run.record(MIG_PART, partial(mig.record_mig, gpu.id, run.recorder))
        if self._harness is None:
            return
        for part in LIMITER_PARTS:
            run.record(part, partial(_RECORDERS[part], self._harness, run.recorder, run.duration_s))

    @staticmethod
    def findings(recording: Recording) -> Iterator[Finding]:
        yield from of_samples(recording)
        yield from mig.of_mig(recording)
        yield from findings.of_memory(recording)
        yield from findings.of_caps(recording)
        yield from findings.of_time_slices(recording)
        yield from findings.of_calls(recording)
        yield from findings.of_frameworks(recording)
        yield from findings.of_kernel_names(recording)
        yield from findings.of_fields(recording)

    @staticmethod
    def simulated_model(device: RecordedDevice) -> str | None:
        """Return the simulated GPU that is closest in generation, and then in size."""
        if device.kind != NVIDIA:
            return None
        gpus = {name: model for name, model in MODELS.items() if isinstance(model, GpuModel)}
        if device.mode == _MIG:
            gpus = {f"{name}:mig": model for name, model in gpus.items() if model.mig_profiles}

        def distance(name: str) -> tuple[int, int]:
            in_generation = abs(gpus[name].capability - (device.architecture or 0))
            in_size = abs(gpus[name].memory_mib - device.memory_mib)
            return in_generation, in_size

        return min(gpus, key=distance)

    @staticmethod
    def headlines(recording: Recording) -> Iterator[Headline]:
        model = sample_model(recording)
        sentence = ""
        if "samples" in recording.parts:
            sentence = f"The driver's utilisation samples: {MODEL_WORDS[model]}."
        yield Headline("sample_model", model, sentence)

    @staticmethod
    def simulator_flags(recording: Recording) -> list[str]:
        model = "lottery" if sample_model(recording) == "lottery" else "exact"
        return [f"--samples={model}"]


def _save_phase(recorder: Recorder, pair: Pair, phase: Phase) -> None:
    job_ids = [pair.jobs[cap].job_id for cap in phase.caps]
    load = phase.load
    recorder.save(rows.CheckedPhase(list(phase.caps), job_ids, load.start, load.end, load.progress, phase.scrapes))
