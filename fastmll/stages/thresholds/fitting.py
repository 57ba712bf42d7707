"""Fitting a threshold rule."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.ranking import find_best_thresholds
from fastmll_kernels.layout import Float32Array, Int64Array

from ...blas import limit_blas_for_flops
from ...data.matrices import get_csr_arrays, replace_values
from ...data.targets import Labels, binarize_labels
from ...metrics.accumulators import MAX_DENSE_LABELS
from ...scorers.network.training.logistic import fit_logistic_regression
from ..folds import Fold, map_folds
from .predictions import ValidationPredictions
from .search import find_global_threshold, find_label_thresholds
from .small_sample import limit_thresholds
from .stage import ThresholdRule, Thresholds
from .target import UNPREDICTABLE_SCORE, find_target_thresholds

if TYPE_CHECKING:
    from ...model import Batch, Model

MAX_SCORED_ROWS = 100_000
MAX_GLOBAL_WIDTH = 2048  # one threshold for more labels depends only on their top scores
MIN_TOP_LABELS = 32  # of each row, where a rule does not see all the labels


def score_folds(folds: Sequence[Fold], rule: ThresholdRule) -> ValidationPredictions | None:
    """Score a bounded sample of the rows: on every label, or on the top k of very many."""
    if not folds or not rule.needs_data:
        return None
    model, is_adaptive = folds[0].model, rule.threshold == "adaptive"
    width = model.n_labels + model.n_hidden_units * is_adaptive
    max_width = MAX_GLOBAL_WIDTH if rule.threshold == "global" else MAX_DENSE_LABELS
    top_k_only = rule.is_search and width > max_width
    if top_k_only:
        labels_per_row = model.counts.positive.sum() / model.counts.n_rows if model.counts else 0
        width = min(width, MIN_TOP_LABELS << max(0, int(np.log2(labels_per_row / 4 + 1))))

    def score_batch(batch: Batch, _: Labels) -> tuple[Any, Float32Array]:
        labels, scores = batch.find_top_k(width) if top_k_only else (None, batch.scores)
        if is_adaptive:
            scores = np.hstack([scores, *batch.compute_hidden_units()])
        if rule.has_target and folds[0].is_held_out and batch.model.counts:
            # Labels that only held-out rows have represent the unseen tags of new rows.
            scores = _exclude_scores(scores, labels, batch.model.counts.positive == 0)
        return labels, scores

    max_scores = 1 << 26 if rule.threshold == "per_label" else 1 << 23  # each label needs rows
    max_rows = min(max_scores // width, MAX_SCORED_ROWS)
    results, labels, weights = map_folds(score_batch, folds, max_rows, top_k_only)
    columns, scores = zip(*results, strict=True)
    top_labels = np.concatenate(columns) if top_k_only else None
    return ValidationPredictions(
        np.concatenate(scores), binarize_labels(labels), weights, top_labels
    )


def _exclude_scores(
    scores: Float32Array, labels: Int64Array | None, is_excluded: NDArray[np.bool_]
) -> Float32Array:
    """`labels` has the label of each score, unless every label has a column."""
    mask = is_excluded if labels is None else is_excluded[labels]
    return np.where(mask, UNPREDICTABLE_SCORE, scores)


def fit_thresholds(
    previous: Thresholds | None,
    model: Model,
    predictions: ValidationPredictions | None,
    rule: ThresholdRule,
    score_buffer: ValidationPredictions | None = None,
    is_in_sample: bool = False,
) -> Thresholds:
    """Without `predictions`, a rule that needs data keeps the `previous` thresholds.

    `is_in_sample` means that the scorers have trained on the rows of `predictions`.
    """
    is_predictable = model.counts.positive > 0 if model.counts else np.zeros(model.n_labels, bool)
    is_predictable |= model.stacker.is_predictable if model.stacker else False
    is_predictable |= previous.is_predictable if previous else False
    if hierarchy := model.hierarchy:
        hierarchy.add_ancestors(is_predictable[None])
    positive_count = predictions.positive_count if predictions else 0
    stage = Thresholds(np.zeros(model.n_labels), is_predictable, positive_count=positive_count)
    stage = replace(stage, rule_key=rule.key)
    to_score = _to_logit if model.link.has_probabilities else float
    is_manual = np.isin(np.arange(model.n_labels), list(rule.manual_thresholds))
    if not isinstance(rule.threshold, str):
        stage.values[:] = to_score(rule.threshold)
    elif predictions:
        if rule.threshold == "linear":
            slopes, stage.values[:] = fit_linear_rule(*predictions[:3])
            stage = replace(stage, slopes=slopes)
        elif rule.threshold == "adaptive":
            stage = replace(stage, adaptive=fit_logistic_regression(*predictions[:3]))
        elif rule.has_target:
            stage = _fit_target(stage, predictions, rule, is_manual, is_in_sample)
        else:
            search = find_global_threshold if rule.threshold == "global" else find_label_thresholds
            is_memorized = is_in_sample and any(s.memorizes_rows for s in model.scorers.values())
            stage.values[:] = limit_thresholds(
                search(predictions, rule.threshold_metric),
                predictions,
                is_memorized,
                bool(model.stacker),
            )
    elif rule.needs_data and previous and not is_manual.all():
        stage = replace(previous, values=previous.values.copy())
    for label, threshold in rule.manual_thresholds.items():
        stage.values[label] = to_score(threshold)
    return replace(
        stage,
        is_manual=is_manual if is_manual.any() else None,
        is_predictable=is_predictable,
        min_labels=int(rule.min_labels),
        max_labels=None if rule.max_labels is None else int(rule.max_labels),
        score_buffer=score_buffer,
    )


def _fit_target(
    stage: Thresholds,
    predictions: ValidationPredictions,
    rule: ThresholdRule,
    is_manual: NDArray[np.bool_],
    is_in_sample: bool,
) -> Thresholds:
    """The target applies to the labels whose thresholds are tuned."""
    scores, labels, _, columns = predictions
    predictions = predictions._replace(
        scores=_exclude_scores(scores, columns, is_manual | ~stage.is_predictable),
        labels=replace_values(labels, np.where(is_manual[labels.indices], np.nan, labels.data)),
    )
    values, report = find_target_thresholds(
        predictions, rule.threshold_metric, rule.threshold_target, rule.threshold == "per_label"
    )
    if is_in_sample:  # training rows are no evidence about new ones
        report = replace(report, bound=0 * report.bound)
    return replace(stage, values=np.full(len(is_manual), values), report=report)


def _to_logit(p: float) -> float:
    """A predicted float32 probability, used as the threshold, must not exceed itself."""
    if float(np.float32(p)) == p != round(float(p), 6):
        p = float(p) + 3 * float(np.spacing(np.float32(p)))
    return math.log(p / (1 - p)) if 0 < p < 1 else math.copysign(math.inf, p - 0.5)


def fit_linear_rule(
    scores: Float32Array, labels: Labels, weights: Float32Array
) -> tuple[NDArray[np.float64], float]:
    """Regress each row's best threshold on its scores by least squares, as BP-MLL does."""
    thresholds = find_best_thresholds(scores, *get_csr_arrays(labels))
    is_known = ~np.isnan(thresholds)
    X, y = scores[is_known].astype(np.float64), thresholds[is_known]
    if not len(y):
        return np.zeros(X.shape[1]), 0.0
    normalized_weights = weights[is_known] / weights[is_known].mean(dtype=np.float64)
    X_mean = np.einsum("i,ij->j", normalized_weights, X) / len(X)
    y_mean = np.average(y, weights=normalized_weights)
    X -= X_mean
    X *= np.sqrt(normalized_weights)[:, None]
    y = (y - y_mean) * np.sqrt(normalized_weights)
    is_wide = X.shape[1] > len(X)
    with limit_blas_for_flops(X.size * min(X.shape)):
        gram = X @ X.T if is_wide else X.T @ X
        # The smallest ridge penalty that suppresses the scores' float32 rounding.
        gram[np.diag_indices_from(gram)] += 1e-9 * gram.trace() + 1e-10 * len(X)
        slopes = X.T @ np.linalg.solve(gram, y) if is_wide else np.linalg.solve(gram, X.T @ y)
    return slopes, float(y_mean - X_mean @ slopes)
