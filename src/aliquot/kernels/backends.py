"""Chooses between the CPU and a GPU, for programs that leave it to us."""

import atexit
import os
import re
import shutil
import tempfile
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from aliquot.kernels import gpus
from aliquot.kernels.errors import KernelError, notice


def parse_backend(name: str) -> int | None:
    """Return the GPU's ordinal, or None for the CPU."""
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,3}))?", name)
    if not match:
        raise KernelError(f"{name[:40]!r} is no backend. Write cpu, cuda or cuda:N.")
    return None if name == "cpu" else int(match[1] or 0)


def default_backend() -> str:
    """ALIQUOT_BACKEND, or else "cuda" where there is a GPU and "cpu" otherwise."""
    if asked := os.environ.get("ALIQUOT_BACKEND"):
        parse_backend(asked)
        return asked
    devices = gpus.visible()
    if not devices:
        return "cpu"
    if gpus.is_simulated(devices[0]):
        notice(f"{devices[0].name} executes nothing, so the CPU is used.")
        return "cpu"
    return "cuda"


def arrays(backend: str | None = None) -> ModuleType:
    """CuPy where there is a GPU, and NumPy otherwise. Kernels take the arrays of both."""
    ordinal = parse_backend(backend or default_backend())
    if ordinal is None:
        return np
    if not find_spec("cupy"):
        problem = "CuPy is not installed: it comes with Aliquot's cuda extra"
        if backend or os.environ.get("ALIQUOT_BACKEND"):
            raise KernelError(f"{problem}.")
        notice(f"NumPy is used, though there is a GPU. {problem}.")
        return np
    device = gpus.context(ordinal).device
    if gpus.is_simulated(device):
        raise KernelError(f"{device.name} executes nothing, so its arrays would hold no results.")
    cupy = import_cupy()
    cupy.cuda.Device(ordinal).use()
    return cupy


def import_cupy() -> ModuleType:
    """CuPy compiles as it runs, and fails if it can't write its cache, as in a job with no home."""
    folder = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = tempfile.mkdtemp(prefix="aliquot-cupy-")
        os.environ["CUPY_CACHE_DIR"] = folder
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return import_module("cupy")
