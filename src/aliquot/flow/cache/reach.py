"""Follows names through the top-level statements of the user's modules, to all the code that they can reach."""

import ast
from collections.abc import Callable

from aliquot.flow.cache.outline import EVERY_NAME, DottedName, Outline, dotted_names, globals_used, is_import

OutlineOf = Callable[[str], Outline | None]  # None for a module that is not the user's own
_MOST_PARTS = 40  # Modules that import from each other can make a dotted name grow without end.


class Reach:
    def __init__(self, outline_of: OutlineOf) -> None:
        self._outline_of = outline_of
        self._seen: set[object] = set()
        self._pending: list[DottedName] = []  # Each starts with a module's full name.
        # By the module, a name that it binds or changes, and its place among that name's statements.
        self.statements: dict[tuple[str, str, int], ast.stmt] = {}
        self.imports: set[tuple[str, str, DottedName]] = set()  # the module, a name, and what that stands for

    def add_name(self, module: str, qualified_name: str) -> None:
        """Add the top-level definition that holds a function or a class."""
        self._pending.append((*module.split("."), qualified_name.partition(".")[0]))

    def add_statement(self, module: str, outline: Outline, statement: ast.stmt) -> None:
        """Add the names that a statement uses."""
        own_imports = list(outline.imports(statement))  # such as those inside a function
        global_names = globals_used(statement, module)
        for dotted in set(dotted_names(statement)):
            if dotted[0] in global_names:
                self._visit_name(module, outline, dotted)
            for alias, target in own_imports:
                if alias == dotted[0]:
                    self._pending.append((*target, *dotted[1:]))

    def finish(self) -> None:
        """Follow all that has been added."""
        while self._pending:
            self._follow(self._pending.pop())

    def _reached_value(self, module: str, name: str) -> None:
        """Called once for each name that the module itself binds."""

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
            outline = self._outline_of(module)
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
            if not is_import(statement) and (module, name, number) not in self.statements:
                self.statements[module, name, number] = statement
                self.add_statement(module, outline, statement)
        if name == EVERY_NAME:
            return
        for statement in [*statements, *outline.statements.get("*", [])]:
            for alias, target in outline.imports(statement):
                if alias == name:
                    self.imports.add((module, name, target))
                    self._pending.append((*target, *dotted[1:]))
                elif alias == "*":
                    self._pending.append((*target, *dotted))
        if statements and not outline.is_imported(name) and self._first_visit(("value", module, name)):
            self._reached_value(module, name)
