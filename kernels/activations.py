"""Activations, forward and backward, with dropout."""

from .dropout import NO_MASK
from .jit import inlined
from .layout import LOGISTIC, RELU, TANH
from .simd import (
    LANES,
    Row,
    exp,
    fma,
    lane_numbers,
    load,
    maximum,
    padded,
    splat,
    store,
    tanh,
    uniform,
    where,
)


@inlined
def terminate_row(row: Row, count: int, constant: float) -> None:
    """Set the element after the first `count` to the constant, and the rest of its vector to 0."""
    j = count & -LANES
    if 0 <= j < row.columns:
        lanes = lane_numbers(j - count)
        # Without the addition LLVM would emit a masked store, which is slow on AMD's CPUs.
        store(row, j, where(lanes < 0, load(row, j), 0) + where(lanes == 0, constant, 0))


@inlined
def activate(kind: int, units: Row, count: int, scale: float, dropout: float, key: int) -> None:
    """Activate `count` pre-activations, times `scale`, in place, and append the constant 1.

    The row may end before either, if it is one thread's part of a layer.
    """
    # One short loop for each step is faster than branches within a single loop.
    end = min(padded(count), units.columns)
    if kind == RELU:
        for j in range(0, end, LANES):
            store(units, j, maximum(load(units, j) * scale, 0))
    elif kind == TANH:
        for j in range(0, end, LANES):
            store(units, j, tanh(load(units, j) * scale))
    elif kind == LOGISTIC:
        for j in range(0, end, LANES):
            store(units, j, 1 / (1 + exp(-(load(units, j) * scale))))
    else:
        for j in range(0, end, LANES):
            store(units, j, load(units, j) * scale)
    if dropout:
        inverse_keep_rate = splat(1) / (1 - dropout)
        for j in range(0, end, LANES):
            x = load(units, j) * inverse_keep_rate
            store(units, j, x if key == NO_MASK else where(uniform(key, j) < dropout, 0, x))
    terminate_row(units, count, 1.0)


@inlined
def apply_slope(
    kind: int, units: Row, deltas: Row, count: int, dropout: float, scale: float
) -> None:
    """Turn the gradient by the activations into `scale` times that by the pre-activations."""
    keep = splat(1 - dropout)
    factor = scale / keep if dropout else splat(scale)
    end = min(padded(count), units.columns)
    if kind == RELU:  # whose slope, like the logistic one, vanishes at a dropped unit's zero
        for j in range(0, end, LANES):
            store(deltas, j, where(load(units, j) > 0, load(deltas, j) * factor, 0))
    elif kind == LOGISTIC:
        for j in range(0, end, LANES):
            x = load(units, j) * keep
            store(deltas, j, load(deltas, j) * factor * fma(-x, x, x))
    else:
        for j in range(0, end, LANES):
            x, delta = load(units, j) * keep, load(deltas, j) * factor
            if kind == TANH:
                delta *= fma(-x, x, 1)
            store(deltas, j, where(x == 0, 0, delta) if dropout else delta)
    terminate_row(deltas, count, 0.0)
