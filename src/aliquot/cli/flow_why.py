"""`aliquot flow why`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.flow_work import run_option
from aliquot.cli.inputs import json_option
from aliquot.cli.text import print_json, printable
from aliquot.support.errors import InputError, suggestion

if TYPE_CHECKING:
    from aliquot.flow.workdir.runs import TaskRecord


@click.command()
@click.argument("task", required=False)
@run_option
@json_option
def why(task: str | None, number: int | None, json: bool) -> None:
    """Say what made each task of the last run run again: all of them, or those that are named TASK.

    \b
    Example:
      aliquot flow why fit
    """
    from aliquot.flow.workdir.runs import find_run
    from aliquot.flow.workdir.work import WorkDir

    run, _ = find_run(WorkDir(Path.cwd()), number)
    records = list({record.number: record for record in run.tasks()}.values())  # each call's latest attempt
    if task is not None:
        records = _chosen(records, task, run.number)
    if json:
        tasks = [{"task": each.task, "name": each.label, "status": each.status, "why": each.why} for each in records]
        print_json({"run": run.number, "tasks": tasks})
        return
    alike: dict[tuple[str, tuple[str, ...]], list[TaskRecord]] = defaultdict(list)
    for record in records:
        alike[record.task, record.why or (_without_reason(record),)].append(record)
    for (name, reasons), calls in alike.items():
        heading = calls[0].label if len(calls) == 1 else f"{printable(name)}, {len(calls)} calls"
        print(f"{heading}: {'; '.join(reasons)}.")
    if not records:
        print(f"Run {run.number} had no tasks.")


def _chosen(records: list["TaskRecord"], task: str, run_number: int) -> list["TaskRecord"]:
    """Return the calls of the task with this name, or else those that have it in their label."""
    chosen = [record for record in records if record.task == task]
    chosen = chosen or [record for record in records if task in record.label]
    if not chosen:
        hint = suggestion(task, {record.task for record in records})
        raise InputError(f"run {run_number} has no task {task[:60]}.{hint} aliquot flow log lists them.")
    return chosen


def _without_reason(record: "TaskRecord") -> str:
    if record.status == "cached" and record.unrecorded:
        return "cached by an earlier Aliquot, which did not record what it read"
    if record.status == "cached":
        return "cached, since nothing that it depends on has changed"
    if record.folder:
        return "its job was started by an earlier run"
    return f"{record.status}, before it was looked up"
