"""A function's statements, once typed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aliquot.kernels.compiler.values import Value
from aliquot.kernels.errors import Place
from aliquot.kernels.types import NONE


@dataclass(eq=False)
class Statement:
    place: Place
    value: Value = field(default_factory=lambda: Value("", NONE))  # all that the statement itself evaluates
    target: str = ""  # the variable that it assigns
    body: list["Statement"] = field(default_factory=list)
    otherwise: list["Statement"] = field(default_factory=list)

    def walk(self) -> Iterator["Statement"]:
        yield self
        for inner in (*self.body, *self.otherwise):
            yield from inner.walk()


class Step(Statement):
    """An assignment, or without a target a store or a call."""


class Branch(Statement):
    pass


class Loop(Statement):
    """With a target it runs over a range, and without one it is a `while`."""


class Jump(Statement):
    """Its value's code is `break`, `continue`, or `return` and what is returned."""

    @property
    def returns(self) -> bool:
        return self.value.code.startswith("return")


class Barrier(Statement):
    pass


class Fill(Statement):
    """A group fills an array together. Its body sets the element numbered `cell`, and its value is their count."""


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield from statement.walk()


class Exposure(NamedTuple):
    read_early: frozenset[str]  # the variables that may be read before they are assigned
    surely_assigned: frozenset[str]


def exposed(statements: Sequence[Statement], assigned: frozenset[str] = frozenset()) -> Exposure:
    """Follow the variables through the statements, given those that are `assigned` before them."""
    read_early: frozenset[str] = frozenset()
    for statement in statements:
        read_early |= statement.value.reads - assigned
        assigned_inside = assigned | {statement.target}
        body = exposed(statement.body, assigned_inside)
        otherwise = exposed(statement.otherwise, assigned_inside)
        read_early |= body.read_early | otherwise.read_early
        if not isinstance(statement, Loop):  # A loop may not run at all.
            assigned = body.surely_assigned & otherwise.surely_assigned
    return Exposure(read_early, assigned)


def indent(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def compound(statement: Statement, body: list[str], otherwise: list[str]) -> list[str]:
    """Return the lines of a branch or a loop, given those of its blocks."""
    code = statement.value.code
    if isinstance(statement, Branch):
        lines = [f"if {code}:", *indent(body)]
        if otherwise:
            lines += ["else:", *indent(otherwise)]
        return lines
    header = f"for {statement.target} in {code}:" if statement.target else f"while {code}:"
    return [header, *indent(body)]


def write(statements: Sequence[Statement]) -> list[str]:
    lines = []
    for statement in statements:
        if isinstance(statement, Branch | Loop):
            lines += compound(statement, write(statement.body), write(statement.otherwise))
        elif statement.target:
            lines.append(f"{statement.target} = {statement.value.code}")
        else:
            lines.append(statement.value.code)
    return lines
