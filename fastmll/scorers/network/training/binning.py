"""Fitting a `Binner`: quantiles for numbers, table rows and target encodings for categories."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import (
    EMPTY_DENSE,
    FIRST_LEVEL,
    LAST_POSITION,
    LEVELS,
    MEDIAN,
    TABLE_ROWS,
    Curves,
    Float32Array,
    Float64Array,
    Inputs,
    Int64Array,
)

from ....data.encoding.layout import Layout
from ....data.matrices import Matrix, RowIndex, make_slices, subsample_rows
from ....data.shards import Shard
from ....data.training_data import TrainingData
from ....engines import Function, add_elementwise
from ..binner import Binner, read_columns
from .target_encoding import FOLDS, CodedRows, encode_targets, index_folds

SAMPLE_ROWS = 20_000
FREQUENCY_ROWS = 4000
ROWS_PER_BIN = 30
MIN_SIDE_BINS = 8  # on each side of the median
TAIL_EMPHASIS = 0.25  # 0 gives bins of equal frequency, and 1 geometrically decreasing ones
LEVELS_PER_INPUT = 8
MAX_LEVEL_GROUPS = 16
# For a category to get its own row of the lookup table: in the first group, and in the others.
MIN_FIRST_GROUP_ROWS, MIN_LEVEL_ROWS = 3, 15


class BinningCurve(NamedTuple):
    column: int
    knots: Float64Array
    positions: NDArray[np.floating]
    missing_position: float

    def to_positions(self, values: Float64Array) -> Float64Array:
        return np.interp(values, self.knots, self.positions)

    @property
    def has_levels(self) -> bool:
        """For a categorical column: whether its positions are rows, and not a target encoding."""
        return bool(self.positions[0] >= FIRST_LEVEL)

    def look_up_codes(self, codes: Int64Array, n_codes: int) -> Float64Array:
        """The last code is that of a missing category."""
        positions = self.to_positions(codes.astype(np.float64))
        return np.where(codes == n_codes - 1, self.missing_position, positions)

    def to_values(self, positions: Any) -> Any:
        """For a numeric column, whose positions increase."""
        return np.interp(positions, self.positions, self.knots)


@dataclass(frozen=True)
class CrossFittedBinner(Binner):
    """For the training rows, whose target encodings must not depend on their own labels."""

    encoded_inputs: list[int]
    fold_positions: list[Float32Array]  # of those inputs, by fold and code
    encoded_positions: Float32Array  # of those inputs, for each row

    def apply(self, X: Matrix, rows: RowIndex) -> Inputs:
        inputs = super().apply(X, rows)
        inputs.dense[:, self.encoded_inputs] = self.encoded_positions[rows]
        return inputs

    def for_rows(self, codes: dict[int, NDArray[np.int32]], units: Int64Array) -> CrossFittedBinner:
        positions = np.empty((len(units), len(self.encoded_inputs)), np.float32)
        columns = self.curves.columns[self.encoded_inputs].tolist()
        for index, (column, table) in enumerate(zip(columns, self.fold_positions, strict=True)):
            positions[:, index] = table[index_folds(codes[column], units, len(table) // FOLDS)]
        return replace(self, encoded_positions=positions)

    def to_binner(self) -> Binner:
        """Return that for any other rows."""
        return Binner(self.layout, self.curves, self.frequencies)


def fit_binner(data: TrainingData, seed: int) -> tuple[Binner, CrossFittedBinner]:
    """Return the binner for new rows, and that for the rows of `data`."""
    layout = data.signature.layout
    rows = subsample_rows(data.rows, SAMPLE_ROWS)
    sample = read_columns(data.X, rows, layout)
    numeric_columns = np.flatnonzero(~layout.is_categorical).tolist()
    curves = [_fit_numeric_curve(data, column, sample[:, column]) for column in numeric_columns]
    coded_rows = CodedRows(
        read_codes(data.X, layout), data.labels, data.weights, _draw_units(data, seed)
    )
    sum_rows = partial(_sum_rows, data, coded_rows)
    encoded_inputs, fold_positions = [], []
    level_counts = sum_rows(partial(_count_codes, layout))
    for (column, codes), counts in zip(coded_rows.codes.items(), level_counts, strict=True):
        curves += _fit_level_curves(column, counts)
        if np.count_nonzero(counts) >= LEVELS:
            indices = index_folds(codes[rows], coded_rows.units[rows], len(counts))
            for by_code, by_fold in encode_targets(data, coded_rows, sum_rows, column, len(counts)):
                quantiles = _fit_quantile_curve(column, by_fold[indices])
                encoded_inputs.append(len(curves))
                fold_positions.append(quantiles.to_positions(by_fold).astype(np.float32))
                curves.append(tabulate_codes(column, quantiles.to_positions(by_code)))
    frequencies = np.zeros((len(curves), TABLE_ROWS), np.float32)
    cross_fitted = CrossFittedBinner(
        layout, join_curves(curves), frequencies, encoded_inputs, fold_positions, EMPTY_DENSE
    ).for_rows(coded_rows.codes, coded_rows.units)
    frequencies[:] = _compute_frequencies(cross_fitted, data.X, rows)
    return cross_fitted.to_binner(), cross_fitted


def _draw_units(data: TrainingData, seed: int) -> Int64Array:
    if data.shards:
        return data.shards.sample_units
    groups = np.arange(len(data.weights)) if data.groups is None else data.groups
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups]


def _sum_rows(data: TrainingData, rows: CodedRows, function: Function) -> list[Any]:
    """Sum the function's arrays over the shards, since a sample may lack most categories."""
    if not data.shards:
        return function(rows)
    apply_function = partial(_apply_to_shard, function, data.signature.layout)
    return data.shards.reduce_rows(apply_function, add_elementwise, data.weights)


