"""A simulated machine: a folder with the driver libraries and the state that they share."""

import os
from collections.abc import Mapping
from pathlib import Path

from aliquot.sim.dcgm import DCGM_LIBRARY, PROFILING_LIBRARY, Dcgm
from aliquot.sim.gpus import Gpus
from aliquot.sim.models import GpuModel, NpuModel, parse_devices
from aliquot.sim.npus import Cann, Npus
from aliquot.support.errors import InputError
from aliquot.support.native import NATIVE_DIR

_DRIVERS = ("libnvidia-ml.so.1", "libcuda.so.1", "libdcmi.so", DCGM_LIBRARY, PROFILING_LIBRARY)
_FOLDER_VARIABLE = "ALIQUOT_SIM_DIR"


class Machine(Gpus, Npus, Dcgm):
    """Opens the machine in `folder`. Its methods inject faults, which running programs see at once."""

    @classmethod
    def create(cls, folder: Path, devices: str, *, cann: Cann = "9.1") -> "Machine":
        """Build a machine such as 2xA100-80GB,1xAscend910B3. The same list always gives the same UUIDs."""
        models = parse_devices(devices)
        # Open to all users, as the machine's drivers and ledger would be.
        for path, mode in ((folder, 0o755), (folder / "lib", 0o755), (folder / "state", 0o1777)):
            path.mkdir(exist_ok=True)
            path.chmod(mode)
        machine = cls(folder, create=True)
        for name in _DRIVERS:
            (machine.libraries / name).symlink_to(NATIVE_DIR / name)
        machine._add_gpus([model for model in models if isinstance(model, GpuModel)])
        npus = [model for model in models if isinstance(model, NpuModel)]
        machine._add_npus(npus)
        if npus:
            machine.install_cann(cann)
        return machine

    @classmethod
    def current(cls) -> "Machine":
        """The machine that this program was started on by `aliquot sim`."""
        if _FOLDER_VARIABLE not in os.environ:
            raise InputError("this is not a simulated machine. Start the program with aliquot sim.")
        return cls(Path(os.environ[_FOLDER_VARIABLE]))

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Return `base` with the variables that make a program find this machine's drivers and ledger."""
        search_path = str(self.libraries)
        if base.get("LD_LIBRARY_PATH"):
            search_path += ":" + base["LD_LIBRARY_PATH"]
        return {
            **base,
            "LD_LIBRARY_PATH": search_path,
            "ALIQUOT_STATE_DIR": str(self.folder / "state"),
            _FOLDER_VARIABLE: str(self.folder),
        }
