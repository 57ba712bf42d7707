"""The output layer's backward pass and update, from stochastically sparsified deltas.

Under many labels, most deltas are tiny. Rounding each small one at random, to zero or to ± a
threshold, leaves the gradient unbiased, and two of the layer's three products then visit only the
nonzeros. The sums have the order of the dense products, whatever the number of threads.
"""

from .dense_layer import pack_transposed_weights, update_from_sparse_deltas
from .jit import inlined, internal_kernel
from .layout import Float32Array, Optimizer
from .linear import multiply_sparse
from .network import slice_columns
from .optimizers import Weights
from .simd import LANES, Matrix, Row, load, matrix, store, uniform, where
from .workspace import DELTA_BLOCK, SPARSE_PANEL, NonzeroIndexBuffer, SparseDeltas
from .zeros import index_columns, index_rows


@inlined
def sparsify_deltas(deltas: Row, threshold: float, key: int) -> None:
    """A smaller delta becomes ±threshold with probability |delta| / threshold, and otherwise 0."""
    for j in range(0, deltas.columns, LANES):
        delta = load(deltas, j)
        signed_threshold = where(delta < 0, -threshold, threshold)
        rounded = where(uniform(key, j) * threshold < abs(delta), signed_threshold, 0)
        store(deltas, j, where(abs(delta) < threshold, rounded, delta))


@internal_kernel
def backward_and_update_sparse(
    inputs: Matrix,
    n_inputs: int,
    deltas: Matrix,
    input_deltas: Matrix,
    optimizer: Optimizer,
    w: Weights,
    scratch: SparseDeltas,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
) -> None:
    """input_deltas = deltas @ w.T, and then one step along inputs.T @ deltas.

    The matrices are padded. The first `n_inputs` inputs, with the constant 1, have weights.
    """
    by_row, arange = scratch.by_row, index_buffer.arange
    for first in range(0, deltas.columns, DELTA_BLOCK):
        block = slice_columns(deltas, first, min(first + DELTA_BLOCK, deltas.columns))
        index_rows(block, by_row)
        for left in range(0, input_deltas.columns, SPARSE_PANEL):
            sums = slice_columns(input_deltas, left, min(left + SPARSE_PANEL, input_deltas.columns))
            panel = matrix(scratch.panel, 0, block.columns, sums.columns)
            pack_transposed_weights(w, left, first, panel)
            multiply_sparse(by_row, 0, panel, arange, sums, first > 0)
        index_columns(block, index_buffer)
        update_from_sparse_deltas(
            inputs, n_inputs, first, block.columns, optimizer, w, index_buffer, buffer
        )
