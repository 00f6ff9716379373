"""Runs jobs on this machine, as many at once as its CPUs and memory allow. GPU tasks queue in the machine's ledger."""

import fcntl
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from aliquot.drivers.cpu_limits import usable_cpus
from aliquot.flow.executors.base import Ended, Executor, Job, Say
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import GPU_USE, LOG, WRAPPER, exit_status
from aliquot.flow.workdir.trace import read_trace
from aliquot.model.use import TASK_PREFIX
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_GRACE_S = 5  # between SIGTERM and SIGKILL
_FULL_DISK_BYTES = 2**16  # With less free than this, a full disk is the likely cause of a failure.


def _physical_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


class Local(Executor):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self._host = os.uname().nodename
        self._cpus = site.max_cpus or usable_cpus()
        self._memory_mib = site.max_memory_mib or _physical_memory_mib()
        self._bash = shutil.which("bash")
        self._environment = _encoded(self.inherited)
        self._children: dict[Job, int] = {}  # the pids of the jobs that this driver started
        self._overdue: dict[Job, float] = {}  # when each was told to stop
        self._refused: list[Ended] = []
        # `poll` sleeps on this pipe, and a child that ends writes to it.
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, self._wake)

    def _wake(self, *_: object) -> None:
        with suppress(OSError):
            os.write(self._wake_writer, b".")

    @cached_property
    def _has_gpu(self) -> bool:
        from aliquot.host.machine import Machine

        with suppress(AliquotError):
            return bool(Machine().allowed("GPU", os.environ))
        return False

    def grant(self, name: str, resources: Resources) -> Resources:
        if not self._bash:
            raise AliquotError("tasks need bash, and it is not on the PATH.")
        if resources.cpus > self._cpus:
            self.say(f"{name} asks for {resources.cpus} CPUs, and gets the {self._cpus} that there are.")
            resources = replace(resources, cpus=self._cpus)
        if resources.uses_gpu and not self._has_gpu:
            self.say(f"there is no GPU here, so {name} runs on the CPU.")
            resources = replace(resources, gpus=0, shards=0, gpu_memory_mib=None, gpu_cores=None)
        return resources

    def devices(self, resources: Resources) -> str:
        if resources.uses_gpu and not self._has_gpu:
            return ""
        return super().devices(resources)

    def image(self, resources: Resources) -> str | None:
        return None

    def has_room(self, resources: Resources) -> bool:
        if not self.jobs:
            return True  # One that is larger than the machine runs alone.
        wanted = [resources, *(job.resources for job in self.jobs)]
        cpus = sum(each.cpus for each in wanted)
        memory_mib = sum(each.memory_mib or 0 for each in wanted)
        return cpus <= self._cpus and memory_mib <= self._memory_mib and super().has_room(resources)

    def submit(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            command = [str(self._bash), f"{job.folder}/{WRAPPER}"]
            if job.resources.uses_gpu:
                flags = [
                    *job.resources.slice_flags(),
                    f"--name={TASK_PREFIX}{printable(job.name)}",
                    f"--record={job.folder}/{GPU_USE}",
                ]
                command = [sys.executable, "-P", "-m", "aliquot", "run", *flags, "--", *command]
            try:
                pid = self._spawn(job, command)
                self._children[job] = pid
                job.id = f"{pid}@{self._host}"
            except OSError as error:
                self._refused.append(Ended(job, f"it could not be started: {error.strerror}"))

    def _spawn(self, job: Job, command: list[str]) -> int:
        """Start a job, and return its pid. It holds a lock on its log, by which a later driver sees it alive."""
        with open(job.folder / LOG, "ab") as log:
            with suppress(OSError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            actions: list[tuple[object, ...]] = [
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),  # stdin
                (os.POSIX_SPAWN_DUP2, log.fileno(), 1),  # stdout
                (os.POSIX_SPAWN_DUP2, log.fileno(), 2),  # stderr
            ]
            defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and the job would too.
            environment = self._environment | _encoded(job.variables)
            return os.posix_spawn(
                command[0], command, environment, file_actions=actions, setsid=True, setsigdef=defaults
            )

    def adopt(self, job: Job) -> bool:
        if not job.id:
            trace = read_trace(job.folder)
            if trace.pid and trace.host == self._host:
                with suppress(ProcessLookupError):
                    job.id = f"{os.getpgid(trace.pid)}@{self._host}"
        if not self._is_alive(job):
            return False
        self.add(job)
        return True

    def _is_alive(self, job: Job) -> bool:
        if exit_status(job.folder) is not None:
            return False
        try:
            with open(job.folder / LOG, "rb") as log:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # This file system has no locks.
            return self._signal(job, 0)
        return False

    def _signal(self, job: Job, number: int) -> bool:
        """Signal the job's process group. Return False if it is gone, or on another machine."""
        pid, _, host = (job.id or "").partition("@")
        with suppress(ProcessLookupError, PermissionError):
            if host == self._host:
                os.killpg(int(pid), number)
                return True
        return False

    def poll(self, wait_s: float) -> list[Ended]:
        ended = self._collect()
        if not ended:
            readable, _, _ = select.select([self._wake_reader], [], [], wait_s)
            if readable:
                os.read(self._wake_reader, 4096)
            ended = self._collect()
        for job in self.jobs:
            self._enforce_time_limit(job)
        return ended

    def _enforce_time_limit(self, job: Job) -> None:
        if not job.resources.time_s:
            return
        began = read_trace(job.folder).began  # It may first have waited for a GPU.
        if not began or time.time() <= began + job.resources.time_s:
            return
        if job not in self._overdue:
            self._signal(job, signal.SIGTERM)
            self._overdue[job] = time.monotonic()
        elif time.monotonic() > self._overdue[job] + _GRACE_S:
            self._signal(job, signal.SIGKILL)

    def _collect(self) -> list[Ended]:
        """Return the jobs that have ended, and drop them."""
        ended, self._refused = self._refused, []
        for job in self.jobs.keys() - {refused.job for refused in ended}:
            if job in self._children:
                pid, wait_status = os.waitpid(self._children[job], os.WNOHANG)
                if pid:
                    del self._children[job]
                    ended.append(Ended(job, self._problem(job, os.waitstatus_to_exitcode(wait_status))))
            elif not self._is_alive(job):
                ended.append(Ended(job, self._problem(job, status=None)))
        for each in ended:
            del self.jobs[each.job]
        return ended

    def _problem(self, job: Job, status: int | None) -> str:
        """Return what went wrong with a job that has ended, or "". An adopted job has no `status`."""
        if status:
            self._signal(job, signal.SIGKILL)  # whatever it left running
        if self._overdue.pop(job, None):
            return f"it passed its time limit of {job.resources.time_s} s"
        if status == 0 or exit_status(job.folder) is not None:
            return ""
        if status and status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        if shutil.disk_usage(job.folder.parent).free < _FULL_DISK_BYTES:
            return "it ended without writing its exit status. The disk is full"
        return "it ended without writing its exit status"

    def cancel(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for job in self.jobs:
                self._signal(job, number)
            deadline = time.monotonic() + _GRACE_S
            while self.jobs and time.monotonic() < deadline:
                self.poll(0.05)
        if self.jobs:
            ids = ", ".join(job.id or "?" for job in self.jobs)
            raise AliquotError(f"these jobs are still running: {ids}. Run aliquot flow cancel on their machine.")
