"""The statements that a session has run, as far as their text is kept: a script's, or a notebook's cells."""

import ast
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Statement(NamedTuple):
    node: ast.stmt
    text: str  # of its whole file or cell
    place: str  # that file's or cell's name, for messages


class History:
    """Holds each statement at the session's top level, and those in its `if`, `for`, `with` and `try` blocks."""

    def __init__(self, home: dict[str, Any], last_line: int | None) -> None:
        """`last_line` is how far a script has come."""
        self._places: dict[str, str] = {}  # by their text
        self.statements: list[Statement] = []
        if script := home.get("__file__"):
            linecache.checkcache(script)
            self._add("".join(linecache.getlines(script)), script)
            if last_line:
                self.statements = [each for each in self.statements if each.node.lineno <= last_line]
        else:
            for number, cell in enumerate(home.get("_ih", ())):  # IPython's cells, with their magics translated
                self._add(cell, f"In[{number}]")

    def _add(self, text: str, place: str) -> None:
        self._places[text.strip()] = place
        self.statements += [Statement(node, text, place) for node in _statements_of(text)]

    def binders(self, name: str) -> list[Statement]:
        """Return the statements that gave the name a value, the latest first."""
        return [each for each in reversed(self.statements) if name in _bound_names(each.node)]

    def definition_of(self, code: CodeType, name: str) -> Statement | None:
        """Return the top-level def or class of this name that holds the code, from the very text that was run."""
        text = "".join(linecache.getlines(code.co_filename))
        for node in _statements_of(text):
            is_named = isinstance(node, DEFINITIONS) and node.name == name
            if is_named and first_line(node) <= code.co_firstlineno <= (node.end_lineno or 0):
                return Statement(node, text, self._places.get(text.strip(), code.co_filename))
        return None

    def names_after(self, statement: Statement) -> tuple[set[str], set[str]]:
        """Return the names that later statements have given a value, and those that they have used."""
        rebound: set[str] = set()
        used: set[str] = set()
        for each in self.statements[self.statements.index(statement) + 1 :]:
            if not isinstance(each.node, ast.Import | ast.ImportFrom):
                rebound |= _bound_names(each.node)
                used |= evaluated_names(each.node)
        return rebound, used


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def evaluated_names(node: ast.AST) -> set[str]:
    """Return the names that running a statement looks up at once, which leaves out the bodies of its functions."""
    if isinstance(node, ast.Name):
        return {node.id}
    later: list[Any] = []
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        later = node.body
    elif isinstance(node, ast.Lambda):
        later = [node.body]
    return {name for child in ast.iter_child_nodes(node) if child not in later for name in evaluated_names(child)}


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _statements_of(text: str) -> Iterator[ast.stmt]:
    try:
        pending: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError):  # Then it never ran.
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*DEFINITIONS, ast.expr)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _bound_names(node: ast.AST) -> set[str]:
    """Return the names that the statement binds itself, and not in its blocks."""
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {imported_name(node)}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    parts = [child for child in ast.iter_child_nodes(node) if not isinstance(child, (ast.stmt, *_OWN_SCOPES))]
    return {name for part in parts for name in _bound_names(part)}
