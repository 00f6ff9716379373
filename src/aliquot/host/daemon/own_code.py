"""Checks the files that the service will run: as root, and as each user whose jobs it starts."""

import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from aliquot.host.folders.trust import steps_to, why_replaceable, why_writable
from aliquot.support.errors import InputError
from aliquot.support.native import NATIVE_DIR

_ADVICE = (
    "Install Aliquot as root, with umask 022 and the system's Python: python3 -m venv /opt/aliquot, then "
    "/opt/aliquot/bin/pip install . in Aliquot's folder, and run /opt/aliquot/bin/aliquot service install."
)
_PROBE = """
import importlib.util, json, sys
spec = importlib.util.find_spec("aliquot")
mapped = [line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps") if line.split()[1][2] == "x"]
print(json.dumps({"package": spec and spec.origin, "search_path": sys.path, "mapped": mapped}))
"""
_NEEDED_SUFFIXES = (".py", ".pth", ".so", ".cfg")


class _Python(msgspec.Struct):
    package: str | None  # Aliquot's __init__.py
    search_path: list[str]
    mapped: list[str]  # the interpreter and its libraries


def check_own_code() -> None:
    """Raise InputError unless only root can change this Python and this Aliquot, and all users can read them."""
    python = _isolated_python()
    package = NATIVE_DIR.parent
    if python.package is None or not package.samefile(Path(python.package).parent):
        raise InputError(
            f"{sys.executable} finds {package} only through PYTHONPATH, the current folder or one user's own packages, "
            f"and the service has none of them. {_ADVICE}"
        )
    programs = [Path(name) for name in (sys.executable, *python.mapped) if name.startswith("/")]
    # Python takes its whole library from where such a file says.
    settings = [folder / "pyvenv.cfg" for folder in Path(sys.executable).parents[:2]]
    folders = [*map(Path, python.search_path), package]
    if problem := next(_problems_of([*programs, *settings, *folders]), None):
        raise InputError(f"{problem}. {_ADVICE}")


def _isolated_python() -> _Python:
    """Ask Python what it loads when it is started as the unit starts it."""
    probe = subprocess.run([sys.executable, "-I", "-c", _PROBE], env={}, capture_output=True, text=True)
    if probe.returncode:
        raise InputError(f"{sys.executable} does not start without your shell's variables. {_ADVICE}")
    return msgspec.json.decode(probe.stdout.splitlines()[-1], type=_Python)


def _problems_of(paths: Iterable[Path]) -> Iterator[str]:
    """Yield what is wrong with these files and folders, with the ways to them, and with all that is in them."""
    pending = list(paths)[::-1]
    seen = set()
    while pending:
        path = pending.pop()
        if problem := why_not_only_roots(path):
            yield f"{problem}, who could then have root run any code"
            continue
        real = Path(os.path.realpath(path))
        if not path.exists() or real in seen:
            continue
        seen.add(real)
        for step, status in steps_to(path):
            yield from _unreadable(step, status, stat.S_IXOTH)
        for entry, status in _tree(real):
            if stat.S_ISLNK(status.st_mode):
                pending.append(entry)
            elif problem := why_writable(entry, status):
                yield f"{problem}, who could then have root run any code"
            elif "__pycache__" not in entry.parts:  # Python does without it.
                yield from _unreadable(entry, status, stat.S_IROTH | stat.S_IXOTH)


def why_not_only_roots(path: Path) -> str | None:
    """Return how a user could change a file, or make it if it is missing."""
    try:
        return why_replaceable(path) or why_writable(path, path.stat())
    except (FileNotFoundError, NotADirectoryError):
        missing = Path(os.path.realpath(path))
        return why_not_only_roots(next(parent for parent in missing.parents if parent.exists()))


def _tree(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    status = path.lstat()
    yield path, status
    if stat.S_ISDIR(status.st_mode):
        for entry in path.iterdir():
            yield from _tree(entry)


def _unreadable(path: Path, status: os.stat_result, folder_bits: int) -> Iterator[str]:
    needed = 0
    if stat.S_ISDIR(status.st_mode):
        needed = folder_bits
    elif status.st_mode & stat.S_IXUSR or path.suffix in _NEEDED_SUFFIXES:
        needed = stat.S_IROTH
    if status.st_mode & needed != needed:
        yield f"{path} is closed to other users, whose jobs are started with this Aliquot"
