"""The best constant thresholds for a metric, by exact search over weighted held-out scores."""

from typing import Any, NamedTuple

import numpy as np

from fastmll_kernels.cython.ranking import count_negatives
from fastmll_kernels.cython.sets import accumulate_gains
from fastmll_kernels.layout import Float64Array, Int64Array

from ...data.matrices import get_csr_arrays, get_entry_rows
from ...data.targets import count_labels, sum_rows
from .predictions import ValidationPredictions

PER_LABEL_METRICS = "micro_f1", "macro_f1", "hamming_loss"
METRICS = (*PER_LABEL_METRICS, "row_f1", "subset_accuracy")
MIN_LABEL_POSITIVES = 3  # a label with fewer takes the global threshold


class ThresholdCandidates(NamedTuple):
    """Group g has thresholds[starts[g] : starts[g + 1]]: above all, then below each positive."""

    starts: Int64Array
    thresholds: Float64Array
    true_positives: Float64Array  # weighted, at each threshold
    false_positives: Float64Array

    def find_min_cost_thresholds(self, false_positive_cost: Any) -> Int64Array:
        """Return the index of each group's lowest threshold with the minimum FN + cost × FP."""
        sizes = np.diff(self.starts)
        unit_costs = np.repeat(np.broadcast_to(false_positive_cost, len(sizes)), sizes)
        costs = unit_costs * self.false_positives - self.true_positives
        is_minimum = costs <= np.repeat(np.minimum.reduceat(costs, self.starts[:-1]), sizes) + 1e-9
        return np.maximum.reduceat(is_minimum * np.arange(len(costs)), self.starts[:-1])


def list_candidates(
    predictions: ValidationPredictions, by_label: bool, recall: float = 1
) -> ThresholdCandidates:
    """Down to the score that reaches this `recall`."""
    scores, labels = predictions.scores, predictions.align_labels()
    weights = predictions.weights.astype(np.float64)
    n_groups = predictions.labels.shape[1] if by_label else 1
    group_table = predictions.columns
    if group_table is None or not by_label:
        group_table = np.arange(scores.shape[1])[None] * by_label
    rows, columns = get_entry_rows(labels)[labels.data == 1], labels.indices[labels.data == 1]
    if recall < 1 and len(rows):
        is_high = scores[rows, columns] >= np.quantile(
            scores[rows, columns], 1 - recall, method="lower"
        )
        rows, columns = rows[is_high], columns[is_high]
    groups = np.append(
        group_table[np.minimum(rows, len(group_table) - 1), columns], np.arange(n_groups)
    )
    levels = np.append(scores[rows, columns], np.full(n_groups, -np.inf, np.float32))
    order = np.argsort(-levels)
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(n_groups)), stable=True)]
    groups, levels = groups[order], levels[order]
    unique = np.flatnonzero(
        np.append(True, (levels[1:] != levels[:-1]) | (groups[1:] != groups[:-1]))
    )
    positives = np.add.reduceat(np.append(weights[rows], np.zeros(n_groups))[order], unique)
    starts = np.searchsorted(groups[unique], np.arange(n_groups + 1))
    levels = levels[unique]
    negatives = np.zeros(len(levels))
    below = levels.copy()
    count_negatives(
        scores, *get_csr_arrays(labels)[:2], weights, group_table, starts, levels, negatives, below
    )

    def sum_preceding(values: Float64Array) -> Float64Array:
        """Within each group."""
        running = np.cumsum(values) - values
        return running - np.repeat(running[starts[:-1]], np.diff(starts))

    above = np.roll(levels, 1).astype(np.float64)
    thresholds = np.where(below > -np.inf, (above + below) / 2, above - 0.1)
    thresholds[starts[:-1]] = below[starts[:-1]] + 0.1
    return ThresholdCandidates(
        starts, thresholds, sum_preceding(positives), sum_preceding(negatives)
    )


def get_min_threshold(predictions: ValidationPredictions) -> float:
    """Below this, too many labels outside the rows' top k would be predicted."""
    if predictions.columns is None:
        return -np.inf
    return float(np.quantile(predictions.scores[:, -1], 0.9))


