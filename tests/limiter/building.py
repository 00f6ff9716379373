import subprocess
import sys

from tests.helpers import ROOT

FIND_DRIVER = """
import ctypes
ctypes.CDLL("libcuda.so.1")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "libcuda.so" in line))
"""


def ascend_flags(libraries):
    """For a program that uses device.h."""
    return ["-DASCEND", f"-L{libraries}", "-lascendcl", "-lruntime"]


def build(lab, name, folder, *flags):
    """Compiles one of this folder's programs against the machine's driver."""
    if lab.is_ascend:
        driver = ascend_flags(lab.machine.libraries)
    else:
        driver = [lab.spawn([sys.executable, "-c", FIND_DRIVER]).finish()[0].strip()]
    source, warnings = ROOT / f"tests/limiter/{name}.c", ["-Wall", "-Wextra", "-Werror"]
    command = ["cc", "-O1", "-g", "-D_GNU_SOURCE", *warnings, "-I", ROOT / "native/include", *flags, source, *driver]
    subprocess.run([*command, "-pthread", "-ldl", "-o", folder / name], check=True)
    return folder / name
