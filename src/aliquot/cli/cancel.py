"""`aliquot cancel`."""

import click

from aliquot.cli import units


@click.command()
@click.argument("jobs", metavar="JOB...", type=units.job_number, nargs=-1, required=True)
@click.option(
    "--grace", type=units.duration("0s"), default="10s", metavar="DURATION", help="Between SIGTERM and SIGKILL."
)
def command(jobs: tuple[int, ...], grace: float) -> None:
    """End your own jobs, running or waiting.

    Root and the service's administrators can end anyone's.

    \b
    Example:
      aliquot cancel 12
    """
    from aliquot.host.cancel import cancel_jobs
    from aliquot.host.upkeep import tend_own_jobs

    cancel_jobs(jobs, grace)
    tend_own_jobs()
