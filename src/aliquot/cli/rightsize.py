"""`aliquot rightsize`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import units
from aliquot.cli.advise import connect_to_prometheus, header_option, match_option, min_hours_option
from aliquot.cli.inputs import (
    cacert_option,
    config_option,
    json_option,
    kubeconfig_option,
    load_config,
    log_format_option,
    print_warnings,
    user_option,
)
from aliquot.cli.text import console, print_json, printable, table
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.config.config import Config
    from aliquot.kube.client.api import Api
    from aliquot.rightsize.controller import Controller
    from aliquot.rightsize.report import Report


@click.command()
@click.option("--prometheus", required=True, metavar="URL", help="A bearer token goes in ALIQUOT_TOKEN.")
@click.option(
    "--window", type=units.duration("1h", "400d"), default="8d", metavar="DURATION", help="How far to look back."
)
@min_hours_option
@click.option(
    "--interval",
    type=units.duration("1s", "15m"),
    default="1m",
    metavar="DURATION",
    help="How often to read Prometheus.",
)
@click.option("--once", is_flag=True, help="Make one pass, and print what it found and did.")
@click.option("--dry-run", is_flag=True, help="Do as --once does, and change nothing.")
@click.option("--aliquot-namespace", metavar="NAME", help="By default the service account's, or aliquot-system.")
@match_option
@header_option
@user_option
@cacert_option
@config_option
@kubeconfig_option
@log_format_option
@json_option
def command(
    prometheus: str,
    window: float,
    min_hours: float,
    interval: float,
    once: bool,
    dry_run: bool,
    aliquot_namespace: str | None,
    match: tuple[str, ...],
    header: tuple[str, ...],
    user: str | None,
    cacert: Path | None,
    config: tuple[Path, ...],
    kubeconfig: Path | None,
    log_format: str,
    json: bool,
) -> int:
    """Apply what `aliquot advise` suggests, to the workloads that opt in.

    A pod opts in with the annotation aliquot.io/right-size: auto, initial or report. Running pods are resized, new ones
    are cut at admission, and a cut is undone when a job reaches its limit.

    \b
    Examples:
      aliquot rightsize --prometheus http://localhost:9090 --dry-run
      aliquot rightsize --prometheus http://prometheus.monitoring:9090
    """
    import asyncio

    import msgspec

    from aliquot.cli.serving import serve
    from aliquot.kube.client.api import connect
    from aliquot.kube.client.identity import own_namespace
    from aliquot.monitor.advice.rules import Rules
    from aliquot.rightsize.controller import Controller, ReportLog, Settings
    from aliquot.rightsize.evidence import History

    if json and not (once or dry_run):
        raise InputError("--json prints one pass. Add --once, or use --log-format json.")
    if window < 3600 * min_hours:
        raise InputError("--window is shorter than --min-hours, so no service would ever be cut. Lengthen it.")
    history = History(connect_to_prometheus(prometheus, user, cacert, header, match), window)
    given_config = load_config(config) if config else None

    async def controller(api: "Api") -> "Controller":
        rules = Rules(given_config or await _installed_config(api), least_hours=min_hours)
        namespace = aliquot_namespace or await own_namespace(api)
        return Controller(api, history, Settings(rules, window, interval, namespace, dry_run))

    async def one_pass() -> "Report":
        async with connect(kubeconfig) as api:
            return await (await controller(api)).run_once()

    async def run() -> None:
        async with connect(kubeconfig) as api:
            await (await controller(api)).run(ReportLog())

    if not (once or dry_run):
        serve(run(), log_format)
        return 0
    report = asyncio.run(one_pass())
    if json:
        print_json(msgspec.to_builtins(report))
    else:
        _show(report, dry_run)
    for problem in report.problems:
        print(f"aliquot: {printable(problem)}", file=sys.stderr)
    return 1 if report.problems else 0


async def _installed_config(api: "Api") -> "Config":
    from aliquot.kube.inspect.live import installed_settings

    installed = await installed_settings(api)
    if installed.warning:
        print(f"aliquot: {installed.warning}", file=sys.stderr)
    print_warnings(installed.config)
    return installed.config


def _show(report: "Report", dry_run: bool) -> None:
    rows = table("WORKLOAD", "MODE", "ASKED", "SIZE", "STATUS")
    for row in report.workloads:
        cells = (row.workload, row.mode, str(row.asked or "?"), str(row.size or ""), row.status.replace("-", " "))
        rows.add_row(*map(printable, cells))
    if report.workloads:
        console().print(rows, "")
    else:
        print("No workload opts in. Give a pod template the annotation aliquot.io/right-size: auto, or report.")
    for row in report.workloads:
        print(printable(f"{row.workload}: {row.reason}"))
    for event in report.events:
        print(printable(f"{event.pod}: {event.reason}: {event.message}"))
    for resize in report.resizes:
        print(printable(f"{'Would ask' if dry_run else 'Asked'} to resize {resize.container} of {resize.pod}."))
