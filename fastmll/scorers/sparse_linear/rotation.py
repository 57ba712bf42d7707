"""Adagrad on partitions of the labels, which visit the workers' shards in rotation.

Labels are independent, so each one trains on every row in turn, and no weights are averaged.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.sampling import shuffle
from fastmll_kernels.entry_points import train_sparse_linear
from fastmll_kernels.layout import CSRArrays, Float32Array, Int32Array, Int64Array
from fastmll_kernels.text_layout import Hinge, HingeScratch

from ...data.matrices import get_csr_arrays
from ...engines import Handle
from ...parallel import check_cancelled, parallel_map
from .rows import Rows, RowSource

LEARNING_RATE = 0.35
NEGATIVE_MARGIN = 0.15
ENTRIES_PER_CALL = 1 << 20  # a fraction of a second in the kernel, so that Ctrl-C works
MIN_PARTITION_ENTRIES = 1 << 16
MIN_PARTITION_LABELS = 64
SHARDS_PER_VISIT = 4  # of a block to a worker, which holds their normalized rows meanwhile

type Seeds = Sequence[int | None]  # one for each epoch; None for the rows' own order


class LabelPartition(NamedTuple):
    """Some labels, with their coefficients."""

    columns: Int32Array  # each of the model's labels' index among them, or -1
    coef: CSRArrays
    sum_squared_gradients: Float32Array
    positive_class_weight: Float32Array
    losses: NDArray[np.float64]  # by epoch and label, since they were last collected


class Rotation:
    """Trains some labels of `coef` and `squared_gradients`, which `store_weights` updates."""

    def __init__(
        self,
        source: RowSource,
        coef: CSRArrays,
        squared_gradients: Float32Array,
        class_weight: Float32Array,
        labels: Int64Array,
        n_entries: int,
    ) -> None:
        self._source, self._coef, self._squared_gradients = source, coef, squared_gradients
        self._n_labels, engine = len(class_weight), source.engine
        limit = min(n_entries // MIN_PARTITION_ENTRIES, len(labels) // MIN_PARTITION_LABELS)
        count = min(max(engine.n_workers, min(engine.count_threads(), limit)), max(len(labels), 1))
        self._select = partial(_select_labels, coef, squared_gradients, class_weight)
        self._label_groups = [labels[offset::count] for offset in range(count)]
        self._blocks: list[Handle] = []  # one for each worker, with a partition for each thread
        self._entries: list[Sequence[Any]] = []  # by block and partition, its indices in `coef`

    def _add_block(self) -> None:
        """It waits, so that a client holds one block at a time."""
        engine, index = self._source.engine, len(self._blocks)
        start, stop = (len(self._label_groups) * i // engine.n_workers for i in (index, index + 1))
        selections = parallel_map(self._select, self._label_groups[start:stop])
        self._blocks.append(engine.share_value([partition for partition, _ in selections]))
        self._entries.append([entries for _, entries in selections])
        engine.wait_for_results(self._blocks)

    def run_epochs(self, seeds: Seeds, start_fraction: float = 0) -> Iterator[float]:
        """Yield the fraction of the shards that is submitted, after each full rotation."""
        engine, loaders = self._source
        n_workers = engine.n_workers
        group_size = n_workers * SHARDS_PER_VISIT if n_workers > 1 else 1
        shard_groups = list(batched(enumerate(loaders), group_size, strict=False))
        for group_index in range(round(start_fraction * len(shard_groups)), len(shard_groups)):
            while len(self._blocks) < n_workers:
                self._add_block()
            shards = [(index, load_rows()) for index, load_rows in shard_groups[group_index]]
            engine.wait_for_results(self._blocks)  # meanwhile, an idle worker loads its shards
            for visit in range(n_workers):
                for position in range(n_workers):
                    # A block starts on the worker where it ended.
                    worker = (position + visit - group_index) % n_workers
                    self._visit_shards(position, shards[worker::n_workers], seeds)
            del shards
            yield (group_index + 1) / len(shard_groups)

    def _visit_shards(
        self, position: int, shards: Sequence[tuple[int, Handle]], seeds: Seeds
    ) -> None:
        engine = self._source.engine
        for index, rows in shards:
            arguments = self._blocks[position], rows, index, seeds, engine.may_repeat_tasks
            self._blocks[position] = engine.submit_task(_train_block, *arguments, worker=index)

    def collect_losses(self) -> NDArray[np.float64]:
        """Return each epoch's sum of the losses since the last call."""
        engine = self._source.engine
        results = [engine.submit_task(_get_losses, block) for block in self._blocks]
        self._blocks = [engine.submit_task(_reset_losses, block) for block in self._blocks]
        losses = list(chain(*engine.gather_results(results)))
        label_losses = np.zeros((max(map(len, losses)), self._n_labels))
        for partition_losses, labels in zip(losses, self._label_groups, strict=True):
            label_losses[:, labels] = partition_losses
        _check_finite(label_losses)
        return label_losses.sum(axis=1)

    def store_weights(self) -> None:
        """It drops the blocks, so after the loss of a worker a cluster repeats only later tasks."""
        while self._blocks:
            self._store_block(self._blocks.pop(), self._entries.pop())

    def _store_block(self, block: Handle, entries: Sequence[Any]) -> None:
        engine = self._source.engine
        (weights,) = engine.gather_results([engine.submit_task(_get_weights, block)])
        for (values, squared_gradients), indices in zip(weights, entries, strict=True):
            _check_finite(values)
            self._coef.values[indices], self._squared_gradients[indices] = values, squared_gradients


