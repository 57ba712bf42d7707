"""A network's weights in the kernels' layout, and its forward pass."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels import layout, workspace
from fastmll_kernels.entry_points import add_outputs, compute_table
from fastmll_kernels.layout import Architecture, Float32Array, Inputs

ACTIVATIONS = {
    "identity": layout.IDENTITY,
    "tanh": layout.TANH,
    "relu": layout.RELU,
    "logistic": layout.LOGISTIC,
}
MAX_FORWARD_ROWS = 512  # that pass through all the layers together
MAX_WEIGHTS = 1 << 31


class _ThreadScratch(threading.local):
    """Allocating this for each call would take longer than predicting one row."""

    def __init__(self) -> None:
        self.index_buffer = workspace.allocate_index_buffer(
            MAX_FORWARD_ROWS, workspace.SPARSE_DEPTH_BLOCK
        )


_thread_scratch = _ThreadScratch()


def count_weights(sizes: Sequence[int]) -> int:
    """Raise ValueError if layers of these sizes exceed the limit."""
    if (count := sum((a + 1) * b for a, b in pairwise(sizes))) > MAX_WEIGHTS:
        raise ValueError(
            f"Layers of {tuple(sizes)} units need {count:,} weights; the limit is {MAX_WEIGHTS:,}."
        )
    return count


class Shape:
    """The layer sizes, from inputs to outputs, and the hidden and output activations.

    If `is_embedded`, the first layer is that of `kernels/column_embedding.py`, with no activation.
    """

    def __init__(
        self, sizes: Sequence[int], hidden: str, output: str, is_embedded: bool = False
    ) -> None:
        self.sizes = tuple(map(int, sizes))
        self.hidden, self.output, self.is_embedded = hidden, output, is_embedded
        self.n_weights = count_weights(self.sizes)
        self.layers = layout.describe_layers(self.sizes)
        arange = np.arange(max(self.layers["stride"].max(), self.layers["rows"][0]), dtype=np.int32)
        self.architecture = Architecture(
            self.layers, ACTIVATIONS[hidden], ACTIVATIONS[output], arange, is_embedded
        )
        self.padded_size = int((self.layers["rows"] * self.layers["stride"]).sum())
        self.padded_units = int(self.layers["stride"].sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self.sizes, self.hidden, self.output, self.is_embedded)

    @property
    def activations(self) -> list[str]:
        """Of each layer."""
        n_hidden = len(self.sizes) - 2 - self.is_embedded
        return ["identity"] * self.is_embedded + [self.hidden] * n_hidden + [self.output]

    def with_output(self, activation: str) -> Shape:
        return self if activation == self.output else self.with_sizes(self.sizes, activation)

    def with_sizes(self, sizes: Sequence[int], output: str) -> Shape:
        return Shape(sizes, self.hidden, output, self.is_embedded)

    def unpack_layers(self, flat: Float32Array) -> list[Float32Array]:
        """Return each layer as an (inputs + 1) × outputs view, whose last row is the bias."""
        return [
            flat[start : start + rows * stride].reshape(rows, stride)[: inputs + 1, :outputs]
            for inputs, outputs, rows, stride, start, _ in self.layers.tolist()
        ]

    def pack_layers(self, layers: Sequence[NDArray[Any]], flat: Float32Array) -> Float32Array:
        for view, layer in zip(self.unpack_layers(flat), layers, strict=True):
            if view.shape != layer.shape:
                raise ValueError(f"A layer must have shape {view.shape}, got {layer.shape}.")
            view[:] = layer
        return flat


class Network:
    def __init__(self, shape: Shape, weights: Float32Array) -> None:
        self.shape, self.weights = shape, weights

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[NDArray[Any]],
        hidden: str = "identity",
        output: str = "identity",
        is_embedded: bool = False,
    ) -> Self:
        sizes = [len(layers[0]) - 1, *(layer.shape[1] for layer in layers)]
        shape = Shape(sizes, hidden, output, is_embedded)
        return cls(shape, shape.pack_layers(layers, layout.allocate_aligned(shape.padded_size)))

    def __reduce__(self) -> tuple[Any, ...]:
        shape = self.shape
        return Network.from_layers, (self.layers, shape.hidden, shape.output, shape.is_embedded)

    @property
    def layers(self) -> list[Float32Array]:
        return self.shape.unpack_layers(self.weights)

    def with_layers(self, layers: Sequence[NDArray[Any]]) -> Network:
        shape = self.shape
        return Network.from_layers(layers, shape.hidden, shape.output, shape.is_embedded)

    def compute_embedding_table(self) -> Float32Array:
        """Return the embedding at each integer position, for all the channels."""
        n_rows, stride = self.shape.layers[["rows", "stride"]][0].tolist()
        table = layout.allocate_aligned(layout.TABLE_ROWS, stride)
        compute_table(self.weights[: n_rows * stride].reshape(n_rows, stride), table)
        return table[:, : self.shape.sizes[1]]

    def drop_embedding(self) -> Network:
        """Return the layers above the embedding."""
        return Network.from_layers(self.layers[1:], self.shape.hidden, self.shape.output)

    def compute_pre_activations(self, inputs: Inputs, depth: int) -> Float32Array:
        shape = self.shape.with_sizes(self.shape.sizes[: depth + 2], "identity")
        return compute_outputs([Network(shape, self.weights)], inputs)

    def compute_last_inputs(self, inputs: Inputs) -> Float32Array:
        """Return the output layer's inputs. With no hidden layer, `inputs` must be dense."""
        sizes, hidden = self.shape.sizes, self.shape.hidden
        if len(sizes) == 2:
            return inputs.dense[:, : sizes[0]]
        shape = self.shape.with_sizes(sizes[:-1], hidden)
        return compute_outputs([Network(shape, self.weights)], inputs)


