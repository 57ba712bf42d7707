"""Detecting, in a stream, a column that was mostly zero and has become continuous.

Its values are then never zero, and so close together that dividing by the largest erases their
differences.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from ....data.matrices import Matrix, to_dense
from ..scaler import ASINH_SCALE, FACTOR, IMPUTED_VALUE, LIMIT, SHIFT, Scaler
from .scaling import LIMITS, SCALED_RANGE

MIN_RUN_LENGTH = 24  # consecutive nonzero values
MAX_RELATIVE_RANGE = 0.15  # of those values


def detect_scale_drift(
    scaler: Scaler, X: Matrix, rows: Int64Array, previous_runs: NDArray[np.float64]
) -> tuple[Scaler, Int64Array, NDArray[np.float64]]:
    """Return the new scaler, the columns that it rescales, and the nonzero runs that continue."""
    last_row = to_dense(X[rows[-1:]])[0]
    columns = np.flatnonzero((last_row != 0) & (last_row != 1) & (scaler.table[LIMIT] == 1))
    if not len(columns):
        return scaler, columns, previous_runs[:, :0]
    values: Any = to_dense(X[rows[-4 * MIN_RUN_LENGTH :]][:, columns])[::-1].astype(np.float64)
    is_in_run = np.logical_and.accumulate(values != 0)
    values[~is_in_run] = np.nan
    lengths = (values == values).sum(axis=0)
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
    unbroken = np.where(is_in_run[-1], columns, -1)
    _, new, old = np.intersect1d(unbroken, previous_runs[0], return_indices=True)
    lengths[new] += previous_runs[1, old].astype(int)
    minimum[new] = np.fmin(minimum[new], previous_runs[2, old])
    maximum[new] = np.fmax(maximum[new], previous_runs[3, old])
    relative_range = (maximum - minimum) / np.fmax(np.abs(minimum), np.abs(maximum))
    has_drifted = (
        (lengths >= MIN_RUN_LENGTH)
        & (relative_range > 1e-12)
        & (relative_range < MAX_RELATIVE_RANGE)
        & (scaler.table[FACTOR, columns] > 0)
    )
    runs = np.array([columns, np.minimum(lengths, MIN_RUN_LENGTH), minimum, maximum])
    if len(drifted := columns[has_drifted]):
        low, high = runs[2:, has_drifted]
        table = scaler.table.copy()
        table[SHIFT, drifted] = table[IMPUTED_VALUE, drifted] = low / 2 + high / 2
        table[FACTOR, drifted] = 2 * SCALED_RANGE / (high - low)
        table[ASINH_SCALE, drifted] = 0
        table[LIMIT, drifted] = LIMITS["standard"]
        scaler = replace(scaler, table=table)
    return scaler, drifted, runs[:, ~has_drifted]
