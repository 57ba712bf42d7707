"""Metrics for multi-label predictions and for predicted distributions.

Tied scores take the worst of their ranks. Rows on which a metric is undefined are excluded from
its mean, and a mean over no rows is NaN.

Parameters
----------
Y : array, sparse matrix or data frame of shape (n_rows, n_labels)
    Ground truth as 0/1, ±1 or booleans. NaN marks an unknown label, which is ignored. Distribution
    metrics take rows of probabilities, or a vector of class indices.
scores : array or data frame of shape (n_rows, n_labels)
    Label scores; higher means more likely. The metrics at k also accept the output of
    `predict_top_k` or a sparse matrix of top-k scores, and then allocate no dense matrix.
    In a sparse matrix, an unstored label ranks below every stored one.
predicted : array, sparse matrix or data frame of shape (n_rows, n_labels)
    The predicted labels as 0/1, ±1 or booleans. It and `Y` may both be lists of tags.
probabilities : array or data frame of shape (n_rows, n_labels)
    The predicted probabilities.
k : int
    The number of top-ranked labels to evaluate in each row.
Y_train : array, sparse matrix or data frame of shape (n_training_rows, n_labels)
    The training labels, whose frequencies determine the propensities.
average : {"macro", "micro", "samples"} or None
    "macro" averages over the labels for which the metric is defined. "micro" (or "pooled") pools
    all (sample, label) pairs. None returns one value per label. Only `f_max` accepts "samples".
a : float
    The exponent of the propensity model.
b : float
    The offset of the propensity model.
sample_weight : array of shape (n_rows,)
    A weight for each row. Only ratios matter.

Returns
-------
value : float
    The metric value, or an array of per-label values if `average` is None.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Float32Array

from ..data.frames import get_label_names, reorder_labels
from ..data.matrices import Matrix, as_floats, make_slices, take_rows, to_dense
from ..data.tags import as_tag_lists, encode_tags, get_unique_tags
from ..data.targets import (
    Labels,
    as_distributions,
    as_labels,
    count_labels,
    encode_classes,
    is_class_vector,
)
from ..data.validation import check_k, check_matrix, format_location
from ..docstrings import make_doc_decorator
from . import curves
from .accumulators import (
    MAX_DENSE_LABELS,
    DistributionAccumulator,
    MetricAccumulator,
    ProbabilityAccumulator,
    compute_inverse_propensities,
)
from .inputs import (
    align_with_labels,
    check_row_weights,
    check_scores,
    check_top_k,
    convert_to_top_k,
    is_top_k,
)

__all__ = [
    "average_precision",
    "brier_score",
    "coverage",
    "evaluate",
    "evaluate_distributions",
    "f_max",
    "hamming_loss",
    "kl_divergence",
    "label_log_loss",
    "log_loss",
    "macro_f1",
    "macro_precision",
    "macro_recall",
    "micro_f1",
    "micro_precision",
    "micro_recall",
    "ndcg_at_k",
    "one_error",
    "pr_auc",
    "precision_at_k",
    "psp_at_k",
    "ranking_loss",
    "recall_at_k",
    "roc_auc",
    "row_f1",
    "subset_accuracy",
]
add_shared_docs = make_doc_decorator(__doc__)


def accumulate_metrics(
    Y: Any,
    scores: Any = None,
    predicted: Any = None,
    k: Sequence[int] = (),
    inverse_propensities: Any = None,
    sample_weight: Any = None,
) -> MetricAccumulator:
    """Return the accumulator behind `evaluate`, which also provides per-label metrics."""
    if scores is None and predicted is None:
        raise ValueError("At least one of scores and predicted is required.")
    true_tags = as_tag_lists(Y)
    if scores is None and (true_tags or as_tag_lists(predicted)):
        true_tags = true_tags or list(Y)
        predicted_tags = as_tag_lists(predicted) or list(predicted)
        names = list(map(str, get_unique_tags([*true_tags, *predicted_tags])))
        Y = encode_tags(true_tags, names)[0]
        predicted = encode_tags(predicted_tags, names)[0]
    elif true_tags:
        raise ValueError(
            "Y must be an indicator matrix when scores is given. "
            "For lists of tags, use model.evaluate(X, y)."
        )
    labels = as_labels(Y)
    if not labels.shape[0]:
        raise ValueError("Y has no rows.")
    weights = check_row_weights(sample_weight, labels.shape[0])
    if is_top_k(scores):
        max_k = np.shape(scores[0])[1]
        k = [cutoff for cutoff in k if cutoff <= max_k]
        accumulator = MetricAccumulator(labels.shape[1], k, inverse_propensities)
        if not accumulator.k:
            raise ValueError(f"Top-k scores support only the metrics at k, with k <= {max_k}.")
        accumulator.add_top_k(labels, *check_top_k(labels, *scores), weights)
    else:
        accumulator = MetricAccumulator(labels.shape[1], k, inverse_propensities)
        if scores is not None:
            table = align_with_labels(scores, Y, labels.shape, "scores")
            _add_score_matrix(accumulator, labels, table, weights)
    if predicted is not None:
        table = align_with_labels(predicted, Y, labels.shape, "predicted")
        accumulator.add_predicted(
            labels, as_labels(table, "predicted", allow_unknown=False), weights
        )
    return accumulator


def _add_score_matrix(
    accumulator: MetricAccumulator, labels: Labels, table: Matrix, weights: Float32Array
) -> None:
    is_sparse = sparse.issparse(table) and not np.isnan(table.data).any()
    if is_sparse and accumulator.k and labels.shape[1] > MAX_DENSE_LABELS:
        width = max(1, np.diff(table.indptr).max())  # type: ignore[union-attr]
        for rows in make_slices(labels.shape[0], width):
            top_k = convert_to_top_k(take_rows(table, rows))
            accumulator.add_top_k(take_rows(labels, rows), *top_k, weights[rows])
    else:
        for rows in make_slices(*labels.shape):
            accumulator.add_scores(
                take_rows(labels, rows), check_scores(table, rows), weights[rows]
            )


def _compute_metric(
    name: str, Y: Any, sample_weight: Any, scores: Any = None, predicted: Any = None
) -> float:
    return accumulate_metrics(Y, scores, predicted, sample_weight=sample_weight).compute_metrics()[
        name
    ]


def _compute_metric_at_k(
    name: str, Y: Any, scores: Any, k: int, sample_weight: Any, inverse_propensities: Any = None
) -> float:
    check_k(k)
    accumulator = accumulate_metrics(Y, scores, None, [int(k)], inverse_propensities, sample_weight)
    if not accumulator.k:
        raise ValueError(f"k must not exceed the number of labels, got {k}.")
    return accumulator.compute_metrics()[f"{name}_at_{k}"]


@add_shared_docs
def evaluate(
    Y: Any, scores: Any, predicted: Any = None, *, sample_weight: Any = None
) -> dict[str, float]:
    """The ranking metrics of `scores` and the set metrics of `predicted`. Either may be None.

    Returns
    -------
    metrics : dict
        The metric values by name.
    """
    return accumulate_metrics(
        Y, scores, predicted, (1, 3, 5), None, sample_weight
    ).compute_metrics()


@add_shared_docs
def hamming_loss(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The fraction of known (sample, label) pairs that are misclassified."""
    return _compute_metric("hamming_loss", Y, sample_weight, predicted=predicted)


