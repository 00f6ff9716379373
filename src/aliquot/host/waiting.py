"""Tells a waiting job its place in the queue, and whose job is in its way."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from aliquot.config.config import Config
from aliquot.drivers.procfs import user_name
from aliquot.host.fitting import slices_for
from aliquot.host.job import Job
from aliquot.host.queue import LEAST_EXPECTED_S, Obstacle, Plan, Reservation, size_of
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.placement.reasons import describe_device_failure, describe_request
from aliquot.support.text import duration_text, plural, printable

_MOST_NAMED = 3
_MOST_WATCHED_AHEAD = 8
_TYPING_S = 30


class Waiting(Struct, frozen=True):
    place: int | None  # 1 is the front of the queue. None if the ledger can't say.
    reason: str
    in_the_way: tuple[int, ...] = ()
    has_room: bool = False  # It only lets an earlier job start first.
    # For a job that waits in the foreground, and has to know when to ask again.
    is_queue_moving: bool = False  # A job ahead of it is about to start.
    processes_ahead: int = 0
    watched: tuple[Job, ...] = ()  # Nothing changes for it until one of these ends, or changes its size.
    is_reclaiming: bool = False  # It only waits for lent memory to come back.


def decide(plan: Plan, waiter: Job, queued: Collection[int]) -> tuple[Slice, ...] | Waiting:
    """Return a waiting job's slices, or why it has to wait. `queued` are the jobs that have no process."""
    running = tuple(plan.holders)
    processes_ahead: list[Job] = []
    is_queue_moving = False
    place = 1
    for job, verdict in plan.steps():
        if job is not waiter:
            if isinstance(verdict, Obstacle) and verdict not in (Obstacle.ABOUT_TO_START, Obstacle.LENT):
                place += 1
            else:
                is_queue_moving = True
            if job.id not in queued:
                processes_ahead.append(job)
            continue
        if not isinstance(verdict, Obstacle):
            return verdict
        reason, in_the_way = _explain(plan, job, verdict)
        return Waiting(
            place=place,
            reason=reason,
            in_the_way=tuple(other.id for other in in_the_way),
            has_room=verdict is Obstacle.ABOUT_TO_START,
            is_reclaiming=verdict is Obstacle.LENT,
            is_queue_moving=is_queue_moving,
            processes_ahead=len(processes_ahead),
            watched=(*running, *processes_ahead[:_MOST_WATCHED_AHEAD]),
        )
    raise LookupError(f"job {waiter.id} is not in the plan")


def explain_all(plan: Plan) -> Iterator[tuple[Job, Waiting]]:
    """Give every waiting job, in the order in which they are served."""
    for place, (job, verdict) in enumerate(plan.steps(), start=1):
        if isinstance(verdict, Obstacle):
            reason, in_the_way = _explain(plan, job, verdict)
            yield job, Waiting(place, reason, tuple(other.id for other in in_the_way))
        else:
            yield job, Waiting(place, "it is about to start", has_room=True)


def describe_needs(request: Request, config: Config) -> str:
    """Return a request in words that can follow "needs", and call a whole device so."""
    if request.kind in config.kinds and request == Request(request.kind, request.count):
        return plural(request.count, f"whole {config.vendor_of(request.kind).noun}")
    return describe_request(request, config)


def _explain(plan: Plan, job: Job, obstacle: Obstacle) -> tuple[str, Sequence[Job]]:
    """Return why a job waits, and the jobs that the text names or counts."""
    if obstacle is Obstacle.DEPENDENCY:
        unfinished = [plan.live[job_id] for job_id in job.after if job_id in plan.live]
        return f"it comes after {_names(unfinished)}", unfinished
    if obstacle is Obstacle.ABSENT and job.detached:
        return "its owner's dispatcher is not running, until they next use Aliquot", ()
    if obstacle is Obstacle.ABSENT:
        return "its process is stopped", ()
    if obstacle is Obstacle.USER_LIMIT:
        return _explain_limit(plan, job)
    if obstacle is Obstacle.NO_ROOM:
        return _explain_no_room(plan, job)
    if obstacle is Obstacle.LENT:
        borrowers = plan.loans.borrowers_on(sorted(plan.claims[-1].device_ids))
        return f"it starts once the memory that is lent to {_names(borrowers)} is back", borrowers
    earlier = plan.first_of_size[size_of(job)]
    reason = f"{_name(earlier)} is of the same size and starts first"
    blockers = [blocker for kept in plan.reservations if kept.device_ids & job.candidates for blocker in kept.blockers]
    blockers = list({blocker.id: blocker for blocker in blockers if blocker.id != earlier.id}.values())
    if blockers:
        reason += f". In the way: {_names(blockers)}"
    return reason, [earlier, *blockers]


