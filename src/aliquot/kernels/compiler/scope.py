"""What the translation of one kernel, and of one function in it, has found so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from types import FunctionType
from typing import Any, Literal, NamedTuple

from aliquot.kernels.compiler.source import Source
from aliquot.kernels.compiler.tree import Statement, Step
from aliquot.kernels.compiler.values import Value
from aliquot.kernels.errors import Place
from aliquot.kernels.types import SIZES, Type, Variant

Backend = Literal["cpu", "cuda"]


class Allocation(NamedTuple):
    """A group array or a private array."""

    name: str
    origin: int
    shape: tuple[int, ...]
    dtype: str
    place: Place

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * SIZES[self.dtype]


class Routine(NamedTuple):
    """A device function, for one list of argument types."""

    name: str
    returns: Type
    acts: bool  # It does more than give a value.


class Check(NamedTuple):
    """Something that debug mode tests."""

    place: Place
    message: str  # to be formatted with two integers


@dataclass
class Unit:
    """What is shared by a kernel and all the device functions that it calls."""

    variant: Variant
    backend: Backend
    definitions: dict[str, list[str]] = field(default_factory=dict)  # each device function's lines, callees first
    routines: dict[object, Routine] = field(default_factory=dict)
    private_bytes: dict[str, int] = field(default_factory=dict)  # by definition
    checks: dict[Check, int] = field(default_factory=dict)
    written: set[int] = field(default_factory=set)  # arrays' origins
    # For each value from outside that is compiled in: how to look it up again, and what was found.
    captures: dict[object, tuple[Callable[[], Any], Any]] = field(default_factory=dict)
    active: list[FunctionType] = field(default_factory=list)  # the functions being translated, the kernel first
    real: str = field(init=False)  # the dtype of Python's floats

    def __post_init__(self) -> None:
        self.real = self.variant.real

    def check(self, place: Place, message: str) -> int:
        """Register a check for debug mode, and return its number."""
        return self.checks.setdefault(Check(place, message), len(self.checks) + 1)


class Scope(ABC):
    """What the parts of the compiler see of the function that is being translated."""

    def __init__(self, unit: Unit, source: Source, caller: Place | None) -> None:
        self.unit = unit
        self.source = source
        self.caller = caller  # None in the kernel itself
        self.place = source.place(source.node, caller)
        self.block: list[Statement] = []
        self.allocations: list[Allocation] = []
        self.acts = 0  # stores, atomics and calls of routines that act

    def do(self, value: Value) -> None:
        """Add a statement that evaluates the value for its effect."""
        self.block.append(Step(self.place, value))

    @abstractmethod
    def keep(self, value: Value) -> Value:
        """Compute the value once, before the statement that is being translated, and return it as a temporary."""

    @abstractmethod
    def call(self, function: Callable[..., Any], values: Sequence[Value], named: Mapping[str, Value] = {}) -> Value:
        """Translate a call of a device function."""
