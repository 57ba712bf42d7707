"""CAFA's metrics, which weight each label by its information accretion.

Parameters
----------
Y : array, sparse matrix or data frame of shape (n_rows, n_labels)
    Ground truth, including the ancestors of each positive label. NaN marks an unknown label.
    Rows without a positive label are excluded.
scores : array, sparse matrix or data frame of shape (n_rows, n_labels)
    Label scores; higher means more likely. As in CAFA, a score of 0 is never predicted.
accretion : array of shape (n_labels,), dict or series
    Each label's information accretion in bits. A dict or a series is matched with the column
    names of Y, and a label that it lacks has 0.
sample_weight : array of shape (n_rows,)
    A weight for each row. Only ratios matter.

Returns
-------
value : float
    The best value over all thresholds, or NaN if no row has a positive label.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.curves import RowF1Scan
from fastmll_kernels.layout import Float32Array, Float64Array, Int64Array

from ..data.frames import get_label_names
from ..data.hierarchy import check_edges, propagate_labels
from ..data.matrices import (
    gather_values,
    get_entry_rows,
    locate_entry,
    make_slices,
    to_csr,
)
from ..data.targets import as_labels, drop_unknown_labels
from ..data.task import Task
from ..data.validation import format_location
from ..docstrings import make_doc_decorator
from .inputs import align_with_labels, check_row_weights

__all__ = ["information_accretion", "s_min", "weighted_f_max"]
add_shared_docs = make_doc_decorator(__doc__)


class _RankedPairs(NamedTuple):
    """The scored (row, label) pairs in descending score order, and two values for each row."""

    rows: Int64Array
    scores: Float64Array
    targets: Float32Array
    accretion: Float64Array
    row_information: Float64Array  # of its positive labels
    row_weights: Float64Array  # 0 if it has none


def _check_accretion(accretion: Any, Y: Any, label_count: int) -> Float64Array:
    if isinstance(accretion, Mapping) or hasattr(accretion, "to_dict"):
        by_name = {str(name): value for name, value in accretion.items()}
        names = get_label_names(Y) or list(map(str, range(label_count)))
        if by_name.keys().isdisjoint(names):
            raise ValueError(f"accretion has none of the columns of Y, such as {names[:3]}.")
        accretion = [by_name.get(name, 0) for name in names]
    values = np.asarray(accretion, np.float64)
    if values.shape != (label_count,):
        raise ValueError(f"accretion must have shape ({label_count},), got {values.shape}.")
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise ValueError(f"accretion must be finite and >= 0, got {values[is_invalid][0]}.")
    return values


def _rank_pairs(Y: Any, scores: Any, accretion: Any, sample_weight: Any) -> _RankedPairs:
    labels = as_labels(Y)
    accretion = _check_accretion(accretion, Y, labels.shape[1])
    table = to_csr(align_with_labels(scores, Y, labels.shape, "scores"))
    if (is_nan := np.isnan(table.data)).any():
        location = format_location("scores", *locate_entry(table, int(is_nan.argmax())))
        raise ValueError(f"{location} is NaN.")
    positives = drop_unknown_labels(labels)
    weights = check_row_weights(sample_weight, labels.shape[0]).astype(np.float64)
    weights *= np.diff(positives.indptr) > 0
    rows, values = get_entry_rows(table), table.data.astype(np.float64)
    targets = gather_values(labels, rows, table.indices)
    entries = np.flatnonzero((values != 0) & ~np.isnan(targets) & (weights[rows] > 0))
    entries = entries[np.argsort(-values[entries])]
    pairs = rows[entries], values[entries], targets[entries], accretion[table.indices[entries]]
    return _RankedPairs(*pairs, positives @ accretion, weights)


@add_shared_docs
def weighted_f_max(Y: Any, scores: Any, accretion: Any, *, sample_weight: Any = None) -> float:
    """The maximum F1 of mean row precision and recall, with each label weighted by `accretion`."""
    pairs = _rank_pairs(Y, scores, accretion, sample_weight)
    scan = RowF1Scan(pairs.row_information, pairs.row_weights)
    scan.add(pairs.rows, pairs.scores, pairs.targets, pairs.accretion)
    return scan.best


@add_shared_docs
def s_min(Y: Any, scores: Any, accretion: Any, *, sample_weight: Any = None) -> float:
    """The minimum semantic distance: the norm of the mean missed and the mean false information."""
    pairs = _rank_pairs(Y, scores, accretion, sample_weight)
    if not pairs.row_weights.any():
        return np.nan
    weights = pairs.row_weights / pairs.row_weights.sum()
    information, total = weights[pairs.rows] * pairs.accretion, weights @ pairs.row_information
    if not len(information):
        return float(total)
    is_threshold = np.append(pairs.scores[1:] < pairs.scores[:-1], True)
    remaining_uncertainty = total - np.cumsum(information * pairs.targets)[is_threshold]
    misinformation = np.cumsum(information * (1 - pairs.targets))[is_threshold]
    return float(np.hypot(remaining_uncertainty, misinformation).min())


def information_accretion(Y_train: Any, hierarchy: Any) -> NDArray[np.float64]:
    """Estimate each label's information accretion: -log₂ P(label | all its parents).

    Both counts include one extra row that has every label, so each value is finite.

    Parameters
    ----------
    Y_train : array, sparse matrix or data frame of shape (n_rows, n_labels)
        The training labels. Ancestors are added, and rows without a label are excluded.
    hierarchy : sequence of pairs
        (parent, child) column indices, such as `Dataset.hierarchy`, or a frame's column names.

    Returns
    -------
    accretion : ndarray of shape (n_labels,)
        In bits.
    """
    labels = as_labels(Y_train, "Y_train")
    label_count = labels.shape[1]
    task = Task.from_label_count(label_count, get_label_names(Y_train))
    edges = np.unique(check_edges(task.encode_edges(hierarchy), label_count), axis=0)
    labels = propagate_labels(drop_unknown_labels(labels), edges)
    adjacency = sparse.csr_array((np.ones(len(edges)), edges.T), (label_count, label_count))
    parent_counts = np.bincount(edges[:, 1], minlength=label_count)
    eligible_counts = np.zeros(label_count)  # of the rows that have all of a label's parents
    eligible_counts[parent_counts == 0] = np.count_nonzero(np.diff(labels.indptr))
    for rows in make_slices(labels.shape[0], label_count, 1 << 24):
        present = labels[rows] @ adjacency
        is_eligible = present.data == parent_counts[present.indices]
        eligible_counts += np.bincount(present.indices[is_eligible], minlength=label_count)
    positive_counts = np.bincount(labels.indices, minlength=label_count)
    return np.log2((eligible_counts + 1) / (positive_counts + 1))
