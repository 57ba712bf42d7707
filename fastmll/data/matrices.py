"""Conversion and blockwise iteration of dense and sparse matrices."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.entries import copy_entries, keep_columns
from fastmll_kernels.layout import CSRArrays, Int64Array

type Matrix = NDArray[Any] | sparse.csr_array
type RowIndex = slice | Int64Array

BLOCK_ELEMENTS = 1 << 20  # per block of a blockwise operation, so that the block fits in cache
# `copy_entries` reads these without a conversion to float.
_KERNEL_INT_DTYPES = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)


def _get_float_dtype(values: NDArray[Any]) -> type:
    return np.float32 if values.itemsize < 4 or values.dtype.char == "f" else np.float64


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Convert to contiguous float32 if that is lossless, or else to float64."""
    return np.ascontiguousarray(values, _get_float_dtype(values))


@lru_cache(64)
def _get_csr_template(shape: tuple[int, int]) -> sparse.csr_array:
    template = sparse.csr_array(shape)
    template.indptr = template.indptr[:0].copy()
    return template


def build_csr(arrays: Sequence[NDArray[Any]], width: int) -> sparse.csr_array:
    """Wrap valid (indptr, indices, values). SciPy's checks take longer than one prediction."""
    indptr, indices, values = arrays
    index_dtype = np.int32 if max(len(values), width) < 2**31 else np.int64
    result = object.__new__(sparse.csr_array)
    vars(result).update(vars(_get_csr_template((len(indptr) - 1, width))))
    result.indptr, result.indices = (
        np.asarray(indptr, index_dtype),
        np.asarray(indices, index_dtype),
    )
    result.data = values
    return result


def to_csr(table: Matrix) -> sparse.csr_array:
    """Convert to CSR, storing NaN as a nonzero. Many times faster than SciPy's constructor."""
    if not isinstance(table, np.ndarray):
        return table
    blocks = make_slices(*table.shape)
    nnz = sum(np.count_nonzero(table[rows] != 0) for rows in blocks)
    indptr = np.zeros(len(table) + 1, np.int64)
    indices = np.empty(nnz + 1, np.int32)
    values: NDArray[Any] = np.empty(nnz + 1, _get_float_dtype(table))
    for rows in blocks:
        block = table[rows].astype(np.uint8) if table.dtype == bool else table[rows]
        is_supported = block.dtype in _KERNEL_INT_DTYPES
        block = np.ascontiguousarray(block) if is_supported else as_floats(block)
        copy_entries(block, indptr[rows.start :], indices, values)
    return build_csr((indptr, indices[:nnz], values[:nnz]), table.shape[1])


def mask_to_csr(mask: NDArray[np.bool_]) -> sparse.csr_array:
    """`to_csr` for a mask that is mostly false."""
    n_rows, width = mask.shape
    (entries,) = mask.ravel().nonzero()
    indptr = entries.searchsorted(np.arange(0, (n_rows + 1) * width, width))
    return build_csr((indptr, entries % width, np.ones(len(entries), np.float32)), width)


def replace_values(table: sparse.csr_array, values: NDArray[Any]) -> sparse.csr_array:
    """Return a matrix with `values` as its data, zeros eliminated. It may alias the indices."""
    result = copy(table)
    result.data = values
    if not values.all():
        result = result.copy()
        result.eliminate_zeros()
    return result


def stack_rows(tables: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.vstack(tables, format="csr") if len(tables) > 1 else tables[0]


def concatenate_rows(blocks: Sequence[Any]) -> Any:
    """The result is sparse if any block is."""
    if any(map(sparse.issparse, blocks)):
        return stack_rows(list(map(to_csr, blocks)))
    return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]


def to_dense(table: Matrix) -> NDArray[Any]:
    return table if isinstance(table, np.ndarray) else table.toarray()


def get_csr_arrays(table: Any) -> CSRArrays:
    """Return a CSR matrix's arrays with the dtypes that the kernels require."""
    return CSRArrays(
        np.ascontiguousarray(table.indptr, np.int64),
        np.ascontiguousarray(table.indices, np.int32),
        as_floats(table.data),
    )


def locate_entry(table: sparse.csr_array, entry: int) -> tuple[int, int]:
    """Return the row and column of a stored entry."""
    return int(np.searchsorted(table.indptr, entry, "right")) - 1, int(table.indices[entry])


