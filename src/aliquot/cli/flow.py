"""`aliquot flow`."""

import click

from aliquot.cli.flow_init import init
from aliquot.cli.flow_run import run
from aliquot.cli.flow_status import cancel, status
from aliquot.cli.flow_why import why
from aliquot.cli.flow_work import clean, log
from aliquot.cli.groups import Group


@click.group(cls=Group, commands=[init, run, status, log, why, cancel, clean])
def command() -> None:
    """Run workflows here, on Slurm or on Kubernetes.

    Their work is kept in ./flow-work.

    \b
    Examples:
      aliquot flow init experiment && cd experiment
      aliquot flow run workflow.py --profile cluster
    """
