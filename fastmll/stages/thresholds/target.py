"""Thresholds that meet a target precision or recall on new rows, by a confidence bound."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float64Array, Int64Array

from ...data.matrices import get_entry_rows
from .predictions import ValidationPredictions
from .report import TargetReport
from .search import get_min_threshold, list_candidates

Z_SCORE = 2.326  # of a one-sided 99% bound, since the search selects among many thresholds
# At the same threshold, a final model predicts more labels than the models of its folds, and has
# up to this many times their odds of an error.
ERROR_ODDS_FACTOR = 1.2
UNPREDICTABLE_SCORE = -1e6  # of a pair that no threshold may select


class PairIndices(NamedTuple):
    """Some (row, label) pairs."""

    rows: Int64Array
    labels: Int64Array

    def sum_weights(self, weights: Float64Array, n_labels: int | None) -> Any:
        """For each label, or else in all."""
        values = weights[self.rows]
        return np.bincount(self.labels, values, n_labels) if n_labels else values.sum()


def find_target_thresholds(
    predictions: ValidationPredictions, metric: str, target: float, is_per_label: bool
) -> tuple[Any, TargetReport]:
    """Return the most labels that meet a target precision, or the fewest that meet a recall.

    If none do, the threshold has the highest bound.
    """
    # The correlation within rows changes little with the threshold, so one estimate serves.
    pilot, _ = _search_bounds(predictions, metric, target, by_label=False)
    design_effect = _estimate_design_effect(predictions, metric, pilot)
    thresholds, _ = _search_bounds(predictions, metric, target, False, design_effect)
    if is_per_label:
        design_effect = 1  # a label has one pair in each row
        label_thresholds, bounds = _search_bounds(predictions, metric, target, by_label=True)
        stricter = (np.maximum if metric == "precision" else np.minimum)(
            label_thresholds, thresholds
        )
        thresholds = np.select(
            [bounds >= target, bounds > 0], [label_thresholds, stricter], thresholds
        )
    table = _measure_thresholds(predictions, metric, thresholds, is_per_label, design_effect)
    return thresholds, TargetReport.from_table(metric, target, table)


def is_refuted(report: TargetReport, thresholds: Any, predictions: ValidationPredictions) -> bool:
    """Whether these rows show that the thresholds miss the reported bound, over all the labels."""
    predicted, true_positives = _list_predicted(predictions, thresholds)
    trials = predicted if report.metric == "precision" else _list_positives(predictions)
    n_trials = np.float64(len(trials.rows))
    min_error_rate = compute_lower_bound(n_trials - len(true_positives.rows), n_trials, n_trials)
    return bool(1 - min_error_rate < np.min(report.bound))


def compute_lower_bound(successes: Any, trials: Any, variance_weight: Any) -> Any:
    """Return Wilson's bound on the ratio of two weights, lowered by ERROR_ODDS_FACTOR.

    `variance_weight` is the trials' sum of squared weights, times any design effect.
    """
    rate = _divide(successes, trials).clip(0, 1)
    spread = Z_SCORE**2 * _divide(variance_weight, trials**2)  # over the effective sample size
    margin = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    bound = np.where(rate > 1e-9, (rate + spread / 2 - margin) / (1 + spread), 0)
    return bound / (bound + ERROR_ODDS_FACTOR * (1 - bound))


def _divide(numerator: Any, denominator: Any) -> Any:
    """0 / 0 is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _search_bounds(
    predictions: ValidationPredictions,
    metric: str,
    target: float,
    by_label: bool,
    design_effect: float = 1,
) -> tuple[Float64Array, Float64Array]:
    """Return the threshold and its bound: for each label, or one for all."""
    starts, thresholds, tp, fp = list_candidates(predictions, by_label)
    sizes = np.diff(starts)
    weights: Any = predictions.weights.astype(np.float64)
    if metric == "precision":
        squared = list_candidates(predictions._replace(weights=weights**2), by_label)
        trials, variance_weight = (
            tp + fp,
            np.maximum(squared.true_positives + squared.false_positives, 0),
        )
    else:
        positives, n_labels = _list_positives(predictions), len(sizes) if by_label else None
        trials, variance_weight = (
            np.repeat(positives.sum_weights(w, n_labels), sizes) for w in (weights, weights**2)
        )
    bounds = compute_lower_bound(tp, trials, variance_weight * design_effect)
    bounds[thresholds < max(UNPREDICTABLE_SCORE, get_min_threshold(predictions))] = 0
    goals = np.minimum(np.maximum.reduceat(bounds, starts[:-1]), target)
    indices = np.where(bounds >= np.repeat(goals, sizes), np.arange(len(bounds)), np.nan)
    best = (np.fmax if metric == "precision" else np.fmin).reduceat(indices, starts[:-1])
    best = np.where(goals > 0, best, starts[:-1]).astype(np.int64)
    return thresholds[best], bounds[best]


