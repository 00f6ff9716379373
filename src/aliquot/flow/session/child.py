"""The driver's side of a call from Python: `python -m aliquot.flow.session.child FOLDER`."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot.flow.cache.sources import Module
from aliquot.flow.engine.driver import Finished, Request, run_loaded
from aliquot.flow.engine.loading import Loaded, load_workflow
from aliquot.flow.engine.startup import enter_environment
from aliquot.flow.output.console import Console
from aliquot.flow.session import pickles
from aliquot.flow.session.messages import ORDER, REPLY, SNAPSHOT_FILE, Order, Reply
from aliquot.flow.session.origin import constants_of
from aliquot.flow.session.snapshot import expression_for
from aliquot.flow.settings.parameters import bind_arguments
from aliquot.flow.settings.profiles import load_profile
from aliquot.flow.workdir.folder import STDERR, log_tail
from aliquot.flow.workdir.runs import Run
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import AliquotError, InputError

_ADDED_FOLDERS = "added"  # a file with what the session added to its sys.path
_MOST_FAILURES = 3  # in a message


def answer(folder: Path) -> Reply:
    order: Order = pickle.loads((folder / ORDER).read_bytes())
    options = order.options
    added = _added_folders(order, folder / _ADDED_FOLDERS)
    profile = load_profile(options.profile, order.file.parent)
    console = Console()
    environment = enter_environment(order.file.parent, profile, console, [__spec__.name, str(folder)])
    threading.Thread(target=_end_with_session, daemon=True).start()
    sys.path[:0] = [entry for entry in added if entry not in sys.path]
    sys.argv = [str(order.file)]

    loaded = _load(order)
    if loaded is None:
        return Reply("differs")
    _point_out_differences(order, loaded, console)
    try:
        positional, named = pickles.loads(order.arguments, vars(loaded.module))
    except Exception as error:
        raise InputError(f"an argument can't be read by the driver: {error}. Pass plain data or a Path.") from None
    arguments = bind_arguments(loaded.workflow, positional, named)
    request = Request(
        file=order.file,
        workflow=order.workflow,
        words=(),
        profile=profile,
        dry_run=options.dry_run,
        wait=options.wait,
        force=options.force,
        params=options.params,
    )
    return _reply(run_loaded(loaded, request, environment, console, arguments), loaded)


def _added_folders(order: Order, note: Path) -> list[str]:
    """Return what the session added to its sys.path. Only its own Python can tell, so that notes it for the next."""
    if not note.exists():
        added = [entry for entry in order.search_path if entry not in sys.path and "-packages" not in entry]
        # Python puts these there by itself, and `aliquot flow run` would not have them.
        implied = {os.getcwd(), str(order.file.parent)} if order.file.exists() else set()
        note.write_bytes(pickle.dumps([entry for entry in added if entry not in implied]))
    return list(pickle.loads(note.read_bytes()))


def _end_with_session() -> None:
    """Once the session has gone, end as on SIGTERM. Jobs go on, and the next run picks them up."""
    os.read(0, 1)  # stdin, to which nothing is written
    os.kill(os.getpid(), signal.SIGTERM)


def _load(order: Order) -> Loaded | None:
    """Return None if a script's file does not give what the running script has."""
    if order.snapshot is not None:
        stand_in = Module(str(order.file.with_name(SNAPSHOT_FILE)), order.snapshot)
        file = order.file if order.file.suffix == ".py" else Path(stand_in.path)
        return load_workflow(file, order.workflow, stand_in)
    if order.expected is None:
        return load_workflow(order.file, order.workflow)
    try:
        with _silenced():
            loaded = load_workflow(order.file, order.workflow)
        home = vars(loaded.module)
        found = {name: expression_for(home[name], home)[0] for name in order.expected if name in home}
    except InputError:  # It may read its command line, for one.
        return None
    return loaded if found == order.expected else None


@contextmanager
def _silenced() -> Iterator[None]:
    """Drop what a script prints as it is imported. By descriptor, since a logger would keep another sys.stderr."""
    saved = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}
    with open(os.devnull, "wb") as nowhere:
        for stream in saved:
            stream.flush()
            os.dup2(nowhere.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, descriptor in saved.items():
            stream.flush()
            os.dup2(descriptor, stream.fileno())
            os.close(descriptor)


def _point_out_differences(order: Order, loaded: Loaded, console: Console) -> None:
    """Setting `model.RATE = 2` in a session changes nothing here, which must not pass unnoticed."""
    for name, module in list(loaded.sources.modules.items()):
        in_session = order.constants.get(os.path.realpath(module.path), {})
        in_file = constants_of(vars(sys.modules[name])) if name in sys.modules else {}
        for variable, text in in_file.items():
            if in_session.get(variable, text) != text:
                console.say(
                    f"{name}.{variable} has another value in this session. The run uses its file's: {text[:60]}"
                )


def _reply(finished: Finished, loaded: Loaded) -> Reply:
    info = finished.info
    if info.outcome == "failed":
        return Reply("failure", _failures(info.number))
    if info.outcome != "succeeded":
        return Reply("cancelled", f"run {info.number} was {info.outcome}. Call the workflow again to resume.")
    try:
        value, _ = pickles.dumps(finished.value, vars(loaded.module))
    except Exception as error:
        raise InputError(f"the workflow's result can't be sent to another process: {error}.") from None
    return Reply("result", value=value, search_path=tuple(map(str, loaded.layout.folders)))


def _failures(run_number: int) -> str:
    work_dir = WorkDir(Path.cwd())
    last_attempts = {record.number: record for record in Run(work_dir, run_number).tasks()}
    failed = [record for record in last_attempts.values() if record.status == "failed"]
    lines = [f"run {run_number} failed."]
    for record in failed[:_MOST_FAILURES]:
        folder = work_dir.path / record.folder
        lines.append(f"{record.label}: {record.problem.rstrip('.')}. Its folder is {os.path.relpath(folder)}.")
        lines += [f"  {line}" for line in log_tail(folder, STDERR, lines=15)]
    if len(failed) > _MOST_FAILURES:
        lines.append(f"aliquot flow log lists all {len(failed)} that failed.")
    return "\n".join(lines)


def main() -> None:
    folder = Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The session may ignore it.
    try:
        reply = answer(folder)
    except InputError as error:
        reply = Reply("mistake", str(error))
    except AliquotError as error:
        reply = Reply("error", str(error))
    except KeyboardInterrupt:
        reply = Reply("cancelled", "the run was cancelled before it began.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if folder.exists():  # The session may have gone.
        write_atomically(folder / REPLY, pickle.dumps(reply))


if __name__ == "__main__":
    main()
