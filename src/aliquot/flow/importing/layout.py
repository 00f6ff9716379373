"""Where a project keeps its code: beside a workflow's file, at its top, or in `src`."""

import ast
import json
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path
from typing import NamedTuple

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "pixi.toml")


class Layout(NamedTuple):
    module: str  # the name to import the file under
    folders: list[Path]  # to put first on sys.path
    package_roots: list[Path]  # those of them that a task's child Pythons get too
    notice: str = ""


def layout_of(file: Path, text: str, project: Path | None) -> Layout:
    """Return how to import the file that holds `text`. `project` is the folder with [tool.aliquot], if there is one."""
    folder = file.absolute().parent
    source = source_folder(folder, project)
    roots = []
    notice = ""
    if source and (hidden := hidden_by(source)):
        notice = (
            f"{os.path.relpath(source)} is left off Python's path, since it would hide the installed {hidden}. "
            "Rename yours, or install the project with pip install -e."
        )
    elif source:
        roots.append(source)
    tops = [project] if project else []

    # Only a file that needs it gets a name in its package, since the name is part of its tasks' hashes.
    if levels := _relative_import_levels(text):
        root, module = _place_in_package(file, levels, source)
        roots = _unique([root, *roots])
        return Layout(module, _unique([*roots, *tops]), roots, notice)
    return Layout(_top_level_name(file), _unique([folder, *tops, *roots]), roots, notice)


def _unique(folders: list[Path]) -> list[Path]:
    return list(dict.fromkeys(folders))


def _top_level_name(file: Path) -> str:
    name = file.stem
    is_taken = name in sys.modules or name in sys.stdlib_module_names
    return name if name.isidentifier() and not is_taken else "__workflow__"


def source_folder(folder: Path, project: Path | None) -> Path | None:
    """Return the `src` of the project that the folder is in. With no file to mark its top, that is the current one."""
    folder = folder.resolve()
    above = (folder, *folder.parents)
    marked = (each for each in above if any(os.path.isfile(each / name) for name in _PROJECT_FILES))
    tops = [next(marked, None), project, folder]
    if Path.cwd() in above:
        tops.append(Path.cwd())
    for top in filter(None, tops):
        if _holds_python(top / "src"):
            return top / "src"
    return None


def _holds_python(source: Path) -> bool:
    if os.path.exists(source / "__init__.py"):  # Then it is a package itself, as in `import src.model`.
        return False
    return any(any(source.glob(pattern)) for pattern in ("*.py", "*/*.py", "*/*/*.py"))


def hidden_by(source: Path) -> str | None:
    """Return a library that a module in `source` would take the place of. A plain copy of the project is none."""
    if source in [Path(entry).resolve() for entry in sys.path]:
        return None
    names = [path.stem for path in source.glob("*.py")]
    names += [path.parent.name for path in source.glob("*/__init__.py")]
    for name in sorted(names):
        if name in sys.stdlib_module_names:
            return name
        spec = PathFinder.find_spec(name)
        is_installed = spec and spec.origin and "-packages/" in spec.origin
        if is_installed and not _is_plain_copy(name, source.parent):
            return name
    return None


def _is_plain_copy(name: str, top: Path) -> bool:
    """Return whether the installed module came from this project, and has no compiled part that `src` would lack."""
    from importlib import metadata

    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("url") != top.as_uri():
            continue
        files = [file for file in distribution.files or () if file.parts[0] in (name, f"{name}.py")]
        return bool(files) and not any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)
    return False


def _relative_import_levels(text: str) -> int:
    """Return how many packages deep the module must be: 2 if it has `from .. import x`."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # Importing it will say where.
        return 0
    return max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)


def _place_in_package(file: Path, levels: int, source: Path | None) -> tuple[Path, str]:
    """Return the folder that holds the file's outermost package, and the file's full name from there."""
    file = file.absolute().parent.resolve() / file.name
    if source and source in file.parents[levels:]:
        root = source
    else:
        root = file.parents[min(levels, len(file.parents) - 1)]
        while (root / "__init__.py").exists() and root != root.parent:
            root = root.parent
    parts = file.with_suffix("").relative_to(root).parts
    return root, ".".join(parts).removesuffix(".__init__")
