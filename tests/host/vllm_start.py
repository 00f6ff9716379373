"""The questions that vLLM puts to the drivers as it starts, in its order and with its checks."""

import os

import pynvml

from tests.cuda import MIB, allocate, burner, captured, cu, new_stream, ok, pause, start, tell
from tests.limiter.driver_memory import module

UTILISATION = 0.9  # its default share of the device
WEIGHTS_MIB, ACTIVATIONS_MIB, KERNELS_MIB = 3000, 500, 100


def ask_nvml(question):
    """vLLM starts and stops NVML around each question, and takes CUDA's variable for NVML's indices."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    pynvml.nvmlInit()
    try:
        return question(pynvml.nvmlDeviceGetHandleByIndex(int(visible.split(",")[0])))
    finally:
        pynvml.nvmlShutdown()


def engine(nvml_total_bytes):
    start()
    ask_nvml(pynvml.nvmlDeviceGetName)
    free_at_first, total = ok(cu.cuMemGetInfo())
    wanted = total * UTILISATION
    assert free_at_first >= wanted
    allocate(WEIGHTS_MIB)
    tell("profiling"), pause()

    module(KERNELS_MIB)
    ok(cu.cuMemFree(allocate(ACTIVATIONS_MIB)))
    free_after_profiling, _ = ok(cu.cuMemGetInfo())
    assert free_at_first > free_after_profiling
    measured_mib = (free_at_first - free_after_profiling) // MIB
    allocate(int(wanted) // MIB - measured_mib - ACTIVATIONS_MIB)  # the KV cache

    allocate(ACTIVATIONS_MIB)
    burn, stream = burner(), new_stream()
    ok(cu.cuGraphLaunch(captured(stream, lambda: burn(1000, stream)), stream))
    ok(cu.cuStreamSynchronize(stream))
    tell({"nvml_mib": nvml_total_bytes // MIB, "cuda_mib": total // MIB, "measured_mib": measured_mib})


def main():
    ask_nvml(pynvml.nvmlDeviceGetCudaComputeCapability)
    nvml_total_bytes = ask_nvml(pynvml.nvmlDeviceGetMemoryInfo).total
    # The engine is forked from a process that has used NVML, and not CUDA.
    if os.fork() == 0:
        engine(nvml_total_bytes)
    else:
        raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))


EXPECTED = {"nvml_mib": 8192, "cuda_mib": 8192, "measured_mib": WEIGHTS_MIB + KERNELS_MIB}

if __name__ == "__main__":
    main()
