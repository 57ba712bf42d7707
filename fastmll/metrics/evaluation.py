"""Every metric that applies to a model's predictions, computed batch by batch."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..data.matrices import stack_rows, take_rows
from ..data.targets import LabelCounts, Labels, binarize_labels, select_top_classes, sum_rows
from .accumulators import (
    DistributionAccumulator,
    MetricAccumulator,
    ProbabilityAccumulator,
    ReliabilityAccumulator,
    compute_inverse_propensities,
)
from .curves import compute_curve_summary


class Predictions(NamedTuple):
    """For consecutive rows."""

    predicted: Labels
    scores: NDArray[Any]
    probabilities: NDArray[Any] | None
    columns: NDArray[Any] | None = None  # the label of each score, if a row has only its top k


class Evaluation(NamedTuple):
    """The sums behind the metrics, which merge across blocks of rows."""

    accumulator: MetricAccumulator  # which has each label's
    errors: Any  # the accumulator of the probabilities' metrics, if there are any
    reliability: ReliabilityAccumulator | None
    curve_blocks: list[tuple[Labels, NDArray[Any]]]  # all the labels and scores, if they are kept
    is_distribution: bool

    def merge_with(self, other: Evaluation) -> Evaluation:
        def add_sums(first: Any, second: Any) -> Any:
            if merged := copy.copy(first):
                merged.sums = first.sums + second.sums
            return merged

        return self._replace(
            accumulator=self.accumulator.merge_with(other.accumulator),
            errors=add_sums(self.errors, other.errors),
            reliability=add_sums(self.reliability, other.reliability),
            curve_blocks=self.curve_blocks + other.curve_blocks,
        )

    def compute_metrics(self) -> dict[str, float]:
        metrics = {} if self.is_distribution else self.accumulator.compute_metrics()
        if self.curve_blocks:
            label_blocks, score_blocks = zip(*self.curve_blocks, strict=True)
            scores = np.concatenate(score_blocks) if score_blocks[1:] else score_blocks[0]
            labels = stack_rows(label_blocks)
            supports = sum_rows(labels, labels.data == 1)
            if labels.shape[1] > scores.shape[1]:
                labels = labels[:, : scores.shape[1]]
            metrics |= compute_curve_summary(labels, scores, supports)
        return metrics | (self.errors.compute_metrics() if self.errors else {})


def evaluate_predictions(
    targets: Labels,
    batches: Iterable[Predictions],
    is_distribution: bool,
    training_counts: LabelCounts | None,
    unseen_labels: Labels | None = None,
    with_curves: bool = True,
    has_reliability: bool = False,
) -> Evaluation:
    """`unseen_labels` come last, and are never predicted. The curve metrics hold all the scores."""
    reliability = ReliabilityAccumulator() if has_reliability else None
    n_labels = targets.shape[1]
    labels = select_top_classes(targets) if is_distribution else binarize_labels(targets)
    if unseen_labels is not None:
        labels = sparse.hstack([labels, unseen_labels], "csr", np.float32).sorted_indices()
    padding = 0, labels.shape[1] - n_labels
    propensities = training_counts and compute_inverse_propensities(
        np.pad(training_counts.positive, padding), training_counts.n_rows
    )
    accumulator = MetricAccumulator(
        labels.shape[1], [k for k in (1, 3, 5) if k <= n_labels], propensities
    )
    errors: Any = DistributionAccumulator() if is_distribution else ProbabilityAccumulator(n_labels)
    has_errors = False
    all_scores = None
    rows = slice(0, 0)
    for predicted, scores, probabilities, columns in batches:
        rows = slice(rows.stop, rows.stop + len(scores))
        batch_labels = take_rows(labels, rows)
        accumulator.add_predicted(batch_labels, predicted)
        if columns is not None:
            accumulator.add_top_k(batch_labels, columns, scores)
            if reliability and probabilities is not None:
                reliability.add(take_rows(targets, rows), probabilities, columns)
            continue
        if not is_distribution:
            if with_curves:
                if all_scores is None:
                    all_scores = np.empty(targets.shape, scores.dtype)
                all_scores[rows] = scores
            padded = (
                np.pad(scores, [(0, 0), padding], constant_values=-np.inf) if padding[1] else scores
            )
            accumulator.add_scores(batch_labels, padded)
        if has_errors := probabilities is not None:
            for target in filter(None, [errors, reliability]):
                target.add(take_rows(targets, rows), probabilities)
    blocks = [] if all_scores is None else [(labels, all_scores)]
    return Evaluation(
        accumulator, errors if has_errors else None, reliability, blocks, is_distribution
    )
