"""The sparse linear model's sparsity pattern, and the weighting of its inputs."""

import numpy as np

from libc.math cimport fabs, sqrt

include "arrays.pxi"

cdef enum:
    PRELOADED_ROWS = 32


def normalize_weighted_rows(rows, weights, float constant, out):
    """Multiply each column by its weight, drop zeros and NaN, and give each row a length of 1.

    Each row then gains the `constant`, unless that is 0, in one more column. If it is 0, the CSR
    arrays `out` may be `rows`. Returns the first infinite entry, or -1.
    """
    cdef const int64_t* indptr = get_int64_data(rows[0])
    cdef const int32_t* indices = get_int32_data(rows[1])
    cdef bint is_double = rows[2].itemsize == 8
    cdef void* values = get_data(rows[2], cnp.NPY_FLOAT64 if is_double else cnp.NPY_FLOAT32)
    cdef const float* feature_weights = get_float32_data(weights)
    cdef int64_t* out_indptr = get_int64_data(out[0])
    cdef int32_t* out_indices = get_int32_data(out[1])
    cdef float* out_values = get_float32_data(out[2])
    cdef Py_ssize_t row, k, start = indptr[0], size = 0
    cdef Py_ssize_t row_count = len(rows[0]) - 1, width = len(weights)
    cdef double value, total
    cdef float scale
    with nogil:
        out_indptr[0] = 0
        for row in range(row_count):
            total = 0
            for k in range(start, indptr[row + 1]):
                value = (<double*>values)[k] if is_double else (<float*>values)[k]
                if fabs(value) > 1e300:
                    with gil:
                        return k
                value *= feature_weights[indices[k]]
                if fabs(value) > 1e-18:
                    value = min(max(value, -1e18), 1e18)
                    out_indices[size], out_values[size] = indices[k], <float>value
                    total += value * value
                    size += 1
            scale = <float>(1 / sqrt(total)) if total else 0
            for k in range(out_indptr[row], size):
                out_values[k] *= scale
            if constant:
                out_indices[size], out_values[size] = width, constant
                size += 1
            start, out_indptr[row + 1] = indptr[row + 1], size
    return -1


cdef void keep_largest(
    float* keys, int32_t* items, Py_ssize_t size, Py_ssize_t count
) noexcept nogil:
    """Move the `count` items with the largest keys to the front, by quickselect."""
    cdef Py_ssize_t low = 0, high = size - 1, i, j
    cdef float pivot
    while low < high and 0 < count < size:
        pivot, i, j = keys[(low + high) // 2], low, high
        while i <= j:
            while keys[i] > pivot:
                i += 1
            while keys[j] < pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], items[i], items[j] = keys[j], keys[i], items[j], items[i]
                i, j = i + 1, j - 1
        if count <= j:
            high = j
        elif count >= i:
            low = i
        else:
            return


cdef inline void preload_rows(
    const int32_t* rows, const int64_t* starts, const int32_t* labels, const float* targets
) noexcept nogil:
    """With no branch between the loads, their cache misses overlap. C has no portable prefetch."""
    cdef volatile int32_t label
    cdef volatile float target
    cdef Py_ssize_t k, entry
    for k in range(PRELOADED_ROWS):
        entry = max(starts[rows[k] + 1] - 1, 0)
        label, target = labels[entry], targets[entry]


def update_sparsity_pattern(
    by_feature, by_row, const float[::1] rarity, coef, Py_ssize_t max_nonzeros,
    Py_ssize_t swaps, Py_ssize_t first, Py_ssize_t last,
):
    """Select the coefficients of the features first:last, from X as CSC and Y as CSR.

    A feature has up to `max_nonzeros`. Free entries go to the labels with the highest co-occurrence
    × rarity, and up to `swaps` of those may also replace its smallest coefficients. Returns each
    feature's count, the coefficients' labels, and their indices in `coef` or -1.
    """
    cdef const int64_t[::1] starts = by_feature[0], row_starts = by_row[0], old_starts = coef[0]
    cdef const int32_t[::1] rows = by_feature[1], labels = by_row[1], old_labels = coef[1]
    cdef const float[::1] values = by_feature[2], targets = by_row[2], old_weights = coef[2]
    cdef Py_ssize_t feature, k, entry, label, size = 0
    cdef Py_ssize_t candidate_count, new_count, old_count, retained_count
    cdef Py_ssize_t capacity = old_starts[last] - old_starts[first]
    with nogil:
        for feature in range(first, last):
            candidate_count, k = 0, starts[feature]
            while candidate_count < max_nonzeros and k < starts[feature + 1]:
                candidate_count += row_starts[rows[k] + 1] - row_starts[rows[k]]
                k += 1
            capacity += min(candidate_count, max_nonzeros)
    cdef Py_ssize_t preload_stop = starts[last] if labels.shape[0] else 0
    cdef int64_t[::1] counts = np.empty(last - first, np.int64)
    cdef int64_t[::1] origins = np.empty(capacity, np.int64)
    cdef int32_t[::1] new_labels = np.empty(capacity, np.int32)
    cdef int32_t[::1] items = np.empty(rarity.shape[0] + 1, np.int32)
    cdef float[::1] keys = np.empty(rarity.shape[0], np.float32)
    cdef float[::1] sums = np.zeros(rarity.shape[0], np.float32)
    with nogil:
        for feature in range(first, last):
            old_count, candidate_count = old_starts[feature + 1] - old_starts[feature], 0
            for k in range(old_starts[feature], old_starts[feature + 1]):
                sums[old_labels[k]] = 1  # so that it is not listed again
            for k in range(starts[feature], starts[feature + 1]):
                if k % PRELOADED_ROWS == 0 and k + 2 * PRELOADED_ROWS <= preload_stop:
                    preload_rows(&rows[k + PRELOADED_ROWS], &row_starts[0], &labels[0], &targets[0])
                for entry in range(row_starts[rows[k]], row_starts[rows[k] + 1]):
                    label = labels[entry]
                    items[candidate_count] = label
                    candidate_count += sums[label] == 0
                    sums[label] += fabs(values[k]) * targets[entry] + <float>1e-30
            for k in range(candidate_count):
                keys[k], sums[items[k]] = sums[items[k]] * rarity[items[k]], 0
            new_count = min(candidate_count, max(max_nonzeros - old_count, swaps))
            keep_largest(&keys[0], &items[0], candidate_count, new_count)
            for k in range(new_count):
                new_labels[size + k], origins[size + k] = items[k], -1
            size += new_count
            for k in range(old_count):
                entry = old_starts[feature] + k
                keys[k], items[k], sums[old_labels[entry]] = fabs(old_weights[entry]), k, 0
            retained_count = min(old_count, max_nonzeros - new_count)
            keep_largest(&keys[0], &items[0], old_count, retained_count)
            for k in range(retained_count):
                entry = old_starts[feature] + items[k]
                new_labels[size + k], origins[size + k] = old_labels[entry], entry
            size += retained_count
            counts[feature - first] = new_count + retained_count
    return np.asarray(counts), np.asarray(new_labels[:size]), np.asarray(origins[:size])
