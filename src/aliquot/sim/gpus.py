"""Builds simulated GPUs, and injects their faults."""

import ctypes
import uuid
from typing import Literal

from aliquot.sim import mig
from aliquot.sim.models import GPU_MODELS, GpuModel
from aliquot.sim.state import State, forced_celsius, identity
from aliquot.support.errors import InputError

SampleModel = Literal["exact", "lottery"]
NvidiaDriverVersion = Literal["580", "615"]

_TEXT_BYTES = 96
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive_process": 3}


def _reported_name(model: GpuModel) -> bytes:
    return f"{model.name} (simulated)".encode()


def _nvlink_set(gpus: list[GpuModel], index: int) -> int:
    """Return the number that a GPU shares with those that it is linked to, or 0 if it has no NVLink."""
    model = gpus[index]
    if not model.nvlink_set:
        return 0
    names = [gpu.name for gpu in gpus]
    first_set_of_model = 1 + names.index(model.name)
    earlier_of_model = names[:index].count(model.name)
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

        Calls on a hung GPU block until it is well again. A GPU stays in MIG mode if it has instances, started
        in that mode, or was put in it by `set_mig_mode`.
        With `padded`, nonsense follows the processes' utilisation samples, as with some real drivers.
        """
        self._call("sim_set_gpu", index, lost, needs_reset, hung, padded)
        self._call("sim_force_mig_mode", index, mig)

    def set_samples(self, model: SampleModel) -> None:
        """How NVML divides a period's utilisation: by each process's true share, or all to one, drawn by share."""
        self._call("sim_set_lottery", model == "lottery")

    def set_nvidia_driver(self, version: NvidiaDriverVersion) -> None:
        """Choose the driver, which is 580 at first. 615 can limit a cgroup's device memory."""
        self._call("sim_set_nvidia_driver", int(version))

    def set_compute_mode(self, index: int, mode: str) -> None:
        """As `nvidia-smi -c` does: default, exclusive_process or prohibited."""
        if mode not in _COMPUTE_MODES:
            raise InputError(f"no compute mode is called {mode!r}. The modes: {', '.join(_COMPUTE_MODES)}.")
        self._call("sim_set_compute_mode", index, _COMPUTE_MODES[mode])

    def set_temperature(self, index: int, celsius: int | None) -> None:
        """Hold the GPU at this temperature. With None it follows the load again."""
        self._call("sim_set_temperature", index, forced_celsius(celsius))

    def set_mig_mode(self, index: int, enabled: bool, *, pending: bool = False) -> None:
        """Switch the mode and reset the GPU. With `pending`, the switch waits for the next reset."""
        if not self._model_of(index).mig_profiles:
            raise InputError(f"GPU {index} has no MIG mode.")
        self._call("sim_request_mig_mode", index, enabled)
        if not pending:
            self.reset_gpu(index)

    def set_privileged(self, privileged: bool) -> None:
        """Whether root, and whoever built the machine, may list, make and destroy GPU instances, and limit cgroups."""
        self._call("sim_set_privileged", privileged)

    def reset_gpu(self, index: int) -> None:
        """Remove the GPU's instances, failing the programs on them, and apply a pending switch of MIG mode."""
        self._call("sim_reset_gpu", index)

    def reboot(self) -> None:
        """Reset every GPU. Each stays in its mode, as if the operator set that at every boot."""
        self._call("sim_reset_gpus")

    def add_instance(self, index: int, profile: str = "1g.10gb", start: int | None = None) -> int:
        """Turn MIG on, add a GPU instance with its compute instance, and return its id."""
        names = [each.name for each in self._model_of(index).mig_profiles]
        if profile not in names:
            raise InputError(f"GPU {index} has no MIG profile {profile!r}. It has {', '.join(names) or 'none'}.")
        instance_id: int = self._control.sim_add_instance(
            self._state, index, names.index(profile), start is not None, start or 0
        )
        if instance_id < 0:
            where = "" if start is None else f" at position {start}"
            raise InputError(f"GPU {index} has no room for a {profile} instance{where}.")
        return instance_id

    def instances(self, index: int) -> list[mig.Instance]:
        """Return the GPU's instances in the order of their positions."""
        found = []
        for instance_id in range(mig.INSTANCE_IDS):
            profile = ctypes.create_string_buffer(_TEXT_BYTES)
            mig_uuid = ctypes.create_string_buffer(_TEXT_BYTES)
            start = ctypes.c_uint()
            self._call("sim_describe_instance", index, instance_id, ctypes.byref(start), profile, mig_uuid, _TEXT_BYTES)
            if profile.value:
                found.append(mig.Instance(instance_id, profile.value.decode(), start.value, mig_uuid.value.decode()))
        return sorted(found, key=lambda instance: instance.start)

    def raise_xid(self, index: int, code: int) -> None:
        self._call("sim_raise_xid", index, code)

    def _model_of(self, index: int) -> GpuModel:
        name = ctypes.create_string_buffer(_TEXT_BYTES)
        self._call("sim_gpu_name", index, name, len(name))
        by_name = {_reported_name(model): model for model in GPU_MODELS.values()}
        return by_name[name.value]

    def _add_gpus(self, gpus: list[GpuModel]) -> None:
        for index, gpu in enumerate(gpus):
            minor = (index + 1) % max(2, len(gpus))  # On real machines too, /dev/nvidiaN need not be GPU N.
            numa_node = 2 * index // len(gpus) if len(gpus) > 2 else 0
            self._call(
                "sim_add_gpu",
                _reported_name(gpu),
                gpu_uuid(gpu.name, index).encode(),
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
            self._add_mig_profiles(index, gpu)
        if any(gpu.mig_profiles for gpu in gpus):
            mig.write_capabilities(self.host_root, gpu_minors=max(2, len(gpus)))

    def _add_mig_profiles(self, index: int, gpu: GpuModel) -> None:
        for profile in gpu.mig_profiles:
            self._call(
                "sim_add_mig_profile",
                index,
                profile.name.encode(),
                profile.nvml_index,
                profile.id,
                profile.slices,
                profile.multiprocessors,
                profile.memory_mib,
                profile.size,
                sum(1 << start for start in profile.starts),
                profile.name.endswith("+me"),
            )
        if gpu.mig_mode:
            self.set_mig_mode(index, True)


def gpu_uuid(name: str, index: int) -> str:
    """Return the UUID that a model of GPU has at this index, on any simulated machine."""
    return f"GPU-{uuid.UUID(bytes=identity(name, index)[:16])}"
