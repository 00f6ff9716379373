"""Builds deep.c in each way that a library reaches the driver, and says what it prints when it is limited."""

import subprocess

from aliquot.support.native import NATIVE_DIR
from tests.helpers import ROOT

DRIVERS = [NATIVE_DIR / "libcuda.so.1", NATIVE_DIR / "libnvidia-ml.so.1"]
BUILDS = {
    "linked": ["-DLINKED", "-Wl,-z,lazy", *DRIVERS],
    "hardened": ["-DLINKED", "-fno-plt", "-Wl,-z,now,-z,relro", *DRIVERS],
    "lookups": ["-Wl,-z,now,-z,relro"],
}
LOOKUP_ROUTES = ["constructor", "call", "cuGetProcAddress", "cuGetProcAddress_v2", "RTLD_DEFAULT", "NVML"]
LINKED_ROUTES = [*LOOKUP_ROUTES, "table", "RTLD_NEXT", "lazy call"]


def compile_c(output, *arguments, source=None):
    flags = ["-D_GNU_SOURCE", "-Wall", "-Werror", "-I", ROOT / "native/include"]
    inputs = ["-xc", "-", "-xnone"] if source else []
    subprocess.run(["cc", *flags, *inputs, *arguments, "-ldl", "-o", output], input=source, text=True, check=True)


def compile_library(output, *arguments, source=None):
    compile_c(output, "-shared", "-fPIC", *arguments, source=source)


def all_limited(build):
    return dict.fromkeys(LOOKUP_ROUTES if build == "lookups" else LINKED_ROUTES, "limited")


def by_route(output):
    return dict(line.split(": ") for line in output.splitlines())


def complaints(errors):
    """Returns the lines of a stderr, but for the one that tells a job of its memory limit."""
    return [line for line in errors.splitlines() if "reached its memory limit" not in line]
