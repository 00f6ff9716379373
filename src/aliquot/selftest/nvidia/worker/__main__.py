"""A CUDA program that does what the selftest asks. Its arguments are the UUIDs that the GPU may have."""

import sys

from aliquot.selftest.nvidia.worker import allocation, footprint, frameworks, load, names, timing
from aliquot.selftest.nvidia.worker.gpu import Gpu, find_device
from aliquot.selftest.slices.serving import Function, serve


def warm_up(gpu: Gpu) -> None:
    footprint.take_step(gpu, "first kernel")


_FUNCTIONS: tuple[Function, ...] = (
    warm_up,
    allocation.fill,
    allocation.free_all,
    allocation.grow_stacks,
    footprint.take_step,
    footprint.memory_info,
    frameworks.fill_framework,
    load.time_launches,
    load.burn,
    load.gaps_in_kernel,
    load.ends_of_kernels,
    names.kernel_names,
    timing.time_calls_when_idle,
    timing.time_calls_in_stream,
    timing.time_calls_with_full_queue,
    timing.time_calls_while_freeing,
    timing.launches_behind_gate,
)

if __name__ == "__main__":
    serve(_FUNCTIONS, lambda: Gpu(find_device(*sys.argv[1:])))
