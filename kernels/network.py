"""Views of a network's layers, and the passes through them for a block of rows."""

from typing import Any

from .activations import activate
from .column_embedding import build_table, look_up_channels
from .jit import inlined, internal_kernel, kernel
from .layout import (
    CHANNELS,
    IDENTITY,
    RELU,
    Architecture,
    Float32Array,
    Float32Matrix,
    Inputs,
    Shard,
)
from .linear import multiply_dense, multiply_sparse
from .simd import LANES, Matrix, fma, load, matrix, padded, store, view, window
from .workspace import (
    NonzeroIndexBuffer,
)
from .zeros import multiply_nonzeros, should_skip_zeros


@inlined
def get_layer_weights(layer: Any, weights: Float32Array) -> Matrix:
    padded_matrix = matrix(weights, layer.start, layer.rows, layer.stride)
    return window(padded_matrix, 0, layer.rows, 0, padded(layer.outputs))


@internal_kernel
def get_shard_weights(first: Any, shard: Shard) -> Matrix:
    padded_matrix = matrix(shard.state, 0, first.rows, shard.stride)
    return window(padded_matrix, 0, first.rows, 0, shard.right - shard.left)


@inlined
def get_layer_units(layer: Any, buffer: Float32Array, top: int, bottom: int) -> Matrix:
    """Some rows of a layer's outputs or deltas, in a buffer of rows × all the layers' strides."""
    padded_matrix = matrix(buffer, layer.units_start * len(buffer), len(buffer), layer.stride)
    return window(padded_matrix, top, bottom, 0, padded(layer.outputs + 1))


@inlined
def slice_columns(m: Matrix, left: int, right: int) -> Matrix:
    return window(m, 0, m.rows, left, right)


@inlined
def slice_rows(m: Matrix, top: int, bottom: int) -> Matrix:
    return window(m, top, bottom, 0, m.columns)


@kernel
def add_outputs(
    net: Architecture,
    weights: Float32Array,
    inputs: Inputs,
    buffer: Float32Matrix,
    table: Float32Matrix,
    index_buffer: NonzeroIndexBuffer,
    out: Float32Matrix,
    factor: float,
) -> None:
    """out += factor * the network's outputs. `out` is padded."""
    layers, dense, result, arange = net.layers, view(inputs.dense), view(out), net.arange
    if net.is_embedded:
        first = get_layer_weights(layers[0], weights)
        build_table(first, 1.0, slice_columns(view(table), 0, first.columns))
    for top in range(0, result.rows, len(buffer)):
        rows = min(len(buffer), result.rows - top)
        units = window(dense, top, top + rows, 0, dense.columns) if dense.rows else dense
        for depth in range(len(layers)):
            layer, below = layers[depth], units
            w, units = get_layer_weights(layer, weights), get_layer_units(layer, buffer, 0, rows)
            pre_activations = slice_columns(units, 0, w.columns)
            kind = net.hidden_activation if depth + 1 < len(layers) else net.output_activation
            if net.is_embedded and not depth:
                look_up_channels(
                    slice_columns(below, 0, layer.outputs // CHANNELS), view(table), pre_activations
                )
                kind = IDENTITY
            elif below.rows:
                below = slice_columns(below, 0, layer.inputs + 1)
                # One row is faster in the sparse product's wider panels, even with no zeros.
                is_relu = depth > net.is_embedded and net.hidden_activation == RELU
                if rows == 1 or (
                    is_relu and should_skip_zeros(below, w.columns, 0.0, index_buffer)
                ):
                    multiply_nonzeros(
                        below, w, arange, arange, pre_activations, False, index_buffer
                    )
                else:
                    multiply_dense(below, w, pre_activations, False)
            else:
                multiply_sparse(inputs.sparse, top, w, arange, pre_activations, False)
            for i in range(rows if kind or depth + 1 < len(layers) else 0):
                activate(kind, units[i], layer.outputs, 1.0, 0.0, 0)
        for i in range(rows):
            for j in range(0, layers[len(layers) - 1].outputs, LANES):
                store(result[top + i], j, fma(factor, load(units[i], j), load(result[top + i], j)))
