"""This machine's CPUs: how many we may use, and what code they can run."""

import hashlib
import os
import platform
from functools import cache
from typing import NamedTuple

from aliquot.drivers.cpu_limits import usable_cpus
from aliquot.kernels.errors import KernelError
from aliquot.support.errors import InputError, suggestion

# Each level has these features, and those of the levels before it.
_LEVELS = {
    "x86_64": {
        "x86-64": "sse2",
        "x86-64-v2": "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2",
        "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
        "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
    },
    "aarch64": {"armv8-a": "neon"},
}.get(platform.machine(), {})
_BASELINE = next(iter(_LEVELS), "native")
PORTABLE = "x86-64-v3" if "x86-64-v3" in _LEVELS else _BASELINE  # any server since about 2015
MOST_THREADS = 4096


class CpuTarget(NamedTuple):
    target: str
    cpu: str  # as LLVM names it
    features: str = ""


@cache
def native() -> CpuTarget:
    import llvmlite.binding as llvm

    name = llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    return CpuTarget(f"{name}-{hashlib.sha256(features.encode()).hexdigest()[:8]}", name, features)


def level(name: str) -> CpuTarget:
    if name == "native":
        return native()
    if name not in _LEVELS:
        hint = f"{suggestion(name, _LEVELS)} On this machine they are {', '.join([*_LEVELS, 'native'])}."
        raise InputError(f"{name!r} is no CPU level.{hint}")
    return CpuTarget(name, name if name.startswith("x86") else "generic")


@cache
def runnable() -> list[str]:
    """Return the targets that this CPU can run, the best first. Any other would hit an illegal instruction."""
    have = set(native().features.split(","))
    levels = []
    for name, features in _LEVELS.items():
        if not all(f"+{feature}" in have for feature in features.split()):
            break
        levels.append(name)
    return [native().target, *reversed(levels)]


@cache
def thread_count() -> int:
    """ALIQUOT_THREADS, or else the fewest that the affinity mask, the cgroup, Slurm and OMP_NUM_THREADS allow."""
    if asked := os.environ.get("ALIQUOT_THREADS"):
        if not asked.isdecimal() or not 0 < int(asked) <= MOST_THREADS:
            raise KernelError(f"ALIQUOT_THREADS is {asked[:40]!r}. Give a number from 1 to {MOST_THREADS}.")
        return int(asked)
    openmp = os.environ.get("OMP_NUM_THREADS", "")
    if openmp.isdecimal() and int(openmp) > 0:
        return min(usable_cpus(), int(openmp))
    return usable_cpus()
