"""Finds the processes that compute on a GPU and belong to none of the jobs that were granted it."""

import math
import os
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from aliquot.drivers import procfs
from aliquot.host.folders.job_folder import folder_of
from aliquot.host.job import Job
from aliquot.host.machine import Machine
from aliquot.host.processes import ProcessTree
from aliquot.model.device import Device
from aliquot.support.quantity import MIB

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel gives its first one this fixed number.


class Outsider(Struct, frozen=True):
    pid: int  # as the driver gives it
    user: str | None  # None, like the program, where we can't look into the process
    program: str | None  # as the process names itself, so any text. Arguments may be secret, and are left out.
    device_id: str
    kind: str
    index: int
    memory_mib: int


def find_outsiders(jobs: Iterable[Job], machine: Machine) -> list[Outsider]:
    tree = ProcessTree()
    job_pids: dict[str, set[int]] = {}
    for job in jobs:
        for piece in job.slices:
            job_pids.setdefault(piece.id, set()).update(tree.of_job(folder_of(job)))
    return outsiders(machine, job_pids)


def outsiders(machine: Machine, job_pids: Mapping[str, Collection[int]]) -> list[Outsider]:
    """`job_pids` has the jobs' processes by their device's id. A process that may well be a job's is left out."""
    found = []
    for device in machine.scan.devices:
        found += _outsiders_on(device, machine, set(job_pids.get(device.id, ())))
    return found


def _outsiders_on(device: Device, machine: Machine, job_pids: set[int]) -> list[Outsider]:
    suspects = [pid for pid in _bytes_by_pid(device, machine) if not _descends_from(job_pids, pid)]
    if not suspects:
        return []
    identities = {pid: _identity(pid) for pid in suspects}
    misfits = set() if _is_on_host() else {pid for pid in suspects if not _may_be_using_cuda(pid)}

    # Whatever has ended since the first list looked like a stranger just now.
    sizes = _bytes_by_pid(device, machine)
    suspects = sorted(sizes.keys() & suspects)

    if misfits.intersection(suspects):  # The driver's ids are the host's, and say nothing of our processes.
        if job_pids:
            return []
        identities = dict.fromkeys(suspects, (None, None))
    elif any(_is_hidden(pid) for pid in job_pids):  # Under hidepid, such a job's children can't be traced.
        suspects = [pid for pid in suspects if not _is_hidden(pid)]

    found = []
    for pid in suspects:
        user, program = identities[pid]
        memory_mib = math.ceil(sizes[pid] / MIB)
        found.append(Outsider(pid, user, program, device.id, device.kind, device.index, memory_mib))
    return found


def _bytes_by_pid(device: Device, machine: Machine) -> dict[int, int]:
    use = machine.memory_use(device)
    return use.compute_bytes if use else {}


def _descends_from(job_pids: set[int], pid: int) -> bool:
    """A job may have started this process after its own were listed."""
    ancestor: int | None = pid
    while ancestor and ancestor not in job_pids:
        ancestor = procfs.parent(ancestor)
    return bool(ancestor)


def _identity(pid: int) -> tuple[str | None, str | None]:
    """Return a process's user and program."""
    uid = procfs.real_uid(pid)
    user = None if uid is None else procfs.user_name(uid)
    program = procfs.read(pid, "comm").removesuffix(b"\n").decode(errors="backslashreplace")
    return user, program or None


def _is_on_host() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
    except OSError:
        return False


def _may_be_using_cuda(pid: int) -> bool:
    """In a container, one of the host's ids may by chance be that of an unrelated process here."""
    mapped = procfs.read(pid, "maps")
    return b"/libcuda.so" in mapped if mapped else _exists(pid)


def _is_hidden(pid: int) -> bool:
    return not procfs.read(pid, "stat") and _exists(pid)


def _exists(pid: int) -> bool:
    """Ask the kernel itself, which answers also for a process that /proc hides."""
    if pid <= 0:
        return False
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        return True
    return True
