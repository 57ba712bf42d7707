"""Metric accumulators for data that is processed in blocks of rows."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.curves import accumulate_probability_sums
from fastmll_kernels.cython.entries import compute_distribution_sums
from fastmll_kernels.cython.ranking import compute_ranking_sums
from fastmll_kernels.cython.sets import compute_set_sums
from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.matrices import as_floats, gather_columns, get_csr_arrays, get_entry_rows, stack_rows
from ..data.targets import Labels
from .curves import Weights, average_defined_values

MAX_DENSE_LABELS = 8192  # with more, metrics and decision rules use only each row's top k


def _divide_or_nan(total: float, count: Any) -> float:
    return float(total / count) if count else math.nan


def _fill_weights(weights: Weights, row_count: int) -> Float32Array:
    return np.ones(row_count, np.float32) if weights is None else weights


def compute_set_metrics(counts: NDArray[Any]) -> dict[str, Any]:
    """The last axis has the true positives, the support and the predicted. 0 / 0 is 0."""
    true_positives, support, predicted = counts.T
    totals = {"precision": predicted, "recall": support, "f1": (support + predicted) / 2}
    return {name: true_positives / np.where(total, total, 1) for name, total in totals.items()}


def compute_inverse_propensities(
    positive_counts: NDArray[Any], row_count: int, a: float = 0.55, b: float = 1.5
) -> NDArray[Any]:
    """Apply the propensity model of Jain, Prabhu and Varma (2016) to training label counts."""
    return 1 + max(math.log(row_count) - 1, 0) * ((b + 1) / (positive_counts + b)) ** a


class MetricAccumulator:
    """Accumulates the multi-label metrics, including PSP at k if `inverse_propensities` is set."""

    def __init__(
        self, n_labels: int, k: Sequence[int] = (1, 3, 5), inverse_propensities: Any = None
    ) -> None:
        self.k = [cutoff for cutoff in k if cutoff <= n_labels]
        self._inverse_propensities = inverse_propensities
        self._max_k = max(self.k, default=0)
        self.label_counts = np.zeros((n_labels, 3))  # true positives, support, predicted
        # The labels, their entries' ranks capped at _max_k, and the row weights.
        self._ranked_blocks: list[tuple[Labels, Int64Array, Float32Array]] = []
        self._ranking_sums: Any = 0
        self._set_sums: Any = 0

    def merge_with(self, other: MetricAccumulator) -> MetricAccumulator:
        merged = copy.copy(self)
        for name in "label_counts", "_ranked_blocks", "_ranking_sums", "_set_sums":
            setattr(merged, name, getattr(self, name) + getattr(other, name))
        return merged

    def _rank_entries(
        self, labels: Labels, scores: NDArray[Any], weights: Float32Array
    ) -> tuple[Int64Array, NDArray[Any]]:
        ranks = np.full(labels.nnz, self._max_k)
        sums = compute_ranking_sums(scores, *get_csr_arrays(labels), weights, self._max_k, ranks)
        return ranks, np.array(sums)

    def add_scores(self, labels: Labels, scores: NDArray[Any], weights: Weights = None) -> None:
        weights = _fill_weights(weights, len(scores))
        ranks, sums = self._rank_entries(labels, scores, weights)
        self._ranking_sums += sums
        self._ranked_blocks += [(labels, ranks, weights)] if self.k else []

    def add_top_k(
        self, labels: Labels, columns: Int64Array, scores: NDArray[Any], weights: Weights = None
    ) -> None:
        """Add top-k scores, which give only the metrics at k. A score of -inf is padding."""
        weights = _fill_weights(weights, len(scores))
        top_labels = gather_columns(labels, columns)
        rows = get_entry_rows(top_labels)
        is_scored = scores[rows, top_labels.indices] > -np.inf
        width = labels.shape[1]
        flat_indices = (rows * width + columns[rows, top_labels.indices])[is_scored]
        entries = np.searchsorted(get_entry_rows(labels) * width + labels.indices, flat_indices)
        ranks = np.full(labels.nnz, self._max_k)
        ranks[entries] = self._rank_entries(top_labels, scores, weights)[0][is_scored]
        self._ranked_blocks.append((labels, ranks, weights))

    def add_predicted(self, labels: Labels, predicted: Labels, weights: Weights = None) -> None:
        indptr, indices, _ = get_csr_arrays(predicted)
        weights = _fill_weights(weights, labels.shape[0])
        sums = compute_set_sums(
            *get_csr_arrays(labels), indptr, indices, weights, self.label_counts
        )
        self._set_sums += np.array(sums)

    def compute_metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if np.ndim(self._set_sums):
            f1_sum, exact_matches, known_rows, known_elements = self._set_sums
            true_positives, support, predicted = totals = self.label_counts.sum(axis=0)
            error_count = support + predicted - 2 * true_positives
            metrics["hamming_loss"] = _divide_or_nan(error_count, known_elements)
            for average, counts in ("micro", totals), ("macro", self.label_counts):
                for name, values in compute_set_metrics(counts).items():
                    metrics[f"{average}_{name}"] = float(values.mean())
            metrics["row_f1"] = _divide_or_nan(f1_sum, known_rows)
            metrics["subset_accuracy"] = _divide_or_nan(exact_matches, known_rows)
        if np.ndim(self._ranking_sums):
            one_error, ranking, coverage, precision, positive_rows, pair_rows = self._ranking_sums
            metrics |= {
                "one_error": _divide_or_nan(one_error, positive_rows),
                "ranking_loss": _divide_or_nan(ranking, pair_rows),
                "coverage": _divide_or_nan(coverage, positive_rows),
                "average_precision": _divide_or_nan(precision, positive_rows),
            }
        return metrics | self._compute_metrics_at_k() if self._ranked_blocks else metrics

    def _compute_metrics_at_k(self) -> dict[str, float]:
        label_blocks, rank_blocks, weight_blocks = zip(*self._ranked_blocks, strict=True)
        labels, ranks = stack_rows(label_blocks), np.concatenate(rank_blocks)
        weights = np.concatenate(weight_blocks, dtype=np.float64)
        is_positive = labels.data == 1
        rows = get_entry_rows(labels)
        unknown_counts = np.bincount(rows[~is_positive], minlength=len(weights))
        known_rows = weights[unknown_counts < labels.shape[1]].sum()
        rows, ranks = rows[is_positive], ranks[is_positive]
        positive_counts = np.bincount(rows, minlength=len(weights))
        positive_rows = weights[positive_counts > 0].sum()
        discounts = 1 / np.log2(np.arange(self._max_k + 1) + 2)
        precision, recall, ndcg, psp = {}, {}, {}, {}
        for k in self.k:
            retrieved = np.flatnonzero(ranks < k)
            gains, relevant_counts = weights[rows[retrieved]], positive_counts[rows[retrieved]]
            ideal_dcg = discounts.cumsum()[np.minimum(relevant_counts, k) - 1]
            normalized_dcg = gains * discounts[ranks[retrieved]] / ideal_dcg
            precision[k] = _divide_or_nan(gains.sum(), known_rows * k)
            recall[k] = _divide_or_nan((gains / relevant_counts).sum(), positive_rows)
            ndcg[k] = _divide_or_nan(normalized_dcg.sum(), positive_rows)
        if self._inverse_propensities is not None:
            columns = labels.indices[is_positive]
            gains = weights[rows] * self._inverse_propensities[columns]
            label_ranks = np.argsort(-self._inverse_propensities).argsort()
            ideal_gains = gains[
                np.argsort(rows * len(label_ranks) + label_ranks[columns], stable=True)
            ]
            ideal_ranks = np.arange(len(rows)) - (positive_counts.cumsum() - positive_counts)[rows]
            for k in self.k:
                psp[k] = _divide_or_nan(gains[ranks < k].sum(), ideal_gains[ideal_ranks < k].sum())
        metrics = {"precision": precision, "recall": recall, "ndcg": ndcg, "psp": psp}
        return {f"{name}_at_{k}": by_k[k] for name, by_k in metrics.items() for k in by_k}


class ProbabilityAccumulator:
    """Accumulates each label's Brier score and log loss."""

    METRICS = "brier_score", "label_log_loss"

    def __init__(self, n_labels: int) -> None:
        self.sums = np.zeros((3, n_labels))  # squared error, log loss, known rows

    def add(self, labels: Labels, probabilities: NDArray[Any], weights: Weights = None) -> None:
        epsilon = float(np.finfo(probabilities.dtype).eps)
        weights = _fill_weights(weights, len(probabilities))
        accumulate_probability_sums(
            probabilities, *get_csr_arrays(labels), weights, epsilon, self.sums
        )

    def compute_label_metrics(self) -> dict[str, NDArray[np.float64]]:
        means = self.sums[:2] / np.where(self.sums[2] > 0, self.sums[2], np.nan)
        return dict(zip(self.METRICS, means, strict=True))

    def compute_metrics(self) -> dict[str, float]:
        """Return the macro averages."""
        return {
            name: average_defined_values(values)
            for name, values in self.compute_label_metrics().items()
        }


