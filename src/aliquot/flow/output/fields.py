"""Looks inside a user's object, for the fields that make it up or the name that stands for it."""

import copyreg
import dataclasses
import inspect
import sys
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from aliquot.flow.tasks import Task

# The text of each of these holds the whole value.
_WHOLE_AS_TEXT = (PurePath, Enum, complex, Decimal, Fraction, UUID, date, time, timedelta)


def is_instance(value: Any, module: str, *class_names: str) -> bool:
    """Return whether the value is of one of a library's classes. If so the library is loaded, so none is imported."""
    library = sys.modules.get(module)
    classes = [getattr(library, name, None) for name in class_names]
    return any(isinstance(each, type) and isinstance(value, each) for each in classes)


def text_of(value: Any) -> str | None:
    """Return the text that says all of a value such as a date or a function, or None if there is no such text."""
    if isinstance(value, _WHOLE_AS_TEXT):
        return str(value)
    if is_instance(value, "numpy", "dtype", "datetime64", "timedelta64", "longdouble", "complexfloating"):
        return str(value)
    if is_instance(value, "pandas", "Period", "Interval") or is_instance(value, "torch", "dtype", "device"):
        return str(value)
    if is_instance(value, "numpy", "ufunc"):
        return str(value.__name__)
    if isinstance(value, Task):
        return value.name
    if inspect.isfunction(value) or inspect.isclass(value) or _is_builtin_function(value):
        return f"{value.__module__}.{value.__qualname__}"
    return None


def _is_builtin_function(value: Any) -> bool:
    """An object's method is none, since its name says nothing of the object."""
    return inspect.isbuiltin(value) and (value.__self__ is None or inspect.ismodule(value.__self__))


def fields_of(value: Any) -> dict[str, Any] | None:
    """Return an object's fields by name, or None if they are not all that it holds."""
    names = _declared_fields(value)
    if names is not None:
        declared = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return declared | public_attributes(value)
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    if is_instance(value, "pydantic", "BaseModel"):
        return dict(iter(value))
    return _pickled_attributes(value)


def public_attributes(value: Any) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", {})
    return {name: item for name, item in attributes.items() if not name.startswith("_")}


def _declared_fields(value: Any) -> list[str] | None:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [attribute.name for attribute in kind.__attrs_attrs__]
    if hasattr(kind, "__struct_fields__"):  # msgspec's
        return list(kind.__struct_fields__)
    return None


def _pickled_attributes(value: Any) -> dict[str, Any] | None:
    """Return the attributes of an object that pickle builds again from its class and those alone."""
    try:
        build, arguments, state, items, entries = value.__reduce_ex__(2)
    except (TypeError, ValueError):
        return None
    if build is not vars(copyreg)["__newobj__"] or len(arguments) != 1 or items or entries:
        return None
    groups = state if isinstance(state, tuple) else (state,)  # With slots, there are two.
    attributes: dict[str, Any] = {}
    for group in groups:
        if isinstance(group, dict):
            attributes |= group
        elif group is not None:
            return None
    if not attributes or not all(isinstance(name, str) for name in attributes):
        return None
    return attributes
