"""Checks the names that `--force` was given, since a misspelt one would bring back the result that was to be replaced.

A workflow can make and rename tasks as it goes, so its tasks are known for certain only once its function has returned.
"""

import ast
import sys
from collections.abc import Collection, Sequence

from aliquot.flow.cache.sources import Sources
from aliquot.flow.tasks import ALL_TASKS, Task
from aliquot.support.errors import InputError, closest, suggestion

_TASK_MAKERS = {"Task", "task", "shell", "julia"}
_MOST_LISTED = 10


def refuse_misspelt(forced: Sequence[str], sources: Sources) -> None:
    """Before the workflow is called, refuse a name that just misses a task's, unless tasks may yet be made."""
    defined = _defined_names(sources)
    misspelt = [name for name in _unmatched(forced, defined) if closest(name, defined)]
    if misspelt and not any(_may_name_tasks(module.text) for module in sources.modules.values()):
        raise InputError(_complaint(misspelt[0], defined))


def complaints(forced: Sequence[str], called: Collection[str]) -> list[str]:
    """Return a message for each name that none of the workflow's calls has."""
    return [_complaint(name, called) for name in _unmatched(forced, called)]


def _unmatched(forced: Sequence[str], names: Collection[str]) -> list[str]:
    return [name for name in forced if name != ALL_TASKS and name not in names]


def _complaint(name: str, names: Collection[str]) -> str:
    listed = sorted(names)
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = ["..."]
    hint = f"{suggestion(name, names)} It has {', '.join(listed) or 'none'}."
    return f"--force: this run has no task {name[:60]}.{hint}"


def _defined_names(sources: Sources) -> set[str]:
    names = {"combine_csvs"}
    for module in sources.modules:
        module_globals = vars(sys.modules.get(module, object))
        names.update(value.name for value in module_globals.values() if isinstance(value, Task))
    return names


def _may_name_tasks(text: str) -> bool:
    """Return whether a module could have tasks other than those that its globals hold once it is imported."""
    for statement in ast.parse(text).body:
        match statement:
            case ast.Import() | ast.ImportFrom():
                continue
            case ast.Assign(targets=[ast.Name()], value=ast.Call(func=ast.Name("shell" | "julia"))):
                continue
            case ast.FunctionDef():
                statement.decorator_list = []
        if any(map(_may_name_task, ast.walk(statement))):
            return True
    return False


def _may_name_task(node: ast.AST) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return True
    if not isinstance(node, ast.Call):
        return False
    called = ast.unparse(node.func).rpartition(".")[2]
    if called in ("with_options", "combine_csvs"):
        return any(keyword.arg in ("name", None) for keyword in node.keywords)  # None stands for **options.
    return called in _TASK_MAKERS
