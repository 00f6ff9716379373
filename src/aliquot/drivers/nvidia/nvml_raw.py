"""NVML for callers that ask again and again.

They keep their own buffers, since nvidia-ml-py builds objects on each call that cost more than the driver's answer.
"""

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


def raise_if_gone(status: int) -> None:
    if status in _GONE:
        raise pynvml.NVMLError(status)


def reason(status: int) -> Missing:
    """Return why one figure is missing. Raise NVMLError if the whole GPU is gone."""
    raise_if_gone(status)
    return _REASONS.get(status, Missing.FAILED)


def function(*names: str) -> Callable[..., int]:
    """Return the first of these functions that the driver has. Calling it gives NVML's status."""
    for name in names:
        if hasattr(pynvml.nvmlLib, name):
            found: Callable[..., int] = getattr(pynvml.nvmlLib, name)
            return found
    return _not_found


def _not_found(*_arguments: object) -> int:
    return int(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
