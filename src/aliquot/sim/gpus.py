"""Builds simulated GPUs, and injects their faults."""

import ctypes
import uuid
from typing import Literal

from aliquot.sim.models import MODELS, GpuModel
from aliquot.sim.state import State, identity
from aliquot.support.errors import InputError

SampleModel = Literal["exact", "lottery"]

_FIRST_INSTANCE_ID = {1: 7, 2: 3, 3: 1, 4: 1, 7: 0}  # by slices, as an A100 numbers them
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive_process": 3}


class Gpus(State):
    def set_gpu(
        self,
        index: int,
        *,
        lost: bool = False,
        mig: bool = False,
        needs_reset: bool = False,
        hung: bool = False,
        padded: bool = False,
    ) -> None:
        """Calls on a hung GPU block until it is well again. A GPU with instances stays in MIG mode.

        With `padded`, nonsense follows the processes' utilisation samples, as with some real drivers.
        """
        self._call("sim_set_gpu", index, lost, mig, needs_reset, hung, padded)

    def set_samples(self, model: SampleModel) -> None:
        """How NVML divides a period's utilisation: by each process's true share, or all to one, drawn by share."""
        self._call("sim_set_lottery", model == "lottery")

    def set_compute_mode(self, index: int, mode: str) -> None:
        """As `nvidia-smi -c` does: default, exclusive_process or prohibited."""
        if mode not in _COMPUTE_MODES:
            raise InputError(f"no compute mode is called {mode!r}. The modes: {', '.join(_COMPUTE_MODES)}.")
        self._call("sim_set_compute_mode", index, _COMPUTE_MODES[mode])

    def set_temperature(self, index: int, celsius: int | None) -> None:
        """With None it follows the load again."""
        self._call("sim_set_temperature", index, -1 if celsius is None else max(0, round(celsius)))

    def add_instance(self, index: int, profile: str = "1g.10gb") -> int:
        """Turns MIG on, and returns the new GPU instance's id."""
        name = ctypes.create_string_buffer(96)
        self._call("sim_gpu_name", index, name, len(name))
        model = next(m for m in MODELS.values() if isinstance(m, GpuModel) and f"{m.name} (".encode() in name.value)
        if profile not in (profiles := model.mig_profiles()):
            raise InputError(f"GPU {index} has no MIG profile {profile!r}. It has {', '.join(profiles) or 'none'}.")
        slices, eighths = profiles[profile]
        id = ctypes.c_uint(_FIRST_INSTANCE_ID[slices])
        if self._control.sim_add_instance(self._state, index, ctypes.byref(id), profile.encode(), slices, eighths):
            raise InputError(f"GPU {index} has no room for a {profile} instance.")
        return id.value

    def raise_xid(self, index: int, code: int) -> None:
        self._call("sim_raise_xid", index, code)

    def _add_gpus(self, gpus: list[GpuModel]) -> None:
        for index, gpu in enumerate(gpus):
            self._call(
                "sim_add_gpu",
                f"{gpu.name} (simulated)".encode(),
                f"GPU-{uuid.UUID(bytes=identity(gpu.name, index)[:16])}".encode(),
                gpu.memory_mib,
                gpu.reserved_mib,
                (index + 1) % max(2, len(gpus)),  # On real machines too, /dev/nvidiaN need not be GPU N.
                2 * index // len(gpus) if len(gpus) > 2 else 0,
                1 + gpus.index(gpu) + gpus[:index].count(gpu) // gpu.nvlink_set if gpu.nvlink_set else 0,
                gpu.capability,
                gpu.multiprocessors,
                gpu.power_limit_w,
                gpu.sm_clock_mhz,
                gpu.memory_clock_mhz,
                gpu.dram_gb_per_s,
                gpu.pcie_generation,
                gpu.nvlinks,
            )
