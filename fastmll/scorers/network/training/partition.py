"""Partitioning a network's units, and its first layer's weights, among threads."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import LINE, WEIGHTS, Float32Array, Int64Array, Shard, compute_stride
from fastmll_kernels.target import LANES, round_up_to_vectors

from ..network import Shape
from ..state import OptimizerState, allocate_state_arrays


def partition_units(
    shape: Shape, thread_loads: Sequence[int], has_batch_mask: Sequence[bool]
) -> Int64Array:
    """Return a range of units for each [thread, layer]. The last thread's has the constant 1.

    Ranges are proportional to `thread_loads`. They are whole vectors,
    or whole cache lines in a layer with a batch mask.
    """
    sizes = np.array(shape.sizes[1:])
    alignment = np.where([*has_batch_mask, False], LINE, LANES)
    ends = np.cumsum([0, *thread_loads])
    bounds = np.outer(ends, -(-sizes // alignment)) // ends[-1] * alignment
    bounds[-1] = sizes // LINE * LINE + LINE
    return np.stack([bounds[:-1], bounds[1:]], axis=-1)


def separate_first_units(shape: Shape, n_threads: int) -> tuple[list[NDArray[np.void]], int]:
    """Return the layers as each thread of a mini-batch sees them, and the width of all the units.

    No thread reads another's units of the first hidden layer, so each has a separate buffer.
    """
    thread_layers = [shape.layers.copy() for _ in range(n_threads)]
    width = shape.padded_units
    for layers in thread_layers[1:] if len(shape.layers) > 1 else ():
        layers["units_start"][0] = width
        width += layers["stride"][0]
    return thread_layers, width


class FirstLayerShards:
    """Each thread trains a compact copy of its columns of the first layer.

    In one shared matrix, a core's prefetcher would read into the next thread's columns and cause
    false sharing. A single thread works in place.
    """

    def __init__(self, state: OptimizerState, ranges: Int64Array, state_rows: list[int]) -> None:
        width = round_up_to_vectors(state.shape.sizes[1])
        n_rows, stride = state.shape.layers[["rows", "stride"]][0].tolist()
        self._copies: list[tuple[int, Float32Array, Float32Array]] = []
        self.shards = [Shard(state.arrays, stride, 0, width)] if len(ranges) == 1 else []
        for left, right in np.minimum(ranges[len(self.shards) :, 0], width).tolist():
            shard_stride = compute_stride(max(right - left - 1, 0))
            arrays = allocate_state_arrays(n_rows * shard_stride)
            self.shards.append(Shard(arrays, shard_stride, left, right))
            for row in state_rows:
                copy = arrays[row, : n_rows * shard_stride].reshape(n_rows, -1)[:, : right - left]
                original = state.arrays[row, : n_rows * stride].reshape(n_rows, -1)[:, left:right]
                self._copies.append((row, copy, original))
                if row == WEIGHTS or state.steps:  # or else it is zero
                    copy[:] = original

    def gather_weights(self, with_moments: bool = True) -> None:
        for row, copy, original in self._copies:
            if with_moments or row == WEIGHTS:
                original[:] = copy

    def scatter_weights(self) -> None:
        for _, copy, original in self._copies:
            copy[:] = original

    def rescale_weights(self, factor: float) -> None:
        for row, copy, _ in self._copies:
            if row == WEIGHTS and factor != 1:
                copy *= factor
