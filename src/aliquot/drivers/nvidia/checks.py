"""What `aliquot doctor --node` asks of NVIDIA's driver and of DCGM."""

from collections.abc import Iterator

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.dcgm_api import Connection
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.drivers.nvidia.scanner import EXCLUSIVE
from aliquot.drivers.versions import check_driver_version
from aliquot.model.check import Check
from aliquot.model.device import Device

OLDEST_DRIVER = "450"
_FIRST_ARCHITECTURE_WITH_GPM = 90  # From Hopper on, NVML itself gives the profiling fields.


def check_compute_modes(gpus: list[Device]) -> Iterator[Check]:
    exclusive = [gpu for gpu in gpus if EXCLUSIVE in gpu.notes]
    if exclusive:
        detail = "; ".join(f"GPU {gpu.index} is in EXCLUSIVE_PROCESS mode, so it takes one job" for gpu in exclusive)
        yield Check("compute mode", "warning", detail, "To share a GPU, run nvidia-smi -i INDEX -c DEFAULT.")


def check_driver(nvml: Nvml, remote_engine: str | None) -> Iterator[Check]:
    needs_dcgm = True
    try:
        version, _ = nvml.versions()
        yield check_driver_version("NVIDIA", version, OLDEST_DRIVER)
        needs_dcgm = any(nvml.architecture(index) < _FIRST_ARCHITECTURE_WITH_GPM for index in range(nvml.count()))
    except DriverError as error:
        yield Check("NVIDIA driver", "failed", str(error), "See nvidia-smi.")
    if needs_dcgm or remote_engine:
        yield _check_dcgm(remote_engine)
    else:
        yield Check("DCGM", "ok", "these GPUs give profiling fields without it")


def _check_dcgm(remote_engine: str | None) -> Check:
    try:
        Connection(remote_engine).close()
    except DriverError as error:
        fix = (
            "Without it there are no DCGM_FI_PROF_* fields. "
            "Install DCGM, and match the library's version to the engine's."
        )
        return Check("DCGM", "failed" if remote_engine else "warning", str(error), fix)
    if remote_engine:
        return Check("DCGM", "ok", f"the engine at {remote_engine} answers")
    return Check("DCGM", "ok", "an embedded engine starts")
