"""Finds a function's source, and what its names refer to."""

import ast
import builtins
import dis
import linecache
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from aliquot.kernels.errors import KernelError, Place

UNDEFINED = object()
_Definition = ast.FunctionDef | ast.Lambda


class Source:
    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self._lines, self.node = _locate(function)
        if isinstance(self.node, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        else:
            self.body = self.node.body
        self.assignments: Counter[str] = Counter()  # how often each variable is given a value, as a parameter too
        for statement in self.body:
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                    self.assignments[node.id] += 1
        self.assignments.update(node.arg for node in ast.walk(self.node.args) if isinstance(node, ast.arg))

    def place(self, node: ast.stmt | ast.expr, caller: Place | None) -> Place:
        text = self._lines[node.lineno - 1].rstrip()
        end_offset = node.end_col_offset if node.end_lineno == node.lineno else None
        # The parser counts bytes, and a place counts characters.
        start = len(text.encode()[: node.col_offset].decode())
        end = len(text.encode()[:end_offset].decode())
        return Place(self.function.__code__.co_filename, node.lineno, self.function.__name__, text, start, end, caller)


def _locate(function: FunctionType) -> tuple[list[str], _Definition]:
    """Return the lines of the function's file, and its definition in them."""
    code = function.__code__
    for lines in _versions_of(function):
        text = "".join(lines)
        definition = _find(_parse(text), code)
        if definition and _is_source_of(code, text):
            return lines, definition
    raise KernelError(
        f"the source of {function.__name__} can't be found in {code.co_filename}. "
        "Define it with def in a file or a notebook's cell, and restart if the file has changed."
    )


def look_up(function: FunctionType, name: str) -> Any:
    """Return what a name from outside the function refers to now, or UNDEFINED."""
    code = function.__code__
    if name in code.co_freevars and function.__closure__:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:
            return UNDEFINED
    return function.__globals__.get(name, vars(builtins).get(name, UNDEFINED))


def _versions_of(function: FunctionType) -> Iterator[list[str]]:
    """Yield each text that the function may have been compiled from: `python -c`, its file now, or before."""
    file = function.__code__.co_filename
    if file == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    earlier = linecache.getlines(file, function.__globals__)
    linecache.checkcache(file)
    yield from (linecache.getlines(file, function.__globals__), earlier)


def _is_source_of(code: CodeType, text: str) -> bool:
    """Return False if the text was edited after the code was compiled from it."""
    rewritten = any(name.startswith("@py") for name in code.co_names)  # by pytest
    return rewritten or _traits(code) in _traits_in(text)


def _traits(code: CodeType) -> str:
    """Describe code by what an edit would change. Jumps are left out, since they depend on who compiled it."""
    operators = [each.argrepr for each in dis.get_instructions(code) if each.opname in ("BINARY_OP", "COMPARE_OP")]
    numbers = [value for value in code.co_consts if isinstance(value, int | float | complex)]
    return repr((code.co_name, code.co_firstlineno, code.co_names, operators, numbers))


@lru_cache(32)
def _traits_in(text: str) -> set[str]:
    with warnings.catch_warnings(action="ignore"):
        found = [compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)]
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return set(map(_traits, found))


@lru_cache(32)
def _parse(text: str) -> list[_Definition]:
    try:
        tree = compile(text, "", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, _Definition)]


def _find(definitions: list[_Definition], code: CodeType) -> _Definition | None:
    found = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:  # Lambdas on one line. Ours is the innermost that holds all its instructions.
        found = [node for node in found if _holds_instructions(node, code)]
    return found[-1] if found else None


def _first_line(node: _Definition) -> int:
    if isinstance(node, ast.FunctionDef) and node.decorator_list:
        return node.decorator_list[0].lineno
    return node.lineno


def _holds_instructions(node: _Definition, code: CodeType) -> bool:
    positions = [(line, start) for line, _, start, end in code.co_positions() if line and start and end]
    node_start = (node.lineno, node.col_offset)
    node_end = (node.end_lineno, node.end_col_offset)
    return bool(positions) and all(node_start < position < node_end for position in positions)
