"""`aliquot defrag`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import units
from aliquot.cli.inputs import config_option, json_option, kubeconfig_option
from aliquot.cli.text import console, print_json, printable, table
from aliquot.support.errors import InputError
from aliquot.support.text import plural

if TYPE_CHECKING:
    from aliquot.kube.client.api import Api
    from aliquot.kube.defrag.report import Report
    from aliquot.kube.inspect.live import Installed


@click.command()
@click.option("--node", metavar="NAME", help="Free this node's devices. By default, the node that takes fewest moves.")
@click.option("--pod", metavar="[NAMESPACE/]NAME", help="Make room for this pending pod instead.")
@click.option("--apply", is_flag=True, help="Evict the pods, hold their new places, and wait until they are bound.")
@click.option(
    "--timeout",
    type=units.duration("5s", "1h"),
    default="5m",
    metavar="DURATION",
    help="How long --apply holds the places and waits, beyond the pods' grace period.",
)
@click.option("--effort", type=units.whole(1, 1000), default=1, metavar="N", help="Search N times as long.")
@config_option
@kubeconfig_option
@json_option
def command(
    node: str | None,
    pod: str | None,
    apply: bool,
    timeout: float,
    effort: int,
    config: tuple[Path, ...],
    kubeconfig: Path | None,
    json: bool,
) -> int:
    """Find the fewest moves that free a node, or make room for a pending pod.

    A move evicts a pod, and its controller makes a new one. Only pods with the annotation aliquot.io/movable: "true"
    are moved, within their disruption budgets. Without --apply nothing is changed.

    \b
    Examples:
      aliquot defrag
      aliquot defrag --pod research/train --apply
    """
    if node is not None and pod is not None:
        raise InputError("--node and --pod are two goals. Give one of them.")

    import msgspec

    from aliquot.cli.live import on_cluster
    from aliquot.kube.defrag.cluster import read_cluster
    from aliquot.kube.defrag.mover import Mover
    from aliquot.kube.defrag.planner import plan_room_for, plan_to_free

    def say(line: str) -> None:
        print(printable(line), file=sys.stderr if json else sys.stdout, flush=True)

    async def ask(api: "Api", installed: "Installed") -> "Report":
        cluster = await read_cluster(api, installed.config)
        if held := sorted({entry.node for entry in cluster.cache.holds.entries}):
            print(f"aliquot: warning: another run holds room on {', '.join(held)}.", file=sys.stderr)
        if pod is None:
            report, plan, waiting = plan_to_free(cluster, node, effort)
        else:
            report, plan, waiting = plan_room_for(cluster, pod, effort)
        if not json:
            _show(report)
        if plan and plan.moves and apply:
            report.applied = await Mover(api, cluster, plan, waiting, say).run(timeout)
        return report

    report = on_cluster(kubeconfig, config, ask)
    if json:
        print_json(msgspec.to_builtins(report))
    elif report.applied and report.applied.done:
        print("Done.")
    elif report.status == "planned" and report.moves and not apply:
        print("Nothing was changed. Add --apply to make the moves.")
    if report.applied and not report.applied.done:
        print(f"aliquot: {printable(report.applied.reason)}", file=sys.stderr)
        return 1
    return 0 if report.status == "planned" else 1


def _show(report: "Report") -> None:
    rows = table("POD", "FROM", "TO")
    for move in report.moves:
        cells = (f"{move.namespace}/{move.pod}", ", ".join(move.old_place.devices), ", ".join(move.new_place.devices))
        rows.add_row(*map(printable, cells))
    if report.moves:
        console().print(rows, "")
    print(printable(_summary(report)), flush=True)
    for blocker in report.blockers:
        for reason in blocker.reasons:
            print(printable(f"  {blocker.namespace}/{blocker.pod}: {reason}"))
    # A search that had no right to start has no bound, and more effort would change nothing.
    if not report.proven and report.at_least is not None:
        print(_doubt(report), flush=True)


def _summary(report: "Report") -> str:
    goal = f"free {report.node or 'a node'}"
    if report.pod:
        goal = f"make room for {report.pod}"
    if report.room:
        goal += f" on {', '.join(report.room.devices)}"
    moves = plural(len(report.moves), "move")

    if report.status == "none":
        verdict = "No moves would" if report.proven else "Found no moves that"
        return f"{verdict} {goal}: {report.reason}."
    if report.status == "blocked":
        return f"{moves} would {goal}, but not all may be made:"
    if report.moves:
        return f"{moves} would {goal}. No fewer would do." if report.proven else f"{moves} would {goal}."
    if report.pod:
        return f"{report.pod} needs no move for {report.node}: {report.reason or 'it fits there as things are'}."
    return f"{report.node} needs no move: no pod is staying on its devices."


def _doubt(report: "Report") -> str:
    plan = "a shorter plan" if report.status == "planned" else "a plan that may be made"
    least = plural(report.at_least or 0, "move")
    doubt = f"The search could not rule out {plan}, of at least {least}."
    return f"{doubt} It ran out of steps: try a higher --effort." if report.out_of_steps else doubt
