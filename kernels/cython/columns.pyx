"""One-pass scans of feature matrices: column statistics, and scaling into the kernels' layout.

A scaling table has five rows: each column's shift, factor, imputed value, asinh scale and limit.
A value becomes (x - shift) * factor; or asinh(x * scale) * factor, if the scale is not zero. Beyond
±limit it saturates, and never reaches twice that.
The scaling functions return the position of the first value that is too large, or -1.
"""

from cython cimport floating
from libc.math cimport INFINITY, asinh, copysign, fabs, fabsf, isfinite, sqrt

include "arrays.pxi"

cdef enum:
    KNOTS = 64

cdef double TAIL = 6  # a curve's maximum increase beyond its last knot

KNOT_COUNT, CURVE_TAIL = KNOTS, TAIL
STATISTICS = "known", "nonzero", "total", "lowest", "highest", "smallest"


cdef inline void add_to_statistics(double x, double* sums, Py_ssize_t step) noexcept nogil:
    # Selects only, so that a dense row vectorizes. Comparisons with NaN are false.
    cdef double size = fabs(x)
    cdef double nonzero_size = size if size > 0 else INFINITY
    sums[0] += 1.0 if x == x else 0.0
    sums[step] += 1.0 if size > 0 else 0.0
    sums[2 * step] += x if x == x else 0.0
    sums[3 * step] = x if x < sums[3 * step] else sums[3 * step]
    sums[4 * step] = x if x > sums[4 * step] else sums[4 * step]
    sums[5 * step] = nonzero_size if nonzero_size < sums[5 * step] else sums[5 * step]


