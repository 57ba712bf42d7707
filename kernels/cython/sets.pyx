"""Scans over predicted sets of labels."""

import numpy as np

from libc.math cimport INFINITY, nextafterf
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t


cdef inline double compute_set_score(double true_positives, double sizes, bint exact) noexcept nogil:
    return 2 * true_positives == sizes if exact or not sizes else 2 * true_positives / sizes


def compute_set_sums(
    const int64_t[::1] indptr, const int32_t[::1] indices, const float[::1] values,
    const int64_t[::1] predicted_indptr, const int32_t[::1] predicted, const float[::1] weights,
    double[:, ::1] counts,
):
    """Weighted sums over rows of F1, of exact matches, and of the rows and pairs that are known.

    counts[label] gains the weights of that label's true positives, true pairs and predicted pairs.
    """
    cdef Py_ssize_t row, k, true_positives, n_positive, n_predicted, unknown, labels = counts.shape[0]
    cdef double f1 = 0, exact = 0, known_rows = 0, known_elements = 0, weight
    cdef int8_t[::1] truth = np.zeros(labels, np.int8)  # 1 true, 0 false, -1 unknown
    cdef int8_t state
    with nogil:
        for row in range(indptr.shape[0] - 1):
            true_positives = n_positive = n_predicted = 0
            weight = weights[row]
            for k in range(indptr[row], indptr[row + 1]):
                state = values[k] > 0
                truth[indices[k]] = 2 * state - 1
                counts[indices[k], 1] += weight * state
                n_positive += state
            for k in range(predicted_indptr[row], predicted_indptr[row + 1]):
                state = truth[predicted[k]]
                counts[predicted[k], 0] += weight * (state > 0)
                counts[predicted[k], 2] += weight * (state >= 0)
                true_positives += state > 0
                n_predicted += state >= 0
            for k in range(indptr[row], indptr[row + 1]):
                truth[indices[k]] = 0
            unknown = indptr[row + 1] - indptr[row] - n_positive
            if unknown < labels:
                known_rows += weight
                known_elements += weight * (labels - unknown)
                exact += weight * (2 * true_positives == n_positive + n_predicted)
                f1 += weight * compute_set_score(true_positives, n_positive + n_predicted, False)
    return f1, exact, known_rows, known_elements


def accumulate_gains(
    const int64_t[::1] group, const uint8_t[::1] is_true, const double[::1] weights,
    double[::1] sizes, const double[::1] group_weights, bint exact,
):
    """As pairs are predicted one by one: the gain so far in the groups' Σ F1 or Σ exact matches.

    `sizes` holds the weight of each group's true pairs, and is used up.
    """
    cdef double[::1] true_positives = np.zeros(sizes.shape[0]), gains = np.empty(group.shape[0])
    cdef double gain = 0
    cdef Py_ssize_t pair, g
    with nogil:
        for pair in range(group.shape[0]):
            g = group[pair]
            gain -= group_weights[g] * compute_set_score(true_positives[g], sizes[g], exact)
            true_positives[g] += is_true[pair] * weights[pair]
            sizes[g] += weights[pair]
            gain += group_weights[g] * compute_set_score(true_positives[g], sizes[g], exact)
            gains[pair] = gain
    return np.asarray(gains)


def raise_parents(float[:, ::1] scores, const int64_t[:, ::1] edges):
    """Put each parent just over its best descendant. Edges are (parent, child), ancestors first."""
    cdef Py_ssize_t row, edge
    cdef float best
    with nogil:
        for row in range(scores.shape[0]):
            for edge in reversed(range(edges.shape[0])):
                best = scores[row, edges[edge, 1]]
                if scores[row, edges[edge, 0]] <= best:
                    scores[row, edges[edge, 0]] = nextafterf(best, INFINITY)


def add_ancestors(uint8_t[:, ::1] mask, const int64_t[:, ::1] edges):
    cdef Py_ssize_t row, edge
    with nogil:
        for row in range(mask.shape[0]):
            for edge in reversed(range(edges.shape[0])):
                mask[row, edges[edge, 0]] |= mask[row, edges[edge, 1]]


cdef void radix_sort(int32_t* items, int32_t* scratch, Py_ssize_t size, int64_t limit) noexcept nogil:
    cdef int32_t[65] starts
    cdef Py_ssize_t k, shift = 0
    while limit >> shift:
        for k in range(65):
            starts[k] = 0
        for k in range(size):
            scratch[k] = items[k]
            starts[(items[k] >> shift & 63) + 1] += 1
        for k in range(64):
            starts[k + 1] += starts[k]
        for k in range(size):
            items[starts[scratch[k] >> shift & 63]] = scratch[k]
            starts[scratch[k] >> shift & 63] += 1
        shift += 6


def propagate_to_ancestors(
    const int64_t[::1] indptr, const int32_t[::1] indices, const float[::1] values,
    const int64_t[::1] parent_starts, const int32_t[::1] parents,
    int64_t[::1] out_indptr, int32_t[::1] out_indices, float[::1] out_values,
):
    """CSR labels in which each ancestor has at least its descendants' targets.

    With no capacity in `out_indices`, only `out_indptr` is filled.
    """
    cdef Py_ssize_t row, k, edge, top, size, width = parent_starts.shape[0] - 1
    cdef float[::1] targets = np.zeros(width, np.float32)
    cdef int32_t[::1] listed = np.empty(width, np.int32), stack = np.empty(width + 1, np.int32)
    cdef int32_t label, parent
    cdef float value
    with nogil:
        for row in range(indptr.shape[0] - 1):
            size = 0
            for k in range(indptr[row], indptr[row + 1]):
                if values[k] != 0 and targets[indices[k]] == 0:
                    listed[size], targets[indices[k]] = indices[k], values[k]
                    size += 1
            for k in range(indptr[row], indptr[row + 1]):
                value, stack[0] = values[k], indices[k]
                top = value > 0
                while top:
                    top -= 1
                    label = stack[top]
                    for edge in range(parent_starts[label], parent_starts[label + 1]):
                        parent = parents[edge]
                        if not targets[parent] >= value:  # an unknown one too
                            if targets[parent] == 0:
                                listed[size] = parent
                                size += 1
                            targets[parent], stack[top] = value, parent
                            top += 1
            out_indptr[row + 1] = out_indptr[row] + size
            if out_indices.shape[0]:
                radix_sort(&listed[0], &stack[0], size, width)
            for k in range(size):
                if out_indices.shape[0]:
                    out_indices[out_indptr[row] + k] = listed[k]
                    out_values[out_indptr[row] + k] = targets[listed[k]]
                targets[listed[k]] = 0
