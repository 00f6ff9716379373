"""Names for a test's script that calls Ascend's runtime directly. It shares no code with the product's driver."""

import ctypes
import json
import struct
import sys
import textwrap
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p  # noqa: F401

MIB = 2**20
HBM = 1


def python(script):
    return [sys.executable, "-c", "from tests.cann import *\n" + textwrap.dedent(script)]


def call(name, *arguments):
    """The status. A plain number is passed in 64 bits, which suits a parameter of any width."""
    library = ctypes.CDLL("libascendcl.so" if name.startswith("acl") else "libruntime.so")
    return library[name](*(c_uint64(each) if isinstance(each, int) else each for each in arguments))


def ok(name, *arguments):
    status = call(name, *arguments)
    assert status == 0, (name, status)


def new(name, *arguments, at=0):
    """What a call gives through its parameter at that place."""
    made = c_void_p()
    ok(name, *arguments[:at], byref(made), *arguments[at:])
    return made.value or 0


def used_bytes():
    free, total = c_size_t(), c_size_t()
    ok("rtMemGetInfoEx", HBM, byref(free), byref(total))
    return total.value - free.value


def kernel(name):
    image = name + b"\0"
    return new("aclrtBinaryGetFunction", new("aclrtBinaryLoadFromData", image, len(image), None, at=3), name, at=2)


def burner():
    function = kernel(b"burn")
    return lambda ns, stream=None: call("aclrtLaunchKernel", function, 1, struct.pack("Q", ns), 8, stream)


def tell(value):
    print(json.dumps(value), flush=True)


def pause():
    sys.stdin.readline()
