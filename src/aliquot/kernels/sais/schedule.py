"""The next round's temperatures, spaced evenly along the last round's barrier."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def refine(betas: Floats, lengths: Floats, count: int) -> Floats:
    """Return `count` temperatures from 0 to 1. `lengths` has the barrier between each two of `betas`."""
    if lengths.min() <= 1e-12 * lengths.sum():  # Knots would coincide.
        lengths = lengths + max(1e-6, 1e-9 * lengths.sum())
    knots = np.concatenate([[0], np.cumsum(lengths)])
    refined = monotone_cubic(knots / knots[-1], betas, np.linspace(0, 1, count))
    refined[[0, -1]] = 0, 1
    return np.maximum.accumulate(refined.clip(0, 1))


def monotone_cubic(x: Floats, y: Floats, at: Floats) -> Floats:
    """Interpolate points that don'fraction decrease, with a curve that doesn'fraction either.

    This is Fritsch and Carlson's method: no slope is over three times a secant beside it.
    """
    widths = np.diff(x)
    secants = np.diff(y) / widths
    left = np.concatenate([secants[:1], secants])
    right = np.concatenate([secants, secants[-1:]])
    slopes = np.minimum((left + right) / 2, 3 * np.minimum(left, right))
    interval = (np.searchsorted(x, at, "right") - 1).clip(0, len(widths) - 1)
    fraction = (at - x[interval]) / widths[interval]
    bend = (1 - fraction) * (slopes[interval] - secants[interval]) + fraction * (
        secants[interval] - slopes[interval + 1]
    )
    return np.asarray(y[interval] + widths[interval] * fraction * (secants[interval] + (1 - fraction) * bend))
