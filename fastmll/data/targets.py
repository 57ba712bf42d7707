"""Conversion of every supported target format to a float32 CSR matrix.

A stored entry is a positive label (1), a soft target (between 0 and 1) or an unknown label (NaN).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.entries import normalize_rows

from .frames import get_column_names
from .matrices import get_csr_arrays, get_entry_rows, locate_entry, replace_values, to_csr, to_dense
from .validation import check_matrix, format_location

type Labels = sparse.csr_array


class LabelCounts(NamedTuple):
    """The row count and, per label, the total weight of the positive and of the known rows."""

    n_rows: int
    positive: NDArray[np.float64]
    known: NDArray[np.float64]


def _copy_as_csr(Y: Any, name: str) -> sparse.csr_array:
    table = check_matrix(Y, name)
    if not table.shape[1]:
        raise ValueError(f"{name} has no columns.")
    return to_csr(table) if isinstance(table, np.ndarray) else table.copy()


def _reject_entries(
    Y: Any, table: sparse.csr_array, is_invalid: NDArray[np.bool_], name: str, rule: str
) -> None:
    if is_invalid.any():
        entry = int(is_invalid.argmax())
        location = format_location(name, *locate_entry(table, entry), get_column_names(Y))
        raise ValueError(f"{location} is {table.data[entry]:g}, but {rule}.")


def as_labels(
    Y: Any, name: str = "Y", allow_soft_targets: bool = False, allow_unknown: bool = True
) -> Labels:
    """Convert 0/1, ±1 or boolean labels. Soft targets are any values in [0, 1]."""
    table = _copy_as_csr(Y, name)
    values = table.data
    is_nonbinary = values != 1
    if is_nonbinary.any():
        is_nonbinary &= values != 0
        if allow_unknown:
            is_nonbinary &= ~np.isnan(values)
        if np.count_nonzero(values) == table.shape[0] * table.shape[1] and (values == -1).any():
            rule = "signed labels must be -1 or 1"
            _reject_entries(Y, table, is_nonbinary & (values != -1), name, rule)
            values = np.where(values == -1, 0, values)
        else:
            rule = "labels must be either 0/1 or ±1, not a mix (use NaN for an unknown label)"
            _reject_entries(Y, table, values == -1, name, rule)
            if allow_soft_targets:
                rule = "targets must lie in [0, 1]"
                _reject_entries(Y, table, (values < 0) | (values > 1), name, rule)
            else:
                rule = "labels must be 0 or 1 (only cross-entropy and softmax accept soft targets)"
                _reject_entries(Y, table, is_nonbinary, name, rule)
    return replace_values(table, values.astype(np.float32, copy=False))


def is_signed(Y: Any) -> bool:
    """Whether the labels are ±1. A zero in the first row avoids the full scan."""
    table = check_matrix(Y, "Y")
    return bool(table.shape[0] and to_dense(table[:1]).all() and (to_dense(table) == -1).any())


def as_distributions(Y: Any, name: str = "Y", allow_empty_rows: bool = False) -> Labels:
    """Validate rows of probabilities and normalise each to sum to 1."""
    table = _copy_as_csr(Y, name)
    indptr, _, values = get_csr_arrays(table)
    normalized = np.empty(len(values), np.float32)
    rule = "probabilities must lie in [0, 1]"
    _reject_entries(Y, table, (values < 0) | (values > 1 + 1e-6), name, rule)
    sums, is_complete = normalize_rows(indptr, values, normalized)
    is_complete &= (sums > 0) | (not allow_empty_rows)
    tolerance = min(max(0.005 * table.shape[1], 0.011), 0.05)  # allows two-decimal rounding
    is_invalid = (sums > 1 + tolerance) | (is_complete & (sums < 1 - tolerance))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"Row {row} of {name} sums to {sums[row]:g}, but probabilities must sum to 1. "
            "Use a multi-label model for rows with zero or multiple labels."
        )
    return replace_values(table, normalized)


def get_target_shape(y: Any) -> tuple[int, ...]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    try:
        return y.shape if hasattr(y, "shape") else np.asarray(y).shape
    except ValueError:
        return (len(y),)  # ragged tag lists, which `as_class_vector` rejects


def is_class_vector(y: Any, softmax: bool = False) -> bool:
    """Whether y is a vector of classes, or a single column that cannot be a binary label."""
    shape = get_target_shape(y)
    if len(shape) != 2 or shape[1] != 1 or sparse.issparse(y):
        return len(shape) == 1
    values = np.asarray(y)
    return softmax or values.dtype.kind in "OSTU" or bool((np.abs(values) > 1).any())


def as_class_vector(y: Any, name: str = "y") -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the class labels, of any type, and the mask of the known ones."""
    try:
        values = np.asarray(y).ravel()
    except ValueError:  # ragged lists
        values = np.fromiter(y, object)
    if values.dtype.kind == "T":  # StringDType, whose missing value may be any object
        values = values.astype(object)
    if values.dtype.kind == "U" and not hasattr(y, "dtype") and (values == "nan").any():
        values = np.array(y, object).ravel()  # NumPy converts a NaN among strings to "nan"
    if values.dtype == object and any(
        isinstance(v, list | tuple | set | np.ndarray) for v in values
    ):
        raise ValueError(f"{name} contains lists of tags, which require a multi-label model.")
    if np.ma.isMaskedArray(y):
        is_known = ~np.ma.getmaskarray(y).ravel() & (values == values)
    elif hasattr(y, "isna"):
        is_known = ~np.asarray(y.isna()).ravel()
    elif values.dtype == object:
        is_known = np.array(
            [v is not None and isinstance(v == v, bool | np.bool_) and v == v for v in values], bool
        )
    else:
        is_known = values == values  # false for NaN
    if values.dtype.kind in "fc":
        is_invalid = is_known & ~(np.isfinite(values) & (values == np.round(values.real)))
        if is_invalid.any():
            row = is_invalid.argmax()
            raise ValueError(
                f"Unknown label type: {name} at row {row} is {values[row]}, "
                "a continuous value, but a 1-D target must contain classes."
            )
    return values, is_known


