"""Changes what the simulated DCGM finds."""

from aliquot.sim.state import State
from aliquot.support.errors import AliquotError, InputError

DCGM_LIBRARY = "libdcgm.so.4"
PROFILING_LIBRARY = "libnvperf_dcgm_host.so"


class Dcgm(State):
    def set_profiler(self, index: int, *, running: bool = True) -> None:
        """Start or end a profiler such as Nsight. Before Hopper, it and DCGM's profiling keep each other out."""
        status = self._control.sim_set_profiler(self._state, index, running)
        if status < 0:
            raise InputError(f"the simulated machine has no device {index}.")
        if status > 0:
            raise AliquotError(f"GPU {index}'s counters are in use by DCGM. Pause its profiling first.")

    def set_dcgm_parts(self, *, switches: int = 0, cpus: int = 0) -> None:
        """Give the machine NVSwitches, with three links up, and NVIDIA CPUs, with four cores."""
        self._call("sim_set_dcgm_parts", switches, cpus)

    def uninstall_dcgm(self) -> None:
        """Remove DCGM's library, so that programs which have not loaded it yet find none."""
        (self.libraries / DCGM_LIBRARY).unlink(missing_ok=True)
