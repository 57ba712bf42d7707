"""Moving a numeric column's knots in `partial_fit`, when its values leave their range."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastmll_kernels.layout import (
    AVERAGE,
    CHANNELS,
    FIRST_LEVEL,
    MEDIAN,
    WEIGHTS,
    Float32Array,
    Float64Array,
)

from ....data.matrices import subsample_rows
from ....data.training_data import TrainingData
from ..binner import Binner, read_columns
from ..state import OptimizerState
from .binning import SAMPLE_ROWS, fit_curve, join_curves, split_curves

MAX_OUTSIDE_FRACTION = 0.02  # of a batch's values
INTEGER_POSITIONS = np.arange(FIRST_LEVEL)


def update_binner(
    binner: Binner, data: TrainingData, n_previous_rows: int, states: Sequence[OptimizerState]
) -> Binner:
    """Refit those curves, and resample the states' embeddings in place to keep their values."""
    columns, indptr, knots, _, _ = binner.curves
    rows = subsample_rows(data.rows, SAMPLE_ROWS)
    sample = read_columns(data.X, rows, binner.layout)[:, columns]
    is_outside = (sample < knots[indptr[:-1]]) | (sample > knots[indptr[1:] - 1])
    has_drifted = is_outside.mean(axis=0) > MAX_OUTSIDE_FRACTION
    has_drifted &= ~binner.layout.is_categorical[columns]
    if not has_drifted.any():
        return binner
    curves = split_curves(binner.curves)
    frequencies = binner.frequencies.copy()
    for index in np.flatnonzero(has_drifted):
        old_curve, new_values = curves[index], sample[:, index]
        new_values = new_values[new_values == new_values]
        # The earlier rows count as their nearest integer positions.
        values = np.append(old_curve.to_values(INTEGER_POSITIONS), new_values)
        weights = np.append(
            frequencies[index, :FIRST_LEVEL] * n_previous_rows + 1e-3,
            np.full(len(new_values), len(data.rows) / len(rows)),
        )
        distinct, inverse = np.unique(values, return_inverse=True)
        middle = int(np.searchsorted(distinct, old_curve.to_values(MEDIAN)))
        fitted = fit_curve(np.bincount(inverse, weights), distinct, middle)
        curves[index] = curve = old_curve._replace(knots=fitted[0], positions=fitted[1])
        counts = np.bincount(np.rint(curve.to_positions(values)).astype(int), weights, FIRST_LEVEL)
        known_fraction = 1 - frequencies[index, FIRST_LEVEL:].sum()
        frequencies[index, :FIRST_LEVEL] = (counts / counts.sum() * known_fraction).astype("e")
        if len(old_curve.knots) > 1:  # or else its increments are still untrained
            old_positions = old_curve.to_positions(curve.to_values(INTEGER_POSITIONS))
            for state in states:
                for row in WEIGHTS, AVERAGE:
                    layer = state.shape.unpack_layers(state.arrays[row])[0]
                    channels = slice(CHANNELS * index, CHANNELS * (index + 1))
                    _resample_increments(layer[: 2 * MEDIAN, channels], old_positions)
    return replace(binner, curves=join_curves(curves), frequencies=frequencies)


def _resample_increments(increments: Float32Array, old_positions: Float64Array) -> None:
    for channel in increments.T:
        sums = np.append(0, channel.cumsum(dtype=np.float64))
        channel[:] = np.diff(np.interp(old_positions, INTEGER_POSITIONS, sums))
