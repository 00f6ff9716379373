"""Carries values between a session and its driver, where the workflow's own module has another name.

That module is the home. Its functions and classes travel by name, and are looked up in the home on the other side.
"""

import importlib
import inspect
import io
import math
import pickle
import sys
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

from aliquot.flow.tasks import Task, Workflow

_HOME = ""  # stands for the home's name
_LONGEST_LITERAL = 1000  # items


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, home: dict[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self._home = home
        self.needs: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return ("module", value.__name__)
        if isinstance(value, Task):
            body = self._by_name("body", value.body) if value.kind == "python" else value.current_script()
            return ("task", value.kind, body, value.options)
        if isinstance(value, Workflow):
            return ("workflow", self._by_name("body", value.function))
        is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())  # as lru_cache makes
        if isinstance(value, FunctionType) or is_wrapper:
            return self._by_name("global", value)
        if isinstance(value, type) and value.__module__ == self._home["__name__"]:
            return self._by_name("global", value)
        return None

    def _by_name(self, kind: str, value: Any) -> tuple[str, str, str]:
        name = value.__qualname__
        if "<" in name:
            raise pickle.PicklingError(f"{name} is not defined with def or class at the top level")
        if value.__module__ != self._home["__name__"]:
            return (kind, value.__module__, name)
        top_name = name.partition(".")[0]
        # An object of an earlier class gets today's methods, but an earlier function may be kept on purpose.
        is_function = name == top_name and not isinstance(value, type)
        if is_function and function_in(self._home.get(name)) is not function_in(value):
            raise pickle.PicklingError(f"it holds an earlier {name} than the one that is defined now")
        self.needs.add(top_name)
        return (kind, _HOME, name)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, home: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._home = home

    def persistent_load(self, stand_in: Any) -> Any:
        match stand_in:
            case ("module", name):
                return importlib.import_module(name)
            case ("task", "python", body, options):
                return Task(kind="python", body=self.persistent_load(body), **options)
            case ("task", kind, script, options):
                return Task(kind=kind, body=script, **options)
            case ("workflow", body):
                return Workflow(self.persistent_load(body))
        kind, module, name = stand_in
        top_name, *attributes = name.split(".")
        module_globals = self._home if module == _HOME else vars(importlib.import_module(module))
        if top_name not in module_globals:
            raise pickle.UnpicklingError(f"{module or 'the module of the workflow'} has no {top_name}")
        found = reduce(getattr, attributes, module_globals[top_name])
        return body_of(found) if kind == "body" else found


def dumps(value: Any, home: dict[str, Any]) -> tuple[bytes, set[str]]:
    """Return the value's pickle, and the names in the home that reading it needs."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, home)
    pickler.dump(value)
    return buffer.getvalue(), pickler.needs


def loads(data: bytes, home: dict[str, Any]) -> Any:
    return _Unpickler(data, home).load()


def restored(data: bytes, module: str) -> Any:
    """Return a value that is written into the text of a session's module. Work folders hold this function's name."""
    return loads(data, vars(sys.modules[module]))


def body_of(value: Any) -> Any:
    """Return the function of a task or a workflow, and any other value as it is."""
    if isinstance(value, Task):
        return value.body
    return value.function if isinstance(value, Workflow) else value


def function_in(value: Any) -> Any:
    """Return the function under all of a value's decorators."""
    value = body_of(value)
    return inspect.unwrap(value) if "__wrapped__" in getattr(value, "__dict__", ()) else value


def literal(value: Any, depth: int = 0) -> str | None:
    """Return Python's text for a small, plain value, alike in every process. Return None for any other."""
    kind = type(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else None
    if value is None or kind in (bool, str):
        return repr(value)
    if kind is int:
        return repr(value) if value.bit_length() <= _LONGEST_LITERAL else None
    if kind not in (list, tuple, set, dict) or len(value) > _LONGEST_LITERAL or depth > 4:
        return None
    members = [*value, *value.values()] if kind is dict else value
    if any(type(member) is set or literal(member, depth + 1) is None for member in members):
        return None
    if kind is set:
        return "{" + ", ".join(sorted(map(repr, value))) + "}" if value else None
    return repr(value)
