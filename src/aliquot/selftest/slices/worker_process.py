"""The selftest's end of the pipes to a worker."""

import select
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from aliquot.drivers.errors import DriverError
from aliquot.selftest.processes import PATIENCE_S, Child, ChildError
from aliquot.selftest.slices.messages import Reply, Request


class Worker(Child):
    """A process of a vendor's worker module. `while_waiting` is called about once a second, and may raise."""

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
        self.pid = 0  # of the program, which need not be the child itself
        self.listed_pid: int | None = None  # the driver's id for it. A container may be shown none.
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
