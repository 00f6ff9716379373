"""The functions of Python, math, NumPy and the kernel language that kernels can call."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aliquot.kernels import language
from aliquot.kernels.compiler import library, memory
from aliquot.kernels.compiler.scope import Scope
from aliquot.kernels.compiler.tree import Barrier
from aliquot.kernels.compiler.values import (
    Value,
    binary,
    cast,
    common_type,
    computed,
    constant,
    derive,
    floating,
    fold,
    gather,
    index_value,
    integer,
    number_type,
    parts_of,
    settled,
    static,
)
from aliquot.kernels.errors import RefusalError
from aliquot.kernels.types import BOOL, GROUP, INT, NONE, PRIVATE, Number, Static, Tuple, complex_of, weak

Handler = Callable[..., Value]  # takes a Scope, then the call's arguments

_MATH_OF_ONE = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh fabs"
_MATH_SPECIAL = "erf erfc gamma lgamma"
_MATH_TESTS = ("isnan", "isinf", "isfinite")
_STREAM_STATE_WORDS = 3
_MATH_OF_TWO = "atan2 hypot copysign pow"
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "exchange")


def _real_type(scope: Scope, *values: Value) -> Number:
    type_ = floating(scope.unit.real, *values)
    if type_.kind == "c":
        raise RefusalError("in a kernel this function takes only real numbers.")
    return type_


def _math(name: str, scope: Scope, *values: Value) -> Value:
    type_ = _real_type(scope, *values)
    code = f"math.{name}({', '.join(cast(value, type_).code for value in values)})"
    if name in _MATH_TESTS:
        return derive(code, BOOL, *values)
    try:
        folded = fold(getattr(math, name), scope.unit.real, *values)
    except RefusalError:  # Such as log(0), which is no error in a kernel.
        folded = None
    return folded or computed(code, type_, *values)


# A handler's signature decides which arguments a kernel may give, so each count of them has its own.
def _math_of_one(name: str, scope: Scope, x: Value, /) -> Value:
    return _math(name, scope, x)


def _math_of_two(name: str, scope: Scope, x: Value, y: Value, /) -> Value:
    return _math(name, scope, x, y)


def _atomic(name: str, scope: Scope, array: Value, index: Value, value: Value) -> Value:
    return memory.atomic(name, scope, array, index, value)


def _compare_exchange(scope: Scope, array: Value, index: Value, expected: Value, value: Value) -> Value:
    return memory.atomic("compare_exchange", scope, array, index, expected, value)


def _where(scope: Scope, test: Value, x: Value, y: Value, /) -> Value:
    return scope.call(library.where, [test, x, y])


def _logaddexp(scope: Scope, a: Value, b: Value, /) -> Value:
    type_ = _real_type(scope, a, b)
    return scope.call(library.logaddexp, [cast(a, type_), cast(b, type_)])


def _log(scope: Scope, x: Value, base: Value | None = None, /) -> Value:
    natural = _math("log", scope, x)
    return binary("/", natural, _math("log", scope, base), scope.unit.real) if base else natural


def _rounded(how: str, scope: Scope, value: Value, *, to_integer: bool) -> Value:
    """Round with C's floor, ceil, trunc or rint. Python's functions give an integer, and NumPy's a float."""
    if not number_type(value).is_inexact:
        return value
    if to_integer and value.precise:
        value = value.precise
    type_ = _real_type(scope, value)
    c_function = f"{how}f" if type_.dtype == "float32" else how
    result = derive(f"{c_function}({value.code})", type_, value)
    if not to_integer:
        return result
    python_function = round if how == "rint" else getattr(math, how)
    return fold(python_function, scope.unit.real, value) or cast(result, INT)


def _round(scope: Scope, number: Value, ndigits: Value | None = None) -> Value:
    if ndigits:
        return scope.call(library.round_to, [number, ndigits])
    return _rounded("rint", scope, number, to_integer=True)


def _exp(scope: Scope, x: Value, /) -> Value:
    return scope.call(library.complex_exp, [x]) if number_type(x).kind == "c" else _math("exp", scope, x)


