"""Records the simulator as a given recording's machine was recorded.

Run as a program, under `aliquot sim`, it makes that recording: its arguments are the file, the duration and the parts.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from aliquot.config.config import Config
from aliquot.drivers.registry import all_drivers
from aliquot.selftest.comparison.file import parse_recording
from aliquot.selftest.names import PARTS
from aliquot.selftest.processes import ALIQUOT, Child
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.rows import RecordedDevice
from aliquot.selftest.registry import selftest_classes
from aliquot.selftest.session import Settings, run_selftest
from aliquot.sim import Machine
from aliquot.support.errors import AliquotError, InputError

_MOST_DURATION_S = 60  # The simulator is steadier than hardware.
_TIMEOUT_S = 600


def nearest_model(device: RecordedDevice) -> str | None:
    """Return the simulator's name for the device that is most like a recorded one, if it has any."""
    for selftest_class in selftest_classes():
        if model := selftest_class.simulated_model(device):
            return model
    return None


def _parts_to_simulate(recording: Recording) -> list[str]:
    possible = set(recording.parts)
    for selftest_class in selftest_classes():
        possible.difference_update(selftest_class.unsimulated_parts)
    return [part for part in PARTS if part in possible]


def _environment_with_all_devices() -> dict[str, str]:
    environment = dict(os.environ)
    for driver in all_drivers(Config()):
        environment.pop(driver.visible_variable, None)
    return environment


def record_simulator(recording: Recording) -> Recording:
    nearest = [nearest_model(device) for device in recording.header.devices]
    models = [model for model in nearest if model is not None]
    if not models:
        raise InputError("the simulator has none of its devices. Compare it with another recording, by --against.")
    parts = _parts_to_simulate(recording)
    if not parts:
        raise InputError("none of its parts can be simulated. Compare it with another recording, by --against.")
    simulator = [*ALIQUOT, "sim", f"--devices={','.join(models)}"]
    for selftest_class in selftest_classes():
        simulator += selftest_class.simulator_flags(recording)
    duration_s = min(recording.header.duration_s, _MOST_DURATION_S)
    environment = _environment_with_all_devices()
    with tempfile.TemporaryDirectory(prefix="aliquot-selftest-") as folder:
        path = Path(folder, "simulated.jsonl")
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