def _check_finite(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise ValueError("Training diverged: sample_weight or class_weight is too large.")


def _get_weights(block: Sequence[LabelPartition]) -> list[tuple[Float32Array, Float32Array]]:
    return [(partition.coef.values, partition.sum_squared_gradients) for partition in block]


def _get_losses(block: Sequence[LabelPartition]) -> list[NDArray[np.float64]]:
    return [partition.losses for partition in block]


def _reset_losses(block: Sequence[LabelPartition]) -> list[LabelPartition]:
    return [p._replace(losses=np.zeros((1, p.losses.shape[1]))) for p in block]


def _select_columns(matrix: CSRArrays, columns: Int32Array) -> tuple[CSRArrays, Any]:
    """Also return the indices of the selected entries."""
    if columns.min() >= 0:
        return matrix, slice(None)
    entries = np.flatnonzero((columns >= 0)[matrix.indices])  # `take` would copy them as int64
    indptr = np.searchsorted(entries, matrix.indptr)
    entries = entries.astype(np.min_scalar_type(len(matrix.indices)))
    return CSRArrays(indptr, columns[matrix.indices[entries]], matrix.values[entries]), entries


def _select_labels(
    coef: CSRArrays, squared_gradients: Float32Array, class_weight: Float32Array, labels: Int64Array
) -> tuple[LabelPartition, Any]:
    """Return the partition of these labels, and its coefficients' indices in `coef`."""
    columns = np.full(len(class_weight), -1, np.int32)
    columns[labels] = np.arange(len(labels))
    coef, entries = _select_columns(coef, columns)
    losses = np.zeros((1, len(labels)))
    return LabelPartition(
        columns, coef, squared_gradients[entries], class_weight[labels], losses
    ), entries


def _train_block(
    block: Sequence[LabelPartition], rows: Rows, shard_index: int, seeds: Seeds, needs_copy: bool
) -> list[LabelPartition]:
    seeds = [None if seed is None else seed ^ shard_index for seed in seeds]
    return parallel_map(partial(_train_partition, rows, seeds, needs_copy), block)


def _train_partition(
    rows: Rows, seeds: Seeds, needs_copy: bool, partition: LabelPartition
) -> LabelPartition:
    inputs, labels, weights = rows
    targets, _ = _select_columns(get_csr_arrays(labels), partition.columns)
    coef, squared_gradients = partition.coef, partition.sum_squared_gradients
    if needs_copy:
        coef, squared_gradients = coef._replace(values=coef.values.copy()), squared_gradients.copy()
    n_labels = len(partition.positive_class_weight)
    max_row_entries = np.diff(inputs.indptr).max(initial=0)
    capacity = min(np.diff(coef.indptr).max() * max_row_entries, len(squared_gradients)) + 1
    scratch = HingeScratch(
        np.zeros(n_labels, "f"), np.full(n_labels, np.inf, "f"), np.empty(capacity, np.int64)
    )
    hinge = Hinge(LEARNING_RATE, NEGATIVE_MARGIN, partition.positive_class_weight)
    losses = np.zeros((len(seeds), n_labels)) + partition.losses
    for seed, epoch_losses in zip(seeds, losses, strict=True):
        order = np.arange(len(weights))
        if seed is not None:
            shuffle(order, seed)
        for chunk in np.array_split(order, 1 + inputs.indptr[-1] // ENTRIES_PER_CALL):
            check_cancelled()
            train_sparse_linear(
                inputs,
                targets,
                weights,
                chunk,
                coef,
                squared_gradients,
                hinge,
                scratch,
                epoch_losses,
            )
    return partition._replace(coef=coef, sum_squared_gradients=squared_gradients, losses=losses)
