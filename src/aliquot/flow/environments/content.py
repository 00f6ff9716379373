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
    """Yield a package's files, relative to `root`, without hidden ones or what builds and imports leave."""
    if not root.is_dir():
        raise InputError(f"the local package {root} is not there. Restore it, or remove it from the project.")
    is_python_package = (root / "pyproject.toml").exists() or (root / "setup.py").exists()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        kept = [name for name in subfolders if _holds_source(here / name)]
        if is_python_package and here == root:
            kept = [name for name in kept if name not in _MADE_BY_BUILDS]
        subfolders[:] = sorted(kept)  # os.walk enters only these.
        relative = here.relative_to(root)
        for name in sorted(files):
            if not name.startswith(".") and (here / name).is_file():
                yield relative / name


def _holds_source(folder: Path) -> bool:
    name = folder.name
    if name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__":
        return False
    if (folder / "pyvenv.cfg").exists():
        return False
    leads_back_up = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not leads_back_up


def tree_digest(root: Path) -> str:
    """Digest a local package, which is a folder or one file."""
    if root.is_file():
        return file_digest(root) or ""
    return digest([(name, file_digest(root / name)) for name in source_files(root)])


def copy_tree(root: Path, target: Path) -> None:
    for name in source_files(root):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / name, target / name)
        if os.access(root / name, os.X_OK):
            (target / name).chmod((target / name).stat().st_mode | 0o111)
