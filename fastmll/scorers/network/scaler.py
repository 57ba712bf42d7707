"""Feature scaling and imputation, directly into the kernels' layout."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.columns import KNOT_COUNT, scale_dense, scale_sparse
from fastmll_kernels.layout import (
    EMPTY_CSR,
    EMPTY_DENSE,
    CSRArrays,
    Float32Array,
    Inputs,
    Int64Array,
    allocate_rows,
    compute_stride,
)

from ...data.matrices import (
    Matrix,
    RowIndex,
    as_floats,
    get_csr_arrays,
    make_slices,
    take_rows,
    to_csr,
    to_dense,
)
from ...data.statistics import make_overflow_error
from ...io.archive import Archive, require
from ...parallel import parallel_map

METHODS = "range", "standard", "quantile", None
SHIFT, FACTOR, IMPUTED_VALUE, ASINH_SCALE, LIMIT = range(5)
CURVE_LENGTH = 3 + 2 * KNOT_COUNT
KNOT_STEPS = 256  # between adjacent knots in a serving file, which matches float16's precision


@dataclass(frozen=True)
class Scaler:
    """Binary and mostly-zero columns keep their zeros; the others are scaled by one of METHODS.

    A constant column has a factor of 0, until a later batch finds it varying.
    """

    table: NDArray[np.float64]  # its rows are SHIFT, FACTOR, IMPUTED_VALUE, ASINH_SCALE and LIMIT
    curves: NDArray[np.float64]  # of quantile-scaled columns: index, knots, values and tail slopes
    storage: str  # of the result: "dense", "sparse" or "any", which is that of the input
    unused_columns: Int64Array | None = None  # zero in every training row; not saved

    @property
    def n_features(self) -> int:
        return self.table.shape[1]

    @cached_property
    def _centered_columns(self) -> Int64Array:
        """Each column whose zeros do not stay zero, and the index of its curve or -1."""
        curve_indices = np.full(self.n_features, -1)
        curve_indices[self.curves[:, 0].astype(int)] = np.arange(len(self.curves))
        columns = np.flatnonzero((self.table[SHIFT] != 0) | (curve_indices >= 0))
        return np.column_stack([columns, curve_indices[columns]])

    def has_sparse_output(self, X: Matrix) -> bool:
        return self.storage == "sparse" or (self.storage == "any" and not isinstance(X, np.ndarray))

    def transform(self, X: Matrix, rows: RowIndex) -> Inputs:
        scale = self._scale_to_sparse if self.has_sparse_output(X) else self._scale_to_dense
        inputs, overflow = scale(take_rows(X, rows))
        if overflow >= 0:
            row, column = divmod(overflow, X.shape[1])
            raise make_overflow_error(X, rows, row, column)
        return inputs

    def _scale_to_sparse(self, block: Matrix) -> tuple[Inputs, int]:
        matrix, centered = to_csr(block), self._centered_columns
        if len(centered) and not matrix.has_sorted_indices:
            matrix = matrix.sorted_indices()
        capacity = len(matrix.indices) + block.shape[0] * (1 + len(centered))
        out = CSRArrays(
            np.empty(block.shape[0] + 1, np.int64),
            np.empty(capacity, np.int32),
            np.empty(capacity, np.float32),
        )
        overflow = scale_sparse(*get_csr_arrays(matrix), self.table, self.curves, centered, *out)
        return Inputs(EMPTY_DENSE, out), overflow

    def _scale_to_dense(self, block: Matrix) -> tuple[Inputs, int]:
        n_rows, width = block.shape
        out = allocate_rows(n_rows, compute_stride(width))
        slices = make_slices(n_rows, width)  # which bound the copy of another dtype or order
        if len(slices) == 1:
            overflow = self._scale_rows(block, out)
        else:
            overflows = parallel_map(lambda rows: self._scale_rows(block[rows], out[rows]), slices)
            pairs = zip(slices, overflows, strict=True)
            overflow = max(rows.start * width + i if i >= 0 else -1 for rows, i in pairs)
        return Inputs(out, EMPTY_CSR), overflow

    def _scale_rows(self, block: Matrix, out: Float32Array) -> int:
        return scale_dense(as_floats(to_dense(block)), self.table, self.curves, out)

    def save(self, archive: Archive) -> None:
        archive.metadata["storage"] = self.storage
        archive["scaler.table"] = self.table
        archive["scaler.curves"] = _round_curves(self.curves) if archive.serving else self.curves

    @classmethod
    def load(cls, archive: Archive, n_features: int) -> Self:
        curves = archive.get_array("scaler.curves", np.float64, None, CURVE_LENGTH)
        is_in_range = (curves[:, 0] >= 0) & (curves[:, 0] < n_features)
        require(is_in_range.all(), f"scaler.curves must index columns below {n_features}")
        table = archive.get_array("scaler.table", np.float64, 5, n_features)
        return cls(table, curves, archive.metadata["storage"])


def _round_curves(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zero the insignificant bits, so that the curves compress well."""
    columns, knots, values, tails = np.hsplit(curves, [1, 1 + KNOT_COUNT, CURVE_LENGTH - 2])
    spacing = np.diff(knots, axis=1, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(
        spacing[:, :-1], spacing[:, 1:]
    )  # 0 for a repeated knot, which stays exact
    grid = np.exp2(np.floor(np.log2(np.clip(nearest / KNOT_STEPS, 1e-300, 1e300))))
    knots = np.where(nearest > 1e-290, knots - np.fmod(knots, grid), knots)
    return np.hstack([columns, knots, values.astype(np.float16), tails])
