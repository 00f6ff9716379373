"""Finds a project, and what its pyproject.toml chooses."""

import os
import re
from pathlib import Path
from typing import Any

from aliquot.config.project import Project, parse_project, settings_table
from aliquot.support.errors import InputError, located

DEFAULT_STORE = ".aliquot/store"  # In the project, which jobs must see in any case.


def find_project(start: Path) -> Path | None:
    """The nearest folder at or above `start` whose pyproject.toml has a [tool.aliquot] table."""
    start = start.resolve()
    for folder in (start, *start.parents):
        if _has_aliquot_table(folder / "pyproject.toml"):
            return folder
    return None


def _has_aliquot_table(path: Path) -> bool:
    # Someone else's file further up may be unreadable or broken, and is no concern of ours.
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    if b"aliquot" not in read(path).lower().replace(b"\0", b""):  # Without its zeros, UTF-16 can be searched too.
        return False
    pyproject = read_toml(path)
    with located(str(path)):
        return settings_table(pyproject) is not None


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def read_toml(path: Path) -> dict[str, Any]:
    from aliquot.support.documents import load_toml

    data = read(path)
    with located(str(path)):
        return load_toml(data)


def settings_of(project: Path | None) -> Project:
    if project is None:
        return Project()
    path = project / "pyproject.toml"
    return parse_project(str(path), read(path))


def expand(project: Path, key: str, text: str) -> Path:
    """Return the path in the setting `key`. It may use ~ and $VARIABLES, to suit everyone who shares the file."""
    for name in re.findall(r"\$\{?(\w+)", text):
        if not os.environ.get(name):
            raise InputError(f"{project}/pyproject.toml: [tool.aliquot]: {key} uses ${name}, which is not set. Set it.")
    return project / os.path.expanduser(os.path.expandvars(text))


def store_of(project: Path, settings: Project) -> Path:
    if chosen := os.environ.get("ALIQUOT_STORE"):
        root = Path(os.path.expanduser(chosen)).resolve()
    else:
        root = expand(project, "store", settings.store or DEFAULT_STORE).resolve()
    if os.pathsep in str(root):
        raise InputError(f"{root} can't be the store: search paths split at its colon. Set ALIQUOT_STORE to another.")
    return root