class ReliabilityAccumulator:
    """Accumulates the observed frequency of positives in bins of predicted probability."""

    EDGES = np.r_[0, 10 ** np.arange(-4, -1, 1 / 3), np.arange(1, 10) / 10]

    def __init__(self) -> None:
        self.sums = np.zeros((3, len(self.EDGES)))  # element count, probability, target
        self.top_k: int | None = None  # if only each row's top k labels are included

    def add(self, labels: Labels, probabilities: NDArray[Any], columns: Any = None) -> None:
        """`columns` has the label of each probability, if a row has only its top k."""
        if columns is not None:
            labels, self.top_k = gather_columns(labels, columns), columns.shape[1]
        targets = labels.toarray()
        is_known = ~np.isnan(targets) & ~np.isnan(probabilities)
        bins = np.digitize(probabilities[is_known], self.EDGES) - 1
        summands = None, probabilities[is_known], targets[is_known]
        self.sums += [np.bincount(bins, weights, len(self.EDGES)) for weights in summands]


class DistributionAccumulator:
    """Accumulates log loss, KL divergence and accuracy."""

    def __init__(self) -> None:
        self.sums = np.zeros(4)  # the three metrics, then the row weight

    def add(self, targets: Labels, probabilities: NDArray[Any], weights: Any = None) -> None:
        weights = _fill_weights(weights, len(probabilities)).astype(np.float64)
        self.sums += compute_distribution_sums(
            as_floats(probabilities), *get_csr_arrays(targets), weights
        )

    def compute_metrics(self) -> dict[str, float]:
        names = "log_loss", "kl_divergence", "accuracy"
        return {name: _divide_or_nan(self.sums[i], self.sums[3]) for i, name in enumerate(names)}
