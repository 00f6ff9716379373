"""Indexing, group and private arrays, and atomics."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from aliquot.kernels.compiler.scope import Allocation, Scope
from aliquot.kernels.compiler.tree import Barrier, Fill, Loop, Statement, Step
from aliquot.kernels.compiler.values import (
    Value,
    cast,
    derive,
    gather,
    index_value,
    integer,
    parts_of,
    static,
    tuple_code,
)
from aliquot.kernels.errors import RefusalError
from aliquot.kernels.types import GROUP, INT, NONE, PRIVATE, SIZES, Array, Number, Static, Tuple, complex_of

Index = Value | slice  # A slice's three parts are Values, or None.
_ATOMIC_INTEGERS = ("int32", "int64", "uint32", "uint64")
_ATOMICS_FOR_FLOATS = ("add", "min", "max")
_CUDA_ATOMICS = {"and": "and_", "or": "or_", "exchange": "exch", "compare_exchange": "cas"}


def array_type(value: Value) -> Array:
    if not isinstance(value.type, Array) or value.type.random:
        raise RefusalError(f"this is {value.type}, where an array is needed.")
    return value.type


def attribute(array: Value, name: str) -> Value:
    type_ = array_type(array)
    match name:
        case "shape":
            return gather([derive(f"int64({array.code}.shape[{axis}])", INT, array) for axis in range(type_.ndim)])
        case "size":
            return derive(f"int64({array.code}.size)", INT, array)
        case "ndim":
            return integer(type_.ndim)
        case "dtype":
            return static(np.dtype(type_.dtype))
    raise RefusalError(f"in a kernel an array has shape, size, ndim and dtype, but no {name}. Loop over its elements.")


def position(scope: Scope, index: Value, size: Value, what: str) -> str:
    """Return the code for an index into `what`.

    It is unsigned, since numba would test a signed index for counting from the end, which keeps loops from using SIMD.
    """
    index = index_value(index)
    code = index.code
    if isinstance(index.constant, int) and index.constant < 0:
        code = f"({size.code} + {code})"
    if scope.unit.variant.debug:
        check = scope.unit.check(scope.place, f"index {{}} is out of bounds for {what}, whose size is {{}}")
        code = f"in_bounds(fault, {check}, {code}, {size.code})"
    return f"uint64({code})"


def _positions(scope: Scope, array: Value, indices: Sequence[Index]) -> tuple[str, list[Value]]:
    """Return the code that goes between the brackets, and the values in it."""
    sizes = parts_of(attribute(array, "shape"))
    if len(indices) > len(sizes):
        raise RefusalError(f"{len(indices)} indices are too many for {array.type}.")
    codes = []
    used: list[Value] = []
    for axis, (index, size) in enumerate(zip(indices, sizes, strict=False)):
        if isinstance(index, slice):
            bounds = [part and index_value(part) for part in (index.start, index.stop, index.step)]
            _, _, step = bounds
            if step and not step.constant:
                raise RefusalError("a slice's step must be a constant, and not 0.")
            codes.append(":".join(part.code if part else "" for part in bounds))
            used += filter(None, bounds)
        else:
            codes.append(position(scope, index, size, f"axis {axis}"))
            used.append(index)
    return ", ".join(codes), used


def spread(index: Value) -> Sequence[Value]:
    """Return a tuple's parts, or else the one value."""
    return parts_of(index) if isinstance(index.type, Tuple) else [index]


def load(scope: Scope, array: Value, indices: Sequence[Index]) -> Value:
    """Return an element, or with too few indices or with slices a view."""
    type_ = array_type(array)
    code, used = _positions(scope, array, indices)
    fixed_axes = [index for index in indices if not isinstance(index, slice)]
    ndim = type_.ndim - len(fixed_axes)
    if ndim:
        return derive(f"{array.code}[{code}]", Array(type_.dtype, ndim, type_.origins), array, *used)
    return derive(f"{array.code}[{code}]", Number(type_.dtype), array, *used, volatile=True)