def find_global_threshold(predictions: ValidationPredictions, metric: str) -> float:
    positives = count_labels(predictions.labels, predictions.weights)[0]
    if not positives.any():
        return 0.0
    if metric not in ("micro_f1", "hamming_loss"):
        return max(
            _search_averaged_metric(predictions, metric, positives), get_min_threshold(predictions)
        )

    def compute_gain(tp: Any, fp: Any) -> Any:
        return tp - fp if metric == "hamming_loss" else tp / (positives.sum() + tp + fp)

    for recall in (
        0.7,
        0.95,
        1,
    ):  # most negatives are among the lowest positives, so try to skip those
        _, thresholds, tp, fp = list_candidates(predictions, False, recall)
        gains = compute_gain(tp, fp)
        if gains[:-1].max(initial=-np.inf) >= compute_gain(positives.sum(), fp[-1]):
            break
    return max(float(thresholds[gains.argmax()]), get_min_threshold(predictions))


def _search_averaged_metric(
    predictions: ValidationPredictions, metric: str, positives: Float64Array
) -> float:
    """For a mean over labels or rows, which each prediction changes by a different amount."""
    scores, truth = predictions.scores, predictions.align_labels().toarray()
    weights = predictions.weights.astype(np.float64)
    is_known = ~np.isnan(truth)
    min_score = scores[truth == 1].min(initial=scores.max())  # a lower threshold adds only errors
    elements = np.flatnonzero(is_known & (scores >= min_score))
    elements = elements[np.argsort(-scores.ravel()[elements])]
    is_positive = (truth.ravel()[elements] == 1).view(np.uint8)
    levels = scores.ravel()[elements].astype(np.float64)
    rows, labels = np.divmod(elements, truth.shape[1])
    if metric == "macro_f1":  # a label with no positive scores 0 whatever is predicted
        labels = labels if predictions.columns is None else predictions.columns.ravel()[elements]
        supports = positives + (positives == 0)
        gains = accumulate_gains(
            labels, is_positive, weights[rows], supports, np.ones_like(positives), False
        )
    else:
        supports = sum_rows(predictions.labels, predictions.labels.data == 1)
        is_exact = metric == "subset_accuracy"
        gains = accumulate_gains(rows, is_positive, np.ones(len(rows)), supports, weights, is_exact)
    lower_scores = scores[is_known & (scores < min_score)]
    below = np.append(levels[1:], lower_scores.max() if len(lower_scores) else levels[-1] - 0.2)
    gains[below == levels] = -np.inf  # no threshold separates equal scores
    best = gains.argmax()
    return float((levels[best] + below[best]) / 2 if gains[best] > 0 else levels[0] + 0.1)


def find_label_thresholds(predictions: ValidationPredictions, metric: str) -> Float64Array:
    """Return the jointly best thresholds. Rare labels take the global one.

    Thresholds reach an F1 of f exactly when they can make FN + f / (2 - f) × FP small enough. So
    minimizing that, at the best f so far, converges to the optimum (Dinkelbach's method).
    """
    scores, labels, weights, columns = predictions
    candidates = list_candidates(predictions, by_label=True)
    positives = count_labels(labels, weights)[0]
    is_common = (count_labels(labels)[0] >= MIN_LABEL_POSITIVES) & (np.diff(candidates.starts) > 1)
    thresholds = np.zeros(len(positives))
    rare_tp = rare_fp = 0.0
    if not is_common.all():
        thresholds[:] = find_global_threshold(predictions, metric)
        aligned = predictions.align_labels()
        is_predicted = (scores > thresholds[0]) & ~(
            is_common if columns is None else is_common[columns]
        )
        rows = get_entry_rows(aligned)
        entry_weights = weights[rows] * is_predicted[rows, aligned.indices]
        rare_tp = entry_weights[aligned.data == 1].sum()
        rare_fp = (is_predicted.sum(axis=1) * weights).sum() - entry_weights.sum()
    f1 = np.full(len(positives), 1.0 if metric == "hamming_loss" else 0.5)
    for _ in range(100):  # about five are needed
        best = candidates.find_min_cost_thresholds(f1 / (2 - f1))
        tp, fp = (
            candidates.true_positives[best] * is_common,
            candidates.false_positives[best] * is_common,
        )
        if metric == "macro_f1":
            new_f1 = 2 * tp / np.maximum(positives + tp + fp, 1e-300)
        else:
            total_tp, total_fp = tp.sum() + rare_tp, fp.sum() + rare_fp
            new_f1 = np.full_like(
                f1, 2 * total_tp / max(positives.sum() + total_tp + total_fp, 1e-300)
            )
        if metric == "hamming_loss" or np.allclose(new_f1, f1, rtol=1e-12, atol=0):
            break
        f1 = new_f1
    best_thresholds = np.maximum(candidates.thresholds[best], get_min_threshold(predictions))
    return np.where(is_common, best_thresholds, thresholds)
