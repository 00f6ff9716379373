"""Expressions as typed code, and the arithmetic on them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from aliquot.kernels.errors import RefusalError
from aliquot.kernels.types import (
    BOOL,
    INT,
    SIZES,
    UINT,
    Array,
    Number,
    Static,
    Tuple,
    Type,
    fits,
    promote,
    weak,
)

Constant = bool | int | float | complex
_BITWISE = ("&", "|", "^")
_SHIFTS = ("<<", ">>")
_UNARY_FOLDS: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_LARGEST_FOLDED_EXPONENT = 4096  # Python would take long to raise or shift by much more.
NO_HEAP = "Use private_array, or pass scratch space as an argument."
FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Value:
    """An expression: the code that computes it, its type, and what is known about it."""

    code: str
    type: Type
    constant: Constant | None = None
    parts: tuple["Value", ...] | None = None  # of a tuple that is written out
    reads: frozenset[str] = frozenset()  # variables
    varies: bool = False  # between a group's items, whatever the variables hold
    volatile: bool = False  # It touches memory, so computing it again may give something else.
    precise: "Value | None" = None  # a quotient of integers in float64, in case it is made an integer again

    @property
    def known(self) -> bool:
        """Whether it is known while compiling. A call that returns None is not, since it still has to be made."""
        if self.parts is not None:
            return all(part.known for part in self.parts)
        return self.constant is not None or (isinstance(self.type, Static) and not self.volatile)


def derive(code: str, type_: Type, *sources: Value, varies: bool = False, volatile: bool = False) -> Value:
    """Return a value that is computed from `sources`, and so reads what they read and varies if they do."""
    return Value(
        code,
        type_,
        reads=frozenset().union(*(source.reads for source in sources)),
        varies=varies or any(source.varies for source in sources),
        volatile=volatile or any(source.volatile for source in sources),
    )


def static(value: Any) -> Value:
    return Value("None", Static(value))


def tuple_code(codes: Iterable[str]) -> str:
    return f"({''.join(f'{code}, ' for code in codes)})"


def gather(parts: Sequence[Value], names: tuple[str, ...] = ()) -> Value:
    """Return a tuple of the values."""
    type_ = Tuple(tuple(part.type for part in parts), names)
    return replace(derive(tuple_code(part.code for part in parts), type_, *parts), parts=tuple(parts))


def parts_of(value: Value) -> tuple[Value, ...]:
    if not isinstance(value.type, Tuple):
        raise RefusalError(f"this is {value.type}, where a tuple is needed.")
    if value.parts is not None:
        return value.parts
    return tuple(derive(f"{value.code}[{index}]", type_, value) for index, type_ in enumerate(value.type.items))


def constant(number: Constant, type_: Number) -> Value:
    """Return the number converted to the type, as C would convert it."""
    if type_ == BOOL:
        return Value(repr(bool(number)), type_, bool(number))
    if type_.kind == "c":
        number = complex(number)
        return Value(f"{type_.dtype}(complex({number.real!r}, {number.imag!r}))", type_, number)
    number = _wrapped(int(number.real), type_) if type_.is_integer else float(number.real)
    return Value(f"{type_.dtype}({number!r})", type_, number)


def _wrapped(number: int, type_: Number) -> int:
    span: int = 2 ** (8 * SIZES[type_.dtype])
    lowest = -span // 2 if type_.kind == "i" else 0
    return (number - lowest) % span + lowest


def integer(number: int) -> Value:
    return literal(number, "float64")


def literal(number: Constant, real: str) -> Value:
    """Return a Python number, whose type is weak. `real` is the dtype of floats."""
    if isinstance(number, bool):
        return constant(number, BOOL)
    if not isinstance(number, int):
        return constant(number, weak("c" if isinstance(number, complex) else "f", real))
    if -(2**63) <= number < 2**64:
        return constant(number, Number("int64" if number < 2**63 else "uint64", weak=True))
    # It may yet become smaller or a float, as in 2**64 - 1 and 1 / 2**64. Any other use refuses it.
    return Value("None", Number("uint64", weak=True), number)


def from_python(value: Any, real: str) -> Value:
    """A value from outside the kernel, which is compiled into it."""
    if isinstance(value, np.generic) and value.dtype.name in SIZES:
        return constant(value.item(), Number(value.dtype.name))
    if isinstance(value, int | float | complex):
        return literal(value, real)
    if isinstance(value, tuple):
        return gather([from_python(item, real) for item in value], getattr(value, "_fields", ()))
    if isinstance(value, np.ndarray) or hasattr(value, "__cuda_array_interface__"):
        raise RefusalError("a kernel can't reach an array outside it. Pass the array as an argument.")
    if isinstance(value, list | dict | set):
        raise RefusalError(
            f"a kernel can't use a {type(value).__name__}. Use a tuple, or pass an array as an argument."
        )
    return static(value)


def number_type(value: Value) -> Number:
    if isinstance(value.type, Array) and not value.type.random:
        raise RefusalError("this takes a whole array, which a kernel can't: it would allocate. Loop over its elements.")
    if not isinstance(value.type, Number):
        raise RefusalError(f"this is {value.type}, where a number is needed.")
    return value.type


def settled(type_: Type) -> Type:
    """Return the type that a variable gets from a value of this type.

    Only a constant integer adapts. In a variable it is 64 bits wide, so that `total = 0` doesn't overflow.
    """
    if isinstance(type_, Tuple):
        return Tuple(tuple(map(settled, type_.items)), type_.names)
    return Number(type_.dtype) if isinstance(type_, Number) and type_.is_integer else type_


def cast(value: Value, to: Type) -> Value:
    if isinstance(to, Tuple):
        if value.type == to:
            return value
        return gather(list(map(cast, parts_of(value), to.items)), to.names)
    if not isinstance(to, Number):
        return value
    given = number_type(value)
    if given.kind == "c" and to.kind not in "cb":
        raise RefusalError(f"a complex number doesn't fit in {to}. Take .real, .imag or abs().")
    if value.constant is not None:
        if value.code == "None" and not to.is_inexact:  # as from `literal`
            raise RefusalError("this integer needs more than 64 bits.")
        try:
            return constant(value.constant, to)
        except (OverflowError, ValueError):
            raise RefusalError(f"this doesn't fit in {to}.") from None
    if given.dtype == to.dtype:
        return replace(value, type=to)
    return derive(f"({value.code} != 0)" if to == BOOL else f"{to.dtype}({value.code})", to, value)


def common_type(*values: Value) -> Number:
    types = [number_type(value) for value in values]
    result = reduce(promote, types)
    for value, type_ in zip(values, types, strict=True):
        # An integer constant takes the others' type, unless it doesn't fit there.
        is_adapting = type_.weak and type_.is_integer and result.is_integer
        if is_adapting and isinstance(value.constant, int) and not fits(value.constant, result.dtype):
            result = promote(result, Number(type_.dtype))
    return result


def floating(real: str, *values: Value) -> Number:
    """Return the values' common type, or that of Python's floats if they are all integers."""
    type_ = common_type(*values)
    return type_ if type_.is_inexact else weak("f", real)


def computed(code: str, type_: Number, *sources: Value) -> Value:
    """Return the code cast to its type: numba does integer arithmetic in 64 bits, and its simulator in Python."""
    return derive(f"{type_.dtype}({code})", settled(type_), *sources)


def fold(function: Callable[..., Any], real: str, *values: Value) -> Value | None:
    """Compute the function now, if all the values are Python's own constants. Otherwise return None."""
    for value in values:
        if value.constant is None:
            return None
        if value.type != BOOL and not number_type(value).weak:
            return None
    try:
        return literal(function(*(value.constant for value in values)), real)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise RefusalError(f"{error}.") from None


