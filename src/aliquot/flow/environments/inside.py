"""The steps that run under the environment's own Python, here or on a compute node."""

import json
import os
import py_compile
import runpy
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from aliquot.flow.cache.sources import Module, Sources
from aliquot.flow.importing.launches import without_launches
from aliquot.flow.importing.layout import hidden_by, layout_of, source_folder
from aliquot.flow.tasks import imported_for_a_run
from aliquot.support.errors import AliquotError


def _compile(path: str) -> None:
    # Some packages carry templates, or files for Python 2.
    with suppress(py_compile.PyCompileError), warnings.catch_warnings(action="ignore"):
        # By hash, since a copy or a restore changes the files' times, and nothing could be compiled again.
        py_compile.compile(path, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)


def bytecode(site: str) -> None:
    # Packages' own tests are half of the work, and no job imports them.
    files = [str(path) for path in Path(site).rglob("*.py") if "tests" not in path.relative_to(site).parts[1:-1]]
    with ProcessPoolExecutor(max_workers=2) as pool:
        list(pool.map(_compile, filter(os.path.isfile, files), chunksize=50))


def _importable(project: str, sources: Sequence[str]) -> list[str]:
    """Enter the project, and return the kernels' files and modules as a workflow would import them."""
    top = Path(project)
    os.chdir(top)
    imported_for_a_run.append(top)  # A workflow that started now would wait for this very step.
    source_root = source_folder(top, top)
    if source_root and not hidden_by(source_root):
        sys.path.insert(0, str(source_root))
    sys.path.insert(0, project)
    modules = Sources()
    modules.install()
    return [_module_or_file(source, top, modules) if os.path.isfile(source) else source for source in sources]


def _module_or_file(source: str, project: Path, modules: Sources) -> str:
    """Return a module's name for a file that can't simply be run: one in a package, or one that starts a workflow."""
    file = Path(source).absolute()
    try:
        text = decode_source(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing it will say why.
        return source
    layout = layout_of(file, text, project)
    definitions = without_launches(text)
    if "." not in layout.module and definitions == text:
        return source
    sys.path[:0] = map(str, layout.folders)
    modules.modules[layout.module] = Module(str(file), definitions)
    return layout.module


def imports(project: str, *sources: str) -> None:
    """Prints the files outside the environment that the kernels' sources import."""
    from aliquot.kernels.build import import_kernels

    for source in _importable(project, sources):
        import_kernels(source)
    files = {Path(source).absolute() for source in sources if os.path.isfile(source)}
    for module in list(sys.modules.values()):
        name = getattr(module, "__dict__", {}).get("__file__")  # A lazy module would load on being asked directly.
        if isinstance(name, str):
            files.add(Path(name).absolute())
    stdlib = Path(os.__file__).parent
    own = [file for file in files if not file.is_relative_to(sys.prefix) and not file.is_relative_to(stdlib)]
    print("\n" + json.dumps(sorted(os.path.relpath(file) for file in own)))


def kernels(project: str, folder: str, *sources: str) -> None:
    sys.argv[1:] = ["kernels", "build", "--out", folder, "--", *_importable(project, sources)]
    runpy.run_module("aliquot", run_name="__main__")


_STEPS: dict[str, Callable[..., None]] = {"bytecode": bytecode, "imports": imports, "kernels": kernels}

if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    try:
        _STEPS[step](*arguments)
    except (AliquotError, OSError) as error:
        print(f"aliquot: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
