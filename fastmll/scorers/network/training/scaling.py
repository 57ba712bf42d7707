"""Fitting a `Scaler` to column statistics."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.columns import KNOT_COUNT
from fastmll_kernels.layout import Float64Array, Int64Array

from ....data.matrices import Matrix, make_slices, stack_rows, subsample_rows, to_csr
from ....data.statistics import DISTRIBUTION_SAMPLE_ROWS, ColumnStatistics
from ..scaler import ASINH_SCALE, CURVE_LENGTH, FACTOR, IMPUTED_VALUE, LIMIT, SHIFT, Scaler

SCALED_RANGE = 1.6  # of a continuous column under "range"
LIMITS = {"range": 2, "standard": 4, "quantile": 2}  # of a continuous column; the others have 1
MIN_SPREAD_ROWS = 10  # fewer may badly underestimate a column's spread
LONG_TAIL_RATIO = 8  # of the largest magnitude to the typical one, from which asinh is applied
MAX_ASINH = 10  # a larger value is an outlier, and does not set the scale
OUTLIER_IQRS = 50  # so is a value this many interquartile ranges outside the quartiles
OUTLIER_SAMPLE_ROWS = 256
MAX_NORMAL_ERROR = 0.01  # mean squared, of quantiles that count as normal
KNOT_PROBABILITIES = (np.arange(KNOT_COUNT) + 0.5) / KNOT_COUNT
NORMAL_QUANTILES = np.array(list(map(NormalDist().inv_cdf, KNOT_PROBABILITIES)))


def fit_scaler(
    X: Matrix, statistics: ColumnStatistics, method: str | None, is_streaming: bool = False
) -> Scaler:
    """With `is_streaming`, more rows will follow these."""
    table = np.zeros((5, X.shape[1]))
    table[FACTOR], table[IMPUTED_VALUE], table[LIMIT] = 1, statistics.imputed_value, np.inf
    curves = np.empty((0, CURVE_LENGTH))
    if method is None:
        return Scaler(table, curves, "any", np.flatnonzero(statistics.nonzero_count == 0))

    is_continuous = statistics.is_continuous & ~statistics.is_constant
    span = statistics.max_magnitude
    has_long_tail = ~is_continuous & (span > LONG_TAIL_RATIO * statistics.min_magnitude)
    if has_long_tail.any():
        typical = np.maximum(statistics.compute_typical_magnitudes(X), 1e-300)
        has_long_tail &= span / LONG_TAIL_RATIO > typical
        typical = typical[has_long_tail]
        table[ASINH_SCALE, has_long_tail] = 1 / typical
        capped = np.minimum(span[has_long_tail], typical * np.sinh(MAX_ASINH))
        span[has_long_tail] = np.arcsinh(capped / typical)
    robust = _exclude_outliers(X, statistics, is_continuous)
    table[SHIFT, is_continuous] = table[IMPUTED_VALUE, is_continuous] = robust.mean[is_continuous]
    span[is_continuous] = (robust.maximum / SCALED_RANGE - robust.minimum / SCALED_RANGE)[
        is_continuous
    ]
    if is_streaming and statistics.n_rows < MIN_SPREAD_ROWS:  # so no column is magnified
        span = np.maximum(span, np.maximum(statistics.max_magnitude * ~has_long_tail, 1))
        is_continuous[:] = False
    table[FACTOR] = ~statistics.is_constant / np.where(span > 1e-300, span, 1)
    table[LIMIT] = np.where(is_continuous, LIMITS[method], 1)

    rows = subsample_rows(statistics.rows, DISTRIBUTION_SAMPLE_ROWS)
    is_sampled = is_continuous & (method != "range")
    for columns, sample in _sample_columns(X, rows, is_sampled, table[IMPUTED_VALUE]):
        if method == "quantile":
            knots = _compute_quantiles(sample)
            is_normal, *line = _fit_normal_lines(knots, table[FACTOR, columns])
            table[np.ix_([SHIFT, FACTOR], columns[is_normal])] = line
            table[LIMIT, columns[is_normal]] = LIMITS["standard"]
            skewed = columns[~is_normal]
            curves = np.vstack(
                [curves, _fit_curves(skewed, knots[~is_normal], table[FACTOR, skewed])]
            )
        else:
            sample = np.clip(sample, robust.minimum[columns], robust.maximum[columns])
            std = ((sample - table[SHIFT, columns]) * table[FACTOR, columns]).std(axis=0)
            table[FACTOR, columns] /= np.where(std > 0, std, 1)
    storage = "sparse" if statistics.is_sparse else "dense"
    return Scaler(table, curves, storage, np.flatnonzero(statistics.is_constant))


def extend_scaler(scaler: Scaler, X: Matrix, rows: Int64Array, method: str | None) -> Scaler:
    """Fit each column that has been constant, and varies in these rows."""
    columns = np.flatnonzero(scaler.table[FACTOR] == 0)
    if not len(columns) or method is None:
        return scaler
    if not isinstance(X, np.ndarray):  # most columns of hashed features stay empty
        columns = columns[np.isin(columns, X.indices) | (scaler.table[IMPUTED_VALUE, columns] != 0)]
    # With the earlier constants, since a column may be constant here too, at another value.
    # Among sparse columns they are the majority, or a batch's common word would be centered.
    earlier = np.zeros(1 + 10 * len(rows) * (scaler.storage == "sparse"), np.int64)
    constants = to_csr(scaler.table[IMPUTED_VALUE, columns][None])
    block = stack_rows([to_csr(X[:, columns])[rows], constants[earlier]])
    if np.isinf(block.data).any():
        return scaler
    statistics = ColumnStatistics.from_matrix(block, np.arange(block.shape[0]), np.inf)
    if statistics.is_constant.all():
        return scaler
    extension = fit_scaler(block, statistics, method, is_streaming=True)
    table = scaler.table.copy()
    table[:, columns] = extension.table
    extension.curves[:, 0] = columns[extension.curves[:, 0].astype(int)]
    return replace(scaler, table=table, curves=np.vstack([scaler.curves, extension.curves]))


def _sample_columns(
    X: Matrix, rows: Int64Array, mask: NDArray[np.bool_], imputed_values: NDArray[Any]
) -> Iterator[tuple[Int64Array, Float64Array]]:
    """Yield the masked columns, a few at a time, and their values in these rows."""
    selected = np.flatnonzero(mask)
    for block in make_slices(len(selected), len(rows)) if len(selected) else ():
        columns = selected[block]
        if not isinstance(X, np.ndarray):
            sample = X[rows][:, columns].toarray()
        elif columns[-1] - columns[0] < len(columns):  # contiguous
            sample = X[rows, columns[0] : columns[-1] + 1]
        else:
            sample = X[np.ix_(rows, columns)]
        yield columns, np.where(np.isnan(sample), imputed_values[columns], sample)


def _exclude_outliers(
    X: Matrix, statistics: ColumnStatistics, is_continuous: NDArray[np.bool_]
) -> ColumnStatistics:
    """Recompute the mean and the range of each column with outliers from its other values."""
    fences = np.repeat([[-np.inf], [np.inf]], X.shape[1], axis=1)
    nans = np.full(X.shape[1], np.nan)
    rows = subsample_rows(statistics.rows, OUTLIER_SAMPLE_ROWS)
    for columns, sample in _sample_columns(
        X, rows, is_continuous & (len(rows) >= MIN_SPREAD_ROWS), nans
    ):
        n_known = np.count_nonzero(sample == sample, axis=0)
        quartile_ranks = [n_known // 4, n_known - 1 - n_known // 4]
        low, high = np.sort(sample.T)[np.arange(len(columns)), quartile_ranks]
        margin = np.where(
            high > low, OUTLIER_IQRS * (high - low), 1e6 * np.clip(np.abs(low), 1, 1e300)
        )
        fences[:, columns] = low - margin, high + margin
    has_outliers = (statistics.minimum < fences[0]) | (statistics.maximum > fences[1])
    if not has_outliers.any():
        return statistics
    total, minimum, maximum = np.array([statistics.total, statistics.minimum, statistics.maximum])
    rows = np.union1d(rows, subsample_rows(statistics.rows, DISTRIBUTION_SAMPLE_ROWS))
    for columns, sample in _sample_columns(X, rows, has_outliers, nans):
        sample[(sample < fences[0, columns]) | (sample > fences[1, columns])] = np.nan
        total[columns] = np.nanmean(sample, axis=0) * statistics.known_count[columns]
        minimum[columns], maximum[columns] = np.nanmin(sample, axis=0), np.nanmax(sample, axis=0)
    return statistics._replace(total=total, minimum=minimum, maximum=maximum)


def _compute_quantiles(sample: Float64Array) -> Float64Array:
    """Return a row for each column. The extreme values are skipped unless the sample is tiny."""
    n_skipped = len(sample) >= MIN_SPREAD_ROWS
    ranks = np.clip(KNOT_PROBABILITIES * len(sample), n_skipped, len(sample) - 1 - n_skipped)
    return np.sort(np.ascontiguousarray(sample.T), axis=1)[:, ranks.astype(np.intp)]


def _fit_normal_lines(knots: Float64Array, factors: Float64Array) -> tuple[Any, ...]:
    """Return a mask of the nearly normal columns, and those columns' shifts and factors."""
    median = knots[:, KNOT_COUNT // 2]
    scaled = np.clip((knots - median[:, None]) * factors[:, None], -1e9, 1e9)
    scaled -= (means := scaled.mean(axis=1))[:, None]
    slopes = (scaled * NORMAL_QUANTILES).sum(axis=1) / np.maximum((scaled**2).sum(axis=1), 1e-300)
    mask = ((scaled * slopes[:, None] - NORMAL_QUANTILES) ** 2).mean(axis=1) < MAX_NORMAL_ERROR
    return mask, median[mask] + means[mask] / factors[mask], factors[mask] * slopes[mask]


def _fit_curves(columns: Int64Array, knots: Float64Array, factors: Float64Array) -> Float64Array:
    """Return piecewise-linear functions from each column's quantiles to normal quantiles."""
    # Equal knots get the mean of their normal quantiles.
    groups = np.cumsum(np.diff(knots, axis=1, prepend=-np.inf) > 0) - 1
    sums = np.bincount(groups, np.tile(NORMAL_QUANTILES, len(knots)))
    values = (sums / np.bincount(groups))[groups].reshape(knots.shape)

    def compute_slopes(start: int, end: int) -> Float64Array:
        dx, dy = knots[:, end] - knots[:, start], values[:, end] - values[:, start]
        return np.divide(dy, dx, out=np.full(len(dx), np.inf), where=dx > 1e-290)

    # A tail has the slope of the outer quarter, but at most the overall slope.
    overall = np.where(np.isinf(compute_slopes(0, -1)), 2 * factors, compute_slopes(0, -1))
    quarter = KNOT_COUNT // 4
    tails = np.minimum([compute_slopes(0, quarter), compute_slopes(-1 - quarter, -1)], overall)
    return np.column_stack([columns, knots, values, *tails])
