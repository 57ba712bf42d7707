"""Training rows for the kernels: transformed once, or block by block if they are large."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.cython.sampling import shuffle
from fastmll_kernels.layout import (
    EMPTY_CSR,
    EMPTY_DENSE,
    Inputs,
    Int64Array,
    Samples,
    compute_stride,
)

from ....data.matrices import (
    Matrix,
    RowIndex,
    get_csr_arrays,
    is_memory_mapped,
    make_slices,
    stack_rows,
    take_rows,
)
from ....data.training_data import TrainingData
from ....losses import Loss, to_kernel_targets
from ..binner import Binner
from ..network import to_matrix
from ..transform import Transform
from .decorrelation import Decorrelator

RESIDENT_BYTES = 1 << 28  # transformed rows are kept if they fit in this, or in twice X's memory
STREAM_ELEMENTS = 1 << 21
RUN_ELEMENTS = 1 << 14  # 64 kB, which a disk reads in one request
WINDOW_RUNS = 4096  # 256 MB of page cache


def fits_in_memory(X: Matrix, n_inputs: int) -> bool:
    """Whether all the rows of X, transformed to this many dense inputs, may stay in memory."""
    stored_bytes = 0 if is_memory_mapped(X) else (X if isinstance(X, np.ndarray) else X.data).nbytes
    return 4 * X.shape[0] * compute_stride(n_inputs) <= max(RESIDENT_BYTES, 2 * stored_bytes)


class StoredInputs(NamedTuple):
    """The transform of a matrix that already holds a network's inputs."""

    n_outputs: int

    def stack_inputs(self, blocks: Sequence[Inputs]) -> Matrix:
        if len(blocks[0].dense):
            return np.vstack([block.dense for block in blocks])
        return stack_rows([to_matrix(block, self.n_outputs) for block in blocks])

    def has_sparse_output(self, X: Matrix) -> bool:
        return sparse.issparse(X)

    def apply(self, X: Matrix, rows: RowIndex) -> Inputs:
        if sparse.issparse(X):
            return Inputs(EMPTY_DENSE, get_csr_arrays(take_rows(X, rows)))
        return Inputs(np.ascontiguousarray(X[rows]), EMPTY_CSR)


class Loader:
    def __init__(
        self, data: TrainingData, transform: Transform | Binner | Decorrelator | StoredInputs
    ) -> None:
        self.data, self.transform = data, transform
        X = data.X
        self.n_inputs = transform.n_outputs
        self.is_sparse = transform.has_sparse_output(X)
        self._has_gradient: dict[bool, NDArray[np.bool_]] = {}
        is_stored_dense = isinstance(X, np.ndarray)
        self._row_elements = max(
            compute_stride(self.n_inputs), X.shape[1] if is_stored_dense else 0
        )
        self.resident: Samples | None = None
        if (self.is_sparse and not is_stored_dense) or fits_in_memory(X, self.n_inputs):
            inputs = transform.apply(X, slice(0, X.shape[0]))
            self.resident = Samples(inputs, to_kernel_targets(data.labels), data.weights)

    def has_gradient(self, loss: Loss) -> NDArray[np.bool_]:
        """For each row."""
        if loss.pairwise not in self._has_gradient:
            self._has_gradient[loss.pairwise] = loss.has_gradient(self.data.labels)
        return self._has_gradient[loss.pairwise]

    def shuffle_rows(self, rows: Int64Array, seed: int) -> Int64Array:
        """Streamed rows may be on disk, so they are read in runs and shuffled within windows."""
        if self.resident:
            shuffle(order := rows.copy(), seed)
            return order
        run_length = max(1, RUN_ELEMENTS // self._row_elements)
        shuffle(starts := np.arange(0, len(rows), run_length), seed)
        indices = (starts[:, None] + np.arange(run_length)).ravel()
        order = rows[indices[indices < len(rows)]]
        for start in range(0, len(order), run_length * WINDOW_RUNS):
            shuffle(order[start : start + run_length * WINDOW_RUNS], seed ^ (start + 1))
        return order

    @cached_property
    def _row_lengths(self) -> Int64Array:
        """The entries in each sparse row, sorted; for streamed data, in a sample of the rows."""
        inputs = self.resident.inputs if self.resident else self.get_inputs(self.data.rows[:100])
        return np.sort(np.diff(inputs.sparse.indptr))

    @cached_property
    def mean_row_length(self) -> float:
        """The inputs per row that the kernels visit."""
        return float(self._row_lengths.mean()) if self.is_sparse else self.n_inputs + 1

    def get_max_entries(self, n_rows: int) -> int:
        """Return an upper bound on the sparse entries of `n_rows` rows."""
        if not self.is_sparse:
            return 0
        return (
            int(self._row_lengths[-n_rows:].sum())
            if self.resident
            else n_rows * (self.n_inputs + 1)
        )

    def iterate_chunks(
        self, orders: Int64Array, max_rows: int, step_rows: int
    ) -> Iterator[tuple[Samples, Int64Array]]:
        """Yield the rows of `orders`, about `max_rows` of its columns at a time, in whole steps."""
        if not self.resident:
            max_rows = min(max_rows, STREAM_ELEMENTS // self._row_elements)
        length = max(1, max_rows // step_rows) * step_rows
        for start in range(0, orders.shape[1], length):
            chunk = orders[:, start : start + length]
            if self.resident:
                yield self.resident, chunk
            else:
                rows = chunk.ravel()
                targets = to_kernel_targets(self.data.labels[rows])
                samples = Samples(self.get_inputs(rows), targets, self.data.weights[rows])
                yield samples, np.arange(len(rows)).reshape(chunk.shape)

    def get_inputs(self, rows: Int64Array) -> Inputs:
        if self.resident and not self.is_sparse:
            return self.resident.inputs._replace(dense=self.resident.inputs.dense[rows])
        return self.transform.apply(self.data.X, rows)

    def split_rows(self, rows: Int64Array, extra_elements: int) -> list[Int64Array]:
        """Split `rows` into blocks whose inputs, with `extra_elements` per row, stay small."""
        n_elements = extra_elements + (
            0 if self.resident and self.is_sparse else self._row_elements
        )
        return [rows[block] for block in make_slices(len(rows), n_elements)]
