"""What the search for moves is given, and what it answers."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from aliquot.model.request import JobRequest
from aliquot.placement.eviction import Budgets
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.quota import Account


class Job(NamedTuple):
    """A job that may be moved, or one that waits."""

    id: str  # as the fleet knows it
    request: JobRequest
    account: Account
    nodes: frozenset[str]  # that it may go to
    needs: tuple[tuple[str, int], ...] = ()  # of what the fleet doesn't count, such as a node's pods or ports
    budget: Hashable = None  # the disruption budget that moving it draws on


class Problem(NamedTuple):
    fleet: Fleet
    movable: Sequence[Job]  # All others stay where they are.
    budgets: Budgets = {}
    spare: Mapping[str, Mapping[str, int]] = {}  # by node: what is left of each thing that jobs' `needs` name
    leaving: frozenset[str] = frozenset()  # They need no move, but nor is their room counted on.


class Move(NamedTuple):
    job: Job
    allocation: Allocation  # its new place


class Plan(NamedTuple):
    node: str  # that is freed, or has the room
    moves: tuple[Move, ...]  # Those that make way for others come first.
    room: Allocation | None = None  # what the waiting job gets


class Outcome(NamedTuple):
    plan: Plan | None
    at_least: float  # No plan has fewer moves than this, which is infinite if there is certainly none.
    out_of_steps: bool = False  # More effort might tell more.

    @property
    def is_proven(self) -> bool:
        """Whether the plan is certainly the shortest, or there is certainly none."""
        if self.plan is None:
            return self.at_least == float("inf")
        return len(self.plan.moves) <= self.at_least


class OutOfStepsError(Exception):
    """The search has done all the work that it was allowed."""


class Steps:
    """Counts the search's work, so that it is bounded and gives the same answer on every machine."""

    def __init__(self) -> None:
        self.taken = 0
        self.limit = 0

    def take(self, count: int = 1) -> None:
        self.taken += count
        if self.taken > self.limit:
            raise OutOfStepsError
