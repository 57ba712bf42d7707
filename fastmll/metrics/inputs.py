"""Validation of the metrics' arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Float32Array

from ..data.frames import get_label_names, reorder_labels
from ..data.matrices import Matrix, as_floats, get_entry_rows, take_rows
from ..data.targets import Labels
from ..data.validation import check_matrix, format_location
from ..data.weights import check_weights


def check_row_weights(sample_weight: Any, row_count: int) -> Float32Array:
    """Scale the weights to a maximum of 1, so that they fit in float32."""
    if sample_weight is None:
        return np.ones(row_count, np.float32)
    weights = check_weights(sample_weight, row_count)
    return (weights / weights.max()).astype(np.float32)


def align_with_labels(table: Any, Y: Any, shape: tuple[int, ...], name: str) -> Matrix:
    names = get_label_names(Y)
    checked = check_matrix(reorder_labels(table, names, name) if names else table, name)
    if checked.shape != shape:
        raise ValueError(f"{name} must match Y's shape {shape}, got {checked.shape}.")
    return checked


def check_scores(
    table: Matrix, rows: slice, name: str = "scores", fill: float = -np.inf
) -> NDArray[Any]:
    """Return some rows as dense floats. An unstored score is `fill`, and by default ranks last."""
    block = take_rows(table, rows)
    if isinstance(block, np.ndarray):
        scores = as_floats(block)
    else:
        values = as_floats(block.data)
        scores = np.full(block.shape, fill, values.dtype)
        scores[get_entry_rows(block), block.indices] = values
    if scores.size and np.isnan(scores.min()):
        row, column = np.argwhere(np.isnan(scores))[0]
        raise ValueError(f"{format_location(name, rows.start + row, column)} is NaN.")
    return scores


def is_top_k(scores: Any) -> bool:
    return isinstance(scores, tuple) and len(scores) == 2 and np.ndim(scores[0]) == 2


def check_top_k(labels: Labels, columns: Any, scores: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    columns = np.asarray(columns)
    scores = check_scores(check_matrix(scores, "scores"), slice(0, len(scores)))
    row_count, label_count = labels.shape
    if not (columns.shape == scores.shape and len(columns) == row_count and columns.size):
        raise ValueError(
            f"(columns, scores) must be non-empty, with equal shapes and {row_count} rows, "
            f"got {columns.shape} and {scores.shape}."
        )
    if not (columns.dtype.kind in "iu" and 0 <= columns.min() <= columns.max() < label_count):
        raise ValueError(f"(columns, scores) must have integer columns in [0, {label_count - 1}].")
    return columns.astype(np.int64), scores


def convert_to_top_k(table: sparse.csr_array) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = table.shape[0], max(1, np.diff(table.indptr).max())
    columns = np.zeros(shape, np.int64)
    scores = np.full(shape, -np.inf)
    rows = get_entry_rows(table)
    coords = rows, np.arange(table.nnz) - table.indptr[rows]
    columns[coords], scores[coords] = table.indices, table.data
    return columns, scores
