"""Validation of the user's matrices and sizes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..lazy import pd
from .frames import get_column_names
from .matrices import Matrix, as_floats, to_dense

MAX_COLUMNS = 1 << 26


def check_matrix(table: Any, name: str) -> Matrix:
    """Return a numeric 2-D array or a valid CSR matrix. Arrays are neither copied nor modified."""
    if type(table) is np.ndarray or sparse.issparse(table):
        values = table
    elif hasattr(table, "iloc"):
        values = table.sparse.to_coo() if _is_sparse_frame(table) else table.to_numpy()
    elif np.ma.isMaskedArray(table):
        values = np.ma.filled(table.astype(np.float64), np.nan)
    else:
        try:
            values = np.asarray(table)
        except ValueError as error:
            raise ValueError(f"The rows of {name} must have equal length.") from error
    if values.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D with one row per sample, got shape {values.shape}. "
            "Reshape your data: use reshape(1, -1) for one row or reshape(-1, 1) for one column."
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {values.dtype}.")
    if values.shape[1] > MAX_COLUMNS:
        raise ValueError(f"{name} has {values.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    if not isinstance(values, np.ndarray):
        return _check_sparse(values, name)
    if values.dtype.char == "g":  # no kernel reads long doubles
        return values.astype(np.float64)
    if values.dtype.kind in "fiub":
        return values
    return _convert_to_float(values, name, get_column_names(table))


def _is_sparse_frame(table: Any) -> bool:
    dtypes = table.dtypes.tolist() if table.ndim == 2 and table.size else []
    return bool(dtypes) and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes)


def _convert_to_float(values: NDArray[Any], name: str, names: Sequence[str] | None) -> NDArray[Any]:
    if values.dtype.kind in "mM":
        raise ValueError(f"{name} must be numeric, got dates or times (dtype {values.dtype}).")
    if values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    try:
        return values.astype(np.float64)
    except TypeError, ValueError:
        for (row, column), value in np.ndenumerate(values):
            try:
                float(value)
            except (TypeError, ValueError) as error:
                location = format_location(name, row, column, names)
                raise type(error)(f"{location} is not a number: {error}") from None
        raise


def format_location(name: str, row: int, column: int, names: Any = None) -> str:
    has_name = names and names[column] != str(column)
    return f"{name} at row {row}, column {column}" + (f" ({names[column]!r})" if has_name else "")


def _check_sparse(table: Any, name: str) -> sparse.csr_array:
    # Neither SciPy's conversions nor the kernels check the index arrays.
    if table.format in ("csr", "csc", "bsr"):
        shape = np.array(table.shape) // getattr(table, "blocksize", 1)
        major, minor = shape[::-1] if table.format == "csc" else shape
        indptr = table.indptr
        is_valid = (
            indptr.shape == (major + 1,)
            and indptr[0] == 0
            and (indptr[1:] >= indptr[:-1]).all()
            and indptr[-1] <= len(table.indices) == len(table.data)
            and _are_in_bounds(table.indices[: indptr[-1]], minor)
        )
    else:
        table = table.tocoo() if table.format != "coo" else table
        is_valid = all(
            len(indices) == len(table.data) and _are_in_bounds(indices, size)
            for indices, size in zip(table.coords, table.shape, strict=True)
        )
    if not is_valid:
        raise ValueError(
            f"{name} is a malformed sparse matrix: invalid indices for shape {table.shape}."
        )
    result = sparse.csr_array(table)
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    return result


def _are_in_bounds(indices: NDArray[Any], size: int) -> bool:
    return not len(indices) or (indices.min() >= 0 and indices.max() < size)


def check_finite(table: Any, name: str, limit: float = 3e38) -> NDArray[Any]:
    """Return a dense float matrix with at least one column and all values within ±limit."""
    values = as_floats(to_dense(check_matrix(table, name)))
    if not values.shape[1]:
        raise ValueError(f"{name} has no columns.")
    if values.size and not (-limit <= values.min() and values.max() <= limit):
        row, column = np.argwhere(~(np.abs(values) <= limit))[0]
        location = format_location(name, row, column)
        raise ValueError(
            f"{location} is {values[row, column]:g}, not a finite number within ±{limit:g}."
        )
    return values


def check_k(k: Any) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be an integer >= 1, got {k!r}.")
