"""Records what a detached job used, for --record and for the history."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from aliquot.drivers.procfs import user_name
from aliquot.host.detached.launch import SavedLaunch
from aliquot.host.folders import output
from aliquot.host.folders.home import as_it_is_now, home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.machine import Machine
from aliquot.host.results import result_of
from aliquot.host.upkeep import tend_own_jobs
from aliquot.host.watch import write_record
from aliquot.model.use import USE_VERSION, JobUse, Use
from aliquot.support.errors import AliquotError

_NEW_DISPATCHER_S = 1.5  # One that has taken the job over has measured it, and so has more to record.


def record(job: Job, launch: SavedLaunch | None, use: JobUse) -> bool:
    """Write the file of --record. Return whether the job is still to be added to the history, which the caller does."""
    folder = home_of(job).find(job.id)
    if folder is None or not folder.spawned_file.exists() or not folder.unrecorded_file.exists():
        return False
    if launch and launch.record:
        umask = os.umask(launch.umask)
        write_record(use, Path(os.fsdecode(launch.record)), partial(output.tell, folder.output_file))
        os.umask(umask)
    try:
        folder.unrecorded_file.unlink()
    except FileNotFoundError:
        return False
    return True


def stand_in_for_dispatcher(job: Job, launch: SavedLaunch, machine: Machine, ledger: Ledger) -> None:
    """This runs in a job's keeper, once the job has ended, if the dispatcher has been killed."""
    tend_own_jobs()
    time.sleep(_NEW_DISPATCHER_S)
    use = _unsampled_use(as_it_is_now(job), machine)
    if record(job, launch, use):
        with suppress(AliquotError):
            ledger.remember([use])


def _unsampled_use(job: Job, machine: Machine) -> JobUse:
    result = result_of(job, folder_of(job).outcome())
    began = job.started_at or 0
    seconds = round(max(0, (result.ended_at or began) - began), 1)
    peak_mib = result.peak_memory_mib if len(job.slices) == 1 else None  # It is the highest of any one device.
    devices = {device.id: device for device in machine.scan.devices}
    uses = {}
    for piece in job.slices_in_force:
        device = devices[piece.id]
        uses[piece.id] = Use(
            seconds,
            device.model,
            device.memory_mib,
            piece.guaranteed_mib,
            piece.cores,
            memory_known_s=seconds if peak_mib else 0,
            peak_memory_mib=peak_mib,
            is_peak_exact=peak_mib is not None,
            ceiling_mib=piece.usable_ceiling_mib,
        )
    return JobUse(USE_VERSION, user_name(job.uid), job.name, began, result.status, uses)
