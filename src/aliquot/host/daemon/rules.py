"""Which jobs the service admits, and for how long."""

from collections.abc import Iterable

from msgspec.structs import replace

from aliquot.host.fitting import least_devices_for, machine_state, slices_for
from aliquot.host.job import MOST_WAITING_JOBS, Job
from aliquot.host.ledger.survey import as_waiting
from aliquot.host.limits import UserLimits
from aliquot.host.machine import Machine
from aliquot.host.state import boot_id
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.support.text import duration_text, plural


def as_admitted(proposal: Job, limits: UserLimits, machine: Machine) -> Job:
    """Return a job with none of what its owner has no say in, and nothing that could fill the service's memory."""
    return replace(
        as_waiting(proposal),
        command=(),
        candidates=proposal.candidates & {device.id for device in machine.scan.devices},
        boot_id=boot_id(),
        time_s=proposal.time_s or limits.default_time_s or limits.max_time_s,
    )


def why_refused(job: Job, admitted: Iterable[Job], limits: UserLimits, machine: Machine) -> str | None:
    """Return why a job could never start, or may not wait."""
    devices = machine.scan.devices
    is_known = any(device.kind == job.request.kind for device in devices)
    if not is_known or isinstance(slices_for(machine_state(devices), job.request, job.candidates), DeviceFitFailure):
        return "the service has no devices that could fit this job. See aliquot devices."
    if limits.max_time_s is not None and job.time_s is not None and job.time_s > limits.max_time_s:
        return f"--time: your jobs may run for at most {duration_text(limits.max_time_s)}. Ask for less."
    if limits.running_jobs == 0:
        return "you may run no jobs on this machine. Ask an administrator."
    needed = least_devices_for(job, devices)
    if limits.devices is not None and round(needed, 6) > limits.devices:
        return f"the job counts as {needed:.3g} devices, and you may hold {limits.devices:g} at once. Ask for less."

    # A job waits for a moment even on an idle machine, so one is always let in.
    most_waiting = MOST_WAITING_JOBS if limits.waiting_jobs is None else min(limits.waiting_jobs, MOST_WAITING_JOBS)
    waiting_jobs = sum(1 for other in admitted if other.uid == job.uid and not other.slices)
    if waiting_jobs >= max(1, most_waiting):
        return f"you have {plural(waiting_jobs, 'job')} waiting, which is the most allowed. Let some start first."
    return None
