"""How every ledger changes a running job's size. Each change has three steps, of which the ledger makes two.

    1. The ledger notes the old size and the new, and sets aside the greater of each figure.
    2. The job's owner changes the limiter's limits.
    3. The ledger *settles* on whichever size the limiter has.

So the ledger never has less than the limiter allows, and the last step mends whatever a kill leaves of the first two.
"""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from aliquot.drivers.limiter import read_limits
from aliquot.host.folders.home import Homes
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.outcome import Outcome
from aliquot.host.growth import why_refused
from aliquot.host.job import Change, Job
from aliquot.host.ledger.protocol import Amend, Amendment, Borrow, Resize
from aliquot.host.ledger.schedule import Schedule
from aliquot.host.loans import Claim, Recall, rounded_limit_mib
from aliquot.host.queue import Plan
from aliquot.model.grant import Slice
from aliquot.model.resize import Refusal, Size, covering, resized, with_limits
from aliquot.support.errors import InputError

_NOT_STARTED = Refusal("busy", "it has not started yet. Try again once it has.")
_UNDER_WAY = Refusal("busy", "another change of its size is under way. Try again.")
_TAKEN_MEANWHILE = Refusal("no-room", "the memory has been taken meanwhile. See aliquot jobs.")
_NOTHING_TO_LEND = Refusal("no-room", "its devices have no memory to lend.")


def amend(schedule: Schedule, question: Amend, uid: int) -> Amendment:
    """Return the job as the ledger is to have it. The question may be asked again, and then changes nothing more."""
    job = schedule.own_job(question.job_id, uid)
    if not job.slices:
        return Amendment(job, _NOT_STARTED)
    if isinstance(question, Resize):
        return _resize(schedule, job, question.size)
    if isinstance(question, Borrow):
        return _lend(schedule, job, question)
    return Amendment(settled(job))


def settled(job: Job) -> Job:
    """Return the job with the size that its limiter has. Whatever its owner writes there, that is no larger."""
    folder = folder_of(job)
    old = job.slices_in_force
    in_force = read_limits(folder.counters_file, old) or old
    if job.change and in_force == job.change.new:
        if any(new.guaranteed_mib > piece.guaranteed_mib for piece, new in zip(old, in_force, strict=True)):
            job = replace(job, outgrown_refusals=folder.counters().refusals[: len(old)])
        return replace(job, slices=in_force, change=None)
    # It may have yielded some of its loan.
    limits_mib = [min(piece.memory_mib, limit.memory_mib) for piece, limit in zip(old, in_force, strict=True)]
    return replace(job, slices=with_limits(old, limits_mib), change=None)


def recalls(schedule: Schedule) -> dict[int, Recall]:
    """Return what borrowers must do now, by their numbers."""
    if not schedule.may_need_loans():
        return {}
    plan = schedule.plan(also_absent=_held_by_dependencies(schedule.jobs)).to_the_end()
    return plan.loans.recalls([*filter(None, map(_claim_of, schedule.jobs)), *plan.claims])


def _resize(schedule: Schedule, job: Job, size: Size) -> Amendment:
    new = resized(job.slices_in_force, size)
    if job.change is None:
        if refusal := why_refused(schedule.plan().to_the_end(), job, new):
            return Amendment(job, refusal)
        job = _changing_to(job, new)
    elif job.change.new != new:
        return Amendment(job, _UNDER_WAY)

    claim = _claim_of(job)
    if claim is None:
        return Amendment(job)
    loans = schedule.plan(amended=job).loans
    if any(loans.unpromised_mib(device_id) < 0 for device_id in claim.device_ids):
        return Amendment(job, _TAKEN_MEANWHILE)
    owed_ids = [device_id for device_id in claim.device_ids if loans.spare_mib(device_id) < 0]
    return Amendment(job, waits_for=tuple(other.id for other in loans.borrowers_on(owed_ids)))


def _lend(schedule: Schedule, job: Job, wish: Borrow) -> Amendment:
    if not len(wish.least_mib) == len(wish.wanted_mib) == len(job.slices):
        raise InputError(f"job {job.id} has {len(job.slices)} slices, and each needs a limit.")
    if job.change:
        return Amendment(job, _UNDER_WAY)
    plan = schedule.plan().to_the_end()  # Jobs that may start come first.
    limits_mib = []
    yielding: list[Job] = []
    for piece, least_mib, wanted_mib in zip(job.slices, wish.least_mib, wish.wanted_mib, strict=True):
        limit_mib = piece.memory_mib
        if limit_mib < least_mib <= piece.ceiling_mib and _is_healthy(plan, piece):
            most_mib = min(piece.ceiling_mib, limit_mib + plan.loans.spare_mib(piece.id))
            if least_mib <= most_mib:
                limit_mib = min(most_mib, rounded_limit_mib(max(least_mib, wanted_mib)))
            else:
                yielding += plan.loans.who_could_yield(job.id, piece.id, least_mib - limit_mib)
        limits_mib.append(limit_mib)
    new = with_limits(job.slices, limits_mib)
    if new != job.slices:
        return Amendment(_changing_to(job, new))
    if yielding:
        return Amendment(job, waits_for=tuple(other.id for other in yielding))
    return Amendment(job, _NOTHING_TO_LEND)


def _is_healthy(plan: Plan, piece: Slice) -> bool:
    return any(device.id == piece.id and device.healthy for device in plan.state.node.devices)


def _changing_to(job: Job, new: tuple[Slice, ...]) -> Job:
    return replace(job, slices=covering(job.slices, new), change=Change(job.slices, new))


def _claim_of(job: Job) -> Claim | None:
    """Return where a resize needs more memory than the job has had."""
    if job.change is None:
        return None
    pairs = zip(job.change.old, job.change.new, strict=True)
    device_ids = frozenset(old.id for old, new in pairs if new.guaranteed_mib > old.memory_mib)
    return Claim(job, device_ids) if device_ids else None


def _held_by_dependencies(jobs: Sequence[Job]) -> set[int]:
    """Return the waiting jobs that come after one which has ended and not succeeded. Nobody is evicted for those."""
    homes = Homes().all()
    live_ids = {job.id for job in jobs}

    @cache
    def has_succeeded(job_id: int) -> bool:
        folder = next(filter(None, (home.find(job_id) for home in homes)), None)
        stop, exit, _ = folder.outcome() if folder else Outcome()
        return stop is None and exit is not None and exit.status == 0

    due = [job for job in jobs if not job.slices and live_ids.isdisjoint(job.after)]
    return {job.id for job in due if not all(map(has_succeeded, job.after))}