def _explain_limit(plan: Plan, job: Job) -> tuple[str, Sequence[Job]]:
    limits = plan.limits.of(job.uid)
    own = [holder for holder in plan.holders if holder.uid == job.uid]
    if limits.running_jobs is not None and len(own) >= limits.running_jobs:
        allowed = f"run {plural(limits.running_jobs, 'job')}"
    else:
        allowed = f"hold {limits.devices:g} of the machine's devices"
    reason = f"{printable(user_name(job.uid))} may {allowed} at once"
    if own:
        reason += f". In the way: {_names(own)}"
    return reason, own


def _explain_no_room(plan: Plan, job: Job) -> tuple[str, Sequence[Job]]:
    ignoring_reservations = slices_for(plan.state, job.request, job.candidates)
    if not isinstance(ignoring_reservations, DeviceFitFailure):
        device_ids = {piece.id for piece in ignoring_reservations}
        return _explain_reserved(plan, job, [kept for kept in plan.reservations if kept.device_ids & device_ids])
    reason = describe_device_failure(ignoring_reservations)
    if ignoring_reservations.reason == Reason.NodeInsufficientDevice:  # Its usual text speaks of a cluster's nodes.
        reason = f"there is room on only {plural(ignoring_reservations.free, 'device')}"
    reservation = plan.reservation_for(job, job.candidates)
    if reservation is None:
        return f"{reason}. No job is in the way: see aliquot jobs for other programs, and aliquot devices", ()
    reason += f". In the way: {_names(reservation.blockers)}"
    # The plan counts a loan only if nobody is there to give it back.
    if stuck := [other for other in reservation.blockers if any(piece.borrowed_mib for piece in other.slices)]:
        reason += f". Job {stuck[0].id} keeps the memory that it borrowed, since its steward is not running"
    return reason, reservation.blockers


def _explain_reserved(plan: Plan, job: Job, reservations: list[Reservation]) -> tuple[str, Sequence[Job]]:
    first = reservations[0]
    reason = f"the free room is reserved for {_name(first.job)}"
    if first.blockers:
        reason += f", which waits for {_names(first.blockers)}"
    spare_s = min(_time_to_advise_s(kept, plan.now) for kept in reservations)
    if spare_s >= 1:
        reason += f". With --time {duration_text(spare_s)} or less, it could use that room meanwhile"
        reason += ": cancel all your waiting jobs of this size, and then run it again"  # or it would wait behind them
    return reason, [first.job, *first.blockers]


def _time_to_advise_s(reservation: Reservation, now: float) -> float:
    """Return a time limit that will still let a job use the reserved devices once its owner has typed it."""
    spare_s = reservation.expected_at - now - _TYPING_S
    if any(blocker.time_s is None for blocker in reservation.blockers):
        spare_s = max(spare_s, LEAST_EXPECTED_S)  # Such a job's expected end comes no closer.
    unit_s = 60 if spare_s >= 120 else 1
    return spare_s // unit_s * unit_s


def _name(job: Job) -> str:
    details = [user_name(job.uid), job.name] if job.name else [user_name(job.uid)]
    return f"job {job.id} ({printable(', '.join(details))})"


def _names(jobs: Sequence[Job]) -> str:
    names = ", ".join(_name(job) for job in jobs[:_MOST_NAMED])
    if len(jobs) > _MOST_NAMED:
        return f"{names} and {len(jobs) - _MOST_NAMED} more"
    return names
