"""The `aliquot flow` commands that look at, or tidy, the work folder."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import units
from aliquot.cli.inputs import dry_run_option, json_option
from aliquot.cli.text import describe_freed, print_json, printable
from aliquot.support.errors import AliquotError

if TYPE_CHECKING:
    from aliquot.flow.workdir.runs import TaskRecord

run_option = click.option("--run", "number", type=units.whole(1), metavar="N", help="By default the latest.")


@click.command()
@click.argument("pattern", default="")
@run_option
@click.option("--path", "only_path", is_flag=True, help="Print only the first match's folder.")
@click.option("--output", is_flag=True, help="Print the first match's output and errors.")
@json_option
def log(pattern: str, number: int | None, only_path: bool, output: bool, json: bool) -> None:
    """List a run's tasks and their folders: all, or those whose name, hash or status has PATTERN in it.

    \b
    Examples:
      aliquot flow log
      cd "$(aliquot flow log failed --path)"
    """
    import shutil
    from contextlib import suppress

    from aliquot.flow.output.report import trace_row
    from aliquot.flow.workdir.folder import LOG, STDERR, STDOUT
    from aliquot.flow.workdir.runs import find_run
    from aliquot.flow.workdir.work import WorkDir

    work = WorkDir(Path.cwd())
    run, _ = find_run(work, number)
    found = [record for record in run.tasks() if _matches(record, pattern)]
    if only_path or output:
        found = [record for record in found if record.folder]
    if not found and (pattern or only_path or output):
        raise AliquotError(f"no task of run {run.number} matches {pattern!r}. aliquot flow log lists them.")
    if only_path:
        print(work.path / found[0].folder)
    elif output:
        for name in (STDOUT, STDERR, LOG):
            with suppress(FileNotFoundError), open(work.path / found[0].folder / name, "rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
    elif json:
        tasks = []
        for record in found:
            folder = str(work.path / record.folder) if record.folder else ""
            tasks.append(trace_row(record) | {"folder": folder})
        print_json({"run": run.number, "tasks": tasks})
    else:
        _show_tasks(found, work.path.name)


def _matches(record: "TaskRecord", pattern: str) -> bool:
    return pattern in record.label or record.folder.startswith(pattern) or pattern == record.status


def _show_tasks(records: list["TaskRecord"], work_name: str) -> None:
    """Print a table without rich, which takes a minute over 100,000 rows and folds paths."""
    from aliquot.flow.output.report import duration, run_time_s
    from aliquot.flow.workdir.runs import NEW

    has_reruns = any(record.why not in ((), (NEW,)) for record in records)
    has_live_jobs = any(record.job and record.status in ("submitted", "cancelled") for record in records)
    rows = [("NAME", "STATUS", "TIME", "FOLDER", "JOB" if has_live_jobs else "", "WHY" if has_reruns else "")]
    for record in records:
        folder = f"{work_name}/{record.folder}" if record.folder else ""
        job = record.job if record.job and has_live_jobs else ""
        why = record.why[0] if record.why and has_reruns else ""
        rows.append((record.label, record.status, duration(run_time_s(record)), folder, job, why))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        print("  ".join(cells).rstrip())


@click.command()
@click.option("--all", "everything", is_flag=True, help="Remove every task's folder that is not in flight.")
@dry_run_option
@json_option
def clean(everything: bool, dry_run: bool, json: bool) -> None:
    """Remove the task folders that no workflow's latest run or latest success uses.

    \b
    Example:
      aliquot flow clean --dry-run
    """
    from aliquot.flow.workdir import cleaning
    from aliquot.flow.workdir.runs import find_run, sole_use
    from aliquot.flow.workdir.work import WorkDir

    work = WorkDir(Path.cwd())
    find_run(work, None)  # This refuses a folder in which nothing has run.
    sizes = {}
    try:
        with sole_use(work, None):
            for path in list(cleaning.stale_paths(work, everything)):
                sizes[os.path.relpath(path)] = cleaning.size_bytes(path)
                if not dry_run:
                    cleaning.remove(path)
    except OSError as error:
        raise AliquotError(f"{error.filename}: {error.strerror}.") from None
    if json:
        print_json({"dry_run": dry_run, "paths": list(sizes), "bytes": sum(sizes.values())})
    elif sizes:
        for name in sizes:
            print(printable(name))
        print(describe_freed(sum(sizes.values()), dry_run))
    else:
        print("Nothing to remove.")
