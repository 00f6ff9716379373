"""Sweeps: a grid of parameters, one table of their results, and a folder to hand on."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from aliquot.flow.tasks import Handle, engine_for, running, task
from aliquot.support.errors import InputError

_MOST_COMBINATIONS = 10**6


def grid(axes: Mapping[str, Iterable[Any]] | None = None, /, **more: Iterable[Any]) -> list[dict[str, Any]]:
    """A dict for each combination, with the last axis changing fastest. A dry run has only the first."""
    values = {
        name: axis
        if isinstance(axis, range)
        else list(axis)
        if isinstance(axis, Iterable) and not isinstance(axis, str)
        else [axis]
        for name, axis in {**(axes or {}), **more}.items()
    }
    if (count := prod(map(len, values.values()))) > _MOST_COMBINATIONS:
        raise InputError(f"this grid has {count:,} combinations, and the limit is {_MOST_COMBINATIONS:,}.")
    dry_run = bool(running) and running[-1].info.dry_run
    return [
        dict(zip(values, each, strict=True)) for each in product(*(v[:1] if dry_run else v for v in values.values()))
    ]


@task(name="combine_csvs", outputs="*.csv")
def merge(parts: list[tuple[dict[str, Any], Path]]) -> None:
    from aliquot.flow.output.tables import combine

    combine(parts, Path())


def combine_csvs(handles: Iterable[Handle], columns: Sequence[str] | None = None, **options: Any) -> Handle:
    """Joins these tasks' CSV files into one for each name, with the tasks' arguments as the first columns.

    `columns` chooses among the arguments, and `options` are the resources of the task that does it.
    """
    engine, parts = engine_for("combine_csvs"), []
    for handle in handles:
        if not isinstance(handle, Handle):
            raise InputError(f"combine_csvs takes tasks' handles, and not a {type(handle).__name__}.")
        given = handle.node.parameters
        if missing := set(columns or ()) - given.keys():
            raise InputError(f"combine_csvs: {handle.node.label} has no argument {min(missing)}.")
        if handle.node.resources.on_failure != "ignore" or engine.succeeds(handle):
            parts.append((given if columns is None else {name: given[name] for name in columns}, handle.file()))
    if not parts:
        raise InputError("combine_csvs has no results to combine.")
    combined: Handle = (merge.with_options(**options) if options else merge)(parts)
    return combined


def deliver(*handles: Handle | Sequence[Handle], **named: Handle) -> Path:
    """Once the run has succeeded, copies these results to a folder that records how they were made. Returns that."""
    from aliquot.flow.engine.deliverables import plan_delivery

    return plan_delivery(engine_for("deliver"), handles, named)
