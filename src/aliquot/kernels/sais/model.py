"""A model, and the kernels that move its particles. Each item is a particle, and needs no other.

The kernels' code, with its variables' names, is part of their keys in the kernel cache.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aliquot.kernels import KernelError, device_function, global_index, kernel, private_array, random_stream

Function = Callable[..., Any]
_MOST_IN_REGISTERS = 32  # dimensions. Larger particles are moved where they lie.
_SUM_WEIGHTS_SIGNATURE = "float64[:, :, :], float64[:, :], int"


class Model:
    """Its functions are compiled as device functions. `x` is one particle's array, and `data` is as given here.

    sample_reference(rng, x, data) fills x with a draw from the reference, whose log density is log_reference(x, data).
    log_likelihood(x, data) is the log of the target over the reference.
    log_path(x, beta, data) replaces those two, for a path other than log_reference + beta * log_likelihood.
    move(rng, x, beta, data) replaces the Metropolis steps, whose standard deviations are `step_sizes`.
    """

    def __init__(
        self,
        dimension: int,
        sample_reference: Function,
        log_reference: Function | None = None,
        log_likelihood: Function | None = None,
        *,
        log_path: Function | None = None,
        move: Function | None = None,
        step_sizes: Sequence[float] = (0.1, 1.0, 10.0),
        data: Any = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if not isinstance(dimension, int | np.integer) or dimension < 1:
            raise KernelError(f"a model's dimension is a positive integer, not {dimension!r}.")
        has_one_target = (log_path is None) != (log_likelihood is None)
        can_move = log_path or log_reference or move  # Metropolis steps need the reference's density.
        if not has_one_target or not can_move:
            raise KernelError("a model needs log_reference and log_likelihood, or else log_path.")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise KernelError(f"a model's dtype is float32 or float64, not {np.dtype(dtype)}.")
        if not len(step_sizes) or not all(0 < size < math.inf for size in step_sizes):
            raise KernelError(f"step_sizes are positive numbers, not {step_sizes!r}.")
        self.dimension = int(dimension)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.data = map_arrays(data, self._own_precision)
        self.in_registers = self.dimension <= _MOST_IN_REGISTERS
        for function in filter(None, (sample_reference, log_reference, log_likelihood, log_path, move)):
            device_function(function)
        advance = _advance(self, log_reference, log_likelihood, log_path, move, tuple(map(float, step_sizes)))
        self.start, self.anneal = _kernels(self, sample_reference, advance)
        self.sum_weights = kernel(_sum_weights, signatures=_SUM_WEIGHTS_SIGNATURE, group=(1, 64))

    def _own_precision(self, data: Any) -> Any:
        """Floats in the data take the model's dtype, so that float32 particles meet nothing wider."""
        if isinstance(data, float):
            return self.dtype.type(data)
        if isinstance(data, list | np.ndarray):
            array = np.ascontiguousarray(data)
            return array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
        return data


def map_arrays(data: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the data, or to each item in it if it is made of tuples."""
    if not isinstance(data, tuple):
        return change(data)
    make_tuple = getattr(data, "_make", tuple)  # A named tuple keeps its names.
    return make_tuple(map_arrays(item, change) for item in data)


def _advance(
    model: Model, log_reference: Any, log_likelihood: Any, log_path: Any, move: Any, sizes: tuple[float, ...]
) -> Function:
    """Return the device function that takes one particle through some steps, and records its log weight at each."""
    dimension = model.dimension
    real = model.dtype.type

    def parts(x: Any, beta: Any, data: Any) -> Any:
        """The log density is the first plus beta times the second."""
        if log_path is not None:
            return real(log_path(x, beta, data)), real(0)
        reference = real(0) if move is not None else real(log_reference(x, data))
        # Outside the reference's support a likelihood may not be defined.
        return reference, real(log_likelihood(x, data)) if reference > -math.inf else real(0)

    def advance(x: Any, proposal: Any, rng: Any, weights: Any, betas: Any, first: Any, steps: Any, data: Any) -> None:
        weight = weights[0]
        base, slope = parts(x, real(betas[first]), data)
        for step in range(first + 1, first + 1 + steps):
            beta = real(betas[step])
            if log_path is not None:
                before = base
                base, slope = parts(x, beta, data)
                weight = weight + (base - before) if weight > -math.inf else weight
            elif betas[step] > betas[step - 1]:
                weight += (betas[step] - betas[step - 1]) * slope
            weights[step - first] = weight
            rng.seek(step << 32)  # so that the draws don't depend on how steps are split among launches
            if move is not None:
                move(rng, x, beta, data)
                base, slope = parts(x, beta, data)
            else:
                for size in sizes:
                    for d in range(dimension):
                        proposal[d] = x[d] + real(size) * rng.normal(real)
                    new_base, new_slope = parts(proposal, beta, data)
                    if math.log(rng.uniform(real)) < new_base - base + beta * (new_slope - slope):
                        base, slope = new_base, new_slope
                        for d in range(dimension):
                            x[d] = proposal[d]

    return advance


def _kernels(model: Model, sample_reference: Function, advance: Function) -> tuple[Any, Any]:
    """Return the kernel that draws the particles, and the one that anneals them."""
    dimension = model.dimension
    in_registers = model.in_registers
    data = model.data
    # Only these arrays' types matter. They are for the signatures.
    particles = np.empty((1, 1), model.dtype)
    weights = np.empty((1, 1))

    @kernel(signatures=[(particles, weights, 0, 0, data)])
    def sais_start(particles: Any, weights: Any, seed: Any, streams: Any, data: Any) -> None:
        i = global_index()
        sample_reference(random_stream(seed, streams + i), particles[:, i], data)
        weights[0, i] = 0

    @kernel(signatures=[(particles, particles, weights, np.empty(1), 0, 0, 0, 0, 0, data)], group=64)
    def sais_anneal(
        particles: Any,
        scratch: Any,
        weights: Any,
        betas: Any,
        first: Any,
        steps: Any,
        last_row: Any,
        seed: Any,
        streams: Any,
        data: Any,
    ) -> None:
        i = global_index()
        rng = random_stream(seed, streams + i)
        weights[0, i] = weights[last_row, i]
        if in_registers:
            x = private_array(dimension, particles.dtype)
            for d in range(dimension):
                x[d] = particles[d, i]
            advance(x, private_array(dimension, particles.dtype), rng, weights[:, i], betas, first, steps, data)
            for d in range(dimension):
                particles[d, i] = x[d]
        else:
            advance(particles[:, i], scratch[:, i], rng, weights[:, i], betas, first, steps, data)

    return sais_start, sais_anneal


def _sum_weights(sums: Any, weights: Any, width: Any) -> None:
    """Over some particles, the logs of the sums of w exp(d) and w exp(2 d), where d is a step's increment."""
    step, part = global_index()
    before, after = weights[step], weights[step + 1]
    start, stop = part * width, min((part + 1) * width, len(after))
    top_once = top_twice = -math.inf
    for i in range(start, stop):
        if after[i] > -math.inf:
            top_once, top_twice = max(top_once, after[i]), max(top_twice, 2 * after[i] - before[i])
    once = twice = 0.0
    for i in range(start, stop):
        if after[i] != -math.inf:  # A NaN goes through, and is reported.
            once += math.exp(after[i] - top_once)
            twice += math.exp(2 * after[i] - before[i] - top_twice)
    sums[0, step, part] = top_once + math.log(once)
    sums[1, step, part] = top_twice + math.log(twice)
