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
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    from importlib.abc import Loader  # Importing it takes longer than all the rest.

SOURCES_VERSION = 1
_LIBRARIES = (
    *(sysconfig.get_path(name) + "/" for name in ("stdlib", "platstdlib")),
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/",
)


class Module(NamedTuple):
    path: str
    text: str

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")


class Sources:
    """A finder and a loader."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.files_read: set[str] = set()  # by those modules, as they were imported
        self._importing = 0
        self._others: dict[
            str, Sequence[str] | None
        ] = {}  # libraries, and packages with no code: where their parts are

    @classmethod
    def restore(cls, path: str) -> tuple["Sources", str]:
        """With the driver's module path. Returns its folder too."""
        with open(path) as file:
            saved = json.load(file)
        sources = cls()
        sources.modules = {name: Module(*module) for name, module in saved["modules"].items()}
        sys.path[:0] = [entry for entry in saved["path"] if entry not in sys.path]
        return sources, saved["cwd"]

    def dump(self) -> bytes:
        path = [os.path.abspath(entry) for entry in sys.path if _is_own(os.path.abspath(entry) + "/")]
        return json.dumps(
            {"version": SOURCES_VERSION, "cwd": os.getcwd(), "path": path, "modules": self.modules}
        ).encode()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def note_files_read(self) -> None:
        def hear(event: str, details: tuple[Any, ...]) -> None:
            if (
                self._importing
                and event == "open"
                and isinstance(details[0], str)
                and not details[2] & (os.O_WRONLY | os.O_RDWR)
            ):
                path = os.path.abspath(details[0])
                if (
                    _is_own(path)
                    and not path.endswith((".py", ".pyc"))
                    and not path.startswith(("/proc/", "/sys/", "/etc/", "/usr/"))
                    and "/." not in path
                ):
                    self.files_read.add(path)

        sys.addaudithook(hear)

    def add(self, name: str, path: str) -> None:
        with open(path, "rb") as file:
            self.modules[name] = Module(os.path.abspath(path), importlib.util.decode_source(file.read()))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, specs), None)
            if not (
                spec
                and spec.origin
                and spec.origin.endswith(".py")
                and _is_own(spec.origin)
                and os.path.isfile(spec.origin)
            ):
                return spec
            self.add(name, spec.origin)
        module = self.modules[name]
        inside = [os.path.dirname(module.path)] if module.is_package else None
        return importlib.util.spec_from_file_location(
            name, module.path, loader=cast("Loader", self), submodule_search_locations=inside
        )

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
        """Finds it without importing it, since a task may import what a login node can't."""
        if name not in self.modules and name not in self._others:
            parent = name.rpartition(".")[0]
            inside = self._inside(parent) if parent else None
            try:
                spec = self.find_spec(name, inside) if inside or not parent else None
                locations = spec and spec.origin is None and list(spec.submodule_search_locations or ())
            except (ImportError, OSError, SyntaxError, ValueError, KeyError):
                locations = None
            self._others[name] = locations or None
        return self.modules.get(name)

    def _inside(self, package: str) -> Sequence[str] | None:
        if module := self.own(package):
            return [os.path.dirname(module.path)] if module.is_package else None
        return self._others[package]


def _is_own(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not any(
        part in path for part in ("/site-packages/", "/dist-packages/", ".zip/")
    )
