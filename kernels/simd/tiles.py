"""Blocks that are held in registers: the product's micro-kernel, a transpose and row sums."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import LINE
from ..target import LANES
from ..workspace import SPARSE_PANEL
from .vector import FLOAT, FLOATS, INT32, Vector, fma, vector
from .views import INDEX, View, emit_prefetch, index, item, matrix_type, primitive, row_type

# Rows of a tile, by its width in vectors: for most of a panel, and for its last rows. The sums, one
# row of B and one element of A must fit the registers: 32 with AVX-512, else 16.
TILE_ROWS = (
    {1: (8, 8), 2: (8, 4), 3: (8, 4), 4: (4, 2)}
    if LANES == 16
    else {1: (8, 8), 2: (6, 4), 3: (4, 2)}
)
_OFFSETS, _INDICES, _VALUES = types.int64[::1], types.int32[::1], types.float32[::1]


def _emit_tile(
    builder: Any, a: View, b: View, c: View, add: Any, rows: list[Any], vectors: int
) -> None:
    columns = range(0, vectors * LANES, LANES)
    elements = [(row, j) for row in rows for j in columns]
    sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in elements]
    with builder.if_then(add):
        for slot, element in zip(sums, elements, strict=True):
            builder.store(c.load(*element), slot)
    with cgutils.for_range(builder, a.columns) as loop:
        right = [Vector(builder, b.load(loop.index, j)) for j in columns]
        slots = iter(sums)
        for row in rows:
            left = Vector(
                builder, builder.load(a.address(row, loop.index, strided=True), typ=FLOAT)
            )
            for value, slot in zip(right, slots, strict=False):
                builder.store(fma(left, value, left.wrap_value(builder.load(slot))).value, slot)
    for slot, element in zip(sums, elements, strict=True):
        c.store(*element, builder.load(slot))


@primitive(types.none, matrix_type, matrix_type, matrix_type, types.boolean)
def multiply_panel(builder: Any, a: View, b: View, c: View, add: Any) -> None:
    """c = a @ b, or c += a @ b, where c's width is a multiple of LANES, up to MAX_PANEL.

    `a` may be a transposed view. Each element is one chain of fused multiply-adds in the order of
    the depth, so its value does not depend on how a product is split into panels or threads.
    """
    last = builder.sub(c.rows, INDEX(1))
    for vectors, (height, tail) in TILE_ROWS.items():
        with builder.if_then(builder.icmp_signed("==", c.columns, INDEX(vectors * LANES))):
            tiled_rows = builder.sub(c.rows, builder.urem(c.rows, INDEX(math.lcm(height, tail))))
            with cgutils.for_range_slice(builder, INDEX(0), tiled_rows, INDEX(height)) as (top, _):
                rows = [builder.add(top, INDEX(i)) for i in range(height)]
                _emit_tile(builder, a, b, c, add, rows, vectors)
            # A tile that hangs over the end computes the last row again: no shape has a slow path.
            with cgutils.for_range_slice(builder, tiled_rows, c.rows, INDEX(tail)) as (top, _):
                rows = [builder.add(top, INDEX(i)) for i in range(tail)]
                rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
                _emit_tile(builder, a, b, c, add, rows, vectors)


@primitive(
    types.none, _OFFSETS, _INDICES, _VALUES, matrix_type, _INDICES, matrix_type, types.boolean
)
def multiply_sparse_panel(
    builder: Any, indptr: Any, indices: Any, values: Any, b: View, columns: Any, c: View, add: Any
) -> None:
    """The same for a CSR matrix times b[:, columns], where c is at most SPARSE_PANEL wide.

    Only the first of each LINE of `columns` is read: the others must follow on from it.
    """
    for width in range(LANES, SPARSE_PANEL + 1, LANES):
        with builder.if_then(builder.icmp_signed("==", c.columns, INDEX(width))):
            offsets = range(0, width, LANES)
            lines = [builder.sext(item(builder, columns, j, INT32), INDEX) for j in offsets]
            column_indices = [
                builder.add(lines[j // LINE * LINE // LANES], INDEX(j % LINE)) for j in offsets
            ]
            sums = [cgutils.alloca_once(builder, FLOATS) for _ in offsets]
            with cgutils.for_range(builder, c.rows) as rows:
                row = rows.index
                for j in range(0, width, LINE):
                    emit_prefetch(
                        builder, c.get_unchecked_address(builder.add(row, INDEX(2)), INDEX(j))
                    )
                for slot in sums:
                    builder.store(FLOATS(None), slot)
                with builder.if_then(add):
                    for slot, j in zip(sums, offsets, strict=True):
                        builder.store(c.load(row, j), slot)
                ends = (item(builder, indptr, r, INDEX) for r in (row, builder.add(row, INDEX(1))))
                with cgutils.for_range_slice(builder, *ends, INDEX(1)) as (k, _):
                    left = Vector(builder, item(builder, values, k, FLOAT))
                    depth = builder.sext(item(builder, indices, k, INT32), INDEX)
                    for slot, j in zip(sums, column_indices, strict=True):
                        right, total = (
                            left.wrap_value(b.load(depth, j)),
                            left.wrap_value(builder.load(slot)),
                        )
                        builder.store(fma(left, right, total).value, slot)
                for slot, j in zip(sums, offsets, strict=True):
                    c.store(row, j, builder.load(slot))


def _shuffle(builder: Any, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(lanes))


@primitive(types.none, matrix_type, index, index, matrix_type, index, index)
def transpose_square(
    builder: Any, source: View, top: Any, left: Any, target: View, to_top: Any, to_left: Any
) -> None:
    """Transpose the square of 8 that has one corner in the source, to the other in the target."""
    eight = ir.VectorType(FLOAT, 8)
    rows = [source.load(builder.add(top, INDEX(i)), left, eight) for i in range(8)]
    # Swap the off-diagonal quarters of each square of side 8, then 4, then 2.
    for side in 4, 2, 1:
        upper = [8 + j - side if j & side else j for j in range(8)]
        lower = [8 + j if j & side else j + side for j in range(8)]
        rows = [
            _shuffle(builder, rows[i & ~side], rows[i | side], lower if i & side else upper)
            for i in range(8)
        ]
    for i, row in enumerate(rows):
        target.store(builder.add(to_top, INDEX(i)), to_left, row)


@primitive(types.none, row_type, index, vector, vector, vector, vector)
def store_totals(builder: Any, row: View, column: Any, *vectors: ir.Value) -> None:
    """row[column : column + 4] = the sums of four vectors."""

    def fold(a: ir.Value, b: ir.Value, low: list[int], high: list[int]) -> ir.Value:
        # Picks stay within each group of four lanes, where shuffles are cheapest.
        halves = (
            [group + lane for group in range(0, LANES, 4) for lane in lanes]
            for lanes in (low, high)
        )
        return builder.fadd(*(_shuffle(builder, a, b, lanes) for lanes in halves))

    interleaved = [0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3]
    pairs = fold(vectors[0], vectors[1], *interleaved), fold(vectors[2], vectors[3], *interleaved)
    sums = fold(*pairs, [0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3])
    while (half := sums.type.count // 2) >= 4:
        halves = (_shuffle(builder, sums, sums, list(range(s, s + half))) for s in (0, half))
        sums = builder.fadd(*halves)
    row.store(0, column, sums)
