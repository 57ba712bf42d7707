"""Training steps on users' own arrays, which are neither padded nor checked beforehand.

Each returns whether its arguments were valid. If not, Python locates the error.
"""

import numpy as np

from .jit import inlined, kernel
from .layout import (
    SUM_TOLERANCE,
    Float32Array,
    Float32Matrix,
    Objective,
)
from .losses import compute_row_loss
from .simd import (
    LANES,
    Row,
    Vector,
    fma,
    lane_numbers,
    load,
    load_end,
    maximum,
    single,
    splat,
    store,
    store_end,
    total,
    view,
    where,
)


@inlined
def load_partial(row: Row, column: int, fill: float) -> Vector:
    return load(row, column) if column + LANES <= row.columns else load_end(row, column, fill)


@inlined
def store_partial(row: Row, column: int, value: Vector) -> None:
    if column + LANES <= row.columns:
        store(row, column, value)
    else:
        store_end(row, column, value)


@kernel
def compute_output_deltas(
    objective: Objective,
    outputs: Float32Matrix,
    limit: float,
    targets: Float32Matrix,
    negative_value: float,
    scratch: Float32Matrix,
    deltas: Float32Array,
) -> bool:
    """Outputs should lie within ±limit.

    Labels should be 1, `negative_value` or NaN, and get minus the gradient. If `negative_value` is
    NaN, the targets should be rows of probabilities, and get the gradient. `deltas` is flat.
    """
    c, t, gradient = view(scratch)[0], view(scratch)[1], view(scratch)[2]
    is_soft, is_invalid = negative_value != negative_value, splat(0)
    flat, width, fill = view(deltas), outputs.shape[1], single(not is_soft)
    for i in range(len(outputs)):
        mass = splat(0)
        for j in range(0, width, LANES):
            output = load_partial(view(outputs)[i], j, 0)
            target = load_partial(view(targets)[i], j, fill)
            is_invalid, mass = where(abs(output) < limit, is_invalid, 1), mass + target
            if is_soft:
                is_invalid = where(target > 1, 1, where(target < 0, 1, is_invalid))
            else:
                is_invalid = where(abs((target - 1) * (target - negative_value)) > 0, 1, is_invalid)
            store(c, j, output)
            store(t, j, where(lane_numbers(j - width) < 0, maximum(target, 0), np.nan))
        weight = single(1) / total(mass) if is_soft else single(-1)
        if is_soft and not abs(weight - 1) < SUM_TOLERANCE:
            is_invalid = splat(1)
        compute_row_loss(objective.loss, (objective, c, t, gradient, weight))
        for j in range(0, width, LANES):  # what spills into the next row is then overwritten
            store_partial(flat, i * width + j, load(gradient, j))
    return not total(is_invalid)


@kernel
def apply_tanh_slope(units: Float32Array, deltas: Float32Array) -> bool:
    """deltas *= 1 - units², for flat arrays. The result should be finite."""
    is_invalid = splat(0)
    for j in range(0, len(units), LANES):
        unit = load_partial(view(units), j, 0)
        delta = load_partial(view(deltas), j, 0) * fma(-unit, unit, 1)
        is_invalid = where(abs(delta) < np.inf, is_invalid, 1)
        store_partial(view(deltas), j, delta)
    return not total(is_invalid)
