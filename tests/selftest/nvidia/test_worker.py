"""What only hardware would show to be wrong in the worker: its kernels, and its idea of the driver's calls."""

import ctypes
import re
import subprocess

import pytest

from aliquot.selftest.nvidia.recording.samples import SAMPLE
from aliquot.selftest.nvidia.worker import allocation, gpu, names, ptx, timing
from tests.monitor.test_load import from_wheel


@pytest.mark.parametrize("architecture", ["sm_52", "sm_90"])
def test_the_kernels_assemble(architecture, tmp_path):
    reports = {}
    for name in ("BURN", "LARGE_STACK", "LARGE_MODULE"):
        (tmp_path / "kernel.ptx").write_text(getattr(ptx, name))
        command = [from_wheel("nvidia-cuda-nvcc-cu12", "ptxas"), "-v", "-arch", architecture, "kernel.ptx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        reports[name] = result.stderr
    assert f"{ptx.STACK_BYTES} bytes stack frame" in reports["LARGE_STACK"]
    assert f"{ptx.TABLE_MIB * 2**20} bytes gmem" in reports["LARGE_MODULE"]


def test_the_calls_agree_with_nvidias_header():
    header = from_wheel("nvidia-cuda-runtime", "cuda.h").read_text()
    wide = re.compile(
        r"\*|size_t|cuuint64_t|long long|CU(deviceptr|context|function|kernel|stream|event|graph(Exec|Node)?)\b"
        r"|CUmemoryPool|CUmemGenericAllocationHandle"
    )
    for name, ours in gpu.SIGNATURES.items():
        # The header declares some under an older name, which a macro turns into ours.
        older = name.removesuffix("_v2").removesuffix("WithFlags")
        declarations = re.findall(rf"CUDAAPI (?:{name}|{older})\((.*?)\);", header, re.DOTALL)
        theirs = [[8 if wide.search(each) else 4 for each in declared.split(",")] for declared in declarations]
        if name == "cuGetProcAddress":  # The header has only the second version, which adds a parameter.
            theirs = [sizes[:4] for sizes in theirs]
        assert [ctypes.sizeof(kind) for kind in ours] in theirs, name


def test_the_layouts_and_constants_agree_with_nvidias_headers():
    def offset(structure, field):
        return f"offsetof({structure}, {field})"

    node, sample = "CUDA_KERNEL_NODE_PARAMS_v2", "nvmlProcessUtilizationSample_t"
    expected = {
        f"sizeof({node})": names.KERNEL_NODE_PARAMETERS.size,
        offset(node, "gridDimX"): 8,
        offset(node, "blockDimZ"): 28,
        offset(node, "kern"): names.KERNEL_NODE_PARAMETERS.size - 16,
        "sizeof(CUmemAllocationProp)": allocation.ALLOCATION_PROPERTIES.size,
        offset("CUmemAllocationProp", "location.id"): 12,
        f"sizeof({sample})": SAMPLE.size,
        offset(sample, "smUtil"): 16,
        "CU_LIMIT_STACK_SIZE": allocation.STACK_LIMIT,
        "CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING": gpu.SLEEPING,
        "CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP": timing.MAPPED,
    }
    headers = from_wheel("nvidia-cuda-runtime", "cuda.h"), from_wheel("nvidia-nvml-dev", "nvml.h")
    lines = ["#include <stddef.h>", *(f'#include "{header}"' for header in headers)]
    lines += [f'_Static_assert(({theirs}) == {ours}, "{theirs}");' for theirs, ours in expected.items()]
    result = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
