"""Scans along ROC and precision-recall curves, and over probabilities."""

import numpy as np

from cython cimport floating
from libc.float cimport DBL_MIN
from libc.math cimport NAN, isnan, log
from libc.stdint cimport int32_t, int64_t

cdef enum:
    RUN = 16  # probabilities whose product cannot underflow, and so shares one logarithm


cdef inline double sum_first(const double* prefix_sums, Py_ssize_t count) noexcept nogil:
    return prefix_sums[count] if prefix_sums else count


cdef (double, double, double) scan_curve(
    const floating* positive, Py_ssize_t i, const double* positive_sums,
    const floating* negative, Py_ssize_t below, const double* negative_sums,
) noexcept nogil:
    cdef Py_ssize_t not_above
    cdef double positives = sum_first(positive_sums, i), negatives = sum_first(negative_sums, below)
    cdef double pairs = 0, precision = 0, best = 0, true_positives, predicted, tied
    cdef floating threshold
    if not positives:
        return NAN, NAN, NAN
    while i:  # from the highest true score down
        threshold, tied = positive[i - 1], sum_first(positive_sums, i)
        while i and positive[i - 1] == threshold:
            i -= 1
        tied -= sum_first(positive_sums, i)
        while below and negative[below - 1] > threshold:
            below -= 1
        not_above = below
        while below and negative[below - 1] == threshold:
            below -= 1
        true_positives = positives - sum_first(positive_sums, i)
        predicted = true_positives + negatives - sum_first(negative_sums, below)
        pairs += tied * (sum_first(negative_sums, below) + sum_first(negative_sums, not_above)) / 2
        precision += tied * true_positives / predicted if tied else 0
        best = max(best, 2 * true_positives / (positives + predicted))
    return pairs / positives / negatives if negatives else NAN, precision / positives, best


def compute_curve_metrics(
    floating[:, ::1] positive, const int64_t[::1] true_counts,
    floating[:, ::1] negative, const int64_t[::1] false_counts, double[:, :, ::1] prefix_sums=None,
):
    """Each curve's area under ROC, average precision and best F1.

    A row of `positive` or `negative` starts with that curve's count of sorted scores.
    `prefix_sums` has those of the two kinds' weights, from 0. Without it, each weight is 1.
    """
    cdef double[:, ::1] metrics = np.empty((3, positive.shape[0]))
    cdef bint has_weights = prefix_sums is not None
    cdef Py_ssize_t j
    with nogil:
        for j in range(positive.shape[0]):
            metrics[0, j], metrics[1, j], metrics[2, j] = scan_curve(
                &positive[j, 0], true_counts[j], &prefix_sums[0, j, 0] if has_weights else NULL,
                &negative[j, 0], false_counts[j], &prefix_sums[1, j, 0] if has_weights else NULL,
            )
    return np.asarray(metrics)


cdef class RowF1Scan:
    """CAFA's F-max, from pairs in order of descending score. Each pair counts as its gain.

    `positives` is each row's total gain of true labels. `weights` is 0 for a row that is excluded.
    """

    cdef const double[::1] positives, weights
    cdef readonly double[::1] true_positives, predicted
    cdef readonly double best
    cdef double precisions, recalls, covered, counted

    def __init__(self, positives, weights):
        self.positives, self.weights, self.counted = positives, weights, weights.sum()
        self.true_positives, self.predicted = np.zeros(len(positives)), np.zeros(len(positives))
        self.best = 0 if self.counted else NAN

    def add(
        self, const int64_t[::1] rows, const floating[::1] scores, const float[::1] truth,
        const double[:] gains,
    ):
        """These scores must be lower than those of every earlier call."""
        cdef double precisions = self.precisions, recalls = self.recalls, covered = self.covered
        cdef double best = self.best, counted = self.counted
        cdef double weight, gain, true_positives, predicted, product, total
        cdef Py_ssize_t pair, row, pair_count = rows.shape[0]
        with nogil:
            for pair in range(pair_count):
                row, gain = rows[pair], gains[pair]
                if gain:
                    weight = self.weights[row]
                    true_positives, predicted = self.true_positives[row], self.predicted[row]
                    covered += weight * (predicted == 0)
                    precisions -= weight * true_positives / max(predicted, DBL_MIN)
                    true_positives += gain * truth[pair]
                    predicted += gain
                    precisions += weight * true_positives / predicted
                    recalls += weight * gain * truth[pair] / max(self.positives[row], DBL_MIN)
                    self.true_positives[row], self.predicted[row] = true_positives, predicted
                if pair + 1 == pair_count or scores[pair + 1] < scores[pair]:
                    product, total = precisions * recalls, precisions * counted + recalls * covered
                    if 2 * product > best * total and recalls:
                        best = 2 * product / total
        self.precisions, self.recalls, self.covered, self.best = precisions, recalls, covered, best


def accumulate_probability_sums(
    const floating[:, ::1] probabilities, const int64_t[::1] indptr, const int32_t[::1] indices,
    const float[::1] targets, const float[::1] weights, double min_probability, double[:, ::1] sums,
):
    """Each label's sums gain its weighted squared errors, log losses and known rows.

    No outcome counts as less likely than `min_probability`.
    """
    cdef Py_ssize_t row, j, k, rows = probabilities.shape[0], width = probabilities.shape[1]
    cdef double[::1] errors = np.empty(width), products = np.ones(width), known = np.zeros(width)
    cdef double* squared_errors = &sums[0, 0]
    cdef double p, t, weight
    cdef Py_ssize_t run = 0  # the rows in `products`, which have one weight
    with nogil:
        for row in range(rows):
            weight, run = weights[row], run + 1
            for j in range(width):  # as if every label were false
                errors[j] = probabilities[row, j]
            for k in range(indptr[row], indptr[row + 1]):
                j, p, t = indices[k], errors[indices[k]], targets[k]
                errors[j] = 1 - p if t == 1 else 0
                if isnan(t):
                    known[j] -= 1
                elif t == 1 and p < 1e-4:  # where 1 - (1 - p) would lose p's digits
                    errors[j] = 0
                    squared_errors[j] += weight * (1 - p) ** 2
                    sums[1, j] -= weight * log(max(p, min_probability))
                elif t < 1:
                    squared_errors[j] += weight * (t - p) ** 2
                    sums[1, j] -= weight * (
                        t * log(max(p, min_probability))
                        + (1 - t) * log(max(1 - p, min_probability))
                    )
            for j in range(width):
                squared_errors[j] += weight * errors[j] * errors[j]
                products[j] *= max(1 - errors[j], min_probability)
            if run == RUN or row == rows - 1 or weights[row + 1] != weight:
                for j in range(width):
                    sums[1, j] -= weight * log(products[j])
                    sums[2, j] += weight * (run + known[j])
                    products[j], known[j] = 1, 0
                run = 0