def get_classes(y: Any) -> NDArray[Any]:
    values, is_known = as_class_vector(y)
    try:
        return np.unique(values[is_known])
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: the classes in y cannot be sorted: {error}"
        ) from None


def encode_classes(y: Any, classes: NDArray[Any], name: str = "y") -> Labels:
    """One-hot encode y. A row whose class is unknown gets NaN in every column."""
    values, is_known = as_class_vector(y, name)
    known_values = values[is_known]
    order = np.argsort(classes)
    try:
        codes = order[
            np.searchsorted(classes, known_values, sorter=order).clip(max=len(classes) - 1)
        ]
    except TypeError:
        codes = np.zeros(len(known_values), np.intp)
    if (is_unseen := classes[codes] != known_values).any():
        row = np.flatnonzero(is_known)[is_unseen.argmax()]
        raise ValueError(f"{name} at row {row} is {values[row]}, which is not one of the classes.")
    lengths = np.where(is_known, 1, len(classes))
    is_known_entry = np.repeat(is_known, lengths)
    indices = np.empty(len(is_known_entry), np.int32)
    indices[is_known_entry] = codes
    indices[~is_known_entry] = np.tile(np.arange(len(classes)), len(values) - len(known_values))
    data = np.where(is_known_entry, 1, np.nan).astype(np.float32)
    indptr = np.r_[0, lengths.cumsum()]
    return sparse.csr_array((data, indices, indptr), (len(values), len(classes)))


def sum_rows(table: sparse.csr_array, values: NDArray[Any]) -> NDArray[np.float64]:
    """Sum `values`, which is aligned with `table.data`, over each row."""
    prefix_sums = np.zeros(len(values) + 1)
    np.cumsum(values, dtype=np.float64, out=prefix_sums[1:])
    return np.diff(prefix_sums[table.indptr])


def mask_labelled_rows(labels: Labels) -> NDArray[np.bool_]:
    """Return a mask of the rows with at least one known label."""
    return sum_rows(labels, np.isnan(labels.data)) < labels.shape[1]


def drop_unknown_labels(labels: Labels) -> Labels:
    """Replace each NaN with 0."""
    return replace_values(labels, np.nan_to_num(labels.data))


def count_labels(
    labels: Labels, weights: NDArray[Any] | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return, per label, the total weight of the positive rows and of the known rows."""
    weights = np.ones(labels.shape[0]) if weights is None else weights
    entry_weights = np.repeat(weights, np.diff(labels.indptr))
    is_unknown = np.isnan(labels.data)
    positive = np.bincount(
        labels.indices, np.where(is_unknown, 0, entry_weights * labels.data), labels.shape[1]
    )
    unknown = np.bincount(labels.indices[is_unknown], entry_weights[is_unknown], labels.shape[1])
    return positive.astype(np.float64), weights.sum(dtype=np.float64) - unknown


def select_top_classes(distributions: Labels) -> Labels:
    """Mark each row's most probable class as its positive label. Unknown labels stay NaN."""
    values = distributions.data
    rows = get_entry_rows(distributions)
    maxima = np.zeros(distributions.shape[0], values.dtype)
    np.fmax.at(maxima, rows, values)
    return replace_values(distributions, np.where(np.isnan(values), values, values == maxima[rows]))


def binarize_labels(labels: Labels) -> Labels:
    """Round soft targets: a value >= 0.5 is positive."""
    return replace_values(labels, np.floor(labels.data + 0.5))
