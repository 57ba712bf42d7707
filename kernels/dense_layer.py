"""One thread's part of a dense layer in a mini-batch step: its rows of the weights."""

from .jit import inlined, internal_kernel
from .layout import Float32Array, Optimizer, ThreadContext
from .linear import get_panel_width, multiply_dense, multiply_sparse, pack, transpose
from .network import slice_columns, slice_rows
from .optimizers import Weights, apply_optimizer_step
from .simd import (
    Matrix,
    matrix,
    multiply_panel,
    padded,
    transpose_square,
    transposed,
    unsigned,
    window,
)
from .threads import publish_block, wait_for_block
from .workspace import (
    DELTA_TILE,
    DEPTH_BLOCK,
    PREFETCH_COLUMNS,
    PREFETCH_ROWS,
    SPARSE_PANEL,
    NonzeroIndexBuffer,
)
from .zeros import index_columns, multiply_nonzeros, should_skip_zeros

NO_SPARSE_OPERAND, SPARSE_INPUTS, SPARSE_DELTAS = range(3)  # of a gradient: which has ReLU's zeros
TRANSPOSE_COST = 8  # for each weight of a gradient, in multiply-adds
ROW_MULTIPLE, COLUMN_MULTIPLE = 12, 48  # whole tiles, in whole cache lines
PIPELINE_BLOCKS = 4  # for each thread: with fewer, the last thread would start too late
MIN_BLOCK_ELEMENTS, MIN_BLOCK_COLUMNS = 256, 192  # that amortize passing a block between threads
GRADIENT_ROWS = 48  # at most, in a tile of the gradient, which the optimizer takes straight from L1
DELTA_ELEMENTS = 1 << 15  # so many stay in the L2 cache while all the inputs pass by


