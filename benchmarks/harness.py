"""Builds the benchmarks' CUDA program, and runs it under a limiter."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from aliquot.model.grant import Slice
from aliquot.support.native import LIMITER
from examples.burn import PTX
from tests.by_hand import limiter_for
from tests.ranks import MEET_PTX

ROOT = Path(__file__).parents[1]
MEMORY_MIB = 8192
EMPTY = (
    "int empty_call(void *f, int a, int b, int c, int d, int e, int g, int h, void *s, void *v, void *x) { return 0; }"
)


def on_some_gpus(simulated_count=1):
    """Starts the benchmark again on simulated GPUs if the machine has none. Returns the GPUs."""
    listing = json.loads(subprocess.check_output([sys.executable, "-m", "aliquot", "devices", "--json"]))
    gpus = [device for device in listing["devices"] if device["kind"] == "nvidia"]
    if not gpus:
        simulator = [sys.executable, "-m", "aliquot", "sim", "--devices", f"{simulated_count}xA100-80GB", "--"]
        os.execv(sys.executable, [*simulator, *sys.orig_argv])
    model = gpus[0]["model"]
    print(f"{'SIMULATED' if 'simulated' in model else 'HARDWARE'}: {model}\n", flush=True)
    return gpus


class Bench:
    def __init__(self, simulated_count=1):
        self.gpus = on_some_gpus(simulated_count)
        self.is_simulated = "simulated" in self.gpus[0]["model"]
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self._jobs = 0
        ctypes.CDLL("libcuda.so.1")
        self.driver = next(
            line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcuda.so" in line
        )
        empty, self.program = self.folder / "libempty.so", self.folder / "load"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", empty], input=EMPTY, text=True, check=True)
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "native/include"]
        subprocess.run(["cc", *flags, ROOT / "benchmarks/load.c", self.driver, empty, "-o", self.program], check=True)

    def job(self, limiter=None, cores=0, policy="hard", gpus=(0,)):
        """The environment of a new job: under no limiter, "aliquot", or a library that takes HAMi-core's variables."""
        ids = [self.gpus[index]["id"] for index in gpus]
        kernels = {"BURN_PTX": PTX.decode(), "MEET_PTX": MEET_PTX.decode()}
        environment = os.environ | kernels | {"CUDA_VISIBLE_DEVICES": ",".join(ids)}
        self._jobs += 1
        if limiter == "aliquot" or (limiter and limiter.endswith(LIMITER)):
            slices = tuple(Slice(id, "nvidia", index, MEMORY_MIB, cores) for index, id in zip(gpus, ids, strict=True))
            preload = limiter_for(self.folder, self._jobs, slices, policy)
            if limiter != "aliquot":
                preload.unlink()
                preload.symlink_to(Path(limiter).absolute())
            environment["LD_PRELOAD"] = str(preload)
        elif limiter:
            environment |= {
                "LD_PRELOAD": str(Path(limiter).absolute()),
                "CUDA_REDIRECT": str(Path(limiter).absolute()),
                "CUDA_DEVICE_MEMORY_LIMIT": f"{MEMORY_MIB}m",
                "CUDA_DEVICE_SM_LIMIT": str(cores),
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": str(self.folder / f"{self._jobs}.cache"),
                "GPU_CORE_UTILIZATION_POLICY": "force",
                "LIBCUDA_LOG_LEVEL": "0",
            }
        return environment

    def check_in_force(self, limiter):
        """A library that fails to load costs nothing, and would win every comparison."""
        if self.result(self.start(self.job(limiter), "total")) != MEMORY_MIB:
            sys.exit(f"{limiter} is not limiting memory, so it can't be measured.")

    def start(self, job, *arguments):
        return subprocess.Popen([self.program, *map(str, arguments)], env=job, stdout=subprocess.PIPE, text=True)

    @staticmethod
    def result(process):
        output = process.communicate()[0]
        if process.returncode:
            sys.exit(f"{process.args} failed with status {process.returncode}")
        return float(output or 0)
