"""Builds simulated GPUs, and injects their faults."""

import ctypes
import uuid
from typing import Literal

from aliquot.sim.models import GPU_MODELS, GpuModel
from aliquot.sim.state import State, forced_celsius, identity
from aliquot.support.errors import InputError

SampleModel = Literal["exact", "lottery"]

_FIRST_INSTANCE_ID = {1: 7, 2: 3, 3: 1, 4: 1, 7: 0}  # by slices, as an A100 numbers them
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive_process": 3}


def _reported_name(model: GpuModel) -> bytes:
    return f"{model.name} (simulated)".encode()


def _nvlink_set(gpus: list[GpuModel], index: int) -> int:
    """Return the number that a GPU shares with those that it is linked to, or 0 if it has no NVLink."""
    model = gpus[index]
    if not model.nvlink_set:
        return 0
    first_set_of_model = 1 + gpus.index(model)
    earlier_of_model = gpus[:index].count(model)
    return first_set_of_model + earlier_of_model // model.nvlink_set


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
        """Set the GPU's faults, and clear those that aren't given.

        Calls on a hung GPU block until it is well again. A GPU with instances stays in MIG mode.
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
        """Hold the GPU at this temperature. With None it follows the load again."""
        self._call("sim_set_temperature", index, forced_celsius(celsius))

    def add_instance(self, index: int, profile: str = "1g.10gb") -> int:
        """Turn MIG on, add a GPU instance, and return its id."""
        profiles = self._model_of(index).mig_profiles()
        if profile not in profiles:
            raise InputError(f"GPU {index} has no MIG profile {profile!r}. It has {', '.join(profiles) or 'none'}.")
        slices, eighths = profiles[profile]
        instance_id = ctypes.c_uint(_FIRST_INSTANCE_ID[slices])
        status = self._control.sim_add_instance(
            self._state, index, ctypes.byref(instance_id), profile.encode(), slices, eighths
        )
        if status != 0:
            raise InputError(f"GPU {index} has no room for a {profile} instance.")
        return instance_id.value

    def raise_xid(self, index: int, code: int) -> None:
        self._call("sim_raise_xid", index, code)

    def _model_of(self, index: int) -> GpuModel:
        name = ctypes.create_string_buffer(96)
        self._call("sim_gpu_name", index, name, len(name))
        by_name = {_reported_name(model): model for model in GPU_MODELS.values()}
        return by_name[name.value]

    def _add_gpus(self, gpus: list[GpuModel]) -> None:
        for index, gpu in enumerate(gpus):
            gpu_uuid = uuid.UUID(bytes=identity(gpu.name, index)[:16])
            minor = (index + 1) % max(2, len(gpus))  # On real machines too, /dev/nvidiaN need not be GPU N.
            numa_node = 2 * index // len(gpus) if len(gpus) > 2 else 0
            self._call(
                "sim_add_gpu",
                _reported_name(gpu),
                f"GPU-{gpu_uuid}".encode(),
                gpu.memory_mib,
                gpu.reserved_mib,
                minor,
                numa_node,
                _nvlink_set(gpus, index),
                gpu.capability,
                gpu.multiprocessors,
                gpu.power_limit_w,
                gpu.sm_clock_mhz,
                gpu.memory_clock_mhz,
                gpu.dram_gb_per_s,
                gpu.pcie_generation,
                gpu.nvlinks,
            )