def store(scope: Scope, array: Value, indices: Sequence[Index], value: Value) -> None:
    element = load(scope, array, indices)
    if isinstance(element.type, Array):
        raise RefusalError("this sets many elements at once, which a kernel can't. Loop over them.")
    scope.unit.written |= array_type(array).origins
    scope.acts += 1
    scope.do(derive(f"{element.code} = {cast(value, element.type).code}", NONE, element, value, varies=True))


def atomic(operation: str, scope: Scope, array: Value, index: Value, *operands: Value) -> Value:
    type_ = array_type(array)
    indices = spread(index)
    allowed = list(_ATOMIC_INTEGERS)
    if operation in _ATOMICS_FOR_FLOATS:
        allowed += ["float32", "float64"]
    if type_.dtype not in allowed:
        raise RefusalError(f"atomic_{operation} works on {', '.join(allowed)}, and not on {type_.dtype}.")
    if PRIVATE in type_.origins:
        raise RefusalError("a private array needs no atomics, and a GPU has none for it.")
    if len(indices) != type_.ndim:
        raise RefusalError(f"{type_} needs {type_.ndim} indices. Give them as a tuple.")
    scope.unit.written |= type_.origins
    scope.acts += 1
    where, _ = _positions(scope, array, indices)
    given = ", ".join(cast(operand, Number(type_.dtype)).code for operand in operands)
    if scope.unit.backend == "cuda":
        code = f"cuda.atomic.{_CUDA_ATOMICS.get(operation, operation)}({array.code}, ({where}), {given})"
    else:
        code = f"atomic_{operation}({array.code}, ({where},), ({given},))"
    return derive(f"{type_.dtype}({code})", Number(type_.dtype), array, index, *operands, varies=True, volatile=True)


def dtype_name(value: Any, real: str) -> str | None:
    """Return the dtype that a Python object stands for, or None if it is none that kernels have."""
    if value is float:
        return real
    if value is complex:
        return complex_of(real)
    if not isinstance(value, type | str | np.dtype):
        return None
    try:
        name = np.dtype(value).name
    except TypeError:
        return None
    return name if name in SIZES else None


def dtype_of(scope: Scope, value: Value) -> str:
    if isinstance(value.type, Static):
        name = dtype_name(value.type.value, scope.unit.real)
        if name:
            return name
    raise RefusalError(f"this needs a dtype, such as np.float32 or an array's .dtype. Kernels have {', '.join(SIZES)}.")


def allocate(origin: int, scope: Scope, shape: Value, dtype: Value, fill: Value | None = None) -> Value:
    sizes = tuple(size.constant for size in spread(shape) if isinstance(size.constant, int) and size.constant > 0)
    if not sizes or len(sizes) != len(spread(shape)):
        raise RefusalError("the shape must be known when compiling: positive constants, or group_size().")
    allocation = Allocation(f"m{len(scope.allocations)}", origin, sizes, dtype_of(scope, dtype), scope.place)
    scope.allocations.append(allocation)
    array = Value(allocation.name, Array(allocation.dtype, len(sizes), frozenset({origin})), varies=origin == PRIVATE)
    if fill is not None and fill.type != NONE:
        scope.block += _filling(scope, allocation, cast(scope.keep(fill), Number(allocation.dtype)))
    return array


def _filling(scope: Scope, array: Allocation, value: Value) -> list[Statement]:
    """Return the statements that set every element of the array."""
    indices = [f"cell // {prod(array.shape[axis + 1 :])} % {size}" for axis, size in enumerate(array.shape)]
    set_cell = replace(value, code=f"{array.name}[{tuple_code(indices)}] = {value.code}", varies=True)
    body: list[Statement] = [Step(scope.place, set_cell)]
    cells = prod(array.shape)
    if array.origin == GROUP:
        if not value.known:
            raise RefusalError("a group array's fill must be a constant.")
        # In a loop, others may still be reading what the last turn left.
        return [Barrier(scope.place), Fill(scope.place, integer(cells), body=body), Barrier(scope.place)]
    return [Loop(scope.place, Value(f"range({cells})", NONE, varies=True), target="cell", body=body)]
