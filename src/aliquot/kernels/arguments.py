"""A launch's arguments: their types, and their bytes as both backends take them."""

import ctypes
import struct
from collections.abc import Iterable, Sequence
from math import prod
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from aliquot.kernels.errors import RefusalError
from aliquot.kernels.types import BOOL, INT, SIZES, UINT, Array, Number, Static, Tuple, Type, weak

# The struct module's format for each dtype.
_LETTERS = {name: np.dtype(name).char for name in SIZES} | {"complex64": "ff", "complex128": "dd"}
_PYTHON_NUMBERS: dict[type, Number] = {bool: BOOL, int: INT, float: weak("f", "float64"), complex: weak("c", "float64")}

_ARRAY_HEADER_WORDS = 5  # before an array's shape and strides


class View(NamedTuple):
    """An array's memory, on the host or on a GPU."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: "np.dtype[Any]"
    read_only: bool
    on_gpu: bool
    contiguous: bool
    stream: int | None = None


def _dtype_name(dtype: "np.dtype[Any]") -> str:
    if dtype.name not in SIZES or not dtype.isnative:
        raise RefusalError(f"is of {dtype}, and kernels take {', '.join(SIZES)}. Convert it with .astype().")
    return dtype.name


def view_of(value: Any) -> View | None:
    """Return None for anything that is not an array."""
    if isinstance(value, np.ndarray):
        return _host_view(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _gpu_view(interface)


def _host_view(array: "np.ndarray[Any, Any]") -> View:
    flags = array.flags
    if not flags.aligned:
        raise RefusalError("is not aligned in memory. Pass a copy.")
    if type(array) is not np.ndarray and hasattr(array, "mask"):
        raise RefusalError("is a masked array. Pass its .data and its .mask.")
    if flags.carray and array.size and array.dtype.kind in "biufc":
        address = ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # .ctypes takes three times as long.
    else:
        address = array.ctypes.data
    read_only = not flags.writeable
    on_gpu = False  # Keywords would slow every launch.
    return View(address, array.shape, array.strides, array.dtype, read_only, on_gpu, flags.c_contiguous)


def _gpu_view(interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise RefusalError("is a masked array. Pass its data and its mask.")
    shape = tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    address, read_only = interface["data"]
    dense_strides = tuple(dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(interface.get("strides") or dense_strides)
    axes = zip(shape, strides, dense_strides, strict=True)
    contiguous = 0 in shape or all(size == 1 or stride == dense for size, stride, dense in axes)
    on_gpu = True
    return View(address or 0, shape, strides, dtype, read_only, on_gpu, contiguous, interface.get("stream"))


def fingerprint(value: Any, leaves: list[Any]) -> Any:
    """Return a key that is quick to hash, and from which `type_of` can tell the value's type.

    What a launch has to pass of the value is added to `leaves`.
    """
    if type(value) not in _PYTHON_NUMBERS:
        view = view_of(value)
        if view:
            leaves.append(view)
            return np.ndarray, view.dtype, len(view.shape), view.contiguous
    if isinstance(value, int | float | complex | np.generic):
        leaves.append(value)
        high_bits = value >> 63 if isinstance(value, int) else 0  # -1 or 0 if it fits int64, and 1 if only uint64
        return type(value), high_bits
    if isinstance(value, tuple):
        return tuple, getattr(value, "_fields", ()), *(fingerprint(item, leaves) for item in value)
    if value is None or isinstance(value, FunctionType | type | np.dtype):
        return Static(value)
    message = f"is a {type(value).__name__}, and kernels take arrays, numbers, tuples and functions."
    if isinstance(value, list | range) or hasattr(value, "__array__"):
        message += " Make it an array, with np.asarray."
    raise RefusalError(message)


def type_of(key: Any) -> Type:
    """Return the type of a value, from its fingerprint."""
    if isinstance(key, Static):
        return key
    python_type, *details = key
    if python_type is tuple:
        names, *items = details
        return Tuple(tuple(map(type_of, items)), names)
    if python_type is np.ndarray:
        dtype, ndim, contiguous = details
        if not ndim:
            raise RefusalError("is an array with no axes. Pass its .item(), or give it one with .reshape(1).")
        return Array(_dtype_name(dtype), ndim, strided=not contiguous)
    if issubclass(python_type, np.generic):
        return Number(_dtype_name(np.dtype(python_type)))
    (high_bits,) = details
    if high_bits not in (-1, 0, 1):
        raise RefusalError("needs more than 64 bits. Pass a float.")
    if high_bits == 1:
        return UINT
    return next(type_ for base, type_ in _PYTHON_NUMBERS.items() if issubclass(python_type, base))


def group_counts(sizes: tuple[int, ...], group: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many groups cover each axis of a range, partial ones included."""
    return tuple((size + width - 1) // width for size, width in zip(sizes, group, strict=True))


def _letters_of(type_: Number | Array) -> str:
    if isinstance(type_, Array):
        return "q" * (_ARRAY_HEADER_WORDS + 2 * type_.ndim)
    return _LETTERS[type_.dtype]


class Packer:
    """Lays out a launch's arguments as a C struct, with `trailing` integers after them.

    An array is as numba has it: two null pointers, its size, its item size, its address, its shape and its strides.
    """

    def __init__(self, stored: Sequence[Number | Array], trailing: int) -> None:
        self._stored = stored
        self.letters = "".join(map(_letters_of, stored)) + "q" * trailing  # one for each parameter of a CUDA kernel
        self._struct = struct.Struct(self.letters)
        self.offsets = []
        for index, letter in enumerate(self.letters):
            end = struct.calcsize(self.letters[: index + 1])  # with any padding before it
            self.offsets.append(end - struct.calcsize(letter))

    def pack(self, leaves: Sequence[Any], trailing: Iterable[int]) -> bytes:
        values: list[Any] = []
        for type_, leaf in zip(self._stored, leaves, strict=True):
            if isinstance(leaf, View):
                values += (0, 0, prod(leaf.shape), leaf.dtype.itemsize, leaf.address, *leaf.shape, *leaf.strides)
            elif type_.dtype[0] == "c":  # complex
                values += (leaf.real, leaf.imag)
            else:
                values.append(leaf)
        return self._struct.pack(*values, *trailing)
