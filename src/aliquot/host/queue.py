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
    waiting = [job.turn for job in jobs if job.started_at is None]
    current = min(waiting) if waiting else max((job.turn for job in jobs), default=0)
    return max([current, *(job.turn + 1 for job in jobs if job.uid == uid)])


def machine_state(devices: tuple[Device, ...], taken: Sequence[Slice] = ()) -> NodeState:
    state = NodeState(Node("", devices), Fleet(Config()).rules)
    state.add(_holding(taken))
    return state


def slices_for(state: NodeState, request: Request, candidates: frozenset[str]) -> tuple[Slice, ...] | DeviceFitFailure:
    demand = JobRequest(
        (ContainerRequest("", request),), Preferences({request.kind: Selector(ids=candidates or frozenset({""}))})
    )
    result = fit(state, demand, _POLICY)
    return result.allocation.grants[0].slices if isinstance(result, Fit) else result.cause


def decide(job: Job, jobs: Sequence[Job], without_jobs: NodeState) -> tuple[Slice, ...] | str:
    """The job's slices, or why it has to wait.

    An earlier job that doesn't fit yet earmarks the devices it will run on. Later jobs may pass it, but not on those.
    """
    state = without_jobs.without()
    state.add(_holding([piece for other in jobs for piece in other.slices]))
    earmarked: set[str] = set()
    ahead = [other for other in jobs if other.started_at is None and (other.turn, other.id) < (job.turn, job.id)]
    as_it_is = slices_for(state, job.request, job.candidates)
    if isinstance(as_it_is, DeviceFitFailure):
        return describe_device_failure(as_it_is)
    for other in sorted(ahead, key=lambda other: (other.turn, other.id)):
        result = slices_for(state, other.request, other.candidates - earmarked)
        if isinstance(result, DeviceFitFailure):
            earmarked |= _earmark(other, other.candidates - earmarked, state, without_jobs)
        else:
            state.add(_holding(result))
    result = slices_for(state, job.request, job.candidates - earmarked)
    if isinstance(result, DeviceFitFailure):
        return f"{len(ahead)} job{' is' if len(ahead) == 1 else 's are'} ahead of it in the queue"
    return result


def _earmark(job: Job, allowed: frozenset[str], state: NodeState, without_jobs: NodeState) -> frozenset[str]:
    """The least used devices that will do once their jobs end. None if other programs are what blocks it."""
    by_use = sorted(
        zip(state.used, state.node.devices, strict=True), key=lambda pair: (pair[0].slots, pair[0].memory_mib)
    )
    ids = [device.id for _, device in by_use if device.id in allowed]
    for count in range(1, len(ids) + 1):
        result = slices_for(without_jobs, job.request, frozenset(ids[:count]))
        if not isinstance(result, DeviceFitFailure):
            return frozenset(piece.id for piece in result)
    return frozenset()


def _holding(slices: Sequence[Slice]) -> Allocation:
    return Allocation("", (Grant("", "app", tuple(slices)),))
