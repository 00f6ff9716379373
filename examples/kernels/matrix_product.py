"""Times a 5000 x 5000 product on the CPU, and on a GPU if there is one. The first call pays for setting up."""

import sys
import time

from aliquot.kernels import arrays, synchronize


def time_product(xp, size):
    x = xp.random.default_rng(0).random((size, size), dtype=xp.float32)
    for call in ("first", "second"):
        synchronize(x)
        began = time.perf_counter()
        synchronize(x @ x)  # A GPU's product has only been queued when @ returns.
        seconds = time.perf_counter() - began
        print(f"  {call:6} call {seconds:8.4f} s {2 * size**3 / seconds / 1e9:8.0f} GFLOP/s")


def main(size=5000):
    print(f"CPU, {size} x {size} float32")
    time_product(arrays("cpu"), size)
    xp = arrays()
    if xp is arrays("cpu"):
        print("GPU: none that can compute")
    else:
        print(f"GPU, {size} x {size} float32")
        time_product(xp, size)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
