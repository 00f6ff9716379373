"""A fact is something that a task saw: a kind and a subject, such as "file ./data.csv", and a value.

The same code gives the value that is recorded and the one that it is later compared with.
"""

import ast
import os
import stat
import warnings
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from aliquot.flow.cache.files import Files
from aliquot.flow.cache.values import digest_of
from aliquot.flow.record import ignored
from aliquot.flow.record.launch import Launch
from aliquot.flow.record.packages import installed_digest, plugins_digest
from aliquot.support.errors import InputError

# The subject of these is a path.
FILE = "file"  # its content
SOURCE = "source"  # its Python, without comments and layout
TIMES = "times"  # its size and time, in place of a content that would take too long to read
PRESENCE = "presence"  # whether it is there, and its size
LISTING = "listing"  # the names in it
TREE = "tree"  # all that is under it
LINK = "link"  # where it leads
PLUGINS = "plugins"  # the entry points of the packages in it
MODULE = "module"  # whether Python would find one there
PATH_KINDS = (FILE, SOURCE, TIMES, PRESENCE, LISTING, TREE, LINK, PLUGINS, MODULE)
# The subject of these is a name, and the value is the file that it leads to on a search path.
PROGRAM = "program"
LIBRARY = "library"
IMPORT = "import"
# The rest.
VARIABLE = "variable"
VARIABLES = "variables"  # all that match a pattern
PYTHON = "python"

ABSENT = ""
FOLDER = "folder"
# No value ever equals these.
UNSTEADY = "changed while it ran"
REWRITTEN = "changed by the task"

_MODULE_ENDINGS = (".py", ".pyc", ".so")
_SLOW_TO_READ_BYTES = 2**18


def presence(is_folder: bool, size: int) -> str:
    return FOLDER if is_folder else f"{size} bytes"


def is_untracked(kind: str, subject: str, launch: Launch) -> bool:
    if kind in PATH_KINDS:
        path = launch.absolute(subject)
        return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") for pattern in launch.untracked)
    return kind == VARIABLE and any(fnmatchcase(f"${subject}", pattern) for pattern in launch.untracked)


class Present:
    """Gives facts their values as things are now. It remembers what it has seen until `forget`."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._of_path: dict[str, Callable[[str], str]] = {
            FILE: self._file,
            SOURCE: self._source,
            TIMES: self._times,
            PRESENCE: self._presence,
            LISTING: self._listing,
            TREE: self._tree,
            PLUGINS: plugins_digest,
            MODULE: self._module,
        }
        self._seen: dict[tuple[str, str], str] = {}
        self._modules_in = cache(_module_files)

    def forget(self) -> None:
        self._seen.clear()
        self._modules_in.cache_clear()

    def value(self, kind: str, subject: str, launch: Launch) -> str:
        if kind in PATH_KINDS:
            return self.of_path(kind, launch.absolute(subject), launch)
        if kind == VARIABLE:
            return launch.variables.get(subject, ABSENT)
        if kind == VARIABLES:
            names = [name for name in launch.variables if fnmatchcase(name, subject)]
            return "\0".join(f"{name}={launch.variables[name]}" for name in names if name not in ignored.BY_NAME_ONLY)
        if kind == PYTHON:
            return launch.python_version
        return self._search(kind, subject, launch)

    def of_path(self, kind: str, path: str, launch: Launch, *, fresh: bool = False) -> str:
        if kind == LINK:
            real_path = os.path.realpath(path)
            return "" if real_path == path else launch.portable(real_path)
        if fresh or (kind, path) not in self._seen:
            try:
                self._seen[kind, path] = self._of_path[kind](path)
            except (OSError, InputError):
                self._seen[kind, path] = ABSENT
        return self._seen[kind, path]

    def content(self, kind: str, path: str, status: os.stat_result) -> str:
        """Return the value of a FILE, a SOURCE or TIMES, for a file whose status has just been found."""
        if not stat.S_ISREG(status.st_mode):
            return FOLDER
        if kind == TIMES:
            return f"{status.st_size} {status.st_mtime_ns}"
        if kind == SOURCE:
            with suppress(SyntaxError, ValueError, RecursionError):
                return self._files.remembered(f"{SOURCE} {path}", path, status, _syntax_digest)
        noted = installed_digest(path, status) if status.st_size > _SLOW_TO_READ_BYTES else None
        return (noted or self._files.content(path, status))[:32]

    def _file(self, path: str) -> str:
        return self.content(FILE, path, os.stat(path))

    def _source(self, path: str) -> str:
        return self.content(SOURCE, path, os.stat(path))

    def _times(self, path: str) -> str:
        return self.content(TIMES, path, os.stat(path))

    def _presence(self, path: str) -> str:
        status = os.stat(path)
        return presence(stat.S_ISDIR(status.st_mode), status.st_size)

    def _listing(self, path: str) -> str:
        return digest_of(self._files.names_in(path))[:32]

    def _tree(self, path: str) -> str:
        return self._files.digest(Path(path))[:32]

    def _module(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        for entry in self._modules_in(folder).get(name, ()):
            if entry != name or os.path.exists(f"{path}/__init__.py"):
                return entry
        return ABSENT

    def _search(self, kind: str, name: str, launch: Launch) -> str:
        """Return the file that a name leads to, or ABSENT if that is none, or one that doesn't count."""
        variable = {PROGRAM: "PATH", LIBRARY: "LD_LIBRARY_PATH", IMPORT: "PYTHONPATH"}[kind]
        for folder in launch.search_paths[variable].split(":"):
            path = f"{folder}/{name}"
            if folder.startswith("/") and self.of_path(MODULE if kind == IMPORT else PRESENCE, path, launch):
                real_path = os.path.realpath(path)
                if launch.is_systems(real_path) or launch.is_ours(real_path) or launch.is_pythons(real_path):
                    return ABSENT
                return launch.portable(real_path)
        return ABSENT


def _syntax_digest(path: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        return digest_of(ast.dump(ast.parse(Path(path).read_bytes())))[:32]


def _module_files(folder: str) -> dict[str, list[str]]:
    """Return a folder's entries that could be modules, by the module's name."""
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for entry in sorted(os.listdir(folder)):
            name, dot, _ = entry.partition(".")
            if not dot or entry.endswith(_MODULE_ENDINGS):
                found.setdefault(name, []).append(entry)
    return found