@inlined
def get_block_shape(rows: int, columns: int, threads: int) -> tuple[int, int]:
    """A tall block loads its weights once, but a narrow one shares lines with its neighbours."""
    n_elements = max(MIN_BLOCK_ELEMENTS, rows * columns // (PIPELINE_BLOCKS * threads))
    target_width = max(n_elements // rows, min(n_elements // ROW_MULTIPLE, MIN_BLOCK_COLUMNS))
    width = max(1, target_width // COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    target_height = n_elements // min(width, columns)
    height = max(1, (target_height + ROW_MULTIPLE // 2) // ROW_MULTIPLE) * ROW_MULTIPLE
    return rows if 4 * height > 3 * rows else height, width


@internal_kernel
def forward(
    a: Matrix,
    w: Weights,
    start: int,
    c: Matrix,
    add: bool,
    has_zeros: bool,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
) -> None:
    """c = a @ w[:, start:], or c += that. Thinned weights are packed into L1, a panel at a time."""
    if has_zeros and should_skip_zeros(a, c.columns, 0.0, index_buffer):
        multiply_nonzeros(a, w.values, w.rows, w.columns[start:], c, add, index_buffer)
        return
    if not w.is_thinned:
        multiply_dense(
            a, window(w.values, w.rows[0], w.rows[0] + a.columns, start, start + c.columns), c, add
        )
        return
    k_start = 0
    while k_start < a.columns:
        k_stop = a.columns if a.columns - k_start < 3 * DEPTH_BLOCK // 2 else k_start + DEPTH_BLOCK
        left = 0
        while left < c.columns:
            right = left + get_panel_width(c.columns - left)
            panel = matrix(buffer, 0, k_stop - k_start, right - left)
            pack(w.values, w.rows[k_start:], w.columns[start + left :], panel)
            multiply_dense(
                slice_columns(a, k_start, k_stop),
                panel,
                slice_columns(c, left, right),
                add or k_start > 0,
            )
            left = right
        k_start = k_stop


@internal_kernel
def pipelined_forward(
    a: Matrix,
    w: Weights,
    c: Matrix,
    add: bool,
    has_zeros: bool,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
    context: ThreadContext,
    blocks: int,
) -> int:
    """c = a @ w, where each thread holds some of the depth. Returns the new count of blocks.

    A block of c passes from thread to thread, and each continues its sums. So the weights stay
    in their owner's cache, and the result is bitwise identical to one thread's.
    """
    height, width = c.rows, c.columns
    if context.size > 1:
        height, width = get_block_shape(c.rows, c.columns, context.size)
    top = 0
    while top < c.rows:
        bottom, left = min(top + height, c.rows), 0
        while left < c.columns:
            right, blocks = min(left + width, c.columns), blocks + 1
            block = window(c, top, bottom, left, right)
            wait_for_block(context, blocks)
            forward(
                slice_rows(a, top, bottom), w, left, block, add, has_zeros, index_buffer, buffer
            )
            publish_block(context, blocks)
            left = right
        top = bottom
    return blocks


@internal_kernel
def pack_transposed_weights(w: Weights, top: int, left: int, panel: Matrix) -> None:
    """Fill the panel with the transpose of the listed weights from (top, left)."""
    for i in range(0, panel.columns, 8):
        row = w.rows[top + i]
        for k in range(0, panel.rows if row < w.values.rows else 0, 8):
            transpose_square(w.values, row, w.columns[unsigned(left + k)], panel, k, i)


@internal_kernel
def backward(above: Matrix, w: Weights, deltas: Matrix, buffer: Float32Array) -> None:
    """deltas = above @ w.T, through panels of the transposed weights."""
    left = 0
    while left < deltas.columns:
        right, k_start = left + get_panel_width(deltas.columns - left), 0
        while k_start < above.columns:
            k_stop = min(k_start + DEPTH_BLOCK, above.columns)
            panel = matrix(buffer, 0, padded(k_stop - k_start), right - left)
            pack_transposed_weights(w, left, k_start, panel)
            multiply_dense(
                slice_columns(above, k_start, k_stop),
                panel,
                slice_columns(deltas, left, right),
                k_start > 0,
            )
            k_start = k_stop
        left = right


@internal_kernel
def update_from_sparse_inputs(
    units: int,
    deltas: Matrix,
    optimizer: Optimizer,
    w: Weights,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
) -> None:
    """One step along index_buffer.nonzeros @ deltas."""
    for left in range(0, deltas.columns, SPARSE_PANEL):
        width = min(SPARSE_PANEL, deltas.columns - left)
        panel = matrix(index_buffer.panel, 0, deltas.rows, width)
        pack(
            slice_columns(deltas, left, left + width),
            index_buffer.arange,
            index_buffer.arange,
            panel,
        )
        for top in range(0, units, PREFETCH_ROWS):
            gradient = matrix(buffer, 0, min(PREFETCH_ROWS, units - top), width)
            multiply_sparse(index_buffer.nonzeros, top, panel, index_buffer.arange, gradient, False)
            apply_optimizer_step(optimizer, w, top, left, gradient, PREFETCH_ROWS, 0)


@internal_kernel
def update_from_sparse_deltas(
    inputs: Matrix,
    n_inputs: int,
    left: int,
    n_outputs: int,
    optimizer: Optimizer,
    w: Weights,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
) -> None:
    """One step along (index_buffer.nonzeros @ inputs).T, for the weights' columns from `left`."""
    arange = index_buffer.arange
    for top in range(0, n_inputs, SPARSE_PANEL):
        n_rows = min(SPARSE_PANEL, n_inputs - top)
        panel = matrix(index_buffer.panel, 0, inputs.rows, padded(n_rows))
        pack(slice_columns(inputs, top, top + panel.columns), arange, arange, panel)
        for start in range(0, n_outputs, DELTA_TILE):
            width = min(DELTA_TILE, n_outputs - start)
            tile = matrix(buffer, 0, width, panel.columns)
            gradient = matrix(buffer, width * panel.columns, panel.columns, width)
            multiply_sparse(index_buffer.nonzeros, start, panel, arange, tile, False)
            transpose(tile, gradient)
            apply_optimizer_step(
                optimizer, w, top, left + start, slice_rows(gradient, 0, n_rows), 0, DELTA_TILE
            )


@internal_kernel
def update_dense(
    inputs: Matrix,
    n_inputs: int,
    sparse_operand: int,
    deltas: Matrix,
    optimizer: Optimizer,
    w: Weights,
    index_buffer: NonzeroIndexBuffer,
    buffer: Float32Array,
) -> None:
    """One step along inputs[:, :n_inputs].T @ deltas. Both are padded."""
    overhead = TRANSPOSE_COST / deltas.rows
    if sparse_operand == SPARSE_DELTAS and should_skip_zeros(
        deltas, n_inputs, overhead, index_buffer
    ):
        index_columns(deltas, index_buffer)
        update_from_sparse_deltas(
            inputs, n_inputs, 0, deltas.columns, optimizer, w, index_buffer, buffer
        )
        return
    inputs = slice_columns(inputs, 0, padded(n_inputs))
    if sparse_operand == SPARSE_INPUTS and should_skip_zeros(
        inputs, deltas.columns, 0.0, index_buffer
    ):
        index_columns(inputs, index_buffer)
        update_from_sparse_inputs(n_inputs, deltas, optimizer, w, index_buffer, buffer)
        return
    # Small batches wait for the state, which streams best a few long rows at a time. Large ones
    # wait for the deltas, and use each panel of them for more rows.
    size = deltas.rows
    rows = ROW_MULTIPLE if size <= 16 else GRADIENT_ROWS // 2 if size <= 64 else GRADIENT_ROWS
    span = max(2, DELTA_ELEMENTS // size // COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    passes = (size + DEPTH_BLOCK - 1) // DEPTH_BLOCK
    depth = (size + passes - 1) // passes
    for first in range(0, deltas.columns, span):
        last = min(first + span, deltas.columns)
        for top in range(0, n_inputs, rows):
            bottom, left = min(top + rows, n_inputs), first
            while left < last:
                right, k_start = left + get_panel_width(last - left), 0
                gradient = matrix(buffer, 0, bottom - top, right - left)
                while k_start < size:
                    k_stop = min(k_start + depth, size)
                    input_block = transposed(window(inputs, k_start, k_stop, top, bottom))
                    delta_block = window(deltas, k_start, k_stop, left, right)
                    multiply_panel(input_block, delta_block, gradient, k_start > 0)
                    k_start = k_stop
                apply_optimizer_step(optimizer, w, top, left, gradient, 0, PREFETCH_COLUMNS)
                left = right