def _apply_to_shard(function: Function, layout: Layout, shard: Shard) -> list[Any]:
    return function(
        CodedRows(read_codes(shard.X, layout), shard.labels, shard.weights, shard.units)
    )


def _count_codes(layout: Layout, rows: CodedRows) -> list[Any]:
    return [
        np.bincount(codes[rows.weights > 0], minlength=layout.category_counts[column] + 2)
        for column, codes in rows.codes.items()
    ]


def _compute_frequencies(binner: Binner, X: Matrix, rows: Int64Array) -> Float32Array:
    """Rounded as in a model file."""
    positions = binner.apply(X, subsample_rows(rows, FREQUENCY_ROWS)).dense[:, : binner.n_outputs]
    indices = encode_positions(positions).indices
    counts = np.bincount(indices, minlength=binner.frequencies.size).reshape(-1, TABLE_ROWS)
    return (counts / len(positions)).astype(np.float16).astype(np.float32)


def encode_positions(positions: Float32Array) -> sparse.csr_array:
    """Return indicators of each input's nearest table row, in TABLE_ROWS columns per input."""
    n_inputs = positions.shape[1]
    indices = (positions + np.float32(0.5)).astype(np.int32)
    indices += np.arange(n_inputs, dtype=np.int32) * TABLE_ROWS
    indptr = np.arange(0, indices.size + 1, n_inputs, dtype=np.int32)
    arrays = np.ones(indices.size, np.float32), indices.ravel(), indptr
    return sparse.csr_array(arrays, (len(indices), n_inputs * TABLE_ROWS))


def read_codes(X: Matrix, layout: Layout) -> dict[int, NDArray[np.int32]]:
    """Return each categorical column. Here a missing category has the code after the last."""
    columns = np.flatnonzero(layout.category_counts > 0)
    codes = np.empty((len(columns), X.shape[0]), np.int32)
    for rows in make_slices(X.shape[0], len(layout.starts)) if len(columns) else ():
        values = read_columns(X, rows, layout)[:, columns]
        codes[:, rows] = np.fmin(np.maximum(values, 0), layout.category_counts[columns] + 1).T
    return dict(zip(columns.tolist(), codes, strict=True))


def _fit_numeric_curve(data: TrainingData, column: int, values: Float64Array) -> BinningCurve:
    """A column that is constant in a sample of the rows may still have rare values."""
    if len(values) < data.counts.n_rows and (values == values[0]).all():
        feature, statistics = data.signature.layout.starts[column], data.statistics
        values = np.append(values, [statistics.minimum[feature], statistics.maximum[feature]])
    return _fit_quantile_curve(column, values)


def _fit_quantile_curve(column: int, values: Float64Array) -> BinningCurve:
    known = values[values == values]
    missing_position = MEDIAN if len(known) == len(values) else FIRST_LEVEL
    distinct, counts = np.unique(known if len(known) else np.zeros(1), return_counts=True)
    middle = int(np.searchsorted(counts.cumsum(), counts.sum() / 2))
    return BinningCurve(column, *fit_curve(counts, distinct, middle), missing_position)


