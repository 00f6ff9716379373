"""A digest of a function with all of the user's code that it can reach, and nothing else.

It follows names through each module's top-level statements, so comments, layout and other functions don't count.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from aliquot.flow.cache.outline import EVERY_NAME, DottedName, Outline, dotted_names, globals_used, is_import
from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import digest_of, fingerprint
from aliquot.flow.tasks import Task

_MOST_PARTS = 40  # Modules that import from each other can make a dotted name grow without end.


class Code:
    """Digests functions. `digest` keeps its first answer for each, and `current_digest` looks again."""

    def __init__(self, sources: Sources, file_digest: Callable[[Path], str]) -> None:
        self._sources = sources
        self.file_digest = file_digest
        self.digest = cache(self.current_digest)
        self.outline = cache(self._outline)

    def current_digest(self, module: str, name: str) -> str:
        facts = _Walk(self).facts_from(_top_level_name(module, name))
        return digest_of((module, name, sorted(facts)))

    def _outline(self, name: str) -> Outline | None:
        """Return None for a module that is not the user's own."""
        module = self._sources.own(name)
        return Outline(name, module) if module else None


class _Walk:
    """Collects a line of text, a fact, for each statement, import and value that a name can reach.

    Task hashes are made of these lines, so a change in their form makes every cached task run again.
    """

    def __init__(self, code: Code) -> None:
        self._code = code
        self._seen: set[object] = set()
        self._pending: list[DottedName] = []  # Each starts with a module's full name.
        self._facts: set[str] = set()

    def facts_from(self, start: DottedName) -> set[str]:
        self._pending.append(start)
        while self._pending:
            self._follow(self._pending.pop())
        return self._facts

    def _first_visit(self, key: object) -> bool:
        if key in self._seen:
            return False
        self._seen.add(key)
        return True

    def _follow(self, dotted: DottedName) -> None:
        """Visit the rest of a name in each of the user's modules that it starts with."""
        if len(dotted) >= _MOST_PARTS or not self._first_visit(dotted):
            return
        for length in range(1, len(dotted) + 1):
            module = ".".join(dotted[:length])
            outline = self._code.outline(module)
            if outline is None:
                continue
            if rest := dotted[length:]:
                self._visit_name(module, outline, rest)
            else:  # A module that is passed around whole may be asked for anything.
                for name in list(outline.statements):
                    self._visit_name(module, outline, (name,))
            self._visit_name(module, outline, (EVERY_NAME,))

    def _visit_name(self, module: str, outline: Outline, dotted: DottedName) -> None:
        if not self._first_visit((module, dotted)):
            return
        name = dotted[0]
        statements = outline.statements.get(name, [])
        for number, statement in enumerate(statements):
            if not is_import(statement) and self._first_visit((module, name, number)):
                self._facts.add(f"{module}.{name} {number} {ast.unparse(statement)}")
                self._visit_statement(module, outline, statement)
        if name == EVERY_NAME:
            return
        for statement in [*statements, *outline.statements.get("*", [])]:
            for alias, target in outline.imports(statement):
                if alias == name:
                    self._facts.add(f"{module}.{name} is {target}")
                    self._pending.append((*target, *dotted[1:]))
                elif alias == "*":
                    self._pending.append((*target, *dotted))
        if statements and not outline.is_imported(name):
            self._visit_value(module, name)

    def _visit_statement(self, module: str, outline: Outline, statement: ast.stmt) -> None:
        own_imports = list(outline.imports(statement))  # such as those inside a function
        global_names = globals_used(statement, module)
        for dotted in set(dotted_names(statement)):
            if dotted[0] in global_names:
                self._visit_name(module, outline, dotted)
            for alias, target in own_imports:
                if alias == dotted[0]:
                    self._pending.append((*target, *dotted[1:]))

    def _visit_value(self, module: str, name: str) -> None:
        """Note what the name holds, since what was computed on import may have come from a file or the environment."""
        if not self._first_visit(("value", module, name)):
            return
        module_globals = vars(sys.modules.get(module, object))
        if name not in module_globals:
            return
        for suffix, value in _computed_parts(module_globals[name]):
            with suppress(Exception):  # A lock or an open file has only its statements.
                digest = fingerprint(value, self._code_stand_in, self._path_stand_in)
                self._facts.add(f"{module}.{name}{suffix} = {digest}")

    def _code_stand_in(self, module: str, qualified_name: str) -> str:
        self._pending.append(_top_level_name(module, qualified_name))
        return f"{module}.{qualified_name}"

    def _path_stand_in(self, path: Path) -> str:
        digest = self._code.file_digest(path) if path.is_file() else ""
        return f"{path} {digest}"


def _top_level_name(module: str, qualified_name: str) -> DottedName:
    """Return the full name of the top-level definition that holds a function or a class."""
    return (*module.split("."), qualified_name.partition(".")[0])


def _computed_parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parts of a value that its source doesn't settle, each with a suffix for its name."""
    if isinstance(value, Task):
        value = value.body
    if isinstance(value, FunctionType):
        yield "()", value.__defaults__
        yield "(*)", value.__kwdefaults__
    elif isinstance(value, type):
        for name, attribute in vars(value).items():
            if not name.startswith("__"):
                yield f".{name}", attribute
    else:
        yield "", value
