"""`aliquot profiling`."""

import time

import click

from aliquot.cli import units
from aliquot.cli.inputs import json_option
from aliquot.cli.text import print_json
from aliquot.support.errors import InputError


@click.command()
@click.argument("action", type=click.Choice(["pause", "resume", "status"]), default="status")
@click.option(
    "--minutes",
    type=units.duration("1ms", "365d", unit="m"),
    metavar="DURATION",
    help="Resume by itself after this long, such as 30 or 2h.",
)
@json_option
def command(action: str, minutes: float | None, json: bool) -> None:
    """Have this machine's exporter leave the profiling counters to Nsight.

    It lets go within about a second, and its other fields go on.

    \b
    Examples:
      aliquot profiling pause --minutes 30
      kubectl exec EXPORTER_POD -- aliquot profiling resume
    """
    from aliquot.host import profiling

    if minutes is not None and action != "pause":
        raise InputError(f"--minutes goes with pause. Leave it out for {action}.")
    if action == "pause":
        profiling.pause(None if minutes is None else 60 * minutes)
    elif action == "resume":
        profiling.resume()
    pause = profiling.current_pause()
    if json:
        print_json({"paused": pause is not None, "until": pause.until if pause else None})
    elif pause is None:
        print("Profiling is on.")
    elif pause.until:
        until = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(pause.until))
        print(f"Profiling is paused until {until}.")
    else:
        print("Profiling is paused. Turn it on again with: aliquot profiling resume")
