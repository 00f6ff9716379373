"""Five small kernels, run on a GPU if there is one and otherwise on the CPU."""

import numpy as np

from aliquot.kernels import (
    atomic_add,
    barrier,
    default_backend,
    global_index,
    group_array,
    group_size,
    kernel,
    local_index,
    random_stream,
    to_device,
    to_host,
    zeros,
)

TILE = 16


@kernel(signatures="float32[:], float, float32[:]")
def saxpy(y, a, x):
    i = global_index()
    y[i] += a * x[i]


@kernel(signatures="float32[:, :], float32[:, :]")
def smooth(out, grid):
    """The range is the grid's inside, so that no item has to test for the edge."""
    i, j = global_index()
    around = grid[i, j + 1] + grid[i + 2, j + 1] + grid[i + 1, j] + grid[i + 1, j + 2]
    out[i + 1, j + 1] = 0.5 * grid[i + 1, j + 1] + 0.125 * around


@kernel(signatures="float32[:], float32[:]", group=256)
def add_up(total, x):
    me = local_index()
    sums = group_array(group_size(), x.dtype, fill=0)  # Items past the end leave their zeros.
    sums[me] = x[global_index()]
    half = group_size() // 2
    while half:
        barrier()
        if me < half:
            sums[me] += sums[me + half]
        half //= 2
    if me == 0:
        atomic_add(total, 0, sums[0])


@kernel(signatures="float32[:, :], float32[:, :], float32[:, :]", group=(TILE, TILE), masked=False)
def tiled_product(c, a, b):
    """Not masked, since an item past the edge of c still loads tiles that its neighbours need."""
    i, j = global_index()
    row, column = local_index()
    rows, depth, columns = *a.shape, b.shape[1]
    left, right = group_array((TILE, TILE), a.dtype), group_array((TILE, TILE), b.dtype)
    total = 0.0
    for start in range(0, depth, TILE):
        left[row, column] = a[i, start + column] if i < rows and start + column < depth else 0
        right[row, column] = b[start + row, j] if j < columns and start + row < depth else 0
        barrier()
        for k in range(TILE):
            total += left[row, k] * right[k, column]
        barrier()
    if i < rows and j < columns:
        c[i, j] = total


@kernel(signatures="int64[:], int, int")
def throw_darts(hits, darts, seed):
    rng = random_stream(seed, global_index())
    inside = 0
    for _ in range(darts):
        if rng.uniform() ** 2 + rng.uniform() ** 2 < 1:
            inside += 1
    atomic_add(hits, 0, inside)


if __name__ == "__main__":
    print("backend:", default_backend())
    matrix = np.random.default_rng(0).random((300, 300), np.float32)
    a = to_device(matrix)
    c = zeros((300, 300), np.float32)
    total = zeros(1, np.float32)
    hits = zeros(1, np.int64)
    tiled_product.launch(c, a, a, ndrange=c.shape)
    print("the product is within", np.abs(to_host(c) - matrix @ matrix).max(), "of NumPy's")
    add_up.launch(total, to_device(matrix.ravel()), ndrange=matrix.size)
    print("the sum is", to_host(total)[0], "and NumPy's is", matrix.sum())
    throw_darts.launch(hits, darts=1000, seed=1, ndrange=10_000)
    print("pi is about", 4 * to_host(hits)[0] / 10**7)
