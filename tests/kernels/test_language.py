import math
import random

import numpy as np
import pytest

from aliquot.kernels import global_index, kernel, random_stream
from tests.kernels import cases


def run(case, **options):
    case.kernel.launch(*case.arguments, ndrange=case.ndrange, **options)
    case.check(case.arguments)


@pytest.mark.parametrize("name", cases.CASES)
def test_the_cpu_gives_the_right_answer(name):
    run(cases.CASES[name]())


@pytest.mark.parametrize("name", ["tiled_product", "values_kept_across_barriers", "integers", "atomics"])
@pytest.mark.slow
def test_debug_mode_changes_no_answer(name):
    run(cases.CASES[name](), debug=True)


def test_groups_that_are_partial_in_every_way():
    choose = random.Random(1)
    for _ in range(40):
        threads = choose.randint(1, 5)
        run(cases.tiled_product(*(choose.randint(1, 70) for _ in range(3))), threads=threads)
        run(cases.reduction(choose.choice([1, 255, 256, 257, choose.randint(1, 50_000)])), threads=threads)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_number_of_threads_draws_the_same_numbers_and_loses_no_update(threads):
    run(cases.random_numbers(3000), threads=threads)
    run(cases.atomics(200_000), threads=threads)


def test_random_numbers_are_well_distributed_and_streams_unrelated():
    @kernel
    def draw(out):
        rng = random_stream(*global_index())
        for n in range(out.shape[2]):
            out[global_index()][n] = rng.normal()

    out = np.zeros((50, 50, 200))
    draw.launch(out, ndrange=(50, 50))
    error = 4 / math.sqrt(out.size)  # four standard errors of a mean
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (4, 3, 96)):
        assert abs((out**power).mean() - mean) < error * math.sqrt(variance)
    for axis in range(3):
        assert abs((out * np.roll(out, 1, axis)).mean()) < error


def test_float32_stays_float32_bit_for_bit():
    @kernel
    def mix(y, x, a):
        i = global_index()
        total = 0
        for n in range(3):
            total += x[i] * 0.1 + a / (n + 1)
        y[i] = total * i / 3

    x, expected = cases.noise(1000), np.float32(0)
    for n in range(3):
        expected = expected + (x * 0.1 + np.float32(0.7) / (n + 1))
    y = np.zeros_like(x)
    mix.launch(y, x, 0.7, ndrange=1000)
    np.testing.assert_array_equal(y, expected * np.arange(1000, dtype=np.float32) / 3)


def test_a_kernel_prints(capfd):
    @kernel
    def say(x):
        print("100% %s of", global_index(), x[0], np.uint64(2**63))

    say.launch(np.full(1, 0.5, np.float32), ndrange=1)
    assert capfd.readouterr().out == f"100% %s of 0 0.500000 {2**63}\n"


def test_a_replaced_constant_or_function_is_noticed_at_the_next_launch():
    scale, (first, second) = 2, (lambda x: x + 1, lambda x: x + 2)

    @kernel
    def fill(y):
        y[0] = first(scale)

    seen = []
    for scale, first in ((2, first), (3, first), (3, second)):  # noqa: B007, B020
        y = np.zeros(1)
        fill.launch(y, ndrange=1)
        seen.append(y[0])
    assert seen == [3, 4, 5]
