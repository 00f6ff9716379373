"""Slurm's commands, and what they print.

Each cluster numbers its own jobs. So the id of a job on another cluster is NUMBER;CLUSTER, as sbatch prints it.
"""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from aliquot.flow.executors.remote import BusyError
from aliquot.support.errors import AliquotError

_TRANSIENT = re.compile(r"timed out|unable to contact|temporarily|try again|Zero Bytes", re.IGNORECASE)
_SUBMIT_LIMIT = re.compile(r"\w*(MaxSubmit|GrpSubmit)\w*")
_USERS_OWN_LIMITS = ("QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit")
_SUBMITTED = re.compile(
    r"^(?:Submitted batch job )?(?P<number>\d+)(?:(?:;| on cluster )(?P<cluster>\S+))?[ \r]*$", re.MULTILINE
)
_SQUEUE_COLUMNS = ("JobArrayID", "State", "exit_code", "Reason", "Name")
_SIGNAL_BITS = 0x7F  # of a wait status


class SubmitLimitError(BusyError):
    """The site allows no more queued jobs. Each element of an array counts."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.is_shared = reason not in _USERS_OWN_LIMITS
        message = f"Slurm takes no more jobs for now: {reason}."
        if self.is_shared:
            message += " Your group's jobs count too. If it has none, the limit is 0, and only your site can raise it."
        super().__init__(message)


class QueuedJob(NamedTuple):
    """A row of squeue's."""

    id: str
    state: str
    signal: int  # that ended it, or 0
    reason: str
    name: str  # with an array's index after it, as in fit_3


def full_id(number: str, cluster: str) -> str:
    return f"{number};{cluster}" if cluster else number


def cluster_of(job_id: str) -> str:
    return job_id.partition(";")[2]


def is_one_cluster(clusters: str) -> bool:
    return "," not in clusters and clusters.lower() != "all"


def _cluster_flags(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def scancel_commands(ids: Iterable[str]) -> list[list[str]]:
    """Return a command for each cluster that has some of these jobs."""
    numbers: dict[str, list[str]] = defaultdict(list)
    for job_id in ids:
        number, _, cluster = job_id.partition(";")
        numbers[cluster].append(number)
    return [["scancel", *_cluster_flags(cluster), *its_own] for cluster, its_own in numbers.items()]


class SlurmCommands:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables

    def sbatch(self, options: Sequence[str], script: str) -> tuple[str, str]:
        """Submit a job. Return its number, and its cluster if sbatch names one."""
        reply = _run(["sbatch", "--parsable", *options], self._variables, script)
        match = _SUBMITTED.search(reply)
        if not match:
            raise BusyError(f"sbatch gave no job id, but {reply[:200]!r}.")
        return match["number"], match["cluster"] or ""

    def squeue(self, clusters: str) -> list[QueuedJob]:
        """Return this user's jobs on those clusters, or with "" on this one."""
        columns = "|,".join(f"{column}:0" for column in _SQUEUE_COLUMNS)  # of any width, with | between them
        flags = ["--all", "--array", "--states=all", f"--user={os.getuid()}", f"--Format={columns}"]
        if is_one_cluster(clusters):  # Of several, only the headers say which each job is on.
            flags.insert(0, "--noheader")
        listing = self._ask(["squeue", *flags, *_cluster_flags(clusters)])
        return list(_queued_jobs(listing, clusters))

    def scancel(self, ids: Iterable[str]) -> None:
        for program, *arguments in scancel_commands(ids):
            self._ask([program, "--quiet", *arguments])

    def array_limits(self, clusters: str) -> list[int]:
        """Return whatever bounds the size of an array. Several clusters are taken to be like this one."""
        flags = _cluster_flags(clusters) if is_one_cluster(clusters) else []
        config = self._ask(["scontrol", *flags, "show", "config"])
        return [int(limit) for limit in re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config)]

    def _ask(self, command: Sequence[str]) -> str:
        # The variable would send a command about this cluster's jobs to another.
        variables = {name: value for name, value in self._variables.items() if name != "SLURM_CLUSTERS"}
        return _run(command, variables)


def _queued_jobs(listing: str, cluster: str) -> Iterator[QueuedJob]:
    for row in listing.splitlines():
        if row.startswith("CLUSTER: "):
            cluster = row.removeprefix("CLUSTER: ").strip()
            continue
        cells = [cell.strip() for cell in row.split("|", len(_SQUEUE_COLUMNS) - 1)]
        if len(cells) < len(_SQUEUE_COLUMNS) or not cells[0][:1].isdecimal():
            continue
        number, state, exit_code, reason, name = cells
        _, underscore, array_index = number.partition("_")
        yield QueuedJob(full_id(number, cluster), state, _signal_in(exit_code), reason, name + underscore + array_index)


def _signal_in(exit_code: str) -> int:
    """Slurm writes STATUS:SIGNAL from 23.02, and before that a wait status."""
    last = exit_code.rpartition(":")[2]
    return int(last) & _SIGNAL_BITS if last.isdecimal() else 0


def _run(command: Sequence[str], variables: Mapping[str, str], stdin: str = "") -> str:
    try:
        result = subprocess.run(
            command, input=os.fsencode(stdin), env=variables, capture_output=True, timeout=300, process_group=0
        )
    except subprocess.TimeoutExpired:
        raise BusyError(f"{command[0]} timed out.") from None
    except OSError as error:
        raise AliquotError(
            f"{command[0]}: {error.strerror}. Use this profile on a Slurm cluster's login node."
        ) from None
    if not result.returncode:
        return result.stdout.decode(errors="backslashreplace")
    complaint = " ".join(result.stderr.decode(errors="backslashreplace").split()).rstrip(".")
    if limit := _SUBMIT_LIMIT.search(complaint):
        raise SubmitLimitError(limit[0])
    if _TRANSIENT.search(complaint):
        raise BusyError(f"{complaint}.")
    raise AliquotError(f"{complaint}." if complaint else f"{command[0]} failed.")
