"""Puts a job in the queue."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from aliquot.drivers.base import Say
from aliquot.host.environment import is_in_a_slice
from aliquot.host.folders.home import Home, Homes, home_of
from aliquot.host.folders.job_folder import JobFolder
from aliquot.host.history import name_of
from aliquot.host.job import MOST_DEPENDENCIES, MOST_NAME_CHARACTERS, Job, shown_argument
from aliquot.host.machine import Machine
from aliquot.host.request import RunOptions, candidate_devices, request_for
from aliquot.host.results import Results
from aliquot.host.state import boot_id, reporting_errors, state_path, why_unfit_for_a_ledger
from aliquot.host.waiting import Waiting, describe_needs
from aliquot.model.device import Device
from aliquot.model.request import Request
from aliquot.support.errors import BusyError, InputError, located
from aliquot.support.native import GRANT_FILE, POD_LIMITER_DIR
from aliquot.support.text import comma_list, printable


def refuse_inside_a_pods_slice() -> None:
    if (POD_LIMITER_DIR / GRANT_FILE).exists():
        raise InputError("this container already has a slice. Run the command by itself.")


def refuse_inside_a_slice() -> None:
    refuse_inside_a_pods_slice()
    if is_in_a_slice():
        raise InputError(
            "this job already has a slice, and sees nothing beyond it. "
            "Run the command by itself, or leave it in the queue with --detach."
        )


def propose(command: Sequence[str], options: RunOptions, machine: Machine, say: Say) -> Job:
    """Return a job with no number or turn yet. Raise InputError if it could never run."""
    devices = candidate_devices(options, machine, _environment_outside_job(machine))
    request = request_for(options, devices, machine, say)
    if options.idle_timeout_s and machine.memory_use(devices[0]) is None:
        raise InputError("--idle-timeout: this device's driver doesn't say which processes use it. Use --time.")
    after = tuple(dict.fromkeys(options.after))
    with located("--after"):
        if len(after) > MOST_DEPENDENCIES:
            raise InputError(f"a job can come after at most {MOST_DEPENDENCIES} others.")
        results = Results()
        for job_id in after:
            results.require(job_id)
    name = printable(shown_argument(options.name)) if options.name else name_of(command)
    job = replace(new_job(request, devices, name), time_s=options.time_s, after=after, detached=options.detach)
    if options.resizable:
        _check_resizable(request, machine)
    return replace(job, ceiling_mib=_ceiling_mib(options, request, devices, machine, say), resizable=options.resizable)


def _check_resizable(request: Request, machine: Machine) -> None:
    vendor = machine.config.vendor_of(request.kind)
    if why_fixed := vendor.why_fixed(request.mode, request.template):
        way_out = "Give a --memory below the device's, for a soft slice" if "soft" in vendor.modes else "Leave it out"
        raise InputError(f"--resizable: the job can't be resized, since {why_fixed}. {way_out}.")


def _ceiling_mib(options: RunOptions, request: Request, devices: list[Device], machine: Machine, say: Say) -> int:
    if options.ceiling_mib is None:
        return 0
    with located("--memory-ceiling"):
        if options.memory_mib is None:
            raise InputError("the job also needs a size that it is guaranteed. Add --memory.")
        if options.ceiling_mib <= options.memory_mib:
            raise InputError(f"{options.ceiling_mib} MiB is not above --memory. Give more, or leave it out.")
        largest_mib = max(device.memory_mib for device in devices)
        if options.memory_mib >= largest_mib:
            raise InputError("--memory takes all of the device, so there is none to borrow. Give a smaller --memory.")
        if why_fixed := machine.driver_of(devices[0]).vendor.why_fixed(request.mode, request.template):
            raise InputError(f"the job can't borrow memory, since {why_fixed}. Leave it out.")
    if options.ceiling_mib > largest_mib:
        say(f"--memory-ceiling: the largest device has {largest_mib} MiB, so that is the job's ceiling.")
    return min(options.ceiling_mib, largest_mib)


def _environment_outside_job(machine: Machine) -> dict[str, str]:
    """Return our environment, without the choice of devices that it has only because we are inside a job.

    A job that another job submits would otherwise wait for that one's devices, however many others are idle.
    """
    environment = dict(os.environ)
    written_id = environment.get("ALIQUOT_JOB_ID", "")
    found = Results().find(int(written_id)) if re.fullmatch("[0-9]{1,15}", written_id) else None
    if found is None or found.job.uid != os.geteuid() or not found.job.slices:
        return environment
    outer = found.job
    for driver in machine.drivers:
        devices = driver.own_devices(machine.scan)
        given_ids = {piece.id for piece in outer.slices if driver.owns(piece)}
        names = comma_list(environment.get(driver.visible_variable, ""))
        named_ids = {device.id for device in devices for name in names if driver.is_named(device, name)}
        if named_ids != given_ids:  # The job has made a choice of its own.
            continue
        environment.pop(driver.visible_variable, None)
        if given_ids:  # What the outer job's own submitter ruled out stays out.
            allowed = [device.id for device in devices if device.id in outer.candidates]
            environment[driver.visible_variable] = ",".join(allowed)
    return environment


def new_job(request: Request, candidates: Sequence[Device], name: str) -> Job:
    return Job(
        id=0,
        uid=os.geteuid(),
        turn=0,
        command=(),
        request=request,
        candidates=frozenset(device.id for device in candidates),
        submitted_at=time.time(),
        name=name[:MOST_NAME_CHARACTERS],
        home=str(_own_home().path),
        boot_id=boot_id(),
    )


def _own_home() -> Home:
    if problem := why_unfit_for_a_ledger(state_path()):
        raise InputError(problem)
    return Homes().own_or_new()


@contextmanager
def drafting(proposal: Job, command: Sequence[str]) -> Iterator[JobFolder]:
    """Give a folder for the job, which is removed unless it has been published by the end."""
    home = home_of(proposal)
    with reporting_errors(home.path):
        draft = home.new_draft()
        try:
            draft.fill(command)
            yield draft
        except BaseException:
            draft.remove()
            raise


def describe_wait(job: Job, waiting: Waiting, machine: Machine) -> str:
    place = f", at place {waiting.place} in the queue" if waiting.place else ""
    needs = describe_needs(job.request, machine.config)
    return f"job {job.id} is waiting{place}. It needs {needs}: {waiting.reason}. See aliquot jobs."


def busy(job: Job, waiting: Waiting, machine: Machine) -> BusyError:
    needs = describe_needs(job.request, machine.config)
    return BusyError(f"busy: the job needs {needs}: {waiting.reason}. Leave out --no-wait to queue.")
