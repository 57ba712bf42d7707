"""Scoring a model on labelled rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data.dataset import Dataset
from ..data.features import Features
from ..data.matrices import stack_rows, take_rows
from ..data.tags import as_tag_lists, get_unique_tags
from ..data.targets import Labels, binarize_labels, sum_rows
from ..data.training_data import TrainingData
from ..metrics.accumulators import (
    MAX_DENSE_LABELS,
    DistributionAccumulator,
    MetricAccumulator,
)
from ..metrics.evaluation import Evaluation, Predictions, evaluate_predictions
from ..metrics.report import build_frequency_report, build_label_report
from .batch import Batch
from .model import PENDING_BATCHES, Model

MAX_DENSE_SCORES = 1 << 25  # no larger matrix is held, so the metrics that need one are omitted
EVALUATED_TOP_K = 10  # enough for the top 5 and a few unknown labels


class ScoreSums(NamedTuple):
    """The sums behind an estimator's `score`, which add across blocks of rows."""

    exact_weight: float = 0  # of the rows that are predicted exactly
    known_weight: float = 0  # of the rows with a known label
    divergence: float = 0
    divergence_weight: float = 0
    soft_target_count: int = 0


def compute_score_sums(model: Model, data: TrainingData, n_jobs: int | None) -> ScoreSums:
    labels, weights = data.labels, data.weights.astype(np.float64)
    is_distribution = model.link.exclusive

    def score_batch(batch: Batch) -> tuple[Labels, NDArray[np.float64]]:
        accumulator, rows = DistributionAccumulator(), batch.row_slice
        if is_distribution:
            accumulator.add(take_rows(labels, rows), batch.predict_probabilities(), weights[rows])
        return batch.predict_sparse(), accumulator.sums

    batches = model.map_batches(score_batch, data.features, n_jobs, top_k_only=not is_distribution)
    predicted, sums = zip(*batches, strict=True)
    known_weights = weights * (sum_rows(labels, np.isnan(labels.data)) < labels.shape[1])
    errors = binarize_labels(labels) - stack_rows(predicted)
    error_counts = sum_rows(errors, np.abs(errors.data) > 0)
    if data.unseen_labels is not None:
        error_counts += sum_rows(data.unseen_labels, data.unseen_labels.data == 1)
    _, divergence, _, divergence_weight = np.sum(sums, axis=0)
    return ScoreSums(
        known_weights[error_counts == 0].sum(),
        known_weights.sum(),
        divergence,
        divergence_weight,
        int(np.count_nonzero(np.less(labels.data, 1))) * is_distribution,
    )


def combine_score_sums(*blocks: ScoreSums) -> float:
    sums = ScoreSums(*map(sum, zip(ScoreSums(), *blocks, strict=True)))
    if not sums.known_weight:
        raise ValueError("No row of Y has a known label.")
    if sums.soft_target_count:
        return float(-sums.divergence / sums.divergence_weight)
    return float(sums.exact_weight / sums.known_weight)


def predict_batches(
    model: Model, features: Features, n_jobs: int | None, top_k: int | None
) -> Iterator[Predictions]:
    """Under very many labels, give only each row's `top_k` scores, unless that is None."""
    link = model.link
    top_k = top_k if model.n_labels > MAX_DENSE_LABELS and not link.exclusive else None

    def predict_batch(batch: Batch) -> Predictions:
        columns, scores = batch.find_top_k(top_k) if top_k else (None, batch.scores)
        probabilities = None
        if link.has_probabilities:
            probabilities = link.inverse(scores) if top_k else batch.predict_probabilities()
        return Predictions(batch.predict_sparse(), scores, probabilities, columns)

    # Wide batches are large, so fewer of them may wait for the consumer.
    pending = int(np.clip(MAX_DENSE_LABELS // (top_k or model.n_labels), 1, PENDING_BATCHES))
    return model.map_batches(
        predict_batch, features, n_jobs, top_k_only=bool(top_k), pending_batches=pending
    )


def evaluate_rows(
    model: Model,
    data: TrainingData,
    n_jobs: int | None,
    has_reliability: bool = False,
    allows_curves: bool = True,
) -> Evaluation:
    if len(data.rows) < len(data.weights):
        data = data.take_rows(data.rows)
    return evaluate_predictions(
        data.labels,
        predict_batches(model, data.features, n_jobs, EVALUATED_TOP_K),
        model.link.exclusive,
        model.counts,
        data.unseen_labels,
        allows_curves and len(data.rows) * model.n_labels <= MAX_DENSE_SCORES,
        has_reliability,
    )


def list_true_tags(model: Model, X: Any, y: Any) -> list[Any]:
    """Return tags of the targets, which include all those that the model lacks."""
    if isinstance(X, Dataset) and y is None:
        return X.unseen_tags
    width = model.n_labels if model.signature.task.numbered_tags else None
    return get_unique_tags(as_tag_lists(y, width) or [])


def report_labels(model: Model, accumulator: MetricAccumulator, tags: list[Any]) -> dict[str, Any]:
    """Return the reports by label and by frequency. `tags` name any columns after the labels."""
    task, counts = model.signature.task, accumulator.label_counts
    per_label = build_label_report(counts, list(dict.fromkeys([*task.names, *map(str, tags)])))
    for name in per_label.keys() & (descriptions := task.short_descriptions).keys():
        per_label[name]["description"] = descriptions[name]
    frequencies = model.counts.positive if model.counts else counts[: model.n_labels, 1]
    frequencies = np.pad(frequencies, (0, len(counts) - model.n_labels))
    return {"per_label": per_label, "by_frequency": build_frequency_report(counts, frequencies)}
