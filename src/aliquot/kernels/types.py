"""The types of a kernel's values, and how they combine. The rules are ours, so that every backend has the same."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from aliquot.kernels.errors import RefusalError

SIZES = {  # of each dtype, in bytes
    "bool": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
}
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # Of two kinds of number, the higher one holds the lower.
# An array's origin is one of these, or the number of a launch's argument.
GROUP = -1
PRIVATE = -2


@dataclass(frozen=True)
class Number:
    dtype: str
    weak: bool = False  # A Python number, which takes the type of what it meets.

    @property
    def kind(self) -> str:
        """NumPy's letter for it: b for bool, i for int, u for unsigned, f for float or c for complex."""
        return self.dtype[0]

    @property
    def rank(self) -> int:
        return _RANKS[self.kind]

    @property
    def is_integer(self) -> bool:
        return self.kind in ("i", "u")

    @property
    def is_inexact(self) -> bool:
        """Whether it is a float or a complex number, and not an integer or a bool."""
        return self.kind in ("f", "c")

    def __str__(self) -> str:
        return self.dtype


@dataclass(frozen=True)
class Array:
    dtype: str
    ndim: int
    origins: frozenset[int] = frozenset()
    strided: bool = False  # known only of a launch's arguments
    random: bool = False  # the state of a random stream

    def __str__(self) -> str:
        if self.random:
            return "a random stream"
        axes = ", ".join([":"] * self.ndim)
        prefix = "strided " if self.strided else ""
        return f"{prefix}{self.dtype}[{axes}]"


@dataclass(frozen=True)
class Tuple:
    items: tuple["Type", ...]
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        items = ", ".join(map(str, self.items))
        return f"({items},)" if len(self.items) == 1 else f"({items})"


@dataclass(frozen=True, eq=False)
class Static:
    """Something that exists only while compiling: None, a string, a dtype, a function or a module."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)

    def __str__(self) -> str:
        return "None" if self.value is None else f"a {type(self.value).__name__}"


Type = Number | Array | Tuple | Static
BOOL = Number("bool")
INT = Number("int64")
UINT = Number("uint64")
NONE = Static(None)


class Variant(NamedTuple):
    """All that one compilation of a kernel depends on, but for its source and its target."""

    arguments: tuple[Type, ...]
    group: tuple[int, ...]
    debug: bool = False

    @property
    def real(self) -> str:
        """The type of Python's floats: float32 unless that would lose some argument's precision."""
        dtypes = {leaf.dtype for leaf in leaves(self.arguments) if isinstance(leaf, Array) or not leaf.weak}
        has_single = "float32" in dtypes or "complex64" in dtypes
        has_double = "float64" in dtypes or "complex128" in dtypes
        return "float32" if has_single and not has_double else "float64"

    def stored(self) -> list[Number | Array]:
        """The arguments as a launch passes them: tuples flattened, and Python's floats given their type."""
        stored = []
        for leaf in leaves(self.arguments):
            if isinstance(leaf, Number) and leaf.weak:
                leaf = weak(leaf.kind, self.real)
            stored.append(leaf)
        return stored


def complex_of(real: str) -> str:
    """Return the complex dtype whose two parts have this dtype."""
    return f"complex{2 * 8 * SIZES[real]}"


def weak(kind: str, real: str) -> Number:
    """Return the type of a Python number of this kind, in a kernel whose floats are `real`."""
    if kind == "f":
        return Number(real, weak=True)
    if kind == "c":
        return Number(complex_of(real), weak=True)
    return Number("int64", weak=True)


def leaves(types: tuple[Type, ...]) -> list[Number | Array]:
    """Return the numbers and arrays among the types, with tuples flattened."""
    found: list[Number | Array] = []
    for type_ in types:
        if isinstance(type_, Tuple):
            found += leaves(type_.items)
        elif not isinstance(type_, Static):
            found.append(type_)
    return found


def fits(value: int, dtype: str) -> bool:
    span: int = 2 ** (8 * SIZES[dtype])
    if dtype.startswith("u"):
        return 0 <= value < span
    return -span // 2 <= value < span // 2


def promote(a: Number, b: Number) -> Number:
    """Return the type of arithmetic on the two.

    The rules are NumPy's, but an integer never widens a float, and uint64 with a signed integer stays uint64.
    """
    low, high = sorted((a, b), key=_precedence)
    if low.weak:
        return high
    if low.kind == "f" and high.kind == "c":
        holding_low = Number(complex_of(low.dtype))
        if high.weak or SIZES[holding_low.dtype] > SIZES[high.dtype]:
            return holding_low
    if low.kind == "i" and high.kind == "u" and high.dtype != UINT.dtype:
        return Number(f"int{2 * 8 * SIZES[high.dtype]}")  # Twice the bits hold both.
    return high


def _precedence(number: Number) -> tuple[int, bool, int, str]:
    return number.rank, not number.weak, SIZES[number.dtype], number.kind


def join(a: Type, b: Type) -> Type:
    """The one type of a variable that is given both."""
    if a == b:
        return a
    if isinstance(a, Number) and isinstance(b, Number):
        return promote(a, b)
    if isinstance(a, Array) and isinstance(b, Array) and (a.dtype, a.ndim, a.random) == (b.dtype, b.ndim, b.random):
        return replace(a, origins=a.origins | b.origins, strided=a.strided or b.strided)
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        return Tuple(tuple(map(join, a.items, b.items)), a.names if a.names == b.names else ())
    raise RefusalError(f"a value has one type in a kernel, and this would be both {a} and {b}.")
