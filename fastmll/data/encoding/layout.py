"""The positions of the non-text features, and the expansion of codes into one-hot blocks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.one_hot import collapse_sparse, expand_to_dense, expand_to_sparse
from fastmll_kernels.layout import Float64Array, Int64Array

from ..matrices import Matrix, build_csr, get_csr_arrays, to_csr
from .base import ColumnEncoder
from .categorical import CategoricalColumn

if TYPE_CHECKING:
    from ...io.onnx import Tensor

NOT_CATEGORICAL = -1


class Layout(NamedTuple):
    """Its arrays have an element for each collapsed feature."""

    starts: Int64Array  # the index of its first feature
    category_counts: Int64Array  # or NOT_CATEGORICAL
    n_features: int

    @classmethod
    def from_columns(cls, columns: Sequence[ColumnEncoder]) -> Self:
        counts = np.repeat(
            [
                c.n_features if isinstance(c, CategoricalColumn) else NOT_CATEGORICAL
                for c in columns
            ],
            [column.n_collapsed_features for column in columns],
        ).astype(np.int64)
        widths = np.abs(counts)
        return cls(np.cumsum(widths) - widths, counts, int(widths.sum()))

    @classmethod
    def from_numeric(cls, n_features: int) -> Self:
        return cls(np.arange(n_features), np.full(n_features, NOT_CATEGORICAL), n_features)

    @property
    def is_categorical(self) -> NDArray[np.bool_]:
        return self.category_counts != NOT_CATEGORICAL

    @property
    def category_ranges(self) -> Int64Array:
        ranges = np.column_stack([self.starts, self.starts + self.category_counts])
        return ranges[self.is_categorical]

    def select(self, indices: Int64Array) -> Layout:
        return Layout(self.starts[indices], self.category_counts[indices], self.n_features)

    def expand_to_dense(self, collapsed: Float64Array) -> Float64Array:
        X = np.zeros((len(collapsed), self.n_features))
        expand_to_dense(collapsed, self.starts, self.category_counts, X)
        return X

    def expand_to_sparse(self, collapsed: Float64Array) -> sparse.csr_array:
        arrays = expand_to_sparse(collapsed, self.starts, self.category_counts)
        return build_csr(arrays, self.n_features)

    def collapse_blocks(self, X: Matrix) -> Float64Array:
        """Invert the expansion. The result is writable and contiguous, and may be X itself."""
        if isinstance(X, np.ndarray) and not self.is_categorical.any():
            return np.require(X, np.float64, ["C", "A", "W", "E"])
        matrix = to_csr(X)
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        collapsed = np.zeros((X.shape[0], len(self.starts)))
        collapse_sparse(*get_csr_arrays(matrix), self.starts, self.category_counts, collapsed)
        return collapsed

    def expand_tensor(self, collapsed: Tensor) -> Tensor:
        sources = np.repeat(np.arange(len(self.starts)), np.abs(self.category_counts))
        codes = np.arange(self.n_features) - self.starts[sources] + 1
        values = collapsed.take(sources)
        is_indicator = values.apply("IsNaN").apply("Not")
        is_indicator = is_indicator.apply("And", self.category_counts[sources] != NOT_CATEGORICAL)
        return values.replace_where(is_indicator, values.apply("Equal", codes).astype(values.dtype))
