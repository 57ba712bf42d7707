"""Static embeddings: pooling a text's tokens, and comparing it with candidate labels."""

import math

import numpy as np
from numpy.typing import NDArray

from .jit import inlined, internal_kernel, kernel
from .layout import (
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
)
from .simd import LANES, Row, fma, load, signed, single, splat, total, view
from .text_layout import TokenTable


@internal_kernel
def add_vector(vector: NDArray[np.int8], weight: float, sums: Float32Array) -> None:
    for j in range(len(sums)):
        sums[j] += weight * single(vector[j])


@kernel
def pool_tokens(
    starts: Int64Array,
    tokens: Int32Array,
    table: TokenTable,
    position_weights: Float32Array,
    sums: Float32Matrix,
) -> None:
    """Add each row's weighted embeddings to `sums`. The last weight covers all later positions."""
    last = len(position_weights) - 1
    for row in range(len(sums)):
        for k in range(starts[row], starts[row + 1]):
            weight = position_weights[min(k - starts[row], last)] * table.scales[tokens[k]]
            add_vector(table.vectors[tokens[k]], weight, sums[row])


@inlined
def compute_dot(a: Row, b: Row) -> float:
    sums = splat(0)
    for j in range(0, a.columns, LANES):
        sums = fma(load(a, j), load(b, j), sums)
    return total(sums)


@kernel
def compute_pair_dots(
    queries: Float32Matrix, label_vectors: Float32Matrix, labels: Int64Matrix, out: Float32Matrix
) -> None:
    """out[row, i] = queries[row] · label_vectors[labels[row, i]]"""
    rows, vectors = view(queries), view(label_vectors)
    for row in range(len(labels)):
        for i in range(labels.shape[1]):
            out[row, i] = compute_dot(rows[row], vectors[labels[row, i]])


@internal_kernel
def load_unit_vector(vector: NDArray[np.int8], out: Float32Array) -> float:
    """Convert to float32, and return the factor that gives it a length of 1."""
    squared_norm = 0
    for j in range(len(out)):
        out[j] = single(vector[j])
        squared_norm += signed(vector[j]) * signed(vector[j])
    return single(1 / math.sqrt(max(squared_norm, 1)))


@kernel
def find_nearest_tokens(
    starts: Int64Array,
    tokens: Int32Array,
    max_tokens: int,
    table: TokenTable,
    label_vectors: Float32Matrix,
    labels: Int64Matrix,
    scratch: Float32Array,
    out: Float32Matrix,
) -> None:
    """Raise out[row, i] to the highest cosine of labels[row, i] with the row's first tokens."""
    token_vector, vectors = view(scratch), view(label_vectors)
    for row in range(len(labels)):
        for k in range(starts[row], min(starts[row + 1], starts[row] + max_tokens)):
            factor = load_unit_vector(table.vectors[tokens[k]], scratch)
            for i in range(labels.shape[1]):
                cosine = factor * compute_dot(token_vector, vectors[labels[row, i]])
                out[row, i] = max(out[row, i], cosine)
