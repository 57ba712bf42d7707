"""Exact per-sample SGD.

The first layer takes dense rows a block at a time. If E holds the scaled deltas that the weights V
do not yet include, row t meets V + Σ_{r<t} a_r' E_r, so its pre-activations are
a_t V + Σ_{r<t} (a_t · a_r) E_r. Two matrix products and a Gram matrix therefore give the same
updates as one pass over V for each row.

V lags by one block, so that its products do not wait for the current block's deltas. While thread 0
takes one block's rows through the upper layers, the other threads apply the previous block's
update and compute the next block's products. Each shared buffer has two halves, used alternately.
"""

from typing import Any

from .activations import activate, apply_slope
from .dropout import get_mask_key
from .gather import gather_dense, gather_sparse, gather_targets
from .jit import inlined, internal_kernel, kernel
from .layout import (
    Architecture,
    CSRArrays,
    Dropout,
    Float32Array,
    Objective,
    Optimizer,
    Samples,
    Schedule,
    Shard,
    ThreadContext,
)
from .linear import clear, multiply_dense, multiply_row, multiply_sparse, transpose
from .losses import compute_row_loss
from .network import (
    get_layer_units,
    get_layer_weights,
    get_shard_weights,
    slice_columns,
    slice_rows,
)
from .simd import (
    LANES,
    Matrix,
    Row,
    flush_subnormals,
    fma,
    load,
    padded,
    restore_float_mode,
    single,
    splat,
    store,
    store_totals,
    transposed,
    view,
    window,
)
from .threads import get_thread_range, wait_at_barrier
from .workspace import PerSampleScratch


@inlined
def backward_and_update(weights: Matrix, units: Row, above: Row, deltas: Row, step: float) -> None:
    """deltas = weights @ above, then weights += step * outer(units, above), in one pass."""
    for i in range(0, weights.rows, 4):
        w0, w1, w2, w3 = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        a0, a1, a2, a3 = units[i], units[i + 1], units[i + 2], units[i + 3]
        sum0 = sum1 = sum2 = sum3 = splat(0)
        for j in range(0, weights.columns, LANES):
            delta = load(above, j)
            update = delta * step
            x0, x1, x2, x3 = load(w0, j), load(w1, j), load(w2, j), load(w3, j)
            sum0, sum1 = fma(x0, delta, sum0), fma(x1, delta, sum1)
            sum2, sum3 = fma(x2, delta, sum2), fma(x3, delta, sum3)
            store(w0, j, fma(a0, update, x0))
            store(w1, j, fma(a1, update, x1))
            store(w2, j, fma(a2, update, x2))
            store(w3, j, fma(a3, update, x3))
        store_totals(deltas, i, sum0, sum1, sum2, sum3)


@inlined
def get_layer_row(layer: Any, buffer: Float32Array, row: int) -> Row:
    return get_layer_units(layer, buffer, row, row + 1)[0]


@inlined
def forward_row(
    net: Architecture,
    weights: Float32Array,
    units: Float32Array,
    row: int,
    dropout: Dropout,
    sample: int,
    scale: float,
) -> Row:
    """From a row's pre-activations in the first layer to its outputs."""
    layers = net.layers
    below = get_layer_row(layers[0], units, row)
    for depth in range(1, len(layers)):
        layer, key = layers[depth], get_mask_key(dropout.seed, sample, depth)
        activate(net.hidden_activation, below, layer.inputs, 1.0, dropout.hidden, key)
        w, above = get_layer_weights(layer, weights), get_layer_units(layer, units, row, row + 1)
        multiply_row(below, w, slice_columns(above, 0, w.columns)[0], False, scale)
        below = above[0]
    if net.output_activation:
        activate(net.output_activation, below, layers[len(layers) - 1].outputs, 1.0, 0.0, 0)
    return below


@inlined
def backward_row(
    net: Architecture,
    weights: Float32Array,
    units: Float32Array,
    deltas: Float32Array,
    row: int,
    dropout: float,
    scale: float,
    step: float,
) -> None:
    """From a row's output deltas to those of the first layer. The upper layers take their step."""
    layers = net.layers
    for depth in range(len(layers) - 1, 0, -1):
        layer, lower_layer = layers[depth], layers[depth - 1]
        below = get_layer_row(lower_layer, units, row)
        delta = get_layer_row(lower_layer, deltas, row)
        above = get_layer_row(layer, deltas, row)
        backward_and_update(get_layer_weights(layer, weights), below, above, delta, step)
        factor = scale if depth > 1 else scale * step
        apply_slope(net.hidden_activation, below, delta, layer.inputs, dropout, factor)


@internal_kernel
def add_sparse_outer(batch: CSRArrays, row: int, deltas: Row, weights: Matrix) -> None:
    for k in range(batch.indptr[row], batch.indptr[row + 1]):
        value, w = batch.values[k], weights[batch.indices[k]]
        for j in range(0, w.columns, LANES):
            store(w, j, fma(value, load(deltas, j), load(w, j)))


@inlined
def copy_rows(source: Matrix, target: Matrix, top: int, count: int) -> None:
    for i in range(top, top + count):
        for j in range(0, min(source.columns, target.columns), LANES):
            store(target[i], j, load(source[i], j))


