"""`aliquot logs`."""

import signal
import sys

import click

from aliquot.cli import units
from aliquot.cli.text import say
from aliquot.support.errors import AliquotError


@click.command()
@click.argument("job", type=units.job_number)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
def command(job: int, follow: bool) -> None:
    """Print a detached job's output, also after its end.

    It has the job's stdout and stderr, in the order in which they were written.

    \b
    Example:
      aliquot logs --follow 12
    """
    from aliquot.host.following import copy_output

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A reader such as `head` may leave early.
    try:
        found = copy_output(job, _write, follow, say)
    except OSError as error:
        raise AliquotError(f"job {job}'s output can't be printed: {error.strerror}.") from None
    result = found.result()
    if result is None and not found.job.slices:
        say(f"job {job} has not started. See aliquot jobs.")
    elif result and (result.state == "lost" or not found.job.slices):  # Its keeper has not said so in the output.
        say(f"job {job} {'is lost' if found.job.slices else 'never ran'}: {result.note}.")


def _write(chunk: bytes) -> None:
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