def binary(symbol: str, left: Value, right: Value, real: str) -> Value:
    is_huge = symbol in ("<<", "**") and isinstance(right.constant, int) and right.constant > _LARGEST_FOLDED_EXPONENT
    if not is_huge:
        folded = fold(FOLDS[symbol], real, left, right)
        if folded:
            return folded
    type_ = _result_type(symbol, left, right, real)
    code = f"({cast(left, type_).code} {symbol} {cast(right, type_).code})"
    if symbol == "/" and type_.dtype == "float32" and not common_type(left, right).is_inexact:
        return replace(derive(code, type_, left, right), precise=binary("/", left, right, "float64"))
    numba_keeps_type = type_ == BOOL or (type_.kind == "f" and symbol != "**")
    if numba_keeps_type:
        return derive(code, type_, left, right)
    return computed(code, type_, left, right)


def _result_type(symbol: str, left: Value, right: Value, real: str) -> Number:
    type_ = floating(real, left, right) if symbol == "/" else common_type(left, right)
    needs_integers = symbol in _BITWISE or symbol in _SHIFTS
    needs_reals = symbol in ("//", "%")
    if (needs_integers and type_.is_inexact) or (needs_reals and type_.kind == "c"):
        raise RefusalError(f"{symbol} doesn't work on {type_}.")
    if symbol in _SHIFTS:
        type_ = number_type(left)
    if type_ == BOOL and symbol not in _BITWISE:
        return INT
    return type_


def unary(symbol: str, value: Value, real: str) -> Value:
    if symbol == "not":
        test = cast(value, BOOL)
        return fold(operator.not_, real, test) or derive(f"(not {test.code})", BOOL, test)
    type_ = number_type(value)
    if symbol == "~" and not type_.is_integer:
        hint = " Use `not`." if type_ == BOOL else ""
        raise RefusalError(f"~ needs an integer, not {type_}.{hint}")
    if type_ == BOOL:
        type_ = INT
    folded = fold(_UNARY_FOLDS[symbol], real, value)
    return folded or computed(f"{symbol}{cast(value, type_).code}", type_, value)


def compare(symbols: Sequence[str], values: Sequence[Value]) -> Value:
    if all(value.constant is not None for value in values):
        pairs = zip(symbols, values, values[1:], strict=False)
        return constant(all(FOLDS[symbol](a.constant, b.constant) for symbol, a, b in pairs), BOOL)
    type_ = common_type(*values)
    if type_.kind == "c" and set(symbols) - {"==", "!="}:
        raise RefusalError("complex numbers have no order.")
    if type_.kind == "u" and any(_may_be_negative(value) for value in values):
        if type_.dtype == UINT.dtype:
            raise RefusalError("this compares uint64 with a signed integer. Convert one, with np.int64 or np.uint64.")
        type_ = INT
    code = cast(values[0], type_).code
    for symbol, value in zip(symbols, values[1:], strict=True):
        code += f" {symbol} {cast(value, type_).code}"
    return derive(f"({code})", BOOL, *values)


def _may_be_negative(value: Value) -> bool:
    return number_type(value).kind == "i" and (value.constant is None or value.constant.real < 0)


def index_value(value: Value) -> Value:
    if not isinstance(value.type, Number) or not value.type.is_integer:
        hint = " Use // or int()." if isinstance(value.type, Number) else ""
        raise RefusalError(f"this is {value.type}, where an integer is needed.{hint}")
    return cast(value, INT)