def to_matrix(inputs: Inputs, width: int) -> Any:
    """Return a dense view or a CSR matrix of `width` features and the constant 1."""
    if len(inputs.dense):
        return inputs.dense[:, : width + 1]
    return sparse.csr_array(inputs.sparse[::-1], (len(inputs.sparse.indptr) - 1, width + 1))


def compute_padded_outputs(networks: Sequence[Network], inputs: Inputs) -> Float32Array:
    """Return the mean of the networks' outputs, followed by undefined padding."""
    shape = networks[0].shape
    n_rows = len(inputs.dense) or len(inputs.sparse.indptr) - 1
    out = layout.allocate_rows(n_rows, layout.compute_stride(shape.sizes[-1]))
    # The units of a small network stay in the L1 cache.
    block_rows = min(n_rows, MAX_FORWARD_ROWS, max(64, shape.n_weights // 1024)) or 1
    units = layout.allocate_rows(block_rows, shape.padded_units)
    index_buffer = _thread_scratch.index_buffer
    table = layout.EMPTY_DENSE
    if shape.is_embedded:
        table = layout.allocate_aligned(layout.TABLE_ROWS, layout.compute_stride(shape.sizes[1]))
    scale = 1 / len(networks)
    for network in networks:
        add_outputs(
            shape.architecture, network.weights, inputs, units, table, index_buffer, out, scale
        )
    return out


def compute_outputs(networks: Sequence[Network], inputs: Inputs) -> Float32Array:
    n_outputs = networks[0].shape.sizes[-1]
    return np.ascontiguousarray(compute_padded_outputs(networks, inputs)[:, :n_outputs])


def pad_rows(*matrices: NDArray[Any]) -> Float32Array:
    """Concatenate dense matrices' columns, and append the constant 1 and the padding."""
    width = sum(matrix.shape[1] for matrix in matrices)
    dense = layout.allocate_rows(len(matrices[0]), layout.compute_stride(width))
    np.concatenate(matrices, axis=1, out=dense[:, :width])
    dense[:, width] = 1
    return dense
