"""Gets a waiting job its slices, and all that holds it to them."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aliquot.drivers.base import Launch
from aliquot.host.environment import job_environment
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.folders.limiter_files import install_guard, install_inheritance, install_limiter
from aliquot.host.folders.output import create_output
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.machine import Machine
from aliquot.host.state import ledger_path, reporting_errors
from aliquot.host.waiting import Waiting
from aliquot.model.grant import CorePolicy
from aliquot.support.errors import AliquotError, BusyError
from aliquot.support.native import BOARD_DIR, LIMITER


def try_start(job: Job, core_policy: CorePolicy, ledger: Ledger, machine: Machine) -> Job | Waiting:
    """Return the job with its slices, or why it has to wait. After an error it is still waiting.

    All that needs room on the disk is done here, so that the job can't fail for lack of it later.
    """
    folder = folder_of(job)
    try:
        started = ledger.start(job)
        if isinstance(started, Waiting):
            return started
        with reporting_errors(Path(job.home)):
            _install_limiter(started, core_policy, machine)
            if job.detached:
                create_output(folder.output_file)
    except AliquotError:
        if folder.has_begun_to_start():
            folder.undo_start()
            with suppress(AliquotError):  # The service then keeps the slices for the next try.
                ledger.put_back(job)
        raise
    return started


def environment_for(job: Job, launch: Launch, machine: Machine) -> dict[str, str]:
    """Return this process's environment, as a job that has started is to have it. A driver may be slow to answer."""
    variables = {"ALIQUOT_JOB_ID": str(job.id)}
    for driver in machine.drivers:
        own_slices = [piece for piece in job.slices if driver.owns(piece)]
        variables |= driver.job_environment(own_slices, machine.scan, launch)
    folder = folder_of(job).path
    if not (folder / LIMITER).is_symlink():
        return job_environment(variables, libraries=[])
    with reporting_errors(Path(job.home)):
        libraries = install_inheritance(folder, variables)
    return job_environment(variables, libraries)


def _install_limiter(job: Job, core_policy: CorePolicy, machine: Machine) -> None:
    driver = machine.driver_of(job.slices[0])
    if not driver.vendor.is_limited(job.request.mode):
        return
    folder = folder_of(job).path
    sizes_mib = {device.id: device.memory_mib for device in machine.scan.devices}
    if any(piece.id not in sizes_mib for piece in job.slices):  # The service sees a device that we don't.
        machine.rescan()
        raise BusyError(f"job {job.id} was given a device that can't be seen from here. See aliquot devices.")
    fills_them = all(piece.memory_mib >= sizes_mib[piece.id] and piece.cores in (0, 100) for piece in job.slices)
    if job.request.mode == "soft" or job.resizable or not (job.asked_for_whole or fills_them):
        install_limiter(folder, job.slices, core_policy, ledger_path() / BOARD_DIR)
    elif len(job.slices) < driver.device_count(machine.scan):  # Otherwise there is no other device to keep it from.
        whole = tuple(replace(piece, memory_mib=sizes_mib[piece.id], cores=100) for piece in job.slices)
        install_guard(folder, whole, core_policy)
