"""`aliquot top`."""

import io
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import units
from aliquot.cli.inputs import cacert_option, json_option, login, user_option
from aliquot.cli.text import console, print_json, printable
from aliquot.support.errors import AliquotError, InputError

if TYPE_CHECKING:
    from aliquot.monitor.top.client import Client
    from aliquot.monitor.top.screen import Frame

# An exporter has stalled when its sample is older than this many of its intervals, plus the grace.
_STALLED_INTERVALS = 3
_STALLED_GRACE_S = 10


@click.command()
@click.option(
    "--url", metavar="URL", help="An exporter's, such as http://node-1:9400. By default this machine is read."
)
@user_option
@cacert_option
@click.option(
    "-n", "--interval", type=units.duration("0.2s", "1h"), default="1s", metavar="DURATION", help="Between looks."
)
@click.option("--once", is_flag=True, help="Print once, as it does into a pipe or with --json.")
@json_option
def command(url: str | None, user: str | None, cacert: Path | None, interval: float, once: bool, json: bool) -> None:
    """Watch each device and its slices: used against granted, and recent history.

    \b
    Examples:
      aliquot top
      aliquot top --url node-1:9400 --once
    """
    import msgspec

    from aliquot.monitor.top.client import Client
    from aliquot.monitor.top.screen import watch
    from aliquot.monitor.top.view import View

    if url is None and (user or cacert):
        raise InputError("--user and --cacert are for an exporter. Add --url.")
    if url is None:
        frames = _local_frames(interval)
    else:
        client = Client(url, login(user), cacert)
        frames = _remote_frames(client, interval)
    first = next(frames)
    recent, outage = first
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that has no block characters
    if json:
        print_json(msgspec.to_builtins(recent.snapshot))
    elif once or not console().is_interactive:
        view = View(shutil.get_terminal_size().columns, printable)
        console().print(*view.heading(recent), *view.body(recent), sep="\n", no_wrap=True)
    else:
        watch(first, frames, console(), printable)
        return
    if outage:
        raise AliquotError(outage)


def _local_frames(interval_s: float) -> Iterator["Frame"]:
    from aliquot.cli.sources import local_snapshots
    from aliquot.monitor.page.history import History

    history = History()
    for snapshot in local_snapshots(interval_s):
        history.add(snapshot)
        yield history.of(snapshot), ""


def _remote_frames(client: "Client", interval_s: float) -> Iterator["Frame"]:
    """Yield an exporter's figures. Only the first reading must succeed: then the last stay, with what went wrong."""
    recent, sample_age_s = client.read()
    read_at = time.monotonic()
    failure = ""
    while True:
        has_stalled = sample_age_s > _STALLED_INTERVALS * recent.snapshot.interval_s + _STALLED_GRACE_S
        outage = failure
        if has_stalled and not failure:
            outage = "The exporter has stopped sampling."
        if outage:
            age_s = sample_age_s + time.monotonic() - read_at
            outage += f" These figures are {age_s:.0f} s old."
        yield recent, outage
        time.sleep(interval_s)
        try:
            recent, sample_age_s = client.read()
        except AliquotError as error:
            failure = str(error)
        else:
            failure = ""
            read_at = time.monotonic()
