"""Whether a running job may have larger slices, which is judged as for a new job at the end of the queue. No I/O."""

from collections.abc import Sequence

from aliquot.host.fitting import as_allocation, devices_held, slices_for
from aliquot.host.job import Job
from aliquot.host.queue import Plan, Reservation
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.model.grant import Slice
from aliquot.model.resize import Refusal
from aliquot.placement.growth import why_cannot_grow

_DIGITS = 6  # to which a user's share of the devices is compared with their limit


def why_refused(plan: Plan, job: Job, new: Sequence[Slice]) -> Refusal | None:
    """The plan has gone through all the waiting jobs."""
    counted = next(holder for holder in plan.holders if holder.id == job.id)
    guaranteed = [piece.guaranteed() for piece in new]
    no_room = why_cannot_grow(plan.state, as_allocation(counted.slices), as_allocation(guaranteed))
    if no_room and no_room.cause == "impossible":
        return Refusal("impossible", f"{no_room.message} Ask for less.")
    if refusal := _why_over_limit(plan, job, new):
        return refusal
    if no_room:
        return Refusal("no-room", f"{no_room.message} Ask for less, or see in aliquot jobs who has the rest.")
    return _why_reserved(plan, job, new)


def _why_over_limit(plan: Plan, job: Job, new: Sequence[Slice]) -> Refusal | None:
    most = plan.limits.of(job.uid).devices
    before = devices_held(job.slices, plan.state.node.devices)
    after = devices_held(new, plan.state.node.devices)
    if most is None or after <= before:
        return None
    if round(after, _DIGITS) > most:
        message = f"it would count as {after:.3g} devices, and you may hold {most:g} at once. Ask for less."
        return Refusal("impossible", message)
    total = plan.devices_held[job.uid] - before + after
    if round(total, _DIGITS) > most:
        message = f"your jobs would count as {total:.3g} devices, and you may hold {most:g} at once."
        return Refusal("no-room", f"{message} Ask for less, or shrink another first.")
    if job.uid in plan.users_at_limit:
        message = "a job of yours is waiting until you hold less, and comes first."
        return Refusal("no-room", f"{message} Cancel that one, or let it start.")
    return None


def _why_reserved(plan: Plan, job: Job, new: Sequence[Slice]) -> Refusal | None:
    pairs = zip(job.slices, new, strict=True)
    grown_ids = {old.id for old, piece in pairs if piece.guaranteed_mib > old.guaranteed_mib or piece.cores > old.cores}
    for reservation in plan.reservations:
        is_gone_by_then = job.latest_end <= reservation.expected_at
        if grown_ids & reservation.device_ids and not (is_gone_by_then or _must_end_first(plan, job, reservation)):
            message = f"the free room is reserved for job {reservation.job.id}, which waits in the queue."
            return Refusal("no-room", f"{message} Try again once that has started.")
    return None


def _must_end_first(plan: Plan, job: Job, reservation: Reservation) -> bool:
    """Return whether the waiting job can't start beside this one even as it is. Then growth delays it no further."""
    alone = plan.without_jobs.without()
    alone.add(as_allocation([piece.guaranteed() for piece in job.slices]))
    waiting = reservation.job
    device_ids = reservation.device_ids.union(piece.id for piece in job.slices) & waiting.candidates
    return isinstance(slices_for(alone, waiting.request, device_ids), DeviceFitFailure)
