"""From encoded features to positions in the lookup tables of an embedding layer."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.entry_points import evaluate_curves
from fastmll_kernels.layout import (
    EMPTY_CSR,
    LAST_POSITION,
    TABLE_ROWS,
    Curves,
    Float32Array,
    Inputs,
    Int64Array,
    allocate_rows,
    compute_stride,
)

from ...data.encoding.layout import Layout
from ...data.matrices import Matrix, RowIndex, make_slices, take_rows
from ...data.statistics import MAX_MAGNITUDE, make_overflow_error
from ...io.archive import Archive, require
from ...parallel import parallel_map


def read_columns(X: Matrix, rows: RowIndex, layout: Layout) -> NDArray[np.float64]:
    """Return these rows, with a column of codes for each one-hot block."""
    values = layout.collapse_blocks(take_rows(X, rows))
    if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
        row, column = np.argwhere(is_too_large)[0]
        raise make_overflow_error(X, rows, int(row), int(layout.starts[column]))
    return values


@dataclass(frozen=True)
class Binner:
    """Each curve maps one column to one input. A categorical column may have several."""

    basis: ClassVar = None

    layout: Layout
    curves: Curves
    frequencies: Float32Array  # of each input's nearest table row, in training

    @property
    def n_outputs(self) -> int:
        return len(self.curves.columns)

    @property
    def input_features(self) -> Int64Array:
        """The feature that represents each input's column."""
        return self.layout.starts[self.curves.columns]

    def with_layout(self, layout: Layout) -> Binner:
        """Categories that the new layout appends to a column count as unseen ones."""
        columns, indptr, knots, positions, missing_positions = self.curves
        old_counts = self.layout.category_counts[columns]
        grown = np.flatnonzero(layout.category_counts[columns] > old_counts)
        ends = indptr[grown + 1]
        codes = np.column_stack([old_counts[grown] + 0.5, layout.category_counts[columns[grown]]])
        curves = Curves(
            columns,
            indptr + 2 * np.searchsorted(grown, np.arange(len(indptr))),
            np.insert(knots, ends.repeat(2), codes.ravel()),
            np.insert(positions, ends.repeat(2), positions[indptr[grown]].repeat(2)),
            missing_positions,
        )
        return Binner(layout, curves, self.frequencies)

    def accepts_sparse(self, X: Matrix) -> bool:
        return True

    def has_sparse_output(self, X: Matrix) -> bool:
        return False

    def apply(self, X: Matrix, rows: RowIndex) -> Inputs:
        indices = np.arange(*rows.indices(X.shape[0])) if isinstance(rows, slice) else rows
        positions = allocate_rows(len(indices), compute_stride(self.n_outputs))

        def bin_rows(block: slice) -> None:
            values = read_columns(X, indices[block] if blocks[1:] else rows, self.layout)
            evaluate_curves(np.ascontiguousarray(values), self.curves, positions[block])

        blocks = make_slices(len(indices), len(self.layout.starts))
        parallel_map(bin_rows, blocks)
        return Inputs(positions, EMPTY_CSR)

    def save(self, archive: Archive) -> None:
        for name, array in self.curves._asdict().items():
            archive[f"binner.{name}"] = array
        archive["binner.frequencies"] = self.frequencies.astype(np.float16)

    @classmethod
    def load(cls, archive: Archive, layout: Layout) -> Self:
        columns = archive.get_array("binner.columns", np.int64, None)
        knots = archive.get_array("binner.knots", np.float64, None)
        curves = Curves(
            columns,
            indptr := archive.get_array("binner.indptr", np.int64, len(columns) + 1),
            knots,
            archive.get_array("binner.positions", np.float32, len(knots)),
            archive.get_array("binner.missing_positions", np.float32, len(columns)),
        )
        require(
            len(columns) and columns.min() >= 0 and columns.max() < len(layout.starts),
            f"binner.columns must be in [0, {len(layout.starts)})",
        )
        require(
            (indptr[0], indptr[-1]) == (0, len(knots)) and (indptr[1:] > indptr[:-1]).all(),
            "binner.indptr must increase from 0 to the number of knots",
        )
        require(
            (np.abs(knots) <= MAX_MAGNITUDE).all()
            and np.isin(np.flatnonzero(np.diff(knots) <= 0) + 1, indptr).all(),
            "binner.knots must be finite, and increase within each curve",
        )
        positions = np.append(curves.positions, curves.missing_positions)
        require(
            ((positions >= 0) & (positions <= LAST_POSITION)).all(),
            f"binner.positions must be in [0, {LAST_POSITION}]",
        )
        frequencies = archive.get_array("binner.frequencies", np.float32, len(columns), TABLE_ROWS)
        return cls(layout, curves, frequencies)
