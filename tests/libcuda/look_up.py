"""Reads lookups from stdin, makes them in the driver, and prints where each led."""

import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p


class Place(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_void_p), ("symbol", c_char_p), ("start", c_void_p)]


driver = ctypes.CDLL("libcuda.so.1")


def describe(address):
    """The library, and the symbol or else the offset in it."""
    place = Place()
    if not address or not ctypes.CDLL(None).dladdr(c_void_p(address), byref(place)):
        return None
    name = place.symbol.decode() if place.start == address else address - place.base
    return [os.path.basename(place.file.decode()), name]


def look_up(route, name, version, flags):
    if route == "dlsym":
        return [0, describe(ctypes.cast(getattr(driver, name, None), c_void_p).value)]
    address, status = c_void_p(), c_int(-1)
    arguments = [name.encode(), byref(address), version, c_uint64(flags)]
    if route == "cuGetProcAddress":
        return [driver.cuGetProcAddress(*arguments), describe(address.value)]
    result = driver.cuGetProcAddress_v2(*arguments, byref(status))
    return [[result, status.value], describe(address.value)]


version = c_int()
driver.cuDriverGetVersion(byref(version))
json.dump({"version": version.value, "answers": [look_up(*lookup) for lookup in json.load(sys.stdin)]}, sys.stdout)
