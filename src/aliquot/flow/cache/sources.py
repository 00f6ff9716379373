"""The user's own modules, as they were when a run read them.

A job may wait in a queue for hours, and must still run the code that its hash describes.
"""

import importlib.util
import json
import linecache
import os
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    from importlib.abc import Loader  # Importing it takes longer than all the rest.

SOURCES_VERSION = 1
_ALIQUOT_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARIES = (sysconfig.get_path("stdlib") + "/", sysconfig.get_path("platstdlib") + "/", _ALIQUOT_FOLDER + "/")


class Module(NamedTuple):
    path: str
    text: str

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")

    @property
    def submodule_folders(self) -> list[str] | None:
        return [os.path.dirname(self.path)] if self.is_package else None


class Sources:
    """An import finder and loader that reads each of the user's modules once, and keeps its text."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.files_read: set[str] = set()  # by those modules, as they were imported
        self._importing = 0  # how many of them are being imported now
        # Libraries, and packages with no code: the folders that hold their parts.
        self._others: dict[str, Sequence[str] | None] = {}

    def dump(self) -> bytes:
        folders = [os.path.abspath(entry) for entry in sys.path]
        saved = {
            "version": SOURCES_VERSION,
            "cwd": os.getcwd(),
            "path": [folder for folder in folders if _is_own(folder + "/")],
            "modules": self.modules,
        }
        return json.dumps(saved).encode()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def note_files_read(self) -> None:
        """From now on, add to `files_read` the data files that the user's modules read as they are imported."""

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if not self._importing or event != "open":
                return
            file, _mode, flags = arguments
            if isinstance(file, str) and not flags & (os.O_WRONLY | os.O_RDWR):
                path = os.path.abspath(file)
                if _is_data_file(path):
                    self.files_read.add(path)

        sys.addaudithook(audit)

    def add(self, name: str, path: str) -> None:
        with open(path, "rb") as file:
            self.modules[name] = Module(os.path.abspath(path), importlib.util.decode_source(file.read()))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            spec = self._ask_other_finders(name, path)
            if spec is None or spec.origin is None or not _is_own_source(spec.origin):
                return spec
            self.add(name, spec.origin)
        module = self.modules[name]
        return importlib.util.spec_from_file_location(
            name, module.path, loader=cast("Loader", self), submodule_search_locations=module.submodule_folders
        )

    def _ask_other_finders(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is self:
                continue
            if spec := finder.find_spec(name, path):
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path, text = self.modules[module.__name__]
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)  # for tracebacks and kernels
        self._importing += 1
        try:
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))
        finally:
            self._importing -= 1

    def get_source(self, name: str) -> str:
        return self.modules[name].text

    def own(self, name: str) -> Module | None:
        """Return the user's module of this name. It is not imported: a task may import what a login node cannot."""
        if name not in self.modules and name not in self._others:
            self._others[name] = self._search(name)
        return self.modules.get(name)

    def _search(self, name: str) -> Sequence[str] | None:
        """Add the module if it is the user's. If it is a package with no code, return its folders."""
        folders = None
        if parent := name.rpartition(".")[0]:
            folders = self._folders_of(parent)
            if not folders:
                return None
        try:
            spec = self.find_spec(name, folders)
            if spec and spec.origin is None:
                return list(spec.submodule_search_locations or ()) or None
        except (ImportError, OSError, SyntaxError, ValueError, KeyError):
            pass
        return None

    def _folders_of(self, package: str) -> Sequence[str] | None:
        if module := self.own(package):
            return module.submodule_folders
        return self._others[package]


def read_snapshot(path: os.PathLike[str]) -> dict[str, Module]:
    """Read the modules from a file of what `Sources.dump` gave. A task's process imports them from it too."""
    with open(path) as file:
        saved = json.load(file)
    return {name: Module(*module) for name, module in saved["modules"].items()}


def _is_own(path: str) -> bool:
    """Return whether the path is the user's, and not Python's, Aliquot's or an installed package's."""
    if path.startswith(_LIBRARIES):
        return False
    return not any(part in path for part in ("/site-packages/", "/dist-packages/", ".zip/"))


def _is_own_source(path: str) -> bool:
    return path.endswith(".py") and _is_own(path) and os.path.isfile(path) and not _was_installed(path)


def _was_installed(path: str) -> bool:
    """Return whether the file is a package's that `pip install --target` has put in a folder of PYTHONPATH."""
    folders = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    return any(path.startswith(folder + "/") and _holds_packages(folder) for folder in folders)


@cache
def _holds_packages(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def _is_data_file(path: str) -> bool:
    is_code = path.endswith((".py", ".pyc"))
    is_systems = path.startswith(("/proc/", "/sys/", "/etc/", "/usr/"))
    is_hidden = "/." in path
    return _is_own(path) and not (is_code or is_systems or is_hidden)
