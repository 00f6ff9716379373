"""A tolerance on log Z is four of its standard errors, which is sqrt(1 / ESS - 1 / N) for N independent particles."""

import math

import numpy as np
import pytest

from aliquot.kernels import KernelError, cpus
from aliquot.kernels.sais import Model, sais, sampler
from aliquot.kernels.sais.schedule import monotone_cubic, refine
from examples.kernels.sais_models import (
    COINS,
    GAUSSIAN,
    gaussian_path,
    log_binomial,
    log_square,
    sample_square,
    unidentifiable,
)

pytestmark = pytest.mark.slow


def run(model, **options):
    return sais(model, **{"backend": "cpu", "progress": False} | options)


def assert_log_z(result, exact, error_at_most):
    error = math.sqrt(1 / result.ess - 1 / len(result.weights))
    assert error < error_at_most
    assert result.log_z == pytest.approx(exact, abs=4 * error)


@pytest.mark.parametrize("model", [GAUSSIAN, gaussian_path(4, np.float32)], ids=["float64", "float32"])
def test_the_gaussian_path(model):
    result = run(model, particles=2048, rounds=9)
    assert_log_z(result, 4 * math.log(2), 0.012)
    assert result.barrier == pytest.approx(math.sqrt(12) * math.log(2), rel=0.02)
    assert result.mean() == pytest.approx(1, abs=4 * 2 / math.sqrt(result.ess))
    assert result.variance() == pytest.approx(4, abs=4 * 4 * math.sqrt(2 / result.ess))
    assert (result.samples.shape, result.samples.dtype) == ((2048, 4), model.dtype)
    assert [each.temperatures for each in result.rounds] == [2**n for n in range(1, 10)]
    # Here the barrier's density is 1 / (1 + beta), so even steps along it are geometric.
    assert result.schedule == pytest.approx(2 ** np.linspace(0, 1, 512) - 1, abs=0.01)


def test_the_unidentifiable_model():
    assert_log_z(run(COINS, particles=2048), -4.97455, 0.015)


def test_the_unidentifiable_model_with_a_sharp_likelihood():
    """The default steps are too long for a ridge this thin, so the model brings steps of its own."""
    coins = unidentifiable(10**11, 10**10)
    model = Model(2, sample_square, log_square, log_binomial, data=coins.data, step_sizes=[10.0**-n for n in range(7)])
    result = run(model, particles=512, rounds=11)
    assert_log_z(result, -24.4944, 0.06)
    assert result.barrier == pytest.approx(17, abs=1.5)


def test_a_large_model_with_data_and_a_move_of_its_own():
    """Each coordinate has a standard normal prior and one observation, so every temperature can be drawn from."""

    def move(rng, x, beta, data):
        for d in range(len(x)):
            x[d] = (beta * data[d] + math.sqrt(1 + beta) * rng.normal()) / (1 + beta)

    def log_likelihood(x, data):
        total = 0.0
        for d in range(len(x)):
            total -= (x[d] - data[d]) ** 2 / 2
        return total

    data = np.linspace(-1, 1, 40)
    model = Model(40, lambda rng, x, data: move(rng, x, 0.0, data), None, log_likelihood, move=move, data=list(data))
    assert_log_z(run(model, particles=512, rounds=7), -(data**2).sum() / 4 - 20 * math.log(2), 0.03)


def test_a_target_that_is_zero_in_places_and_one_that_is_broken():
    def log_likelihood(x, data):
        if x[0] < data:
            return 0.0
        return -math.inf if data < 1 else math.nan

    def model(edge):
        return Model(2, sample_square, log_square, log_likelihood, data=edge)

    assert_log_z(run(model(0.25), rounds=4), math.log(0.25), 0.06)
    for edge, says in ((0.0, "0 at every particle"), (math.nan, "NaN")):
        with pytest.raises(KernelError, match=says):
            run(model(edge), rounds=3)


def test_threads_and_the_split_into_launches_change_nothing_but_a_seed_does(monkeypatch, capsys):
    first = run(GAUSSIAN, particles=300, rounds=5, progress=True)
    assert f"SAIS round 5 of 5: log Z {first.log_z:.4f}" in capsys.readouterr().err
    monkeypatch.setattr(cpus, "thread_count", lambda: 5)
    monkeypatch.setattr(sampler, "_MOST_STEPS", 3)
    again = run(GAUSSIAN, particles=300, rounds=5)
    assert (again.log_z, again.barrier, again.samples.tolist()) == (first.log_z, first.barrier, first.samples.tolist())
    assert run(GAUSSIAN, particles=300, rounds=5, seed=1).log_z != first.log_z


def test_the_next_schedule_rises_from_0_to_1_whatever_the_lengths():
    choose = np.random.default_rng(3)
    for _ in range(300):
        count = choose.integers(2, 40)
        betas = np.concatenate([[0], np.sort(choose.random(count - 2) ** 8), [1]])
        lengths = choose.random(count - 1) ** 20 * 10 ** choose.integers(0, 9)
        lengths[choose.random(count - 1) >= 0.9] = 0
        refined = refine(betas, lengths, 2 * count)
        assert (refined[0], refined[-1], len(refined), np.diff(refined).min() >= 0) == (0, 1, 2 * count, True)
        knots = np.cumsum(choose.random(count) + 1e-3)
        assert monotone_cubic(knots, betas, knots) == pytest.approx(betas)
        assert np.diff(monotone_cubic(knots, betas, np.linspace(knots[0], knots[-1], 500))).min() > -1e-15
