"""Runs jobs on this machine, as many at once as its CPUs and memory allow. Devices come from the machine's ledger."""

import fcntl
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from msgspec.structs import replace

from aliquot.drivers.cpu_limits import usable_cpus
from aliquot.flow.executors.base import Ended, Executor, Job, Say, stopped_early
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import GPU_USE, LOG, WRAPPER, exit_status
from aliquot.flow.workdir.trace import read_trace, running_for_s
from aliquot.model.use import TASK_PREFIX
from aliquot.support.errors import AliquotError
from aliquot.support.text import printable

_DYING_S = 5  # how long SIGKILL may take
_QUIET_S = 2  # A cancel that takes longer says what it waits for.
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
        self._time_limits: dict[Job, float] = {}  # when each one's time is up, on the monotonic clock
        self._overdue: set[Job] = set()
        self._kill_times: dict[Job, float] = {}  # of those that have been told to stop
        self._refused: list[Ended] = []
        # `poll` sleeps on this pipe, and a child that ends writes to it.
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, self._wake)

    def _wake(self, *_: object) -> None:
        with suppress(OSError):
            os.write(self._wake_writer, b".")

    @cached_property
    def _device_nouns(self) -> set[str]:
        """Which of "GPU" and "NPU" this machine has for its jobs."""
        from aliquot.host.machine import Machine

        nouns = set()
        with suppress(AliquotError):
            machine = Machine()
            for noun in ("GPU", "NPU"):
                with suppress(AliquotError):  # A variable may hide them all.
                    if machine.allowed(noun, self.inherited):
                        nouns.add(noun)
        return nouns

    def _lacks_device(self, resources: Resources) -> bool:
        noun = "NPU" if resources.npus else "GPU"
        return resources.uses_device and noun not in self._device_nouns

    def grant(self, name: str, resources: Resources) -> Resources:
        if not self._bash:
            raise AliquotError("tasks need bash, and it is not on the PATH.")
        if resources.cpus > self._cpus:
            self.say(f"{name} asks for {resources.cpus} CPUs, and gets the {self._cpus} that there are.")
            resources = replace(resources, cpus=self._cpus)
        if not self._lacks_device(resources):
            return resources
        noun = "Ascend chip" if resources.npus else "GPU"
        self.say(f"there is no {noun} here, so {name} runs on the CPU.")
        return resources.without_devices()

    def devices(self, resources: Resources) -> str:
        if self._lacks_device(resources):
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
            if job.resources.uses_device:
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
        with open(f"{job.folder}/{LOG}", "ab", buffering=0) as log:
            with suppress(OSError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            actions: list[tuple[object, ...]] = [
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),  # stdin
                (os.POSIX_SPAWN_DUP2, log.fileno(), 1),  # stdout
                (os.POSIX_SPAWN_DUP2, log.fileno(), 2),  # stderr
            ]
            defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and the job would too.
            environment = self._environment | _encoded(job.variables)
            spawn = partial(os.posix_spawn, command[0], command, environment, file_actions=actions, setsigdef=defaults)
            try:
                return spawn(setsid=True)
            except NotImplementedError:
                # Conda's Python is built for a glibc without it. A group keeps Ctrl-C away too.
                return spawn(setpgroup=0)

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
        """Signal the job. Return False if it is gone, or on another machine."""
        # The wrapper passes SIGTERM on, so a task would get it twice if the whole group did.
        send = os.kill if number == signal.SIGTERM else os.killpg
        pid, _, host = (job.id or "").partition("@")
        with suppress(ProcessLookupError, PermissionError):
            if host == self._host:
                send(int(pid), number)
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
        for job, kill_time in self._kill_times.items():
            if time.monotonic() > kill_time:
                self._signal(job, signal.SIGKILL)
        return ended

    def _enforce_time_limit(self, job: Job) -> None:
        if not job.resources.time_s or job.resources.checkpoint:  # With a checkpoint, its wrapper keeps the time.
            return
        if job not in self._time_limits:
            running_s = running_for_s(read_trace(job.folder))
            if running_s is None:  # It may first have to wait for a GPU.
                return
            self._time_limits[job] = time.monotonic() + job.resources.time_s - running_s
        if time.monotonic() > self._time_limits[job]:
            self._overdue.add(job)
            self._stop(job)

    def _stop(self, job: Job) -> None:
        """Tell a job to stop, unless it has been told. `poll` kills it if it takes too long."""
        if job not in self._kill_times:
            self._signal(job, signal.SIGTERM)
            self._kill_times[job] = time.monotonic() + job.resources.kill_wait_s

    def _collect(self) -> list[Ended]:
        """Return the jobs that have ended, and drop them."""
        ended, self._refused = self._refused, []
        for job in self.jobs.keys() - {refused.job for refused in ended}:
            if job in self._children:
                pid, wait_status = os.waitpid(self._children[job], os.WNOHANG)
                if pid:
                    del self._children[job]
                    ended.append(self._ending(job, os.waitstatus_to_exitcode(wait_status)))
            elif not self._is_alive(job):
                ended.append(self._ending(job, status=None))
        for each in ended:
            del self.jobs[each.job]
            self._time_limits.pop(each.job, None)
            self._kill_times.pop(each.job, None)
            self._overdue.discard(each.job)
        return ended

    def _ending(self, job: Job, status: int | None) -> Ended:
        """Return how a job has ended. An adopted job has no `status`."""
        if status:
            self._signal(job, signal.SIGKILL)  # whatever it left running
        if job in self._overdue:
            return Ended(job, f"it passed its time limit of {job.resources.time_s} s", interrupted=True)
        return stopped_early(job) or Ended(job, self._problem(job, status))

    def _problem(self, job: Job, status: int | None) -> str:
        if status == 0 or exit_status(job.folder) is not None:
            return ""
        if status and status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        if shutil.disk_usage(job.folder.parent).free < _FULL_DISK_BYTES:
            return "it ended without writing its exit status. The disk is full"
        return "it ended without writing its exit status"

    def cancel(self) -> None:
        for job in self.jobs:
            self._stop(job)
        began = time.monotonic()
        while self._refused or any(self._is_worth_waiting_for(job) for job in self.jobs):
            self.poll(0.05)
            if self.jobs and time.monotonic() > began + _QUIET_S:
                longest_s = max(job.resources.kill_wait_s for job in self.jobs)
                self.say(f"the tasks have been told to stop, and have up to {longest_s} s to do so.")
        if self.jobs:
            raise AliquotError(f"{self.describe_left(list(self.jobs))} on their machine.")

    def _is_worth_waiting_for(self, job: Job) -> bool:
        is_here = (job.id or "").endswith(f"@{self._host}")
        return is_here and time.monotonic() < self._kill_times[job] + _DYING_S
