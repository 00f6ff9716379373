"""Kernels with their right answers. Each runs on the CPU, on numba's CUDA simulator and on a GPU, and is assembled."""

import math
from collections import namedtuple
from typing import NamedTuple

import numpy as np

from aliquot import kernels as k
from aliquot.kernels import barrier, global_index, group_array, group_size, kernel, local_index, private_array
from examples.kernels import basics

f32, MASK = np.float32, 2**64 - 1
CASES = {}


class Case(NamedTuple):
    kernel: object
    arguments: tuple
    ndrange: tuple
    expected: tuple  # for the first arguments
    tolerance: float = 0

    def check(self, results):
        for result, expected in zip(results, self.expected, strict=False):
            if self.tolerance:
                np.testing.assert_allclose(result, expected, rtol=self.tolerance, atol=self.tolerance)
            else:
                np.testing.assert_array_equal(result, expected)


def case(make):
    CASES[make.__name__] = make
    return make


def noise(*shape, dtype=f32):
    return np.random.default_rng(shape).random(shape).astype(dtype)


@case
def saxpy(n=300):
    x, y = noise(n), noise(n) + 1
    return Case(basics.saxpy, (y, 2.5, x), (n,), (y + 2.5 * x,), 1e-6)


@case
def stencil():
    g = noise(11, 37)
    inside = 0.5 * g[1:-1, 1:-1] + 0.125 * (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:])
    return Case(basics.smooth, (np.zeros_like(g), g), (9, 35), (np.pad(inside, 1),), 1e-6)


@case
def reduction(n=300):
    x = noise(n)
    return Case(basics.add_up, (np.zeros(1, f32), x), (n,), ([x.sum(dtype=float)],), 1e-4)


@case
def tiled_product(rows=5, depth=19, columns=18):
    a, b = noise(rows, depth), noise(depth, columns)
    return Case(basics.tiled_product, (np.zeros((rows, columns), f32), a, b), (rows, columns), (a @ b,), 1e-5)


