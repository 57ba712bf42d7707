"""Copy the next samples into a thread's scratch space, with input dropout."""

import numpy as np

from .activations import activate
from .dropout import get_mask_key
from .jit import internal_kernel
from .layout import (
    IDENTITY,
    LINE,
    CSRArrays,
    Dropout,
    Inputs,
    Int64Array,
)
from .simd import (
    LANES,
    Matrix,
    first,
    fma,
    lane_numbers,
    load,
    prefetch,
    prefetch_item,
    single,
    splat,
    store,
    uniform,
    view,
    where,
)

PREFETCH_DISTANCE = 4  # rows between a prefetch and the copy


@internal_kernel
def gather_dense(
    source: Matrix, rows: Int64Array, batch: Matrix, features: int, dropout: Dropout, sample: int
) -> None:
    for i in range(len(rows)):
        row = source[rows[i]]
        copy = batch[i]
        next_row = source[rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)]]
        for j in range(0, features + 1, LANES):
            prefetch(next_row, j)
            store(copy, j, load(row, j))
        if dropout.inputs:
            key = get_mask_key(dropout.seed, sample + i, 0)
            activate(IDENTITY, copy, features, 1.0, dropout.inputs, key)


@internal_kernel
def gather_sparse(
    source: CSRArrays, rows: Int64Array, batch: CSRArrays, dropout: Dropout, sample: int
) -> None:
    """Drops the same features as `gather_dense`, and never a row's last entry, the constant 1."""
    size, rate = 0, single(dropout.inputs)
    inverse_keep_rate = single(1) / single(1 - dropout.inputs)
    for i in range(len(rows)):
        prefetch_item(source.indptr, rows[min(i + 2 * PREFETCH_DISTANCE, len(rows) - 1)])
        next_row = rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)]
        for k in range(source.indptr[next_row], source.indptr[next_row + 1], LINE):
            prefetch_item(source.indices, k)
            prefetch_item(source.values, k)
        key = get_mask_key(dropout.seed, sample + i, 0)
        last = source.indptr[rows[i] + 1] - 1
        for k in range(source.indptr[rows[i]], last):
            feature = source.indices[k]
            batch.indices[size], batch.values[size] = feature, source.values[k] * inverse_keep_rate
            size += first(uniform(key, feature)) >= rate if rate else True
        batch.indices[size], batch.values[size] = source.indices[last], 1
        size += 1
        batch.indptr[i + 1] = size


@internal_kernel
def gather_targets(
    source: Inputs, rows: Int64Array, batch: Matrix, labels: int, floor: float
) -> None:
    """Dense targets, with NaN in the padding."""
    dense, (indptr, indices, values) = view(source.dense), source.sparse
    min_target, slope, end = single(floor), single(1 - labels * floor), batch.columns - LANES
    for i in range(len(rows)):
        targets = batch[i]
        if dense.rows:
            for j in range(0, targets.columns, LANES):
                store(targets, j, fma(slope, load(dense[rows[i]], j), min_target))
        else:
            for j in range(0, end, LANES):
                store(targets, j, splat(min_target))
            store(targets, end, where(lane_numbers(end - labels) < 0, min_target, np.nan))
            for k in range(indptr[rows[i]], indptr[rows[i] + 1]):
                targets[indices[k]] = first(fma(slope, values[k], min_target))
