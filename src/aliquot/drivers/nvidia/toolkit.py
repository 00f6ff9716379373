"""The CUDA software and the devices that this process finds, and what to do about any that is missing or mismatched."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import metadata

from msgspec import Struct

from aliquot.config.project import Project, architecture_number
from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.drivers.nvidia import cuda
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.support.errors import install_advice

# Each is a wheel, nvidia-NAME-cu12 or from CUDA 13 on nvidia-NAME.
_LIBRARIES = {
    "cuBLAS": ("cublas",),
    "cuRAND": ("curand",),
    "cuFFT": ("cufft",),
    "cuSOLVER": ("cusolver",),
    "cuSPARSE": ("cusparse",),
    "NVRTC": ("cuda-nvrtc",),
    "NVVM": ("nvvm", "cuda-nvcc"),
    "nvJitLink": ("nvjitlink",),
}
_PACKAGES = (
    "aliquot",
    "numpy",
    "numba",
    "llvmlite",
    "numba-cuda",
    "cuda-bindings",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cupy",
)
_OLDEST_DRIVER = {12: 525, 13: 580}
_OLDEST_ARCHITECTURE = {12: 50, 13: 75}


class GpuInfo(Struct):
    ordinal: int
    name: str
    architecture: str
    free_bytes: int | None
    total_bytes: int | None


class Toolkit(Struct):
    runtime: str | None = None
    cuda_driver: str | None = None  # the newest CUDA that the driver runs
    nvidia_driver: str | None = None
    pinned_cuda: str | None = None
    libraries: dict[str, str] = {}
    packages: dict[str, str] = {}
    toolchain: dict[str, str] = {}
    devices: list[GpuInfo] = []
    advice: list[str] = []


def _installed(*names: str) -> dict[str, str]:
    found = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _wheel(names: tuple[str, ...], major: int) -> str | None:
    suffixes = ("", "-cu12") if major > 12 else ("-cu12", "")
    return next(iter(_installed(*(f"nvidia-{name}{suffix}" for suffix in suffixes for name in names)).values()), None)


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def survey(project: Project) -> Toolkit:
    found = Toolkit(pinned_cuda=project.cuda, packages=_installed(*_PACKAGES))
    major = _major(found.packages.get("cuda-bindings") or project.cuda or "12")
    found.runtime = _wheel(("cuda-runtime",), major)
    found.libraries = {label: version for label, names in _LIBRARIES.items() if (version := _wheel(names, major))}
    found.toolchain["Python"] = platform.python_version()
    with suppress(ImportError, OSError):
        from llvmlite.binding import llvm_version_info

        found.toolchain["LLVM"] = ".".join(map(str, llvm_version_info))
    with suppress(DriverError):
        found.nvidia_driver, found.libraries["NVML"] = Nvml().versions()
    try:
        found.cuda_driver = "{}.{}".format(*divmod(cuda.driver_version() // 10, 100))
        found.devices = [_describe(device, found.advice) for device in cuda.devices()]
    except DriverAbsentError:
        pass
    except DriverError as error:
        found.advice.append(f"CUDA doesn't start ({error}). Run nvidia-smi. After a driver's update, reboot.")
    found.advice += advise(found, project)
    return found


def _describe(device: cuda.Device, advice: list[str]) -> GpuInfo:
    sizes: tuple[int | None, int | None] = None, None
    try:
        with closing(cuda.Context(device)) as context:
            sizes = context.memory_bytes()
    except DriverError as error:
        advice.append(f"GPU {device.ordinal} can't be opened ({error}). It may be full, or another job's alone.")
    return GpuInfo(device.ordinal, device.name, f"sm_{device.architecture}", *sizes)


def advise(found: Toolkit, project: Project) -> Iterator[str]:
    packages, pin = found.packages, project.cuda
    cupys = [name for name in packages if name.startswith("cupy")]
    if "numba" not in packages:
        yield f"Kernels can't be compiled, since numba is missing. {install_advice('kernels')}"
    if not found.devices:
        yield _no_device(found)
    lacking = [name for name, has in (("CuPy", cupys), ("numba-cuda", "numba-cuda" in packages)) if not has]
    if lacking and (found.devices or project.gpus or pin):
        extra = "cuda13" if pin and _major(pin) == 13 else "cuda"
        yield f"A GPU needs {' and '.join(lacking)}. {install_advice(extra)}"
    if len(cupys) > 1:
        yield f"{' and '.join(cupys)} overwrite each other. Uninstall them all, then install one."
    if not found.runtime:
        return
    major = _major(found.runtime)
    if pin and not f"{found.runtime}.".startswith(f"{pin}."):
        yield (
            f"CUDA {pin} is pinned, and {found.runtime} is installed. "
            "Run aliquot env prepare, and use that environment."
        )
    for name in cupys:
        if (match := re.search(r"\d+", name)) and int(match[0]) != major:
            yield f"{name} is for another CUDA than {found.runtime}. Replace it with cupy-cuda{major}x."
    if found.cuda_driver and _major(found.cuda_driver) < major:
        fix = f"Update it to {_OLDEST_DRIVER[major]} or newer" if major in _OLDEST_DRIVER else "Update it"
        yield (
            f"The driver runs CUDA up to {found.cuda_driver}, and not {major}. "
            f"{fix}{', or use CUDA 12 (the cuda extra)' * (major > 12)}."
        )
    targets = [architecture_number(name) for name in project.gpus]
    for name in sorted({device.architecture for device in found.devices} | set(project.gpus)):
        number = architecture_number(name)
        if number < _OLDEST_ARCHITECTURE.get(major, 0):
            yield f"CUDA {major} doesn't support {name}." + " Use CUDA 12 (the cuda extra)." * (major > 12)
        elif targets and not any(n <= number and n // 10 == number // 10 for n in targets):
            yield f"No kernel is prebuilt for {name}, so jobs will compile. Add it to `gpus` in [tool.aliquot]."


def _no_device(found: Toolkit) -> str:
    if not found.cuda_driver:
        fix = (
            "That is usual on a login node. On a GPU machine, install NVIDIA's driver; in a container, ask for the GPU."
        )
        return f"There is no CUDA driver, so the CPU is used. {fix}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES={visible[:80]!r} leaves no GPU. Unset it, or ask your scheduler for a GPU."
    return "The driver finds no GPU. Ask your scheduler for one, or run nvidia-smi."
