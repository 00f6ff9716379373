"""Runs jobs through sbatch, squeue and scancel. It needs no accounting."""

import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from shlex import join, quote

from msgspec.structs import replace

from aliquot.flow.executors.apptainer import apptainer_words
from aliquot.flow.executors.base import Job, Say
from aliquot.flow.executors.remote import BatchTooLargeError, Remote, State
from aliquot.flow.executors.sbatch_options import clusters_for, has_option, sbatch_options
from aliquot.flow.executors.slurm_commands import (
    QueuedJob,
    SlurmCommands,
    SubmitLimitError,
    cluster_of,
    full_id,
    is_one_cluster,
    scancel_commands,
)
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import GPU_USE, LOG, WRAPPER, exit_status, read_text
from aliquot.flow.workdir.scripts import SAMPLER_PYTHON
from aliquot.flow.workdir.supervision import SLURM_TIME_LEFT
from aliquot.model.use import TASK_PREFIX
from aliquot.support.errors import AliquotError, InputError

# These two are written before a job is submitted.
_TICKET = ".command.slurm"  # its name and array index
_CLUSTERS = ".command.clusters"  # where it may go, if that is not only this cluster
# Any other state, such as SUSPENDED, CONFIGURING or one that is newer than we are, may yet run.
_KILLED = ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE")
_INTERRUPTED = ("TIMEOUT", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED")
_STUCK = re.compile(r"Limit$|^(Partition|Invalid|BadConstraints|ReqNodeNotAvail|JobHeld|launch)")
_NOT_PASSED_ON = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|JWT).*|(CUDA|ASCEND_RT)_VISIBLE_DEVICES|ALIQUOT_JOB_ID"  # from the driver's own job
    r"|SQUEUE_.*|SCANCEL_.*|SBATCH_(ARRAY_INX|WAIT)"  # These would change what our commands do.
)
_TRIES_WITH_EMPTY_QUEUE = 3  # A job may end between sbatch's refusal and squeue's answer.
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


def _asks_for_slice(resources: Resources) -> bool:
    return bool(resources.gpu_memory_mib or resources.gpu_cores)


def _job_state(queued: QueuedJob) -> State:
    if queued.state in _KILLED:
        problem = f"Slurm ended job {queued.id}: {queued.state}"
        return State(alive=False, problem=problem, interrupted=queued.state in _INTERRUPTED)
    if queued.state == "FAILED" and queued.signal:
        return State(alive=False, problem=f"job {queued.id} was killed by signal {queued.signal}")
    return State(alive=queued.state not in ("COMPLETED", "FAILED"))


def _batch_script(jobs: Sequence[Job]) -> str:
    resources = jobs[0].resources
    lines = [
        "#!/usr/bin/env bash",
        f"folders=({' '.join(quote(str(job.folder)) for job in jobs)})",
        "folder=${folders[${SLURM_ARRAY_TASK_ID:-0}]}",
        f"for _ in {{1..60}}; do [[ -s $folder/{WRAPPER} ]] && break; sleep 1; done  # NFS may show it late.",
        f"export {SLURM_TIME_LEFT}=",
    ]
    if resources.checkpoint:
        lines.append(_FIND_TIME_LEFT)
    if resources.uses_gpu and not _is_under_aliquot_run(resources):
        lines.append(f"export {SAMPLER_PYTHON}={quote(sys.executable)}")
    lines.append(f'exec bash "$folder"/{WRAPPER} >> "$folder"/{LOG} 2>&1\n')
    return "\n".join(lines)


def _is_under_aliquot_run(resources: Resources) -> bool:
    """Slurm doesn't enforce shards, and doesn't tell a job which Ascend chips are its own."""
    return bool(resources.npus or (resources.shards and _asks_for_slice(resources)))


