"""`aliquot flow status` and `aliquot flow cancel`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.flow_work import run_option
from aliquot.cli.inputs import json_option
from aliquot.cli.text import console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.flow.workdir.runs import RunInfo, Status, TaskRecord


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
    from aliquot.flow.workdir.runs import ActiveJobs, find_run
    from aliquot.flow.workdir.work import WorkDir

    work = WorkDir(Path.cwd())
    run, info = find_run(work, number)
    if info.outcome == "running" and not run.is_alive():
        info = run.info() or info  # It may have ended a moment ago.
        if info.outcome == "running":
            info.outcome = "interrupted"
    counts = _count_statuses(run.tasks())
    jobs = ActiveJobs(work).all().values()
    in_flight = len(jobs)
    if json:
        ids = sorted(job.id for job in jobs if job.id)
        print_json(msgspec.to_builtins(info) | {"tasks": counts, "jobs_in_flight": in_flight, "job_ids": ids})
        return
    print(printable(_headline(info)))
    rows = table("TASK", "STATUS")
    for name, statuses in counts.items():
        rows.add_row(printable(name), summary(statuses))
    console().print(rows)
    if info.outcome != "running" and in_flight:
        from aliquot.flow.engine.commands import describe_left_over

        print(f"{in_flight} may still be in flight. Run the workflow again to pick them up.")
        for sentences in describe_left_over(work):
            print(printable(sentences))


def _count_statuses(records: list["TaskRecord"]) -> dict[str, Counter["Status"]]:
    """Count each task's calls by the status of their latest attempt."""
    latest = {record.number: record for record in records}
    counts: dict[str, Counter[Status]] = {}
    for record in latest.values():
        counts.setdefault(record.task, Counter())[record.status] += 1
    return counts


def _headline(info: "RunInfo") -> str:
    from aliquot.flow.output.report import duration

    state: str = info.outcome
    if info.ended:
        state += f" after {duration(info.ended - info.began)}"
    elif info.outcome == "running":
        running_s = max(time.time() - info.began, 0)  # Another machine's clock may be ahead of ours.
        state += f" for {duration(running_s)}"
    return f"Run {info.number} of {info.file}: {state}, on {info.host} with profile {info.profile}"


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

    work = WorkDir(Path.cwd())
    find_run(work, None)  # This refuses a folder in which nothing has run.
    number, orphans = commands.cancel(work, Console().say)
    sentences = []
    if number:
        sentences.append(f"Run {number} is cancelled.")
    if orphans:
        sentences.append(f"Jobs that had no driver and are cancelled: {orphans}.")
    print(" ".join(sentences) or "Nothing is running.")
