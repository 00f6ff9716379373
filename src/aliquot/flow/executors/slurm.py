"""Runs jobs through sbatch, squeue and scancel. It needs no accounting."""

import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from shlex import quote

from msgspec.structs import replace

from aliquot.flow.executors.base import Job, Say
from aliquot.flow.executors.remote import BusyError, Remote, State
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import LOG, WRAPPER, read_text
from aliquot.flow.workdir.supervision import SLURM_TIME_LEFT
from aliquot.support.errors import AliquotError, InputError

_TICKET = ".command.slurm"  # its job's name and array index, written before it is submitted
# Any other state, such as SUSPENDED, CONFIGURING or one that is newer than we are, may yet run.
_KILLED = ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE")
_INTERRUPTED = ("TIMEOUT", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED")
_TRANSIENT = re.compile(r"timed out|unable to contact|temporarily|try again|MaxSubmit|Zero Bytes", re.IGNORECASE)
_STUCK = re.compile(r"Limit$|^(Partition|Invalid|BadConstraints|ReqNodeNotAvail|JobHeld|launch)")
_INHERITED = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT).*|CUDA_VISIBLE_DEVICES")  # from a job that the driver runs in


# Sites that want --gres=gpu or --mem-per-cpu say so in `options`, and Slurm refuses those beside these of ours.
_CONFLICTING = {"gpus": ("--gres=gpu", "--gpus-per"), "mem": ("--mem-per",)}
_SQUEUE_COLUMNS = ("JobArrayID", "State", "exit_code", "Reason", "Name")
_SIGNAL_BITS = 0x7F  # of a wait status, which is what squeue's exit_code is
# The limit may be a partition's or a QOS's, so only the running job can know it. sbatch's --signal would need a margin
# that is chosen beforehand, and comes up to a minute early.
_FIND_TIME_LEFT = f"""\
if [[ ${{SLURM_JOB_END_TIME-}} ]]; then  # from Slurm 23.02
    {SLURM_TIME_LEFT}=$((SLURM_JOB_END_TIME - $(date +%s)))
else
    job=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
    left=$(unset SLURM_CLUSTERS; squeue --noheader --jobs="$job" --format=%L)
    if [[ $left =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]]; then
        hours=$((10#0${{BASH_REMATCH[2]}} * 24 + 10#0${{BASH_REMATCH[4]}}))
        {SLURM_TIME_LEFT}=$((hours * 3600 + 10#${{BASH_REMATCH[5]}} * 60 + 10#${{BASH_REMATCH[6]}}))
    fi
fi"""


def _run(*command: str, stdin: str = "") -> str:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _INHERITED.fullmatch(name) and not name.startswith("SQUEUE_")
    }
    try:
        result = subprocess.run(
            command, input=os.fsencode(stdin), env=environment, capture_output=True, timeout=300, process_group=0
        )
    except subprocess.TimeoutExpired:
        raise BusyError(f"{command[0]} timed out.") from None
    except OSError as error:
        raise AliquotError(
            f"{command[0]}: {error.strerror}. Use this profile on a Slurm cluster's login node."
        ) from None
    if result.returncode:
        complaint = " ".join(result.stderr.decode(errors="backslashreplace").split()).rstrip(".")
        if _TRANSIENT.search(complaint):
            raise BusyError(f"{complaint}.")
        raise AliquotError(f"{complaint}." if complaint else f"{command[0]} failed.")
    return result.stdout.decode(errors="backslashreplace")


def sbatch_options(resources: Resources) -> tuple[str, ...]:
    values: dict[str, object] = {"cpus-per-task": resources.cpus}
    if resources.memory_mib:
        values["mem"] = f"{resources.memory_mib}M"
    if resources.time_s:
        values["time"] = math.ceil(resources.time_s / 60)
    if resources.account:
        values["account"] = resources.account
    if resources.partition:
        values["partition"] = resources.partition
    gpu_type = f"{resources.gpu_type}:" if resources.gpu_type else ""
    if resources.shards:
        values["gres"] = f"shard:{gpu_type}{resources.shards}"
    elif resources.gpus:
        values["gpus"] = f"{gpu_type}{resources.gpus}"
    for name, prefixes in _CONFLICTING.items():
        if any(option.startswith(prefixes) for option in resources.options):
            values.pop(name, None)
    flags = [f"--{name}={value}" for name, value in values.items()]
    return ("--nodes=1", "--ntasks=1", "--no-requeue", *flags, *resources.options)


def _asks_for_slice(resources: Resources) -> bool:
    return bool(resources.gpu_memory_mib or resources.gpu_cores)


def _apptainer_words(image: str, resources: Resources) -> list[str]:
    words = ["apptainer", "exec"]
    if resources.uses_gpu:
        words.append("--nv")
    places = ['"${folder%/*/*/*}"']  # The work folder's parent, for the results that the task reads.
    python_folders = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
    places += [quote(folder) for folder in sorted(python_folders)]
    if resources.scratch:
        places.append('"$scratch"')
    words += [f"--bind {place}" for place in places]
    words.append(quote(image))
    return words


