"""All of the user's code that a finished task can have depended on, given which modules it loaded and how.

A task's hash has only the code that it names. This adds what runs on import, and what is looked up as it runs.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Struct

from aliquot.flow.cache.outline import EVERY_NAME, Outline, dotted_name
from aliquot.flow.cache.reach import Reach
from aliquot.flow.cache.sources import Module
from aliquot.flow.record.effects import Effects

_FINDS_OWN_NAMES = {"globals", "eval", "exec"}
_FINDS_ANY_NAME = re.compile(
    r"\b(__subclasses__|__globals__|f_globals|sys\.modules|getmodule|currentframe|_getframe|get_objects"
    r"|from sys import .*\bmodules)\b"
)
_LOOKED_UP_BY_PYTHON = ("__getattr__", "__all__")
_EVALUATES = {"query", "eval", "evaluate"}  # as pandas and NumExpr do, with their caller's names
_READS_TEXT = {"__doc__", "getdoc", "getsource", "getsourcelines", "getcomments"}
_TASK_MAKERS = {"task", "workflow", "shell", "julia", "with_options"}


class CodeUse(Struct, frozen=True):
    loaded: tuple[str, ...]
    by_name: tuple[str, ...]  # those of them from which anything may have been taken
    entries: tuple[tuple[str, str], ...]  # the task's function, and what its arguments hold: a module and a name


def finds_any_name(source: str) -> bool:
    """Return whether code can get at other modules' names without importing them."""
    return bool(_FINDS_ANY_NAME.search(source))


