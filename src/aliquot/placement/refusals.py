"""Says of many nodes why a job doesn't fit, as `search.fit` would, but mostly without a search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.model.fit_failure import Reason
from aliquot.model.request import JobRequest
from aliquot.placement.device_failures import FITS, REASON_STEP, DeviceFailures, code_of
from aliquot.placement.fleet import Fleet
from aliquot.placement.policy import Policy
from aliquot.placement.prices import Ints
from aliquot.placement.reasons import Cause, NodeFitFailure, describe_node_failure
from aliquot.placement.search import Effort, fit
from aliquot.placement.table import Table
from aliquot.placement.verdicts import UNSETTLED, WHOLE_JOB, Verdicts

_FEW_NODES = 4  # Searching so few costs less than judging every row.


class Explanation(NamedTuple):
    causes: list[Cause]  # the nearest miss first
    cause_ids: Ints  # for each node that was asked about: its position in `causes`, or their number if the job fits

    def by_node(self, nodes: Sequence[str]) -> dict[str, str]:
        """Return a sentence for each of the nodes that the job doesn't fit."""
        sentences = np.array([describe_node_failure(cause.closest) for cause in self.causes] + [""], object)
        refused = dict(zip(nodes, sentences.take(self.cause_ids).tolist(), strict=True))
        for position in (self.cause_ids == len(self.causes)).nonzero()[0].tolist():
            refused.pop(nodes[position], None)
        return refused

    @classmethod
    def everywhere(cls, failure: NodeFitFailure, nodes: Sequence[str]) -> "Explanation":
        causes = [Cause(failure, len(nodes))] if nodes else []
        return cls(causes, np.zeros(len(nodes), np.int64))


class _Judged(NamedTuple):
    """Each array is for the nodes that were asked about, in order."""

    codes: Ints
    numbers: Ints  # of the container that the code is about


class Refusals:
    """The table must be in sync for each call."""

    def __init__(self, fleet: Fleet, table: Table) -> None:
        self._fleet = fleet
        self._table = table
        self._failures = DeviceFailures(table, fleet.rules)

    def fits(self, job: JobRequest, nodes: Sequence[str], row_ids: Ints, policy: Policy) -> NDArray[np.bool_]:
        """Return whether the job fits each of these nodes, whose rows are given."""
        fits: NDArray[np.bool_] = self._judge(job, nodes, row_ids, policy).codes == FITS
        return fits

    def of(self, job: JobRequest, nodes: Sequence[str], policy: Policy) -> dict[str, NodeFitFailure]:
        """Return why the job doesn't fit, for each of these nodes that it doesn't. Each of those takes a search."""
        if len(nodes) > _FEW_NODES:
            (positions,) = (~self.fits(job, nodes, self._table.node_rows.of(nodes), policy)).nonzero()
            nodes = [nodes[position] for position in positions.tolist()]
        effort = Effort()
        results = {name: fit(self._fleet.state(name), job, policy, effort) for name in nodes}
        return {name: result for name, result in results.items() if isinstance(result, NodeFitFailure)}

    def explain(self, job: JobRequest, nodes: Sequence[str], policy: Policy) -> Explanation:
        """Group the nodes by reason and container. Only the node that came closest in each group is searched."""
        codes, numbers = self._judge(job, nodes, self._table.node_rows.of(nodes), policy)
        # The groups of later reasons have higher keys, and so have those of earlier containers.
        keys = codes // REASON_STEP * (len(job.containers) + 1) + (len(job.containers) - 1 - numbers)
        sizes = np.bincount(keys[codes != FITS])
        causes: list[Cause] = []
        cause_ids = np.full(len(nodes), len(nodes))
        effort = Effort()
        for key in reversed(sizes.nonzero()[0].tolist()):
            in_group = keys == key
            closest = nodes[int(np.where(in_group, codes, 0).argmax())]
            result = fit(self._fleet.state(closest), job, policy, effort)
            if isinstance(result, NodeFitFailure):  # Otherwise the search that judged it had run out of effort.
                np.putmask(cause_ids, in_group, len(causes))
                causes.append(Cause(result, int(sizes[key])))
        return Explanation(causes, np.minimum(cause_ids, len(causes)))

    def likeness(self, job: JobRequest) -> Ints:
        """Return a value for each row. If the devices of one have no room for the job, nor have those of its equals."""
        return self._verdicts(job).likeness()

    def _verdicts(self, job: JobRequest) -> Verdicts:
        if self._failures.generation != self._table.generation:
            self._failures = DeviceFailures(self._table, self._fleet.rules)
        return Verdicts(self._fleet, self._table, self._failures, job)

    def _judge(self, job: JobRequest, nodes: Sequence[str], row_ids: Ints, policy: Policy) -> _Judged:
        verdicts = self._verdicts(job)
        codes, numbers = verdicts.count()
        # A node that is in no row has no devices, and takes the entry that is added at the end.
        rowless_code = Reason.NoSuchDevice * REASON_STEP if job.containers else FITS
        judged = _Judged(np.append(codes, rowless_code).take(row_ids), np.append(numbers, 0).take(row_ids))
        effort = Effort()

        def search(position: int) -> tuple[int, int]:
            result = fit(self._fleet.state(nodes[position]), job, policy, effort)
            if not isinstance(result, NodeFitFailure):
                return FITS, WHOLE_JOB
            return code_of(result.cause), job.containers.index(result.container) if result.container else WHOLE_JOB

        # The rows know nothing of devices' ids, so a node with one that the job names answers only for itself.
        for position in self._positions_of_named(job, nodes):
            judged.codes[position], judged.numbers[position] = search(position)

        (unsettled,) = (judged.codes == UNSETTLED).nonzero()
        if len(unsettled):
            rows = row_ids.take(unsettled)
            nearest = verdicts.nearest_miss().take(rows)
            # Of the nodes that are alike and miss for the same reason, the one that comes closest answers for all.
            closest_first = np.argsort(-nearest, kind="stable")
            unsettled = unsettled.take(closest_first)
            likeness = (verdicts.likeness().take(rows) + nearest // REASON_STEP).take(closest_first)
            _, first, class_ids = np.unique(likeness, return_index=True, return_inverse=True)
            answers = np.array([search(position) for position in unsettled.take(first).tolist()])
            reasons = answers[:, 0] // REASON_STEP
            judged.codes[unsettled] = reasons.take(class_ids) * REASON_STEP
            judged.codes[unsettled.take(first)] = answers[:, 0]  # How much is free is known only of those.
            judged.numbers[unsettled] = answers[:, 1].take(class_ids)
        return judged

    def _positions_of_named(self, job: JobRequest, nodes: Sequence[str]) -> list[int]:
        named: set[str] = set()
        for selector in job.preferences.selectors.values():
            named |= self._fleet.nodes_with(selector.ids | selector.not_ids)
        if not named:
            return []
        is_named = np.fromiter(map(named.__contains__, nodes), bool, len(nodes))
        positions: list[int] = is_named.nonzero()[0].tolist()
        return positions
