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
from aliquot.support.errors import AliquotError, InputError

_TICKET = ".command.slurm"  # its job's name and array index, written before it is submitted
# Any other state, such as SUSPENDED, CONFIGURING or one that is newer than we are, may yet run.
_KILLED = ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE")
_PASSING = re.compile(r"timed out|unable to contact|temporarily|try again|MaxSubmit|Zero Bytes", re.IGNORECASE)
_STUCK = re.compile(r"Limit$|^(Partition|Invalid|BadConstraints|ReqNodeNotAvail|JobHeld|launch)")
_INHERITED = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT).*|CUDA_VISIBLE_DEVICES")  # from a job that the driver runs in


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
        said = " ".join(result.stderr.decode(errors="replace").split()).rstrip(".") or f"{command[0]} failed"
        raise (BusyError if _PASSING.search(said) else AliquotError)(f"{said}.")
    return result.stdout.decode(errors="replace")


def sbatch_options(resources: Resources) -> tuple[str, ...]:
    kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
    values = {
        "cpus-per-task": resources.cpus,
        "mem": resources.memory_mib and f"{resources.memory_mib}M",
        "time": resources.time_s and math.ceil(resources.time_s / 60),
        "account": resources.account,
        "partition": resources.partition,
        "gres": resources.shards and f"shard:{kind}{resources.shards}",
        "gpus": not resources.shards and resources.gpus and f"{kind}{resources.gpus}",
    }
    # Sites that want --gres=gpu or --mem-per-cpu say so in `options`, and Slurm refuses those beside ours.
    rivals = {"gpus": ("--gres=gpu", "--gpus-per"), "mem": ("--mem-per",)}
    own = [
        name
        for name, value in values.items()
        if value and not any(o.startswith(rivals.get(name, ())) for o in resources.options)
    ]
    return (
        "--nodes=1",
        "--ntasks=1",
        "--no-requeue",
        *(f"--{name}={values[name]}" for name in own),
        *resources.options,
    )


class Slurm(Remote):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self._ids: dict[str, str] = {}  # by ticket

    def grant(self, name: str, resources: Resources) -> Resources:
        per_gpu, each_mib = self.site.shards_per_gpu, self.site.shard_memory_mib
        if per_gpu and resources.shards > per_gpu:  # Slurm would accept it, and hold up the jobs behind it for ever.
            raise InputError(f"it asks for {resources.shards} shards, and a GPU has {per_gpu}. Ask for whole GPUs.")
        if resources.shards or not (resources.gpu_memory_mib or resources.gpu_cores):
            return resources
        if per_gpu and resources.gpus == 1 and (each_mib or not resources.gpu_memory_mib):
            shards = math.ceil(
                max((resources.gpu_cores or 0) * per_gpu / 100, (resources.gpu_memory_mib or 0) / (each_mib or 1))
            )
            if shards < per_gpu:
                return replace(resources, shards=shards)
        else:
            self.say(f"{name} gets whole GPUs. For a slice of one, set shards_per_gpu and shard_memory in the profile.")
        return replace(resources, gpu_memory_mib=None, gpu_cores=None)

    def container(self, resources: Resources) -> Sequence[str]:
        words = []
        if resources.shards and (
            resources.gpu_memory_mib or resources.gpu_cores
        ):  # Slurm itself doesn't enforce shards.
            words += [quote(sys.executable), "-P", "-m", "aliquot", "run", *resources.slice_flags(), "--"]
        if resources.image:
            # The work folder, with the results that it reads, and the environment.
            places = ['"${folder%/*/*/*}"', *map(quote, sorted({sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}))]
            places += ['"$scratch"'] * resources.scratch
            words += [
                "apptainer",
                "exec",
                *["--nv"] * resources.uses_gpu,
                *(f"--bind {place}" for place in places),
                quote(resources.image),
            ]
        return words

    @cached_property
    def _array_size(self) -> int:
        limits = [self.site.array_size]
        with suppress(AliquotError):
            limits += map(
                int, re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", _run("scontrol", "show", "config"))
            )
        return max(1, min(limits))

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        alike: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            alike[job.name, sbatch_options(job.resources)].append(job)
        return [
            same[at : at + self._array_size] for same in alike.values() for at in range(0, len(same), self._array_size)
        ]

    def send(self, jobs: list[Job]) -> None:
        name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', jobs[0].name)[:40]}.{os.urandom(5).hex()}"
        suffixes = [f"_{n}" for n in range(len(jobs))] if jobs[1:] else [""]
        for job, suffix in zip(jobs, suffixes, strict=True):
            (job.folder / _TICKET).write_text(name + suffix)
        script = [
            "#!/usr/bin/env bash",
            f"folders=({' '.join(quote(str(job.folder)) for job in jobs)})",
            "folder=${folders[${SLURM_ARRAY_TASK_ID:-0}]}",
            f"for _ in {{1..60}}; do [[ -s $folder/{WRAPPER} ]] && break; sleep 1; done  # NFS may show it late.",
            f'exec bash "$folder"/{WRAPPER} >> "$folder"/{LOG} 2>&1\n',
        ]
        options = ["--parsable", f"--job-name={name}", "--output=/dev/null"]
        if len(jobs) > 1:
            options.append(f"--array=0-{len(jobs) - 1}")
        said = _run("sbatch", *options, *sbatch_options(jobs[0].resources), stdin="\n".join(script))
        if not (match := re.search(r"(?m)^(\d+)(;.*)?$", said)):
            raise BusyError(f"sbatch gave no job id, but {said[:200]!r}.")
        for job, suffix in zip(jobs, suffixes, strict=True):
            job.id = match[1] + suffix

    def states(self) -> dict[str, State]:
        columns = "JobArrayID:0|,State:0|,exit_code:0|,Reason:0|,Name:0"
        listing = _run(
            "squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", f"--Format={columns}"
        )
        states, ours = {}, {job.id: job for job in self.jobs}
        for row in listing.splitlines():
            if len(cells := [cell.strip() for cell in row.split("|", 4)]) < 5:
                continue
            id, state, status, reason, name = cells
            self._ids[name + "".join(id.partition("_")[1:])] = id
            problem = f"Slurm ended job {id}: {state}" if state in _KILLED else ""
            if state == "FAILED" and status.isdecimal() and int(status) & 0x7F:
                problem = f"job {id} was killed by signal {int(status) & 0x7F}"
            states[id] = State(state not in (*_KILLED, "COMPLETED", "FAILED"), problem)
            if id in ours and state == "PENDING" and _STUCK.search(reason):
                self.say(f"{ours[id].name} is waiting in Slurm's queue: {reason}.")
        return states

    def find(self, job: Job) -> str | None:
        return self._ids.get(read_text(job.folder, _TICKET))

    def kill(self, ids: list[str]) -> None:
        _run("scancel", "--quiet", *ids)
