"""The kernel of every release's kernel cache. Its code is part of its name there, so leave it as it is."""

import numpy as np

from aliquot.kernels import global_index, kernel


@kernel(signatures="float32[:], float")
def scale(values, factor):
    values[global_index()] *= factor


if __name__ == "__main__":
    numbers = np.arange(4, dtype=np.float32)
    scale.launch(numbers, 2.5, ndrange=4)
    print(numbers.tolist())
