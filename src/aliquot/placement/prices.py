"""What the free part of a device is worth to a mix of slices.

Packing the mix into the fewest devices is the cutting-stock problem. The dual of its linear program gives each size of
slice a price, in devices: the highest prices at which no way of filling one device comes to more than 1. A remainder
is worth the dearest set of slices that fits in it, so an idle device is worth 1, and a scrap that nothing fits is
worth 0.

There are too many ways of filling a device to list. So the program starts with none, and each round adds those that
the prices so far overvalue. A knapsack finds them, on a grid of all the remainders that a device can have.
"""

import math

import highspy
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_MOST_CELLS = 20_000
_STEPS_TO_TRY = (1000, 500, 200, 100, 50, 40, 20, 10, 5, 3)  # along each dimension of a grid, the finest first
_MOST_SIZES = 48  # the commonest are priced
_MOST_ROUNDS = 100
_SLACK = 1e-6  # how far over 1 the solver may leave a filling
_ROUNDING_ERROR = 1e-9


class Grid:
    """Divides a device's capacity into cells, so that an array can hold a figure for every remainder.

    It has only the dimensions that can run out first. It is exact if the sizes are multiples of a large enough unit.
    """

    def __init__(self, capacity: Ints, sizes: Ints) -> None:
        """`sizes` has a row for each size of slice, and a column for each of the dimensions of `capacity`."""
        self._dimensions = _binding_dimensions(capacity, sizes)
        capacity = capacity[self._dimensions]
        common_unit = np.gcd.reduce(sizes[:, self._dimensions])
        for steps in _STEPS_TO_TRY:
            self._cell_size = np.maximum(common_unit, capacity / steps)
            last_cell = capacity / self._cell_size + _ROUNDING_ERROR
            self.shape = tuple(int(index) + 1 for index in last_cell)
            if math.prod(self.shape) <= _MOST_CELLS:
                break

    def cells(self, amounts: Ints) -> Ints:
        """Return each row of amounts in cells, rounded down so that slices which exactly fill a remainder still do."""
        on_grid = np.maximum(amounts[:, self._dimensions], 0)
        cells: Ints = (on_grid / self._cell_size + _ROUNDING_ERROR).astype(np.int64)
        return cells


def as_index(cells: Ints) -> tuple[Ints, ...]:
    """Return the index that picks one entry of a grid's array for each row of cells."""
    return tuple(cells.T)


def _binding_dimensions(capacity: Ints, sizes: Ints) -> list[int]:
    """Return the dimensions that matter. One doesn't if every size takes at least as large a share of another."""
    shares = sizes / np.maximum(capacity, 1)
    most_taken_first = np.argsort(-shares.sum(axis=0), kind="stable")
    binding: list[int] = []
    for dimension in most_taken_first:
        is_covered = any((shares[:, dimension] <= shares[:, other]).all() for other in binding)
        if not is_covered:
            binding.append(int(dimension))
    return binding


def worth(grid: Grid, sizes: Ints, counts: Floats) -> Floats:
    """Return the worth of every remainder on the grid, to a mix that has `counts` slices of each of the `sizes`."""
    sizes, counts = _commonest_in_cells(grid, sizes, counts)
    size_count = len(sizes)
    every_size = np.arange(size_count, dtype=np.int32)

    # There is a variable for each size's price, from 0 to 1. HiGHS minimizes, so the mix's mean price is negated.
    program = highspy.Highs()  # type: ignore[no-untyped-call]
    program.setOptionValue("output_flag", False)
    program.setOptionValue("threads", 1)
    program.addVars(size_count, np.zeros(size_count), np.ones(size_count))
    program.changeColsCost(size_count, every_size, -counts / counts.sum())
    for _ in range(_MOST_ROUNDS):
        program.run()
        prices = np.array(program.getSolution().col_value)
        worths = _knapsack(grid.shape, sizes, prices)
        idle_worth = worths.flat[-1]
        if idle_worth < 1 + _SLACK:
            break
        for filling in _overvalued_fillings(worths, sizes, prices):
            # The prices of this filling's slices may add up to at most 1.
            program.addRow(-highspy.kHighsInf, 1, size_count, every_size, filling)
    # If the rounds ran out, an idle device is still overvalued.
    scaled: Floats = worths / max(1, idle_worth)
    return scaled


def _commonest_in_cells(grid: Grid, sizes: Ints, counts: Floats) -> tuple[Ints, Floats]:
    """Return the commonest sizes in cells, and their counts. Sizes that come to the same cells are merged."""
    cells = grid.cells(sizes)
    # Any number of a size that rounds down to nothing would fit, so it takes one cell.
    is_nothing = ~cells.any(axis=1)
    cells[is_nothing, 0] = 1
    distinct, merged_into = np.unique(cells, axis=0, return_inverse=True)
    totals = np.bincount(merged_into.ravel(), weights=counts).astype(np.float64)
    commonest = np.argsort(-totals, kind="stable")[:_MOST_SIZES]
    return distinct[commonest], totals[commonest]


def _knapsack(shape: tuple[int, ...], sizes: Ints, prices: Floats) -> Floats:
    """Return, for every remainder, the price of the dearest slices that fit in it, with any number of each size."""
    worths = np.zeros(shape)
    for size, price in sorted(zip(sizes.tolist(), prices.tolist(), strict=True)):
        # Smaller sizes come first, and where they are worth as much in the same room, this one adds nothing.
        if worths[tuple(size)] > price - 1e-12:
            continue
        # Any number of slices is a sum of bundles of one, two, four and so on, so each bundle is tried once.
        while all(cells < length for cells, length in zip(size, shape, strict=True)):
            # Two views, shifted by the bundle: the remainders that it fits in, and what it leaves of each.
            large_enough = worths[tuple(slice(cells, None) for cells in size)]
            left_over = worths[tuple(slice(length - cells) for cells, length in zip(size, shape, strict=True))]
            np.maximum(large_enough, left_over + price, out=large_enough)
            size = [2 * cells for cells in size]
            price = 2 * price
    return worths


def _overvalued_fillings(worths: Floats, sizes: Ints, prices: Floats) -> Floats:
    """Return ways of filling a device that are priced at more than 1. Each row says how many of each size it has.

    One filling starts from a slice of each size, and they are all completed together, by retracing the knapsack.
    """
    capacity = np.array(worths.shape) - 1
    fillings = np.eye(len(sizes))
    free = capacity - sizes
    is_overvalued = worths[as_index(free)] + prices > 1 + _SLACK
    fillings = fillings[is_overvalued]
    free = free[is_overvalued]
    while True:
        unfinished = np.flatnonzero(worths[as_index(free)] > _ROUNDING_ERROR)
        if len(unfinished) == 0:
            return np.unique(fillings, axis=0)
        # What one more slice would leave, by filling, then by that slice's size, and then by dimension.
        left_over = free[unfinished, None] - sizes
        can_add = (left_over >= 0).all(axis=2) & (prices > 0)
        index = tuple(np.maximum(left_over, 0).transpose(2, 0, 1))
        best_size = np.where(can_add, worths[index] + prices, -1).argmax(axis=1)
        fillings[unfinished, best_size] += 1
        free[unfinished] -= sizes[best_size]
