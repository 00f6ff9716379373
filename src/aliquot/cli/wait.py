"""`aliquot wait`."""

import sys

import click

from aliquot.cli import units
from aliquot.cli.text import say


@click.command()
@click.argument("jobs", metavar="JOB...", type=units.job_number, nargs=-1, required=True)
def command(jobs: tuple[int, ...]) -> None:
    """Wait for a job to end, and exit with its status.

    Given several, it waits for all, and exits with the first status that is not 0. A job that was ended for its time
    has 124, one that was evicted has 123, and one that was skipped or lost has 125. One that was cancelled has 143 if
    its program exited with 0.

    \b
    Example:
      aliquot wait 12
    """
    from aliquot.host.following import wait_for
    from aliquot.host.results import Results
    from aliquot.host.upkeep import tend_own_jobs

    tend_own_jobs()
    results = Results()
    for job in jobs:  # A mistyped number is reported now, and not after hours.
        results.require(job)
    status = 0
    for job in jobs:
        result = wait_for(job)
        if result.note:
            say(f"job {job} ({result.state}): {result.note}.")
        status = status or result.status
    sys.exit(status)
