"""Data frames of pandas, Polars and Arrow, in files that those read back.

A frame is written as CSV, which anything reads. If its library doesn't get the same frame back from that, as with
dates, categories or text such as "007", an exact copy goes beside it.
"""

import importlib
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aliquot.flow.output.arrays import Saved, save_pickle, with_suffix
from aliquot.flow.output.fields import is_instance, text_of


def is_frame(value: Any) -> bool:
    if is_instance(value, "pandas", "Series"):
        return not _is_like_a_list(value)
    return (
        is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "polars", "DataFrame", "Series")
        or is_instance(value, "pyarrow", "Table", "RecordBatch")
    )


def _is_like_a_list(series: Any) -> bool:
    return _has_default_index(series) and series.dtype.kind in "biufO" and series.dtype.name != "category"


def _has_default_index(frame: Any) -> bool:
    index = frame.index
    counts_rows = index.dtype.kind == "i" and index.equals(sys.modules["pandas"].RangeIndex(len(index)))
    return bool(counts_rows and index.name is None)


def as_table(frame: Any) -> dict[str, Any]:
    """Return a frame's columns and rows as lists, whose items may still be of any type."""
    if hasattr(type(frame), "to_frame"):
        frame = frame.to_frame()
    if is_instance(frame, "pandas", "DataFrame"):
        rows = [row[1:] for row in frame.itertuples(name=None)]
        return {"columns": list(frame.columns), "index": list(frame.index), "data": rows}
    if is_instance(frame, "polars", "DataFrame"):
        return {"columns": frame.columns, "data": _polars_rows(frame)}
    columns = [column.to_pylist() for column in frame.columns]
    return {"columns": frame.column_names, "data": list(zip(*columns, strict=True))}


def _polars_rows(frame: Any) -> Any:
    polars = sys.modules["polars"]
    nanoseconds = polars.selectors.datetime("ns") | polars.selectors.duration("ns")
    return frame.with_columns(nanoseconds.dt.to_string()).rows()  # Python's own times stop at microseconds.


def save_frame(frame: Any, stem: Path) -> list[Saved]:
    """Write a frame to `stem`, with the suffix of each format. The last file is the exact one."""
    if is_instance(frame, "pyarrow", "Table", "RecordBatch"):
        return [_save_arrow(frame, stem)]
    if hasattr(type(frame), "to_frame"):
        frame = frame.to_frame()
    if is_instance(frame, "polars", "DataFrame"):
        return _save_polars(frame, stem)
    return _save_pandas(frame, stem)


def _holds(check: Callable[[], Any]) -> bool:
    """Return whether a library writes or reads a format as hoped. Each has its own errors for what it can't."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return check() is not False
    return False


def _save_pandas(frame: Any, stem: Path) -> list[Saved]:
    pandas = sys.modules["pandas"]

    def is_same(other: Any) -> bool:
        pandas.testing.assert_frame_equal(other, frame, check_exact=True, check_freq=False)
        return True

    def csv_gives_same(path: Path, options: dict[str, Any]) -> bool:
        return is_same(pandas.read_csv(path, **options))

    saved = []
    if _has_only_scalars(frame):
        path = with_suffix(stem, ".csv")
        options = _write_pandas_csv(frame, path)
        # Unless it is asked to, an older pandas doesn't read a float's last digit exactly.
        for each in (options, options | {"float_precision": "round_trip"}):
            if _holds(partial(csv_gives_same, path, each)):
                return [Saved(path, _csv_reader(each))]
        saved.append(Saved(path, _csv_reader(options)))
    parquet = with_suffix(stem, ".parquet")
    if _holds(lambda: frame.to_parquet(parquet)) and _holds(lambda: is_same(pandas.read_parquet(parquet))):
        return [*saved, Saved(parquet, "pandas.read_parquet(path)")]
    parquet.unlink(missing_ok=True)
    return [*saved, save_pickle(frame, stem)]


def _csv_reader(options: dict[str, Any]) -> str:
    named = [f"{name}={value!r}" for name, value in options.items()]
    return f"pandas.read_csv({', '.join(['path', *named])})"


def _has_only_scalars(frame: Any) -> bool:
    """Return whether CSV can hold every cell. It would hold an array, say, as its display, with the middle left out."""
    pandas = sys.modules["pandas"]
    columns = [column for _, column in frame.items()]
    for axis in frame.axes:
        columns += [axis.get_level_values(level) for level in range(axis.nlevels)]
    for column in columns:
        if column.dtype.kind in "biufcmM" or isinstance(column.dtype, pandas.StringDtype):
            continue
        for cell in column:
            has_text = pandas.api.types.is_scalar(cell) or text_of(cell) is not None
            if isinstance(cell, bytes) or not has_text:
                return False
    return True


def _write_pandas_csv(frame: Any, path: Path) -> dict[str, Any]:
    """Return the options that read it back."""
    options: dict[str, Any] = {}
    has_index = not _has_default_index(frame) or frame.columns.nlevels > 1
    if has_index:
        options["index_col"] = list(range(frame.index.nlevels))
    if frame.columns.nlevels > 1:
        options["header"] = list(range(frame.columns.nlevels))
    # With this ending, the csv module puts quotes around a cell that holds either character.
    frame.to_csv(path, index=has_index, lineterminator="\r\n", errors="backslashreplace")
    return options


def _save_polars(frame: Any, stem: Path) -> list[Saved]:
    polars = sys.modules["polars"]
    if polars.Object in frame.dtypes:
        raise ValueError("Polars can't write a column of Python objects")

    def is_same(other: Any) -> bool:
        return bool(other.schema == frame.schema and other.equals(frame))

    saved = []
    path = with_suffix(stem, ".csv")
    if _holds(lambda: frame.write_csv(path)):
        saved.append(Saved(path, "polars.read_csv(path)"))
        if _holds(lambda: is_same(polars.read_csv(path, glob=False))):
            return saved
    else:
        path.unlink(missing_ok=True)
    parquet = with_suffix(stem, ".parquet")
    frame.write_parquet(parquet)
    return [*saved, Saved(parquet, "polars.read_parquet(path)")]


def _save_arrow(table: Any, stem: Path) -> Saved:
    pyarrow = sys.modules["pyarrow"]
    if isinstance(table, pyarrow.RecordBatch):
        table = pyarrow.Table.from_batches([table])
    path = with_suffix(stem, ".parquet")

    def parquet_keeps_types() -> bool:
        parquet = importlib.import_module("pyarrow.parquet")
        parquet.write_table(table, path)
        return bool(parquet.read_table(path).schema.equals(table.schema))

    if _holds(parquet_keeps_types):
        return Saved(path, "pyarrow.parquet.read_table(path)")
    path.unlink(missing_ok=True)
    path = with_suffix(stem, ".arrow")
    importlib.import_module("pyarrow.feather").write_feather(table, path)
    return Saved(path, "pyarrow.feather.read_table(path)")
