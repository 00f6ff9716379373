"""Decides what a call from Python runs: the workflow's file as it is now, or a snapshot of the session."""

import ast
import inspect
import os
import sys
import sysconfig
import threading
from pathlib import Path
from typing import Any

from aliquot.flow.importing.launches import first_launch, is_main_guard, only_defines
from aliquot.flow.session import pickles
from aliquot.flow.session.history import History
from aliquot.flow.session.snapshot import Snapshot
from aliquot.flow.tasks import Workflow, homes
from aliquot.support.errors import InputError


class Origin:
    """Where a workflow was defined."""

    def __init__(self, workflow: Workflow) -> None:
        self.home, self._defined_at_ns = homes[workflow]
        self.name = self._global_name(workflow)
        self.has_file = os.path.isfile(self.home.get("__file__") or "")
        self.is_script = self.has_file and self.home["__name__"] == "__main__"

    def _global_name(self, workflow: Workflow) -> str:
        for name in (workflow.name, *self.home):
            if self.home.get(name) is workflow:
                return name
        is_top_level = workflow.function.__qualname__.isidentifier()
        if is_top_level and isinstance(self.home.get(workflow.name), Workflow):  # It has been defined again since.
            return workflow.name
        raise InputError(
            f"{workflow.name} can't be found by another process. Define it at the top of a file or a cell."
        )

    @property
    def file(self) -> Path:
        """The workflow's file. A notebook's is only a name, which its deliverables get."""
        if self.has_file:
            return Path(self.home["__file__"]).absolute()
        notebook = self.home.get("__session__") or self.home.get("__vsc_ipynb_file__")
        is_named = isinstance(notebook, str) and notebook.endswith(".ipynb")
        return Path.cwd() / (os.path.basename(str(notebook)) if is_named else "notebook")

    def was_edited(self) -> bool:
        return self.file.stat().st_mtime_ns != self._defined_at_ns

    def snapshot(self, argument_classes: set[str]) -> Snapshot:
        history = History(self.home, self._current_line())
        return Snapshot(self.home, history, {self.name, *argument_classes})

    def _current_line(self) -> int | None:
        """Return the line that a script's top level has come to, whichever thread asks."""
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame:
            if frame.f_globals is self.home and frame.f_code.co_name == "<module>":
                return frame.f_lineno
            frame = frame.f_back
        return None

    def can_be_imported(self, snapshot: Snapshot) -> bool:
        """Return whether importing the script would do no more than define things, and those that are in use now."""
        if snapshot.differs_from_source:
            return False
        statements = ast.parse(self.file.read_bytes()).body
        first = first_launch(statements)
        if first is None:
            line = self._current_line()
            running = [each for each in statements if line and each.lineno <= line <= (each.end_lineno or 0)]
            if not all(map(is_main_guard, running)):
                return False
        elif not all(map(only_defines, statements[:first])):
            return False
        whole = History(self.home, last_line=None)
        guards = [each for each in statements if is_main_guard(each)]
        for name, origin in snapshot.origins.items():
            line = origin.node.lineno
            if any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards):
                return False
            is_import = isinstance(origin.node, ast.Import | ast.ImportFrom)
            if not is_import and len(whole.binders(name)) > 1:
                return False
        return True


def constants_by_file() -> dict[str, dict[str, str]]:
    """Return the plain globals of each module of the user's that the session has imported."""
    libraries = (sysconfig.get_path("stdlib") + "/", f"{Path(__file__).parents[2]}/")
    found = {}
    for module in list(sys.modules.values()):
        file = inspect.getattr_static(module, "__file__", None)  # A lazy module would load on being asked directly.
        if isinstance(file, str) and not file.startswith(libraries) and "-packages/" not in file:
            found[os.path.realpath(file)] = constants_of(vars(module))
    return found


def constants_of(module_globals: dict[str, Any]) -> dict[str, str]:
    texts = {name: pickles.literal(value) for name, value in list(module_globals.items()) if not name.startswith("_")}
    return {name: text for name, text in texts.items() if text}
