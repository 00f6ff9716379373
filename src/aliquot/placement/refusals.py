"""Says of many nodes why a demand doesn't fit, as `search.fit` would, but mostly without a search."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import JobRequest, Preferences, Request
from aliquot.placement.choices import misfit_on
from aliquot.placement.fleet import Fleet, NodeState, Rules
from aliquot.placement.policy import Policy
from aliquot.placement.reasons import NodeFitFailure
from aliquot.placement.search import Effort, fit, node_shortfall
from aliquot.placement.table import Row, Table

_KEPT_REQUESTS = 8  # A pod that waits is tried again and again, and so are its replicas.


class _Verdicts(dict[int, DeviceFitFailure | None]):
    """On one request, by condition."""

    def __init__(self, table: Table, rules: Rules, request: Request, preferences: Preferences) -> None:
        self._conditions, self._rule = table.conditions, rules[request.kind]
        self._request, self._preferences = request, preferences

    def __missing__(self, id: int) -> DeviceFitFailure | None:
        each = self._conditions[id]
        if each is None or each.device.kind != self._request.kind:
            self[id] = DeviceFitFailure(Reason.NoSuchDevice)
        else:
            self[id] = misfit_on(self._rule, each.device, each.used, each.cordoned, self._request, self._preferences)
        return self[id]


class Refusals:
    def __init__(self, fleet: Fleet, table: Table) -> None:
        self._fleet, self._table = fleet, table
        self._verdicts: OrderedDict[Hashable, _Verdicts] = OrderedDict()

    def of(self, demand: JobRequest, nodes: Iterable[str], policy: Policy) -> dict[str, NodeFitFailure]:
        found: dict[str, NodeFitFailure] = {}
        by_row: dict[int | str, NodeFitFailure | None] = {}
        table, effort, are_alike = self._table, Effort(), not demand.preferences.names_devices
        verdicts = self._verdicts_on(demand) if are_alike and len(demand.containers) == 1 else None
        for name in nodes:
            key = table.row_of.get(name, name) if are_alike else name
            if key not in by_row:
                state, row = self._fleet.state(name), None if isinstance(key, str) else table.rows[key]
                settled = _without_search(state, row, demand, verdicts) if row and verdicts is not None else False
                result = settled or fit(state, demand, policy, effort)
                by_row[key] = result if isinstance(result, NodeFitFailure) else None
            if shortfall := by_row[key]:
                found[name] = shortfall
        return found

    def _verdicts_on(self, demand: JobRequest) -> _Verdicts:
        request, preferences = demand.containers[0].request, demand.preferences
        key = self._table.generation, request, preferences.selector(request.kind), preferences.idle_only
        verdicts = self._verdicts.pop(key, None) or _Verdicts(self._table, self._fleet.rules, request, preferences)
        self._verdicts[key] = verdicts
        if len(self._verdicts) > _KEPT_REQUESTS:
            self._verdicts.popitem(last=False)
        return verdicts


def _without_search(state: NodeState, row: Row, demand: JobRequest, verdicts: _Verdicts) -> NodeFitFailure | bool:
    """For a demand with one claim. True if it fits, and False if only a search can tell."""
    if shortfall := node_shortfall(state, demand):
        return shortfall
    claim = demand.containers[0]
    request = claim.request
    rule = state.rules[request.kind]
    fitting, misfits = 0, []
    for id in row.conditions:
        if misfit := verdicts[id]:
            misfits.append(misfit)
        elif (fitting := fitting + 1) == request.count:
            break
    if not fitting:
        return NodeFitFailure(max(misfits), claim, rule)
    if rule.module_size(request) > 1:
        return False
    if rule.neighbours_matter(state.node.devices):
        return False
    if fitting < request.count:
        return NodeFitFailure(DeviceFitFailure(Reason.NodeInsufficientDevice, fitting, request.count), claim, rule)
    if rule.ring_size and request.count > 1:
        return False
    return not (
        demand.quota_remaining or (request.count > 1 and demand.preferences.selector(request.kind).one_numa_node)
    )