@internal_kernel
def prepare_block(
    batch: Matrix,
    top: int,
    v: Matrix,
    out: Matrix,
    scratch: PerSampleScratch,
    context: ThreadContext,
) -> None:
    """out = batch @ v, and some of the batch's rows of the Gram matrix, which begin at `top`."""
    multiply_dense(batch, v, out, False)
    if context.thread or context.size == 1:
        worker_context = ThreadContext(
            max(0, context.thread - 1), max(1, context.size - 1), context.counters
        )
        start, stop = get_thread_range(worker_context, batch.rows, 4)
        both_blocks, block_rows = view(scratch.transposed_batch), len(scratch.targets)
        block = window(view(scratch.batch), top, top + block_rows, 0, both_blocks.rows)
        transpose(block, slice_columns(both_blocks, top, top + block_rows))
        gram = slice_rows(view(scratch.gram), top + start, top + stop)
        multiply_dense(slice_rows(batch, start, stop), both_blocks, gram, False)


@kernel
def train_per_sample(
    net: Architecture,
    weights: Float32Array,
    optimizer: Optimizer,
    objective: Objective,
    dropout: Dropout,
    samples: Samples,
    schedule: Schedule,
    scale: float,
    shard: Shard,
    scratch: PerSampleScratch,
    context: ThreadContext,
) -> float:
    """V is up to date after each of the schedule's steps. Return the new scale on thread 0."""
    mode = flush_subnormals()
    layers, units, deltas = net.layers, scratch.units, scratch.deltas
    upper = len(layers) - 1
    first, last = layers[0], layers[upper]
    gram, targets, batch = view(scratch.gram), view(scratch.targets), view(scratch.batch)
    source = view(samples.inputs.dense)
    block_rows, is_dense, n_inputs = targets.rows, source.rows > 0, first.inputs + 1
    v, width = get_shard_weights(first, shard), padded(first.outputs)
    pre_activations = slice_columns(get_layer_units(first, units, 0, 2 * block_rows), 0, width)
    layer_deltas = slice_columns(get_layer_units(first, deltas, 0, 2 * block_rows), 0, width)
    products, updates = view(scratch.products), view(scratch.updates)

    for step in range(len(schedule.starts) - 1):
        begin, end = schedule.starts[step], schedule.starts[step + 1]
        current, other = block_rows, 0  # the first rows of the buffers' halves
        for start in range(begin - block_rows, end + block_rows, block_rows):
            size, sample_index = min(block_rows, end - start), schedule.samples_before + start
            if context.thread == 0 and begin <= start < end:
                rows = schedule.order[start : start + size]
                gather_targets(samples.targets, rows, targets, last.outputs, objective.floor)
                if not is_dense:
                    gather_sparse(
                        samples.inputs.sparse, rows, scratch.sparse_batch, dropout, sample_index
                    )
                else:
                    copy_rows(products, pre_activations, current, size)
                if is_dense and start > begin:
                    multiply_dense(
                        window(gram, current, current + size, other, other + block_rows),
                        slice_rows(layer_deltas, other, other + block_rows),
                        slice_rows(pre_activations, current, current + size),
                        True,
                    )
                for i in range(block_rows):
                    clear(layer_deltas[current + i])
                block_gram = window(gram, current, current + size, current, current + block_rows)
                for i in range(size):
                    row, row_scale = current + i, single(scale)
                    scale *= optimizer.shrink
                    rate = single(-optimizer.rate / scale)
                    if not is_dense:
                        sums = slice_rows(pre_activations, row, row + 1)
                        multiply_sparse(scratch.sparse_batch, i, v, net.arange, sums, False)
                    earlier = slice_rows(
                        layer_deltas, current, current + (i + 3) // 4 * 4 * is_dense
                    )
                    multiply_row(block_gram[i], earlier, pre_activations[row], True, row_scale)
                    outputs = forward_row(
                        net, weights, units, row, dropout, sample_index + i, row_scale
                    )

                    # The first layer's deltas include the rate, as later rows need them so.
                    weight, delta = samples.weights[rows[i]], get_layer_row(last, deltas, row)
                    factor = weight if upper else weight * rate
                    arguments = objective, outputs, targets[i], delta, factor
                    schedule.losses[start + i] = weight * compute_row_loss(
                        objective.loss, arguments
                    )
                    backward_row(net, weights, units, deltas, row, dropout.hidden, row_scale, rate)
                    if not is_dense:
                        add_sparse_outer(scratch.sparse_batch, i, layer_deltas[row], v)
                copy_rows(layer_deltas, updates, current, size * is_dense)

            if is_dense and (context.thread or v.columns):
                if start > begin:
                    bottom = other + min(block_rows, end - start + block_rows)
                    inputs = transposed(window(batch, other, bottom, 0, n_inputs))
                    previous = window(updates, other, bottom, shard.left, shard.right)
                    multiply_dense(inputs, previous, slice_rows(v, 0, n_inputs), True)
                if start + block_rows < end:
                    rows = schedule.order[start + block_rows : min(start + 2 * block_rows, end)]
                    inputs = slice_rows(batch, other, other + len(rows))
                    gather_dense(
                        source, rows, inputs, first.inputs, dropout, sample_index + block_rows
                    )
                    out = window(products, other, other + len(rows), shard.left, shard.right)
                    prepare_block(
                        slice_columns(inputs, 0, n_inputs), other, v, out, scratch, context
                    )
            wait_at_barrier(context)
            current, other = other, current
    restore_float_mode(mode)
    return scale
