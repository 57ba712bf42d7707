"""The contract between Python and the kernels: codes, bundles of arrays and the memory layout.

A layer is an (inputs + 1) × outputs matrix whose last row is the bias. So every row of inputs or
hidden units ends with a constant 1, and then with zeros up to the stride. All the layers lie in
one flat buffer, and the padding around them is always zero.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

# In a kernel's signature, an array is C-contiguous, and has one dimension unless it is annotated.
BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
Float32Matrix = Annotated[Float32Array, 2]
Float64Matrix = Annotated[Float64Array, 2]
Int32Matrix = Annotated[Int32Array, 2]
Int64Matrix = Annotated[Int64Array, 2]
Float32Tensor = Annotated[Float32Array, 3]

LINE = 16  # floats in a cache line, and in the widest vector

IDENTITY, TANH, RELU, LOGISTIC = range(4)
SGD, ADAM = range(2)
BPMLL, BPMLL_TOP_K, SQUARED, CROSS_ENTROPY, ZLPR, SOFTMAX, CUSTOM = range(7)
SUM_TOLERANCE = 0.01  # of a row of probabilities
WEIGHTS, FIRST_MOMENT, SECOND_MOMENT, AVERAGE = range(4)  # the rows of an optimizer's state

# The layer of `column_embedding`. Its scales set how fast each kind of weight learns under Adam.
CHANNELS, MEDIAN, LEVELS = 4, 32, 32
INCREMENT_SCALE, LEVEL_SCALE = 0.15, 2.0
GATE_ROW = 2 * MEDIAN + LEVELS  # of the weights
FIRST_LEVEL, LAST_POSITION = 2 * MEDIAN + 1, GATE_ROW
TABLE_ROWS = LAST_POSITION + 2  # interpolation reads the last, with a weight of zero

LAYER = np.dtype(
    [
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("rows", np.int64),  # inputs + 1, rounded up to a multiple of 8
        ("stride", np.int64),
        ("start", np.int64),  # of the weights, in their buffer
        ("units_start", np.int64),  # of the outputs, in a buffer of one row for each layer
    ]
)
Layers = Annotated[NDArray[np.void], LAYER]


class CSRArrays(NamedTuple):
    """A CSR matrix."""

    indptr: Int64Array
    indices: Int32Array
    values: Float32Array


class Inputs(NamedTuple):
    """Scaled rows with their constant 1: dense and padded, or sparse. The other is empty."""

    dense: Float32Matrix
    sparse: CSRArrays


class Samples(NamedTuple):
    inputs: Inputs
    targets: Inputs  # NaN is an unknown label, and fills the padding of dense rows
    weights: Float32Array


class Schedule(NamedTuple):
    """What one kernel call trains on. Step k takes the rows order[starts[k] : starts[k + 1]]."""

    order: Int64Array
    starts: Int64Array
    losses: Float32Array  # receives the weighted loss of each row in `order`
    samples_before: int
    steps_before: int


class Architecture(NamedTuple):
    layers: Layers
    hidden_activation: int
    output_activation: int
    arange: Int32Array  # 0, 1, 2, ... as far as the inputs or the units of any layer
    is_embedded: bool  # the first layer is that of `column_embedding`


class Objective(NamedTuple):
    loss: int
    callback: int  # the address of a custom loss, or 0
    labels: int
    top_k: int
    floor: float  # targets t become floor + (1 - labels * floor) * t
    class_weight: Float32Array  # each label's weight where it is true


class Dropout(NamedTuple):
    inputs: float
    hidden: float
    seed: int


class Optimizer(NamedTuple):
    """An optimizer's constants."""

    solver: int
    rate: float
    shrink: float  # 1 - rate * weight decay
    beta_1: float  # or SGD's momentum
    beta_2: float
    epsilon: float


class Shard(NamedTuple):
    """One thread's columns left:right of the first layer, at the start of an optimizer's state."""

    state: Float32Matrix
    stride: int
    left: int
    right: int


class ThreadContext(NamedTuple):
    """One thread's index among those that train a network together."""

    thread: int
    size: int
    counters: Int64Array


class Curves(NamedTuple):
    """Piecewise-linear functions that are constant beyond their first and last knots."""

    columns: Int64Array  # each one's argument
    indptr: Int64Array  # each one's range of `knots` and `positions`, which is never empty
    knots: Float64Array
    positions: Float32Array
    missing_positions: Float32Array  # each one's value for NaN


EMPTY_DENSE = np.zeros((0, LINE), np.float32)
EMPTY_CSR = CSRArrays(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


def compute_stride(width: int) -> int:
    """Whole cache lines for `width` elements and the constant 1."""
    lines = width // LINE + 1
    # A column of a matrix whose stride has a large power of two falls into few cache sets.
    return LINE * (lines + (lines % 4 == 0))


def describe_layers(sizes: Sequence[int]) -> NDArray[np.void]:
    layers, start, units_start = [], 0, 0
    for inputs, outputs in pairwise(sizes):
        rows, stride = inputs // 8 * 8 + 8, compute_stride(outputs)
        layers.append((inputs, outputs, rows, stride, start, units_start))
        start += rows * stride
        units_start += stride
    return np.array(layers, LAYER)


def allocate_aligned(*shape: int, allocate: Callable[..., Float32Array] = np.zeros) -> Float32Array:
    """Zeros that start on a cache line; or with `np.empty`, uninitialized memory."""
    size = math.prod(shape)
    raw = allocate(size + LINE, np.float32)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64 // 4
    return raw[offset : offset + size].reshape(shape)


def allocate_csr(rows: int, entries: int) -> CSRArrays:
    return CSRArrays(
        np.zeros(rows + 1, np.int64), np.zeros(entries, np.int32), np.zeros(entries, np.float32)
    )


def allocate_rows(rows: int, stride: int) -> Float32Array:
    """Zeros for one pass over some rows. For a few, aligning takes longer than it saves."""
    return (
        allocate_aligned(rows, stride) if rows > 4 * LINE else np.zeros((rows, stride), np.float32)
    )
