"""`aliquot advise`."""

import math
import os
import re
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from aliquot.cli import units
from aliquot.cli.inputs import (
    FILE,
    cacert_option,
    config_option,
    display_name,
    json_option,
    load_config,
    login,
    read_file,
    user_option,
)
from aliquot.cli.text import console, print_json, printable, table
from aliquot.support.errors import InputError, located
from aliquot.support.text import plural

if TYPE_CHECKING:
    from aliquot.monitor.advice.prometheus import Prometheus
    from aliquot.monitor.advice.report import Report
    from aliquot.monitor.advice.runs import Run
    from aliquot.monitor.remote import Credentials

min_hours_option = click.option(
    "--min-hours",
    type=units.duration("1h", unit="h"),
    default="24h",
    metavar="DURATION",
    help="To watch a service before advising.",
)
match_option = click.option("--match", multiple=True, metavar="LABEL=VALUE", help="Only these series. May be repeated.")
header_option = click.option(
    "--header", multiple=True, metavar="NAME:VALUE", help="To send to Prometheus. May be repeated."
)


class _Source(NamedTuple):
    """Where use was looked for, and what was found there."""

    name: str
    runs: list["Run"]
    notes: list[str]
    hint: str  # for when there are no runs


@click.command()
@click.option("--prometheus", metavar="URL", help="A cluster's use. A bearer token goes in ALIQUOT_TOKEN.")
@click.option("--trace", type=FILE, metavar="FILE", help="Or a workflow's trace.csv. By default, this machine's jobs.")
@click.option(
    "--window",
    type=units.duration("1m", "400d"),
    default="7d",
    metavar="DURATION",
    help="How far back to look. A trace is read whole.",
)
@click.option("--until", metavar="TIME", help="Such as 2026-01-31T12:00. By default now.")
@click.option("--price", multiple=True, metavar="[MODEL=]AMOUNT", help="Of a device for an hour. May be repeated.")
@click.option(
    "--headroom", type=units.whole(0, 1000, "%"), default=20, metavar="PERCENT", help="On top of what was used."
)
@click.option(
    "--slowdown",
    type=units.whole(1, 1000, "%"),
    metavar="PERCENT",
    help="Accept a job's taking this much longer, for a lower cap or a smaller partition. By default 5, or no cap.",
)
@min_hours_option
@click.option("-n", "--namespace", metavar="NAME", help="Advise only its pods.")
@match_option
@header_option
@user_option
@cacert_option
@config_option
@click.option("--html", type=FILE, metavar="FILE", help="Also write a report with plots.")
@json_option
def command(
    prometheus: str | None,
    trace: Path | None,
    window: float,
    until: str | None,
    price: tuple[str, ...],
    headroom: int,
    slowdown: int | None,
    min_hours: float,
    namespace: str | None,
    match: tuple[str, ...],
    header: tuple[str, ...],
    user: str | None,
    cacert: Path | None,
    config: tuple[Path, ...],
    html: Path | None,
    json: bool,
) -> None:
    """Say what to resize, and how many devices that would free.

    \b
    Examples:
      aliquot advise
      aliquot advise --prometheus http://localhost:9090 --price 2.50 --html advice.html
      aliquot advise --trace flow-work/runs/1/trace.csv
    """
    import msgspec

    from aliquot.monitor.advice.page import page
    from aliquot.monitor.advice.report import advise
    from aliquot.monitor.advice.rules import Rules

    if prometheus and trace:
        raise InputError("one source is read at a time. Give --prometheus or --trace.")
    if prometheus is None and (namespace or match or header or user or cacert):
        raise InputError("--namespace, --match, --header, --user and --cacert are for a cluster. Add --prometheus.")
    rules = Rules(load_config(config), headroom=headroom / 100, least_hours=math.ceil(min_hours), namespace=namespace)
    if slowdown is not None:
        rules = rules._replace(slowdown=slowdown / 100, uncapped_cores=0)
    prices = dict(map(_parse_price, price))
    start, end = _period(window, until)
    if prometheus is not None:
        source = _read_cluster(connect_to_prometheus(prometheus, user, cacert, header, match), start, end)
    elif trace:
        source = _read_trace(trace)
    else:
        source = _read_history(start, end)
    notes = source.notes
    if not source.runs:
        notes = [f"No use was found for {source.name}. {source.hint}", *notes]
    report = advise(source.name, source.runs, rules, prices, notes)
    if json:
        print_json(msgspec.to_builtins(report))
    else:
        _show(report)
    if html:
        try:
            html.write_text(page(report), encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise InputError(f"{html}: {error.strerror}. Give --html another path.") from None


def _parse_price(text: str) -> tuple[str, float]:
    """Return the model, which is empty if the price is for every model, and the amount."""
    model, _, amount = text.rpartition("=")
    amount = amount.strip()
    if not re.fullmatch(r"[$€£¥]?\d{1,9}(\.\d{1,9})?", amount):
        raise InputError(f"--price: {text[:40]!r} is no price. Write one such as 2.50, or A100=2.50.")
    return model.strip(), float(amount.lstrip("$€£¥"))


def _period(window: float, until: str | None) -> tuple[int, int]:
    """Return the start and the end, in seconds since 1970."""
    try:
        end = math.ceil(datetime.fromisoformat(until).timestamp() if until else time.time())
    except (ValueError, OverflowError):
        raise InputError(f"--until: {(until or '')[:40]!r} is no time. Write one such as 2026-01-31T12:00.") from None
    return end - math.ceil(window), end


def _credentials(user: str | None, cacert: Path | None, written: tuple[str, ...]) -> "Credentials":
    from aliquot.monitor.remote import Credentials

    lines = list(written)
    if token := os.environ.get("ALIQUOT_TOKEN", "").strip():
        lines.insert(0, f"Authorization: Bearer {token}")  # first, so that --header overrides it
    headers = {}
    for line in lines:
        header = re.fullmatch(r"(?P<name>[\w-]+): *(?P<value>[ -~]*)", line, re.ASCII)
        if header is None:
            # Not quoted, as it may be a secret.
            raise InputError("--header, or ALIQUOT_TOKEN, can't be sent. Write NAME:VALUE on one line, in ASCII.")
        headers[header["name"]] = header["value"]
    return Credentials(login(user), cacert, headers)


def _parse_labels(match: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for text in match:
        if not re.match(r"[A-Za-z_]\w*=", text, re.ASCII):
            raise InputError(f"--match: {text[:40]!r} names no label. Write it like cluster=prod.")
        name, _, value = text.partition("=")
        labels[name] = value
    return labels


def connect_to_prometheus(
    url: str, user: str | None, cacert: Path | None, header: tuple[str, ...], match: tuple[str, ...]
) -> "Prometheus":
    from aliquot.monitor.advice.prometheus import Prometheus

    return Prometheus(url, _credentials(user, cacert, header), _parse_labels(match))


def _read_cluster(prometheus: "Prometheus", start: int, end: int) -> _Source:
    from aliquot.monitor.advice.cluster import Reader

    reader = Reader(prometheus, start, end)
    runs = list(reader.runs())
    notes = [f"Prometheus warns: {warning}" for warning in prometheus.warnings]
    if count := len(reader.left_out):
        verb = "is" if count == 1 else "are"
        notes.append(f"{plural(count, 'GPU')} under MIG or time-slicing {verb} left out.")
    hint = "Does it scrape an exporter that names pods (-k), and do the filters match?"
    return _Source(prometheus.url, runs, notes, hint)


def _read_trace(path: Path) -> _Source:
    from aliquot.monitor.advice.trace import from_trace

    data = read_file(path)
    with located(display_name(path)):
        runs = list(from_trace(data))
    return _Source(display_name(path), runs, notes=[], hint="No task in it ran on a GPU.")


def _read_history(start: int, end: int) -> _Source:
    from aliquot.host.history import recall
    from aliquot.monitor.advice.runs import from_history

    runs = [run for run in from_history(recall()) if run.ended >= start and run.began <= end]
    hint = "Jobs of aliquot run are recorded as they end. For a cluster, give --prometheus."
    return _Source("this machine", runs, notes=[], hint=hint)


def _show(report: "Report") -> None:
    from aliquot.monitor.advice.report import headline

    _show_workloads(report)
    _show_pools(report)
    lines = [printable(note) for note in report.notes]
    if report.workloads:
        lines.append(headline(report))
    print("\n".join(lines))


def _show_workloads(report: "Report") -> None:
    from aliquot.monitor.advice.report import HEADINGS, cells

    rows = table(*HEADINGS)
    for advice in report.workloads:
        rows.add_row(*map(printable, cells(advice)))
    if rows.rows:
        console().print(rows, "")
    for advice in report.workloads:
        lines = [advice.request] if advice.request else []
        lines += [note[:1].upper() + note[1:] for note in advice.notes]
        if lines:
            print(printable(advice.workload))
        for line in lines:
            print(f"  {printable(line)}")


def _show_pools(report: "Report") -> None:
    from aliquot.monitor.advice.report import POOL_HEADINGS, pool_cells

    # The last column is the saving, which needs a price.
    headings = POOL_HEADINGS[:-1] if report.saving_per_month is None else POOL_HEADINGS
    rows = table(*headings)
    for pool in report.pools:
        rows.add_row(*map(printable, pool_cells(pool)[: len(headings)]))
    if rows.rows:
        console().print("", rows, "")
