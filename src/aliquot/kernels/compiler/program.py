"""One variant of a kernel, translated for one backend."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from numbers import Number as Numeric
from typing import Any, NamedTuple

from aliquot.kernels.compiler.for_cpu import cpu_lines
from aliquot.kernels.compiler.for_cuda import cuda_lines
from aliquot.kernels.compiler.scope import Backend, Unit
from aliquot.kernels.compiler.source import Source
from aliquot.kernels.compiler.statements import Function
from aliquot.kernels.compiler.tree import Barrier
from aliquot.kernels.compiler.values import Value, gather
from aliquot.kernels.errors import KernelError
from aliquot.kernels.types import BOOL, GROUP, INT, PRIVATE, Array, Number, Static, Tuple, Type, Variant

MAX_GROUP_BYTES = 48 * 1024  # what every CUDA GPU gives a block
MAX_PRIVATE_BYTES = 32 * 1024


class Options(NamedTuple):
    masked: bool = True
    fastmath: bool = False


class Program:
    def __init__(self, source: Source, variant: Variant, options: Options, backend: Backend) -> None:
        self.name = source.function.__name__
        self.variant = variant
        self.options = options
        self.backend = backend
        self.stored = variant.stored()

        unit = Unit(variant, backend)
        numbers = count()  # of the stored arguments
        names = source.function.__code__.co_varnames  # The parameters come first.
        arguments = {
            name: self._argument(type_, numbers) for name, type_ in zip(names, variant.arguments, strict=False)
        }
        kernel = Function(unit, source, caller=None, arguments=arguments)
        has_group_arrays = any(allocation.origin == GROUP for allocation in kernel.allocations)
        self.grouped = kernel.has(Barrier) or has_group_arrays or not options.masked  # It runs a group at a time.

        parameters = [f"p{number}" for number in range(len(self.stored))]
        write_kernel = cpu_lines if backend == "cpu" else cuda_lines
        lines = write_kernel(kernel, parameters, grouped=self.grouped, masked=options.masked)
        used = _reachable(unit, lines)
        _check_sizes(kernel, sum(unit.private_bytes[name] for name in used))
        definitions = [line for name in used for line in unit.definitions[name]]
        self.text = "\n".join([*definitions, *lines, ""])
        self.written = sorted(origin for origin in unit.written if origin >= 0)  # the arguments that it writes to
        self.checks = list(unit.checks)
        self._captures = list(unit.captures.values())

    def _argument(self, type_: Type, numbers: Iterator[int]) -> Value:
        if isinstance(type_, Tuple):
            return gather([self._argument(item, numbers) for item in type_.items], type_.names)
        if isinstance(type_, Static):
            return Value("None", type_)
        number = next(numbers)
        stored = self.stored[number]
        if isinstance(stored, Array):
            return Value(f"p{number}", Array(stored.dtype, stored.ndim, frozenset({number})))
        return Value(f"(p{number} != 0)" if stored == BOOL else f"p{number}", stored)

    def is_current(self) -> bool:
        """Return False once a constant or a function that it uses has been replaced, as happens in a notebook."""
        for look_up, compiled_in in self._captures:
            now = look_up()
            if now is not compiled_in and not _is_equal_number(now, compiled_in):
                return False
        return True

    def request(self) -> dict[str, Any]:
        """All that the compiler is told, but for the target."""
        parameters = [_parameter(leaf) for leaf in self.stored]
        per_axis = 1 if self.backend == "cpu" else 2  # the range's size, and on a GPU the launch's first group
        parameters += [_parameter(INT)] * (per_axis * len(self.variant.group))
        return {"backend": self.backend, "text": self.text, "parameters": parameters, "fastmath": self.options.fastmath}

    def digest(self) -> str:
        return hashlib.sha256(f"{self.request()}".encode() + _compiler_source(self.backend)).hexdigest()[:32]


def _is_equal_number(a: Any, b: Any) -> bool:
    """Compare by value, since a property gives a new object each time."""
    return type(a) is type(b) and isinstance(a, Numeric | tuple) and repr(a) == repr(b)


def _parameter(type_: Number | Array) -> tuple[str, int, bool]:
    """Describe a parameter to the compiler: its dtype, its number of axes, and whether it is strided."""
    if isinstance(type_, Array):
        return type_.dtype, type_.ndim, type_.strided
    dtype = "uint8" if type_ == BOOL else type_.dtype
    return dtype, 0, False


@cache
def _compiler_source(backend: Backend) -> bytes:
    return files(__package__).joinpath(f"numba_{backend}.py").read_bytes()


def _reachable(unit: Unit, lines: list[str]) -> list[str]:
    """Return the device functions that the lines call, callees first. Typing leaves unused versions behind."""
    words = _words_in(lines)
    used = []
    for name in reversed(unit.definitions):
        if name in words:
            used.append(name)
            words |= _words_in(unit.definitions[name])
    return used[::-1]


def _words_in(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def _check_sizes(kernel: Function, in_callees_bytes: int) -> None:
    _check_size(kernel, GROUP, MAX_GROUP_BYTES, elsewhere_bytes=0)
    _check_size(kernel, PRIVATE, MAX_PRIVATE_BYTES, elsewhere_bytes=in_callees_bytes)


def _check_size(kernel: Function, origin: int, limit: int, elsewhere_bytes: int) -> None:
    arrays = [allocation for allocation in kernel.allocations if allocation.origin == origin]
    size = elsewhere_bytes + sum(array.size_bytes for array in arrays)
    if size <= limit:
        return
    place = max(arrays, key=lambda array: array.size_bytes).place if arrays else kernel.place
    what = "group" if origin == GROUP else "private"
    message = f"{what} arrays take {size} bytes, and the limit is {limit}. Pass scratch space as an argument."
    raise KernelError(place.explain(message))
