"""Reads a module's syntax for the names that each top-level statement binds, changes and uses."""

import ast
import importlib.util
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from aliquot.flow.cache.sources import Module
from aliquot.flow.tasks import TaskOptions, task

DottedName = tuple[str, ...]  # such as helpers.solve
EVERY_NAME = ""  # An outline has under this name the statements that may affect any code in the module.
_TASK_DECORATORS = (("task",), ("workflow",))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Outline:
    """A module's top-level statements, under each name that they bind or may change."""

    def __init__(self, name: str, module: Module) -> None:
        self._package = name if module.is_package else name.rpartition(".")[0]
        self.statements: dict[str, list[ast.stmt]] = defaultdict(list)
        self.body: list[ast.stmt] = []  # all that an import of it runs
        self.task_names: set[str] = set()  # of the functions that are tasks or workflows
        for statement in _parse(module.text):
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
                continue
            self.body.append(statement)
            if isinstance(statement, ast.FunctionDef):
                if any(_decorator_name(each)[-1:] in _TASK_DECORATORS for each in statement.decorator_list):
                    self.task_names.add(statement.name)
                # Resources are not part of what a task computes.
                statement.decorator_list = [each for each in statement.decorator_list if not _makes_task(name, each)]
            affected = set(_affected_names(statement))
            # A call into a library, such as np.random.seed(1), reaches code that uses it under any name.
            if isinstance(statement, ast.Expr) and any(map(self.is_imported, affected)):
                affected.add(EVERY_NAME)
            for affected_name in affected:
                self.statements[affected_name].append(statement)
            _drop_docstrings(statement)

    def is_imported(self, name: str) -> bool:
        return any(map(is_import, self.statements.get(name, ())))

    def imports(self, statement: ast.stmt) -> Iterator[tuple[str, DottedName]]:
        """Yield each name that is imported anywhere in the statement, and what it stands for."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    parts = tuple(alias.name.split("."))
                    if alias.asname:
                        yield alias.asname, parts
                    else:
                        yield parts[0], parts[:1]
            elif isinstance(node, ast.ImportFrom):
                yield from self._imports_from(node)

    def _imports_from(self, node: ast.ImportFrom) -> Iterator[tuple[str, DottedName]]:
        written = "." * node.level + (node.module or "")
        try:
            module = tuple(importlib.util.resolve_name(written, self._package).split("."))
        except ImportError:
            return
        for alias in node.names:
            if alias.name == "*":
                yield "*", module
            else:
                yield alias.asname or alias.name, (*module, alias.name)


def is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def dotted_names(root: ast.AST) -> Iterator[DottedName]:
    """Yield every name in the tree, each with all the attributes that follow it."""
    pending = [root]
    while pending:
        node = pending.pop()
        if name := dotted_name(node):
            yield name
        else:
            pending += ast.iter_child_nodes(node)


def globals_used(statement: ast.stmt, module: str) -> set[str]:
    """Return the names that the statement may look up in its module."""
    names = set()
    tables = [symtable.symtable(ast.unparse(statement), module, "exec")]
    while tables:
        table = tables.pop()
        is_class = table.get_type() == "class"  # Its body falls back on the module for a name that it also binds.
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (symbol.is_global() or is_class):
                names.add(symbol.get_name())
        tables += table.get_children()
    return names


def _parse(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except (SyntaxError, ValueError):
        # As exec(text), the whole text counts for every name.
        call = ast.Call(func=ast.Name("exec", ast.Load()), args=[ast.Constant(text)], keywords=[])
        return [ast.Expr(call, lineno=1, col_offset=0)]


def _drop_docstrings(statement: ast.stmt) -> None:
    for node in ast.walk(statement):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]


def dotted_name(node: ast.AST, *, through_items: bool = False) -> DottedName:
    """Return () if the node is no such name. With `through_items`, a[0].b counts as a.b."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value, through_items=through_items)
        return (*owner, node.attr) if owner else ()
    if isinstance(node, ast.Subscript) and through_items:
        return dotted_name(node.value, through_items=True)
    return ()


def _affected_names(node: ast.AST) -> Iterator[str]:
    """Yield the module's names that running this may bind or change."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
            for decorator in node.decorator_list:
                dotted = _decorator_name(decorator)
                if len(dotted) > 1 and dotted[-1] == "register":  # as in @solve.register
                    yield dotted[0]
        case ast.alias(name, renamed):
            yield renamed or name.partition(".")[0]
        case ast.Name(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from dotted_name(node, through_items=True)[:1]
        case ast.Expr(ast.Call(ast.Name(name))):  # such as set_up(), which may change anything
            if name != "print":
                yield EVERY_NAME
        case ast.Expr(ast.Call(method)):  # such as table.update(...)
            yield from dotted_name(method, through_items=True)[:1]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() | ast.Lambda():
            pass  # Their variables are their own.
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _affected_names(child)


def _decorator_name(decorator: ast.expr) -> DottedName:
    return dotted_name(decorator.func if isinstance(decorator, ast.Call) else decorator)


def _makes_task(module: str, decorator: ast.expr) -> bool:
    found: Any = sys.modules.get(module)
    for name in _decorator_name(decorator):
        found = getattr(found, name, None)
    return found is task or isinstance(found, TaskOptions)
