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
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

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
# By CUDA's major version.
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
    """Return the version of one of NVIDIA's wheels, preferring the one for that major version of CUDA."""
    suffixes = ("", "-cu12") if major > 12 else ("-cu12", "")
    for suffix in suffixes:
        for name in names:
            with suppress(metadata.PackageNotFoundError):
                return metadata.version(f"nvidia-{name}{suffix}")
    return None


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _dotted(version: int) -> str:
    """Return a version of CUDA as people write it: 12.6 for 12060."""
    major, rest = divmod(version, 1000)
    return f"{major}.{rest // 10}"


def survey(project: Project) -> Toolkit:
    found = Toolkit(pinned_cuda=project.cuda, packages=_installed(*_PACKAGES))
    major = _major(found.packages.get("cuda-bindings") or project.cuda or "12")
    found.runtime = _wheel(("cuda-runtime",), major)
    for label, names in _LIBRARIES.items():
        if version := _wheel(names, major):
            found.libraries[label] = version
    found.toolchain["Python"] = platform.python_version()
    with suppress(ImportError, OSError):
        from llvmlite.binding import llvm_version_info

        found.toolchain["LLVM"] = ".".join(map(str, llvm_version_info))
    with suppress(DriverError):
        driver_version, nvml_version = Nvml().versions()
        found.nvidia_driver = driver_version
        found.libraries["NVML"] = nvml_version
    try:
        found.cuda_driver = _dotted(cuda.driver_version())
        found.devices = [_describe(device, found.advice) for device in cuda.devices()]
    except DriverAbsentError:
        pass
    except DriverError as error:
        found.advice.append(f"CUDA doesn't start ({error}). Run nvidia-smi. After a driver's update, reboot.")
    found.advice += advise(found, project)
    return found


def _describe(device: cuda.Device, advice: list[str]) -> GpuInfo:
    free_bytes = None
    total_bytes = None
    try:
        with closing(cuda.Context(device)) as context:
            free_bytes, total_bytes = context.memory_bytes()
    except DriverError as error:
        advice.append(f"GPU {device.ordinal} can't be opened ({error}). It may be full, or another job's alone.")
    return GpuInfo(device.ordinal, device.name, f"sm_{device.architecture}", free_bytes, total_bytes)


def advise(found: Toolkit, project: Project) -> Iterator[str]:
    if "numba" not in found.packages:
        yield f"Kernels can't be compiled, since numba is missing. {install_advice('kernels')}"
    if not found.devices:
        yield _no_device(found)
    yield from _advise_on_packages(found, project)
    if found.runtime:
        yield from _advise_on_versions(found, found.runtime, project)
        yield from _advise_on_architectures(found, _major(found.runtime), project)


def _cupy_packages(found: Toolkit) -> list[str]:
    return [name for name in found.packages if name.startswith("cupy")]


def _advise_on_packages(found: Toolkit, project: Project) -> Iterator[str]:
    cupy_packages = _cupy_packages(found)
    lacking = []
    if not cupy_packages:
        lacking.append("CuPy")
    if "numba-cuda" not in found.packages:
        lacking.append("numba-cuda")
    wants_a_gpu = found.devices or project.gpus or project.cuda
    if lacking and wants_a_gpu:
        extra = "cuda13" if project.cuda and _major(project.cuda) == 13 else "cuda"
        yield f"A GPU needs {' and '.join(lacking)}. {install_advice(extra)}"
    if len(cupy_packages) > 1:
        yield f"{' and '.join(cupy_packages)} overwrite each other. Uninstall them all, then install one."


def _advise_on_versions(found: Toolkit, runtime: str, project: Project) -> Iterator[str]:
    major = _major(runtime)
    # With the dots, so that 12.1 is not taken for the start of 12.10.
    if project.cuda and not f"{runtime}.".startswith(f"{project.cuda}."):
        yield (
            f"CUDA {project.cuda} is pinned, and {runtime} is installed. "
            "Run aliquot env prepare, and use that environment."
        )
    for name in _cupy_packages(found):
        its_major = re.search(r"\d+", name)
        if its_major and int(its_major[0]) != major:
            yield f"{name} is for another CUDA than {runtime}. Replace it with cupy-cuda{major}x."
    if found.cuda_driver and _major(found.cuda_driver) < major:
        fix = "Update it"
        if major in _OLDEST_DRIVER:
            fix += f" to {_OLDEST_DRIVER[major]} or newer"
        if major > 12:
            fix += ", or use CUDA 12 (the cuda extra)"
        yield f"The driver runs CUDA up to {found.cuda_driver}, and not {major}. {fix}."


def _advise_on_architectures(found: Toolkit, major: int, project: Project) -> Iterator[str]:
    prebuilt = [architecture_number(name) for name in project.gpus]
    names = {device.architecture for device in found.devices} | set(project.gpus)
    for name in sorted(names):
        number = architecture_number(name)
        if number < _OLDEST_ARCHITECTURE.get(major, 0):
            advice = f"CUDA {major} doesn't support {name}."
            if major > 12:
                advice += " Use CUDA 12 (the cuda extra)."
            yield advice
        elif prebuilt and not any(_runs_on(built_for, number) for built_for in prebuilt):
            yield f"No kernel is prebuilt for {name}, so jobs will compile. Add it to `gpus` in [tool.aliquot]."


def _runs_on(built_for: int, architecture: int) -> bool:
    """A cubin runs on its own architecture, and on later ones of the same major version."""
    return built_for <= architecture and built_for // 10 == architecture // 10


def _no_device(found: Toolkit) -> str:
    if not found.cuda_driver:
        fix = (
            "That is usual on a login node. On a GPU machine, install NVIDIA's driver; in a container, ask for the GPU."
        )
        return f"There is no CUDA driver, so the CPU is used. {fix}"
    visible = os.environ.get(GPU_VARIABLE)
    if visible is not None:
        return f"{GPU_VARIABLE}={visible[:80]!r} leaves no GPU. Unset it, or ask your scheduler for a GPU."
    return "The driver finds no GPU. Ask your scheduler for one, or run nvidia-smi."
