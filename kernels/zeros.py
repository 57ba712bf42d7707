"""Products that skip the zeros which ReLU leaves. They are bitwise identical to the dense ones."""

from .jit import internal_kernel
from .layout import CSRArrays, Int32Array
from .linear import MAX_STREAMED_ROWS, multiply_sparse, pack
from .simd import (
    LANES,
    Matrix,
    append_nonzeros,
    load,
    matrix,
    splat,
    total,
    transpose_square,
    where,
    window,
)
from .workspace import (
    GROUP,
    INDEXING_COST,
    MIN_SPARSE_COLUMNS,
    SPARSE_DEPTH_BLOCK,
    SPARSE_PANEL,
    NonzeroIndexBuffer,
)

SPARSE_THROUGHPUT = 0.65  # of the multiply-adds, relative to a dense product's
SAMPLE_ROWS = 4


@internal_kernel
def should_skip_zeros(a: Matrix, width: int, overhead: float, scratch: NonzeroIndexBuffer) -> bool:
    """Whether a product of `a` and `width` columns is faster in CSR form, by a few of its rows.

    `overhead` is any further cost of that form, as a fraction of the dense product's.
    """
    if not len(scratch.panel) or width < MIN_SPARSE_COLUMNS:
        return False
    n_rows, n_columns, n_zeros = min(a.rows, SAMPLE_ROWS), a.columns & -LANES, splat(0)
    for i in range(n_rows):
        for j in range(0, n_columns, LANES):
            n_zeros += where(load(a[i], j) == 0, 1, 0)
    max_density = SPARSE_THROUGHPUT * (1 - INDEXING_COST / width - overhead)
    return total(n_zeros) > (1 - max_density) * n_rows * n_columns


@internal_kernel
def index_rows(a: Matrix, nonzeros: CSRArrays) -> None:
    """Copy `a` to CSR."""
    (indptr, indices, values), count = nonzeros, 0
    for i in range(a.rows):
        for left in range(0, a.columns, GROUP):
            count = append_nonzeros(a[i], left, indices, values, count)
        indptr[i + 1] = count


@internal_kernel
def index_columns(a: Matrix, scratch: NonzeroIndexBuffer) -> None:
    """Copy the transpose of `a`, which is padded, to CSR."""
    (indptr, indices, values), count = scratch.nonzeros, 0
    strip, n_whole = matrix(scratch.panel, 0, GROUP, a.rows), a.rows // GROUP * GROUP
    for left in range(0, a.columns, GROUP):
        for top in range(0, n_whole, GROUP):
            transpose_square(a, top, left, strip, 0, top)
        for j in range(GROUP):
            for i in range(n_whole, a.rows):
                strip[j][i] = a[i][left + j]
            for top in range(0, a.rows, GROUP):
                count = append_nonzeros(strip[j], top, indices, values, count)
            indptr[left + j + 1] = count


@internal_kernel
def multiply_nonzeros(
    a: Matrix,
    b: Matrix,
    rows: Int32Array,
    columns: Int32Array,
    c: Matrix,
    add: bool,
    scratch: NonzeroIndexBuffer,
) -> None:
    """c = a @ b[rows][:, columns], or c += that."""
    nonzeros, n_blocks = scratch.nonzeros, -(-a.columns // SPARSE_DEPTH_BLOCK)
    for block in range(n_blocks):
        start, stop = a.columns * block // n_blocks, a.columns * (block + 1) // n_blocks
        index_rows(window(a, 0, a.rows, start, stop), nonzeros)
        if c.rows <= MAX_STREAMED_ROWS:  # too few to amortize packing
            for k in range(nonzeros.indptr[a.rows]):
                nonzeros.indices[k] = rows[start + nonzeros.indices[k]]
            multiply_sparse(nonzeros, 0, b, columns, c, add or block > 0)
            continue
        for left in range(0, c.columns, SPARSE_PANEL):
            sums = window(c, 0, c.rows, left, min(left + SPARSE_PANEL, c.columns))
            panel = matrix(scratch.panel, 0, stop - start, sums.columns)
            pack(b, rows[start:], columns[left:], panel)
            multiply_sparse(nonzeros, 0, panel, scratch.arange, sums, add or block > 0)
