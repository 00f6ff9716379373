"""Slurm's jobs on this node, from their processes and from the files that a site's prolog writes."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from aliquot.drivers import procfs
from aliquot.model.holding import Holding, Owner, OwnerReport
from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, located

_CGROUP = re.compile(rb"slurm.*?/job_(\d+)")
_VARIABLE = re.compile(rb"(?:^|\0)SLURM_JOB_ID=(\d{1,20})\0")
_MAPPING = re.compile(r"(\d+)(?:\.(\d+))?")
_MAX_MAPPING_BYTES = 2**16


class SlurmJobs:
    def __init__(self, mapping_dir: Path | None) -> None:
        self._mapping_dir = mapping_dir
        self._users: dict[str, str] = {}

    def report(self, pids: Collection[int]) -> OwnerReport:
        jobs = {pid: job for pid in pids if (job := _job_of(pid))}
        problems: dict[str, str | None] = {}
        listed: list[tuple[str, list[str]]] = []
        if self._mapping_dir:
            try:
                listed, problems["slurm"] = list(_mappings(self._mapping_dir)), None
            except OSError as error:
                problems["slurm"] = f"{error.filename}: {error.strerror}"
            except InputError as error:
                problems["slurm"] = str(error)
        # Only a process tells whose a job is, so that is kept for as long as the job is listed.
        users = {job: self._users.get(job, "") for job in (*jobs.values(), *(j for _, on in listed for j in on))}
        for pid, job in jobs.items():
            if not users[job] and (uid := procfs.real_uid(pid)) is not None:
                users[job] = procfs.user_name(uid)
        self._users = users
        owners = {job: Owner(user=user, job_id=job, slurm=True) for job, user in users.items()}
        holdings = [Holding(owners[job], device, whole=len(on) == 1) for device, on in listed for job in on]
        return OwnerReport(holdings, {pid: owners[job] for pid, job in jobs.items()}, problems=problems)


def _job_of(pid: int) -> str | None:
    # The cgroup can't be forged, but only some of Slurm's process trackers make one.
    match = _CGROUP.search(procfs.read(pid, "cgroup")) or _VARIABLE.search(procfs.read(pid, "environ"))
    return match[1].decode() if match else None


def _mappings(folder: Path) -> Iterator[tuple[str, list[str]]]:
    for name in sorted(os.listdir(folder)) if folder.exists() else ():
        if (match := _MAPPING.fullmatch(name)) and (folder / name).is_file():
            try:
                with (folder / name).open("rb") as file, located(str(folder / name)):
                    text = decode_text(file.read(_MAX_MAPPING_BYTES))
            except FileNotFoundError:  # The epilog has just removed it.
                continue
            device = f"gpu{int(match[1])}" + (f"/gi{int(match[2])}" if match[2] else "")
            yield device, list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
