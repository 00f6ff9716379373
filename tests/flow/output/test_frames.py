"""The real libraries read back what is delivered. They are slow to import, so only these tests do."""

import csv
import json
import pickle
from datetime import datetime

import numpy as np

from aliquot.flow.output.plain import as_json
from aliquot.flow.output.saving import save_result


def saved(value, folder, **libraries):
    """The suffixes of the value's files, and what the last one's reader gives."""
    folder.mkdir()
    files = save_result(value, "it", folder, folder / "work")
    assert sorted(folder.iterdir()) == sorted(path for path, _ in files)
    path, reader = files[-1]
    return " ".join(path.suffix for path, _ in files), eval(reader, {"path": path, "pickle": pickle, **libraries})


def test_pandas_reads_back_its_frames(tmp_path):
    import pandas as pd

    plain = pd.DataFrame({"step": range(500), "loss": np.linspace(1, 0, 500), "name": ["a\rb", " c"] * 250})
    plain.loc[3, "loss"] = np.nan
    cases = [
        (plain, ".csv"),
        (plain.set_index(["name", "step"]), ".csv"),
        (plain.groupby("name").agg({"loss": ["min", "max"]}), ".csv"),
        (plain.assign(name="007"), ".csv .parquet"),
        (plain.astype({"name": "category"}).assign(day=pd.Timestamp("2020-01-02", tz="UTC")), ".csv .parquet"),
        (pd.DataFrame({"mixed": [1, "1"]}), ".csv .pkl"),
        (pd.DataFrame({"weights": [np.arange(5000)]}), ".parquet"),
    ]
    for number, (frame, suffixes) in enumerate(cases):
        found, read = saved(frame, tmp_path / str(number), pandas=pd)
        assert found == suffixes
        pd.testing.assert_frame_equal(read, frame, check_exact=True)
    with open(tmp_path / "3/it.csv", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["007"] * 500

    means = plain.groupby("name")["loss"].mean()
    assert saved(means, tmp_path / "series", pandas=pd)[1]["loss"].equals(means)
    save_result({"steps": plain["step"], "frames": [plain]}, "it", tmp_path, tmp_path / "work")
    assert json.loads((tmp_path / "it.json").read_text()) == {"steps": list(range(500)), "frames": ["it/frames-0.csv"]}
    assert as_json(pd.DataFrame({"n": pd.array([2**60, None]), "x": [0.5, 1]}, index=["a", "b"])) == {
        "columns": ["n", "x"],
        "index": ["a", "b"],
        "data": [[2**60, 0.5], [None, 1.0]],
    }


def test_polars_and_arrow_read_back_their_tables(tmp_path):
    import polars as pl
    import pyarrow as pa

    cases = [
        (pl.DataFrame({"n": range(500)}), ".csv"),
        (pl.DataFrame({"day": [datetime(2020, 1, 2)]}), ".csv .parquet"),
        (pl.DataFrame({"sizes": [[8, 8]]}), ".parquet"),
        (pa.table({"n": range(500)}), ".parquet"),
        (pa.table({"day": pa.array([1], pa.timestamp("s"))}), ".arrow"),
    ]
    for number, (table, suffixes) in enumerate(cases):
        found, read = saved(table, tmp_path / str(number), polars=pl, pyarrow=pa)
        assert found == suffixes
        assert read.equals(table)
    assert as_json(pa.chunked_array([[2**60 + 1, None]])) == [2**60 + 1, None]
    assert as_json([pl.Series("n", [1]), pa.table({"n": [1]})]) == [{"columns": ["n"], "data": [[1]]}] * 2


def test_scipy_and_xarray_read_back_their_arrays(tmp_path):
    import scipy.sparse
    import scipy.stats
    import xarray as xr

    matrix = scipy.sparse.eye_array(3, format="dok")
    found, read = saved(matrix, tmp_path / "sparse", scipy=scipy)
    assert (found, read.toarray().tolist()) == (".npz", np.eye(3).tolist())
    assert as_json(matrix) == {"shape": [3, 3], "coords": [[0, 1, 2], [0, 1, 2]], "data": [1, 1, 1]}
    assert {"slope", "intercept_stderr"} <= as_json(scipy.stats.linregress([1, 2, 3], [1, 3, 4])).keys()

    losses = xr.DataArray([0.5, 0.25], coords={"rate": [0.1, 0.2]}, name="loss")
    for number, (array, suffix) in enumerate([(losses, ".nc"), (losses.to_dataset().assign_attrs(a={}), ".pkl")]):
        found, read = saved(array, tmp_path / str(number), xarray=xr)
        assert found == suffix
        assert read.identical(array)
    assert as_json(losses)["coords"]["rate"]["data"] == [0.1, 0.2]
