"""Sweeps: a grid of parameters, one table of their results, and a folder to hand on."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from aliquot.flow.tasks import Handle, engine_for, running, task
from aliquot.support.errors import InputError, located

_MOST_COMBINATIONS = 10**6


def grid(axes: Mapping[str, Iterable[Any]] | None = None, /, **more: Iterable[Any]) -> list[dict[str, Any]]:
    """A dict for each combination, with the last axis changing fastest. A dry run has only the first."""
    written = {**(axes or {}), **more}
    values = {name: _axis_values(axis) for name, axis in written.items()}
    count = prod(len(axis) for axis in values.values())
    if count > _MOST_COMBINATIONS:
        raise InputError(f"this grid has {count:,} combinations, and the limit is {_MOST_COMBINATIONS:,}.")
    if running and running[-1].dry_run:
        values = {name: axis[:1] for name, axis in values.items()}
    return [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]


def _axis_values(axis: Any) -> Sequence[Any]:
    if isinstance(axis, range):
        return axis  # It may be too long to list, and is counted first.
    if isinstance(axis, Iterable) and not isinstance(axis, str):
        return list(axis)
    return [axis]


# Work folders and task hashes hold this function's module and name, so neither can change.
# With `debug`, the run shows its warnings.
@task(name="combine_csvs", outputs="*.csv", debug=True)
def merge(parts: list[tuple[dict[str, Any], Path]], renamable: Sequence[str] = ()) -> None:
    from aliquot.flow.output.tables import combine

    for warning in combine(parts, Path(), renamable):
        print(f"aliquot: combine_csvs: {warning}", file=sys.stderr)


def combine_csvs(handles: Iterable[Handle], columns: Sequence[str] | None = None, **options: Any) -> Handle:
    """Joins these tasks' CSV files into one for each name, with the tasks' arguments as the first columns.

    `columns` chooses among the arguments, and `options` are the resources of the task that does it.
    """
    from aliquot.flow.output.labels import label_calls

    engine = engine_for("combine_csvs")
    handles = list(handles)
    for handle in handles:
        if not isinstance(handle, Handle):
            raise InputError(f"combine_csvs takes tasks' handles, and not a {type(handle).__name__}.")
    if not handles:
        raise InputError("combine_csvs has no results to combine.")
    with located("combine_csvs"):
        labels = label_calls(engine, handles, columns)
    parts = []
    for handle, row in zip(handles, labels.rows, strict=True):
        if not handle.call.ignores_failure or engine.succeeds(handle):
            parts.append((row, handle.file()))
    if not parts:
        raise InputError("combine_csvs has no results to combine.")
    merging = merge.with_options(**options) if options else merge
    # Even an empty second argument would change the hash that earlier releases gave the call.
    combined: Handle = merging(parts, labels.derived) if labels.derived else merging(parts)
    return combined


def deliver(*handles: Handle | Sequence[Handle], **named: Handle) -> Path:
    """Once the run has succeeded, copies these results to a folder that records how they were made.

    Returns that folder's path.
    """
    return engine_for("deliver").deliver(handles, named)
