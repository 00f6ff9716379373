"""Whose turn it is, and whether a job may start. No I/O."""

from collections.abc import Sequence

from aliquot.config.config import Config
from aliquot.host.ledger import Job
from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.model.grant import Grant, Slice
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request, Selector
from aliquot.placement.fleet import Allocation, Fleet, Node, NodeState
from aliquot.placement.policy import POLICIES
from aliquot.placement.reasons import describe_device_failure
from aliquot.placement.search import Fit, fit

_POLICY = POLICIES["binpack"]  # which keeps whole devices free for those who need one


def next_turn(jobs: Sequence[Job], uid: int) -> int:
    """Users take turns. A job's turn never changes, so a stream of later jobs can't keep it waiting."""
    waiting_turns = [job.turn for job in jobs if job.started_at is None]
    current_turn = min(waiting_turns) if waiting_turns else max((job.turn for job in jobs), default=0)
    after_own_jobs = [job.turn + 1 for job in jobs if job.uid == uid]
    return max([current_turn, *after_own_jobs])


def waiting_ahead_of(job: Job, jobs: Sequence[Job]) -> list[Job]:
    return [other for other in jobs if other.started_at is None and _place_in_queue(other) < _place_in_queue(job)]


def machine_state(devices: tuple[Device, ...], taken: Sequence[Slice] = ()) -> NodeState:
    state = NodeState(Node("", devices), Fleet(Config()).rules)
    state.add(_as_allocation(taken))
    return state


def slices_for(state: NodeState, request: Request, candidates: frozenset[str]) -> tuple[Slice, ...] | DeviceFitFailure:
    """Fit the request on the devices that have those ids."""
    # An empty selector allows every device, so no candidates is said with an id that no device has.
    selector = Selector(ids=candidates or frozenset({""}))
    container = ContainerRequest(container="", request=request)
    job_request = JobRequest(containers=(container,), preferences=Preferences(selectors={request.kind: selector}))
    result = fit(state, job_request, _POLICY)
    return result.allocation.grants[0].slices if isinstance(result, Fit) else result.cause


def decide(job: Job, jobs: Sequence[Job], without_jobs: NodeState) -> tuple[Slice, ...] | str:
    """Return the job's slices, or why it has to wait.

    An earlier job that doesn't fit yet reserves the devices that it needs. Later jobs can start first, but only on
    other devices.
    """
    state = without_jobs.without()  # a copy
    state.add(_as_allocation([piece for other in jobs for piece in other.slices]))
    ignoring_the_queue = slices_for(state, job.request, job.candidates)
    if isinstance(ignoring_the_queue, DeviceFitFailure):
        return describe_device_failure(ignoring_the_queue)

    reserved: set[str] = set()
    ahead = waiting_ahead_of(job, jobs)
    for other in sorted(ahead, key=_place_in_queue):
        open_to_other = other.candidates - reserved
        result = slices_for(state, other.request, open_to_other)
        if isinstance(result, DeviceFitFailure):
            reserved |= _devices_to_reserve(other, open_to_other, state, without_jobs)
        else:
            state.add(_as_allocation(result))

    result = slices_for(state, job.request, job.candidates - reserved)
    if not isinstance(result, DeviceFitFailure):
        return result
    if len(ahead) == 1:
        return "1 job is ahead of it in the queue"
    return f"{len(ahead)} jobs are ahead of it in the queue"


def _place_in_queue(job: Job) -> tuple[int, int]:
    return job.turn, job.id


def _devices_to_reserve(job: Job, allowed: frozenset[str], state: NodeState, without_jobs: NodeState) -> frozenset[str]:
    """Return the least used devices that will do once their jobs end. There are none if other programs block it."""
    load = {}
    for device, used in zip(state.node.devices, state.used, strict=True):
        if device.id in allowed:
            load[device.id] = (used.slots, used.memory_mib)
    least_used_first = sorted(load, key=lambda id: load[id])
    for count in range(1, len(least_used_first) + 1):
        result = slices_for(without_jobs, job.request, frozenset(least_used_first[:count]))
        if not isinstance(result, DeviceFitFailure):
            return frozenset(piece.id for piece in result)
    return frozenset()


def _as_allocation(slices: Sequence[Slice]) -> Allocation:
    return Allocation("", (Grant(container="", role="app", slices=tuple(slices)),))