def _list_positives(predictions: ValidationPredictions) -> PairIndices:
    labels = predictions.labels
    return PairIndices(get_entry_rows(labels)[labels.data == 1], labels.indices[labels.data == 1])


def _list_predicted(
    predictions: ValidationPredictions, thresholds: Float64Array
) -> tuple[PairIndices, PairIndices]:
    """Return the predicted pairs whose label is known, and the true positives among them."""
    scores, labels, _, columns = predictions
    thresholds = np.broadcast_to(thresholds, labels.shape[1])
    is_predicted = scores > (thresholds if columns is None else thresholds[columns])
    aligned = predictions.align_labels()
    entries = get_entry_rows(aligned), aligned.indices
    is_true = np.zeros_like(is_predicted)
    is_true[entries] = is_predicted[entries] & (aligned.data == 1)
    is_predicted[entries] &= ~np.isnan(aligned.data)

    def list_pairs(mask: NDArray[np.bool_]) -> PairIndices:
        rows, indices = mask.nonzero()
        return PairIndices(rows, indices if columns is None else columns[rows, indices])

    return list_pairs(is_predicted), list_pairs(is_true)


def _estimate_design_effect(
    predictions: ValidationPredictions, metric: str, thresholds: Float64Array
) -> float:
    """Return the metric's variance over rows, relative to that of independent pairs."""
    predicted, true_positives = _list_predicted(predictions, thresholds)
    weights = predictions.weights.astype(np.float64)
    successes, trials = (
        np.bincount(pairs.rows, minlength=len(weights)) * weights
        for pairs in (
            true_positives,
            predicted if metric == "precision" else _list_positives(predictions),
        )
    )
    if not trials.any():
        return 1
    rate, variance_weight = successes.sum() / trials.sum(), (trials * weights).sum()
    # Few errors show no correlation, so the prior is one error under complete correlation.
    prior_weight, max_effect = (
        variance_weight / (trials / weights).sum(),
        (trials**2).sum() / variance_weight,
    )
    clustered = ((successes - rate * trials) ** 2).sum() + prior_weight * max_effect
    return max(1, clustered / (rate * (1 - rate) * variance_weight + prior_weight))


def _measure_thresholds(
    predictions: ValidationPredictions,
    metric: str,
    thresholds: Float64Array,
    by_label: bool,
    design_effect: float,
) -> Float64Array:
    """Return the table of a `TargetReport`."""
    weights = predictions.weights.astype(np.float64)
    n_labels = predictions.labels.shape[1] if by_label else None
    predicted, true_positives = _list_predicted(predictions, thresholds)
    positives = _list_positives(predictions)
    tp, predicted_weight, positive_weight = (
        pairs.sum_weights(weights, n_labels) for pairs in (true_positives, predicted, positives)
    )
    trials = predicted if metric == "precision" else positives
    variance_weight = trials.sum_weights(weights**2, n_labels) * design_effect
    covered_weight = predicted_weight if by_label else weights[np.unique(predicted.rows)].sum()
    return np.array(
        [
            compute_lower_bound(tp, trials.sum_weights(weights, n_labels), variance_weight),
            _divide(tp, predicted_weight),
            _divide(tp, positive_weight),
            covered_weight / weights.sum(),
        ]
    )
