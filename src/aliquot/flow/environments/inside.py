"""The steps that run under the environment's own Python, here or on a compute node."""

import json
import os
import py_compile
import runpy
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from aliquot.support.errors import AliquotError


def _compile(path: str) -> None:
    # Some packages carry templates, or files for Python 2.
    with suppress(py_compile.PyCompileError), warnings.catch_warnings(action="ignore"):
        # By hash, since a copy or a restore changes the files' times, and nothing could be compiled again.
        py_compile.compile(path, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)


def bytecode(site: str) -> None:
    # Packages' own tests are half of the work, and no job imports them.
    files = [str(path) for path in Path(site).rglob("*.py") if "tests" not in path.relative_to(site).parts[1:-1]]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(_compile, filter(os.path.isfile, files), chunksize=50))


def imports(project: str, *sources: str) -> None:
    """Prints the files outside the environment that the kernels' sources import."""
    from aliquot.kernels.build import import_kernels

    os.chdir(project)
    sys.path.insert(0, project)
    for source in sources:
        import_kernels(source)
    named = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    files = {Path(name).absolute() for name in named if isinstance(name, str)} | {
        Path(source).absolute() for source in sources if os.path.isfile(source)
    }
    own = (f for f in files if not (f.is_relative_to(sys.prefix) or f.is_relative_to(Path(os.__file__).parent)))
    print("\n" + json.dumps(sorted(os.path.relpath(file) for file in own)))


def kernels(project: str, folder: str) -> None:
    os.chdir(project)
    sys.path.insert(0, project)
    sys.argv[1:] = ["kernels", "build", "--out", folder]
    runpy.run_module("aliquot", run_name="__main__")


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except (AliquotError, OSError) as error:
        print(f"aliquot: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
