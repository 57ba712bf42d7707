"""The sparse linear model's training rows, whether in memory or in shards."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastmll_kernels.layout import CSRArrays, Float32Array, Int64Array

from ...data.matrices import take_rows
from ...data.shards import Shard, ShardView
from ...data.targets import Labels
from ...data.training_data import TrainingData
from ...engines import Engine, Handle
from .scorer import normalize_inputs


class Rows(NamedTuple):
    inputs: CSRArrays
    labels: Labels
    weights: Float32Array

    @classmethod
    def from_data(cls, data: TrainingData | Shard, feature_weights: Float32Array) -> Self:
        """Of the rows with a nonzero weight."""
        rows = slice(0, len(data.weights)) if data.weights.all() else np.flatnonzero(data.weights)
        inputs = normalize_inputs(data.X, rows, feature_weights)
        return cls(inputs, take_rows(data.labels, rows), data.weights[rows])

    def count_inputs(self, n_inputs: int) -> Int64Array:
        """Return the rows in which each input is nonzero."""
        return np.bincount(self.inputs.indices[: self.inputs.indptr[-1]], minlength=n_inputs)

    def append_negatives(self, inputs: CSRArrays) -> Rows:
        nnz, n_rows = self.inputs.indptr[-1], len(inputs.indptr) - 1
        labels = self.labels.copy()
        labels.resize(labels.shape[0] + n_rows, labels.shape[1])
        return Rows(
            CSRArrays(
                np.append(self.inputs.indptr, nnz + inputs.indptr[1:]),
                np.append(self.inputs.indices[:nnz], inputs.indices),
                np.append(self.inputs.values[:nnz], inputs.values),
            ),
            labels,
            np.append(self.weights, np.full(n_rows, self.weights.mean())),
        )


def prepare_shard(shard: Shard, view: ShardView, feature_weights: Float32Array) -> Rows:
    return Rows.from_data(view.select_data(shard), feature_weights)


class RowSource(NamedTuple):
    """Each loader returns a handle of `Rows`, which loader i puts on the worker i."""

    engine: Engine
    loaders: Sequence[Callable[[], Handle]]

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        return cls(Engine(), [lambda: rows])

    @classmethod
    def from_shards(cls, data: TrainingData, feature_weights: Float32Array) -> Self:
        assert data.shards
        engine = data.shards.engine
        shared = [
            engine.share_value(data.shards.make_view(data.weights)),
            engine.share_value(feature_weights),
        ]
        loaders = [
            partial(engine.submit_task, prepare_shard, shard, *shared, worker=index)
            for index, shard in enumerate(data.shards.handles)
        ]
        return cls(engine, loaders)
