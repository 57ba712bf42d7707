"""The validated arguments of `fit`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array

from ..parallel import parallel_map
from .dataset import Dataset, get_feature_names
from .encoding.fitting import fit_encoder
from .features import Features
from .hierarchy import check_edges, propagate_labels
from .label_map import LabelIndexMap
from .matrices import Matrix, move_columns, replace_values, scatter_columns, select_columns
from .shards import Shard, Shards, add_counts
from .signature import Signature
from .statistics import ColumnStatistics
from .tags import as_tag_lists
from .targets import LabelCounts, Labels, as_distributions, count_labels, is_class_vector
from .task import Task
from .text.documents import Documents
from .weights import check_weights


@dataclass(frozen=True)
class TrainingData:
    """Rows with a weight of zero are ignored everywhere."""

    X: Matrix
    labels: Labels
    weights: Float32Array
    signature: Signature
    weight_unit: float = 1.0  # the divisor of the user's sample weights
    groups: Int64Array | None = None
    validation: TrainingData | None = None
    shards: Shards | None = None  # all the rows, if these are a sample of them
    unseen_labels: Labels | None = None  # a column for each true tag that the model lacks
    documents: Documents | None = None  # the rows' free text
    accepts_new_labels: bool = (
        False  # the rows have free text, and y has tags or classes, not columns
    )

    @classmethod
    def from_inputs(
        cls, X: Any, y: Any, sample_weight: Any, build_task: Callable[[Any], Task]
    ) -> Self:
        """Validate the first data, which sets the signature. Its weights get a mean of 1."""
        dataset = X if isinstance(X, Dataset) and y is None else None
        sample_weight = dataset._combine_weights(sample_weight) if dataset else sample_weight
        schema, encoder, (matrix, documents) = fit_encoder(X, sample_weight)
        check_not_empty(matrix)
        task = build_task(y := dataset.Y if dataset else y)
        if dataset and len(dataset.label_names) == len(task.classes):
            task = task.with_names(list(dataset.label_names))
        signature = Signature.from_schema(schema, get_feature_names(X), task, encoder)
        if dataset:
            edges = check_edges(dataset.hierarchy, len(task.classes))
            signature = replace(signature, hierarchy=edges)
        check_row_counts(matrix, labels := task.encode(y))
        weights = check_weights(sample_weight, matrix.shape[0])
        unit = float(weights[weights > 0].mean())
        data = cls(matrix, labels, (weights / unit).astype(np.float32), signature, unit)
        if not documents:
            return data
        has_tags = signature.file_schema.tag_column or as_tag_lists(y) is not None
        is_open = bool(has_tags or is_class_vector(y, task.exclusive))
        return replace(data, documents=documents, accepts_new_labels=is_open)

    @classmethod
    def from_signature(
        cls,
        signature: Signature,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        weight_unit: float = 1.0,
        owner: str = "the model",
        names: tuple[str, str] = ("X", "Y"),
        allow_new_tags: bool = True,
    ) -> Self:
        """Validate later data against the signature. `owner` and `names` are for error messages."""
        matrix, documents = signature.encode_features(X, names[0], owner)
        if isinstance(X, Dataset) and y is None:
            sample_weight = X._combine_weights(sample_weight)
        labels, unseen = encode_labels(signature, X, y, names[1], allow_new_tags)
        check_row_counts(matrix, labels, names)
        sample_weight = weight_unit if sample_weight is None else sample_weight
        weights = (check_weights(sample_weight, matrix.shape[0]) / weight_unit).astype(np.float32)
        return cls(
            matrix,
            labels,
            weights,
            signature,
            weight_unit,
            unseen_labels=unseen,
            documents=documents,
        )

    @property
    def features(self) -> Features:
        return Features(self.X, self.documents)

    @cached_property
    def rows(self) -> Int64Array:
        """The indices of the rows with a nonzero weight."""
        return np.flatnonzero(self.weights)

    @cached_property
    def counts(self) -> LabelCounts:
        """Of the shards' rows too."""
        if not self.shards:
            return self._in_memory_counts
        return add_counts(self._in_memory_counts, self.shards.count_other_rows(self.weights))

    @cached_property
    def _in_memory_counts(self) -> LabelCounts:
        return LabelCounts(len(self.rows), *count_labels(self.labels, self.weights))

    @cached_property
    def label_moments(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each label's weighted mean and variance, over the rows where it is known."""
        known = np.maximum(self._in_memory_counts.known, 1e-30)
        squares, _ = count_labels(replace_values(self.labels, self.labels.data**2), self.weights)
        means = self._in_memory_counts.positive / known
        return means, np.maximum(squares / known - means**2, 0)

    @cached_property
    def statistics(self) -> ColumnStatistics:
        """Of the shards' rows too, since a rare feature may be constant in the sample."""
        if not self.shards:
            return ColumnStatistics.from_matrix(self.X, self.rows)
        functions = Shard.compute_statistics, ColumnStatistics.merge_with
        return self.shards.reduce_rows(*functions, self.weights)._replace(rows=self.rows)

    def find_present_labels(self, rows: Int64Array) -> NDArray[np.bool_]:
        """Return a mask of the labels that are positive in these rows, or outside the sample."""
        labels = self.labels[rows]
        counts = np.bincount(labels.indices[labels.data > 0], minlength=labels.shape[1])
        return counts + (self.shards.other_counts.positive if self.shards else 0) > 0

    def map_jobs[Item, Result](
        self, job: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Run jobs that train on these rows: sequentially on shards, which bounds memory."""
        return list(map(job, items)) if self.shards else parallel_map(job, items)

    def mask_negative_rows(self, labels: Int64Array) -> NDArray[np.bool_]:
        """Return a mask of `rows` that have none of these labels."""
        return (self.labels[self.rows][:, labels] > 0).sum(axis=1) == 0

    def take_rows(self, rows: Int64Array) -> TrainingData:
        unseen = None if self.unseen_labels is None else self.unseen_labels[rows]
        arrays = self.X[rows], self.labels[rows], self.weights[rows]
        documents = self.documents and self.documents.take_rows(rows)
        return TrainingData(*arrays, self.signature, unseen_labels=unseen, documents=documents)

    def mask_rows(self, rows: Int64Array) -> Self:
        """Give all the other rows a weight of zero, without copying X."""
        weights = np.zeros_like(self.weights)
        weights[rows] = self.weights[rows]
        return replace(self, weights=weights, validation=None)

    def mask_labels(self, labels: Int64Array) -> Self:
        """Make these labels unknown in every row."""
        columns = np.tile(labels, (len(self.weights), 1))
        unknown = scatter_columns(
            np.full(columns.shape, np.nan, "f"), columns, self.labels.shape[1]
        )
        return replace(self, labels=self.labels + unknown)

    def with_signature(self, signature: Signature) -> Self:
        """The new signature may have more labels, which get no positive row."""
        columns = LabelIndexMap.from_signatures(self.signature, signature).old
        labels = move_columns(self.labels, columns, signature.n_labels)
        return replace(self, labels=labels, signature=signature)

    def apply_hierarchy(self, edges: Int64Array) -> Self:
        """Put the edges in the signature, and make each positive label's ancestors positive."""
        return replace(
            self,
            labels=propagate_labels(self.labels, edges),
            signature=replace(self.signature, hierarchy=edges),
            validation=self.validation and self.validation.apply_hierarchy(edges),
        )

    def select_columns(self, columns: Int64Array | None) -> Self:
        if columns is None:
            return self
        validation = self.validation and self.validation.select_columns(columns)
        shards = self.shards and self.shards.select_columns(columns)
        X = select_columns(self.X, columns)
        return replace(self, X=X, validation=validation, shards=shards)


def encode_labels(
    signature: Signature, X: Any, y: Any, name: str = "Y", allow_new_tags: bool = False
) -> tuple[Labels, Labels | None]:
    """Return the signature's labels, and any columns of other tags. X may be a dataset."""
    task, n_labels, unseen = signature.task, signature.n_labels, None
    if isinstance(X, Dataset) and y is None:
        y, unseen = signature.get_targets(X)
    if allow_new_tags and unseen is not None and unseen.nnz and task.exclusive:
        labels = as_distributions(y, allow_empty_rows=True)  # a row of a new class is an error
    else:
        labels = task.encode(y, name, allow_new_tags)
    if labels.shape[1] > n_labels:
        labels, unseen = labels[:, :n_labels], labels[:, n_labels:]
    return labels if task.exclusive else propagate_labels(labels, signature.hierarchy), unseen


def check_not_empty(X: Any) -> None:
    for size, axis in zip(X.shape, ["sample(s)", "feature(s)"], strict=True):
        if not size:
            raise ValueError(f"X has 0 {axis} (shape={X.shape}) while a minimum of 1 is required.")


def check_row_counts(X: Matrix, labels: Labels, names: tuple[str, str] = ("X", "Y")) -> None:
    if X.shape[0] != labels.shape[0] or not X.shape[0]:
        raise ValueError(
            f"{names[0]} and {names[1]} must have the same number of rows, at least one, "
            f"got {X.shape[0]} and {labels.shape[0]}."
        )
