"""Has code compiled in another process.

So a program whose kernels are cached never loads numba, and numba's settings are ours whatever the program's are.
"""

import atexit
import base64
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.kernels.compiler.program import Program
from aliquot.kernels.errors import KernelError
from aliquot.support.errors import install_advice

_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_LOOP_VECTORIZE": "0", "NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING": "1"}


class Binary(NamedTuple):
    target: str
    entry: str
    image: bytes  # an object file, a cubin or PTX
    ptx: str = ""  # not kept in caches


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            for _ in range(2):  # It leaves when idle, and may have just done so.
                if self._process is None:
                    self._process = _start()
                process = self._process
                assert process.stdout
                line = ""
                try:
                    with suppress(BrokenPipeError):
                        print(json.dumps(request), file=process.stdin, flush=True)
                    line = process.stdout.readline()
                finally:
                    if not line:
                        self.stop()
                if line:
                    return dict(json.loads(line))
            return {"error": f"its process ended with status {process.returncode}. Is there enough memory?"}

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _start() -> "subprocess.Popen[str]":
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment.update(_SETTINGS)
    script = (
        "import sys; sys.path.append(sys.argv[1]); import runpy; runpy.run_module(sys.argv[2], run_name='__main__')"
    )
    import_folder = str(Path(__file__).parents[3])  # in case this Aliquot is not installed
    command = [sys.executable, "-P", "-W", "ignore", "-c", script, import_folder, f"{__package__}.worker"]
    # In a group of its own, since Ctrl-C is for the program to handle.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, process_group=0
    )


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=lambda: _Worker.__init__(_worker))


def compile_for(program: Program, **target: object) -> Binary:
    reply = _worker.ask(program.request() | target)
    if "missing" in reply:
        extra = "kernels" if program.backend == "cpu" else "cuda"
        raise KernelError(f"{program.name} can't be compiled: {reply['missing']}. {install_advice(extra)}")
    if "error" in reply:
        raise KernelError(f"{program.name} could not be compiled: {reply['error'][:2000]}")
    return Binary(reply["target"], reply["entry"], base64.b64decode(reply["image"]), reply.get("ptx", ""))