@add_shared_docs
def micro_precision(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The fraction of predicted (sample, label) pairs that are positive, or 0 if there are none."""
    return _compute_metric("micro_precision", Y, sample_weight, predicted=predicted)


@add_shared_docs
def micro_recall(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The fraction of positive (sample, label) pairs that are predicted, or 0 if there are none."""
    return _compute_metric("micro_recall", Y, sample_weight, predicted=predicted)


@add_shared_docs
def micro_f1(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """F1 pooled over all (sample, label) pairs."""
    return _compute_metric("micro_f1", Y, sample_weight, predicted=predicted)


@add_shared_docs
def macro_precision(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The mean per-label precision. A label that is never predicted scores 0."""
    return _compute_metric("macro_precision", Y, sample_weight, predicted=predicted)


@add_shared_docs
def macro_recall(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The mean per-label recall. A label that is never positive scores 0."""
    return _compute_metric("macro_recall", Y, sample_weight, predicted=predicted)


@add_shared_docs
def macro_f1(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The mean per-label F1. A label that is never positive and never predicted scores 0."""
    return _compute_metric("macro_f1", Y, sample_weight, predicted=predicted)


@add_shared_docs
def row_f1(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The mean per-row F1. A row with no positive and no predicted label scores 1."""
    return _compute_metric("row_f1", Y, sample_weight, predicted=predicted)


@add_shared_docs
def subset_accuracy(Y: Any, predicted: Any, *, sample_weight: Any = None) -> float:
    """The fraction of rows with no misclassified label."""
    return _compute_metric("subset_accuracy", Y, sample_weight, predicted=predicted)


@add_shared_docs
def one_error(Y: Any, scores: Any, *, sample_weight: Any = None) -> float:
    """The fraction of rows whose top-ranked label is negative, among rows with a positive."""
    return _compute_metric("one_error", Y, sample_weight, scores)


@add_shared_docs
def ranking_loss(Y: Any, scores: Any, *, sample_weight: Any = None) -> float:
    """The mean fraction of misordered (positive, negative) pairs, over rows with such a pair."""
    return _compute_metric("ranking_loss", Y, sample_weight, scores)


@add_shared_docs
def coverage(Y: Any, scores: Any, *, sample_weight: Any = None) -> float:
    """The mean rank of the lowest-ranked positive label minus 1, over rows with a positive."""
    return _compute_metric("coverage", Y, sample_weight, scores)


@add_shared_docs
def average_precision(Y: Any, scores: Any, *, sample_weight: Any = None) -> float:
    """The mean precision at each positive label's rank, over rows with a positive."""
    return _compute_metric("average_precision", Y, sample_weight, scores)


@add_shared_docs
def precision_at_k(Y: Any, scores: Any, k: int, *, sample_weight: Any = None) -> float:
    """The fraction of positive labels in each row's top k. Negative labels rank first in ties."""
    return _compute_metric_at_k("precision", Y, scores, k, sample_weight)


@add_shared_docs
def recall_at_k(Y: Any, scores: Any, k: int, *, sample_weight: Any = None) -> float:
    """The mean fraction of a row's positive labels in its top k, over rows with a positive."""
    return _compute_metric_at_k("recall", Y, scores, k, sample_weight)


@add_shared_docs
def ndcg_at_k(Y: Any, scores: Any, k: int, *, sample_weight: Any = None) -> float:
    """Σ 1 / log₂(1 + rank) over the positive labels in the top k, divided by its maximum."""
    return _compute_metric_at_k("ndcg", Y, scores, k, sample_weight)


@add_shared_docs
def psp_at_k(
    Y: Any,
    scores: Any,
    k: int,
    Y_train: Any,
    a: float = 0.55,
    b: float = 1.5,
    *,
    sample_weight: Any = None,
) -> float:
    """Propensity-scored precision, which favours rare labels, divided by its maximum at k."""
    train = as_labels(reorder_labels(Y_train, get_label_names(Y), "Y_train"), "Y_train")
    label_count = check_matrix(Y, "Y").shape[1]
    if train.shape[1] != label_count or not train.shape[0]:
        raise ValueError(
            f"Y_train must have at least one row and {label_count} columns, "
            f"got shape {train.shape}."
        )
    weights = compute_inverse_propensities(count_labels(train)[0], train.shape[0], a, b)
    return _compute_metric_at_k("psp", Y, scores, k, sample_weight, weights)


def _is_micro_average(average: str | None) -> bool:
    if average not in ("macro", "micro", "pooled", None):
        raise ValueError(f"average must be 'macro', 'micro' or None, got {average!r}.")
    return average in ("micro", "pooled")


def _as_columns(*tables: Any) -> list[Any]:
    """Reshape each 1-D input to a single column."""
    return [
        np.reshape(np.asarray(table), (-1, 1)) if np.ndim(table) == 1 else table for table in tables
    ]


def _check_curve_inputs(
    Y: Any, scores: Any, sample_weight: Any
) -> tuple[Labels, NDArray[Any], curves.Weights]:
    Y, scores = _as_columns(Y, scores)
    labels = as_labels(Y)
    table = align_with_labels(scores, Y, labels.shape, "scores")
    weights = None if sample_weight is None else check_row_weights(sample_weight, labels.shape[0])
    return labels, check_scores(table, slice(0, labels.shape[0])), weights


def _compute_curve_metric(
    name: str, Y: Any, scores: Any, average: str | None, sample_weight: Any
) -> Any:
    index = curves.CURVE_METRICS.index(name)
    if _is_micro_average(average):
        return curves.compute_micro_average(*_check_curve_inputs(Y, scores, sample_weight))[index]
    values = curves.compute_per_label(*_check_curve_inputs(Y, scores, sample_weight))[index]
    return curves.average_defined_values(values) if average else values


@add_shared_docs
def roc_auc(
    Y: Any, scores: Any, average: str | None = "macro", *, sample_weight: Any = None
) -> Any:
    """The area under the ROC curve: P(a positive outscores a negative). Ties count as half."""
    return _compute_curve_metric("roc_auc", Y, scores, average, sample_weight)


@add_shared_docs
def pr_auc(Y: Any, scores: Any, average: str | None = "macro", *, sample_weight: Any = None) -> Any:
    """The area under the stepwise precision-recall curve: a label's average precision."""
    return _compute_curve_metric("pr_auc", Y, scores, average, sample_weight)


@add_shared_docs
def f_max(
    Y: Any, scores: Any, average: str | None = "samples", *, sample_weight: Any = None
) -> Any:
    """The maximum F1 over thresholds; by default of mean row precision and recall, as in CAFA."""
    is_single_label = np.shape(Y)[1:] in ((), (1,))  # a row then has no ranking
    if average == "samples" and not is_single_label:
        return curves.compute_row_f_max(*_check_curve_inputs(Y, scores, sample_weight))
    return _compute_curve_metric(
        "f_max", Y, scores, "macro" if average == "samples" else average, sample_weight
    )


def _compute_probability_metric(
    name: str, Y: Any, probabilities: Any, average: str | None, sample_weight: Any
) -> Any:
    Y, probabilities = _as_columns(Y, probabilities)
    labels = as_labels(Y, allow_soft_targets=True)
    is_micro_average = _is_micro_average(average)
    table = align_with_labels(probabilities, Y, labels.shape, "probabilities")
    weights = check_row_weights(sample_weight, labels.shape[0])
    accumulator = ProbabilityAccumulator(labels.shape[1])
    for rows in make_slices(labels.shape[0], labels.shape[1], 1 << 17):
        block = as_floats(to_dense(take_rows(table, rows)))
        if block.size and not (block.min() >= 0 and block.max() <= 1):
            row, column = np.argwhere(~((block >= 0) & (block <= 1)))[0]
            location = format_location("probabilities", rows.start + row, column)
            raise ValueError(f"{location} must lie in [0, 1], got {block[row, column]:g}.")
        accumulator.add(take_rows(labels, rows), block, weights[rows])
    if is_micro_average:
        accumulator.sums = accumulator.sums.sum(axis=1, keepdims=True)
    values = accumulator.compute_label_metrics()[name]
    return curves.average_defined_values(values) if average else values


@add_shared_docs
def brier_score(
    Y: Any, probabilities: Any, average: str | None = "macro", *, sample_weight: Any = None
) -> Any:
    """The mean of (p - y)²."""
    return _compute_probability_metric("brier_score", Y, probabilities, average, sample_weight)


@add_shared_docs
def label_log_loss(
    Y: Any, probabilities: Any, average: str | None = "macro", *, sample_weight: Any = None
) -> Any:
    """The mean of -y ln p - (1 - y) ln(1 - p), treating each label as a binary problem."""
    return _compute_probability_metric("label_log_loss", Y, probabilities, average, sample_weight)


@add_shared_docs
def evaluate_distributions(
    Y: Any, probabilities: Any, *, sample_weight: Any = None
) -> dict[str, float]:
    """Log loss, KL divergence and accuracy.

    Returns
    -------
    metrics : dict
        The metric values by name.
    """
    if is_class_vector(Y):
        class_count = check_matrix(probabilities, "probabilities").shape[1]
        targets = encode_classes(Y, np.arange(class_count))
    else:
        targets = as_distributions(Y)
    table = align_with_labels(probabilities, Y, targets.shape, "probabilities")
    weights = check_row_weights(sample_weight, targets.shape[0])
    accumulator = DistributionAccumulator()
    for rows in make_slices(*targets.shape):
        block = check_scores(table, rows, "probabilities", fill=0)
        is_invalid = abs(np.einsum("ij->i", block) - 1) > 0.05
        if is_invalid.any() or block.min(initial=0) < 0:
            row = rows.start + (is_invalid | (block < 0).any(axis=1)).argmax()
            raise ValueError(f"Row {row} of probabilities must be non-negative and sum to 1.")
        accumulator.add(take_rows(targets, rows), block, weights[rows])
    return accumulator.compute_metrics()


@add_shared_docs
def log_loss(Y: Any, probabilities: Any, *, sample_weight: Any = None) -> float:
    """The mean of -Σ y ln p."""
    return evaluate_distributions(Y, probabilities, sample_weight=sample_weight)["log_loss"]


@add_shared_docs
def kl_divergence(Y: Any, probabilities: Any, *, sample_weight: Any = None) -> float:
    """The mean of Σ y ln(y / p)."""
    return evaluate_distributions(Y, probabilities, sample_weight=sample_weight)["kl_divergence"]