def _call_library(function: Callable[..., Any], scope: Scope, /, *values: Value) -> Value:
    return scope.call(function, values)


def divide(scope: Scope, left: Value, right: Value) -> Value:
    """numba raises an exception for a complex division by zero, which a GPU can't."""
    if common_type(left, right).kind == "c" and not (left.known and right.known):
        return _call_with_one_type(library.complex_quotient, scope, left, right)
    return binary("/", left, right, scope.unit.real)


def _abs(scope: Scope, value: Value, /) -> Value:
    type_ = number_type(value)
    if type_.kind in "bu":
        return value
    return fold(abs, scope.unit.real, value) or computed(f"abs({value.code})", part_type(type_), value)


def part_type(type_: Number) -> Number:
    """Return the type of a number's real part."""
    if type_.kind != "c":
        return type_
    return replace(type_, dtype="float32" if type_.dtype == "complex64" else "float64")


def _call_with_one_type(function: Callable[..., Any], scope: Scope, *values: Value) -> Value:
    type_ = settled(common_type(*values))
    return scope.call(function, [cast(value, type_) for value in values])


def _extreme(python: Callable[..., Any], function: Callable[..., Any], scope: Scope, /, *values: Value) -> Value:
    """Translate min or max, which is `python`. `function` is the device function that picks one of two."""
    if len(values) == 1:
        if not isinstance(values[0].type, Tuple):
            raise RefusalError(f"in a kernel {python.__name__} takes numbers. Loop over an array's elements.")
        values = parts_of(values[0])
    if not values:
        raise RefusalError(f"{python.__name__} needs some numbers.")
    result = values[0]
    for value in values[1:]:
        result = fold(python, scope.unit.real, result, value) or _call_with_one_type(function, scope, result, value)
    return result


def power(scope: Scope, base: Value, exponent: Value, /) -> Value:
    real = scope.unit.real
    type_ = number_type(base)
    if common_type(base, exponent).kind == "c" and not isinstance(exponent.constant, int):
        raise RefusalError("a complex power needs a constant integer exponent. Use np.exp for the rest.")
    if number_type(exponent).is_inexact or (base.known and exponent.known):
        return binary("**", base, exponent, real)
    if isinstance(exponent.constant, int) and exponent.constant < 0:
        denominator = power(scope, cast(base, floating(real, base)), integer(-exponent.constant))
        return divide(scope, integer(1), denominator)
    if type_.is_inexact and exponent.constant is None:
        return binary("**", base, exponent, real)
    if exponent.constant == 2:
        if base.code.isidentifier():  # Anything else would be computed twice.
            return binary("*", base, base, real)
        return scope.call(library.square, [base])
    return scope.call(library.power, [base, index_value(exponent), constant(1, type_)])


def convert(to: Any, scope: Scope, value: Value, imaginary: Value | None = None, /) -> Value:
    """Translate a call of a type, such as int(x) or np.float32(x)."""
    real = scope.unit.real
    given = number_type(value)
    if to is complex:
        imaginary = imaginary or integer(0)
        part = _real_type(scope, value, imaginary)
        code = f"complex({cast(value, part).code}, {cast(imaginary, part).code})"
        return computed(code, replace(part, dtype=complex_of(part.dtype)), value, imaginary)
    if imaginary:
        raise RefusalError("a conversion takes one argument.")
    if value.precise and np.dtype(to).kind in "iu":
        value = value.precise
    if to is float:  # It leaves a float as it is, so that it widens nothing.
        return value if given.kind == "f" else cast(value, weak("f", real))
    if to is int:
        folded = fold(int, real, value)
        if folded:
            return folded
    return cast(value, Number(memory.dtype_of(scope, static(to))))


def length(scope: Scope, value: Value, /) -> Value:
    if isinstance(value.type, Tuple):
        return integer(len(value.type.items))
    return parts_of(memory.attribute(value, "shape"))[0]


def _print(scope: Scope, *values: Value) -> Value:
    pieces = [_printed_code(value) for value in values]
    scope.acts += 1
    function = "print" if scope.unit.backend == "cuda" else "print_line"
    return derive(f"{function}({', '.join(pieces)})", NONE, *values, varies=True, volatile=True)


