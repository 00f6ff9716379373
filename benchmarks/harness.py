"""Builds the benchmarks' program, and runs it under a limiter."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.model.grant import Slice
from aliquot.sim import Machine
from aliquot.support.native import LIMITER
from examples.burn import PTX
from tests.by_hand import limiter_for
from tests.limiter.building import ascend_flags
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


def on_simulated_npus(count, cann):
    """Starts the benchmark again on simulated chips, since only the simulator has its kernels.

    Returns the chips in the order in which ASCEND_RT_VISIBLE_DEVICES numbers them.
    """
    if "ALIQUOT_SIM_DIR" not in os.environ:
        simulator = [sys.executable, "-m", "aliquot", "sim", "--devices", f"{count}xAscend910B3", "--cann", cann, "--"]
        os.execv(sys.executable, [*simulator, *sys.orig_argv])
    print(f"SIMULATED: Ascend910B3, CANN {cann}\n", flush=True)
    chips = json.loads(subprocess.check_output([sys.executable, "-m", "aliquot", "devices", "--json"]))["devices"]
    dcmi = Dcmi()
    logic_ids = {npu.uuid: npu.logic_id for npu in map(dcmi.npu, dcmi.addresses())}
    return sorted(chips, key=lambda chip: logic_ids[chip["id"]])


def _cuda_driver():
    ctypes.CDLL("libcuda.so.1")
    return next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcuda.so" in line)


class Bench:
    def __init__(self, simulated_count=1, cann=None):
        """With `cann`, a release of Ascend's runtime, its devices are NPUs."""
        self.is_ascend = cann is not None
        self.gpus = on_simulated_npus(simulated_count, cann) if cann else on_some_gpus(simulated_count)
        self.is_simulated = self.is_ascend or "simulated" in self.gpus[0]["model"]
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self._jobs = 0
        self.driver = None if cann else _cuda_driver()
        driver = ascend_flags(Machine.current().libraries) if cann else [self.driver]
        empty, self.program = self.folder / "libempty.so", self.folder / "load"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", empty], input=EMPTY, text=True, check=True)
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "native/include", "-I", ROOT / "tests/limiter"]
        subprocess.run(["cc", *flags, ROOT / "benchmarks/load.c", *driver, empty, "-o", self.program], check=True)

    def job(self, limiter=None, cores=0, policy="hard", gpus=(0,)):
        """The environment of a new job: under no limiter, "aliquot", or a library that takes HAMi-core's variables."""
        ids = [self.gpus[index]["id"] for index in gpus]
        kernels = {"BURN_PTX": PTX.decode(), "MEET_PTX": MEET_PTX.decode()}
        environment = os.environ | kernels | {"CUDA_VISIBLE_DEVICES": ",".join(ids)}
        if self.is_ascend:
            environment["ASCEND_RT_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        self._jobs += 1
        if limiter == "aliquot" or (limiter and limiter.endswith(LIMITER)):
            slices = tuple(self._slice_of(self.gpus[index], cores) for index in gpus)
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

    def _slice_of(self, device, cores):
        mode = "soft" if self.is_ascend else "fraction"
        return Slice(device["id"], device["kind"], device["index"], MEMORY_MIB, cores, mode=mode)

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
