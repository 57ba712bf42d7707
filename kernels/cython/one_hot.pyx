"""Expansion of category codes into one-hot blocks, and its inverse.

Column j of `collapsed` goes to the features from starts[j] on. It is copied if category_counts[j]
is negative. Otherwise it has codes: a category's index + 1, or 0 or NaN for a block of that value.
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, isfinite, isnan
from libc.stdint cimport int32_t, int64_t


cdef struct Run:  # of adjacent features with one value
    int64_t start
    int64_t length
    double value


cdef inline Run find_run(double x, int64_t start, int64_t category_count) noexcept nogil:
    cdef Run run
    run.start, run.length, run.value = start, x != 0, x
    if category_count >= 0 and isnan(x):
        run.length = category_count
    elif category_count >= 0 and x != 0:
        run.start, run.value = start + <int64_t>x - 1, 1
    return run


def expand_to_dense(
    const double[:, :] collapsed,
    const int64_t[::1] starts,
    const int64_t[::1] category_counts,
    double[:, ::1] out,
):
    """`out` must be zero."""
    cdef Py_ssize_t i, j, k
    cdef Run run
    with nogil:
        for i in range(collapsed.shape[0]):
            for j in range(collapsed.shape[1]):
                run = find_run(collapsed[i, j], starts[j], category_counts[j])
                for k in range(run.length):
                    out[i, run.start + k] = run.value


def expand_to_sparse(
    const double[:, :] collapsed, const int64_t[::1] starts, const int64_t[::1] category_counts,
):
    """Return the indptr, indices and values of a CSR matrix."""
    cdef Py_ssize_t i, j, k, size = 0
    cdef Run run
    with nogil:
        for j in range(collapsed.shape[1]):
            for i in range(collapsed.shape[0]):
                size += find_run(collapsed[i, j], starts[j], category_counts[j]).length
    arrays = np.zeros(collapsed.shape[0] + 1, np.int64), np.empty(size, np.int32), np.empty(size)
    cdef int64_t[::1] indptr = arrays[0]
    cdef int32_t[::1] indices = arrays[1]
    cdef double[::1] values = arrays[2]
    with nogil:
        size = 0
        for i in range(collapsed.shape[0]):
            for j in range(collapsed.shape[1]):
                run = find_run(collapsed[i, j], starts[j], category_counts[j])
                for k in range(run.length):
                    indices[size], values[size] = run.start + k, run.value
                    size += 1
            indptr[i + 1] = size
    return arrays


def collapse_sparse(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] values,
    const int64_t[::1] starts, const int64_t[::1] category_counts, double[:, ::1] collapsed,
):
    """Invert `expand_to_sparse`, for rows with sorted indices. `collapsed` must be zero.

    A block that is not one-hot gets the code of its largest positive value.
    """
    cdef Py_ssize_t i, j, k
    cdef double largest
    with nogil:
        for i in range(collapsed.shape[0]):
            j, largest = 0, 0
            for k in range(indptr[i], indptr[i + 1]):
                while j + 1 < starts.shape[0] and starts[j + 1] <= indices[k]:
                    j, largest = j + 1, 0
                if category_counts[j] < 0 or not isfinite(values[k]):
                    collapsed[i, j], largest = values[k], INFINITY
                elif values[k] > largest:
                    collapsed[i, j], largest = indices[k] - starts[j] + 1, values[k]