class Version:
    """The user's modules at one time."""

    def __init__(self, module_named: Callable[[str], Module | None]) -> None:
        self.module_named = module_named
        self.outline = cache(self._outline)
        self.effects = cache(self._effects)
        self.footprint = cache(self._footprint)

    def _outline(self, name: str) -> Outline | None:
        module = self.module_named(name)
        return Outline(name, module) if module else None

    def _effects(self, name: str) -> list[ast.stmt]:
        outline = self.outline(name)
        return Effects(self.outline).in_module(name, outline) if outline else []

    def _footprint(self, use: CodeUse) -> "Footprint":
        return Footprint(self, use)

    def imported_by(self, name: str) -> Iterator[str]:
        """Yield the user's modules that this one imports as it is loaded."""
        outline = self.outline(name)
        if outline is None:
            return
        for node in _import_time_nodes(outline.body):
            full_names = [tuple(alias.name.split(".")) for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                full_names = [target for _, target in outline.imports(node)]
            for parts in full_names:
                prefixes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
                yield from filter(self.module_named, prefixes)

    def with_imports(self, names: tuple[str, ...]) -> set[str]:
        found = set(names)
        pending = list(names)
        while pending:
            new = set(self.imported_by(pending.pop())) - found
            found |= new
            pending += new
        return found


class Footprint:
    def __init__(self, version: Version, use: CodeUse) -> None:
        self._version = version
        self._reach = Reach(version.outline)
        self._modules = version.with_imports(use.loaded)
        self._whole: set[str] = set()
        self._looked_over: set[ast.stmt] = set()
        self._reads_text = False
        self.lines: set[tuple[str, int]] = set()  # where each statement that counts begins, with its module
        for module, name in use.entries:
            self._reach.add_name(module, name)
        for module in use.by_name:
            self._add_whole(module)
        for module in self._modules:
            self._add_names(module, list(_LOOKED_UP_BY_PYTHON))
            for statement in version.effects(module):
                self._add_effect(module, statement)
        self._reach.finish()
        while self._look_over_new_statements():
            self._reach.finish()

    def _add_effect(self, module: str, statement: ast.stmt) -> None:
        if outline := self._version.outline(module):
            self._reach.add_statement(module, outline, statement)
        self._look_over(module, statement)

    def _add_whole(self, module: str) -> None:
        """Add all of a module but its tasks and workflows. A task that is called as a function says so itself."""
        outline = self._version.outline(module)
        if outline is None or module in self._whole:
            return
        self._whole.add(module)
        for name in outline.statements:
            if not _is_task(outline, name):
                self._reach.add_name(module, name)

    def _look_over_new_statements(self) -> bool:
        new = [(key[0], each) for key, each in self._reach.statements.items() if each not in self._looked_over]
        for module, statement in new:
            self._look_over(module, statement)
        return bool(new)

    def _look_over(self, module: str, statement: ast.stmt) -> None:
        """Add what a statement may find by a name that is not in it as a name."""
        self._looked_over.add(statement)
        self.lines.add((module, statement.lineno))
        if finds_any_name(ast.unparse(statement)):
            for loaded in self._modules:
                self._add_whole(loaded)
        for node in ast.walk(statement):
            match node:
                case ast.Name(name) if name in _FINDS_OWN_NAMES:
                    self._add_whole(module)
                case ast.Call(func=ast.Name("vars" | "locals"), args=[]) if not isinstance(statement, ast.FunctionDef):
                    self._add_whole(module)
                case ast.Call(func=ast.Attribute(attr=name), args=[expression, *_]) if name in _EVALUATES:
                    self._add_evaluated(module, expression, name)
                case ast.Name(name) | ast.Attribute(attr=name) if name in _READS_TEXT:
                    self._reads_text = True
                case ast.AnnAssign(annotation=ast.Constant(str(text))) | ast.arg(annotation=ast.Constant(str(text))):
                    self._add_names(module, re.findall(r"\w+", text))
                case ast.Constant(str(text)):
                    self._add_names_in(module, text)

    def _add_evaluated(self, module: str, expression: ast.expr, method: str) -> None:
        if isinstance(expression, ast.Constant) and isinstance(expression.value, str):
            if method != "query":  # which marks them with @
                self._add_names(module, re.findall(r"\w+", expression.value))
        elif method != "evaluate":  # That is more often a model's, and is given data.
            self._add_whole(module)

    def _add_names_in(self, module: str, text: str) -> None:
        """Libraries look up the caller's names from a query ("x > @LIMIT"), a formula ("y ~ f(x)") or an annotation."""
        outline = self._version.outline(module)
        if outline is None:
            return
        names = re.findall(r"\w+", text) if "~" in text else re.findall(r"@(\w+)", text)
        if any(isinstance(statement, ast.ClassDef) for statement in outline.statements.get(text, ())):
            names.append(text)
        self._add_names(module, names)

    def _add_names(self, module: str, names: list[str]) -> None:
        outline = self._version.outline(module)
        for name in names:
            if outline and name in outline.statements and not _is_task(outline, name):
                self._reach.add_name(module, name)

    def parts(self) -> dict[str, list[str]]:
        """Return the text of each part, under the words that name it to the user."""
        parts: dict[str, list[str]] = defaultdict(list)
        for (module, name, _), statement in sorted(self._reach.statements.items(), key=lambda item: item[0]):
            parts[_describe(module, name, statement)].append(ast.unparse(statement))
        for module, name, target in sorted(self._reach.imports):
            parts[f"the import of {name} in {module}"].append(".".join(target))
        for module in sorted(self._modules):
            for statement in self._version.effects(module):
                parts[_describe(module, getattr(statement, "name", EVERY_NAME), statement)].append(
                    ast.unparse(statement)
                )
            for imported in dict.fromkeys(self._version.imported_by(module)):
                if any(map(self._version.effects, self._version.with_imports((imported,)))):
                    parts[f"what {module} imports"].append(imported)
            found = self._version.module_named(module)
            if found is None:
                parts[f"the module {module}"].append("is gone")
            elif self._reads_text:
                parts[f"the module {module}"].append(found.text)
        return parts


def _describe(module: str, name: str, statement: ast.stmt) -> str:
    if name == EVERY_NAME:
        return f"the code that runs when {module} is imported"
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return f"the function {module}.{statement.name}"
    if isinstance(statement, ast.ClassDef):
        return f"the class {module}.{statement.name}"
    return f"{module}.{name}"


def _is_task(outline: Outline, name: str) -> bool:
    """Return whether the name is that of a task or a workflow."""
    if name in outline.task_names:
        return True
    match outline.statements[name]:
        case [ast.Assign(value=ast.Call(function))]:
            return not _TASK_MAKERS.isdisjoint(dotted_name(function)[-1:])
    return False


def _import_time_nodes(nodes: list[ast.stmt]) -> Iterator[ast.AST]:
    """Yield the statements, and all that is in them but the insides of functions."""
    pending: list[ast.AST] = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            pending += reversed(list(ast.iter_child_nodes(node)))
