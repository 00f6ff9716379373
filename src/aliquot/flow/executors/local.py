"""Runs jobs on this machine, as many at once as its CPUs and memory allow. GPU tasks queue in the machine's ledger."""

import fcntl
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from aliquot.drivers.cpu_limits import usable_cpus
from aliquot.flow.executors.base import Ended, Executor, Job, Say
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import GPU_USE, LOG, WRAPPER, exit_status, read_trace
from aliquot.model.use import TASK_PREFIX
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_GRACE_S = 5


class Local(Executor):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self._host = os.uname().nodename
        self._cpus = site.max_cpus or usable_cpus()
        self._memory_mib = site.max_memory_mib or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        self._bash, self._environment = shutil.which("bash"), dict(os.environb)
        self._children: dict[Job, int] = {}
        self._overdue: dict[Job, float] = {}  # when each was told to stop
        self._refused: list[Ended] = []
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, self._wake)

    def _wake(self, *_: object) -> None:
        with suppress(OSError):
            os.write(self._waker, b".")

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

    def has_room(self, resources: Resources) -> bool:
        wanted = [resources, *(job.resources for job in self.jobs)]
        fits = sum(r.cpus for r in wanted) <= self._cpus and sum(r.memory_mib or 0 for r in wanted) <= self._memory_mib
        return not self.jobs or (fits and super().has_room(resources))

    def submit(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            command = [str(self._bash), f"{job.folder}/{WRAPPER}"]
            if job.resources.uses_gpu:
                flags = [
                    *job.resources.slice_flags(),
                    f"--name={TASK_PREFIX}{printable(job.name)}",
                    f"--record={job.folder}/{GPU_USE}",
                ]
                command[:0] = [sys.executable, "-P", "-m", "aliquot", "run", *flags, "--"]
            try:
                self._children[job] = pid = self._spawn(job, command)
                job.id = f"{pid}@{self._host}"
            except OSError as error:
                self._refused.append(Ended(job, f"it could not be started: {error.strerror}"))

    def _spawn(self, job: Job, command: list[str]) -> int:
        """Its processes hold a lock on the log, by which a later driver can tell that they live."""
        with open(job.folder / LOG, "ab") as log:
            with suppress(OSError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
            actions += [(os.POSIX_SPAWN_DUP2, log.fileno(), number) for number in (1, 2)]
            defaults = (signal.SIGPIPE, signal.SIGXFSZ)
            return os.posix_spawn(
                command[0], command, self._environment, file_actions=actions, setsid=True, setsigdef=defaults
            )

    def adopt(self, job: Job) -> bool:
        if not job.id and (trace := read_trace(job.folder)).pid and trace.host == self._host:
            with suppress(ProcessLookupError):
                job.id = f"{os.getpgid(trace.pid)}@{self._host}"
        if alive := self._is_alive(job):
            self.add(job)
        return alive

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
        pid, _, host = (job.id or "").partition("@")
        with suppress(ProcessLookupError, PermissionError):
            if host == self._host:
                os.killpg(int(pid), number)
                return True
        return False

    def poll(self, wait_s: float) -> list[Ended]:
        if not (ended := self._collect()):
            if select.select([self._woken], [], [], wait_s)[0]:
                os.read(self._woken, 4096)
            ended = self._collect()
        for job in self.jobs:
            if (
                job.resources.time_s
                and (began := read_trace(job.folder).began)
                and time.time() > began + job.resources.time_s
            ):
                if job not in self._overdue or time.monotonic() > self._overdue[job] + _GRACE_S:
                    self._signal(job, signal.SIGKILL if job in self._overdue else signal.SIGTERM)
                self._overdue.setdefault(job, time.monotonic())
        return ended

    def _collect(self) -> list[Ended]:
        ended, self._refused = self._refused, []
        for job in self.jobs.keys() - {each.job for each in ended}:
            if job not in self._children:
                status = None
                if self._is_alive(job):
                    continue
            elif (waited := os.waitpid(self._children[job], os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(waited[1])
                del self._children[job]
            else:
                continue
            ended.append(Ended(job, self._problem(job, status)))
        for job, _ in ended:
            del self.jobs[job]
        return ended

    def _problem(self, job: Job, status: int | None) -> str:
        if status:
            self._signal(job, signal.SIGKILL)  # whatever it left running
        if self._overdue.pop(job, None):
            return f"it passed its time limit of {job.resources.time_s} s"
        if status == 0 or exit_status(job.folder) is not None:
            return ""
        if status and status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        if shutil.disk_usage(job.folder.parent).free < 2**16:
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
