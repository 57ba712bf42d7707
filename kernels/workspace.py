"""The scratch buffers that Python allocates for the network kernels, and their sizes."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .layout import (
    EMPTY_CSR,
    EMPTY_DENSE,
    BoolArray,
    CSRArrays,
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Int64Matrix,
    Layers,
    allocate_aligned,
    allocate_csr,
)
from .target import LANES

MAX_PANEL = (4 if LANES == 16 else 3) * LANES  # the columns of a dense product's widest tile
SPARSE_PANEL = 8 * LANES  # as many sums as hide the latency of a multiply-add
DEPTH_BLOCK = 144  # rows of a dense product's panel, which stays in the L1 cache
SPARSE_DEPTH_BLOCK = (24 << 10) // 4 // SPARSE_PANEL  # likewise for a sparse product
BUFFER_ELEMENTS = 3 * DEPTH_BLOCK // 2 * MAX_PANEL  # for a panel of weights or a gradient tile
PREFETCH_ROWS = 6  # of weights, between a prefetch and its use
PREFETCH_COLUMNS = 2 * MAX_PANEL
GROUP = 8  # elements whose nonzeros are indexed at once
INDEXING_COST = 16  # indexing an element takes as long as multiplying it by this many columns
MIN_SPARSE_COLUMNS = 4 * INDEXING_COST
IDLE_BASE = 256
DELTA_BLOCK, DELTA_TILE = 384, 32  # labels in a panel of transposed weights, and in a gradient tile

ARRIVALS, ABANDONED = 0, 1  # indices of `ThreadContext.counters`
COUNTER_SPACING = 32  # thread t counts its blocks at (t + 1) times this, on its own cache lines


class NonzeroIndexBuffer(NamedTuple):
    """Capacity for a matrix's nonzero elements, and for a packed panel. Empty to skip nothing."""

    nonzeros: CSRArrays
    panel: Float32Matrix
    arange: Int32Array  # 0, 1, 2, ... for the panel's rows and columns


EMPTY_INDEX_BUFFER = NonzeroIndexBuffer(EMPTY_CSR, EMPTY_DENSE, EMPTY_CSR.indices)


def allocate_index_buffer(n_rows: int, n_columns: int) -> NonzeroIndexBuffer:
    """For a matrix of this shape, or for its transpose."""
    nonzeros = allocate_csr(max(n_rows, n_columns), n_rows * n_columns + GROUP)
    panel = allocate_aligned(max(n_rows, SPARSE_DEPTH_BLOCK), SPARSE_PANEL)
    return NonzeroIndexBuffer(nonzeros, panel, np.arange(max(panel.shape), dtype=np.int32))


class SparseDeltas(NamedTuple):
    """Capacity for the nonzero output deltas of one block of labels, and for their weights."""

    threshold: float  # 0 keeps the deltas exact and dense
    by_row: CSRArrays
    panel: Float32Array


def allocate_sparse_deltas(threshold: float, n_rows: int) -> SparseDeltas:
    n_rows, n_labels = (n_rows, DELTA_BLOCK) if threshold else (0, 0)
    by_row = allocate_csr(n_rows, n_rows * n_labels + GROUP)
    return SparseDeltas(threshold, by_row, allocate_aligned(n_labels * SPARSE_PANEL))


class LazyMomentumState(NamedTuple):
    """A step with no gradient is a linear map of (momentum, weight). Empty without momentum."""

    powers: Annotated[NDArray[np.float64], 4]  # [p, d] is that map to the power d * IDLE_BASE**p
    current_steps: Int64Array  # the step that each feature's weights are up to date with


class FeatureGroups(NamedTuple):
    """A batch by feature: row g of `entries` lists the samples that have features[g]."""

    entries: CSRArrays
    features: Int32Array
    slots: Int32Array  # for each feature, its group + 1; all zero between batches
    entry_slots: Int32Array  # the same for each entry of the batch


class ThinnedNetwork(NamedTuple):
    """The network that dropout retains for one step, as one thread sees it."""

    layers: Layers
    has_batch_mask: BoolArray  # whether each layer's units have one mask for the batch
    retained: Int32Matrix  # a list of each layer's units, and a last one of the shard's columns
    unit_ranges: Int64Matrix  # the thread's range of each layer's units
    retained_ranges: Int64Matrix  # and of those that are retained


class MiniBatchScratch(NamedTuple):
    # Shared by the threads. These two hold a batch's rows for each layer.
    units: Float32Matrix
    deltas: Float32Matrix
    # One for each thread.
    batch: Float32Matrix
    sparse_batch: CSRArrays
    targets: Float32Matrix
    buffer: Float32Array
    index_buffer: NonzeroIndexBuffer
    groups: FeatureGroups
    lazy_momentum: LazyMomentumState
    sparse_deltas: SparseDeltas
    gate_penalties: Float32Array  # for the shard of an embedding layer


class PerSampleScratch(NamedTuple):
    # Thread 0's. They hold two blocks' rows for each layer.
    units: Float32Matrix
    deltas: Float32Matrix
    # Shared, and copied a block at a time, so that the cache misses overlap.
    products: Float32Matrix  # the first layer's
    updates: Float32Matrix  # its scaled deltas
    gram: Float32Matrix
    # One for each thread.
    batch: Float32Matrix
    sparse_batch: CSRArrays
    targets: Float32Matrix
    transposed_batch: Float32Matrix