class Slurm(Remote):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self.inherited = {name: value for name, value in self.inherited.items() if not _NOT_PASSED_ON.fullmatch(name)}
        self._commands = SlurmCommands(self.inherited)
        self._ids: dict[str, str] = {}  # by ticket
        self._refusals_with_empty_queue = 0
        self._array_size = cache(self._find_array_size)
        self._queue_for_adopting = cache(self._commands.squeue)

    def grant(self, name: str, resources: Resources) -> Resources:
        """Turn a slice of a GPU into shards where the site has them, and otherwise into whole GPUs."""
        if has_option(resources, "time"):  # It overrides ours.
            resources = replace(resources, time_s=None)
        if resources.npu_memory_mib or resources.npu_cores:
            self.say(f"{name} gets whole Ascend chips, since Slurm gives out nothing smaller.")
            resources = replace(resources, npu_memory_mib=None, npu_cores=None)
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

    def container(self, resources: Resources, inputs: Iterable[Path] = ()) -> Sequence[str]:
        words = []
        if _is_under_aliquot_run(resources):
            words += [quote(sys.executable), "-P", "-m", "aliquot", "run", *resources.slice_flags()]
            words += [f'--name="{TASK_PREFIX}${{SLURM_JOB_NAME%.*}}"', f'--record="$folder"/{GPU_USE}', "--"]
        if resources.image:
            words += apptainer_words(resources.image, resources, inputs)
        return words

    def _find_array_size(self, clusters: str) -> int:
        limits = [self.site.array_size]
        with suppress(AliquotError):
            limits += self._commands.array_limits(clusters)
        return max(1, min(limits))

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        alike: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            resources = job.resources
            options = sbatch_options(resources, self.inherited)
            script_facts = (resources.checkpoint, resources.uses_gpu, _is_under_aliquot_run(resources))
            alike[job.name, options, script_facts].append(job)
        batches = []
        for same in alike.values():
            size = self._array_size(clusters_for(same[0].resources, self.inherited))
            for start in range(0, len(same), size):
                batches.append(same[start : start + size])
        return batches

    def send(self, jobs: list[Job]) -> None:
        resources = jobs[0].resources
        clusters = clusters_for(resources, self.inherited)
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", jobs[0].name)[:40]
        name = f"{stem}.{os.urandom(5).hex()}"
        is_array = len(jobs) > 1
        suffixes = [f"_{index}" for index in range(len(jobs))] if is_array else [""]
        for job, suffix in zip(jobs, suffixes, strict=True):
            if clusters:
                (job.folder / _CLUSTERS).write_text(clusters)
            (job.folder / _TICKET).write_text(name + suffix)
        options = [f"--job-name={name}", "--output=/dev/null"]
        if is_array:
            options.append(f"--array=0-{len(jobs) - 1}")
        options += sbatch_options(resources, self.inherited)
        try:
            number, cluster = self._commands.sbatch(options, _batch_script(jobs))
        except SubmitLimitError as error:
            if is_array:
                raise BatchTooLargeError from None
            self._refuse_if_for_good(error, clusters)
            raise
        self._refusals_with_empty_queue = 0
        if not cluster and is_one_cluster(clusters):
            cluster = clusters
        for job, suffix in zip(jobs, suffixes, strict=True):
            job.id = full_id(number + suffix, cluster)

    def _refuse_if_for_good(self, error: SubmitLimitError, clusters: str) -> None:
        """Raise AliquotError if a limit on the user's own jobs is reached with none of them queued."""
        if error.is_shared:
            return
        if any(_job_state(queued).alive for queued in self._commands.squeue(clusters)):
            self._refusals_with_empty_queue = 0
            return
        self._refusals_with_empty_queue += 1
        if self._refusals_with_empty_queue >= _TRIES_WITH_EMPTY_QUEUE:
            raise AliquotError(
                f"Slurm refuses even one job while you have none: {error.reason}. "
                "Choose another account or QOS, or ask your site to raise the limit."
            )
        self.ask_again_soon()

    def _clusters_of(self, job: Job) -> str:
        """Return the clusters that a job may be on, or "" for this one."""
        if job.id:
            return cluster_of(job.id)
        return read_text(job.folder, _CLUSTERS)

    def states(self) -> dict[str, State]:
        ours = {job.id: job for job in self.jobs}
        states = {}
        for clusters in sorted(set(map(self._clusters_of, self.jobs))):
            for queued in self._commands.squeue(clusters):
                self._ids[queued.name] = queued.id
                states[queued.id] = _job_state(queued)
                if queued.id in ours and queued.state == "PENDING" and _STUCK.search(queued.reason):
                    self.say(f"{ours[queued.id].name} is waiting in Slurm's queue: {queued.reason}.")
        return states

    def find(self, job: Job) -> str | None:
        return self._ids.get(read_text(job.folder, _TICKET))

    def adopt(self, job: Job) -> bool:
        if exit_status(job.folder) is not None:
            return False
        queued = self._find_left_over(job)
        if queued is None or not _job_state(queued).alive:
            return False
        job.id = queued.id
        self.add(job)
        return True

    def _find_left_over(self, job: Job) -> QueuedJob | None:
        """Look for an earlier driver's job. The first release noted no cluster, so a bare number may be another's."""
        if job.id and cluster_of(job.id):
            queue = self._queue_for_adopting(cluster_of(job.id))
            return next((queued for queued in queue if queued.id == job.id), None)
        ticket = read_text(job.folder, _TICKET)
        noted = read_text(job.folder, _CLUSTERS) or clusters_for(job.resources, {})
        places = [noted] if noted else ["", clusters_for(job.resources, self.inherited)]
        for clusters in dict.fromkeys(places):
            for queued in self._queue_for_adopting(clusters):
                if queued.name == ticket:
                    return queued
        if job.id and has_option(job.resources, "job-name") and is_one_cluster(noted):  # It lacks the ticket's name.
            queue = self._queue_for_adopting(noted)
            return next((queued for queued in queue if queued.id == full_id(job.id, noted)), None)
        return None

    def kill(self, ids: list[str]) -> None:
        self._commands.scancel(ids)

    def kill_batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        by_cluster: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            by_cluster[self._clusters_of(job)].append(job)
        return list(by_cluster.values())

    def cancel_commands(self, jobs: Sequence[Job]) -> list[str]:
        ids = []
        for job in jobs:
            # With a bare number from the first release, the command could end a job on the wrong cluster.
            if job.id and (cluster_of(job.id) or not clusters_for(job.resources, self.inherited)):
                ids.append(job.id)
        return [join(command) for command in scancel_commands(ids)]
