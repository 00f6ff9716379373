"""Runs a Python task in its own process: `python -m aliquot.flow.call FOLDER`."""

import importlib
import json
import os
import pickle
import resource
import sys
from pathlib import Path
from typing import Any

from aliquot.flow.cache.values import RESULT, dump_result, resolver, thaw, thaw_arguments, unpickled_names
from aliquot.flow.record import events
from aliquot.flow.record.imports import SnapshotImporter
from aliquot.flow.tasks import Task
from aliquot.flow.workdir.folder import CODE, INPUTS, NAMED, RETURNED, SHARED, TRACE, matching, outputs_value
from aliquot.support.errors import AliquotError


def run(folder: Path) -> None:
    """Call the function that `folder` names, and store its result there."""
    here = Path.cwd()  # `folder`, or scratch space
    for name in (RESULT, RETURNED, NAMED):
        (folder / name).unlink(missing_ok=True)
    call = pickle.loads((folder / INPUTS).read_bytes())
    if "ALIQUOT_TASK_CHECKPOINT" not in os.environ:  # What such a task read counts even if it is killed.
        events.tell(events.GATHER)
    importer = SnapshotImporter(str(folder / CODE))
    importer.install()

    if os.path.isdir(importer.launched_in):
        os.chdir(importer.launched_in)  # A module may read files as it is imported.
    found = getattr(importlib.import_module(call["module"]), call["function"])
    function = found.body if isinstance(found, Task) else found
    os.chdir(here)

    arguments, named = _arguments(call, folder)
    for module, name in ((call["module"], call["function"]), *unpickled_names):
        importer.note_entry(module, name)
    try:
        value = function(*arguments, **named)
    finally:
        _note_called_tasks(importer)
    os.chdir(here)  # The function may have moved.
    if value is None and call["outputs"]:
        value = _declared_outputs(call["outputs"], here)
    _store_result(value, here, folder)


def _arguments(call: dict[str, Any], folder: Path) -> tuple[list[Any], dict[str, Any]]:
    if "arguments" in call:  # The first release wrote them in one piece, and its jobs may still be in a queue.
        arguments, named = thaw(call["arguments"], call["references"])
        return arguments, named
    shared = folder.parents[1] / SHARED
    pieces = [(shared / piece).read_bytes() if isinstance(piece, str) else piece for piece in call["pieces"]]
    return thaw_arguments(b"".join(pieces), resolver(call["references"]))


def _note_called_tasks(importer: SnapshotImporter) -> None:
    """Report the tasks that this one called as functions, since it may have found them by a computed name."""
    for module in importer.loaded():
        for name, value in list(vars(module).items()):
            if type(value) is Task and value.was_called:
                importer.note_entry(module.__name__, name)


def _declared_outputs(outputs: str | tuple[str, ...], here: Path) -> Path | list[Path] | None:
    """Return the result of a function that returned nothing: its output files, as for a script."""
    script = Task(name="", kind="shell", body="", outputs=outputs)
    names = [name for pattern in script.outputs for name in matching(here, pattern)]
    return outputs_value(script, names) if names else None


def _store_result(value: Any, here: Path, folder: Path) -> None:
    """Pickle the value, and list the files that it names. Those in scratch space are copied back."""
    returned: list[str] = []

    def stored_name(path: Path) -> str:
        absolute = Path(os.path.abspath(path))
        is_inside = absolute.is_relative_to(here)
        name = str(absolute.relative_to(here)) if is_inside else str(absolute)
        if absolute.exists():
            returned.append(name)
            if is_inside and not here.samefile(folder):
                _copy(absolute, folder / name)
        return name

    with open(folder / RESULT, "wb") as file:
        maybe_paths = dump_result(value, file, stored_name)
    if maybe_paths:
        (folder / NAMED).write_text(json.dumps(maybe_paths))
    events.tell(events.STOP_GATHERING)  # before the file that says that it has a result
    (folder / RETURNED).write_text(json.dumps(returned))


def _copy(source: Path, target: Path) -> None:
    import shutil

    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def main() -> None:
    folder = Path(sys.argv.pop())
    try:
        run(folder)
    except AliquotError as error:
        sys.exit(f"aliquot: {error}")
    except Exception as error:
        import traceback

        # The traceback starts in the user's code.
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    finally:
        peak_kib = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        with open(folder / TRACE, "a") as file:
            print("peak_kib", peak_kib, file=file)


if __name__ == "__main__":
    main()
