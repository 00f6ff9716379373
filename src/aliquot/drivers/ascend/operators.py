"""Real work for a chip's AI cores that needs no compiler: one of the operators that come with CANN."""

from ctypes import POINTER, byref, c_int, c_int8, c_int64, c_uint64, c_void_p

from aliquot.drivers.ascend import acl
from aliquot.drivers.errors import DriverError

_PACKAGE = "CANN's operators for this chip"
_FLOAT16 = 1
_FLOAT16_BYTES = 2
_PLAIN_LAYOUT = 2
_KEEP_PRECISION = 0

_SIZES = POINTER(c_int64)


class MatrixProduct:
    """The product of two square matrices of zeros in half precision, on the thread's device."""

    def __init__(self, side: int) -> None:
        operators = acl.load("libopapi.so", _PACKAGE)
        try:
            create = acl.load("libnnopbase.so", _PACKAGE)["aclCreateTensor"]
            self._plan = operators["aclnnMmGetWorkspaceSize"]
            self._run = operators["aclnnMm"]
        except AttributeError as error:
            raise DriverError(f"CANN: {error}. Install {_PACKAGE}", unsupported=True) from None
        create.argtypes = (_SIZES, c_uint64, c_int, _SIZES, c_int64, c_int, _SIZES, c_uint64, c_void_p)
        create.restype = c_void_p
        self._plan.argtypes = (c_void_p, c_void_p, c_void_p, c_int8, POINTER(c_uint64), POINTER(c_void_p))
        self._run.argtypes = (c_void_p, c_uint64, c_void_p, c_void_p)

        sizes = (c_int64 * 2)(side, side)
        strides = (c_int64 * 2)(side, 1)
        self._tensors = []
        for _ in ("left", "right", "product"):
            memory = acl.Memory(side * side * _FLOAT16_BYTES)
            memory.clear()
            self._tensors.append(create(sizes, 2, _FLOAT16, strides, 0, _PLAIN_LAYOUT, sizes, 2, memory.handle))
        self._workspace: acl.Memory | None = None

    def launch(self, stream: acl.Stream) -> None:
        """It returns before the product has been computed."""
        workspace_bytes = c_uint64()
        plan = c_void_p()  # Each is good for one launch.
        status = self._plan(*self._tensors, _KEEP_PRECISION, byref(workspace_bytes), byref(plan))
        acl.check(status, "aclnnMmGetWorkspaceSize")
        if workspace_bytes.value and self._workspace is None:  # The same shapes always need the same.
            self._workspace = acl.Memory(workspace_bytes.value)
        workspace = self._workspace.handle if self._workspace else None
        acl.check(self._run(workspace, workspace_bytes, plan, stream.handle), "aclnnMm")