def get_entry_rows(table: sparse.csr_array) -> Int64Array:
    return np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))


def take_rows(table: Matrix, rows: RowIndex) -> Matrix:
    """Return table[rows], avoiding SciPy's copy when `rows` selects every row."""
    selects_all = isinstance(rows, slice) and not rows.start and rows.stop >= table.shape[0]
    return table if selects_all else table[rows]


def count_row_entries(table: Matrix, rows: RowIndex) -> Int64Array:
    """Return the number of stored values of each of these rows."""
    if isinstance(table, np.ndarray):
        return np.count_nonzero(table[rows], axis=1)
    return table.indptr[1:][rows] - table.indptr[:-1][rows]


def select_columns(table: Matrix, columns: Int64Array) -> Matrix:
    """Return table[:, columns], dense unless it is sparse with a density below 25%."""
    subset: Any = table[:, columns]
    return to_dense(subset) if 4 * subset.size >= subset.shape[0] * len(columns) else subset


def select_columns_in_place(table: sparse.csr_array, columns: Sequence[int]) -> sparse.csr_array:
    """Compute table[:, columns] in place, which invalidates `table`."""
    column_map = np.full(table.shape[1], -1, np.int32)
    column_map[np.array(columns, np.intp)] = np.arange(len(columns))
    indptr, indices, values = get_csr_arrays(table)
    nnz = keep_columns(indptr, indices, values, column_map)
    arrays = values[:nnz], indices[:nnz], indptr.astype(table.indptr.dtype)
    result = sparse.csr_array(arrays, (table.shape[0], len(columns)))
    result.sort_indices()
    return result


def move_columns(table: sparse.csr_array, columns: Int64Array, width: int) -> sparse.csr_array:
    """Return a matrix with result[:, columns] = table, and zeros elsewhere."""
    arrays = table.data, columns.astype(table.indices.dtype)[table.indices], table.indptr
    return sparse.csr_array(arrays, (table.shape[0], width)).sorted_indices()


def scatter_columns(values: NDArray[Any], columns: Int64Array, width: int) -> sparse.csr_array:
    """Return a matrix with result[i, columns[i, j]] = values[i, j]. Zeros are not stored."""
    rows, positions = values.nonzero()
    indptr = rows.searchsorted(np.arange(len(values) + 1))
    indices = columns[rows, positions]
    order = (rows * width + indices).argsort(stable=True)
    return build_csr((indptr, indices[order], as_floats(values[rows, positions[order]])), width)


def take_entries(table: NDArray[Any], columns: Int64Array) -> NDArray[Any]:
    """Return result[i, j] = table[i, columns[i, j]], with less overhead than `take_along_axis`."""
    return table[np.arange(len(table))[:, None], columns]


def put_entries(table: NDArray[Any], columns: Int64Array, values: Any) -> None:
    """Set table[i, columns[i, j]] = values[i, j]."""
    table[np.arange(len(table))[:, None], columns] = values


def gather_columns(table: sparse.csr_array, columns: Int64Array) -> sparse.csr_array:
    """Return a matrix with result[i, j] = table[i, columns[i, j]]."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    return to_csr(gather_values(table, rows, columns.ravel()).reshape(columns.shape))


def gather_values(
    table: sparse.csr_array, rows: NDArray[Any], columns: NDArray[Any]
) -> NDArray[Any]:
    """Return table[rows, columns] as a vector. For empty indices SciPy returns a matrix."""
    return table[rows, columns] if len(rows) else np.zeros(0, np.float32)


def make_slices(row_count: int, width: int, max_elements: int = BLOCK_ELEMENTS) -> list[slice]:
    """Split the rows into blocks. There is always at least one slice, which may be empty."""
    if row_count * width <= max_elements:
        return [slice(0, row_count)]
    step = max(1, max_elements // width)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def subsample_rows(rows: Int64Array, limit: int) -> Int64Array:
    """Return a deterministic random sample of at most `limit` rows, in their original order."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))]


def is_memory_mapped(table: Any) -> bool:
    while isinstance(table, np.ndarray) and not isinstance(table, np.memmap):
        table = table.base
    return isinstance(table, np.memmap)
