import math
import os
import re
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from aliquot.monitor.advice.report import Report
    from aliquot.monitor.advice.runs import Run
    from aliquot.monitor.remote import Credentials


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
    "--min-hours",
    type=units.duration("1h", unit="h"),
    default="24h",
    metavar="DURATION",
    help="To watch a service before advising.",
)
@click.option("-n", "--namespace", metavar="NAME", help="Advise only its pods.")
@click.option("--match", multiple=True, metavar="LABEL=VALUE", help="Only these series. May be repeated.")
@click.option("--header", multiple=True, metavar="NAME:VALUE", help="To send to Prometheus. May be repeated.")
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
    from aliquot.monitor.advice.sizing import Rules

    if prometheus and trace:
        raise InputError("one source is read at a time. Give --prometheus or --trace.")
    if prometheus is None and (namespace or match or header or user or cacert):
        raise InputError("--namespace, --match, --header, --user and --cacert are for a cluster. Add --prometheus.")
    rules, prices = (
        Rules(load_config(config), headroom / 100, math.ceil(min_hours), namespace),
        dict(map(_price, price)),
    )
    start, end = _period(window, until)
    if prometheus is not None:
        source, runs, notes = _cluster(prometheus, _credentials(user, cacert, header), match, start, end)
        hint = "Does it scrape an exporter that names pods (-k), and do the filters match?"
    elif trace:
        source, runs, notes, hint = display_name(trace), _traced(trace), [], "No task in it ran on a GPU."
    else:
        from aliquot.host.history import recall
        from aliquot.monitor.advice.runs import from_history

        runs = [run for run in from_history(recall()) if run.ended >= start and run.began <= end]
        source, notes, hint = (
            "this machine",
            [],
            "Jobs of aliquot run are recorded as they end. For a cluster, give --prometheus.",
        )
    report = advise(source, runs, rules, prices, notes if runs else [f"No use was found for {source}. {hint}", *notes])
    if json:
        print_json(msgspec.to_builtins(report))
    else:
        _show(report)
    if html:
        try:
            html.write_text(page(report), encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"{html}: {error.strerror}. Give --html another path.") from None


def _price(text: str) -> tuple[str, float]:
    model, _, amount = text.rpartition("=")
    if not re.fullmatch(r"[$€£¥]?\d{1,9}(\.\d{1,9})?", amount := amount.strip()):
        raise InputError(f"--price: {text[:40]!r} is no price. Write one such as 2.50, or A100=2.50.")
    return model.strip(), float(amount.lstrip("$€£¥"))


def _period(window: float, until: str | None) -> tuple[int, int]:
    try:
        end = math.ceil(datetime.fromisoformat(until).timestamp() if until else time.time())
    except (ValueError, OverflowError):
        raise InputError(f"--until: {(until or '')[:40]!r} is no time. Write one such as 2026-01-31T12:00.") from None
    return end - math.ceil(window), end


def _credentials(user: str | None, cacert: Path | None, written: tuple[str, ...]) -> "Credentials":
    from aliquot.monitor.remote import Credentials

    token = os.environ.get("ALIQUOT_TOKEN", "").strip()
    headers = {}
    for text in (*[f"Authorization: Bearer {token}"] * bool(token), *written):
        if not (header := re.fullmatch(r"([\w-]+): *([ -~]*)", text, re.ASCII)):
            # Not quoted, as it may be a secret.
            raise InputError("--header, or ALIQUOT_TOKEN, can't be sent. Write NAME:VALUE on one line, in ASCII.")
        headers[header[1]] = header[2]
    return Credentials(login(user), cacert, headers)


def _cluster(
    url: str, credentials: "Credentials", match: tuple[str, ...], start: int, end: int
) -> tuple[str, list["Run"], list[str]]:
    from aliquot.monitor.advice.cluster import Reader
    from aliquot.monitor.advice.prometheus import Prometheus

    if bad := [text for text in match if not re.match(r"[A-Za-z_]\w*=", text, re.ASCII)]:
        raise InputError(f"--match: {bad[0][:40]!r} names no label. Write it like cluster=prod.")
    prometheus = Prometheus(
        url, credentials, {name: value for name, _, value in (text.partition("=") for text in match)}
    )
    reader = Reader(prometheus, start, end)
    runs = list(reader.runs())
    notes = [f"Prometheus warns: {warning}" for warning in prometheus.warnings]
    if count := len(reader.left_out):
        notes.append(
            f"{count} GPU{'s' * (count > 1)} under MIG or time-slicing {'are' if count > 1 else 'is'} left out."
        )
    return prometheus.url, runs, notes


def _traced(path: Path) -> list["Run"]:
    from aliquot.monitor.advice.trace import from_trace

    data = read_file(path)
    with located(display_name(path)):
        return list(from_trace(data))


def _show(report: "Report") -> None:
    from aliquot.monitor.advice.report import HEADINGS, POOL_HEADINGS, cells, headline, pool_cells

    workloads, pools = table(*HEADINGS), table(*POOL_HEADINGS[: None if report.saving_per_month is not None else -1])
    for advice in report.workloads:
        workloads.add_row(*map(printable, cells(advice)))
    for pool in report.pools:
        pools.add_row(*map(printable, pool_cells(pool)[: len(pools.columns)]))
    if workloads.rows:
        console().print(workloads, "")
    for advice in report.workloads:
        if lines := [*filter(None, [advice.request]), *(note[:1].upper() + note[1:] for note in advice.notes)]:
            print(printable(advice.workload), *(f"  {printable(line)}" for line in lines), sep="\n")
    if pools.rows:
        console().print("", pools, "")
    print(*map(printable, report.notes), *[headline(report)] * bool(report.workloads), sep="\n")
