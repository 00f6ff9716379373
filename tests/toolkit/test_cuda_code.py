"""Kernels through NVIDIA's own compiler, with no GPU. `make test-cuda` installs the cuda extra for these."""

import json
import os
import re
import struct
import subprocess
import sys
from math import prod

import numpy as np
import pytest

from aliquot.kernels.arguments import Packer, fingerprint
from aliquot.kernels.compiler.client import compile_for
from examples.kernels.sais_models import gaussian_path
from tests.helpers import ROOT, aliquot
from tests.kernels.cases import CASES
from tests.toolkit.simulate import translated

ARCHITECTURES = (70, 80, 90)


def assembled(program, architecture):
    binary = compile_for(program, architecture=architecture, threads=prod(program.variant.group))
    declared = re.search(rf"\.entry {re.escape(binary.entry)}\((.*?)\)", binary.ptx, re.DOTALL)[1]
    theirs = [(kind == "f", int(bits) // 8) for kind, bits in re.findall(r"\.param \.([a-z])(\d+) ", declared)]
    ours = Packer(program.stored, 2 * len(program.variant.group)).letters
    assert [(letter in "fd", struct.calcsize(letter)) for letter in ours] == theirs
    assert (binary.image[:4], "malloc" in binary.ptx) == (b"\x7fELF", False)
    return binary


@pytest.mark.parametrize("name", CASES)
def test_numbas_simulator_gives_the_right_answer(name):
    command = [sys.executable, "-W", "ignore", "-m", "tests.toolkit.simulate", name]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("name", CASES)
def test_each_case_assembles_with_the_parameters_that_a_launch_packs(name):
    program = translated(CASES[name]())
    ptx = assembled(program, 70).ptx
    if name in ("saxpy", "stencil", "reduction", "tiled_product"):
        assert (".f32" in ptx, ".f64" in ptx) == (True, False)


def test_an_arrays_address_and_a_scalar_are_where_the_ptx_reads_them():
    case, leaves = CASES["saxpy"](), []
    program, (y, a, x) = translated(case), case.arguments
    fingerprint(case.arguments, leaves)
    packer, ptx = Packer(program.stored, 2), assembled(program, 80).ptx
    packed = packer.pack(leaves, (300, 0))
    loads = {
        register: int(number) for register, number in re.findall(r"ld\.param\.\w+\s+(%\w+), \[\S+_param_(\d+)\]", ptx)
    }
    values = {
        register: struct.unpack_from(packer.letters[n], packed, packer.offsets[n])[0] for register, n in loads.items()
    }
    assert {values[register] for register in re.findall(r"cvta\.to\.global\.u64\s+%\w+, (%\w+)", ptx)} == {
        y.ctypes.data,
        x.ctypes.data,
    }
    assert set(values.values()) == {y.ctypes.data, x.ctypes.data, a, 300, 0}


def test_a_float32_model_keeps_only_its_weights_in_float64():
    model = gaussian_path(4, np.float32)
    ptx = assembled(model.anneal.translate(*model.anneal.declared(), "cuda"), 90).ptx
    assert "fma.rn.f32" in ptx
    assert not re.search(r"(fma|sqrt|div)\.rn\.f64", ptx)


@pytest.fixture(scope="module")
def prebuilt(tmp_path_factory):
    folder, examples = tmp_path_factory.mktemp("prebuilt"), sorted(ROOT.glob("examples/kernels/*.py"))
    gpus = ",".join(f"sm_{number}" for number in ARCHITECTURES)
    rows = json.loads(
        aliquot("kernels", "build", *examples, "--gpu", gpus, "--out", folder, "--json", timeout=600).stdout
    )["kernels"]
    return folder, rows


def test_every_example_kernel_becomes_a_cubin_for_each_architecture(prebuilt):
    folder, rows = prebuilt
    assert {row["kernel"] for row in rows} >= {
        "saxpy",
        "smooth",
        "add_up",
        "tiled_product",
        "throw_darts",
        "sais_anneal",
    }
    for number in ARCHITECTURES:
        files = list(folder.glob(f"*/sm_{number}.cuda12"))
        assert len(files) == len(rows) / 4 == 10
        assert {path.read_bytes().partition(b"\n")[2][:4] for path in files} == {b"\x7fELF"}


LAUNCH = """
import sys, numpy as np
from aliquot.kernels import KernelError, synchronize, zeros
from examples.kernels.basics import saxpy
started = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
for gpu in range(4):
    x = zeros(1000, np.float32, f"cuda:{gpu}")
    saxpy.launch(x, 2.0, x, ndrange=1000)
    print(len(started))
synchronize()
for other in (np.zeros(1000, np.float32), zeros(1000, np.float32, "cuda:0")):
    try:
        saxpy.launch(x, 2.0, other, ndrange=1000)
    except KernelError as error:
        print(error)
"""


def test_the_driver_loads_prebuilt_cubins_and_a_gpu_with_none_compiles(prebuilt):
    devices, env = "1xV100-32GB,1xA10,1xH100-80GB,1xT4", os.environ | {"ALIQUOT_KERNEL_PATH": str(prebuilt[0])}
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # or the fastest would come first
    result = aliquot(
        "sim", "--devices", devices.replace("T4", "A100-80GB"), "--", sys.executable, "-c", LAUNCH, cwd=ROOT, env=env
    )
    *started, mixed, apart = result.stdout.splitlines()
    assert (started, result.stderr) == (["0"] * 4, "")
    assert ("some are not" in mixed, "different GPUs" in apart) == (True, True)
    for path in prebuilt[0].glob("saxpy*/sm_70*"):
        path.rename(path.with_suffix(".cuda99"))
    result = aliquot("sim", "--devices", devices, "--", sys.executable, "-c", LAUNCH, cwd=ROOT, env=env)
    assert result.stdout.split()[:4] == ["1"] * 4
    assert (
        result.stderr
        == "aliquot: saxpy(float32[:], float64, float32[:]) has no prebuilt code for sm_70, so it is compiled now.\n"
    )


CUPY = """
from aliquot.kernels.backends import import_cupy
cupy = import_cupy()
from cupy.cuda import compiler
from cupy_backends.cuda.libs import cublas, curand, nvrtc
source = '#include <cupy/carray.cuh>\\n#include <cuda_fp16.h>\\nextern "C" __global__ void f(float *x) { x[0] = 1; }'
from cupy._core import core
source += '\\n' + open('benchmarks/kernels.c').read()
options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(("--std=c++17", "-default-device", "-arch=sm_70")))
image, _ = compiler._NVRTCProgram(source, method="cubin").compile(options)
from cuda import pathfinder
names = "cublas", "curand", "nvrtc", "nvvm", "nvJitLink"
print(image[:4], *(pathfinder.load_nvidia_dynamic_lib(name).abs_path for name in names))
"""


def test_the_extra_has_all_that_cupy_needs_with_no_network_and_no_home():
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", CUPY]
    result = subprocess.run(
        command, cwd=ROOT, env={"HOME": "/proc/none", "PATH": "/usr/bin:/bin"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    magic, *libraries = result.stdout.split()
    assert (magic, [path.startswith(sys.prefix) for path in libraries]) == (r"b'\x7fELF'", [True] * 5)
    found = json.loads(aliquot("info", "--json").stdout)
    assert (found["runtime"][:3], len(found["libraries"]) >= 8) == ("12.", True)
