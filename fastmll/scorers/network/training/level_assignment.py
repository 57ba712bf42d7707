"""Giving a vector of its own to each category that becomes frequent in `partial_fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import (
    AVERAGE,
    CHANNELS,
    FIRST_LEVEL,
    LAST_POSITION,
    LEVELS,
    TABLE_ROWS,
    WEIGHTS,
)

from ....data.training_data import TrainingData
from ..binner import Binner
from ..state import OptimizerState
from .binning import (
    MAX_LEVEL_GROUPS,
    MIN_FIRST_GROUP_ROWS,
    join_curves,
    read_codes,
    split_curves,
    tabulate_codes,
)
from .gates import initialize_layer

MAX_COLUMN_INPUTS = MAX_LEVEL_GROUPS + 4  # with the copies of the most frequent categories' group
NEW_INPUT_WEIGHT_STD = 0.05


def assign_levels(
    binner: Binner, data: TrainingData, states: Sequence[OptimizerState]
) -> tuple[Binner, list[OptimizerState]]:
    """Give frequent categories the free rows of their column's last input, or a new input."""
    curves = split_curves(binner.curves)
    has_changes = False
    for column, codes in read_codes(data.X, binner.layout).items():
        counts = np.bincount(codes[data.rows], minlength=binner.layout.category_counts[column] + 2)
        counts[0] = 0  # unseen categories, or missing ones among many
        inputs = [i for i, c in enumerate(curves) if c.column == column and c.has_levels]
        frequent = np.flatnonzero(counts >= MIN_FIRST_GROUP_ROWS)
        for index in inputs:
            frequent = frequent[curves[index].look_up_codes(frequent, len(counts)) == LAST_POSITION]
        if not len(frequent):
            continue
        frequent = frequent[np.argsort(-counts[frequent], stable=True)]
        all_codes = np.arange(len(counts))
        positions = np.full(len(counts), float(LAST_POSITION))
        if inputs:
            positions = curves[inputs[-1]].look_up_codes(all_codes, len(counts))
        n_used = int(np.count_nonzero(positions != LAST_POSITION))
        if not inputs or n_used == LEVELS - 1:
            if len(inputs) >= MAX_COLUMN_INPUTS:
                continue
            positions[:], n_used = LAST_POSITION, 0
            inputs.append(len(curves))
            curves.append(tabulate_codes(column, positions))
        frequent = frequent[: LEVELS - 1 - n_used]
        positions[frequent] = FIRST_LEVEL + n_used + np.arange(len(frequent))
        curves[inputs[-1]], has_changes = tabulate_codes(column, positions), True
    if not has_changes:
        return binner, list(states)
    n_added = len(curves) - binner.n_outputs
    frequencies = np.zeros((n_added, TABLE_ROWS), np.float32)
    frequencies[:, LAST_POSITION] = 1
    frequencies = np.vstack([binner.frequencies, frequencies])
    binner = replace(binner, curves=join_curves(curves), frequencies=frequencies)
    return binner, [_add_inputs(state, n_added) if n_added else state for state in states]


def _add_inputs(state: OptimizerState, n_inputs: int) -> OptimizerState:
    """The categories that share the last row get zeros from them, so their scores are unchanged."""
    shape, rows, scalars = state.get_contents()
    n_channels, seed = CHANNELS * n_inputs, state.seed + shape.sizes[1]
    embedding = np.empty((shape.sizes[0] + 1, n_channels), np.float32)
    initialize_layer(embedding, np.full(n_inputs, np.inf), seed)
    embedding[LAST_POSITION - 1] = 0
    weights = np.random.default_rng(seed).normal(
        0, NEW_INPUT_WEIGHT_STD, (n_channels, shape.sizes[2])
    )

    def expand_layers(layers: Sequence[NDArray[Any]], factor: float) -> list[NDArray[Any]]:
        first, second, *others = layers
        second = np.vstack([second[:-1], factor * weights, second[-1]])
        return [np.hstack([first, factor * embedding]), second, *others]

    factors = {WEIGHTS: 1, AVERAGE: state.average_mass}
    rows = {row: expand_layers(layers, factors.get(row, 0)) for row, layers in rows.items()}
    sizes = shape.sizes[0], shape.sizes[1] + n_channels, *shape.sizes[2:]
    return OptimizerState.from_contents(shape.with_sizes(sizes, shape.output), rows, scalars)
