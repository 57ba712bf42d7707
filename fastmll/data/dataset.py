"""The dataset and schema types that the readers return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .frames import get_column_names
from .hierarchy import Ontology
from .matrices import move_columns, to_csr
from .weights import check_weights


@dataclass(frozen=True)
class Schema:
    """The column types and parsing options of the training data, which apply to later files."""

    n_features: int  # the number of feature columns, before encoding
    features: list[str] | None = None  # column names; None if the file has none
    categories: dict[str, list[str]] = field(default_factory=dict)  # by categorical column
    label_names: list[str] | None = None
    tag_column: str | None = (
        None  # a name, or a selection of several; if None, each label is a column
    )
    separator: str | None = None  # between tags
    hierarchy: list[list[int]] = field(default_factory=list)
    id_column: str | None = None
    group_column: str | None = None
    index_base: int | None = None  # of svmlight features
    decimal: str | None = None  # the decimal separator; None if every number parses with a point
    text: list[str] = field(default_factory=list)  # the free-text columns
    header: bool = True  # whether the file has a header row
    ontology: Ontology | None = None  # used to map tags to labels
    dates: dict[str, str] = field(default_factory=dict)  # each date column's time zone
    durations: list[str] = field(default_factory=list)  # the columns of durations or times of day
    allows_extra_columns: bool = False  # in a data frame, as the training file had others too
    missing_labels: str | None = None  # what an empty label cell or -1 means, if that was resolved
    long_format: bool | None = None  # whether repeated samples were merged, if each row had one tag
    delimiter: str | None = None  # between cells, if it was specified

    @property
    def needs_encoding(self) -> bool:
        """Whether any feature column is not numeric."""
        return bool(self.categories or self.dates or self.durations or self.text)


@dataclass(frozen=True, repr=False)
class Dataset:
    """A file's contents. `fit`, the prediction methods and `cross_validate` accept it as X.

    Parameters
    ----------
    X : ndarray or CSR array of shape (n_rows, n_features), or data frame
        Categories are one-hot encoded, a date gives five columns, and NaN is a missing value.
        A file with free text gives a pandas frame of the original columns instead.
    Y : ndarray or CSR array of shape (n_rows, n_labels), or None
        NaN is an unknown label. None if the file has no labels.
    feature_names, label_names : sequence of str
        The column names of X and Y.
    ids, groups : ndarray of shape (n_rows,), optional
        The ID and the group of each row.
    hierarchy : list of pairs, optional
        (parent, child) column indices of Y.
    schema : Schema, optional
        The file's layout and parsing options, which are reused for later files.
    unseen_tags : list of str, optional
        Tags that do not occur in the training file.
    unseen_Y : CSR array of shape (n_rows, n_unseen_tags), optional
        The indicator matrix of `unseen_tags`, which `evaluate` counts as false negatives.
    sample_weight : ndarray of shape (n_rows,), optional
        An ARFF file's row weights; or 0 for a row of a sparse Y whose labels are unknown.
    unmatched : dict of lists, optional
        After a join, any IDs that are "without_labels", "without_features" or "repeated".
    unused_columns : list of str, optional
        The file's columns that have no role, and that `ignore` does not name.
    """

    X: Any
    Y: Any
    feature_names: Sequence[str]
    label_names: list[str]
    ids: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    hierarchy: list[list[int]] = field(default_factory=list)
    schema: Schema | None = None
    unseen_tags: list[str] = field(default_factory=list)
    unseen_Y: Any = None
    sample_weight: NDArray[Any] | None = None
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)

    def _combine_weights(self, sample_weight: Any) -> Any:
        """Multiply `sample_weight` by the dataset's weights. Either may be None."""
        if self.sample_weight is None or sample_weight is None:
            return self.sample_weight if sample_weight is None else sample_weight
        return self.sample_weight * check_weights(sample_weight, len(self.sample_weight))

    def _align_targets(self, names: Sequence[str]) -> sparse.csr_array:
        """Return Y and the unseen tags as columns of `names`, which must include them all."""
        index_by_name = {name: index for index, name in enumerate(names)}
        columns = np.array([index_by_name[tag] for tag in [*self.label_names, *self.unseen_tags]])
        parts = [to_csr(Y) for Y in (self.Y, self.unseen_Y) if Y is not None]
        return move_columns(sparse.hstack(parts, "csr"), columns, len(names))

    def __repr__(self) -> str:
        label_count = "no" if self.Y is None else self.Y.shape[1]
        return f"Dataset({self.X.shape[0]} rows, {self.X.shape[1]} features, {label_count} labels)"


class NumberedNames(Sequence[str]):
    """Column numbers as names. They are generated on demand, since there may be millions."""

    def __init__(self, count: int, first: int = 0) -> None:
        self._numbers = range(first, first + count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        numbers = self._numbers[index]
        return list(map(str, numbers)) if isinstance(numbers, range) else str(numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def get_feature_names(X: Any) -> list[str] | None:
    """Return the column names of a dataset's X or of a data frame."""
    if not isinstance(X, Dataset):
        return get_column_names(X)
    return None if isinstance(X.feature_names, NumberedNames) else list(X.feature_names)
