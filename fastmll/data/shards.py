"""Training rows that an engine holds, while `TrainingData` has only a sample of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array

from ..engines import Engine, Function, Handle, add_elementwise
from .matrices import Matrix, concatenate_rows, select_columns
from .statistics import ColumnStatistics
from .targets import LabelCounts, Labels, count_labels
from .text.documents import Documents


class Shard(NamedTuple):
    """Encoded rows."""

    X: Matrix
    labels: Labels
    weights: Float32Array
    units: Int64Array  # a random number for each row, which the rows of a group share
    # For each row, the row of the sample that it is held out with: itself, one of its group, or -1.
    keys: Int64Array

    @classmethod
    def concatenate_rows(cls, *parts: Shard) -> Self:
        return cls(*map(concatenate_rows, zip(*parts, strict=True)))

    def take_rows(self, rows: Any) -> Shard:
        return Shard(*(array[rows] for array in self))

    def compute_statistics(self) -> ColumnStatistics:
        return ColumnStatistics.from_matrix(self.X, np.flatnonzero(self.weights))

    def count_labels(self) -> LabelCounts:
        return LabelCounts(
            int(np.count_nonzero(self.weights)), *count_labels(self.labels, self.weights)
        )


class FreeTextRows(NamedTuple):
    """What the stacker's evidence is summed from."""

    documents: Documents
    labels: Labels
    weights: Float32Array
    term_counts: Int64Array
    keys: Int64Array | None = None  # as in `Shard`


class ShardView(NamedTuple):
    """Applies the sample's row mask and column selection to a shard."""

    is_training: NDArray[np.bool_]  # by key
    columns: Int64Array | None

    def select_data(self, shard: Shard) -> Shard:
        X = shard.X if self.columns is None else select_columns(shard.X, self.columns)
        return shard._replace(X=X, weights=shard.weights * self.is_training[shard.keys])


def mask_keys(n_sample_rows: int, rows: Any, includes_others: bool = True) -> NDArray[np.bool_]:
    """Return a mask by key: of these rows of the sample, and last of the rows that have no key."""
    mask = np.zeros(n_sample_rows, bool)
    mask[rows] = True
    return np.append(mask, includes_others)


def add_counts(first: LabelCounts, second: LabelCounts) -> LabelCounts:
    return LabelCounts(*add_elementwise(first, second))


@dataclass(frozen=True)
class Shards:
    """Shard i is on the worker i. Each is a random part of the rows, so any order can train."""

    engine: Engine
    other_handles: Sequence[Handle]  # of the rows outside the sample; a multiple of the workers
    sample_handles: Sequence[Handle]  # shard i has the sample's rows i, i + n_workers and so on
    free_text_handles: Sequence[Handle]  # of the `FreeTextRows` outside the sample
    other_counts: LabelCounts
    sample_units: Int64Array
    has_groups: bool
    fingerprints: NDArray[np.uint32]  # the smallest, of all the rows
    digest: int  # of all the rows, and of the order and the groups of the sample
    columns: Int64Array | None = None

    @property
    def handles(self) -> list[Handle]:
        return [*self.other_handles, *self.sample_handles]

    def select_columns(self, columns: Int64Array) -> Self:
        return replace(self, columns=columns if self.columns is None else self.columns[columns])

    def make_view(self, sample_weights: Float32Array) -> ShardView:
        return ShardView(mask_keys(len(sample_weights), sample_weights > 0), self.columns)

    def count_other_rows(self, sample_weights: Float32Array) -> LabelCounts:
        """Without the groups of the sample's rows that have a weight of 0."""
        if not (self.has_groups and self.other_handles) or sample_weights.all():
            return self.other_counts
        view = self.make_view(sample_weights)._replace(columns=None)
        calls = zip(self.other_handles)
        return self.engine.reduce_results(_apply_view, add_counts, calls, view, Shard.count_labels)

    def reduce_rows(self, function: Function, merge: Function, sample_weights: Float32Array) -> Any:
        """Merge the function's results for all the shards, masked as the sample is."""
        view = self.make_view(sample_weights)
        return self.engine.reduce_results(_apply_view, merge, zip(self.handles), view, function)


def _apply_view(shard: Shard, view: ShardView, function: Function) -> Any:
    return function(view.select_data(shard))
