"""Arrays and tensors: which of them JSON holds, and files for the rest."""

import importlib
import math
import pickle
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow.output.fields import is_instance

_MOST_ELEMENTS_IN_JSON = 10**7  # As a list, more would take gigabytes of memory.
_USER_DEFINED = 2  # dtype.isbuiltin of a type that another library has added


class Saved(NamedTuple):
    path: Path
    reader: str  # the Python that reads it back, from a variable `path`


def with_suffix(stem: Path, suffix: str) -> Path:
    """Add a suffix to a name, which may have dots of its own."""
    return stem.with_name(stem.name + suffix)


def is_sparse(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_labelled(value: Any) -> bool:
    return is_instance(value, "xarray", "DataArray", "Dataset", "DataTree")


def is_array(value: Any) -> bool:
    """Return whether it is NumPy's array, or converts to one or to a list, as other libraries' tensors do."""
    kind = type(value)
    return is_sparse(value) or is_labelled(value) or hasattr(kind, "tolist") or hasattr(kind, "__array__")


def needs_file(value: Any) -> bool:
    """Return whether lists in JSON would lose some of an array, or would be too long."""
    if is_sparse(value) or is_labelled(value):
        return True
    if is_instance(value, "pandas", "Series", "Index"):
        return False
    if not is_instance(value, "numpy", "ndarray"):
        shape = getattr(value, "shape", ())
        return hasattr(type(value), "__array__") and math.prod(shape) > _MOST_ELEMENTS_IN_JSON
    dtype = value.dtype
    # NumPy's format holds objects only as a pickle, and a type such as bfloat16 only as nameless bytes.
    if dtype.hasobject or dtype.isbuiltin == _USER_DEFINED:
        return False
    loses_shape = value.size == 0 and value.ndim > 1
    is_json_type = dtype.kind in "biuU" or (dtype.kind == "f" and dtype.itemsize <= 8)
    return loses_shape or not is_json_type or value.size > _MOST_ELEMENTS_IN_JSON


def as_lists(value: Any) -> Any:
    """Return an array as lists and dicts, whose items may still be of any type."""
    if is_sparse(value):
        entries = value.tocoo()
        return {"shape": entries.shape, "coords": entries.coords, "data": entries.data}
    if is_instance(value, "xarray", "DataTree"):
        return value.to_dict()
    if is_labelled(value):
        return value.to_dict(data="array")
    if is_instance(value, "numpy", "ndarray", "void"):
        return _numpy_as_lists(value)
    if is_instance(value, "pyarrow", "ChunkedArray"):  # NumPy would turn its integers with nulls into floats.
        return value.to_pylist()
    if hasattr(value, "tolist"):
        return value.tolist()
    return _numpy_as_lists(importlib.import_module("numpy").asarray(value))


def _numpy_as_lists(array: Any) -> Any:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype.kind in "mM":  # tolist() would give times in some units as bare numbers.
        return list(array) if array.ndim else array[()]
    return array.tolist()


def save_array(value: Any, stem: Path) -> list[Saved]:
    """Write an array to `stem`, with the suffix of its format."""
    if is_labelled(value):
        return [_save_labelled(value, stem)]
    if is_sparse(value):
        return [_save_sparse(value, stem)]
    numpy = importlib.import_module("numpy")
    if is_instance(value, "numpy.ma", "MaskedArray"):
        path = with_suffix(stem, ".npz")
        numpy.savez(path, data=value.data, mask=numpy.ma.getmaskarray(value))
        return [Saved(path, "numpy.ma.array(**numpy.load(path))")]
    if is_instance(value, "torch", "Tensor"):
        value = value.detach().cpu()
    path = with_suffix(stem, ".npy")
    numpy.save(path, numpy.asarray(value), allow_pickle=False)
    return [Saved(path, "numpy.load(path)")]


def _save_sparse(matrix: Any, stem: Path) -> Saved:
    if matrix.format in ("dok", "lil"):  # SciPy has no file format for these.
        matrix = matrix.tocoo()
    path = with_suffix(stem, ".npz")
    sys.modules["scipy.sparse"].save_npz(path, matrix)
    return Saved(path, "scipy.sparse.load_npz(path)")


def _save_labelled(value: Any, stem: Path) -> Saved:
    xarray = sys.modules["xarray"]
    path = with_suffix(stem, ".nc")
    reader = "load_dataset"
    if isinstance(value, xarray.DataArray):
        reader = "load_dataarray"
    elif not isinstance(value, xarray.Dataset):
        reader = "load_datatree"
    # NetCDF needs a library that may be missing, and takes only some types of data and of attributes.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        value.to_netcdf(path)
        if getattr(xarray, reader)(path).identical(value):
            return Saved(path, f"xarray.{reader}(path)")
    path.unlink(missing_ok=True)
    return save_pickle(value, stem)


def save_pickle(value: Any, stem: Path) -> Saved:
    """Write what its library can read back exactly in no other format."""
    path = with_suffix(stem, ".pkl")
    with open(path, "wb") as file:
        pickle.dump(value, file)
    return Saved(path, "pickle.loads(path.read_bytes())")
