"""Scans over a matrix's entries: the elements that are not zero. NaN is an entry."""

import numpy as np

from cython cimport floating
from libc.math cimport isnan, log
from libc.stdint cimport uint8_t

include "arrays.pxi"

ctypedef fused element:
    uint8_t
    int32_t
    int64_t
    float
    double

cdef enum:
    RUN = 32  # elements that are skipped together if all are zero

cdef double MIN_PROBABILITY = 1e-15  # so that one impossible class makes no mean infinite


def copy_entries(
    const element[:, ::1] matrix, int64_t[::1] indptr, int32_t[::1] indices, floating[::1] values,
):
    """Append rows to a CSR matrix, from entry indptr[0] on. The arrays need one extra element."""
    cdef Py_ssize_t i, j, run, size = indptr[0], width = matrix.shape[1]
    cdef const element* row
    cdef element x
    cdef int has_nonzero
    with nogil:
        for i in range(matrix.shape[0]):
            row = &matrix[i, 0]
            for run in range((width + RUN - 1) // RUN):
                has_nonzero = RUN * (run + 1) > width
                for j in range(0 if has_nonzero else RUN):
                    has_nonzero |= row[RUN * run + j] != 0
                for j in range(RUN * run, min(RUN * (run + 1), width) if has_nonzero else 0):
                    x = row[j]
                    indices[size], values[size] = j, x
                    size += x != 0
            indptr[i + 1] = size


def keep_columns(
    int64_t[::1] indptr, int32_t[::1] indices, floating[::1] values, const int32_t[::1] new_column,
):
    """Renumber a CSR matrix's columns in place, dropping those sent to -1. Return its entries."""
    cdef Py_ssize_t row, k, start = 0, size = 0
    with nogil:
        for row in range(indptr.shape[0] - 1):
            for k in range(start, indptr[row + 1]):
                indices[size], values[size] = new_column[indices[k]], values[k]
                size += indices[size] >= 0
            start, indptr[row + 1] = indptr[row + 1], size
    return size


def normalize_rows(
    const int64_t[::1] indptr, const floating[::1] values, float[::1] normalized,
):
    """Each row's sum, less NaN, and whether it has none. Those rows' `normalized` then sum to 1."""
    cdef Py_ssize_t row, k, rows = indptr.shape[0] - 1
    cdef double[::1] sums = np.empty(rows)
    cdef uint8_t[::1] complete = np.empty(rows, np.uint8)
    cdef double total, factor
    cdef bint has_missing
    with nogil:
        for row in range(rows):
            total, has_missing = 0, False
            for k in range(indptr[row], indptr[row + 1]):
                if isnan(values[k]):
                    has_missing = True
                else:
                    total += values[k]
            sums[row], complete[row] = total, not has_missing
            factor = 1 if has_missing or not total else 1 / total
            for k in range(indptr[row], indptr[row + 1]):
                normalized[k] = <float>(values[k] * factor)
    return np.asarray(sums), np.asarray(complete).view(bool)


def compute_distribution_sums(
    const floating[:, ::1] probabilities, const int64_t[::1] indptr, const int32_t[::1] indices,
    const float[::1] targets, const double[::1] weights,
):
    """Weighted sums over rows of log loss, KL divergence, correct classes and 1.

    Where targets are NaN, the two distributions are compared over the other classes. A row with no
    entry has a class that is none of the columns.
    """
    cdef Py_ssize_t row, k, j, top_class, width = probabilities.shape[1]
    cdef double log_loss = 0, divergence = 0, n_correct = 0, counted = 0
    cdef double mass, known_mass, per_mass, per_known_mass, top, top_target, target
    cdef double probability, cross_entropy, entropy
    cdef double[::1] row_probabilities = np.empty(width)
    with nogil:
        for row in range(probabilities.shape[0]):
            for j in range(width):
                row_probabilities[j] = probabilities[row, j]
            mass, known_mass, top = 0, 1, 0
            for k in range(indptr[row], indptr[row + 1]):
                if isnan(targets[k]):
                    known_mass -= row_probabilities[indices[k]]
                    row_probabilities[indices[k]] = -1
                else:
                    mass, top = mass + targets[k], max(top, targets[k])
            if not mass and indptr[row] < indptr[row + 1]:
                continue
            top_class = 0
            for j in range(width):
                top_class = j if row_probabilities[j] > row_probabilities[top_class] else top_class
            per_mass, per_known_mass = 1 / mass, 1 / max(known_mass, MIN_PROBABILITY)
            cross_entropy, entropy, top_target = 0 if mass else -log(MIN_PROBABILITY), 0, -1
            for k in range(indptr[row], indptr[row + 1]):
                if targets[k] > 0:
                    target = targets[k] * per_mass
                    probability = row_probabilities[indices[k]] * per_known_mass
                    cross_entropy -= target * log(min(max(probability, MIN_PROBABILITY), 1))
                    entropy -= target * log(target)
                    top_target = targets[k] if indices[k] == top_class else top_target
            log_loss += weights[row] * cross_entropy
            divergence += weights[row] * (cross_entropy - entropy)
            n_correct += weights[row] * (top_target == top)
            counted += weights[row]
    return log_loss, divergence, n_correct, counted


def swap_columns(
    float[:, :] matrix, float[:, :] subset, const int64_t[::1] previous_columns,
    const int64_t[::1] next_columns,
):
    """Write `subset` back to `previous_columns`, and fill it from `next_columns`."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(matrix.shape[0]):
            for j in range(previous_columns.shape[0]):
                matrix[i, previous_columns[j]] = subset[i, j]
            for j in range(next_columns.shape[0]):
                subset[i, j] = matrix[i, next_columns[j]]


def evaluate_piecewise_linear(x, knot_array, slope_array):
    """It is 0 at the first knot. Each slope holds up to its knot, and the last one after that."""
    cdef cnp.ndarray source = cnp.PyArray_GETCONTIGUOUS(<cnp.ndarray?>x)
    result = cnp.PyArray_EMPTY(source.ndim, source.shape, cnp.NPY_FLOAT32, False)
    cdef const float* knots = get_float32_data(knot_array)
    cdef const float* slopes = get_float32_data(slope_array)
    cdef const float* values = get_float32_data(source)
    cdef float* out = get_float32_data(result)
    cdef Py_ssize_t i, k, size, remaining = cnp.PyArray_SIZE(source), knot_count = len(knot_array)
    cdef float[256] sums
    cdef float knot, slope, width
    with nogil:
        while remaining:
            size = min(256, remaining)
            for i in range(size):
                sums[i] = slopes[0] * min(values[i] - knots[0], 0)
            for k in range(knot_count):  # each term is nondecreasing, even when it is rounded
                knot, slope = knots[k], slopes[k + 1]
                width = knots[k + 1] - knot if k + 1 < knot_count else 3e38
                for i in range(size):
                    sums[i] += slope * min(max(values[i] - knot, <float>0), width)
            for i in range(size):
                out[i] = sums[i]
            values, out, remaining = values + size, out + size, remaining - size
    return result