def _job_state(job_id: str, state: str, wait_status: str) -> State:
    if state in _KILLED:
        return State(alive=False, problem=f"Slurm ended job {job_id}: {state}", interrupted=state in _INTERRUPTED)
    if state == "FAILED" and wait_status.isdecimal():
        signal_number = int(wait_status) & _SIGNAL_BITS
        if signal_number:
            return State(alive=False, problem=f"job {job_id} was killed by signal {signal_number}")
    return State(alive=state not in ("COMPLETED", "FAILED"))


class Slurm(Remote):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self._ids: dict[str, str] = {}  # by ticket

    def grant(self, name: str, resources: Resources) -> Resources:
        """Turn a slice of a GPU into shards where the site has them, and otherwise into whole GPUs."""
        per_gpu = self.site.shards_per_gpu
        if per_gpu and resources.shards > per_gpu:  # Slurm would accept it, and hold up the jobs behind it for ever.
            raise InputError(f"it asks for {resources.shards} shards, and a GPU has {per_gpu}. Ask for whole GPUs.")
        if resources.shards or not _asks_for_slice(resources):
            return resources
        shard_mib = self.site.shard_memory_mib
        can_count_memory = shard_mib or not resources.gpu_memory_mib
        if per_gpu and resources.gpus == 1 and can_count_memory:
            for_cores = (resources.gpu_cores or 0) * per_gpu / 100
            for_memory = (resources.gpu_memory_mib or 0) / (shard_mib or 1)
            shards = math.ceil(max(for_cores, for_memory))
            if shards < per_gpu:
                return replace(resources, shards=shards)
        else:
            self.say(f"{name} gets whole GPUs. For a slice of one, set shards_per_gpu and shard_memory in the profile.")
        return replace(resources, gpu_memory_mib=None, gpu_cores=None)

    def container(self, resources: Resources) -> Sequence[str]:
        words = []
        if resources.shards and _asks_for_slice(resources):  # Slurm itself doesn't enforce shards.
            words += [quote(sys.executable), "-P", "-m", "aliquot", "run", *resources.slice_flags(), "--"]
        if resources.image:
            words += _apptainer_words(resources.image, resources)
        return words

    @cached_property
    def _array_size(self) -> int:
        limits = [self.site.array_size]
        with suppress(AliquotError):
            config = _run("scontrol", "show", "config")
            limits += map(int, re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config))
        return max(1, min(limits))

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        alike: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            alike[job.name, job.resources.checkpoint, sbatch_options(job.resources)].append(job)
        batches = []
        for same in alike.values():
            for start in range(0, len(same), self._array_size):
                batches.append(same[start : start + self._array_size])
        return batches

    def send(self, jobs: list[Job]) -> None:
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", jobs[0].name)[:40]
        name = f"{stem}.{os.urandom(5).hex()}"
        is_array = len(jobs) > 1
        suffixes = [f"_{index}" for index in range(len(jobs))] if is_array else [""]
        for job, suffix in zip(jobs, suffixes, strict=True):
            (job.folder / _TICKET).write_text(name + suffix)
        script = [
            "#!/usr/bin/env bash",
            f"folders=({' '.join(quote(str(job.folder)) for job in jobs)})",
            "folder=${folders[${SLURM_ARRAY_TASK_ID:-0}]}",
            f"for _ in {{1..60}}; do [[ -s $folder/{WRAPPER} ]] && break; sleep 1; done  # NFS may show it late.",
            f"export {SLURM_TIME_LEFT}=",
            _FIND_TIME_LEFT if jobs[0].resources.checkpoint else "",
            f'exec bash "$folder"/{WRAPPER} >> "$folder"/{LOG} 2>&1\n',
        ]
        options = ["--parsable", f"--job-name={name}", "--output=/dev/null"]
        if is_array:
            options.append(f"--array=0-{len(jobs) - 1}")
        reply = _run("sbatch", *options, *sbatch_options(jobs[0].resources), stdin="\n".join(script))
        match = re.search(r"(?m)^(\d+)(;.*)?$", reply)  # the id, and perhaps a cluster's name
        if not match:
            raise BusyError(f"sbatch gave no job id, but {reply[:200]!r}.")
        for job, suffix in zip(jobs, suffixes, strict=True):
            job.id = match[1] + suffix

    def states(self) -> dict[str, State]:
        columns = "|,".join(f"{column}:0" for column in _SQUEUE_COLUMNS)  # of any width, with | between them
        listing = _run(
            "squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", f"--Format={columns}"
        )
        ours = {job.id: job for job in self.jobs}
        states = {}
        for row in listing.splitlines():
            cells = [cell.strip() for cell in row.split("|", len(_SQUEUE_COLUMNS) - 1)]
            if len(cells) < len(_SQUEUE_COLUMNS):
                continue
            job_id, state, wait_status, reason, name = cells
            _, underscore, array_index = job_id.partition("_")
            self._ids[name + underscore + array_index] = job_id
            states[job_id] = _job_state(job_id, state, wait_status)
            if job_id in ours and state == "PENDING" and _STUCK.search(reason):
                self.say(f"{ours[job_id].name} is waiting in Slurm's queue: {reason}.")
        return states

    def find(self, job: Job) -> str | None:
        return self._ids.get(read_text(job.folder, _TICKET))

    def kill(self, ids: list[str]) -> None:
        _run("scancel", "--quiet", *ids)
