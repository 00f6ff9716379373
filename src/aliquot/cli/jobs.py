"""`aliquot jobs`."""

import click

from aliquot.cli.inputs import json_option
from aliquot.cli.text import print_json, say


@click.command()
@click.option("-a", "--all", "with_ended", is_flag=True, help="Also jobs that have ended, with their status and peak.")
@json_option
def command(with_ended: bool, json: bool) -> None:
    """List who holds and who waits for this machine's devices.

    On a terminal, commands are cut to its width. Into a pipe, each job's line has every column and its reason.

    \b
    Examples:
      aliquot jobs
      aliquot jobs --all
    """
    from aliquot.host.report import report

    found = report(with_ended, say)
    if json:
        print_json(found)
        return
    from aliquot.cli.job_tables import show_jobs, show_outsiders

    if found["jobs"]:
        show_jobs(found["jobs"], with_ended)
    else:
        print("No jobs. Start one with: aliquot run --memory 8Gi -- CMD")
    if found["outside"]:
        show_outsiders(found["outside"])
    if found["simulated"] and (found["jobs"] or found["outside"]):
        print("These devices are simulated.")
