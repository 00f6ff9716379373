"""A digest of a function with all of the user's code that it can reach, and nothing else.

It follows names through each module's top-level statements, so comments, layout and other functions don't count.
"""

import ast
import hashlib
import importlib.util
import symtable
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from aliquot.flow.cache.sources import Module, Sources
from aliquot.flow.cache.values import fingerprint
from aliquot.flow.tasks import Task, TaskOptions, task

Chain = tuple[str, ...]  # such as helpers.solve
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


class Code:
    def __init__(self, sources: Sources, file_digest: Callable[[Path], str]) -> None:
        self.sources, self.file_digest = sources, file_digest
        self.digest = cache(self.current_digest)
        self.outline = cache(self._outline)

    def current_digest(self, module: str, name: str) -> str:
        walk = _Walk(self)
        walk.pending.append((*module.split("."), name.partition(".")[0]))
        while walk.pending:
            walk.follow(walk.pending.pop())
        return hashlib.sha256(repr((module, name, sorted(walk.facts))).encode()).hexdigest()

    def _outline(self, name: str) -> "_Outline | None":
        module = self.sources.own(name)
        return module and _Outline(name, module)


class _Outline:
    """A module's top-level statements, under each name that they bind or may change. "" has those that all need."""

    def __init__(self, name: str, module: Module) -> None:
        self.package = name if module.is_package else name.rpartition(".")[0]
        self.statements: dict[str, list[ast.stmt]] = defaultdict(list)
        try:
            body = ast.parse(module.text).body
        except (SyntaxError, ValueError):
            body = [ast.Expr(ast.Call(ast.Name("exec", ast.Load()), [ast.Constant(module.text)], []))]
        for statement in body:
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
                continue
            if isinstance(statement, ast.FunctionDef):  # Resources are not part of what a task computes.
                statement.decorator_list = [d for d in statement.decorator_list if not _makes_task(name, d)]
            affected = set(_affected(statement))
            # A call into a library, such as np.random.seed(1), reaches code that uses it under any name.
            if isinstance(statement, ast.Expr) and any(
                isinstance(s, _IMPORTS) for n in affected for s in self.statements.get(n, ())
            ):
                affected.add("")
            for bound in affected:
                self.statements[bound].append(statement)
            for node in ast.walk(statement):
                if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
                    del node.body[0]
                    node.body = node.body or [ast.Pass()]

    def imports(self, statement: ast.stmt) -> Iterator[tuple[str, Chain]]:
        """Each name that it imports, and what that stands for."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    parts = tuple(alias.name.split("."))
                    yield alias.asname or parts[0], parts if alias.asname else parts[:1]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), self.package).split(".")
                    for alias in node.names:
                        yield alias.asname or alias.name, tuple(base) if alias.name == "*" else (*base, alias.name)


class _Walk:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._seen: set[object] = set()
        self.pending: list[Chain] = []
        self.facts: set[str] = set()

    def _is_new(self, key: object) -> bool:
        count = len(self._seen)
        self._seen.add(key)
        return len(self._seen) > count

    def follow(self, chain: Chain) -> None:
        """From a module's full name down to something in it."""
        for cut in range(1, len(chain) + 1) if len(chain) < 40 and self._is_new(chain) else ():
            if outline := self._code.outline(module := ".".join(chain[:cut])):
                # A module that is passed around whole may be asked for anything.
                for wanted in [chain[cut:]] if chain[cut:] else [(name,) for name in outline.statements]:
                    self._name(module, outline, wanted)
                self._name(module, outline, ("",))

    def _name(self, module: str, outline: _Outline, chain: Chain) -> None:
        if not self._is_new((module, chain)):
            return
        name, statements = chain[0], outline.statements.get(chain[0], [])
        for number, statement in enumerate(statements):
            if not isinstance(statement, _IMPORTS) and self._is_new((module, name, number)):
                self.facts.add(f"{module}.{name} {number} {ast.unparse(statement)}")
                self._statement(module, outline, statement)
        for statement in [*statements, *outline.statements.get("*", [])] if name else ():
            for alias, target in outline.imports(statement):
                if alias == name:
                    self.facts.add(f"{module}.{name} is {target}")
                if alias in (name, "*"):
                    self.pending.append((*target, *chain[alias == name :]))
        if name and statements and not any(isinstance(s, _IMPORTS) for s in statements):
            self._value(module, name)

    def _statement(self, module: str, outline: _Outline, statement: ast.stmt) -> None:
        chains, imports = set(_chains(statement)), list(outline.imports(statement))
        outer = set(_outer_names(symtable.symtable(ast.unparse(statement), module, "exec")))
        for chain in chains:
            if chain[0] in outer:
                self._name(module, outline, chain)
            self.pending += [(*target, *chain[1:]) for alias, target in imports if alias == chain[0]]

    def _value(self, module: str, name: str) -> None:
        """What was computed on import may have come from a file or from the environment."""

        def note(owner: str, qualified: str) -> str:
            self.pending.append((*owner.split("."), qualified.partition(".")[0]))
            return f"{owner}.{qualified}"

        def path(value: Path) -> str:
            return f"{value} {self._code.file_digest(value) if value.is_file() else ''}"

        if self._is_new(("value", module, name)) and name in (loaded := vars(sys.modules.get(module, object))):
            for part, value in _computed_parts(loaded[name]):
                with suppress(Exception):  # A lock or an open file has only its statements.
                    self.facts.add(f"{module}.{name}{part} = {fingerprint(value, note, path)}")


def _computed_parts(value: Any) -> Iterator[tuple[str, Any]]:
    value = value.body if isinstance(value, Task) else value
    if isinstance(value, FunctionType):
        yield from (("()", value.__defaults__), ("(*)", value.__kwdefaults__))
    elif isinstance(value, type):
        yield from ((f".{name}", item) for name, item in vars(value).items() if not name.startswith("__"))
    else:
        yield "", value


def _chain(node: ast.AST, *, through_items: bool = False) -> Chain:
    if isinstance(node, ast.Attribute):
        return (*inner, node.attr) if (inner := _chain(node.value, through_items=through_items)) else ()
    if isinstance(node, ast.Subscript) and through_items:
        return _chain(node.value, through_items=True)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _chains(node: ast.AST) -> Iterator[Chain]:
    pending = [node]
    while pending:
        if chain := _chain(node := pending.pop()):
            yield chain
        else:
            pending += ast.iter_child_nodes(node)


def _outer_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (
        s.get_name()
        for s in table.get_symbols()
        if s.is_referenced() and (s.is_global() or table.get_type() == "class")
    )
    for child in table.get_children():
        yield from _outer_names(child)


def _affected(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name
            for decorator in node.decorator_list:  # as in @solve.register
                chain = _chain(getattr(decorator, "func", decorator))
                if len(chain) > 1 and chain[-1] == "register":
                    yield chain[0]
        case ast.alias(name, renamed):
            yield renamed or name.partition(".")[0]
        case ast.Name(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from _chain(node, through_items=True)[:1]
        case ast.Expr(ast.Call(ast.Name(name))):
            if name != "print":
                yield ""
        case ast.Expr(ast.Call(function)):
            yield from _chain(function, through_items=True)[:1]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() | ast.Lambda():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _affected(child)


def _makes_task(module: str, decorator: ast.expr) -> bool:
    found: Any = sys.modules.get(module)
    for name in _chain(decorator.func if isinstance(decorator, ast.Call) else decorator):
        found = getattr(found, name, None)
    return found is task or isinstance(found, TaskOptions)
