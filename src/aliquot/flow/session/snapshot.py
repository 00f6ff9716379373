"""Writes a module that holds what a workflow uses of a session, as it is now.

Functions and classes get their source, imports are repeated, and other variables get their present values. Running the
cells again would not do: they are run out of order, change each other's variables, and start workflows themselves.
"""

import ast
import copy
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from aliquot.flow.cache.outline import globals_used
from aliquot.flow.session import pickles
from aliquot.flow.session.history import DEFINITIONS, History, Statement, evaluated_names, first_line, imported_name
from aliquot.flow.tasks import Task, TaskOptions, Workflow, task, workflow
from aliquot.support.errors import InputError

_HEAD = "import aliquot.flow as _flow\nfrom aliquot.flow.session.pickles import restored as _restored\n"
_LARGEST_VALUE_MIB = 16  # Every task's process compiles the module.
_MISSING = object()


class _UnpicklableError(InputError):
    pass


class _Part(NamedTuple):
    """The text that gives one name its value."""

    text: str
    needs_now: set[str]  # the names that must be there before it runs
    needs_later: set[str]  # those that its functions use
    origin: Statement | None = None


class Snapshot:
    def __init__(self, home: dict[str, Any], history: History, names: Iterable[str]) -> None:
        self._home = home
        self._history = history
        self._parts: dict[str, _Part] = {}
        self._order: list[str] = []
        self._needs: set[str] = set()  # of the part that is being written
        self.values: dict[str, str] = {}  # the expression for each name that is neither imported nor defined
        self.differs_from_source = False  # as after `Model.rate = 2`
        pending = set(names)
        while pending:
            for name in sorted(pending):
                self._add(name)
            used = {name for part in self._parts.values() for name in part.needs_later}
            pending = {name for name in used - self._parts.keys() if self._is_variable(name)}

    @property
    def origins(self) -> dict[str, Statement]:
        """The session's own statement for each name that is imported or defined."""
        return {name: part.origin for name, part in self._parts.items() if part.origin}

    @property
    def text(self) -> str:
        return self._head() + "".join(self._parts[name].text + "\n" for name in self._order)

    def place_of(self, line: int) -> str | None:
        """Return where in the session the definition is that holds this line of `text`."""
        line -= self._head().count("\n")
        for name in self._order:
            part = self._parts[name]
            line -= part.text.count("\n") + 1
            if line <= 0 and part.origin:
                return f"{os.path.basename(part.origin.place)}:{first_line(part.origin.node)}: in {name}"
            if line <= 0:
                return name
        return None

    def _head(self) -> str:
        nodes = [each.node for each in self._history.statements]
        futures = {ast.unparse(node) for node in nodes if getattr(node, "module", None) == "__future__"}
        return "".join(line + "\n" for line in sorted(futures)) + _HEAD

    def _is_variable(self, name: str) -> bool:
        return name in self._home and not (name.startswith("__") and name.endswith("__"))

    def _add(self, name: str, *, is_called: bool = False) -> None:
        """Add a name after those that it needs. A decorator is called at once, so it needs all that it uses."""
        if name in self._parts or not self._is_variable(name):
            return
        self._needs = set()
        part = self._part_for(name, self._home[name])
        self._parts[name] = part
        for needed in sorted(part.needs_now):
            self._add(needed, is_called=name not in self.values and not isinstance(self._home.get(needed), type))
        self._order.append(name)
        if is_called:
            for needed in sorted(part.needs_later):
                self._add(needed, is_called=True)

    def _part_for(self, name: str, value: Any) -> _Part:
        binders = self._history.binders(name)
        if imported := self._import(name, value, binders):
            return imported
        if definition := self._definition(name, value, binders):
            return self._defined(name, value, definition)
        try:
            self.values[name] = self._expression(value)
        except InputError as error:
            if isinstance(error, _UnpicklableError) and self._can_be_made_again(name, value, binders):
                return self._repeated(binders[0].node, binders[0])
            raise InputError(f"the workflow uses {name}, {error}") from None
        return _Part(f"{name} = {self.values[name]}", self._needs, set())

    def _can_be_made_again(self, name: str, value: Any, binders: list[Statement]) -> bool:
        """Return whether the assignment that made a value such as a lambda or a lock would make its equal."""
        if not binders or not isinstance(binders[0].node, ast.Assign):
            return False
        rebound, used = self._history.names_after(binders[0])
        if rebound & evaluated_names(binders[0].node):
            return False
        return name not in used or isinstance(pickles.body_of(value), FunctionType)  # Any use may change an object.

    def _expression(self, value: Any) -> str:
        expression, needs = expression_for(value, self._home)
        self._needs |= needs
        return expression

    def _import(self, name: str, value: Any, binders: list[Statement]) -> _Part | None:
        """Repeat the import that gave the name its value, so that the run reads that module as it is now."""
        lines: dict[str, Statement] = {}
        for binder in binders:
            node = binder.node
            if not isinstance(node, ast.Import | ast.ImportFrom):
                if callable(value) or isinstance(value, ModuleType):
                    continue  # It may be the `except ImportError` that never ran.
                break
            for alias in node.names:
                if imported_name(alias) == name and self._imported_value(node, alias) is value:
                    alone = copy.copy(node)
                    alone.names = [alias]
                    lines.setdefault(ast.unparse(alone), binder)
        if lines:  # There are several after `import a.b` and `import a.c`.
            return _Part("\n".join(reversed(lines)), set(), set(), next(iter(lines.values())))
        if isinstance(value, ModuleType):
            return _Part(f"import {value.__name__} as {name}", set(), set())
        return None

    def _imported_value(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Any:
        if isinstance(node, ast.Import):
            if alias.name not in sys.modules:
                return _MISSING
            return sys.modules.get(alias.name if alias.asname else imported_name(alias), _MISSING)
        try:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), self._home.get("__package__"))
        except ImportError:
            return _MISSING
        return getattr(sys.modules.get(module), alias.name, _MISSING)

    def _definition(self, name: str, value: Any, binders: list[Statement]) -> Statement | None:
        """Return the def or class statement that made the value, if one did."""
        function = pickles.function_in(value)
        own = [each for each in _functions_of(function) if each.__globals__ is self._home]
        if own and getattr(function, "__qualname__", None) == name:
            for each in own:
                if found := self._history.definition_of(each.__code__, name):
                    return found
        # A class may have no methods to go by, and a decorator may hide its function.
        if callable(value) and binders and isinstance(binders[0].node, DEFINITIONS):
            return binders[0]
        is_own = isinstance(function, FunctionType | type) and function.__module__ == self._home["__name__"]
        if is_own and function.__qualname__ == name:
            if binders and isinstance(binders[0].node, ast.Assign):  # such as a namedtuple
                return binders[0]
            raise InputError(f"Python has kept no source of {name}. Define it in a file, in IPython or in a notebook.")
        return None

    def _defined(self, name: str, value: Any, definition: Statement) -> _Part:
        node = copy.deepcopy(definition.node)
        if isinstance(node, ast.ClassDef):
            self._update_class(node, value)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._update_defaults(node, pickles.function_in(value))
            self._update_decorators(node, value)
        part = self._repeated(node, definition)
        if isinstance(value, type):  # Its subclasses may register themselves, and so be used without being named.
            subclasses: list[type] = type.__subclasses__(value)
            part.needs_later.update(each.__name__ for each in subclasses if self._home.get(each.__name__) is each)
        if part.needs_later & {"globals", "eval"}:
            part.needs_later.update(self._defined_names())
        return self._with_overloads(part, value)

    def _defined_names(self) -> set[str]:
        return {each.node.name for each in self._history.statements if isinstance(each.node, DEFINITIONS)}

    def _with_overloads(self, part: _Part, value: Any) -> _Part:
        """Add what was registered with a function of `functools.singledispatch`."""
        if not isinstance(value, FunctionType) or not hasattr(value, "dispatch"):
            return part
        overloads = [function for kind, function in vars(value).get("registry", {}).items() if kind is not object]
        for function in dict.fromkeys(overloads):
            found = self._history.definition_of(function.__code__, function.__name__)
            if found is None or not getattr(found.node, "decorator_list", None):
                raise InputError(f"the workflow uses {value.__name__}. Register its overloads with decorators.")
            more = self._repeated(found.node, found)
            part.needs_now.update(more.needs_now)
            part.needs_later.update(more.needs_later)
            part = part._replace(text=f"{part.text}\n{more.text}")
        return part

    def _repeated(self, node: ast.stmt, origin: Statement) -> _Part:
        needs_now = evaluated_names(node) | self._needs
        return _Part(ast.unparse(node), needs_now, globals_used(node, "session"), origin)

    def _update_decorators(self, node: ast.FunctionDef | ast.AsyncFunctionDef, value: Any) -> None:
        """Write @task and @workflow from what they made, which may since have been given other options."""
        node.decorator_list = [each for each in node.decorator_list if not self._is_ours(each)]
        body = pickles.body_of(value)
        is_unchanged = isinstance(body, FunctionType) and body.__code__.co_name == node.name and not vars(body)
        if is_unchanged:  # The session's own decorators only registered it, and its registers are copied as they are.
            node.decorator_list = [each for each in node.decorator_list if not self._is_defined_here(each)]
        if isinstance(value, Workflow):
            node.decorator_list.insert(0, _parsed("_flow.workflow"))
        elif isinstance(value, Task):
            options = ", ".join(f"{key}={self._expression(option)}" for key, option in value.options.items())
            node.decorator_list.insert(0, _parsed(f"_flow.task({options})"))

    def _is_ours(self, decorator: ast.expr) -> bool:
        found = self._decorator(decorator)
        return found is task or found is workflow or isinstance(found, TaskOptions)

    def _is_defined_here(self, decorator: ast.expr) -> bool:
        return bool(getattr(self._decorator(decorator), "__module__", None) == self._home["__name__"])

    def _decorator(self, decorator: ast.expr) -> Any:
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        first, *attributes = ast.unparse(called).split(".")
        found = self._home.get(first)
        for attribute in attributes:
            found = getattr(found, attribute, None)
        return found

    def _update_defaults(self, node: ast.FunctionDef | ast.AsyncFunctionDef, function: Any) -> None:
        """A default has the value that its expression had when the def was run."""
        if not isinstance(function, FunctionType) or function.__code__.co_name != node.name:
            return
        arguments = node.args
        for index, value in enumerate((function.__defaults__ or ())[: len(arguments.defaults)]):
            arguments.defaults[index] = self._updated(arguments.defaults[index], value)
        for index, argument in enumerate(arguments.kwonlyargs):
            if (written := arguments.kw_defaults[index]) and argument.arg in (function.__kwdefaults__ or {}):
                arguments.kw_defaults[index] = self._updated(written, (function.__kwdefaults__ or {})[argument.arg])

    def _update_class(self, node: ast.ClassDef, value: Any) -> None:
        attributes = vars(value) if isinstance(value, type) else {}
        for statement in node.body:
            match statement:
                case ast.FunctionDef(name) if name in attributes:
                    self._update_defaults(statement, pickles.function_in(attributes[name]))
                case ast.Assign([ast.Name(name)], written) | ast.AnnAssign(ast.Name(name), value=ast.expr() as written):
                    is_field = isinstance(written, ast.Call) and ast.unparse(written.func).lower().endswith("field")
                    if name in attributes and pickles.literal(attributes[name]) and not is_field:
                        statement.value = self._updated(written, attributes[name])

    def _updated(self, written: ast.expr, value: Any) -> ast.expr:
        if text := pickles.literal(value):
            if isinstance(written, ast.Constant) and written.value != value:
                self.differs_from_source = True
            return _parsed(text)
        variables = [self._home[name] for name in evaluated_names(written) if name in self._home]
        if all(callable(each) or isinstance(each, ModuleType) for each in variables):
            return written  # such as Path("data")
        try:
            return _parsed(self._expression(value))
        except InputError as error:
            raise InputError(f"the workflow uses the default {ast.unparse(written)}, {error}") from None


def expression_for(value: Any, home: dict[str, Any]) -> tuple[str, set[str]]:
    """Return an expression that gives the value in a snapshot, and the names that it needs there."""
    if text := pickles.literal(value):
        return text, set()
    try:
        data, needs = pickles.dumps(value, home)
    except Exception as error:  # A class may refuse in any way.
        raise _UnpicklableError(
            f"which can't be sent to another process: {error}. Make it again, or inside the task that uses it."
        ) from None
    if len(data) > _LARGEST_VALUE_MIB * 2**20:
        raise InputError(f"a global of more than {_LARGEST_VALUE_MIB} MiB. Pass it as an argument.")
    return f"_restored({data!r}, __name__)", needs


def _functions_of(value: Any) -> list[FunctionType]:
    """Return a class's methods, or the function itself."""
    members = vars(value).values() if isinstance(value, type) else [value]
    return [member for member in members if inspect.isfunction(member)]


def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body
