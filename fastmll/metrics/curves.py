"""Metrics that require all of a label's scores at once: areas under curves and F-max."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.curves import RowF1Scan, compute_curve_metrics
from fastmll_kernels.layout import Float32Array

from ..data.matrices import get_entry_rows, make_slices, take_rows
from ..data.targets import Labels, sum_rows
from ..parallel import parallel_map

type Weights = Float32Array | None  # of the rows

CURVE_METRICS = "roc_auc", "pr_auc", "f_max"
SORT_BLOCK_ELEMENTS = 1 << 19  # per sorting job


def _compute_curves(labels: Labels, scores: NDArray[Any], weights: Weights) -> NDArray[np.float64]:
    """Each row of `labels` and `scores` gives one curve. `scores` is overwritten."""
    if weights is not None:
        order = np.argsort(scores)
        scores, targets = (np.take_along_axis(a, order, 1) for a in (scores, labels.toarray()))
        class_weights = weights[order] * np.array([targets == 1, targets == 0])
        prefix_sums = np.cumulative_sum(class_weights, axis=2, dtype=float, include_initial=True)
        counts = np.full(len(scores), scores.shape[1])
        return compute_curve_metrics(scores, counts, scores, counts, prefix_sums)
    # Sorting the values of each class is several times as fast as sorting indices.
    entry_counts, rows = np.diff(labels.indptr).astype(np.int64), get_entry_rows(labels)
    entries, is_positive = rows * scores.shape[1] + labels.indices, labels.data == 1
    positives = np.full((len(scores), entry_counts.max()), np.inf, scores.dtype)
    is_filled = np.arange(positives.shape[1]) < entry_counts[:, None]
    positives[is_filled] = np.where(is_positive, scores.take(entries), np.inf)
    scores.put(entries, np.inf)
    positives.sort()
    scores.sort()
    positive_counts = sum_rows(labels, is_positive).astype(np.int64)
    return compute_curve_metrics(positives, positive_counts, scores, scores.shape[1] - entry_counts)


def compute_per_label(
    labels: Labels, scores: NDArray[Any], weights: Weights = None
) -> NDArray[np.float64]:
    """Return one row for each of CURVE_METRICS, with NaN where it is undefined for a label."""
    transposed = labels.tocsc().T

    def compute_block(columns: slice) -> NDArray[np.float64]:
        block = np.array(np.array(scores[:, columns]).T, order="C")
        return _compute_curves(take_rows(transposed, columns), block, weights)

    blocks = make_slices(scores.shape[1], len(scores), SORT_BLOCK_ELEMENTS)
    return np.hstack(parallel_map(compute_block, blocks))


def compute_micro_average(
    labels: Labels, scores: NDArray[Any], weights: Weights = None
) -> list[float]:
    flat_indices = get_entry_rows(labels) * labels.shape[1] + labels.indices
    flat_labels = sparse.csr_array((labels.data, flat_indices, [0, labels.nnz]), (1, scores.size))
    weights = None if weights is None else weights.repeat(labels.shape[1])
    return _compute_curves(flat_labels, scores.flatten()[None], weights).ravel().tolist()


def compute_row_f_max(
    labels: Labels, scores: NDArray[Any], weights: Weights = None, positive_counts: Any = None
) -> float:
    """Return the maximum F1 of mean precision and mean recall over rows with a positive label.

    `positive_counts` overrides each row's number of positives, to include labels without a score.
    """
    if positive_counts is None:
        positive_counts = sum_rows(labels, labels.data == 1)
    row_weights = np.where(positive_counts > 0, 1.0 if weights is None else weights, np.float64(0))
    targets, flat_scores = labels.toarray(), scores.ravel()
    is_remaining = (~np.isnan(targets) & (row_weights > 0)[:, None]).ravel()
    positive_scores = np.sort(flat_scores[np.flatnonzero(targets == 1)])
    if not (len(positive_scores) and row_weights.any()):
        return np.nan
    scan = RowF1Scan(positive_counts, row_weights)
    # Scan down to high cutoffs first: the lowest positive score is below most negatives.
    for quantile in 0.2, 0.1, 0.05, 0.02, 0:
        cutoff = positive_scores[int(quantile * len(positive_scores))]
        indices = np.flatnonzero(is_remaining & (flat_scores >= cutoff))
        is_remaining[indices] = False
        indices = indices[np.argsort(-flat_scores[indices])]
        gains = np.broadcast_to(1.0, len(indices))
        scan.add(indices // scores.shape[1], flat_scores[indices], targets.ravel()[indices], gains)
        # Upper bound on a row's precision at a lower threshold: all positives, no new negatives.
        false_positives = np.subtract(scan.predicted, scan.true_positives)
        bounds = positive_counts / np.maximum(positive_counts + false_positives, 1)
        max_precision = (bounds * row_weights).sum() / row_weights.sum()
        if scan.best >= 2 * max_precision / (1 + max_precision):
            break
    return scan.best


def average_defined_values(values: NDArray[np.float64]) -> float:
    """Like np.nanmean, but without a warning if every value is NaN."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def compute_curve_summary(
    labels: Labels, scores: NDArray[Any], positive_counts: Any = None
) -> dict[str, float]:
    roc_auc, pr_auc, _ = map(average_defined_values, compute_per_label(labels, scores))
    f_max = compute_row_f_max(labels, scores, positive_counts=positive_counts)
    return {"roc_auc": roc_auc, "pr_auc": pr_auc, "f_max": f_max}
