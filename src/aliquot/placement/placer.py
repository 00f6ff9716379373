"""Finds the best node for a job, and learns from the jobs that it is shown."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.mix import Job, Mix
from aliquot.placement.policy import Policy
from aliquot.placement.prices import Floats
from aliquot.placement.quota import least_spending, overspent
from aliquot.placement.reasons import NodeFitFailure
from aliquot.placement.refusals import Refusals
from aliquot.placement.scores import Scorer
from aliquot.placement.search import Effort, Fit, fit
from aliquot.placement.table import Table
from aliquot.placement.waste import Waste

_UNLINKED = 1e4  # A better linked set of devices outweighs any policy.
_TIE = 1e-9


class Placer:
    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self.fleet = fleet
        self.policy = policy
        self.mix = Mix()
        self._table = Table(fleet)
        self._refusals = Refusals(fleet, self._table)
        self.adopt(Waste(fleet.rules))

    def learn(self, id: str, demand: JobRequest) -> None:
        """For callers that can wait. A server calls `mix.learn`, and runs `refit`'s work elsewhere."""
        self.mix.learn(id, demand)
        if self.mix.has_moved and (work := self.refit()):
            self.adopt(work())

    def refit(self) -> Callable[[], Waste] | None:
        """Catches up with the fleet. If a new estimate of waste is due, returns that work for any thread to do."""
        generation = self._table.generation
        self._table.sync()
        self._table.tidy()
        if self._table.generation != generation:
            self.adopt(self._waste)
        sorts = self._table.sorts()
        if self.policy.goal != "waste":
            self.mix.take()
        elif self.mix.has_moved or not self._waste.sorts.issuperset(sorts):
            turnover = self.mix.turnover({id for id, holding in self.fleet.allocations.items() if holding.grants})
            jobs = [job for job in self.mix.take() if self._is_possible(job)]
            return partial(Waste, self.fleet.rules, jobs, dict(sorts.values()), turnover)
        return None

    def _is_possible(self, job: Job) -> bool:
        """One slip, such as a million GPUs, would skew every mean."""
        table = self._table
        fits_host = job.cpu_milli <= table.most_offered[0] and job.host_memory_bytes <= table.most_offered[1]
        return fits_host and all(shape.request.count <= table.most_devices for shape in job.shapes)

    def adopt(self, waste: Waste) -> None:
        self._waste, self._scorer = waste, Scorer(self._table, self.fleet.rules, waste)
        self._scorer.catch_up()
        if self.policy.goal == "waste":
            self.policy = replace(self.policy, waste=waste)

    def place(self, demand: JobRequest, nodes: Collection[str] | None = None) -> Allocation | None:
        """On the node where its devices are best linked, and then by the policy. Ties go to the earlier node."""
        if demand.quota_remaining and overspent(demand.quota_remaining, least_spending(demand, self.fleet.rules)):
            return None
        self._table.sync()
        score, cohesion = self._scorer.scores(demand, self.policy)
        if demand.preferences.node_order:
            cohesion = np.zeros(len(score))  # The job's own order wins, so the first fit will do.
        elif cohesion is not None:
            score += _UNLINKED * (1 - cohesion)
        best: Fit | None = None
        effort = Effort()
        policy = replace(self.policy, waste=self._scorer) if self.policy.waste else self.policy
        for at, names in self._best_first(score, nodes):
            enough = (1 if cohesion is None else cohesion[at]) - _TIE  # No node of this row is better linked.
            if best and best.cohesion >= enough:
                break
            for name in names:
                result = fit(self.fleet.nodes[name], demand, policy, effort)
                if isinstance(result, Fit) and (best is None or result.cohesion > best.cohesion):
                    best = result
                if not demand.preferences.names_devices:
                    break
            if best and best.cohesion >= enough:
                break  # Here too, since finding the next row takes a pass over them all.
        return best.allocation if best else None

    def fitting(self, demand: JobRequest, nodes: Iterable[str]) -> list[str]:
        """Those of these nodes that a demand for devices fits."""
        self._table.sync()
        may_fit, row_of = np.isfinite(self._scorer.scores(demand, self.policy)[0]).tolist(), self._table.row_of
        likely = [name for name in nodes if name in row_of and may_fit[row_of[name]]]
        shortfalls = self.fit_failures(demand, likely)
        return [name for name in likely if name not in shortfalls]

    def fit_failures(self, demand: JobRequest, nodes: Iterable[str]) -> dict[str, NodeFitFailure]:
        """Why not, for each of these nodes that it doesn't fit."""
        if demand.quota_remaining and (
            over := overspent(demand.quota_remaining, least_spending(demand, self.fleet.rules))
        ):
            return dict.fromkeys(nodes, over)
        self._table.sync()
        return self._refusals.of(demand, nodes, self.policy)

    def _best_first(self, score: Floats, nodes: Collection[str] | None) -> Iterator[tuple[int, Iterable[str]]]:
        """Rows, each with those of its nodes that are on offer."""
        table, offered = self._table, None
        while (least := score.min()) < np.inf:
            (ties,) = (score <= least + _TIE).nonzero()
            at = int(ties[table.first.take(ties).argmin()])
            members = row.members if (row := table.rows[at]) else []
            # Usually every node is on offer, and making a set of thousands of names would cost more than all the rest.
            if nodes is not None and offered is None and members[0][1] not in nodes:
                offered = set(nodes)
                outside = np.ones(len(score), bool)
                outside[[table.row_of[name] for name in offered if name in table.row_of]] = False
                score[outside] = np.inf
                continue
            score[at] = np.inf
            among = nodes if offered is None else offered
            yield at, (name for _, name in members if among is None or name in among)
