"""A machine to run jobs on: simulated, or under `make test-gpu` the real one."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

from aliquot.drivers import procfs
from aliquot.host.processes import ProcessTree
from aliquot.sim import Machine
from tests.helpers import ROOT, eventually

ON_HARDWARE = bool(os.environ.get("ALIQUOT_TEST_GPU"))
ALIQUOT = [sys.executable, "-m", "aliquot"]

_ESCAPE = """
import ctypes, os, sys
os.environ.pop("LD_PRELOAD", None)
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
arguments = (ctypes.c_char_p * len(sys.argv))(*map(str.encode, sys.argv[1:]))
ctypes.CDLL("libc.so.6").execv(arguments[0], arguments)
"""
# Starts the command that follows on GPU 0 with no limiter. It goes past our hooks, as a static program would.
ESCAPED = [sys.executable, "-c", _ESCAPE]


def python(script):
    """A command that runs the script with tests.cuda's names."""
    return [sys.executable, "-c", "from tests.cuda import *\n" + textwrap.dedent(script)]


class Job(subprocess.Popen):
    def hear(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return json.loads(line)

    def resume(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def finish(self, status=0):
        """Returns stdout and stderr."""
        output = self.communicate(timeout=120)
        assert self.returncode == status, output
        return output


class Lab:
    python = staticmethod(python)
    is_ascend = False  # tests.limiter.vendors sets these

    def __init__(self, folder, devices):
        base = {name: value for name, value in os.environ.items() if ON_HARDWARE or name != "CUDA_VISIBLE_DEVICES"}
        if ON_HARDWARE:
            self.env = base | {"ALIQUOT_STATE_DIR": str(folder)}
        else:
            self.machine = Machine.create(folder, devices)
            self.env = self.machine.environment(base)
        self._started = []
        # These name this lab's own folder, so no other process has them.
        names = ["ALIQUOT_STATE_DIR"] if ON_HARDWARE else ["ALIQUOT_STATE_DIR", "ALIQUOT_SIM_DIR"]
        self._marks = {os.fsencode(f"{name}={self.env[name]}") for name in names}

    def spawn(self, command, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": ROOT, "text": True, "start_new_session": True, **pipes, **options}
        self._started.append(Job([str(part) for part in command], env=self.env | (env or {}), **options))
        return self._started[-1]

    def start(self, sizes, *command, **options):
        return self.spawn([*ALIQUOT, "run", *sizes.split(), "--", *command], **options)

    def run(self, sizes, script, **options):
        """What the script tells."""
        return json.loads(self.start(sizes, *self.python(script), **options).finish()[0])

    def hold(self, sizes, **options):
        """A job that has started, and lasts until it is finished."""
        job = self.start(sizes, "sh", "-c", 'echo "\\"$CUDA_VISIBLE_DEVICES\\""; cat', **options)
        job.devices = job.hear()
        return job

    def queue(self, sizes, **options):
        job = self.start(sizes, "sh", "-c", "echo 0; cat", **options)
        assert "is waiting" in job.stderr.readline()
        return job

    def aliquot(self, *arguments, status=0, **options):
        return self.spawn([*ALIQUOT, *arguments], **options).finish(status)

    def jobs(self):
        return json.loads(self.aliquot("jobs", "--json")[0])["jobs"]

    def wait_until_idle(self):
        eventually(lambda: not self.jobs())

    def processes(self):
        """All that were started on this machine, including those that have left their parents, as dispatchers do."""
        marked = [pid for pid in procfs.pids() if self._marks.intersection(procfs.read(pid, "environ").split(b"\0"))]
        return ProcessTree().with_descendants(marked)

    def kill_everything(self):
        """All are stopped first, so that none can react to another's end."""
        while pids := self.processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
            time.sleep(0.01)

    def close(self):
        for job in self._started:
            if job.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
        self.kill_everything()
        for job in self._started:
            job.__exit__(None, None, None)
