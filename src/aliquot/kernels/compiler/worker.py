"""The compiler's process: a JSON request on each line of stdin, and a JSON reply on each line of stdout."""

import base64
import json
import os
import select
import sys
from importlib import import_module
from typing import Any

_STDERR = 2
_IDLE_S = 30  # numba holds a few hundred MiB, which a long job shouldn't pay for.


def main() -> None:
    # Whatever the compilers print goes to stderr, so that stdout has only replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(_STDERR, sys.stdout.fileno())
    while line := _next_line():
        print(json.dumps(_compile(json.loads(line))), file=replies, flush=True)


def _next_line() -> str:
    """Return "" if stdin has been closed, or has been idle for long."""
    readable, _, _ = select.select([sys.stdin], [], [], _IDLE_S)
    return sys.stdin.readline() if readable else ""


def _compile(request: dict[str, Any]) -> dict[str, Any]:
    try:
        backend = import_module(f"aliquot.kernels.compiler.numba_{request.pop('backend')}")
        reply: dict[str, Any] = backend.build(**request)
        reply["image"] = base64.b64encode(reply["image"]).decode()
    except ImportError as error:
        return {"missing": str(error)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return reply


if __name__ == "__main__":
    main()
    os._exit(0)  # Tearing LLVM down takes a while.
