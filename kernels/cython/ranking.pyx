"""Scans that rank each row's true labels among all its scores.

Labels come as CSR arrays, in which NaN marks an unknown label. Scores hold no NaN.
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, NAN

include "arrays.pxi"

cdef enum:
    MAX_INSERTION_LABELS = 24  # up to this many true labels are sorted by insertion
    MAX_COUNTED_LABELS = 128  # for which a count in float32 vectors beats a binary search


cdef void merge_sort(double* values, double* scratch, Py_ssize_t count) noexcept nogil:
    """From the highest down. Which run is ahead is too random for a branch, or for qsort."""
    cdef Py_ssize_t i, a = 0, half = count // 2, b = half
    cdef bint takes_first
    if count < 2:
        return
    merge_sort(values, scratch, half)
    merge_sort(values + half, scratch, count - half)
    for i in range(half):
        scratch[i] = values[i]
    while a < half and b < count:
        takes_first = scratch[a] >= values[b]
        values[a + b - half] = max(scratch[a], values[b])
        a, b = a + takes_first, b + (not takes_first)
    for i in range(a, half):
        values[i + b - half] = scratch[i]


cdef struct Counts:
    Py_ssize_t n_positive, n_negative


cdef Counts rank_row(
    const floating* scores, Py_ssize_t width, const int32_t* labels, const float* values,
    Py_ssize_t entries, floating* negative_scores, double* true_scores, int64_t* negatives_above,
) noexcept nogil:
    """Fills `true_scores`, best first, and for each the false labels that score as high.

    The second half of `true_scores` is scratch space.
    """
    cdef Py_ssize_t i, j, low, span, n_positive = 0
    cdef int32_t count
    cdef floating score
    for j in range(width):
        negative_scores[j] = scores[j]
    for i in range(entries):
        negative_scores[labels[i]] = NAN
        if values[i] > 0:
            true_scores[n_positive] = scores[labels[i]]
            n_positive += 1
    if n_positive <= MAX_INSERTION_LABELS:
        for i in range(1, n_positive):
            score, j = <floating>true_scores[i], i
            while j and true_scores[j - 1] < score:
                true_scores[j] = true_scores[j - 1]
                j -= 1
            true_scores[j] = score
    else:
        merge_sort(true_scores, true_scores + n_positive, n_positive)
    if n_positive <= MAX_INSERTION_LABELS or (floating is float and n_positive <= MAX_COUNTED_LABELS):
        for i in range(n_positive):
            score, count = <floating>true_scores[i], 0
            for j in range(width):
                count += negative_scores[j] >= score
            negatives_above[i] = count
    else:
        for i in range(n_positive):
            negatives_above[i] = 0
        for j in range(width):
            score = negative_scores[j]
            if score >= true_scores[n_positive - 1]:  # find the best true label that it reaches
                low, span = 0, n_positive
                while span > 1:
                    low += (span >> 1) * (true_scores[low + (span >> 1) - 1] > score)
                    span -= span >> 1
                negatives_above[low] += 1
        for i in range(1, n_positive):
            negatives_above[i] += negatives_above[i - 1]
    return Counts(n_positive, width - entries)


def compute_ranking_sums(
    const floating[:, ::1] scores, const int64_t[::1] indptr, const int32_t[::1] indices,
    const float[::1] values, const float[::1] weights, Py_ssize_t depth, int64_t[::1] ranks,
):
    """Weighted sums over rows of one-error, ranking loss, coverage and average precision, and the
    numbers of rows with a true label and with a pair.

    `ranks` holds `depth` for each entry, and receives the rank, from 0, of each true label that
    ranks higher than that. False labels win ties.
    """
    cdef Py_ssize_t row, i, k, tied, last, start, width = scores.shape[1]
    cdef double with_true = 0, with_pair = 0
    cdef double one_error = 0, ranking_loss = 0, coverage = 0, precision = 0
    cdef double n_misordered, precision_sum
    cdef floating[::1] negative_scores = np.empty(width, "f" if floating is float else "d")
    cdef double[::1] true_scores = np.empty(2 * width)
    cdef int64_t[::1] negatives_above = np.empty(width, np.int64)
    cdef Counts counts
    with nogil:
        for row in range(scores.shape[0]):
            start = indptr[row]
            counts = rank_row(
                &scores[row, 0], width, &indices[start], &values[start], indptr[row + 1] - start,
                &negative_scores[0], &true_scores[0], &negatives_above[0],
            )
            if not counts.n_positive:
                continue
            n_misordered, precision_sum, tied = 0, 0, counts.n_positive
            for i in reversed(range(counts.n_positive)):
                if true_scores[i] != true_scores[tied - 1]:
                    tied = i + 1
                n_misordered += negatives_above[i]
                precision_sum += tied / <double>(tied + negatives_above[i])
                for k in range(start, indptr[row + 1] if i + negatives_above[i] < depth else 0):
                    if values[k] > 0 and ranks[k] == depth:
                        if scores[row, indices[k]] == true_scores[i]:
                            ranks[k] = i + negatives_above[i]
                            break
            with_true += weights[row]
            one_error += weights[row] * (negatives_above[0] > 0)
            last = counts.n_positive - 1
            coverage += weights[row] * <double>(last + negatives_above[last])
            precision += weights[row] * precision_sum / counts.n_positive
            if counts.n_negative:
                with_pair += weights[row]
                n_misordered /= counts.n_positive * counts.n_negative
                ranking_loss += weights[row] * n_misordered
    return one_error, ranking_loss, coverage, precision, with_true, with_pair


def find_best_thresholds(
    const floating[:, ::1] scores, const int64_t[::1] indptr, const int32_t[::1] indices,
    const float[::1] values,
):
    """Each row's lowest threshold with the fewest errors. A row with no known label gets NaN.

    Raising a threshold past a false label always helps, so the best threshold lies just under
    a true label or over all the labels.
    """
    cdef Py_ssize_t row, i, j, n_predicted, cost, min_cost, start, width = scores.shape[1]
    cdef floating above, below, score
    cdef floating[::1] negative_scores = np.empty(width, "f" if floating is float else "d")
    cdef double[::1] true_scores = np.empty(2 * width), thresholds = np.empty(scores.shape[0])
    cdef int64_t[::1] negatives_above = np.empty(width, np.int64)
    cdef Counts counts
    with nogil:
        for row in range(scores.shape[0]):
            start = indptr[row]
            counts = rank_row(
                &scores[row, 0], width, &indices[start], &values[start], indptr[row + 1] - start,
                &negative_scores[0], &true_scores[0], &negatives_above[0],
            )
            n_predicted, min_cost = 0, counts.n_positive
            for i in range(counts.n_positive):
                cost = counts.n_positive - i - 1 + negatives_above[i]
                if cost <= min_cost and (
                    i + 1 == counts.n_positive or true_scores[i + 1] < true_scores[i]
                ):
                    n_predicted, min_cost = i + 1, cost
            above = <floating>true_scores[n_predicted - 1] if n_predicted else INFINITY
            below = -INFINITY
            if n_predicted < counts.n_positive:
                below = <floating>true_scores[n_predicted]
            for j in range(width):
                score = negative_scores[j]
                if (score < above) & (score > below):  # one branch, which is seldom taken
                    below = score
            if not counts.n_positive + counts.n_negative:
                thresholds[row] = NAN
            elif not n_predicted:
                thresholds[row] = below + 0.1
            else:
                thresholds[row] = above - 0.1 if below == -INFINITY else (<double>above + below) / 2
    return np.asarray(thresholds)


def count_negatives(
    const float[:, ::1] scores, const int64_t[::1] indptr, const int32_t[::1] indices,
    const double[::1] weights, const int64_t[:, ::1] groups, const int64_t[::1] starts,
    const float[::1] levels, double[::1] totals, float[::1] highest,
):
    """Sort the pairs that are no entry into the intervals between each group's levels.

    Group g has levels[starts[g] : starts[g + 1]], from the highest down, and the last is -inf. A
    pair goes to the first level that it reaches, which gains its row's weight in `totals` and
    keeps the `highest` such score. `groups` gives each pair's, or has one row for all.
    """
    cdef Py_ssize_t row, j, k, low, span, width = scores.shape[1]
    cdef float[::1] row_scores = np.empty(width, np.float32)
    cdef const int64_t* group
    cdef float score
    with nogil:
        for row in range(scores.shape[0]):
            group = &groups[min(row, groups.shape[0] - 1), 0]
            for j in range(width):
                row_scores[j] = scores[row, j]
            for k in range(indptr[row], indptr[row + 1]):
                row_scores[indices[k]] = NAN
            for j in range(width):
                score, low = row_scores[j], starts[group[j]]
                span = starts[group[j] + 1] - low
                if span == 1 or score < levels[low + span - 2]:  # as most pairs are
                    if score > highest[low + span - 1]:
                        highest[low + span - 1] = score
                elif score == score:
                    while span > 1:
                        low += (span >> 1) * (levels[low + (span >> 1) - 1] > score)
                        span -= span >> 1
                    totals[low] += weights[row]
                    highest[low] = max(highest[low], score)


def find_top_columns(matrix, Py_ssize_t k):
    """Return each row's k highest-scored columns, in order. The lower column wins a tie."""
    cdef const float* scores = get_float32_data(matrix)
    cdef Py_ssize_t row, i, j, row_count, width
    row_count, width = matrix.shape
    result = np.empty((row_count, k), np.int64)
    cdef int64_t* top = get_int64_data(result)
    cdef float min_score = 0
    with nogil:
        for row in range(row_count):
            for j in range(width):
                if j < k or scores[j] > min_score:
                    i = min(j, k - 1)
                    while i and scores[top[i - 1]] < scores[j]:
                        top[i] = top[i - 1]
                        i -= 1
                    top[i] = j
                    min_score = scores[top[min(j, k - 1)]]
            scores, top = scores + width, top + k
    return result
