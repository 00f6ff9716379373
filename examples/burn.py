"""A CUDA program that needs only the driver: it holds some memory and keeps the GPU busy.

aliquot run --memory 4Gi --cores 30 -- python examples/burn.py --mib 2000 --seconds 5
"""

import argparse
import ctypes
import sys
import time

# Loops as many times as its parameter says. The simulator charges a nanosecond for each.
PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry burn(.param .u64 count) {
    .reg .u64 left;
    .reg .u32 ticks;
    .reg .pred more;
    ld.param.u64 left, [count];
again:
    mov.u32 ticks, %clock;
    sub.u64 left, left, 1;
    setp.gt.s64 more, left, 0;
    @more bra again;
    ret;
}
"""
OUT_OF_MEMORY = 2


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        module = ctypes.c_void_p()
        self.kernel = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", ctypes.byref(module), PTX)
        self.call("cuModuleGetFunction", ctypes.byref(self.kernel), module, b"burn")

    def call(self, name, *arguments):
        status = getattr(self.driver, name)(*arguments)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"{name}: CUDA error {status}")
        if status:
            raise OSError(f"{name}: CUDA error {status}")

    def allocate(self, mib):
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(mib * 2**20))

    def burn(self, count):
        grid = block = (1, 1, 1)
        shared_bytes = 0
        stream = extra = None
        parameters = ctypes.byref(ctypes.pointer(ctypes.c_uint64(count)))
        self.call("cuLaunchKernel", self.kernel, *grid, *block, shared_bytes, stream, parameters, extra)

    def burn_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for _ in range(20):
                self.burn(500_000)
            self.call("cuCtxSynchronize")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1000, help="how much memory to take, 256 MiB at a time")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    gpu = Gpu()
    held = 0
    try:
        while held < options.mib:
            step = min(256, options.mib - held)
            gpu.allocate(step)
            held += step
    except MemoryError:
        print(f"out of memory after {held} of {options.mib} MiB", flush=True)
    gpu.burn_for(options.seconds)
    if held < options.mib:
        sys.exit(1)


if __name__ == "__main__":
    main()
