"""The fewest jobs whose leaving makes room for another."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, combinations, islice
from typing import NamedTuple

from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, NodeState, charge
from aliquot.placement.policy import Policy
from aliquot.placement.search import Fit, fit

# The problem is a set cover. These leave the search exact for one device shared ten ways, and bound a contrived case.
_MAX_TRIALS = 3000  # on one node
_MAX_DEVICE_SETS = 100
_MAX_TIES = 50  # nodes looked at that can only match the best so far
_ENOUGH_TRIALS = 10_000  # on all nodes, once there is a result


class CandidateVictim(NamedTuple):
    id: str
    allocation: Allocation
    priority: int = 0
    created: str = ""
    budget: Hashable = None  # the disruption budget that evicting it draws on


class CandidateNode(NamedTuple):
    state: NodeState
    evictable: Sequence[CandidateVictim]
    leaving: Sequence[CandidateVictim] = ()  # their room comes free with no eviction
    required: Sequence[CandidateVictim] = ()  # they must go, whatever the devices need


class Eviction(NamedTuple):
    allocation: Allocation  # what the job gets afterwards
    victims: tuple[CandidateVictim, ...]
    awaited: tuple[CandidateVictim, ...]  # those that are leaving anyway, and whose room it needs


def fewest(
    sites: Iterable[CandidateNode], demand: JobRequest, policy: Policy, budgets: Mapping[Hashable, int]
) -> Eviction | None:
    """Ties go to the lowest priorities. Give the sites where jobs are already leaving first."""
    best: Eviction | None = None
    tried = trials = 0

    def consider(search: _Search) -> None:
        nonlocal best, tried, trials
        tried += 1
        most = len(best.victims) if best else math.inf
        is_worth_it = search.least < most or (tried <= _MAX_TIES and search.least == most)
        if is_worth_it and (best is None or (trials < _ENOUGH_TRIALS and search.mildest() < _harm(best.victims))):
            found = search.run(most)
            trials += len(search.trials)
            if found and (best is None or _harm(found.victims) < _harm(best.victims)):
                best = found

    later = []
    for site in sites:
        search = _Search(site, demand, policy, budgets)
        if search.least <= 1:
            consider(search)
        else:
            later.append(search)
        if best and (not best.victims or (len(best.victims) == 1 and tried >= _MAX_TIES and not site.leaving)):
            return best
    for search in sorted((each for each in later if each.least < math.inf), key=lambda each: each.least):
        consider(search)
    return best


def _harm(victims: Sequence[CandidateVictim]) -> tuple[int, list[int]]:
    return len(victims), sorted((victim.priority for victim in victims), reverse=True)


class _Search:
    """On one node."""

    def __init__(
        self, site: CandidateNode, demand: JobRequest, policy: Policy, budgets: Mapping[Hashable, int]
    ) -> None:
        self._site, self._demand, self._policy = site, demand, policy
        self._budgets = budgets
        self._state = site.state.without(tenant.allocation for tenant in (*site.leaving, *site.required))
        allowed = (t for t in site.evictable if t.budget is None or budgets[t.budget] > 0)
        # The least missed first: the lowest priority, and then the youngest.
        self._tenants = sorted(sorted(allowed, key=lambda t: t.created, reverse=True), key=lambda t: t.priority)
        self._charges = [charge(tenant.allocation.grants, self._state.rules) for tenant in self._tenants]
        self._on: dict[str, list[int]] = {}
        for at, charges in enumerate(self._charges):
            for id in charges:
                self._on.setdefault(id, []).append(at)
        self._needs = self._least_by_device()
        self.trials: dict[frozenset[int], bool] = {}
        count = max(claim.request.count for claim in demand.containers)
        easiest = sorted(self._needs, key=self._needs.__getitem__)[:count]
        is_possible = len(easiest) == count and self._within_budgets(())
        self.least = len(site.required) + self._least(easiest) if is_possible else math.inf

    def run(self, most: float) -> Eviction | None:
        if not self._makes_room(range(len(self._tenants))):
            return None
        most -= len(self._site.required)
        counts = [claim.request.count for claim in self._demand.containers]
        devices = sorted(self._needs, key=self._needs.__getitem__)
        sizes = range(max(counts), min(sum(counts), len(devices)) + 1)
        sets = (ids for size in sizes for ids in islice(combinations(devices, size), _MAX_DEVICE_SETS))
        best: tuple[int, ...] | None = None
        for ids in sets:
            pool, least = tuple(sorted({at for id in ids for at in self._on.get(id, ())})), self._least(ids)
            if best is None or (len(self.trials) < _MAX_TRIALS and self._harm(pool[:least]) < self._harm(best)):
                best = self._improve(best, pool, most if best is None else len(best))
        if best is None:
            best = self._improve(None, tuple(range(len(self._tenants))), most)
        return None if best is None else self._eviction(best)

    def mildest(self) -> tuple[int, list[int]]:
        """The least harm that there could be."""
        return _harm([*self._site.required, *self._tenants[: int(self.least) - len(self._site.required)]])

    def _harm(self, chosen: Iterable[int]) -> tuple[int, list[int]]:
        return _harm([self._tenants[at] for at in chosen])

    def _improve(self, best: tuple[int, ...] | None, pool: tuple[int, ...], most: float) -> tuple[int, ...] | None:
        if not self._makes_room(pool):
            return best
        guess = self._spare_what_can_stay(pool)
        found = [guess] * self._within_budgets(guess)
        # If no set of one size makes room, no smaller one does.
        for size in range(int(min(most, len(guess) if found else len(pool))), -1, -1):
            if len(self.trials) + math.comb(len(pool), size) > _MAX_TRIALS:
                break
            enough = [chosen for chosen in combinations(pool, size) if self._makes_room(chosen)]
            if not enough:
                break
            found += filter(self._within_budgets, enough)
        found += [] if best is None else [best]
        return min(found, key=lambda each: (self._harm(each), each), default=None)

    def _spare_what_can_stay(self, pool: tuple[int, ...]) -> tuple[int, ...]:
        def first_to_spare(at: int) -> tuple[int, ...]:
            memory_mib = sum(usage.memory_mib for usage in self._charges[at].values())
            return self._tenants[at].budget is None, memory_mib, -at

        chosen = set(pool)
        for at in sorted(pool, key=first_to_spare):
            if self._makes_room(chosen - {at}):
                chosen.remove(at)
        return tuple(sorted(chosen))

    def _eviction(self, chosen: tuple[int, ...]) -> Eviction | None:
        victims = (*self._site.required, *(self._tenants[at] for at in chosen))

        def fit_without(others: Iterable[CandidateVictim]) -> Fit | None:
            state = self._site.state.without(tenant.allocation for tenant in (*victims, *others))
            return result if isinstance(result := fit(state, self._demand, self._policy), Fit) else None

        awaited = tuple(self._site.leaving)
        for tenant in self._site.leaving:
            if fit_without(rest := tuple(other for other in awaited if other is not tenant)):
                awaited = rest
        result = fit_without(awaited)
        return Eviction(result.allocation, victims, awaited) if result else None

    def _makes_room(self, chosen: Iterable[int]) -> bool:
        if (key := frozenset(chosen)) not in self.trials:
            state = self._state.without(self._tenants[at].allocation for at in key)
            self.trials[key] = isinstance(fit(state, self._demand, self._policy), Fit)
        return self.trials[key]

    def _within_budgets(self, chosen: Iterable[int]) -> bool:
        drawn = Counter(tenant.budget for tenant in (*self._site.required, *(self._tenants[at] for at in chosen)))
        return all(budget is None or count <= self._budgets[budget] for budget, count in drawn.items())

    def _least_by_device(self) -> dict[str, int]:
        """A lower bound on how many must leave each device that could serve any of the demand."""
        needs: dict[str, int] = {}
        for device, used in zip(self._state.node.devices, self._state.used, strict=True):
            usages = [self._charges[at][device.id] for at in self._on.get(device.id, ())]
            for request in {claim.request for claim in self._demand.containers if claim.request.kind == device.kind}:
                rule = self._state.rules[device.kind]
                cost = rule.cost(rule.cut(device, request))
                least = max(
                    _count_to(used.memory_mib + cost.memory_mib - device.memory_mib, [u.memory_mib for u in usages]),
                    _count_to(used.cores + cost.cores - device.cores, [u.cores for u in usages]),
                )
                if least <= len(usages):
                    needs[device.id] = min(least, needs.get(device.id, least))
        return needs

    def _least(self, ids: Sequence[str]) -> int:
        """Likewise for these devices together, of which one tenant may hold several."""
        needs = [self._needs[id] for id in ids]
        return max(*needs, math.ceil(sum(needs) / max([1, *map(len, self._charges)])))


def _count_to(amount: int, parts: list[int]) -> int:
    """How many of the parts it takes to reach the amount: one more than there are, if they can't."""
    return sum(total < amount for total in accumulate(sorted(parts, reverse=True), initial=0))
