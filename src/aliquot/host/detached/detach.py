"""Leaves a job in the queue, for its owner's dispatcher to start."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from aliquot.drivers import procfs
from aliquot.drivers.base import Say
from aliquot.host.detached.launch import save_launch
from aliquot.host.detached.rights import rights_in_use, rights_of
from aliquot.host.environment import execute_outside_job, is_in_a_slice
from aliquot.host.folders.files import flush_to_disk
from aliquot.host.folders.home import Home, home_of
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.machine import Machine
from aliquot.host.request import RunOptions
from aliquot.host.submission import busy, describe_wait, drafting, propose, refuse_inside_a_pods_slice
from aliquot.host.upkeep import dispatcher_lends, dispatcher_of, is_dispatcher_locked, wake_dispatcher
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_DYING_S = 5


def detach_job(command: Sequence[str], options: RunOptions, say: Say) -> int:
    """Return the job's number."""
    refuse_inside_a_pods_slice()
    if is_in_a_slice():
        # From here the devices look like the slice. The new job has its own, and waits its turn like any other.
        execute_outside_job([sys.executable, *sys.orig_argv[1:]], os.environ)
    machine = Machine()
    ledger = Ledger(machine, say)
    proposal = propose(command, options, machine, say)
    home = home_of(proposal)
    with suppress(OSError):
        _make_way_for_a_better_dispatcher(home, proposal, say)
    with drafting(proposal, command) as draft:
        save_launch(draft, command, options)
        home.dispatcher_lock.touch(0o600)  # Others hold the job's place from now, while its dispatcher starts.
        job = ledger.submit(proposal, draft)

    waiting = None
    with suppress(AliquotError):  # The job is in the queue, and its number must be told.
        waiting = ledger.why_waiting(job)
    if waiting and not waiting.has_room:
        if not (options.wait or waiting.is_reclaiming) and _withdraw(job):
            raise busy(job, waiting, machine)
        say(describe_wait(job, waiting, machine))
    wake_dispatcher(home)
    _make_durable(job, home)
    if not shutil.which(command[0]):
        say(f"{printable(command[0])} can't be run now. Job {job.id} fails unless it can by the time it starts.")
    return job.id


def _make_way_for_a_better_dispatcher(home: Home, job: Job, say: Say) -> None:
    """End a dispatcher that can't give the job what this shell has, such as a group that the user has since joined."""
    pid = dispatcher_of(home)
    if pid is None:
        return
    its_rights = rights_of(pid)
    missing = its_rights.lacks(rights_in_use())
    if job.ceiling_mib and not dispatcher_lends(home):
        missing = [*missing, "support for --memory-ceiling"]
    if job.resizable and not dispatcher_lends(home):  # Lending came with resizing.
        missing = [*missing, "support for --resizable"]
    if not missing:
        return
    if rights_of(os.getpid()).lacks(its_rights):  # The jobs that wait may need those.
        say(
            f"the job will run without {', '.join(missing)}, which your dispatcher lacks. "
            f"To start one from this shell: kill {pid}; aliquot jobs"
        )
        return
    os.kill(pid, signal.SIGKILL)
    give_up_at = time.monotonic() + _DYING_S
    while procfs.parent(pid) is not None and time.monotonic() < give_up_at:
        time.sleep(0.01)
    # Its lock can outlast it, until the last of its threads has ended too.
    while is_dispatcher_locked(home) and dispatcher_of(home) is None and time.monotonic() < give_up_at:
        time.sleep(0.01)
    wake_dispatcher(home)


def _withdraw(job: Job) -> bool:
    """Return False if a dispatcher has taken the job meanwhile."""
    try:
        folder_of(job, "queued").move_to("drafts").remove()
    except FileNotFoundError:
        return False
    return True


def _make_durable(job: Job, home: Home) -> None:
    """Have the job survive a power cut. It may have started or ended by now, and then this matters no more."""
    folder = folder_of(job, "queued").path
    with suppress(OSError):
        for path in (*folder.iterdir(), folder, folder.parent, home.path):
            flush_to_disk(path)
