"""Matrix products. Widths are whole vectors throughout."""

from .jit import inlined, internal_kernel
from .layout import CSRArrays, Int32Array
from .simd import (
    LANES,
    Matrix,
    Row,
    fma,
    load,
    multiply_panel,
    multiply_sparse_panel,
    splat,
    store,
    transpose_square,
    unsigned,
    window,
)
from .workspace import DEPTH_BLOCK, MAX_PANEL, SPARSE_PANEL

ROW_BLOCK = 256  # rows of A, which stay in the L2 cache while each panel of B is used
MAX_STREAMED_ROWS, CACHED_ELEMENTS, STREAMED_DEPTH = 12, 1 << 16, 16


@inlined
def get_panel_width(remaining: int) -> int:
    """Of the next panel. None is left with one vector, the slowest kind."""
    return remaining if remaining <= MAX_PANEL else min(MAX_PANEL, remaining - 2 * LANES)


@internal_kernel
def multiply_dense(a: Matrix, b: Matrix, c: Matrix, add: bool) -> None:
    """c = a @ b, or c += a @ b. b may have extra rows, and both b and a extra elements beyond c."""
    # A few rows cannot hide the wait for a large b. It then comes a few whole rows at a time,
    # as the hardware's prefetcher expects.
    is_streamed = c.rows <= MAX_STREAMED_ROWS and a.columns * c.columns > CACHED_ELEMENTS
    depth, top = STREAMED_DEPTH if is_streamed else DEPTH_BLOCK, 0
    while top < c.rows:
        bottom = min(top + ROW_BLOCK, c.rows)
        k_start = 0
        while k_start < a.columns:
            k_stop = a.columns if a.columns - k_start < 3 * depth // 2 else k_start + depth
            left = 0
            while left < c.columns:
                width = get_panel_width(c.columns - left)
                multiply_panel(
                    window(a, top, bottom, k_start, k_stop),
                    window(b, k_start, k_stop, left, left + width),
                    window(c, top, bottom, left, left + width),
                    add or k_start > 0,
                )
                left += width
            k_start = k_stop
        top = bottom


@internal_kernel
def transpose(source: Matrix, target: Matrix) -> None:
    """target = source.T, in whole squares of 8."""
    for top in range(0, source.rows, 8):
        for left in range(0, source.columns, 8):
            transpose_square(source, top, left, target, left, top)


@internal_kernel
def pack(source: Matrix, rows: Int32Array, columns: Int32Array, panel: Matrix) -> None:
    """Fill the panel from the listed rows and whole vectors of columns."""
    for i in range(panel.rows):
        row, copy = source[rows[unsigned(i)]], panel[i]
        for j in range(0, panel.columns, LANES):
            store(copy, j, load(row, columns[unsigned(j)]))


@inlined
def clear(row: Row) -> None:
    for j in range(0, row.columns, LANES):
        store(row, j, splat(0))


@inlined
def multiply_row(a: Row, b: Matrix, out: Row, add: bool, scale: float) -> None:
    """out = scale * (a @ b), or scale * (out + a @ b). b's rows come in fours."""
    j = 0
    while j < out.columns:
        # A cache line's two vectors at a time, or a last one twice over, in four chains each: one
        # row has too few sums to hide the latency of a multiply-add.
        k, next_j = 0, j + LANES if j + LANES < out.columns else j
        p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = splat(0)
        if add:
            p0, q0 = load(out, j), load(out, next_j)
        while k < b.rows:
            b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
            p0, q0 = fma(a[k], load(b0, j), p0), fma(a[k], load(b0, next_j), q0)
            p1, q1 = fma(a[k + 1], load(b1, j), p1), fma(a[k + 1], load(b1, next_j), q1)
            p2, q2 = fma(a[k + 2], load(b2, j), p2), fma(a[k + 2], load(b2, next_j), q2)
            p3, q3 = fma(a[k + 3], load(b3, j), p3), fma(a[k + 3], load(b3, next_j), q3)
            k += 4
        store(out, j, ((p0 + p1) + (p2 + p3)) * scale)
        store(out, next_j, ((q0 + q1) + (q2 + q3)) * scale)
        j += 2 * LANES


@internal_kernel
def multiply_sparse(
    a: CSRArrays, top: int, b: Matrix, columns: Int32Array, c: Matrix, add: bool
) -> None:
    """c = a[top:] @ b[:, columns], or c += that, bitwise identical to the dense product."""
    for left in range(0, c.columns, SPARSE_PANEL):
        sums = window(c, 0, c.rows, left, min(left + SPARSE_PANEL, c.columns))
        multiply_sparse_panel(a.indptr[top:], a.indices, a.values, b, columns[left:], sums, add)
