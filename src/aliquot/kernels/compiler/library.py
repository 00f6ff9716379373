"""Parts of the kernel language that are written in it, and so are the same on every backend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aliquot.kernels.language import device_function

_GOLDEN = 0x9E3779B97F4A7C15


@device_function
def lesser(a: Any, b: Any) -> Any:
    return b if b < a else a


@device_function
def greater(a: Any, b: Any) -> Any:
    return b if b > a else a


@device_function
def minimum(a: Any, b: Any) -> Any:
    return b if b < a or b != b else a


@device_function
def maximum(a: Any, b: Any) -> Any:
    return b if b > a or b != b else a


@device_function
def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    return minimum(maximum(a, a_min), a_max)


@device_function
def sign(x: Any) -> Any:
    # The constants take the type of x in a conditional expression, which they would not in returns of their own.
    unless_positive = -1 if x < 0 else x
    return 1 if x > 0 else unless_positive


@device_function
def where(condition: Any, x: Any, y: Any) -> Any:
    return x if condition else y


@device_function
def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2.0) if a == b else maximum(a, b) + math.log1p(math.exp(-abs(a - b)))


@device_function
def square(x: Any) -> Any:
    return x * x


@device_function
def power(base: Any, exponent: Any, one: Any) -> Any:
    """By squaring. With a constant exponent the loop compiles away."""
    result, left = one, abs(exponent)
    while left:
        if left & 1:
            result *= base
        base *= base
        left >>= 1
    return result


@device_function
def round_to(x: Any, digits: Any) -> Any:
    return np.rint(x * 10.0**digits) / 10.0**digits


@device_function
def complex_exp(z: Any) -> Any:
    return math.exp(z.real) * complex(math.cos(z.imag), math.sin(z.imag))


@device_function
def complex_quotient(a: Any, b: Any) -> Any:
    scale = max(abs(b.real), abs(b.imag))  # so that the squares don't overflow
    c, d = b.real / scale, b.imag / scale
    size = (c * c + d * d) * scale
    return complex((a.real * c + a.imag * d) / size, (a.imag * c - a.real * d) / size)


WRITTEN_OUT: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((math.radians, np.radians, np.deg2rad), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((math.degrees, np.degrees, np.rad2deg), lambda x: x * (180 / math.pi)),
    **dict.fromkeys((math.fmod, np.fmod), lambda a, b: math.copysign(abs(a) % abs(b), a)),
    **dict.fromkeys((math.cbrt, np.cbrt), lambda x: math.copysign(abs(x) ** (1 / 3), x)),
    **dict.fromkeys((math.exp2, np.exp2), lambda x: 2.0**x),
    divmod: lambda a, b: (a // b, a % b),
    np.mod: lambda a, b: a % b,
    np.conj: lambda z: z.conjugate(),
    np.square: square,
}


# SplitMix64 (Steele, Lea and Flood, 2014). A stream's state is its start, its odd step, and a count of its draws.


@device_function
def _mix(z: Any) -> Any:
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


@device_function
def _ones(z: Any) -> Any:
    z -= z >> 1 & 0x5555555555555555
    z = (z & 0x3333333333333333) + (z >> 2 & 0x3333333333333333)
    return (z + (z >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56


@device_function
def start_stream(state: Any, seed: Any, stream: Any) -> None:
    start = _mix(_mix(np.uint64(seed) + _GOLDEN) + np.uint64(stream) * _GOLDEN)
    step = _mix(start + _GOLDEN) | 1
    # A step whose bits seldom change mixes poorly.
    state[0], state[1], state[2] = start, step if _ones(step ^ step >> 1) >= 24 else step ^ 0xAAAAAAAAAAAAAAAA, 0


@device_function
def seek(state: Any, position: Any) -> None:
    state[2] = position


@device_function
def bits(state: Any) -> Any:
    state[2] += 1
    return _mix(state[0] + state[2] * state[1])


@device_function
def below(state: Any, limit: Any) -> Any:
    return int(bits(state) % np.uint64(limit))


@device_function
def uniform(state: Any, dtype: Any = float) -> Any:
    """The middle of one of 2**digits equal parts of (0, 1), so never either end."""
    digits = 23 if dtype(0).dtype == np.float32 else 52
    return (dtype(int(bits(state) >> 64 - digits)) + 0.5) * 0.5**digits


@device_function
def normal(state: Any, dtype: Any = float) -> Any:
    radius = math.sqrt(-2 * math.log(uniform(state, dtype)))
    return radius * math.cos(2 * math.pi * uniform(state, dtype))


STREAM_METHODS = {method.__name__: method for method in (seek, bits, below, uniform, normal)}
