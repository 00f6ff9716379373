"""The `aliquot flow` commands that look at, or tidy, the work folder."""

import os
import sys
import time
from collections import Counter
from pathlib import Path

import click

from aliquot.cli import units
from aliquot.cli.inputs import dry_run_option, json_option
from aliquot.cli.text import console, disk_size, print_json, printable, table
from aliquot.support.errors import AliquotError

run_option = click.option("--run", "number", type=units.whole(1), metavar="N", help="By default the latest.")


@click.command()
@run_option
@json_option
def status(number: int | None, json: bool) -> None:
    """Show how a run is going. It works from any machine that sees this folder.

    \b
    Example:
      aliquot flow status
    """
    import msgspec

    from aliquot.flow.output.console import summary
    from aliquot.flow.output.report import duration
    from aliquot.flow.workdir.runs import ActiveJobs, find_run
    from aliquot.flow.workdir.work import WorkDir

    run, info = find_run(work := WorkDir(Path.cwd()), number)
    if info.outcome == "running" and not run.is_alive():
        info = run.info() or info  # It may have ended a moment ago.
        info.outcome = "interrupted" if info.outcome == "running" else info.outcome
    latest = {record.number: record for record in run.tasks()}.values()
    counts = {
        name: Counter(r.status for r in latest if r.task == name) for name in dict.fromkeys(r.task for r in latest)
    }
    in_flight = len(ActiveJobs(work).all())
    if json:
        print_json(msgspec.to_builtins(info) | {"tasks": counts, "jobs_in_flight": in_flight})
        return
    took = f" {'after' if info.ended else 'for'} {duration((info.ended or time.time()) - info.began)}" * bool(
        info.ended or info.outcome == "running"
    )
    print(
        printable(f"Run {info.number} of {info.file}: {info.outcome}{took}, on {info.host} with profile {info.profile}")
    )
    rows = table("TASK", "STATUS")
    for name, own in counts.items():
        rows.add_row(printable(name), summary(own))
    console().print(rows)
    if info.outcome != "running" and in_flight:
        print(
            f"{in_flight} may still be in flight. Run the workflow again to pick them up, or run aliquot flow cancel."
        )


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

    from aliquot.flow.output.report import duration, run_time_s, trace_row
    from aliquot.flow.workdir.folder import LOG, STDERR, STDOUT
    from aliquot.flow.workdir.runs import find_run
    from aliquot.flow.workdir.work import WorkDir

    run, _ = find_run(work := WorkDir(Path.cwd()), number)
    found = [r for r in run.tasks() if pattern in r.label or r.folder.startswith(pattern) or pattern == r.status]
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
        print_json(
            {
                "run": run.number,
                "tasks": [trace_row(r) | {"folder": r.folder and str(work.path / r.folder)} for r in found],
            }
        )
    else:
        cells = [("NAME", "STATUS", "TIME", "FOLDER")]
        cells += [
            (r.label, r.status, duration(run_time_s(r)), r.folder and f"{work.path.name}/{r.folder}") for r in found
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:  # Not rich's table, which takes a minute over 100,000 rows and folds paths.
            print("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command()
def cancel() -> None:
    """End the run in this folder, and every job that is queued or running. It works from another login node.

    \b
    Example:
      aliquot flow cancel
    """
    from aliquot.flow.engine import commands
    from aliquot.flow.output.console import Console
    from aliquot.flow.workdir.runs import find_run
    from aliquot.flow.workdir.work import WorkDir

    find_run(work := WorkDir(Path.cwd()), None)
    number, orphans = commands.cancel(work, Console().say)
    said = [f"Run {number} is cancelled."] * bool(number) + [
        f"Jobs that had no driver and are cancelled: {orphans}."
    ] * bool(orphans)
    print(" ".join(said) or "Nothing is running.")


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
    from aliquot.flow.engine import commands
    from aliquot.flow.workdir.runs import find_run, sole_use
    from aliquot.flow.workdir.work import WorkDir

    find_run(work := WorkDir(Path.cwd()), None)
    sizes = {}
    try:
        with sole_use(work, None):
            for path in list(commands.stale_paths(work, everything)):
                sizes[os.path.relpath(path)] = commands.size_bytes(path)
                if not dry_run:
                    commands.remove(path)
    except OSError as error:
        raise AliquotError(f"{error.filename}: {error.strerror}.") from None
    if json:
        print_json({"dry_run": dry_run, "paths": list(sizes), "bytes": sum(sizes.values())})
    else:
        freed = f"{'Would free' if dry_run else 'Freed'} {disk_size(sum(sizes.values()))}."
        print(*map(printable, sizes), freed if sizes else "Nothing to remove.", sep="\n")
