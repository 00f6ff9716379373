"""Slurm's jobs on this node, from their processes and from the files that a site's prolog writes."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers import procfs
from aliquot.model.holding import Holding, Owner, OwnerReport
from aliquot.model.readings import Problems
from aliquot.support.decoding import decode_text
from aliquot.support.errors import InputError, located

_CGROUP = re.compile(rb"slurm.*?/job_(\d+)")
# From 26.05 a job's folder has a name that doesn't hold its id. Each step's slurmstepd is in the step's `slurm` folder.
_NAMED_CGROUP = re.compile(rb"(?m)^0::(?P<step>.*slurm.*/s[0-9A-Z]{13}/step_[^/\n]+)/")
_STEP_TITLE = re.compile(rb"slurmstepd[\w-]*: \[(\d+)[.+]")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_VARIABLE = re.compile(rb"(?:^|\0)SLURM_JOB_ID=(\d{1,20})\0")
_MAPPING_NAME = re.compile(r"(?P<index>\d+)(?:\.(?P<instance>\d+))?")  # as dcgm-exporter has it
_MAX_MAPPING_BYTES = 2**16


class _Mapping(NamedTuple):
    """One of the prolog's files."""

    device: str
    jobs: list[str]


class SlurmJobs:
    def __init__(self, mapping_dir: Path | None) -> None:
        self._mapping_dir = mapping_dir
        self._users: dict[str, str] = {}  # by job

    def report(self, pids: Collection[int]) -> OwnerReport:
        jobs_by_pid = {}
        for pid in pids:
            if job := _job_of(pid):
                jobs_by_pid[pid] = job
        mappings, problems = self._read_mappings()
        self._update_users(jobs_by_pid, mappings)
        owners = {job: Owner(user=user, job_id=job, slurm=True) for job, user in self._users.items()}
        holdings = []
        for device, jobs in mappings:
            holdings += [Holding(owners[job], device, whole=len(jobs) == 1) for job in jobs]
        return OwnerReport(holdings, {pid: owners[job] for pid, job in jobs_by_pid.items()}, problems=problems)

    def _read_mappings(self) -> tuple[list[_Mapping], Problems]:
        if self._mapping_dir is None:
            return [], {}
        try:
            return list(_mappings(self._mapping_dir)), {"slurm": None}
        except OSError as error:
            return [], {"slurm": f"{error.filename}: {error.strerror}"}
        except InputError as error:
            return [], {"slurm": str(error)}

    def _update_users(self, jobs_by_pid: Mapping[int, str], mappings: list[_Mapping]) -> None:
        """Only a process tells whose a job is, so that is kept for as long as the job is listed."""
        listed = [job for mapping in mappings for job in mapping.jobs]
        users = {job: self._users.get(job, "") for job in (*jobs_by_pid.values(), *listed)}
        for pid, job in jobs_by_pid.items():
            if users[job]:
                continue
            uid = procfs.real_uid(pid)
            if uid is not None:
                users[job] = procfs.user_name(uid)
        self._users = users


def _job_of(pid: int) -> str | None:
    # The cgroup can't be forged, but only some of Slurm's process trackers make one.
    cgroups = procfs.read(pid, "cgroup")
    if match := _CGROUP.search(cgroups):
        return match[1].decode()
    named = _NAMED_CGROUP.search(cgroups)
    if named and (job := _job_of_step(os.fsdecode(named["step"]), pid)):
        return job
    match = _VARIABLE.search(procfs.read(pid, "environ"))
    return match[1].decode() if match else None


def _job_of_step(step: str, pid: int) -> str | None:
    """Return the job that the step's slurmstepd names in its title. That process is root's, so a job can't forge it."""
    for candidate in _possible_step_daemons(step, pid):
        title = _STEP_TITLE.match(procfs.read(candidate, "cmdline"))
        is_in_place = f"0::{step}/slurm\n" in os.fsdecode(procfs.read(candidate, "cgroup"))
        if title and is_in_place:
            return title[1].decode()
    return None


def _possible_step_daemons(step: str, pid: int) -> Iterator[int]:
    ancestor = procfs.parent(pid)
    while ancestor:
        yield ancestor
        ancestor = procfs.parent(ancestor)
    with suppress(OSError):  # A daemon has left its ancestors.
        yield from map(int, Path(f"{_CGROUP_ROOT}{step}/slurm/cgroup.procs").read_text().split())


def _mappings(folder: Path) -> Iterator[_Mapping]:
    if not folder.exists():
        return
    for name in sorted(os.listdir(folder)):
        path = folder / name
        match = _MAPPING_NAME.fullmatch(name)
        if not match or not path.is_file():
            continue
        try:
            with path.open("rb") as file, located(str(path)):
                text = decode_text(file.read(_MAX_MAPPING_BYTES))
        except FileNotFoundError:  # The epilog has just removed it.
            continue
        device = f"gpu{int(match['index'])}"
        if match["instance"]:
            device += f"/gi{int(match['instance'])}"
        jobs = [line.strip() for line in text.splitlines() if line.strip()]
        yield _Mapping(device, list(dict.fromkeys(jobs)))  # each once
