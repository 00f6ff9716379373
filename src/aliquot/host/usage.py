"""What running jobs use of their slices."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from aliquot.drivers import procfs
from aliquot.drivers.base import MemoryUse
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.machine import Machine
from aliquot.host.processes import ProcessTree, keeper_above
from aliquot.model.readings import total
from aliquot.support.quantity import MIB


class Reading(NamedTuple):
    """One slice's use. A figure is None where it can't be known."""

    memory_mib: int | None
    peak_memory_mib: int | None
    cores: int | None  # percent of the device's time over the last second
    is_busy: bool | None = None  # whether it ran anything at all, which may round to no cores
    paid_until_ns: int = 0  # from its limiter, which sees work that is too light for the driver's samples


def measure(job: Job, machine: Machine, tree: ProcessTree | None = None) -> list[Reading]:
    """Without a tree, which is slow to make, the job's processes are those that its limiter knows."""
    folder = folder_of(job)
    counters = folder.counters()
    is_limited = os.path.lexists(folder.counters_file)
    job_pids = tree.of_job(folder) if tree else counters.pids
    readings = []
    for position, piece in enumerate(job.slices):
        use = machine.memory_use(piece)
        listed_pids = use.compute_bytes.keys() if use else set()
        busy = machine.busy_percent(piece, listed_pids) if use else None
        used_bytes: int | None
        if is_limited:
            own_pids = {pid for pid in listed_pids if pid in job_pids}
            used_bytes = counters.used_bytes[position]
            peak_mib = counters.peak_bytes[position] // MIB
        else:
            own_pids, unexplained_pids = _on_a_whole_device(listed_pids, folder.keeper_pid())
            used_bytes = _held_by(own_pids, unexplained_pids, use)
            peak_mib = None

        cores = None
        is_busy = None
        # A job that holds memory through processes that we can't find may be busy through them too.
        if busy is not None and (own_pids or used_bytes == 0):
            percent = total(busy.get(pid, 0.0) for pid in own_pids)
            if percent is not None:
                cores = round(percent)
                is_busy = percent > 0
        memory_mib = None if used_bytes is None else used_bytes // MIB
        readings.append(Reading(memory_mib, peak_mib, cores, is_busy, counters.paid_until_ns[position]))
    return readings


def _held_by(own_pids: Collection[int], unexplained_pids: Collection[int], use: MemoryUse | None) -> int | None:
    if use is None or (unexplained_pids and not own_pids):
        return None
    return sum(use.compute_bytes[pid] for pid in own_pids)


def _on_a_whole_device(pids: Iterable[int], keeper: int | None) -> tuple[set[int], set[int]]:
    """Return the job's processes, and those of no job. A container's daemon may have started the latter for it."""
    own = set()
    unexplained = set()
    for pid in pids:
        its_keeper = keeper_above(pid)
        if procfs.parent(pid) is None:
            # Inside a container the driver's ids name no process. The device is the job's, so they are too.
            own.add(pid)
        elif its_keeper is None:
            unexplained.add(pid)
        elif its_keeper == keeper:
            own.add(pid)
    return own, unexplained
