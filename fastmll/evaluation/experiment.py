"""A model and its data, validated and prepared so that every fold has the same labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.utils import _safe_indexing

from fastmll_kernels.layout import Int64Array

from ..data.dataset import Dataset
from ..data.frames import as_frame, needs_encoding
from ..data.hierarchy import propagate_labels
from ..data.matrices import to_csr
from ..data.statistics import check_values
from ..data.tags import as_tag_lists
from ..data.targets import Labels, binarize_labels, count_labels, is_class_vector
from ..data.task import Task
from ..data.text.label_phrases import get_label_phrases
from ..data.training_data import check_row_counts
from ..data.validation import check_matrix
from ..estimators.base import BaseClassifier
from ..estimators.configuration import resolve_hierarchy, resolve_thresholds
from ..estimators.label_descriptions import resolve_descriptions
from ..metrics.responses import get_final_estimator, is_search


class IndexableDataset(Dataset):
    """Features with their column types, whose rows scikit-learn can select."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def __getitem__(self, key: Any) -> Self:
        return replace(self, X=_safe_indexing(self.X, key[0] if isinstance(key, tuple) else key))


@dataclass(frozen=True)
class Experiment:
    model: Any  # unfitted, and seeded
    X: Any
    Y: Any  # as the model takes it
    groups: NDArray[Any] | None
    weights: NDArray[Any] | None
    labels: Labels  # Y as it is evaluated, with any ancestors
    task: Task
    classes: NDArray[Any] | None  # if the model predicts a vector of them
    column_types: IndexableDataset | None  # with no rows, if X is from a dataset

    @cached_property
    def label_counts(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return count_labels(self.labels)

    @classmethod
    def from_inputs(cls, model: Any, X: Any, Y: Any, groups: Any, seed: int) -> Self:
        """`seed` replaces each `random_state` of the model that is None."""
        final = get_final_estimator(model := clone(model))
        is_fastmll = isinstance(final, BaseClassifier)
        if is_search(model) and not model.refit:
            raise ValueError("A search with refit=False cannot predict. Pass refit=True.")
        weights = X.sample_weight if isinstance(X, Dataset) and Y is None else None
        named_task = None  # if the folds' targets lose their names
        column_types = _get_column_types(X)
        if isinstance(X, Dataset):
            task = Task.from_label_count(len(X.label_names), X.label_names)
            _resolve_label_names(final, task, X.hierarchy)
            named_task = task if Y is None else None
            X, Y, groups = X.X, X.Y if Y is None else Y, X.groups if groups is None else groups
        if Y is None:
            raise ValueError("y is required for cross-validation, got None.")
        X, Y = _make_indexable(X, "X"), _make_indexable(Y, "Y")
        task, labels, classes = _encode_targets(Y, final)
        check_row_counts(X, labels)
        if is_fastmll and getattr(final, "hierarchy", None) is not None:
            labels = propagate_labels(labels, resolve_hierarchy(final.hierarchy, task))
        if not task.exclusive and as_tag_lists(Y) is not None:
            _resolve_label_names(final, task)  # as one matrix, every fold has every label
            Y = labels if is_fastmll else labels.toarray().astype(int)
            named_task = task
        if is_fastmll:  # without text, the descriptions would change nothing
            arguments = final.label_descriptions, named_task or task, bool(named_task)
            descriptions = _get_fold_descriptions(*arguments) if needs_encoding(X) else None
            final.set_params(label_descriptions=descriptions or None)
        if is_regressor(final):  # whose outputs are thresholded at 0.5, so it must learn 0 and 1
            Y, classes = labels.toarray().astype(np.float64), None
        if isinstance(model, BaseClassifier) and not needs_encoding(X):
            # Here an error names the user's row, and not a fold's.
            check_values(check_matrix(X, "X"), 1e300 if model.scale else 3e38)
        unseeded = [name for name, value in get_random_states(model).items() if value is None]
        model.set_params(**dict.fromkeys(unseeded, seed % 2**31))
        groups = None if groups is None else np.asarray(groups)
        if named_task and len(named_task.classes) == len(task.classes) and not task.label_names:
            task = task.with_names(named_task.names)
        return cls(model, X, Y, groups, weights, labels, task, classes, column_types)

    @property
    def is_fastmll(self) -> bool:
        return isinstance(get_final_estimator(self.model), BaseClassifier)

    def take_features(self, rows: Int64Array) -> Any:
        """Return rows of X, with any column types unless another library receives them."""
        X = select_rows(self.X, rows)
        if self.column_types and _forwards_to_fastmll(self.model):
            return replace(self.column_types, X=X)
        return X

    def select_weighted_rows(self, rows: Int64Array) -> Int64Array:
        """Omit the rows of weight 0."""
        return rows if self.weights is None else rows[self.weights[rows] > 0]


def select_rows(values: Any, rows: Int64Array) -> Any:
    """`take` copies an array's rows several times as fast as indexing does."""
    is_array = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(rows, axis=0) if is_array else _safe_indexing(values, rows)


def get_random_states(model: Any) -> dict[str, Any]:
    return {k: v for k, v in model.get_params().items() if k.endswith("random_state")}


def _forwards_to_fastmll(model: Any) -> bool:
    """Whether X reaches a fastmll estimator with no transformer before it."""
    if hasattr(model, "steps"):
        return _forwards_to_fastmll(model[0])
    if is_search(model):
        return _forwards_to_fastmll(model.estimator)
    return isinstance(model, BaseClassifier)


def _encode_targets(Y: Any, final: Any) -> tuple[Task, Labels, NDArray[Any] | None]:
    """Return the task, the labels, and the classes if Y is a vector of them."""
    is_distribution = isinstance(final, BaseClassifier) and final._get_link().exclusive
    if is_regressor(final) and len(Y.shape) == 2:
        matrix = to_csr(check_matrix(Y, "Y"))
        is_distribution = bool((matrix.data % 1).any()) and np.allclose(
            matrix.sum(axis=1), 1, atol=0.01
        )
    task = Task.from_targets(Y, is_distribution, True)
    if not task.exclusive:
        return task, binarize_labels(task.encode(Y)), None
    return task, task.encode(Y), task.classes if is_class_vector(Y, is_distribution) else None


def _resolve_label_names(final: Any, task: Task, default_edges: Any = ()) -> None:
    """Convert label names in the parameters to indices, since the folds' targets have none."""
    if isinstance(final, BaseClassifier):
        if hasattr(final, "hierarchy"):
            edges = resolve_hierarchy(final.hierarchy, task, default_edges)
            final.set_params(hierarchy=edges.tolist() or None)
            final.threshold = resolve_thresholds(final.threshold, task)
        if hasattr(final.class_weight, "items"):
            index = task.get_label_index()
            final.class_weight = {index.get(k, k): w for k, w in final.class_weight.items()}


def _get_fold_descriptions(source: Any, task: Task, are_names_dropped: bool) -> Any:
    """Describe only the task's labels, so that no fold gains any; by index if names are dropped."""
    if source is not None:
        task = task.with_descriptions(resolve_descriptions(source, task, adds_labels=True))
    return dict(enumerate(get_label_phrases(task))) if are_names_dropped else task.descriptions


def _make_indexable(values: Any, name: str) -> Any:
    if sparse.issparse(values):
        return check_matrix(values, name)
    if hasattr(values, "iloc") or as_frame(values) is not None:
        return values
    if isinstance(values, str):
        raise ValueError(f"{name} must be a list of strings, got a single string.")
    lists = as_tag_lists(values)
    return (
        np.fromiter(lists or values, object)
        if lists or needs_encoding(values)
        else np.asanyarray(values)
    )


def _get_column_types(X: Any) -> IndexableDataset | None:
    """Return an empty dataset with the column types of X, so that each fold's model has them."""
    if not (isinstance(X, Dataset) and X.schema and X.schema.needs_encoding):
        return None
    schema = replace(X.schema, hierarchy=[], tag_column=None, ontology=None)
    return IndexableDataset(None, None, X.feature_names, [], schema=schema)
