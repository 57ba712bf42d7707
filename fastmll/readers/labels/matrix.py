"""Decoded labels, and the operations on their rows and columns."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from ...data.dataset import NumberedNames, Schema
from ...data.encoding import NameIndex
from ...data.hierarchy import propagate_labels
from ...data.matrices import (
    Matrix,
    get_entry_rows,
    make_slices,
    replace_values,
    select_columns_in_place,
    to_csr,
    to_dense,
)
from ..base import DataError, warn, warn_ignored

MAX_DENSE_LABEL_ELEMENTS = 1 << 25  # a larger Y is sparse


@dataclass(frozen=True)
class ParsedLabels:
    path: Path
    Y: sparse.csr_array  # an unknown row is empty, and any other unknown label is NaN
    names: list[str]
    is_unknown: np.ndarray  # the rows of which no label is known
    is_listed: bool = True  # the rows list their labels by name, so a file may have any of them
    schema_fields: dict[str, Any] = field(default_factory=dict)  # with which later files are read

    @classmethod
    def from_matrix(
        cls,
        path: Path,
        Y: Matrix,
        names: list[str] | None = None,
        is_listed: bool = False,
        **schema_fields: Any,
    ) -> Self:
        """Without `names`, the labels are numbered and matched by position."""
        Y = to_csr(Y)
        is_unknown = np.zeros(Y.shape[0], bool)
        if (is_nan := np.isnan(Y.data)).any():
            rows = get_entry_rows(Y)
            is_unknown = np.bincount(rows[is_nan], minlength=Y.shape[0]) == Y.shape[1]
            Y = replace_values(Y, np.where(is_unknown[rows], 0, Y.data))
        return cls(
            path,
            Y,
            names or list(NumberedNames(Y.shape[1])),
            is_unknown,
            is_listed,
            schema_fields,
        )

    def merge_rows(self, targets: np.ndarray, row_count: int) -> Self:
        """Add each row's labels to the row in `targets`. A row that receives none is unknown."""
        merge = _build_map(targets, row_count, self.Y.dtype).T.tocsr()
        is_unknown = np.bincount(targets, ~self.is_unknown, row_count) == 0
        return replace(self, Y=(merge @ self.Y).sorted_indices(), is_unknown=is_unknown)

    def take_rows(self, rows: np.ndarray) -> Self:
        return replace(self, Y=self.Y[rows], is_unknown=self.is_unknown[rows])

    def map_columns(self, targets: list[int], names: list[str]) -> Self:
        """Move each column to its index in `targets`, or drop it if that is negative."""
        Y = self.Y @ _build_map(np.array(targets, np.int64), len(names), np.float32)
        np.minimum(Y.data, 1, out=Y.data)
        Y.sort_indices()
        return replace(self, Y=Y, names=names)

    def drop_rare_labels(self, min_count: int) -> Self:
        """Keep the labels that are positive in `min_count` rows. This invalidates `self`."""
        Y, counts = self.Y, np.zeros(len(self.names), np.int64)
        for part in make_slices(Y.nnz, 1, 1 << 22):
            counts += np.bincount(Y.indices[part][Y.data[part] > 0], minlength=len(counts))
        if not (columns := np.flatnonzero(counts >= min_count).tolist()):
            raise DataError(self.path, f"no label has min_count={min_count} positive rows.")
        names = [self.names[column] for column in columns]
        return replace(self, Y=select_columns_in_place(Y, columns), names=names)

    def align_to_schema(self, like: Schema) -> tuple[Self, dict[str, Any]]:
        """Return the training labels in their order, and the `Dataset` fields for any others."""
        names = like.label_names or self.names
        has_new_columns = (
            len(self.names) > len(names) and min(map(NameIndex(self.names).find, names)) >= 0
        )
        if not (self.is_listed or has_new_columns):
            if len(names) != len(self.names):
                raise DataError(
                    self.path,
                    f"expected {len(names)} labels as in the training data, got {len(self.names)}",
                )
            return replace(self, names=names), {}
        targets = np.array(list(map(NameIndex(names).find, self.names)), np.int64)
        unseen = np.unique(self.Y.indices[(targets[self.Y.indices] < 0) & (self.Y.data > 0)])
        unseen_tags = [self.names[column] for column in unseen]
        warn_ignored(self.path, unseen_tags, "tags that are not among the labels")
        labels = self.map_columns(targets.tolist(), names)
        return replace(labels, Y=propagate_labels(labels.Y, like.hierarchy)), {
            "unseen_tags": unseen_tags,
            "unseen_Y": self.Y[:, unseen],
        }

    def build_targets(self) -> tuple[Matrix, np.ndarray | None]:
        """Return Y, and weights of 0 for the unknown rows if Y is sparse.

        Binary labels are int32: scikit-learn numbers them in Y's type, where int8 would overflow.
        """
        Y, unknown_count = self.Y, int(self.is_unknown.sum())
        is_dense = Y.shape[0] * Y.shape[1] <= MAX_DENSE_LABEL_ELEMENTS
        is_binary = (Y.data == 1).all() and not (is_dense and unknown_count)
        Y.data = Y.data.astype(np.int32 if is_binary else np.float64)
        if is_dense:
            targets = to_dense(Y)
            targets[self.is_unknown] = 0 if is_binary else np.nan
            return targets, None
        if not unknown_count:
            return Y, None
        warn(
            self.path,
            f"Y is sparse, so the {unknown_count:,} rows with unknown labels are empty "
            "and have a sample_weight of 0. Pass the Dataset to fit instead of its X and Y.",
        )
        return Y, 1.0 - self.is_unknown


def _build_map(targets: np.ndarray, width: int, dtype: Any) -> sparse.csr_array:
    sources = np.flatnonzero(targets >= 0)
    return sparse.csr_array(
        (np.ones(len(sources), dtype), (sources, targets[sources])), (len(targets), width)
    )
