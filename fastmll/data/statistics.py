"""Column statistics of X, computed in one pass."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.columns import accumulate_dense_statistics, accumulate_sparse_statistics
from fastmll_kernels.layout import Int64Array

from ..parallel import parallel_map
from .matrices import (
    Matrix,
    RowIndex,
    as_floats,
    get_csr_arrays,
    make_slices,
    subsample_rows,
    to_csr,
    to_dense,
)
from .validation import format_location

Vector = NDArray[np.float64]

MAX_MAGNITUDE = 1e300
MAX_SPARSE_DENSITY = 0.1  # after centring continuous columns; above it, dense kernels are faster
DISTRIBUTION_SAMPLE_ROWS = 10_000  # for estimating a column's quantiles, spread or tail
ROW_PARTITIONS = 8  # fixed, so that the sums do not depend on the thread count


class ColumnStatistics(NamedTuple):
    rows: Int64Array  # indices of the rows included, or of a sample of them
    n_rows: int
    known_count: Vector
    nonzero_count: Vector
    total: Vector
    minimum: Vector
    maximum: Vector
    min_magnitude: Vector  # the smallest nonzero absolute value

    @classmethod
    def from_matrix(cls, X: Matrix, rows: Int64Array, limit: float = MAX_MAGNITUDE) -> Self:
        """Raise ValueError if a value exceeds ±limit."""
        width = X.shape[1]
        sums = np.repeat([[0], [0], [0], [np.inf], [-np.inf], [np.inf]], width, axis=1)

        def accumulate_partition(partition: int) -> NDArray[np.float64]:
            partial = sums.copy()
            for block in blocks[partition::ROW_PARTITIONS]:
                selection = block if len(rows) == len(X) else rows[block]
                accumulate_dense_statistics(as_floats(X[selection]), partial)
            return partial

        if isinstance(X, np.ndarray):
            blocks = make_slices(len(rows), width)
            partitions = range(max(1, min(ROW_PARTITIONS, len(blocks))))
            partials = np.array(parallel_map(accumulate_partition, partitions))
            extrema = partials[:, 3].min(0), partials[:, 4].max(0), partials[:, 5].min(0)
            sums = np.vstack([partials[:, :3].sum(0), *extrema])
        else:
            _, indices, values = get_csr_arrays(X if len(rows) == X.shape[0] else X[rows])
            accumulate_sparse_statistics(indices, values, sums)
            sums[0] += (zeros := len(rows) - np.bincount(indices, minlength=width))
            sums[3:5] = np.where(zeros, [np.minimum(sums[3], 0), np.maximum(sums[4], 0)], sums[3:5])
        sums[3:5, sums[3] > sums[4]] = 0  # all-missing columns
        if (exceeds_limit := np.abs(sums[3:5]).max(axis=0) > limit).any():
            column = int(exceeds_limit.argmax())
            index = np.nanargmax(np.abs(to_dense(X[:, [column]])[rows, 0]))
            raise make_overflow_error(X, rows, int(index), column)
        return cls(rows, len(rows), *sums)

    def merge_with(self, other: Self) -> Self:
        """`rows` remains that of this part."""
        is_known = np.array([self.known_count, other.known_count]) > 0
        is_known |= ~is_known.any(axis=0)
        return type(self)(
            self.rows,
            self.n_rows + other.n_rows,
            self.known_count + other.known_count,
            self.nonzero_count + other.nonzero_count,
            self.total + other.total,
            np.where(is_known, [self.minimum, other.minimum], np.inf).min(axis=0),
            np.where(is_known, [self.maximum, other.maximum], -np.inf).max(axis=0),
            np.minimum(self.min_magnitude, other.min_magnitude),
        )

    @property
    def mean(self) -> Vector:
        return self.total / np.maximum(self.known_count, 1)

    @property
    def max_magnitude(self) -> Vector:
        return np.maximum(np.abs(self.minimum), np.abs(self.maximum))

    @property
    def imputed_value(self) -> Vector:
        """The replacement for each column's missing values."""
        # One distinct value plus missing values is an indicator, which the mean would erase.
        is_indicator = (
            (self.minimum == self.maximum)
            & (self.known_count > 0)
            & (self.known_count < self.n_rows)
        )
        return np.where(is_indicator, self.minimum == 0, self.mean)

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        """Mask of the columns that are all missing, or have one value and no missing values."""
        return (self.minimum == self.maximum) & (self.known_count % self.n_rows == 0)

    @property
    def is_continuous(self) -> NDArray[np.bool_]:
        """Mask of the non-binary columns that are mostly nonzero, or offset like "year or 0"."""
        is_offset = self.min_magnitude > 0.8 * self.max_magnitude
        is_offset &= 10 * self.nonzero_count >= self.known_count
        is_mostly_nonzero = 2 * self.nonzero_count >= self.known_count
        return (is_mostly_nonzero | is_offset) & (self.min_magnitude < self.max_magnitude)

    @property
    def mean_row_nonzeros(self) -> float:
        """The mean number of nonzeros per row after imputation and centring."""
        row_count = self.n_rows
        nonzeros = self.nonzero_count + (row_count - self.known_count) * (self.imputed_value != 0)
        nonzeros = np.where(self.is_continuous, row_count, nonzeros * ~self.is_constant)
        return float(nonzeros.sum() / row_count)

    @property
    def is_mostly_zero(self) -> bool:
        return bool(2 * self.nonzero_count.sum() < self.known_count.sum())

    @property
    def is_sparse(self) -> bool:
        """Whether to use the sparse kernels, regardless of the storage format of X."""
        is_low_density = self.mean_row_nonzeros < MAX_SPARSE_DENSITY * len(self.known_count)
        return self.is_mostly_zero and (is_low_density or not self.is_continuous.any())

    def compute_typical_magnitudes(self, X: Matrix) -> Vector:
        """Return the geometric mean of each column's nonzero magnitudes, excluding the maximum."""
        rows = subsample_rows(self.rows, DISTRIBUTION_SAMPLE_ROWS)
        log_sums, counts = np.zeros((2, X.shape[1]))
        for row_slice in make_slices(len(rows), X.shape[1] if isinstance(X, np.ndarray) else 1):
            block = to_csr(X[rows[row_slice]])
            magnitudes = np.abs(block.data.astype(np.float64))
            mask = (magnitudes > 0) & (magnitudes < self.max_magnitude[block.indices])
            log_sums += np.bincount(block.indices[mask], np.log(magnitudes[mask]), len(counts))
            counts += np.bincount(block.indices[mask], minlength=len(counts))
        return np.where(counts > 0, np.exp(log_sums / np.maximum(counts, 1)), self.max_magnitude)


def compute_idf(document_counts: NDArray[Any], n_documents: float) -> Vector:
    return 1 + np.log((1 + n_documents) / (1 + document_counts.astype(np.float64)))


def check_values(X: Matrix, limit: float = MAX_MAGNITUDE) -> None:
    ColumnStatistics.from_matrix(X, np.arange(X.shape[0]), limit)


def make_overflow_error(X: Matrix, rows: RowIndex, index: int, column: int) -> ValueError:
    """`index` is among `rows`."""
    row = int(np.arange(X.shape[0])[rows][index])
    return ValueError(
        f"{format_location('X', row, column)} is {X[row, column]:g}, but features must not be "
        "infinity or large enough to overflow. Use NaN for a missing value."
    )
