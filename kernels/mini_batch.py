"""Mini-batch training, on one thread or on a group of threads.

Each thread owns some units of every layer. It computes their activations and their deltas, and it
alone touches the weights out of them, and those into them in the first layer: so no weight leaves
its core's cache. The losses are partitioned by sample.

Every sum is taken in one order, so results are bitwise identical for any number of threads.
"""

from .activations import activate, apply_slope
from .column_embedding import accumulate_deltas, build_table, look_up_channels, update_embedding
from .dense_layer import (
    NO_SPARSE_OPERAND,
    SPARSE_DELTAS,
    SPARSE_INPUTS,
    backward,
    forward,
    pipelined_forward,
    update_dense,
)
from .dropout import NO_MASK, draw_retained_units, get_mask_key
from .gather import gather_dense, gather_sparse, gather_targets
from .jit import inlined, internal_kernel, kernel
from .layout import (
    CHANNELS,
    GATE_ROW,
    IDENTITY,
    RELU,
    TABLE_ROWS,
    Architecture,
    Dropout,
    Float32Array,
    Float32Matrix,
    Objective,
    Optimizer,
    Samples,
    Schedule,
    Shard,
    ThreadContext,
)
from .linear import multiply_sparse
from .losses import compute_row_loss
from .network import get_layer_units, slice_columns, slice_rows
from .optimizers import Weights, get_step_optimizer, get_weight_views
from .simd import (
    LANES,
    Matrix,
    flush_subnormals,
    matrix,
    padded,
    restore_float_mode,
    single,
    view,
    window,
)
from .sparse_deltas import backward_and_update_sparse, sparsify_deltas
from .sparse_layer import group_by_feature, update_batch_features, update_sparse
from .threads import get_block_count, get_thread_range, wait_at_barrier
from .workspace import (
    MiniBatchScratch,
    ThinnedNetwork,
)


@internal_kernel
def draw_batch_masks(
    net: Architecture, dropout: Dropout, sample: int, thinned: ThinnedNetwork
) -> None:
    """Draw the masks of the batch that begins with this sample."""
    for depth in range(len(net.layers) - 1):
        if thinned.has_batch_mask[depth]:
            units, retained = net.layers[depth].outputs, thinned.retained[depth]
            key = get_mask_key(dropout.seed, sample, depth + 1)
            count = draw_retained_units(units, dropout.hidden, key, retained)
            thinned.layers[depth].outputs = thinned.layers[depth + 1].inputs = count
            for end in range(2):
                bound, index = thinned.unit_ranges[depth, end], 0
                while index < count and retained[index] < bound:
                    index += LANES
                thinned.retained_ranges[depth, end] = index if bound <= units else padded(count + 1)
    if thinned.has_batch_mask[0]:
        left = thinned.retained_ranges[0, 0]
        for j in range(0, thinned.retained_ranges[0, 1] - left, LANES):
            thinned.retained[len(net.layers), j] = (
                thinned.retained[0, left + j] - thinned.unit_ranges[0, 0]
            )


@inlined
def get_nonlinearity(net: Architecture, dropout: Dropout, depth: int) -> tuple[int, float]:
    """The activation and the dropout rate of a hidden layer. Embeddings count as inputs."""
    if net.is_embedded and not depth:
        return IDENTITY, dropout.inputs
    return net.hidden_activation, dropout.hidden


@inlined
def get_thread_columns(m: Matrix, thinned: ThinnedNetwork, depth: int) -> Matrix:
    """This thread's columns of a matrix that has one for each unit of a layer."""
    left, right = thinned.retained_ranges[depth, 0], thinned.retained_ranges[depth, 1]
    return slice_columns(m, min(left, m.columns), min(right, m.columns))


@internal_kernel
def get_thread_weights(state: Float32Array, thinned: ThinnedNetwork, depth: int) -> Weights:
    """This thread's rows of an upper layer."""
    layer = thinned.layers[depth]
    rows = thinned.retained[depth - 1, thinned.retained_ranges[depth - 1, 0] :]
    is_thinned = thinned.has_batch_mask[depth - 1] or thinned.has_batch_mask[depth]
    return get_weight_views(
        state, layer.start, layer.rows, layer.stride, rows, thinned.retained[depth], is_thinned
    )