def accumulate_dense_statistics(const floating[:, ::1] X, double[:, ::1] sums):
    """Update the rows of `sums`, which are STATISTICS; "smallest" is the least magnitude over 0."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                add_to_statistics(X[i, j], &sums[0, j], X.shape[1])


def accumulate_sparse_statistics(const int32_t[::1] indices, const floating[::1] values, double[:, ::1] sums):
    """The same for the stored entries of a sparse matrix."""
    cdef Py_ssize_t k
    with nogil:
        for k in range(indices.shape[0]):
            add_to_statistics(values[k], &sums[0, indices[k]], sums.shape[1])


cdef inline double saturate(double x, double bound) noexcept nogil:
    """About x near zero, monotonically increasing, and below `bound`."""
    cdef double z = asinh(min(x / bound, 1e150))
    return bound * z / sqrt(1 + z * z)


cdef inline double evaluate_curve(const double* curve, double x) noexcept nogil:
    """A piecewise-linear function: its column, knots, values, and slopes beyond each end."""
    cdef const double* knots = curve + 1
    cdef Py_ssize_t k = 0, step = KNOTS // 2
    if x < knots[0]:
        return knots[KNOTS] - saturate((knots[0] - x) * knots[2 * KNOTS], TAIL)
    while step:
        k += step * (knots[k + step] <= x)
        step >>= 1
    if x == knots[k]:
        return knots[KNOTS + k]
    if k == KNOTS - 1:
        return knots[KNOTS + k] + saturate((x - knots[k]) * knots[2 * KNOTS + 1], TAIL)
    return knots[KNOTS + k] + (
        (knots[KNOTS + k + 1] - knots[KNOTS + k]) * (x - knots[k]) / (knots[k + 1] - knots[k])
    )


cdef inline float scale_value(double x, const double* column, Py_ssize_t step) noexcept nogil:
    cdef double limit = column[4 * step]
    if fabs(x) > 1e300:
        return INFINITY
    x = x if x == x else column[2 * step]
    x = asinh(min(max(x * column[3 * step], -1e300), 1e300)) if column[3 * step] else x - column[0]
    x *= column[step]
    return <float>(copysign(limit + saturate(fabs(x) - limit, limit), x) if fabs(x) > limit else x)


cdef struct Scaling:
    const double* table
    const double* curves
    Py_ssize_t width, curve_count, curve_length


cdef Py_ssize_t scale_rows(
    const floating* X, Py_ssize_t row_count, Scaling scaling, float* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j, c, top, block, width = scaling.width
    cdef const double* shift = scaling.table
    cdef const double* factor = shift + width
    cdef const double* imputed = shift + 2 * width
    cdef const double* asinh_scale = shift + 3 * width
    cdef const double* limit = shift + 4 * width
    cdef const double* curve
    cdef const floating* source
    cdef float* row
    cdef float value
    cdef double x
    cdef int has_outlier
    cdef bint is_affine = False, has_asinh = False
    for j in range(width):
        is_affine |= shift[j] != 0 or factor[j] != 1 or limit[j] < INFINITY
        has_asinh |= asinh_scale[j] != 0
    for block in range((row_count + 31) // 32):
        top = 32 * block
        for i in range(top, min(top + 32, row_count)):
            source, row, has_outlier = X + i * width, out + i * stride, 0
            for j in range(width):  # the compiler makes a loop of each branch
                value = <float>((source[j] - shift[j]) * factor[j] if is_affine else source[j])
                row[j] = value
                has_outlier |= value - value != 0
                if is_affine:
                    has_outlier |= fabsf(value) > <float>limit[j]
            row[width] = 1
            for j in range(width if has_outlier or has_asinh else 0):
                if not isfinite(row[j]) or fabs(row[j]) > limit[j] or (asinh_scale[j] and source[j]):
                    row[j] = scale_value(source[j], shift + j, width)
                    if not isfinite(row[j]):
                        return i * width + j
        for c in range(scaling.curve_count):  # a curve serves a block of rows while it is in cache
            curve = scaling.curves + c * scaling.curve_length
            j = <Py_ssize_t>curve[0]
            for i in range(top, min(top + 32, row_count)):
                x = X[i * width + j]
                out[i * stride + j] = <float>evaluate_curve(curve, x if x == x else imputed[j])
    return -1


def scale_dense(X, table, curves, out):
    """Scale float32 or float64 rows into `out`, which holds zeros, and append the constant 1."""
    cdef Scaling scaling = Scaling(get_float64_data(table), get_float64_data(curves), 0, 0, 0)
    cdef bint is_double = X.itemsize == 8
    cdef void* values = get_data(X, cnp.NPY_FLOAT64 if is_double else cnp.NPY_FLOAT32)
    cdef float* result = get_float32_data(out)
    cdef Py_ssize_t row_count, overflow, stride = out.shape[1]
    row_count, scaling.width = X.shape
    scaling.curve_count, scaling.curve_length = curves.shape
    with nogil:
        if is_double:
            overflow = scale_rows(<double*>values, row_count, scaling, result, stride)
        else:
            overflow = scale_rows(<float*>values, row_count, scaling, result, stride)
    return overflow


def scale_sparse(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] values,
    const double[:, ::1] table, const double[:, ::1] curves, const int64_t[:, ::1] centered,
    int64_t[::1] out_indptr, int32_t[::1] out_indices, float[::1] out_values,
):
    """Scale CSR rows, drop zeros, and append the constant 1.

    `centered` lists in order the columns whose zeros do not stay zero, each with its curve or -1.
    If there are any, the rows must be sorted.
    """
    cdef Py_ssize_t i, j, k, c, next_stored, next_centered, size = 0, width = table.shape[1]
    cdef double x
    cdef float value
    with nogil:
        out_indptr[0] = 0
        for i in range(indptr.shape[0] - 1):
            k, c = indptr[i], 0
            while k < indptr[i + 1] or c < centered.shape[0]:
                next_stored = indices[k] if k < indptr[i + 1] else width
                next_centered = centered[c, 0] if c < centered.shape[0] else width
                j = min(next_stored, next_centered)
                x = values[k] if j == next_stored else 0
                value = scale_value(x, &table[0, j], width)
                if not isfinite(value):
                    with gil:
                        return i * width + j
                if j == next_centered and centered[c, 1] >= 0:
                    value = <float>evaluate_curve(&curves[centered[c, 1], 0], x if x == x else table[2, j])
                k, c = k + (j == next_stored), c + (j == next_centered)
                out_indices[size], out_values[size] = j, value
                size += value != 0
            out_indices[size], out_values[size] = width, 1
            size += 1
            out_indptr[i + 1] = size
    return -1
