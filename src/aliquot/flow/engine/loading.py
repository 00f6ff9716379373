"""Imports a workflow's file, and reports mistakes in the user's code by their place in it."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from aliquot.flow.cache.sources import Module, Sources
from aliquot.flow.environments import find_project
from aliquot.flow.importing.launches import without_launches
from aliquot.flow.importing.layout import Layout, layout_of
from aliquot.flow.tasks import Workflow, imported_for_a_run
from aliquot.support.errors import AliquotError, InputError, suggestion

_ALIQUOT_FOLDER = f"{Path(__file__).parents[2]}/"


class Loaded(NamedTuple):
    workflow: Workflow
    module: ModuleType
    sources: Sources
    layout: Layout


def load_workflow(file: Path, wanted: str | None, stand_in: Module | None = None) -> Loaded:
    """Import the file, or `stand_in` in its place. Choose the workflow `wanted`, or its only one, or `main`."""
    text = _read(file) if stand_in is None or file.exists() else stand_in.text
    layout = layout_of(file, text, find_project(file.absolute().parent))
    module_name = layout.module
    sources = Sources()
    sources.modules[module_name] = stand_in or Module(os.path.abspath(file), without_launches(text))
    sys.path[:0] = map(str, layout.folders)
    sources.install()
    sources.note_files_read()
    imported_for_a_run.append(file)
    with users_code(file):
        module = importlib.import_module(module_name)
        workflows = {name: value for name, value in vars(module).items() if isinstance(value, Workflow)}

    imported_for_a_run.pop()
    chosen = wanted or _default_name(workflows, module_name)
    if chosen not in workflows:
        hint = "Put @workflow on the function that calls the tasks."
        if workflows:
            hint = f"Choose one of {', '.join(workflows)} with --workflow."
        raise InputError(f"{file} has no workflow {chosen}.{suggestion(chosen, workflows)} {hint}")
    return Loaded(workflows[chosen], module, sources, layout)


def _read(file: Path) -> str:
    try:
        return importlib.util.decode_source(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{file}: {reason}. Give a workflow's Python file.") from None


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