def fit_curve(
    counts: NDArray[Any], distinct: Float64Array, middle: int
) -> tuple[Float64Array, Float64Array]:
    """Return knots among the sorted `distinct` values, and positions: MEDIAN at index `middle`."""
    n_bins = int(np.clip(counts.sum() // ROWS_PER_BIN // 2, MIN_SIDE_BINS, MEDIAN))
    below = middle - 1 - _select_knots(counts[:middle][::-1], n_bins)[::-1]
    above = middle + 1 + _select_knots(counts[middle + 1 :], n_bins)
    knots = distinct[np.concatenate([below, [middle], above])]
    # Few knots are spread out, so that every column learns at a similar rate.
    spacing = max(1, min(MEDIAN // max(len(below), len(above), 1), 2 * MEDIAN // len(knots)))
    return knots, MEDIAN + spacing * np.arange(-len(below), len(above) + 1.0)


def _select_knots(counts: NDArray[Any], n_bins: int) -> Int64Array:
    """Return indices among the distinct values on one side, which run away from the median."""
    if len(counts) <= n_bins:
        return np.arange(len(counts))
    weights = counts.astype(np.float64)
    for _ in range(3):  # a frequent value takes no more than one bin
        weights = np.minimum(counts, weights.sum() / n_bins)
    cumulative = weights.cumsum()
    # The fraction of the weight that lies beyond a knot, against the knot's relative position.
    log_fractions = np.linspace(0, -np.log(len(counts)), 256)
    fractions = np.exp(log_fractions)
    linear, logarithmic = (1 - fractions) / (1 - fractions[-1]), log_fractions / log_fractions[-1]
    positions = linear + TAIL_EMPHASIS * (logarithmic - linear)
    quantiles = 1 - np.interp(np.arange(1, n_bins) / n_bins, positions, fractions)
    indices = np.append(np.searchsorted(cumulative, quantiles * cumulative[-1]), len(counts) - 1)
    # Knots that coincide move inwards, so that no bin is wasted.
    offsets = np.minimum.accumulate((indices - np.arange(n_bins))[::-1])[::-1]
    return np.maximum(offsets, 0) + np.arange(n_bins)


def _fit_level_curves(column: int, counts: Int64Array) -> list[BinningCurve]:
    """Frequent codes get a row each, in groups. In a group's input, other codes share the last."""
    group_size = LEVELS - 1
    frequent = np.argsort(-counts, stable=True)[: group_size * MAX_LEVEL_GROUPS]
    is_first_group = np.arange(len(frequent)) < group_size
    min_rows = np.where(is_first_group, MIN_FIRST_GROUP_ROWS, MIN_LEVEL_ROWS)
    frequent = frequent[counts[frequent] >= min_rows]
    curves = []
    for group in np.split(frequent, range(group_size, len(frequent), group_size)):
        positions = np.full(len(counts), float(LAST_POSITION))
        positions[group] = FIRST_LEVEL + np.arange(len(group))
        coverage = counts[group].sum() / counts.sum()
        n_inputs = max(1, int(np.ceil(coverage * len(group) / LEVELS_PER_INPUT)))
        curves += [tabulate_codes(column, positions)] * n_inputs
    return curves


def tabulate_codes(column: int, positions: Float64Array) -> BinningCurve:
    """`positions` ends with that of a missing category. Runs of equal ones need only two knots."""
    known = positions[:-1]
    changes = np.diff(known, prepend=np.nan, append=np.nan) != 0
    codes = np.flatnonzero(changes[:-1] | changes[1:])
    return BinningCurve(column, codes.astype(np.float64), known[codes], positions[-1])


def split_curves(curves: Curves) -> list[BinningCurve]:
    columns, indptr, knots, positions, missing_positions = curves
    parts = (np.split(array, indptr[1:-1]) for array in (knots, positions))
    return list(map(BinningCurve, columns, *parts, missing_positions, strict=True))


def join_curves(curves: list[BinningCurve]) -> Curves:
    columns, knots, positions, missing_positions = zip(*curves, strict=True)
    return Curves(
        np.array(columns, np.int64),
        np.cumsum([0, *map(len, knots)]),
        np.concatenate(knots),
        np.concatenate(positions, dtype=np.float32),
        np.array(missing_positions, np.float32),
    )
