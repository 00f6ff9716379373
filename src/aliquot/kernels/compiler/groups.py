"""What a group's items do together: which values they share, and where they meet.

A barrier must be reached by all of a group's items or by none. On a GPU anything else may hang, so it is refused.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod

from aliquot.kernels.compiler.tree import Barrier, Branch, Fill, Jump, Loop, Statement, walk
from aliquot.kernels.errors import KernelError


class Region(Statement):
    """Statements that each item runs by itself, between two points at which the group meets."""


class Sharing:
    """Finds which of a kernel's variables are the same for all of a group's items."""

    def __init__(self, body: Sequence[Statement]) -> None:
        self.varying: set[str] = set()  # variables that can differ between a group's items
        self._ragged: set[Statement] = set()  # loops that items leave at different times
        while True:  # What one pass finds can make more vary in the next.
            before = (len(self.varying), len(self._ragged))
            self._mark(body, diverged=False, loops=[])
            if (len(self.varying), len(self._ragged)) == before:
                break

    def _mark(self, statements: Sequence[Statement], diverged: bool, loops: list[Statement]) -> None:
        """`diverged` says that only some items may reach the statements, and `loops` are those around them."""
        for statement in statements:
            differs = diverged or self.varies(statement)
            if differs and statement.target:
                self.varying.add(statement.target)
            if isinstance(statement, Jump) and diverged:
                self._ragged.update(loops if statement.returns else loops[-1:])
            inner_loops = [*loops, statement] if isinstance(statement, Loop) else loops
            self._mark([*statement.body, *statement.otherwise], differs, inner_loops)

    def varies(self, statement: Statement) -> bool:
        if statement.value.varies or statement in self._ragged:
            return True
        return statement.target in self.varying or not statement.value.reads.isdisjoint(self.varying)

    def plan(self, body: Sequence[Statement]) -> list[Statement]:
        """The kernel as regions, barriers, and the control flow that the whole group follows."""
        # All that follows the last barrier is one region, which an item may leave by itself.
        split = max((index + 1 for index, statement in enumerate(body) if _meets(statement)), default=0)
        planned = self._plan(body[:split])
        if tail := list(body[split:]):
            planned.append(Region(tail[0].place, body=tail))
        return planned

    def _plan(self, statements: Sequence[Statement]) -> list[Statement]:
        planned: list[Statement] = []
        for together, consecutive in groupby(statements, _needs_whole_group):
            run = list(consecutive)
            if together:
                planned += map(self._together, run)
            else:
                planned.append(Region(run[0].place, body=run))
        return planned

    def _together(self, statement: Statement) -> Statement:
        """Plan a statement that the whole group follows. Refuse it if its items might not agree."""
        if not isinstance(statement, Branch | Loop):
            return statement
        # What is inside goes first, since a loop may be ragged only through a `break` that is itself refused.
        body = self._plan(statement.body)
        otherwise = self._plan(statement.otherwise)
        if self.varies(statement):
            varying = statement.value.reads & self.varying
            users_names = [name.removeprefix("v_") for name in varying if name.startswith("v_")]
            through = f" (through {min(users_names)})" if users_names else ""
            message = (
                f"this can differ between a group's items{through}, "
                "so only some of them might reach a barrier. Keep barriers outside it, and don't jump past one."
            )
            raise KernelError(statement.place.explain(message))
        return type(statement)(statement.place, statement.value, statement.target, body, otherwise)


def _meets(statement: Statement) -> bool:
    """Return whether the group's items meet anywhere in the statement."""
    return any(isinstance(inner, Barrier | Fill) for inner in statement.walk())


def _needs_whole_group(statement: Statement) -> bool:
    return _meets(statement) or any(_escapes(statement))


def _escapes(statement: Statement) -> Iterator[Jump]:
    """Yield the jumps in the statement that land outside it."""
    if isinstance(statement, Jump):
        yield statement
    for inner in (*statement.body, *statement.otherwise):
        for jump in _escapes(inner):
            if jump.returns or not isinstance(statement, Loop):
                yield jump


def flat_local_index(group: tuple[int, ...]) -> str:
    """Return the code for an item's position in its group, as one number."""
    return " + ".join(f"local_index{axis} * {prod(group[axis + 1 :])}" for axis in range(len(group)))


def regions(plan: Sequence[Statement]) -> list[Statement]:
    return [statement for statement in walk(plan) if isinstance(statement, Region)]


def group_level(plan: Sequence[Statement]) -> Iterator[Statement]:
    """Yield the statements of a plan that are outside its regions."""
    for statement in plan:
        if not isinstance(statement, Region):
            yield statement
            yield from group_level([*statement.body, *statement.otherwise])
