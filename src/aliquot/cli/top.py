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
    frames = _local(interval) if url is None else _remote(Client(url, login(user), cacert), interval)
    recent, outage = first = next(frames)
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


def _local(interval_s: float) -> Iterator["Frame"]:
    from aliquot.cli.sources import local_snapshots
    from aliquot.monitor.page.history import History

    history = History()
    for snapshot in local_snapshots(interval_s):
        history.add(snapshot)
        yield history.of(snapshot), ""


def _remote(client: "Client", interval_s: float) -> Iterator["Frame"]:
    """Only the first reading must succeed. After that the last figures stay, with what went wrong."""
    (recent, age_s), failure = client.read(), ""
    read_at = time.monotonic()
    while True:
        stalled = "The exporter has stopped sampling." * (age_s > 3 * recent.snapshot.interval_s + 10)
        cause, old_s = failure or stalled, age_s + time.monotonic() - read_at
        yield recent, cause and f"{cause} These figures are {old_s:.0f} s old."
        time.sleep(interval_s)
        try:
            (recent, age_s), failure, read_at = client.read(), "", time.monotonic()
        except AliquotError as error:
            failure = str(error)
