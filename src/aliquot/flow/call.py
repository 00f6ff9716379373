"""Runs a Python task in its own process: `python -m aliquot.flow.call FOLDER`."""

import importlib
import json
import os
import pickle
import resource
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import RESULT, dump_result, thaw
from aliquot.flow.tasks import Task
from aliquot.flow.workdir.folder import CODE, INPUTS, RETURNED, TRACE, matching, outputs_value
from aliquot.support.errors import AliquotError


def run(folder: Path) -> None:
    here = Path.cwd()
    for name in (RESULT, RETURNED):
        (folder / name).unlink(missing_ok=True)
    call = pickle.loads((folder / INPUTS).read_bytes())
    sources, launched_in = Sources.restore(str(folder / CODE))
    sources.install()
    os.chdir(launched_in if os.path.isdir(launched_in) else here)  # A module may read files as it is imported.
    found = getattr(importlib.import_module(call["module"]), call["function"])
    os.chdir(here)
    arguments, named = thaw(call["arguments"], call["references"])
    value = (found.body if isinstance(found, Task) else found)(*arguments, **named)
    os.chdir(here)
    if value is None and (outputs := call["outputs"]):
        names = [
            name for pattern in ([outputs] if isinstance(outputs, str) else outputs) for name in matching(here, pattern)
        ]
        value = outputs_value(Task("", "shell", "", outputs), names) if names else None
    _keep(value, here, folder)


def _keep(value: Any, here: Path, folder: Path) -> None:
    returned: list[str] = []

    def place(path: Path) -> str:
        whole = Path(os.path.abspath(path))
        name = str(whole.relative_to(here)) if whole.is_relative_to(here) else str(whole)
        if whole.exists():
            returned.append(name)
            if whole.is_relative_to(here) and not here.samefile(folder):  # It ran in scratch space.
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                _ = (
                    shutil.copytree(whole, folder / name, dirs_exist_ok=True)
                    if whole.is_dir()
                    else shutil.copy(whole, folder / name)
                )
        return name

    with open(folder / RESULT, "wb") as file:
        dump_result(value, file, place)
    (folder / RETURNED).write_text(json.dumps(returned))


def main() -> None:
    folder = Path(sys.argv.pop())
    try:
        run(folder)
    except AliquotError as error:
        sys.exit(f"aliquot: {error}")
    except Exception as error:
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
