"""Builds counting_driver.c. It needs no test tools, so the benchmarks use it too."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def counting_driver(folder, real_driver, environment):
    """The variables that put the counting driver in the real one's place."""
    (folder / "counting").mkdir()
    flags = ["-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I", HERE.parents[1] / "native/include"]
    library = folder / "counting/libcuda.so.1"
    subprocess.run(
        ["cc", *flags, HERE / "counting_driver.c", "-Wl,-soname,libcuda.so.1", "-ldl", "-o", library], check=True
    )
    search_path = ":".join(filter(None, (str(library.parent), environment.get("LD_LIBRARY_PATH"))))
    return {"REAL_DRIVER": str(real_driver), "LD_LIBRARY_PATH": search_path}
