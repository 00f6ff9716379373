"""In a task's process, imports the user's modules as the run read them, and reports how each is used."""

import ast
import json
import linecache
import opcode
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from aliquot.flow.record import events

_IMPORT_OPCODES = (opcode.opmap["IMPORT_NAME"], opcode.opmap["IMPORT_FROM"])
# These import a module only to pickle or unpickle what the task's code has named.
_PASSING_ON = ("aliquot.", "multiprocessing.", "concurrent.", "joblib.externals.", "loky.", "cloudpickle.")
_MAY_READ = re.compile(r"(?m)^(\w.*=.*[(\[]|with |if |try:)")
_NUMBERED = (ast.Assign, ast.AnnAssign, ast.With, ast.If, ast.Try)


def statement_number(module_number: int, line: int) -> str:
    return f"{module_number}:{line}"


class _Spec(ModuleSpec):
    """Python asks a module's spec for `_initializing` at each import of it, even one that finds it loaded."""

    importer: "SnapshotImporter"

    @property
    def _initializing(self) -> bool:
        self.importer.note_import(self.name)
        return bool(vars(self).get("is_initializing"))

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        vars(self)["is_initializing"] = value


class SnapshotImporter:
    """An import finder and loader for what `Sources.dump` gave. Other modules come from the disk."""

    def __init__(self, path: str) -> None:
        with open(path) as file:
            saved = json.load(file)
        self._path = path
        self._folders: list[str] = saved["path"]
        self._modules: dict[str, list[str]] = saved["modules"]  # each one's path and text
        self._paths = {module_path for module_path, _ in self._modules.values()}
        self.launched_in: str = saved["cwd"]

    def install(self) -> None:
        sys.path[:0] = [folder for folder in self._folders if folder not in sys.path]
        sys.meta_path.insert(0, self)
        os.environ["ALIQUOT_TASK_CODE"] = f"{os.getpid()} {self._path}"  # for workers. See observer.py.

    def loaded(self) -> list[ModuleType]:
        return [sys.modules[name] for name in self._modules if name in sys.modules]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        self.note_import(name)
        module_path, _ = self._modules[name]
        loader: Any = self
        spec = _Spec(name, loader, origin=module_path)
        spec.importer = self
        spec.has_location = True
        if module_path.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(module_path)]
        return spec

    def note_import(self, name: str) -> None:
        """Report an import that can't be seen by reading the user's code."""
        frame = sys._getframe(1)
        while frame.f_back and _is_import_machinery(frame.f_globals):
            frame = frame.f_back
        code = frame.f_code
        is_statement = code.co_filename in self._paths and code.co_code[frame.f_lasti] in _IMPORT_OPCODES
        asker = getattr(frame.f_globals.get("__spec__"), "name", "")
        if not is_statement and not asker.startswith(_PASSING_ON):
            events.tell(events.LOADED_BY_NAME, name)

    def note_entry(self, module: str, name: str) -> None:
        """Report a function or class that is used without the user's code naming it."""
        if module in self._modules:
            events.tell(events.ENTERED, f"{module} {name}")

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        path, text = self._modules[name]
        events.tell(events.STATEMENT)
        events.tell(events.LOADED, name)
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)  # for tracebacks and kernels
        exec(_compile(text, path, list(self._modules).index(name)), vars(module))

    def get_source(self, name: str) -> str:
        _, text = self._modules[name]
        return text


def _is_import_machinery(module_globals: dict[str, Any]) -> bool:
    name = str(module_globals.get("__name__"))
    return name in (__name__, "importlib") or name.startswith(("importlib._bootstrap", "_frozen_importlib"))


def _compile(text: str, path: str, module_number: int) -> CodeType:
    """Compile a module so that each read is noted with its statement. A task need not depend on another's settings."""
    if not _MAY_READ.search(text):
        return compile(text, path, "exec", dont_inherit=True)
    tree = ast.parse(text, path)
    for index, statement in enumerate(tree.body):
        if isinstance(statement, _NUMBERED):
            begin = _telling(statement_number(module_number, statement.lineno), statement)
            end = _telling("", statement)
            guarded = ast.Try(body=[begin, statement], handlers=[], orelse=[], finalbody=[end])
            tree.body[index] = ast.copy_location(guarded, statement)
    return compile(tree, path, "exec", dont_inherit=True)


def _telling(number: str, beside: ast.stmt) -> ast.stmt:
    """Return a statement that sends the recorder this number, and needs no name in the module."""
    message = events.MESSAGE + events.STATEMENT + number
    (statement,) = ast.parse(f"__import__('posix').access({message!r}, 0)").body
    for node in ast.walk(statement):
        ast.copy_location(node, beside)
    return statement