@kernel
def train_mini_batch(
    net: Architecture,
    state: Float32Matrix,
    optimizer: Optimizer,
    objective: Objective,
    dropout: Dropout,
    samples: Samples,
    schedule: Schedule,
    scale: float,
    shard: Shard,
    thinned: ThinnedNetwork,
    scratch: MiniBatchScratch,
    context: ThreadContext,
) -> float:
    """Return the new scale."""
    mode, blocks = flush_subnormals(), get_block_count(context)
    layers, units, deltas, buffer = thinned.layers, scratch.units, scratch.deltas, scratch.buffer
    upper = len(layers) - 1
    first, last = layers[0], layers[upper]
    targets, batch, source = view(scratch.targets), view(scratch.batch), view(samples.inputs.dense)
    dense, grouped, sparse_batch = source.rows > 0, scratch.groups, scratch.sparse_batch
    features = grouped.features  # dense rows have them all
    v = get_weight_views(
        shard.state,
        0,
        first.rows,
        shard.stride,
        features,
        thinned.retained[upper + 1],
        thinned.has_batch_mask[0],
    )
    threshold, index_buffer = scratch.sparse_deltas.threshold, scratch.index_buffer
    relu_deltas = SPARSE_DELTAS if net.hidden_activation == RELU else NO_SPARSE_OPERAND
    n_channels = (shard.right - shard.left) * net.is_embedded
    table = matrix(buffer, 0, TABLE_ROWS, n_channels)
    gradient = matrix(buffer, TABLE_ROWS * n_channels, GATE_ROW + 1, n_channels)

    for k in range(len(schedule.starts) - 1):
        start, step = schedule.starts[k], schedule.steps_before + k
        rows = schedule.order[start : schedule.starts[k + 1]]
        size, sample_index, groups = len(rows), schedule.samples_before + start, 0
        draw_batch_masks(net, dropout, sample_index, thinned)

        # Forward through the first layer.
        inputs = batch
        width = padded(first.outputs)
        pre_activations = get_thread_columns(
            slice_columns(get_layer_units(first, units, 0, size), 0, width), thinned, 0
        )
        if net.is_embedded:
            gather_dense(
                source, rows, batch, first.outputs // CHANNELS, Dropout(0.0, 0.0, 0), sample_index
            )
            left, right = min(shard.left, first.outputs), min(shard.right, first.outputs)
            inputs = window(batch, 0, size, left // CHANNELS, right // CHANNELS)
            build_table(v.values, scale, table)
            look_up_channels(inputs, table, pre_activations)
        elif dense:
            inputs = window(batch, 0, size, 0, first.inputs + 1)
            gather_dense(source, rows, batch, first.inputs, dropout, sample_index)
            forward(inputs, v, 0, pre_activations, False, False, index_buffer, buffer)
        else:
            gather_sparse(samples.inputs.sparse, rows, sparse_batch, dropout, sample_index)
            groups = group_by_feature(sparse_batch, size, grouped)
            update_batch_features(shard, scratch.lazy_momentum, features[:groups], step, scale)
            multiply_sparse(sparse_batch, 0, v.values, v.columns, pre_activations, False)

        # Forward through the upper layers.
        for depth in range(1, upper + 1):
            layer, left = layers[depth], thinned.retained_ranges[depth - 1, 0]
            hidden = get_thread_columns(
                get_layer_units(layers[depth - 1], units, 0, size), thinned, depth - 1
            )
            count, key = layer.inputs - left, NO_MASK
            kind, rate = get_nonlinearity(net, dropout, depth - 1)
            for i in range(size):
                if not thinned.has_batch_mask[depth - 1]:
                    key = get_mask_key(dropout.seed, sample_index + i, depth) + left
                activate(kind, hidden[i], count, scale, rate, key)
            hidden = slice_columns(hidden, 0, min(hidden.columns, count + 1))
            above = slice_columns(get_layer_units(layer, units, 0, size), 0, padded(layer.outputs))
            w = get_thread_weights(state, thinned, depth)
            blocks = pipelined_forward(
                hidden, w, above, left > 0, kind == RELU, index_buffer, buffer, context, blocks
            )
            if depth < upper:
                wait_at_barrier(context)

        # The losses.
        top, bottom = get_thread_range(context, size, 1)
        gather_targets(samples.targets, rows[top:bottom], targets, last.outputs, objective.floor)
        outputs = get_layer_units(last, units, 0, size)
        layer_deltas = get_layer_units(last, deltas, 0, size)
        wait_at_barrier(context)
        for i in range(top, bottom):
            if net.output_activation or scale != 1:
                activate(net.output_activation, outputs[i], last.outputs, scale, 0.0, NO_MASK)
            weight = samples.weights[rows[i]]
            row = objective, outputs[i], targets[i - top], layer_deltas[i], weight / single(size)
            schedule.losses[start + i] = weight * compute_row_loss(objective.loss, row)
            if threshold:
                key = get_mask_key(dropout.seed, sample_index + i, upper + 1)
                sparsify_deltas(layer_deltas[i], single(threshold / size), key)
        wait_at_barrier(context)

        # Backward through the upper layers, each of which then takes its step.
        step_optimizer = get_step_optimizer(optimizer, step + 1, scale * optimizer.shrink)
        for depth in range(upper, 0, -1):
            layer, lower_layer = layers[depth], layers[depth - 1]
            hidden = get_thread_columns(
                get_layer_units(lower_layer, units, 0, size), thinned, depth - 1
            )
            below = get_thread_columns(
                get_layer_units(lower_layer, deltas, 0, size), thinned, depth - 1
            )
            w = get_thread_weights(state, thinned, depth)
            count = layer.inputs - thinned.retained_ranges[depth - 1, 0]
            thread_deltas = slice_columns(below, 0, min(padded(count), below.columns))
            n_inputs = min(hidden.columns, count + 1)
            above = slice_columns(layer_deltas, 0, padded(layer.outputs))
            kind, rate = get_nonlinearity(net, dropout, depth - 1)
            if threshold and depth == upper:
                backward_and_update_sparse(
                    hidden,
                    n_inputs,
                    above,
                    thread_deltas,
                    step_optimizer,
                    w,
                    scratch.sparse_deltas,
                    index_buffer,
                    buffer,
                )
            else:
                backward(slice_columns(layer_deltas, 0, layer.outputs), w, thread_deltas, buffer)
                operand = relu_deltas if depth < upper else NO_SPARSE_OPERAND
                operand = SPARSE_INPUTS if kind == RELU else operand
                update_dense(
                    hidden, n_inputs, operand, above, step_optimizer, w, index_buffer, buffer
                )
            for i in range(size):
                apply_slope(kind, hidden[i], below[i], count, rate, scale)
            layer_deltas = get_layer_units(lower_layer, deltas, 0, size)
            if depth > 1:
                wait_at_barrier(context)

        # The first layer's step.
        layer_deltas = get_thread_columns(slice_columns(layer_deltas, 0, width), thinned, 0)
        if net.is_embedded:
            accumulate_deltas(inputs, layer_deltas, table)
            update_embedding(
                table, view(scratch.gate_penalties), scale, step_optimizer, v, gradient
            )
        elif dense:
            operand = relu_deltas if upper else NO_SPARSE_OPERAND
            update_dense(
                slice_rows(batch, 0, size),
                inputs.columns,
                operand,
                layer_deltas,
                step_optimizer,
                v,
                index_buffer,
                buffer,
            )
        else:
            update_sparse(
                grouped.entries, groups, layer_deltas, net.arange, step_optimizer, v, buffer
            )
        scale *= optimizer.shrink
    restore_float_mode(mode)
    return scale
