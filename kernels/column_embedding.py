"""A first layer that embeds each column of a table in CHANNELS gated units.

An input is a position among the rows of a lookup table, and its units are interpolated between
two adjacent rows (Gorishniy, Rubachev and Babenko, 2022). The layer's weights define the table:

- 2 × MEDIAN increments. Table row MEDIAN is zero, and each row up to 2 × MEDIAN adds an increment
  to its inner neighbour. A numeric column's positions lie here.
- LEVELS vectors, each of which is one further table row, for a category or a missing value.
- The gates, in place of the bias. They multiply the table, and have an L1 penalty.
"""

from .jit import internal_kernel, kernel
from .layout import (
    CHANNELS,
    GATE_ROW,
    INCREMENT_SCALE,
    LEVEL_SCALE,
    MEDIAN,
    Float32Matrix,
    Optimizer,
)
from .linear import clear
from .optimizers import Weights, apply_optimizer_step
from .simd import (
    LANES,
    Matrix,
    Row,
    fma,
    load,
    load_quad,
    signed,
    single,
    splat,
    store,
    store_quad,
    view,
    where,
)


@internal_kernel
def build_table(weights: Matrix, scale: float, table: Matrix) -> None:
    """`scale` is the gates' pending weight decay. The table keeps that of the other weights."""
    for j in range(0, table.columns, LANES):
        gate = load(weights[GATE_ROW], j) * scale
        factor = gate * INCREMENT_SCALE
        lower = upper = splat(0)
        store(table[MEDIAN], j, splat(0))
        for k in range(MEDIAN):
            lower = lower - load(weights[MEDIAN - 1 - k], j)
            upper = upper + load(weights[MEDIAN + k], j)
            store(table[MEDIAN - 1 - k], j, lower * factor)
            store(table[MEDIAN + 1 + k], j, upper * factor)
        factor = gate * LEVEL_SCALE
        for k in range(2 * MEDIAN, GATE_ROW):
            store(table[k + 1], j, load(weights[k], j) * factor)


@kernel
def compute_table(weights: Float32Matrix, table: Float32Matrix) -> None:
    build_table(view(weights), 1.0, view(table))


@internal_kernel
def look_up_channels(positions: Matrix, table: Matrix, units: Matrix) -> None:
    for i in range(units.rows):
        row = positions[i]
        for column in range(positions.columns):
            k, j = signed(row[column]), CHANNELS * column
            low, high = load_quad(table[k], j), load_quad(table[k + 1], j)
            store_quad(units[i], j, fma(row[column] - single(k), high - low, low))


@internal_kernel
def accumulate_deltas(positions: Matrix, deltas: Matrix, sums: Matrix) -> None:
    """The transpose of `look_up_channels`: the gradient by the table."""
    for k in range(sums.rows):
        clear(sums[k])
    for i in range(deltas.rows):
        row = positions[i]
        for column in range(positions.columns):
            k, j = signed(row[column]), CHANNELS * column
            delta = load_quad(deltas[i], j)
            high = delta * (row[column] - single(k))
            store_quad(sums[k], j, load_quad(sums[k], j) + (delta - high))
            store_quad(sums[k + 1], j, load_quad(sums[k + 1], j) + high)


@internal_kernel
def update_embedding(
    sums: Matrix, penalties: Row, scale: float, optimizer: Optimizer, w: Weights, gradient: Matrix
) -> None:
    """The transpose of `build_table`, and then one step of the optimizer."""
    for j in range(0, sums.columns, LANES):
        gate = load(w.values[GATE_ROW], j) * scale
        lower = upper = gate_gradient = splat(0)
        for k in range(MEDIAN):
            mirror = 2 * MEDIAN - 1 - k
            lower = fma(load(sums[k], j), -INCREMENT_SCALE, lower)
            upper = fma(load(sums[mirror + 1], j), INCREMENT_SCALE, upper)
            store(gradient[k], j, lower * gate)
            store(gradient[mirror], j, upper * gate)
            gate_gradient += fma(lower, load(w.values[k], j), upper * load(w.values[mirror], j))
        for k in range(2 * MEDIAN, GATE_ROW):
            level = load(sums[k + 1], j) * LEVEL_SCALE
            store(gradient[k], j, level * gate)
            gate_gradient = fma(level, load(w.values[k], j), gate_gradient)
        penalty = load(penalties, j)
        signed_penalty = where(gate > 0, penalty, where(gate < 0, -penalty, 0))
        store(gradient[GATE_ROW], j, fma(gate_gradient, scale, signed_penalty))
    apply_optimizer_step(optimizer, w, 0, 0, gradient, 0, 0)
