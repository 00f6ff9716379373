"""A worker's end of the pipes: it answers one request on each line of stdin, until that ends."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from aliquot.drivers.errors import DriverError
from aliquot.selftest.slices.messages import Reply, Request

Function = Callable[..., object]


def identify(device: object) -> tuple[int, str | None]:
    """The process's id, and its job's."""
    return os.getpid(), os.environ.get("ALIQUOT_JOB_ID")


def serve(functions: Iterable[Function], open_device: Callable[[], object]) -> None:
    """Each function gets the device, which is opened for the first request, and then the request's arguments."""
    by_name = {function.__name__: function for function in (identify, *functions)}
    device = cache(open_device)
    # If memory runs out in an agent's pod, the kernel should pick this process and not the agent.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Libraries print, so the replies take stdout for themselves.
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        for line in sys.stdin.buffer:
            reply = _answer(msgspec.json.decode(line, type=Request), by_name, device)
            replies.write(msgspec.json.encode(reply) + b"\n")
            replies.flush()


def _answer(request: Request, by_name: Mapping[str, Function], device: Callable[[], object]) -> Reply:
    try:
        return Reply(by_name[request.function](device(), *request.arguments))
    except DriverError as error:
        return Reply(error=str(error), unsupported=error.unsupported)
    except Exception as error:  # A framework may raise anything, and that is a finding too.
        return Reply(error=f"{type(error).__name__}: {str(error)[:300]}")
