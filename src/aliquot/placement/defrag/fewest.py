"""The fewest moves that free a node, or make room for a waiting job.

A plan takes some jobs out, and gives each a new place: on another node, on other devices of its own, or where another
moved job was. Finding the shortest is NP-hard. So plans of each length are tried in turn, for a bounded number of
steps, and the outcome says how far that got.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from aliquot.placement.defrag.attempt import Attempt, Dive, Ground
from aliquot.placement.defrag.pinned import TIGHTEST
from aliquot.placement.defrag.problem import Job, Move, Outcome, OutOfStepsError, Plan, Problem
from aliquot.placement.defrag.supply import Supply
from aliquot.placement.eviction import CandidateNode, CandidateVictim, least_victims
from aliquot.placement.quota import overspent

_STEPS_IN_A_ROUND = 250_000
_STEPS_FOR_A_NODE = 300  # on top of those
_MOST_MOVES = 200  # Each takes two frames of Python's stack.

_Try = Callable[[Attempt, str], Plan | None]


def free_node(problem: Problem, nodes: Iterable[str], destinations: Collection[str], effort: float = 1) -> Outcome:
    """Return the shortest plan that leaves no job on the devices of one of `nodes`. Jobs go only to `destinations`."""
    fleet = problem.fleet
    ground = Ground(problem, destinations)
    supply = Supply(problem)
    # Jobs elsewhere than on these nodes may stay there, so their room counts too.
    in_play = {*destinations, *(fleet.allocations[job.id].node for job in problem.movable)}
    surplus = supply.surplus(in_play)
    pinned = _nodes_with_fixed_jobs(problem)

    floors: dict[str, float] = {}
    for node in sorted(nodes, key=lambda node: (fleet.state(node).fullness, node)):
        if node in pinned or fleet.state(node).node.unknown_holders:
            continue
        residents = ground.sites[node].residents if node in ground.sites else ()
        if not residents:
            return Outcome(Plan(node, ()), at_least=0)
        if all(amount <= surplus[key] for key, amount in supply.on(node).items()):
            floors[node] = len(residents)

    def vacate(attempt: Attempt, node: str) -> Plan | None:
        placed = attempt.vacate(node)
        return None if placed is None else Plan(node, _moves(problem, placed))

    return _Search(ground, floors, vacate, effort).run()


def make_room(problem: Problem, waiting: Job, effort: float = 1) -> Outcome:
    """Return the shortest plan after which the waiting job fits."""
    fleet = problem.fleet
    supply = Supply(problem)
    surplus = supply.surplus(fleet.nodes)
    need = supply.least_need(waiting)
    if any(amount > surplus[key] for key, amount in need.items()):
        return Outcome(None, math.inf)
    if overspent(fleet.quotas.limited(waiting.request, waiting.account).quota_remaining, need):
        return Outcome(None, math.inf)  # Moved jobs stay on their quota.

    evictable = defaultdict(list)
    for job in problem.movable:
        home = fleet.allocations[job.id]
        evictable[home.node].append(CandidateVictim(job.id, home, budget=job.budget))
    floors = {}
    for node in sorted(waiting.nodes & fleet.nodes.keys()):
        candidate = CandidateNode(fleet.nodes[node], evictable[node])
        floors[node] = least_victims(candidate, waiting.request, TIGHTEST, problem.budgets)

    ground = Ground(problem, [node for node, state in fleet.nodes.items() if state.node.devices])
    mover = ground.mover(waiting)

    def admit(attempt: Attempt, node: str) -> Plan | None:
        placed = attempt.admit(mover, node)
        return None if placed is None else Plan(node, _moves(problem, placed[1:]), room=placed[0].allocation)

    return _Search(ground, floors, admit, effort).run()


class _Search:
    """Tries the nodes with ever more moves.

    One hard attempt mustn't hide an easy plan elsewhere. So there are several rounds, each with the same number of
    steps, of which one attempt may take only a share.
    """

    def __init__(self, ground: Ground, floors: dict[str, float], try_on: _Try, effort: float) -> None:
        self._ground = ground
        self._floors = floors  # by node: the fewest moves that are not yet ruled out
        self._try_on = try_on
        self._round_steps = int(effort * (_STEPS_IN_A_ROUND + _STEPS_FOR_A_NODE * len(ground.sites)))
        self._best: Plan | None = None
        self._too_many = min(len(ground.problem.movable), _MOST_MOVES) + 1

    def run(self) -> Outcome:
        is_finished = self._deepen(share=0.02)
        if not is_finished:
            self._dive(share=0.1)
            is_finished = self._deepen(share=0.2) or self._deepen(share=1)
        return Outcome(self._best, min(self._floors.values(), default=math.inf), out_of_steps=not is_finished)

    def _deepen(self, share: float) -> bool:
        """Look for the shortest plan. Return whether that needed no more steps than there were."""
        steps = self._ground.steps
        round_ends = steps.taken + self._round_steps
        is_finished = True
        queue = [(floor, order, node) for order, (node, floor) in enumerate(self._floors.items())]
        heapq.heapify(queue)
        while queue and queue[0][0] < self._too_many:
            if steps.taken >= round_ends:
                return False
            moves, order, node = heapq.heappop(queue)
            attempt = Attempt(self._ground, int(moves))
            try:
                if self._finds_plan(attempt, node, share, round_ends):
                    break
            except OutOfStepsError:
                is_finished = False
                heapq.heappush(queue, (moves + 1, order, node))
                continue
            may_do_with_more = attempt.is_cramped and moves < len(self._ground.problem.movable)
            if attempt.is_exact:
                self._floors[node] = moves + 1 if may_do_with_more else math.inf
            if may_do_with_more:
                heapq.heappush(queue, (moves + 1, order, node))
        return is_finished

    def _dive(self, share: float) -> None:
        """Look for any plan that is shorter than the best so far."""
        steps = self._ground.steps
        round_ends = steps.taken + self._round_steps
        for node in sorted(self._floors, key=lambda node: self._floors[node]):
            if steps.taken >= round_ends or self._floors[node] >= self._too_many:
                return
            with suppress(OutOfStepsError):
                self._finds_plan(Dive(self._ground, self._too_many - 1), node, share, round_ends)

    def _finds_plan(self, attempt: Attempt, node: str, share: float, round_ends: int) -> bool:
        steps = self._ground.steps
        steps.limit = min(round_ends, steps.taken + int(share * self._round_steps))
        plan = self._try_on(attempt, node)
        if plan:
            self._best = plan
            self._too_many = len(plan.moves)
        return plan is not None


def _nodes_with_fixed_jobs(problem: Problem) -> set[str]:
    may_go = problem.leaving | {job.id for job in problem.movable}
    allocations = problem.fleet.allocations
    return {allocation.node for owner, allocation in allocations.items() if allocation.grants and owner not in may_go}


def _moves(problem: Problem, placed: list[Move]) -> tuple[Move, ...]:
    """Return the moves in the order to make them, without any job that ended up where it was."""
    moves = []
    for move in reversed(placed):
        home = problem.fleet.allocations[move.job.id]
        if (home.node, home.grants) != (move.allocation.node, move.allocation.grants):
            moves.append(move)
    return tuple(moves)
