"""What running jobs use of their slices."""

from collections.abc import Iterable
from typing import NamedTuple

from aliquot.drivers import procfs
from aliquot.host.ledger import Job, Ledger
from aliquot.host.machine import Machine
from aliquot.host.processes import ProcessTree, keeper_above
from aliquot.support.quantity import MIB


class Reading(NamedTuple):
    """None where it can't be known."""

    memory_mib: int | None
    peak_memory_mib: int | None
    cores: int | None  # percent of the device's time over the last second


def measure(job: Job, ledger: Ledger, machine: Machine, tree: ProcessTree | None = None) -> list[Reading]:
    """Without a tree, which is slow to make, the job's processes are those that its limiter knows."""
    folder = ledger.folder(job.id)
    counters, limited = folder.counters(), folder.counters_file.exists()
    pids = tree.of_job(folder) if tree else counters.pids
    uses = []
    for at, piece in enumerate(job.slices):
        use = machine.use(piece)
        listed = use.compute_bytes if use else {}
        busy = machine.busy_percent(piece, listed) if use else None
        memory: int | None
        if limited:
            ours, memory = {pid for pid in listed if pid in pids}, counters.used_bytes[at]
        else:
            ours, unexplained = _on_a_whole_device(listed, folder.keeper_pid())
            memory = sum(listed[pid] for pid in ours) if use and (ours or not unexplained) else None
        known = busy is not None and (ours or memory == 0)
        uses.append(
            Reading(
                None if memory is None else memory // MIB,
                counters.peak_bytes[at] // MIB if limited else None,
                round(sum(busy.get(pid, 0) for pid in ours)) if busy is not None and known else None,
            )
        )
    return uses


def _on_a_whole_device(listed: Iterable[int], keeper: int | None) -> tuple[set[int], set[int]]:
    """The job's processes, and those of no job. The latter may be its own, started for it by a container's daemon."""
    ours, unexplained = set(), set()
    for pid in listed:
        above = keeper_above(pid)
        # Inside a container NVML's ids are the host's, and name no process here. The device is the job's, so they are.
        if procfs.parent(pid) is None or (above is not None and above == keeper):
            ours.add(pid)
        elif above is None:
            unexplained.add(pid)
    return ours, unexplained
