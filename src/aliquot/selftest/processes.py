"""The selftest's child processes, none of which outlives it."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from aliquot.drivers.errors import DriverError
from aliquot.selftest.nvidia.messages import Reply, Request
from aliquot.support.errors import AliquotError

ALIQUOT = (sys.executable, "-m", "aliquot")
PATIENCE_S = 60  # A cold driver takes many seconds to make a context, and so does importing a framework.

_PR_SET_PDEATHSIG = 1
_EXIT_S = 10
_LOG_TAIL_BYTES = 400
_prctl = ctypes.CDLL(None).prctl


class ChildError(AliquotError):
    """A child process ended, or gave no answer in time."""


def _end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    # Under nohup or in a script's background, these would stay ignored.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Child:
    def __init__(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, so that Ctrl-C reaches only the selftest, which then ends its children in order.
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,
            preexec_fn=_end_with_parent,
        )

    def ended(self) -> ChildError:
        """Return the error to raise once it has stopped answering, with the last line of its stderr."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_S)
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
        lines = tail.decode(errors="backslashreplace").strip().splitlines()
        last_words = f": {lines[-1]}" if lines else ""
        return ChildError(f"{self.name} ended with status {self.process.returncode}{last_words}")

    def stop(self) -> None:
        """End the child. If it is `aliquot run`, it passes the signal on, and waits for its job."""
        self.process.terminate()
        try:
            self.process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        for file in (self.process.stdin, self.process.stdout, self._log):
            if file is not None:
                file.close()


class Worker(Child):
    """A process of `selftest.nvidia.worker`. `while_waiting` is called about once a second, and may raise."""

    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], while_waiting: Callable[[], None]
    ) -> None:
        super().__init__(name, command, environment)
        assert self.process.stdin
        assert self.process.stdout
        self._requests = self.process.stdin
        self._replies = self.process.stdout
        self._while_waiting = while_waiting
        self._unanswered: str | None = None
        self.pid = 0  # of the CUDA process, which need not be the child itself
        self.listed_pid: int | None = None  # NVML's id for it, once it has a context. A container may be shown none.
        self.job_id: str | None = None

    def identify(self) -> None:
        self.pid, self.job_id = self.ask("identify", shape=tuple[int, str | None])

    def ask(self, function: str, *arguments: object, shape: Any = None) -> Any:
        self.send(function, *arguments)
        return self.receive(shape)

    def send(self, function: str, *arguments: object) -> None:
        if self._unanswered and self.process.poll() is None:
            raise ChildError(f"{self.name} has still not answered {self._unanswered}")
        try:
            self._requests.write(msgspec.json.encode(Request(function, list(arguments))) + b"\n")
        except BrokenPipeError:
            raise self.ended() from None
        self._unanswered = function

    def receive(self, shape: Any, timeout_s: float = PATIENCE_S) -> Any:
        deadline = time.monotonic() + timeout_s
        line = b""
        while not line.endswith(b"\n"):
            readable, _, _ = select.select([self._replies], [], [], 1)
            if readable:
                part = self._replies.read(2**16)
                if not part:
                    raise self.ended()
                line += part
            elif time.monotonic() > deadline:
                raise ChildError(f"{self.name} did not answer {self._unanswered} in {timeout_s:.0f} s")
            else:
                self._while_waiting()
        self._unanswered = None
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error is not None:
            raise DriverError(reply.error, unsupported=reply.unsupported)
        return msgspec.convert(reply.result, shape)
