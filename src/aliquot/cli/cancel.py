"""`aliquot cancel`."""

import click

from aliquot.cli import units


@click.command()
@click.argument("jobs", metavar="JOB...", type=int, nargs=-1, required=True)
@click.option(
    "--grace", type=units.duration("0s"), default="10s", metavar="DURATION", help="Between SIGTERM and SIGKILL."
)
def command(jobs: tuple[int, ...], grace: float) -> None:
    """End your own jobs, running or waiting.

    \b
    Example:
      aliquot cancel 12
    """
    from aliquot.host.cancel import cancel_jobs
    from aliquot.host.ledger import Ledger

    cancel_jobs(Ledger(), list(jobs), grace)
