"""`aliquot cancel`."""

import click

from aliquot.cli import units
from aliquot.cli.text import say
from aliquot.support.errors import InputError, one_of


@click.command()
@click.argument("jobs", metavar="JOB...", type=units.job_number, nargs=-1)
@click.option("--all", "cancel_all", is_flag=True, help="All your own jobs, the waiting ones first.")
@click.option(
    "--grace", type=units.duration("0s"), default="10s", metavar="DURATION", help="Between SIGTERM and SIGKILL."
)
def command(jobs: tuple[int, ...], cancel_all: bool, grace: float) -> None:
    """End your own jobs, running or waiting.

    Of several, one that has ended is passed over. Root and the service's administrators can end anyone's.

    \b
    Examples:
      aliquot cancel 12
      aliquot cancel --all
    """
    from aliquot.host.cancel import cancel_jobs, cancel_own_jobs
    from aliquot.host.upkeep import tend_own_jobs

    if cancel_all == bool(jobs):
        raise InputError("give the jobs' numbers, or --all.")
    passed_over = []
    if jobs:
        passed_over = cancel_jobs(jobs, grace)
    elif not cancel_own_jobs(grace):
        say("you have no job running or waiting.")
    tend_own_jobs()
    _report(passed_over)


def _report(passed_over: list[int]) -> None:
    from aliquot.host.results import Results

    results = Results()
    unknown = []
    for job_id in passed_over:
        if results.find(job_id):
            say(f"job {job_id} had already ended.")
        else:
            unknown.append(str(job_id))
    if unknown:  # The job that was meant may still be running.
        raise InputError(f"there is no job {one_of(unknown)}. The others have ended. See aliquot jobs --all.")
