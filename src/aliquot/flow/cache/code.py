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

from aliquot.flow.cache.outline import Outline
from aliquot.flow.cache.reach import Reach
from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import digest_of, fingerprint
from aliquot.flow.tasks import Task


class Code:
    """Digests functions. `digest` keeps its first answer for each, and `current_digest` looks again."""

    def __init__(self, sources: Sources, file_digest: Callable[[Path], str]) -> None:
        self._sources = sources
        self.file_digest = file_digest
        self.digest = cache(self.current_digest)
        self.outline = cache(self._outline)

    def current_digest(self, module: str, name: str) -> str:
        facts = _Walk(self).facts_from(module, name)
        return digest_of((module, name, sorted(facts)))

    def _outline(self, name: str) -> Outline | None:
        """Return None for a module that is not the user's own."""
        module = self._sources.own(name)
        return Outline(name, module) if module else None


class _Walk(Reach):
    """Gives a line of text, a fact, for each statement, import and value that a name can reach.

    Task hashes are made of these lines, so a change in their form makes every cached task run again.
    """

    def __init__(self, code: Code) -> None:
        super().__init__(code.outline)
        self._code = code
        self._value_facts: set[str] = set()

    def facts_from(self, module: str, name: str) -> set[str]:
        self.add_name(module, name)
        self.finish()
        facts = set(self._value_facts)
        for (home, bound, number), statement in self.statements.items():
            facts.add(f"{home}.{bound} {number} {ast.unparse(statement)}")
        for home, bound, target in self.imports:
            facts.add(f"{home}.{bound} is {target}")
        return facts

    def _reached_value(self, module: str, name: str) -> None:
        """Note what the name holds, since what was computed on import may have come from a file or the environment."""
        module_globals = vars(sys.modules.get(module, object))
        if name not in module_globals:
            return
        for suffix, value in _computed_parts(module_globals[name]):
            with suppress(Exception):  # A lock or an open file has none. The task's record has what it was made from.
                digest = fingerprint(value, self._code_stand_in, self._path_stand_in)
                self._value_facts.add(f"{module}.{name}{suffix} = {digest}")

    def _code_stand_in(self, module: str, qualified_name: str) -> str:
        self.add_name(module, qualified_name)
        return f"{module}.{qualified_name}"

    def _path_stand_in(self, path: Path) -> str:
        digest = self._code.file_digest(path) if path.is_file() else ""
        return f"{path} {digest}"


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
