"""`aliquot resize`, for a job on this machine."""

import os
import sys
import time

from aliquot.drivers.base import Say
from aliquot.drivers.limiter import check_resizable
from aliquot.drivers.procfs import user_name
from aliquot.host.environment import execute_outside_job, is_in_a_slice
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Change, Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.protocol import Resize
from aliquot.host.machine import Machine
from aliquot.host.resizing.resizer import Resizer
from aliquot.host.results import Results, live_old_job
from aliquot.host.upkeep import tend_own_jobs
from aliquot.model.grant import Slice
from aliquot.model.resize import Outcome, ResizeRefusedError, Size
from aliquot.placement.growth import strands_memory
from aliquot.support.errors import AliquotError
from aliquot.support.native import COUNTERS_LOCKS_FILE
from aliquot.support.text import printable

_POLL_S = 0.1
_MOST_NAMED = 3
_QUIET_S = 1  # Idle loans are back sooner than this, and nothing need be said of them.


def resize_job(job_id: int, size: Size, timeout_s: float, say: Say) -> Outcome:
    """Return the job's slices, once their new limits hold."""
    if is_in_a_slice():  # A job may resize itself, but from here the devices look like its slice.
        execute_outside_job([sys.executable, *sys.orig_argv[1:]], os.environ)
    give_up_at = time.monotonic() + timeout_s
    tend_own_jobs()
    machine = Machine()
    ledger = Ledger(machine, say)
    try:
        job = _once_started(job_id, ledger, give_up_at)
        try:
            _check_resizable(job, machine)
            slices = _resize(job, size, ledger, give_up_at, say)
            return Outcome(slices, strands_memory(machine.scan.devices, slices))
        except (AliquotError, ResizeRefusedError):
            _own_job(job_id)  # If it has ended meanwhile, that is the reason.
            raise
    except ResizeRefusedError as error:
        raise error.refusal.error(f"job {job_id}") from None


def _own_job(job_id: int) -> Job:
    if live_old_job(job_id):
        raise ResizeRefusedError("impossible", "it was started by an older Aliquot. Start it again with this one.")
    found = Results().require(job_id)
    if result := found.result():
        raise ResizeRefusedError("impossible", f"it has ended ({result.state}). See aliquot jobs --all.")
    if found.job.uid != os.geteuid():
        owner = printable(user_name(found.job.uid))
        way_out = f"Use sudo -u {owner}" if os.geteuid() == 0 else "Ask them"
        raise ResizeRefusedError("impossible", f"it is {owner}'s, and only its owner can change it. {way_out}.")
    return found.job


def _once_started(job_id: int, ledger: Ledger, give_up_at: float) -> Job:
    """A script may resize a job the moment that it has left it in the queue, so one that has room is waited for."""
    while True:
        job = _own_job(job_id)
        if job.slices and folder_of(job).keeper_pid():
            return job
        waiting = None if job.slices else ledger.why_waiting(job)
        is_starting = waiting is None or waiting.has_room or waiting.is_reclaiming
        if not is_starting or time.monotonic() > give_up_at:
            way_out = "Resize it once it runs, or cancel it and run it again with the new size"
            raise ResizeRefusedError("busy", f"it is still waiting in the queue. {way_out}.")
        time.sleep(_POLL_S)


def _check_resizable(job: Job, machine: Machine) -> None:
    folder = folder_of(job)
    piece = job.slices[0]
    if not os.path.lexists(folder.counters_file):
        vendor = machine.config.vendor_of(piece.kind)
        noun = vendor.noun
        way_out = "Start it with --resizable"
        if vendor.why_fixed(piece.mode, piece.template):
            way_out = f"Start it with a --memory that is less than all of the {noun}'s"
        raise ResizeRefusedError("impossible", f"it has a whole {noun}, so no limiter counts its memory. {way_out}.")
    check_resizable(folder.counters_file, folder.path / COUNTERS_LOCKS_FILE)


def _resize(job: Job, size: Size, ledger: Ledger, give_up_at: float, say: Say) -> tuple[Slice, ...]:
    resizer = Resizer(job, ledger, say)
    with resizer.changing(give_up_at - time.monotonic()):
        change = _reserve(job, size, ledger, resizer, give_up_at, say)
        return resizer.set_limits(change.old, change.new)


def _reserve(job: Job, size: Size, ledger: Ledger, resizer: Resizer, give_up_at: float, say: Say) -> Change:
    """Return once the new size is set aside, and no borrower has any of it."""
    tell_at: float | None = time.monotonic() + _QUIET_S
    has_rung = False
    while True:
        amended, refusal, waits_for = ledger.amend(job, Resize(job.id, size))
        # Once room is set aside it is waited for: a borrower's memory can pass for another program's as it ends.
        if refusal and (amended.change is None or time.monotonic() > give_up_at):
            raise ResizeRefusedError(refusal.cause, refusal.message)
        if amended.change and not (refusal or waits_for):
            return amended.change
        if not has_rung:
            resizer.ring()
            has_rung = True
        borrowers = ", ".join(f"job {job_id}" for job_id in waits_for[:_MOST_NAMED])
        if time.monotonic() > give_up_at:
            way_out = "Try again, with a longer --timeout"
            raise ResizeRefusedError("busy", f"the memory that is lent to {borrowers} is not back yet. {way_out}.")
        if waits_for and tell_at and time.monotonic() > tell_at:
            say(f"waiting for the memory that is lent to {borrowers}.")
            tell_at = None
        time.sleep(_POLL_S)
