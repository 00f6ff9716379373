"""Runs first in every Python that a task starts, and tells the recorder which modules and variables it wants.

That may be any Python from 3.8 on, so this imports only what Python has loaded by itself. See native/recorder/python.c.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType
    from typing import Any

_importers = sys.modules["_frozen_importlib_external"]
_Environ: "Any" = type(os.environ)
_find_spec = _importers.FileFinder.find_spec
_get_code = _importers.SourceFileLoader.get_code
_get_variable = _Environ.__getitem__
_list_variables = _Environ.__iter__

_MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")  # They look things up for their callers.
_STARTING_MODULES = ("subprocess", "asyncio", "multiprocessing", "joblib", "loky")  # They only pass variables on.
_WORKER_WORDS = ("from multiprocessing.", ".popen_loky_posix")
# The instructions that have listed all variables, each with the patterns of those that it can be using.
_listing_places: "dict[tuple[CodeType, int], list[str]]" = {}


def _tell(letter: str, text: str = "") -> None:
    """Send an event, with a letter from events.py."""
    if "\0" not in text:
        os.access(f"/dev/null/aliquot/{letter}{text}", os.F_OK)


def _is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(os.path.dirname(os.__file__) + "/")


def find_spec(finder: "Any", name: str, target: "Any" = None) -> "Any":
    """Report the one name that was looked for, in place of the files that were looked at."""
    _tell("-")
    try:
        spec = _find_spec(finder, name, target)
    finally:
        _tell("+")
    package, _, last_name = name.rpartition(".")
    if not package:
        _tell("p", name)
    if spec is None:
        _tell("i", os.path.join(os.path.abspath(finder.path), last_name))
    return spec


def get_code(loader: "Any", name: str) -> "Any":
    """Report the module's source, whether that is read or its bytecode."""
    _tell("m", loader.path)
    _tell("-")
    try:
        if not _is_installed(loader.path) and _may_have_old_bytecode(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return _get_code(loader, name)
    finally:
        _tell("+")


def _may_have_old_bytecode(path: str) -> bool:
    """Python misses an edit that keeps a file's size, if it is made within the same second."""
    try:
        return os.stat(_importers.cache_from_source(path)).st_mtime_ns <= os.stat(path).st_ctime_ns
    except OSError:
        return False


def _asking_frame() -> "FrameType":
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        frame = frame.f_back
    return frame


def get_variable(environ: "Any", name: "Any") -> "Any":
    frame = _asking_frame()
    if isinstance(name, (str, bytes)) and (frame.f_code, frame.f_lasti) not in _listing_places:
        _tell("v", os.fsdecode(name))
    return _get_variable(environ, name)


def list_variables(environ: "Any") -> "Iterator[Any]":
    frame = _asking_frame()
    place = (frame.f_code, frame.f_lasti)
    if place not in _listing_places:
        _listing_places[place] = _wanted_patterns(frame)
    for pattern in _listing_places[place]:
        _tell("v", pattern)
    names: Iterator[Any] = _list_variables(environ)
    return names


def _wanted_patterns(frame: "FrameType") -> "list[str]":
    """Return which variables a function that lists them all can be using. Unless it is plain, that is all of them."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _STARTING_MODULES:
        return []
    constants = frame.f_code.co_consts
    words = [word for word in constants if isinstance(word, str) and word.isidentifier()]
    affixes = [f"{word}*" for word in words if word.endswith("_") and word.isupper()]
    if "_proxy" in words:
        affixes += ["*_proxy", "*_PROXY"]
    passes_them_on = any(isinstance(keywords, tuple) and "env" in keywords for keywords in constants)  # as env=
    if passes_them_on and (_is_installed(frame.f_code.co_filename) or _only_passes_on(frame)):
        return words + affixes
    if affixes and _is_installed(frame.f_code.co_filename):
        return words + affixes
    return ["*"]


def _only_passes_on(frame: "FrameType") -> bool:
    """Return whether the line gives the variables to a program, or keeps a copy that is used for nothing else."""
    import ast
    import linecache

    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return False
    line = frame.f_lineno
    placed = [node for node in ast.walk(tree) if isinstance(node, (ast.stmt, ast.keyword)) and hasattr(node, "lineno")]
    around = [node for node in placed if node.lineno <= line <= (node.end_lineno or 0)]
    if any(isinstance(node, ast.keyword) and node.arg == "env" for node in around):
        return True
    copies = [node.targets[0] for node in around if isinstance(node, ast.Assign)]
    functions = [node for node in around if isinstance(node, ast.FunctionDef)]
    if not copies or not isinstance(copies[0], ast.Name):
        return False
    scope = functions[-1] if functions else tree
    name = copies[0].id
    for parent in ast.walk(scope):
        for child in ast.iter_child_nodes(parent):
            is_use = isinstance(child, ast.Name) and child.id == name and isinstance(child.ctx, ast.Load)
            if is_use and not _reads_no_other_variable(parent, scope):
                return False
    return True


def _reads_no_other_variable(use: "Any", scope: "Any") -> bool:
    """Return whether a use of a copy can read only variables that the function names."""
    import ast

    if isinstance(use, ast.keyword):
        return use.arg == "env"
    if isinstance(use, ast.Subscript):
        return not isinstance(use.ctx, ast.Load) or isinstance(use.slice, ast.Constant)
    if not isinstance(use, ast.Attribute):
        return False
    call = next((node for node in ast.walk(scope) if isinstance(node, ast.Call) and node.func is use), None)
    if use.attr in ("get", "pop", "setdefault") and call and call.args:
        return isinstance(call.args[0], ast.Constant)
    return use.attr == "update"


def _share_snapshot() -> None:
    """In a worker of the task's own process, import the user's modules as that does."""
    parent, _, snapshot = os.environ.get("ALIQUOT_TASK_CODE", "").partition(" ")
    command = " ".join(getattr(sys, "orig_argv", ()))
    if parent == str(os.getppid()) and any(word in command for word in _WORKER_WORDS):
        from aliquot.flow.record.imports import SnapshotImporter

        SnapshotImporter(snapshot).install()


def _start() -> None:
    for module in list(sys.modules.values()):  # Such as a sitecustomize, or what a .pth file imports.
        loader = getattr(module, "__loader__", None)
        if isinstance(loader, _importers.SourceFileLoader):
            _tell("m", loader.path)
    _importers.FileFinder.find_spec = find_spec
    _importers.SourceFileLoader.get_code = get_code
    _Environ.__getitem__ = get_variable
    _Environ.__iter__ = list_variables
    _share_snapshot()


if __name__ == "aliquot_observer":
    _start()
