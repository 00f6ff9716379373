"""This machine's jobs, as `aliquot jobs --json` gives them."""

import os
import time
from typing import Any

from msgspec.structs import asdict

from aliquot.drivers.base import Say
from aliquot.drivers.procfs import user_name
from aliquot.host.folders.home import home_of
from aliquot.host.folders.job_folder import JobFolder
from aliquot.host.job import Job
from aliquot.host.ledger.ledger import Ledger
from aliquot.host.ledger.schedule import Listed
from aliquot.host.machine import Machine
from aliquot.host.outsiders import find_outsiders
from aliquot.host.processes import ProcessTree
from aliquot.host.results import Found, Result, Results
from aliquot.host.stalls import Stalls, disk_shortage
from aliquot.host.state import state_path
from aliquot.host.upkeep import tend_own_jobs
from aliquot.host.usage import Reading, measure
from aliquot.host.waiting import describe_needs
from aliquot.model.grant import Slice
from aliquot.placement.reasons import describe_request

_UNREAD = Reading(memory_mib=None, peak_memory_mib=None, cores=None)


def report(with_ended: bool, say: Say) -> dict[str, Any]:
    """Jobs that have ended come first, then those that run, then those that wait, in their order."""
    tend_own_jobs()
    machine = Machine()
    listing = Ledger(machine, say).listing()
    tree = ProcessTree()
    stalls = Stalls()
    jobs = [_live_job(listed, machine, tree, stalls) for listed in listing]
    if with_ended:
        ended = sorted(Results().ended(), key=lambda pair: pair[0].job.id)
        ended_ids = {(found.job.id, user_name(found.job.uid)) for found, _ in ended}
        still_live = [job for job in jobs if (job["id"], job["user"]) not in ended_ids]
        jobs = [_ended_job(found, result, machine) for found, result in ended] + still_live
    if shortage := disk_shortage(state_path()):
        say(f"{state_path()}: the disk {shortage}, so waiting jobs may not start. Free some space there.")
    return {
        "jobs": jobs,
        "outside": [asdict(outsider) for outsider in find_outsiders([listed.job for listed in listing], machine)],
        "simulated": any("simulated" in device.model for device in machine.scan.devices),
    }


def _live_job(listed: Listed, machine: Machine, tree: ProcessTree, stalls: Stalls) -> dict[str, Any]:
    job, waiting = listed
    folder = home_of(job).find(job.id) if job.home else None
    facts = _facts(job, folder, machine)
    facts["age_s"] = _age_s(job.started_at or job.submitted_at)
    if waiting:
        stall = stalls.why_not_started(job) if waiting.has_room else None
        return facts | {
            "state": "waiting",
            "place": waiting.place,
            "reason": stall or waiting.reason,
            "in_the_way": waiting.in_the_way,
        }
    readings = measure(job, machine, tree)
    peaks_mib = [reading.peak_memory_mib for reading in readings if reading.peak_memory_mib is not None]
    return facts | {
        "state": "running",
        "ran_s": facts["age_s"],
        "peak_memory_mib": max(peaks_mib, default=None),
        "devices": [_device(piece, reading) for piece, reading in zip(job.slices_in_force, readings, strict=True)],
    }


def _ended_job(found: Found, result: Result, machine: Machine) -> dict[str, Any]:
    job = found.job
    facts = _facts(job, found.folder, machine)
    if job.started_at and result.ended_at:
        facts["ran_s"] = max(0, round(result.ended_at - job.started_at))
    # With one device the job's peak is that device's.
    reading = _UNREAD._replace(peak_memory_mib=result.peak_memory_mib) if len(job.slices) == 1 else _UNREAD
    return facts | {
        "state": result.state,
        "age_s": _age_s(result.ended_at or job.started_at or job.submitted_at),
        "reason": result.note or None,
        "status": None if result.state == "lost" else result.status,
        "ended_at": result.ended_at,
        "peak_memory_mib": result.peak_memory_mib,
        "devices": [_device(piece, reading) for piece in job.slices_in_force],
    }


def _facts(job: Job, folder: JobFolder | None, machine: Machine) -> dict[str, Any]:
    """Every job has every key."""
    has_output = folder is not None and os.path.lexists(folder.output_file)
    return {
        "id": job.id,
        "user": user_name(job.uid),
        "name": job.name,
        "state": None,
        "age_s": None,
        "command": folder.command() if folder else job.command,
        "request": describe_request(job.request, machine.config),
        "needs": describe_needs(job.request, machine.config),
        "devices": [],
        "detached": job.detached,
        "after": job.after,
        "time_limit_s": job.time_s,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": None,
        "ran_s": None,
        "place": None,
        "reason": None,
        "in_the_way": [],
        "status": None,
        "peak_memory_mib": None,
        "output": str(folder.output_file) if folder and has_output else None,
    }


def _device(piece: Slice, reading: Reading) -> dict[str, Any]:
    return {
        "id": piece.id,
        "kind": piece.kind,
        "index": piece.index,
        "memory_mib": piece.memory_mib,
        "cores": piece.cores,
        "guaranteed_memory_mib": piece.guaranteed_mib,
        "memory_ceiling_mib": piece.usable_ceiling_mib,
        "used_memory_mib": reading.memory_mib,
        "peak_memory_mib": reading.peak_memory_mib,
        "used_cores": reading.cores,
    }


def _age_s(since: float) -> int:
    return max(0, round(time.time() - since))
