"""Imports a workflow's file, and reports mistakes in the user's code by their place in it."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot.flow.cache.sources import Sources
from aliquot.flow.environments import find_project
from aliquot.flow.tasks import Workflow
from aliquot.support.errors import AliquotError, InputError, suggestion

_ALIQUOT_FOLDER = f"{Path(__file__).parents[2]}/"


def load_workflow(file: Path, wanted: str | None, sources: Sources) -> Workflow:
    """Import the file through `sources`. Return the workflow `wanted`, or else its only one, or else `main`."""
    module_name = file.stem
    if not module_name.isidentifier() or module_name in sys.modules or module_name in sys.stdlib_module_names:
        module_name = "__workflow__"
    try:
        sources.add(module_name, str(file))
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{file}: {reason}. Give a workflow's Python file.") from None

    folder = file.absolute().parent
    project = find_project(folder)
    if project and project != folder:
        sys.path.insert(0, str(project))
    sys.path.insert(0, str(folder))
    sources.install()
    sources.note_files_read()
    with users_code(file):
        module = importlib.import_module(module_name)
        workflows = {name: value for name, value in vars(module).items() if isinstance(value, Workflow)}

    chosen = wanted or _default_name(workflows, module_name)
    if chosen not in workflows:
        hint = "Put @workflow on the function that calls the tasks."
        if workflows:
            hint = f"Choose one of {', '.join(workflows)} with --workflow."
        raise InputError(f"{file} has no workflow {chosen}.{suggestion(chosen, workflows)} {hint}")
    return workflows[chosen]


def _default_name(workflows: dict[str, Workflow], module_name: str) -> str:
    defined_here = [name for name, workflow in workflows.items() if workflow.function.__module__ == module_name]
    candidates = defined_here or list(workflows)
    return candidates[0] if len(candidates) == 1 else "main"


@contextmanager
def users_code(file: Path) -> Iterator[None]:
    """Turn an exception into an InputError that names the line in the user's own files."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{os.path.relpath(error.filename or file)}:{error.lineno}: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, AliquotError) and not isinstance(error, InputError):
            raise
        frame = _frame_to_blame(error)
        if frame is None:
            raise
        what = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{os.path.relpath(frame.filename)}:{frame.lineno}: {what}") from None


def _frame_to_blame(error: BaseException) -> traceback.FrameSummary | None:
    """Return the innermost frame in the user's files, or else the innermost in a library."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_ALIQUOT_FOLDER, "<")) and "/importlib/" not in frame.filename
    ]
    for frame in reversed(frames):
        if "/site-packages/" not in frame.filename and not frame.filename.startswith(sys.base_prefix):
            return frame
    return frames[-1] if frames else None
