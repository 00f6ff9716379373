"""Allocating, copying and waiting, in the same words on either backend. None of it needs CuPy."""

import operator
import weakref
from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aliquot.drivers.nvidia import cuda
from aliquot.kernels import gpus
from aliquot.kernels.arguments import View, view_of
from aliquot.kernels.backends import default_backend, parse_backend
from aliquot.kernels.errors import KernelError


class DeviceArray:
    """Memory on a GPU. CuPy, PyTorch and numba take it without a copy, as in cupy.asarray(it)."""

    def __init__(self, shape: int | Sequence[int], dtype: DTypeLike, ordinal: int = 0) -> None:
        if not isinstance(shape, Sequence):
            shape = (shape,)
        self.shape = tuple(map(operator.index, shape))
        self.dtype = np.dtype(dtype)
        if min(self.shape, default=0) < 0 or self.dtype.hasobject:
            raise KernelError(f"a GPU can't hold an array of {self.dtype} with shape {self.shape}.")
        self.size = prod(self.shape)
        self.ndim = len(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.memory = cuda.Memory(gpus.context(ordinal), self.nbytes) if self.size else None
        if self.memory:
            weakref.finalize(self, self.memory.close)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.memory.handle if self.memory else 0
        read_only = False
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (address, read_only),
            "stream": cuda.LEGACY_STREAM,
        }

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise KernelError("this array is on a GPU. Copy it with to_host().")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def backend_of(array: Any) -> str:
    """Where an array is: "cpu", or "cuda:N"."""
    view = view_of(array)
    return f"cuda:{gpus.home_of([view])}" if view and view.on_gpu else "cpu"


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float64, backend: str | None = None) -> Any:
    ordinal = parse_backend(backend or default_backend())
    return np.empty(shape, dtype) if ordinal is None else DeviceArray(shape, dtype, ordinal)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float64, backend: str | None = None) -> Any:
    ordinal = parse_backend(backend or default_backend())
    if ordinal is None:
        return np.zeros(shape, dtype)
    array = DeviceArray(shape, dtype, ordinal)
    if array.memory:
        array.memory.clear()
    return array


def to_device(array: Any, backend: str | None = None) -> Any:
    """A copy, on every backend, so that writing to it never changes the original."""
    host = to_host(array)
    ordinal = parse_backend(backend or default_backend())
    if ordinal is None:
        return host
    copy = DeviceArray(host.shape, host.dtype, ordinal)
    if copy.memory:
        copy.memory.upload(host.ctypes.data)
    return copy


def to_host(array: Any) -> NDArray[Any]:
    """A NumPy copy, taken when the kernels that were launched have ended."""
    view = None if isinstance(array, np.ndarray) else view_of(array)
    if view is None:
        return np.array(array, order="C")
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    return _download(view)


def _download(view: View) -> NDArray[Any]:
    context = gpus.context(gpus.home_of([view]))
    if gpus.is_simulated(context.device):
        raise KernelError(
            f"{context.device.name} executes nothing, so its arrays hold no results. Use the CPU backend."
        )
    # All the bytes from its lowest element to its highest are copied. A negative stride reaches before the address.
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + view.dtype.itemsize, np.uint8)
    context.synchronize()
    context.download(span.ctypes.data, view.address - before, span.size)
    result: NDArray[Any] = np.ndarray(view.shape, view.dtype, buffer=span, offset=before, strides=view.strides)
    return result if view.contiguous else result.copy()


def synchronize(*arrays: Any) -> None:
    """Waits for the GPUs that hold these arrays, or with none for every GPU in use. The CPU has no queue."""
    if arrays:
        ordinals = {gpus.home_of([view]) for view in map(view_of, arrays) if view and view.on_gpu}
    else:
        ordinals = set(gpus.in_use)
    for ordinal in ordinals:
        gpus.context(ordinal).synchronize()
