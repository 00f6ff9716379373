"""`aliquot replay`."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

import click

from aliquot.cli import completers, units
from aliquot.cli.inputs import FILE, STDIN, display_name, json_option, read_file
from aliquot.cli.text import console, print_json, printable, table
from aliquot.support.errors import InputError, located, suggestion

if TYPE_CHECKING:
    from rich.table import Table

    from aliquot.model.trace import TraceNode, TracePod
    from aliquot.placement.policy import Policy
    from aliquot.placement.trace_cluster import Outcome

_MAX_LOAD = 100
_HEADINGS = ("ALLOCATED", "TOO SMALL", "WRONG MODEL", "NO CPU", "NO HOST MEMORY", "IDLE")
_OUT_COLUMNS = ("name", "node", "devices")

_Pods = TypeVar("_Pods")


@click.command()
@click.argument("pods_file", metavar="PODS.csv", type=FILE)
@click.option("--nodes", "nodes_file", type=FILE, metavar="NODES.csv", required=True, help="The nodes to fill.")
@click.option(
    "--load",
    type=float,
    metavar="FACTOR",
    help="Shuffle, then drop or repeat pods until they ask for this times the GPUs.",
)
@click.option("--seed", type=units.whole(0), default=0, metavar="N", help="Of --load.")
@click.option("--seeds", type=units.whole(1, 1000), default=1, metavar="N", help="Average N seeds, from --seed up.")
@click.option(
    "--policy",
    "names",
    multiple=True,
    metavar="NAME",
    shell_complete=completers.policies,
    help="least-waste (the default), best-fit, binpack, spread or hami. May be repeated.",
)
@click.option("--compare", is_flag=True, help="Add every other policy.")
@click.option("--kube-cpu-pods", is_flag=True, help="Place pods with no GPU as the default kube-scheduler would.")
@click.option("--timed", is_flag=True, help="Follow creation_time and deletion_time, with a queue, and report waits.")
@click.option("--out", type=FILE, metavar="FILE", help="Write where each pod went, for the first policy and seed.")
@json_option
def command(
    pods_file: Path,
    nodes_file: Path,
    load: float | None,
    seed: int,
    seeds: int,
    names: tuple[str, ...],
    compare: bool,
    kube_cpu_pods: bool,
    timed: bool,
    out: Path | None,
    json: bool,
) -> None:
    """Run a trace through placement: how much GPU capacity is allocated, and where the rest is stranded.

    Without --load, pods are offered in file order. Each is placed at once or dropped, and none leaves.
    With --timed, pods come and go as in the trace, and one that doesn't fit waits.

    \b
    Example:
      aliquot replay examples/trace/pods.csv --nodes examples/trace/nodes.csv --load 1.3 --compare
    """
    from aliquot.model.trace import parse_pods
    from aliquot.placement.policy import DEFAULT_POLICY, POLICIES, policy_named
    from aliquot.placement.replay import at_load, replay

    policies = {name: policy_named(name) for name in names or [DEFAULT_POLICY]}
    if compare:
        policies.update(POLICIES)
    if timed:
        if load is not None or seeds > 1:
            raise InputError("--timed: the trace's times set the load and the order. Leave out --load and --seeds.")
        _replay_timed(pods_file, nodes_file, policies, kube_cpu_pods, out, json)
        return
    if load is not None and not 0 < load <= _MAX_LOAD:
        raise InputError(f"--load: {load:g} is not above 0 and at most {_MAX_LOAD}. For 130% of the GPUs, give 1.3.")
    if load is None and seeds > 1:
        raise InputError("--seeds: in file order every run is the same. Add --load, such as --load 1.3.")
    pods, nodes = _read(pods_file, nodes_file, parse_pods)
    _warn_of_absent_models(pods, nodes, pods_file)
    if out:
        _check_out(out, pods_file, nodes_file)

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in policies}
    for run_seed in range(seed, seed + seeds):
        with located("--load"):
            offers = pods if load is None else at_load(pods, nodes, load, run_seed)
        for name, policy in policies.items():
            outcomes, shares = replay(offers, nodes, policy, kube_cpu_pods)
            is_first_run = not any(runs.values())
            if out and is_first_run:
                _write(out, _OUT_COLUMNS, _out_rows(offers, outcomes))
            dropped = [outcome for outcome in outcomes if outcome.node is None]
            run = {"seed": None if load is None else run_seed, "offered": len(offers), "dropped": len(dropped)}
            runs[name].append(run | {f"{part}_percent": share for part, share in shares._asdict().items()})

    gpus = sum(node.gpus for node in nodes)
    if json:
        results = [{"policy": name, **_mean_shares(own), "runs": own} for name, own in runs.items()]
        first = {key: value for key, value in results[0].items() if key != "runs"}
        print_json({"version": 1, **first, "nodes": len(nodes), "gpus": gpus, "load": load, "policies": results})
    else:
        heading = f"Shares of {gpus:,} GPUs on {len(nodes):,} nodes, {_describe_order(load, seed, seeds)}.\n"
        console().print(heading, _policy_table(runs), sep="\n")


def _replay_timed(
    pods_file: Path, nodes_file: Path, policies: dict[str, "Policy"], kube_cpu_pods: bool, out: Path | None, json: bool
) -> None:
    from aliquot.cli import replay_timed
    from aliquot.model.trace import parse_timed_pods
    from aliquot.placement.timed_replay import timed_replay

    pods, nodes = _read(pods_file, nodes_file, parse_timed_pods)
    _warn_of_absent_models([each.pod for each in pods], nodes, pods_file)
    if out:
        _check_out(out, pods_file, nodes_file)
    results = {name: timed_replay(pods, nodes, policy, kube_cpu_pods) for name, policy in policies.items()}
    if out:
        first_result = next(iter(results.values()))
        _write(out, replay_timed.OUT_COLUMNS, replay_timed.out_rows(pods, first_result))
    if json:
        replay_timed.print_as_json(pods, nodes, results)
    else:
        replay_timed.print_as_text(pods, nodes, results)


def _mean_shares(runs: list[dict[str, Any]]) -> dict[str, float]:
    keys = [key for key in runs[0] if key.endswith("_percent")]
    return {key: _mean(runs, key) for key in keys}


def _mean(runs: list[dict[str, Any]], key: str) -> float:
    return fmean(run[key] for run in runs)


def _describe_order(load: float | None, first_seed: int, seeds: int) -> str:
    if load is None:
        return "in file order"
    if seeds == 1:
        return f"at load {load:g}, seed {first_seed}"
    return f"at load {load:g}, the mean of seeds {first_seed} to {first_seed + seeds - 1}"


def _policy_table(runs_by_policy: dict[str, list[dict[str, Any]]]) -> "Table":
    rows = table("POLICY", *_HEADINGS, "PODS DROPPED")
    for name, runs in runs_by_policy.items():
        shares = [f"{share:.2f}%" for share in _mean_shares(runs).values()]
        rows.add_row(name, *shares, f"{_mean(runs, 'dropped'):.0f} of {_mean(runs, 'offered'):.0f}")
    return rows


def _read(pods_file: Path, nodes_file: Path, parse_pods: Callable[[bytes], _Pods]) -> tuple[_Pods, list["TraceNode"]]:
    from aliquot.model.trace import parse_nodes

    pods_data = read_file(pods_file)
    nodes_data = read_file(nodes_file)
    with located(display_name(pods_file)):
        pods = parse_pods(pods_data)
    with located(display_name(nodes_file)):
        nodes = parse_nodes(nodes_data)
    return pods, nodes


def _warn_of_absent_models(pods: Sequence["TracePod"], nodes: Sequence["TraceNode"], pods_file: Path) -> None:
    models = {node.model for node in nodes if node.gpus}
    unplaceable = [pod for pod in pods if pod.gpus and pod.models and models.isdisjoint(pod.models)]
    if unplaceable:
        model = min(unplaceable[0].models)
        problem = f"{len(unplaceable)} of the pods allow only models that no node has, such as {model[:80]}."
        print(printable(f"aliquot: {display_name(pods_file)}: {problem}{suggestion(model, models)}"), file=sys.stderr)


def _check_out(out: Path, *inputs: Path) -> None:
    if out == STDIN:
        raise InputError("--out: the report goes to stdout. Give a file's name.")
    try:
        if out.exists() and any(path != STDIN and out.samefile(path) for path in inputs):
            raise InputError(f"--out: {out} is one of the inputs. Give another name.")
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Check --out.") from None


def _out_rows(offers: Sequence["TracePod"], outcomes: Sequence["Outcome"]) -> Iterator[tuple[object, ...]]:
    """Yield where each pod went. A repeated pod keeps its name, so that every row can be looked up in the trace."""
    for pod, (node, devices) in zip(offers, outcomes, strict=True):
        yield pod.name, node, ";".join(map(str, devices))


def _write(out: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    try:
        with out.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(rows)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Check --out.") from None
