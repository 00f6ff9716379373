"""`aliquot forget`."""

import os

import click

from aliquot.cli import units
from aliquot.support.errors import InputError


@click.command()
@click.argument("jobs", metavar="JOB...", type=units.job_number, nargs=-1)
@click.option("--all", "forget_all", is_flag=True, help="All your jobs that have ended.")
def command(jobs: tuple[int, ...], forget_all: bool) -> None:
    """Remove your jobs that have ended, and their output.

    \b
    Example:
      aliquot forget 12
    """
    from aliquot.host.results import Results
    from aliquot.host.upkeep import tend_own_jobs

    if forget_all == bool(jobs):
        raise InputError("give the jobs' numbers, or --all.")
    tend_own_jobs()
    results = Results()
    awaited = results.awaited()
    if forget_all:
        own = [found for found, _ in results.ended() if found.job.uid == os.geteuid()]
        chosen = [found for found in own if found.job.id not in awaited]
    else:
        chosen = [results.require(job) for job in jobs]
    for found in chosen:
        job = found.job
        if job.uid != os.geteuid():
            raise InputError(f"job {job.id} is another user's, and only they can remove it.")
        if found.result() is None:
            raise InputError(f"job {job.id} has not ended. Cancel it first: aliquot cancel {job.id}")
        if job.id in awaited:
            raise InputError(f"job {awaited[job.id]} comes after job {job.id}, and needs to know how it ended.")
    for found in chosen:
        found.home.forget(found.folder)
