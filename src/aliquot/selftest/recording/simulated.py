"""Records the simulator as a given recording's machine was recorded.

Run as a program, under `aliquot sim`, it makes that recording: its arguments are the file, the duration and the parts.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from aliquot.selftest.names import PARTS
from aliquot.selftest.nvidia.recording.sample_model import sample_model
from aliquot.selftest.processes import ALIQUOT, Child
from aliquot.selftest.recording.file import Recording, parse_recording
from aliquot.selftest.recording.rows import RecordedDevice
from aliquot.selftest.session import Settings, run_selftest
from aliquot.sim import Machine
from aliquot.sim.models import MODELS, GpuModel
from aliquot.support.errors import AliquotError, InputError
from aliquot.vendors.ascend.runtime import NPU_VARIABLE
from aliquot.vendors.nvidia.kinds import NVIDIA
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

_MOST_DURATION_S = 60  # The simulator is steadier than hardware.
_TIMEOUT_S = 600


def nearest_model(device: RecordedDevice) -> str | None:
    """The simulator's name for it. For a GPU that it lacks, the closest in generation and then in size."""
    if device.kind != NVIDIA:
        names = [f"{device.kind}-{word}" for word in device.model.split()] + [device.kind]  # A variant comes first.
        return next((name for name in names if name in MODELS), None)
    gpus = {name: model for name, model in MODELS.items() if isinstance(model, GpuModel)}

    def distance(name: str) -> tuple[int, int]:
        model = gpus[name]
        return abs(model.capability - (device.architecture or 0)), abs(model.memory_mib - device.memory_mib)

    return min(gpus, key=distance)


def record_simulator(recording: Recording) -> Recording:
    models = [model for model in map(nearest_model, recording.header.devices) if model is not None]
    if not models:
        raise InputError("the simulator has none of its devices. Compare it with another recording, by --against.")
    # Frameworks need kernels that are executed.
    parts = [part for part in PARTS if part in recording.parts and part != "frameworks"]
    if not parts:
        raise InputError("none of its parts can be simulated. Compare it with another recording, by --against.")
    samples = "lottery" if sample_model(recording) == "lottery" else "exact"
    duration_s = min(recording.header.duration_s, _MOST_DURATION_S)
    environment = {name: value for name, value in os.environ.items() if name not in (GPU_VARIABLE, NPU_VARIABLE)}
    with tempfile.TemporaryDirectory(prefix="aliquot-selftest-") as folder:
        path = Path(folder, "simulated.jsonl")
        simulator = [*ALIQUOT, "sim", f"--devices={','.join(models)}", f"--samples={samples}"]
        program = [sys.executable, "-m", __name__, str(path), str(duration_s), *parts]
        child = Child("the simulator's recording", [*simulator, "--", *program], environment)
        try:
            if child.process.wait(_TIMEOUT_S):
                raise child.ended()
        except subprocess.TimeoutExpired:
            raise AliquotError(f"the simulator's recording did not end in {_TIMEOUT_S} s.") from None
        finally:
            child.stop()
        return parse_recording(path.read_bytes())


def main() -> None:
    Machine.current()  # It raises anywhere else, and only on a simulated machine may Slurm and pods be ignored.
    path, duration_s, *parts = sys.argv[1:]
    settings = Settings(float(duration_s), checks=(), parts=tuple(parts), out=Path(path), is_shared_machine=False)
    run_selftest(settings, report=lambda check: None, say=lambda text: None)


if __name__ == "__main__":
    main()
