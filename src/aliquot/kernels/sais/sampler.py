"""Runs the rounds, each with twice the steps of the last."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.kernels import KernelError, default_backend, empty, to_device, to_host
from aliquot.kernels.sais.model import Model, map_arrays
from aliquot.kernels.sais.schedule import Floats, refine

_KEPT_WEIGHTS = 2**20  # A launch takes as many steps as keep about this many, within the next two limits.
_FEWEST_STEPS = 4
_STREAMS_PER_ROUND = 2**40  # Each particle of each round has a random stream of its own.
_MOST_STEPS = 256
_SUM_WIDTH = 128  # particles that one item sums
_MOST_ROUNDS = 26


class Round(NamedTuple):
    temperatures: int
    log_z: float
    barrier: float
    ess: float
    seconds: float


@dataclass(frozen=True)
class Result:
    """The last round's answer."""

    log_z: float  # Its exponential is unbiased for the target's mass over the reference's.
    barrier: float
    ess: float
    samples: NDArray[Any] = field(repr=False)  # a row for each particle
    weights: Floats = field(repr=False)  # They sum to 1.
    schedule: Floats = field(repr=False)
    rounds: tuple[Round, ...] = field(repr=False)

    def mean(self) -> Floats:
        return np.asarray(self.weights @ self.samples)

    def variance(self) -> Floats:
        return np.asarray(self.weights @ (self.samples - self.mean()) ** 2)


def sais(
    model: Model,
    *,
    particles: int | None = None,
    rounds: int = 10,
    seed: int = 0,
    backend: str | None = None,
    progress: bool = True,
) -> Result:
    """Anneal particles from the model's reference to its target, and estimate the target's normalising constant.

    By default there are 2**10 particles on a CPU and 2**14 on a GPU.
    """
    backend = backend or default_backend()
    if particles is None:
        particles = 2**10 if backend == "cpu" else 2**14
    _check_integer("particles", particles, low=2, high=_STREAMS_PER_ROUND)
    _check_integer("rounds", rounds, low=1, high=_MOST_ROUNDS)
    _check_integer("seed", seed, low=0, high=2**63 - 1)
    swarm = _Swarm(model, int(particles), int(seed), backend)
    betas = np.array([0.0, 1.0])
    history: list[Round] = []
    with _progress(progress, rounds) as (advance, report):
        while True:
            began = time.perf_counter()
            lengths, log_weights = swarm.anneal(betas, len(history), advance)
            log_total, weights, ess = _normalise(log_weights)
            last = Round(
                temperatures=len(betas),
                log_z=log_total - math.log(particles),
                barrier=float(lengths.sum()),
                ess=ess,
                seconds=time.perf_counter() - began,
            )
            history.append(last)
            report(
                f"round {len(history)} of {rounds}: "
                f"log Z {last.log_z:.4f}, barrier {last.barrier:.3f}, ESS {last.ess:.0f}"
            )
            if len(history) == rounds:
                break
            betas = refine(betas, lengths, 2 * len(betas))
    if log_total == -math.inf:
        raise KernelError(
            "the target's density is 0 at every particle. Use more particles, or a reference nearer to it."
        )
    return Result(
        log_z=last.log_z,
        barrier=last.barrier,
        ess=last.ess,
        samples=to_host(swarm.particles).T,
        weights=weights,
        schedule=betas,
        rounds=tuple(history),
    )


