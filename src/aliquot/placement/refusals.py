"""Says of many nodes why a job doesn't fit, as `search.fit` would, but mostly without a search."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import JobRequest, Preferences, Request
from aliquot.placement.choices import check_device
from aliquot.placement.fleet import Fleet, NodeState
from aliquot.placement.policy import Policy
from aliquot.placement.reasons import NodeFitFailure
from aliquot.placement.search import Effort, check_node, fit
from aliquot.placement.table import Row, Table
from aliquot.vendors.fit_rule import FitRule

_MOST_CACHED_REQUESTS = 8  # A pod that waits is tried again and again, and so are its replicas.


class _DeviceFailures(dict[int, DeviceFitFailure | None]):
    """Why one request doesn't fit, by the id of a device state, or None if it fits. Each is worked out on first use."""

    def __init__(self, table: Table, rule: FitRule, request: Request, preferences: Preferences) -> None:
        self._states = table.states
        self._rule = rule
        self._request = request
        self._preferences = preferences

    def __missing__(self, state_id: int) -> DeviceFitFailure | None:
        state = self._states[state_id]
        failure: DeviceFitFailure | None
        if state is None or state.device.kind != self._request.kind:
            failure = DeviceFitFailure(Reason.NoSuchDevice)
        else:
            failure = check_device(
                self._rule, state.device, state.used, state.cordoned, self._request, self._preferences
            )
        self[state_id] = failure
        return failure


class Refusals:
    def __init__(self, fleet: Fleet, table: Table) -> None:
        self._fleet = fleet
        self._table = table
        self._cache: OrderedDict[Hashable, _DeviceFailures] = OrderedDict()  # the most recently used last

    def of(self, job: JobRequest, nodes: Iterable[str], policy: Policy) -> dict[str, NodeFitFailure]:
        """Return why the job doesn't fit, for each of these nodes that it doesn't. The table must be in sync."""
        # One node answers for its whole row, unless the job tells them apart by their devices' ids.
        row_of = {} if job.preferences.names_devices else self._table.row_of
        device_failures = None
        if row_of and len(job.containers) == 1:
            device_failures = self._device_failures(job.containers[0].request, job.preferences)
        effort = Effort()

        def failure_on(name: str, row: Row | None) -> NodeFitFailure | None:
            state = self._fleet.state(name)
            if row is not None and device_failures is not None:
                is_settled, failure = _without_search(state, row, job, device_failures)
                if is_settled:
                    return failure
            result = fit(state, job, policy, effort)
            return result if isinstance(result, NodeFitFailure) else None

        failures: dict[str, NodeFitFailure] = {}
        by_row: dict[int, NodeFitFailure | None] = {}
        for name in nodes:
            row_id = row_of.get(name)
            if row_id is None:
                failure = failure_on(name, None)
            elif row_id in by_row:
                failure = by_row[row_id]
            else:
                failure = failure_on(name, self._table.rows[row_id])
                by_row[row_id] = failure
            if failure:
                failures[name] = failure
        return failures

    def _device_failures(self, request: Request, preferences: Preferences) -> _DeviceFailures:
        key = (self._table.generation, request, preferences.selector(request.kind), preferences.idle_only)
        failures = self._cache.pop(key, None)
        if failures is None:
            failures = _DeviceFailures(self._table, self._fleet.rules[request.kind], request, preferences)
        self._cache[key] = failures
        if len(self._cache) > _MOST_CACHED_REQUESTS:
            self._cache.popitem(last=False)
        return failures


def _without_search(
    state: NodeState, row: Row, job: JobRequest, device_failures: _DeviceFailures
) -> tuple[bool, NodeFitFailure | None]:
    """Judge a job that has one container by counting the devices that fit it.

    Return whether that settles the matter, and the failure if there is one.
    """
    if node_failure := check_node(state, job):
        return True, node_failure
    container = job.containers[0]
    request = container.request
    rule = state.rules[request.kind]

    fitting = 0
    failures = []
    for state_id in row.state_ids:
        if failure := device_failures[state_id]:
            failures.append(failure)
            continue
        fitting += 1
        if fitting == request.count:
            break
    if not fitting:
        return True, NodeFitFailure(max(failures), container, rule)
    if rule.module_size(request) > 1 or rule.neighbours_matter(state.node.devices):
        return False, None  # Some of the devices that were counted may not do.
    if fitting < request.count:
        too_few = DeviceFitFailure(Reason.NodeInsufficientDevice, fitting, request.count)
        return True, NodeFitFailure(too_few, container, rule)

    # There are enough devices, which settles it unless it matters which of them are chosen.
    if job.quota_remaining:
        return False, None
    if request.count > 1 and (rule.ring_size or job.preferences.selector(request.kind).one_numa_node):
        return False, None
    return True, None
