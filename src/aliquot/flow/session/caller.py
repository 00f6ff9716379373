"""The session's side of a call: it starts a driver, shows what that prints, and returns its result.

The driver imports the user's files anew, takes signals and may need another Python, so it can't share this process.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from aliquot.flow.session import pickles
from aliquot.flow.session.messages import ORDER, REPLY, SNAPSHOT_FILE, Order, Reply
from aliquot.flow.session.origin import Origin, constants_by_file
from aliquot.flow.session.snapshot import Snapshot
from aliquot.flow.tasks import LaunchOptions, TaskError, Workflow
from aliquot.support.errors import AliquotError, InputError

_ERRORS = {"mistake": InputError, "failure": TaskError}
_OWN_SIGNAL_S = 0.5  # A terminal's Ctrl-C reaches the driver too, and it gets this long to act on that one.


def launch(workflow: Workflow, options: LaunchOptions, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    origin = Origin(workflow)
    try:
        data, classes = pickles.dumps((tuple(arguments), named), origin.home)
    except Exception as error:  # A class may refuse in any way.
        raise InputError(f"an argument can't be sent to another process: {error}. Pass plain data or a Path.") from None
    search_path = [os.path.abspath(entry) for entry in sys.path]
    order = Order(origin.file, origin.name, options, data, search_path, constants_by_file())

    # An imported module is run from its file, and so is a script that was edited after it began.
    if origin.has_file and (not origin.is_script or origin.was_edited()):
        return _result(_ask_driver(order), origin)
    snapshot = origin.snapshot(classes)
    order.constants.pop(os.path.realpath(origin.file), None)
    # A script's file is better than its snapshot, since it has the same results as with `aliquot flow run`.
    if origin.is_script and origin.can_be_imported(snapshot):
        reply = _ask_driver(order._replace(expected=snapshot.values))
        if reply.kind != "differs":
            return _result(reply, origin)
    reply = _ask_driver(order._replace(snapshot=snapshot.text))
    return _result(reply._replace(message=_with_session_places(reply.message, snapshot)), origin)


def _with_session_places(message: str, snapshot: Snapshot) -> str:
    pattern = rf"\S*{re.escape(SNAPSHOT_FILE)}:(\d+)"
    return re.sub(pattern, lambda match: snapshot.place_of(int(match[1])) or match[0], message)


def _result(reply: Reply, origin: Origin) -> Any:
    if reply.kind != "result":
        raise _ERRORS.get(reply.kind, AliquotError)(reply.message)
    added = [folder for folder in reply.search_path if folder not in sys.path]
    sys.path += added
    try:
        return pickles.loads(reply.value, origin.home)
    except Exception as error:
        raise AliquotError(
            f"the run succeeded, but its result can't be read here: {error}. Install or reload what defines it, "
            "and call the workflow again."
        ) from None
    finally:
        for folder in added:
            sys.path.remove(folder)


def _ask_driver(order: Order) -> Reply:
    with tempfile.TemporaryDirectory(prefix="aliquot-") as folder:
        Path(folder, ORDER).write_bytes(pickle.dumps(order))
        status = _run_driver(folder, None if order.options.quiet else _display())
        try:
            reply: Reply = pickle.loads(Path(folder, REPLY).read_bytes())
        except FileNotFoundError:
            ending = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise AliquotError(f"the workflow's driver ended with {ending}. Call it again to resume.") from None
    return reply


def _display() -> TextIO:
    """A script's stdout is its own. A notebook would show stderr as an error."""
    return sys.stdout if "ipykernel" in sys.modules else sys.stderr


def _run_driver(folder: str, display: TextIO | None) -> int:
    """Return the driver's exit status. It watches its stdin, and ends if this process does."""
    driver = subprocess.Popen(
        [sys.executable, "-P", "-m", "aliquot.flow.session.child", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    )
    with driver:
        try:
            _show_output(driver, display)
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                driver.wait(_OWN_SIGNAL_S)
            driver.send_signal(signal.SIGINT)
            _show_output(driver, display)
            raise
    return driver.returncode


def _show_output(driver: "subprocess.Popen[str]", display: TextIO | None) -> None:
    for line in driver.stdout or ():
        if display:
            print(line, end="", file=display, flush=True)
    driver.wait()
