"""How CUDA_VISIBLE_DEVICES names a job's GPUs. A UUID can't be mistaken, but some programs read only indices."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from aliquot.drivers.base import Launch
from aliquot.model.grant import Slice
from aliquot.support.errors import AliquotError
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

_BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
_VLLM_COMMANDS = frozenset({"serve", "bench", "run-batch"})
_IMPORTS_VLLM = re.compile(rb"^[ \t]*(from|import)[ \t]+vllm\b", re.MULTILINE)
_MOST_SCRIPT_BYTES = 2**20
_CUDA_TIMEOUT_S = 120

# CUDA reads its variables once, so each question takes a new process.
_LIST_GPUS = """
from aliquot.drivers.nvidia import cuda
from aliquot.drivers import errors
cuda.driver_version()
try:
    print(*(device.uuid for device in cuda.devices()))
except errors.DriverError:
    pass
"""


class _NoCudaError(Exception):
    pass


def gpu_variables(gpus: Sequence[Slice], gpu_count: int, launch: Launch) -> dict[str, str]:
    """Return the variables that show a job these GPUs, of the machine's `gpu_count`, and no others."""
    wants_indices = launch.visible_as == "index" or (launch.visible_as == "auto" and is_vllm(launch.command))
    if not gpus or not wants_indices:
        return {GPU_VARIABLE: ",".join(gpu.id for gpu in gpus)}
    nvml_indices = [gpu.index for gpu in gpus]
    try:
        indices = _cuda_indices(gpus, gpu_count)
    except _NoCudaError:
        launch.say("CUDA did not answer, so the job gets NVML's indices for its GPUs, unchecked.")
        indices = nvml_indices
    if indices != nvml_indices:
        launch.say(
            f"the job's GPUs are {_joined(indices)} to CUDA and {_joined(nvml_indices)} to NVML. "
            "It gets CUDA's indices, so a program that gives them to NVML, as vLLM does, reads about other GPUs."
        )
    return {GPU_VARIABLE: _joined(indices), **_BY_BUS}


def is_vllm(command: Sequence[str]) -> bool:
    """Return whether the command starts vLLM, even behind a wrapper such as env, uv run or sh -c."""
    words = " ".join(command).split()
    for word, following in pairwise(words):
        if os.path.basename(word) == "vllm" and following in _VLLM_COMMANDS:
            return True
        if word == "-m" and following.partition(".")[0] == "vllm":
            return True
    if os.path.basename(command[0]) == "vllm":
        return True
    scripts = [word for word in words if word.endswith(".py")]
    return bool(scripts) and _imports_vllm(Path(scripts[0]))


def _imports_vllm(script: Path) -> bool:
    try:
        if not script.is_file():  # Reading a pipe would take the job's input.
            return False
        with script.open("rb") as file:
            return _IMPORTS_VLLM.search(file.read(_MOST_SCRIPT_BYTES)) is not None
    except OSError:
        return False


def _joined(indices: Sequence[int]) -> str:
    return ",".join(map(str, indices))


def _cuda_indices(gpus: Sequence[Slice], gpu_count: int) -> list[int]:
    """In bus order CUDA's usually are NVML's, but it may skip a GPU that NVML lists. Only CUDA can say."""
    indices = [gpu.index for gpu in gpus]
    if _seen_by_cuda(indices) == [gpu.id for gpu in gpus]:
        return indices
    # One at a time, since a GPU in MIG mode can hide the others in a list.
    by_uuid = {}
    for index in range(gpu_count):
        for uuid in _seen_by_cuda([index]):
            by_uuid[uuid] = index
    for gpu in gpus:
        if gpu.id not in by_uuid:
            raise AliquotError(f"CUDA has no index for GPU {gpu.index} ({gpu.id}). Use --visible-as uuid.")
    return [by_uuid[gpu.id] for gpu in gpus]


def _seen_by_cuda(indices: Sequence[int]) -> list[str]:
    """Return the UUIDs of the GPUs that CUDA takes these indices to mean."""
    environment = {**os.environ, GPU_VARIABLE: _joined(indices), **_BY_BUS}
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-c", _LIST_GPUS],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_CUDA_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        raise _NoCudaError from None
    return answer.stdout.split()
