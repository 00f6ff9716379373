"""NVML for callers that ask again and again. They keep their own buffers, since nvidia-ml-py builds objects on each
call that cost more than the driver's answer."""

from collections.abc import Callable

import pynvml

from aliquot.model.readings import Missing

LASTING = (Missing.NOT_SUPPORTED, Missing.NO_PERMISSION)  # not worth asking again

_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: Missing.NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: Missing.NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION: Missing.NO_PERMISSION,
    pynvml.NVML_ERROR_IN_USE: Missing.IN_USE,
}
_GONE = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_GPU_NOT_FOUND,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_UNINITIALIZED,
)


def reason(status: int) -> Missing:
    """Why one figure is missing. Raises if the whole GPU is."""
    if status in _GONE:
        raise pynvml.NVMLError(status)
    return _REASONS.get(status, Missing.FAILED)


def function(*names: str) -> Callable[..., int]:
    """The first of these that the driver has. It returns NVML's status."""
    found = (getattr(pynvml.nvmlLib, name) for name in names if hasattr(pynvml.nvmlLib, name))
    return next(found, lambda *_: int(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND))