def _check_integer(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise KernelError(f"{name} is {value!r}. Give an integer from {low} to {high}.")


def _normalise(log_weights: Floats) -> tuple[float, Floats, float]:
    """Return the log of the weights' sum, the weights scaled to sum to 1, and the effective sample size."""
    log_total = float(np.logaddexp.reduce(log_weights))
    if log_total > -math.inf:
        weights = np.exp(log_weights - log_total)
        return log_total, weights, 1 / float(np.square(weights).sum())
    return log_total, np.zeros(len(log_weights)), 0.0


class _Swarm:
    """The particles, and the arrays that their kernels work in."""

    def __init__(self, model: Model, count: int, seed: int, backend: str) -> None:
        self._model = model
        self._count = count
        self._seed = seed
        self._backend = backend
        self._steps_per_launch = min(max(_KEPT_WEIGHTS // count, _FEWEST_STEPS), _MOST_STEPS)
        self._parts = (count + _SUM_WIDTH - 1) // _SUM_WIDTH
        self._data = map_arrays(model.data, self._on_device)
        self.particles = empty((model.dimension, count), model.dtype, backend)
        scratch_shape = (1, 1) if model.in_registers else (model.dimension, count)
        self._scratch = empty(scratch_shape, model.dtype, backend)
        # A row of log weights before a launch, and one after each of its steps. float32 would spoil the barrier.
        self._weights = empty((self._steps_per_launch + 1, count), np.float64, backend)
        self._sums = empty((2, self._steps_per_launch, self._parts), np.float64, backend)

    def _on_device(self, item: Any) -> Any:
        is_array = hasattr(item, "strides") and item.ndim > 0
        return to_device(item, self._backend) if is_array else item

    def anneal(self, betas: Floats, round_number: int, advance: Callable[[int], None]) -> tuple[Floats, Floats]:
        """Run one round. Return each step's length, and the particles' log weights."""
        model = self._model
        seed_streams_data = (self._seed, round_number * _STREAMS_PER_ROUND, self._data)
        arrays = (self.particles, self._scratch, self._weights, to_device(betas, self._backend))
        # For each step, the logs of the sums of w exp(d) and w exp(2 d), where d is its increment in log weight.
        once = np.full(len(betas), math.log(self._count))
        twice = once.copy()

        model.start.launch(self.particles, self._weights, *seed_streams_data, ndrange=self._count)
        all_steps = len(betas) - 1
        last_row = 0  # of the weights, where the launch before left its last
        for first in range(0, all_steps, self._steps_per_launch):
            steps = min(self._steps_per_launch, all_steps - first)
            model.anneal.launch(*arrays, first, steps, last_row, *seed_streams_data, ndrange=self._count)
            taken = slice(first + 1, first + 1 + steps)
            once[taken], twice[taken] = self._sum_weights(betas[taken])
            last_row = steps
            advance(steps)
        with np.errstate(invalid="ignore"):  # once no particle has any weight
            lengths = np.sqrt(np.fmax(0, twice[1:] + once[:-1] - 2 * once[1:]))
        return lengths, to_host(self._weights)[last_row].copy()

    def _sum_weights(self, betas: Floats) -> Floats:
        """Return the rows `once` and `twice` for the last launch, whose steps reached these temperatures."""
        steps = len(betas)
        self._model.sum_weights.launch(self._sums, self._weights, _SUM_WIDTH, ndrange=(steps, self._parts))
        sums = to_host(self._sums)[:, :steps]
        if np.isnan(sums).any():
            first_bad_step = np.isnan(sums).any(axis=(0, 2)).argmax()
            beta = betas[first_bad_step]
            raise KernelError(f"the model's log density is NaN or +inf at some particle, at beta = {beta:.3g}.")
        return np.asarray(np.logaddexp.reduce(sums, axis=2))


@contextmanager
def _progress(shown: bool, rounds: int) -> Iterator[tuple[Callable[[int], None], Callable[[str], None]]]:
    """Give a function to count steps with, and one to report a round. A terminal gets a bar, and a log gets lines."""

    def ignore(_: object) -> None:
        pass

    if not shown:
        yield ignore, ignore
        return
    if not sys.stderr.isatty():
        yield ignore, lambda text: print(f"SAIS {text}", file=sys.stderr)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        all_steps = sum(2**number - 1 for number in range(1, rounds + 1))
        task = bar.add_task("SAIS", total=all_steps)
        yield (lambda steps: bar.advance(task, steps)), (lambda text: bar.update(task, description=f"SAIS {text}"))
