"""What `aliquot replay --timed` prints and writes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from aliquot.cli.text import console, print_json, table
from aliquot.model.trace import TimedPod, TraceNode
from aliquot.placement.timed_replay import TimedReplay
from aliquot.placement.timed_summary import Period, Size, periods, waits_by_size
from aliquot.support.text import plural

if TYPE_CHECKING:
    from rich.table import Table

OUT_COLUMNS = ("name", "node", "devices", "start_time", "end_time")
_PERIODS_IN_TEXT = 12
_PERIODS_IN_JSON = 200

Results = Mapping[str, TimedReplay]  # by policy


def out_rows(pods: Sequence[TimedPod], result: TimedReplay) -> Iterator[tuple[object, ...]]:
    for (pod, _, lifetime_s), run in zip(pods, result.runs, strict=True):
        if run is None:
            yield pod.name, None, None, None, None
            continue
        ended_s = None if lifetime_s is None else run.started_s + lifetime_s
        yield pod.name, run.outcome.node, ";".join(map(str, run.outcome.devices)), run.started_s, ended_s


def print_as_json(pods: Sequence[TimedPod], nodes: Sequence[TraceNode], results: Results) -> None:
    policies = [{"policy": name, **_summary(pods, result)} for name, result in results.items()]
    gpus = sum(node.gpus for node in nodes)
    print_json({"version": 1, "timed": True, "nodes": len(nodes), "gpus": gpus, "policies": policies})


def _summary(pods: Sequence[TimedPod], result: TimedReplay) -> dict[str, Any]:
    (overall,) = periods(result.moments, 1)
    return {
        "waits": [size._asdict() | waits._asdict() for size, waits in waits_by_size(pods, result.runs).items()],
        "overall": overall._asdict(),
        "periods": [period._asdict() for period in periods(result.moments, _PERIODS_IN_JSON)],
    }


def print_as_text(pods: Sequence[TimedPod], nodes: Sequence[TraceNode], results: Results) -> None:
    gpus = sum(node.gpus for node in nodes)
    screen = console()
    screen.print(f"Waits of {plural(len(pods), 'pod')} for {plural(gpus, 'GPU')} on {plural(len(nodes), 'node')}.\n")
    screen.print(_waits_table(pods, results))
    if any(None in result.runs for result in results.values()):
        screen.print("\nA pod never starts if no node could hold it, or if pods that never end keep its room.")

    screen.print("\nIn use, as the mean over time and the most at once.\n")
    overall = {name: periods(result.moments, 1)[0] for name, result in results.items()}
    screen.print(_use_table("POLICY", list(overall.items())))

    first_name, first_result = next(iter(results.items()))
    began_s = first_result.moments[0].time_s
    timeline = [(_span(each.start_s - began_s), each) for each in periods(first_result.moments, _PERIODS_IN_TEXT)]
    screen.print(f"\nThe same for {first_name}, from the first pod's arrival.\n")
    screen.print(_use_table("FROM", timeline))


def _waits_table(pods: Sequence[TimedPod], results: Results) -> "Table":
    rows = table("REQUEST", "POLICY", "PODS", "WAITED", "NEVER STARTED", "MEAN", "MEDIAN", "95%", "LONGEST")
    by_policy = {name: waits_by_size(pods, result.runs) for name, result in results.items()}
    sizes = next(iter(by_policy.values()))
    for size in sizes:
        for name, by_size in by_policy.items():
            waits = by_size[size]
            counts = (waits.pods, waits.waited, waits.never_started)
            times_s = (waits.mean_s, waits.median_s, waits.p95_s, waits.longest_s)
            rows.add_row(_describe(size), name, *map(str, counts), *map(_span, times_s))
    return rows


def _use_table(heading: str, labelled: Sequence[tuple[str, Period]]) -> "Table":
    rows = table(heading, "GPUS", "MOST", "NODES", "MOST", "PODS WAITING", "MOST")
    for label, period in labelled:
        rows.add_row(
            label,
            f"{period.mean_gpus_in_use:.1f}",
            str(period.most_gpus_in_use),
            f"{period.mean_nodes_in_use:.1f}",
            str(period.most_nodes_in_use),
            f"{period.mean_pods_waiting:.1f}",
            str(period.most_pods_waiting),
        )
    return rows


def _describe(size: Size) -> str:
    if not size.gpus:
        return "no GPU"
    gpus = plural(size.gpus, "GPU")
    return f"part of {gpus}" if size.shared else gpus


def _span(seconds: float | None) -> str:
    """Return a time with one decimal, since policies are compared by it."""
    if seconds is None:
        return "-"
    for unit, unit_s in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.1f}{unit}"
    return f"{seconds:.0f}s"