def _printed_code(value: Value) -> str:
    if isinstance(value.type, Static) and isinstance(value.type.value, str):
        return repr(value.type.value)
    kind = number_type(value).kind
    if kind == "c":
        raise RefusalError("a kernel prints strings and real numbers.")
    widest = {"f": "float64", "u": "uint64"}.get(kind, "int64")
    return cast(value, Number(widest)).code


def _require_kernel(scope: Scope, name: str) -> None:
    if scope.caller:
        raise RefusalError(f"{name}() belongs in the kernel itself, which can pass on what a device function needs.")


def _coordinate(name: str, scope: Scope, axis: Value | None = None) -> Value:
    _require_kernel(scope, name)
    group = scope.unit.variant.group
    if name == "group_size":
        axes = [integer(size) for size in group]
    else:
        varies = name in ("global_index", "local_index")
        axes = [Value(f"{name}{number}", INT, varies=varies) for number in range(len(group))]
    if axis is None or axis.type == NONE:
        return gather(axes) if len(axes) > 1 else axes[0]
    if not isinstance(axis.constant, int) or not -len(group) <= axis.constant < len(group):
        raise RefusalError(f"the axis must be a constant below {len(group)}, the number of sizes in ndrange.")
    return axes[axis.constant]


def _barrier(scope: Scope) -> Value:
    _require_kernel(scope, "barrier")
    scope.block.append(Barrier(scope.place))
    return static(None)


def _group_array(scope: Scope, shape: Value, dtype: Value, fill: Value | None = None) -> Value:
    _require_kernel(scope, "group_array")
    return memory.allocate(GROUP, scope, shape, dtype, fill)


def _random_stream(scope: Scope, seed: Value, stream: Value) -> Value:
    state = memory.allocate(PRIVATE, scope, integer(_STREAM_STATE_WORDS), static(np.uint64))
    scope.do(scope.call(library.start_stream, [state, index_value(seed), index_value(stream)]))
    return replace(state, type=replace(memory.array_type(state), random=True))


def _handlers() -> dict[Any, Handler]:
    found: dict[Any, Handler] = {}
    for name in (*_MATH_OF_ONE.split(), *_MATH_SPECIAL.split(), *_MATH_TESTS):
        found[getattr(math, name)] = partial(_math_of_one, name)
    for name in _MATH_OF_TWO.split():
        found[getattr(math, name)] = partial(_math_of_two, name)
    for function, handler in list(found.items()):
        if in_numpy := getattr(np, function.__name__, None):  # NumPy 2 has both arcsin and asin, as one function.
            found[in_numpy] = handler
    for how, python in (("floor", math.floor), ("ceil", math.ceil), ("trunc", math.trunc), ("rint", round)):
        found[python] = partial(_rounded, how, to_integer=True)
        found[getattr(np, how)] = partial(_rounded, how, to_integer=False)
    for name in ("global_index", "global_size", "local_index", "group_index", "group_size", "group_count"):
        found[getattr(language, name)] = partial(_coordinate, name)
    for name in _ATOMICS:
        found[getattr(language, f"atomic_{name}")] = partial(_atomic, name)
    for name in ("minimum", "maximum", "clip", "sign"):
        found[getattr(np, name)] = partial(_call_with_one_type, getattr(library, name))
    for function, written in library.WRITTEN_OUT.items():
        found[function] = partial(_call_library, written)
    return found | {
        math.log: _log,
        abs: _abs,
        np.abs: _abs,
        pow: power,
        np.power: power,
        len: length,
        print: _print,
        min: partial(_extreme, min, library.lesser),
        max: partial(_extreme, max, library.greater),
        round: _round,
        np.exp: _exp,
        np.where: _where,
        np.logaddexp: _logaddexp,
        language.barrier: _barrier,
        language.group_array: _group_array,
        language.private_array: partial(memory.allocate, PRIVATE),
        language.random_stream: _random_stream,
        language.atomic_compare_exchange: _compare_exchange,
    }


# By id, since what a kernel calls may not be hashable.
HANDLERS = {id(function): handler for function, handler in _handlers().items()}
