"""Workflows that run unchanged on a laptop, on Slurm and on Kubernetes. See docs/workflows.md."""

from typing import Any

from aliquot.flow.helpers import combine_csvs, deliver, grid
from aliquot.flow.tasks import Handle, Task, TaskError, Workflow, checkpoint_folder, julia, shell, task, workflow

__all__ = [
    "Handle",
    "Task",
    "TaskError",
    "Workflow",
    "checkpoint_folder",
    "combine_csvs",
    "deliver",
    "grid",
    "julia",
    "shell",
    "task",
    "workflow",
]


def _launch(*call: Any) -> Any:
    from aliquot.flow.session.caller import launch  # Each task's process imports this package, and needs none of that.

    return launch(*call)


Workflow.launcher = _launch
