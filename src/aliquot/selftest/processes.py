"""The selftest's child processes, none of which outlives it."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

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
