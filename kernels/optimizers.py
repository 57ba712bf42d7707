"""SGD with momentum, and Adam.

Decay is one factor: the true weights are `scale` times the stored ones. So it reaches, exactly and
at no cost, the weights that a step does not touch.
"""

import math
from typing import NamedTuple

import numpy as np

from .jit import inlined, internal_kernel, kernel
from .layout import (
    ADAM,
    FIRST_MOMENT,
    SECOND_MOMENT,
    WEIGHTS,
    Float32Array,
    Int32Array,
    Optimizer,
)
from .simd import (
    LANES,
    Matrix,
    fma,
    load,
    matrix,
    prefetch,
    splat,
    sqrt,
    store,
    total,
    unsigned,
    view,
    where,
)


class Weights(NamedTuple):
    """A layer's weights and their moments, and the rows and columns that a step uses.

    The columns come in whole vectors, and their list extends beyond the last one that is used.
    """

    values: Matrix
    first: Matrix
    second: Matrix
    rows: Int32Array
    columns: Int32Array
    is_thinned: bool  # or else each list counts up from its first entry


@internal_kernel
def get_weight_views(
    state: Float32Array,
    start: int,
    height: int,
    stride: int,
    rows: Int32Array,
    columns: Int32Array,
    is_thinned: bool,
) -> Weights:
    return Weights(
        matrix(state[WEIGHTS], start, height, stride),
        matrix(state[FIRST_MOMENT], start, height, stride),
        matrix(state[SECOND_MOMENT], start, height, stride),
        rows,
        columns,
        is_thinned,
    )


@internal_kernel
def get_step_optimizer(optimizer: Optimizer, step: int, scale: float) -> Optimizer:
    """For the given step, from 1: the scale and Adam's bias corrections go into its constants."""
    solver, rate, shrink, beta_1, beta_2, epsilon = optimizer
    if solver == ADAM:
        root = math.sqrt(1 - math.pow(beta_2, float(step)))
        rate, epsilon = rate * root / (1 - math.pow(beta_1, float(step))), epsilon * root
    return Optimizer(solver, rate / scale, shrink, beta_1, beta_2, epsilon)


@inlined
def apply_optimizer_step(
    optimizer: Optimizer,
    w: Weights,
    top: int,
    left: int,
    gradient: Matrix,
    prefetch_rows: int,
    prefetch_columns: int,
) -> None:
    """One step for the block of the listed weights that has its corner at (top, left).

    While the divisions run, the block at the offset (prefetch_rows, prefetch_columns) is loaded.
    """
    negative_rate, epsilon = splat(-optimizer.rate), splat(optimizer.epsilon)
    beta_1, beta_2 = splat(optimizer.beta_1), splat(optimizer.beta_2)
    one_minus_beta_1, one_minus_beta_2 = splat(1 - optimizer.beta_1), splat(1 - optimizer.beta_2)
    adam, has_momentum = optimizer.solver == ADAM, optimizer.beta_1 > 0
    columns, next_columns = w.columns[left:], w.columns[left + prefetch_columns :]
    for i in range(gradient.rows):
        row, next_row = w.rows[top + i], w.rows[top + i + prefetch_rows]
        weights, first, second = w.values[row], w.first[row], w.second[row]
        row_offset = (next_row - row) * w.values.columns
        for j in range(0, gradient.columns, LANES):
            column = columns[unsigned(j)]
            prefetch_column = row_offset + next_columns[unsigned(j)]
            update = load(gradient[i], j)
            if adam:
                prefetch(first, prefetch_column)
                prefetch(second, prefetch_column)
                square = fma(one_minus_beta_2 * update, update, beta_2 * load(second, column))
                update = fma(one_minus_beta_1, update, beta_1 * load(first, column))
                store(first, column, update)
                store(second, column, square)
                update = update / (sqrt(square) + epsilon)
            elif has_momentum:
                prefetch(first, prefetch_column)
                update = fma(beta_1, load(first, column), update)
                store(first, column, update)
            prefetch(weights, prefetch_column)
            store(weights, column, fma(negative_rate, update, load(weights, column)))


@kernel
def rescale_weights(weights: Float32Array, scale: float) -> bool:
    """weights *= scale. Return whether they are all finite."""
    values, is_invalid = view(weights), splat(0)
    for j in range(0, values.columns, LANES):
        weight = load(values, j) * scale
        store(values, j, weight)
        is_invalid = where(abs(weight) < np.inf, is_invalid, 1)
    return not total(is_invalid)


@kernel
def update_average(average: Float32Array, weights: Float32Array, rate: float) -> None:
    """average += rate * (weights - average)"""
    means, current = view(average), view(weights)
    for j in range(0, means.columns, LANES):
        mean = load(means, j)
        store(means, j, fma(rate, load(current, j) - mean, mean))