@case
def coordinates_in_three_dimensions():
    @kernel(group=(2, 2, 4))
    def where_am_i(out):
        at = global_index()
        for axis in range(3):
            mine = out[at][:, axis]
            mine[0], mine[1], mine[2] = at[axis], local_index()[axis], k.group_index()[axis]
            mine[3], mine[-1] = k.group_count()[axis], k.global_size()[axis] * group_size(-1)

    at, group, sizes = np.moveaxis(np.indices((3, 2, 5)), 0, -1), np.array([2, 2, 4]), np.array([3, 2, 5])
    expected = np.stack(np.broadcast_arrays(at, at % group, at // group, -(-sizes // group), sizes * 4), axis=3)
    return Case(where_am_i, (np.zeros((3, 2, 5, 5, 3), np.int32),), (3, 2, 5), (expected,))


@case
def values_kept_across_barriers():
    @kernel(group=8)
    def rotate(out, x, turns):
        i, me = global_index(), local_index()
        width = min(group_size(), len(x) - k.group_index() * group_size())
        ring, seen = group_array(8, x.dtype), private_array(2, x.dtype, fill=1)
        mine, pair, turn = x[i], (x[i], 0.5), 0
        while True:
            turn += 1
            if turn > turns[k.group_index()]:
                break
            if turn == 2:
                continue
            ring[me] = mine
            barrier()
            mine = ring[(me + 1) % width]
            seen[0] += mine
            if mine > 5:
                pair = pair[0] + 1, pair[1] * 2
            barrier()
        for step in range(5):
            if step + me == 4:
                return
            out[i, 0], out[i, 1], out[i, 2] = mine + step, seen[0] + seen[1], pair[0] + pair[1] + turn

    x, turns, expected = np.arange(13), np.array([4, 1]), np.zeros((13, 3))
    for i in range(13):
        first, width, count = (0, 8, 3) if i < 8 else (8, 5, 1)
        seen, me = [first + (i - first + n + 1) % width for n in range(count)], i - first
        large = sum(value > 5 for value in seen)
        if me != 4:
            expected[i] = (
                seen[-1] + (3 - me if me < 4 else 4),
                sum(seen) + 2,
                i + large + 2**large / 2 + turns[i // 8] + 1,
            )
    return Case(rotate, (np.zeros((13, 3)), x, turns), (13,), (expected,))


@case
def atomics(n=70):
    @kernel(group=32)
    def tally(ints, floats, tickets, winners):
        i = global_index()
        bins = group_array((2, 2), np.uint32, fill=0)
        k.atomic_add(bins, (1, i % 2), 1)
        barrier()
        if local_index() == 0:
            k.atomic_add(ints, 0, bins[1, 1])
        k.atomic_min(ints, 1, 5 - i), k.atomic_max(ints, 2, i), k.atomic_and(ints, 3, ~(1 << i % 4))
        k.atomic_or(ints, 4, 1 << i % 5), k.atomic_xor(ints, 5, i), k.atomic_exchange(ints, 6, 9)
        k.atomic_add(floats, 0, 0.5), k.atomic_min(floats, 1, -i / 2), k.atomic_max(floats, 2, i)
        tickets[k.atomic_add(ints, 7, 1)] += 1
        if k.atomic_compare_exchange(ints, 8, 0, 7) == 0:
            k.atomic_add(winners, 0, 1)

    arguments = (np.array([0, 0, 0, 255, 0, 0, 0, 0, 0]), np.zeros(3, f32), np.zeros(n, np.int8), np.zeros(1, np.int32))
    ints = [n // 2, 6 - n, n - 1, 240, 31, np.bitwise_xor.reduce(np.arange(n)), 9, n, 7]
    return Case(tally, arguments, (n,), (ints, [n / 2, (1 - n) / 2, n - 1], 1, 1))


def splitmix(seed, stream, position):
    """The generator again, in Python's own integers."""

    def mix(z):
        z &= MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        return z ^ z >> 31

    golden = 0x9E3779B97F4A7C15
    assert mix(1234567 + golden) == 6457827717110365317  # SplitMix64's first output for that seed
    start = mix(mix(seed + golden) + stream * golden)
    step = mix(start + golden) | 1
    return mix(start + (position + 1) * (step if (step ^ step >> 1).bit_count() >= 24 else step ^ MASK // 3 * 2))


@case
def random_numbers(n=100):
    @kernel
    def draw(bits, wide, narrow, seed):
        i = global_index()
        rng = k.random_stream(seed, i)
        bits[i, 0], wide[i], narrow[i], bits[i, 1] = rng.bits(), rng.uniform(), rng.uniform(f32), rng.below(10)
        rng.seek(10**12)
        bits[i, 2] = rng.bits()

    draws = np.array([[splitmix(-3, i, at) for at in (0, 1, 2, 3, 10**12)] for i in range(n)], np.uint64).T
    expected = (
        np.stack([draws[0], draws[3] % 10, draws[4]], 1),
        ((draws[1] >> 12) + 0.5) / 2**52,
        ((draws[2] >> 41) + 0.5) / 2**23,
    )
    return Case(draw, (np.zeros((n, 3), np.uint64), np.zeros(n), np.zeros(n, f32), -3), (n,), expected)


def whole_numbers(a, b, small, word):
    return (
        a // b, a % b, -a >> 1, a << 3, a & b | 8 ^ a, ~a, abs(a), min(a, b, 2), max((a, b)), a ** 3, b ** abs(a),
        *divmod(a, 3), small + small, small * 3, word * 0x9E3779B1, word >> 7, 2 ** 64 // 2 ** 60, int(a / 2),
        round(a / 2), math.floor(a / 3), math.ceil(a / 3), a < b <= 3, not a or (b > 0 and a != b), np.sign(a),
        np.clip(a, -2, 3), np.int8(a * 100), word > a,
    )  # fmt: skip


@case
def integers():
    @kernel
    def compute(out, a, b, small, word):
        i = global_index()
        results = whole_numbers(a[i], b[i], small[i], word[i])
        for n in range(len(results)):
            out[i, n] = results[n]

    a, b = np.array([-7, 7, -7, 5, 0, 3]), np.array([2, -2, -3, 3, 4, 3])
    columns = a, b, np.array([1, 100, 128, 200, 255, 7], np.uint8), np.arange(6, dtype=np.uint32) * 800_000_001
    with np.errstate(over="ignore"):
        expected = [[int(result) for result in whole_numbers(*row)] for row in zip(*columns, strict=True)]
    return Case(compute, (np.zeros((6, len(expected[0])), np.int64), *columns), (6,), (expected,))


def functions_of_floats(x):
    m = math
    return (
        m.exp(x), m.expm1(x), m.log(x), m.log(x, 3), m.log1p(x), m.log2(x), np.log10(x), m.sqrt(x), m.sin(x),
        np.cos(x), m.tan(x), np.arcsin(x), m.acos(x), m.atan(x), m.sinh(x), m.cosh(x), m.tanh(x), m.asinh(x),
        m.acosh(1 + x), m.atanh(x), m.erf(x), m.erfc(x), m.gamma(x), m.lgamma(x), np.arctan2(x, -2), m.hypot(x, 2),
        m.copysign(2, -x), m.pow(x, 1.5), x ** 2, x ** (-3), 2 ** x, x ** x, abs(-x), m.fabs(-x), 7 * x // 2,
        -7 * x % 2, np.floor(-x * 9), np.ceil(x * 9), np.trunc(-x * 9), np.rint(x * 9), np.minimum(x, 0.5),
        max(x, 0.5), np.logaddexp(x, -1), np.where(x > 0.5, x, 2), m.pi * x, m.isnan(x * m.nan), m.isinf(x * m.inf),
        np.isfinite(x), m.isnan(np.maximum(x, m.nan)),
    )  # fmt: skip


@kernel
def tabulate(out, x):
    i = global_index()
    n = 0
    for result in functions_of_floats(x[i]):
        out[i, n] = result
        n += 1  # noqa: SIM113


def _floats(dtype, tolerance):
    x = np.array([0.125, 0.45, 0.8], dtype)
    expected = np.array([functions_of_floats(float(each)) for each in x])
    return Case(tabulate, (np.zeros(expected.shape, dtype), x), (3,), (expected,), tolerance)


CASES["float32_functions"], CASES["float64_functions"] = lambda: _floats(f32, 2e-6), lambda: _floats(float, 1e-14)
Settings = namedtuple("Settings", "scale offsets on")


def shifted(x, by=1, twice=None):
    return x + by if twice is None else x + twice(by)


@case
def arguments_of_every_kind():
    @kernel
    def apply(out, flags, settings, tiny, function, z, nothing=None):
        i, j = global_index()
        value = shifted(settings.offsets[i, j], twice=function) * settings.scale + shifted(tiny, by=2)
        out[i, j] = (value * z).conjugate() + complex(abs(z), z.imag) + 1j if settings.on and nothing is None else 0
        flags[i, j] = value > 8.5

    offsets, z = noise(6, 3).T[::-1, ::2], np.complex64(3 + 4j)
    value = (offsets + 2) * 1.5 + 5
    outputs = np.zeros((3, 3), np.complex64, order="F"), np.zeros((3, 3), bool)
    arguments = (*outputs, Settings(1.5, offsets, True), np.int8(3), lambda by: 2 * by, z, None)
    return Case(apply, arguments, (3, 3), ((value * z).conjugate() + 5 + 5j, value > 8.5), 1e-6)


def _2d_turn(counter, i):
    counter[i] += 1
    return counter[i], -counter[i]


def weighted(x, weight=None):
    if weight is None:
        weight = 3
    return x * weight


@case
def effects_happen_once_and_in_order():
    @kernel(group=4)
    def act(out, counter, pixel, z):
        i = global_index()
        pair = 0.5, 0.5
        pair = _2d_turn(counter, i)
        out[i, 0] = counter[i] * 100 + _2d_turn(counter, i)[0] * 10 + pair[0] + pair[1]
        out[i, 1], out[i, 2] = divmod(k.atomic_add(counter, i, 1) + 5, 4)
        out[i][_2d_turn(counter, i)[0] - 1] += 1
        out[i, 4] = weighted(pixel[0] * np.int8(-2)) + int((2**24 + 1 + i) / 1) - 2**24
        out[i, 5] = math.isnan((1 / z[0]).real) + abs(np.exp(z[0] + 1j) / (2 + z[0]) ** -2) + round(math.degrees(1), 1)
        for turn in range(2):
            cells = group_array(4, f32, fill=1)
            cells[i] += turn
            barrier()
            out[i, 6] += cells[0] + cells[3]

    arguments = np.zeros((4, 7), f32), np.zeros(4, np.int64), np.array([100], np.uint8), np.zeros(1, np.complex64)
    return Case(act, arguments, (4,), ([[120, 1, 3, 1, i - 599, 62.3, 6] for i in range(4)], 4), 1e-6)
