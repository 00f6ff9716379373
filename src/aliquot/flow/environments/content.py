"""Names for content, whatever its place and age."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from aliquot.support.errors import InputError

_MADE_BY_BUILDS = ("build", "dist", "target")  # at a Python package's top


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None


def source_files(root: Path) -> Iterator[Path]:
    """Relative to `root`. Leaves out what is hidden, and what building or importing leaves behind."""
    if not root.is_dir():
        raise InputError(f"the local package {root} is not there. Restore it, or remove it from the project.")
    built = _MADE_BY_BUILDS if (root / "pyproject.toml").exists() or (root / "setup.py").exists() else ()
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__")
            and not (here == root and name in built)
            and not (here / name / "pyvenv.cfg").exists()
            and not ((here / name).is_symlink() and here.resolve().is_relative_to((here / name).resolve()))
        )
        inside = here.relative_to(root)
        yield from (inside / name for name in sorted(files) if name[0] != "." and (here / name).is_file())


def tree_digest(root: Path) -> str:
    return (
        file_digest(root) or "" if root.is_file() else digest([(f, file_digest(root / f)) for f in source_files(root)])
    )


def copy_tree(root: Path, target: Path) -> None:
    for name in source_files(root):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / name, target / name)
        if os.access(root / name, os.X_OK):
            (target / name).chmod((target / name).stat().st_mode | 0o111)
