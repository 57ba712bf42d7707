"""The first layer under sparse mini-batches: only the rows of the batch's features are touched.

Under SGD with momentum the other rows change too, lazily, when their feature next appears.
"""

from .jit import internal_kernel, kernel
from .layout import (
    FIRST_MOMENT,
    WEIGHTS,
    CSRArrays,
    Float32Array,
    Int32Array,
    Optimizer,
    Shard,
)
from .linear import multiply_sparse
from .optimizers import Weights, apply_optimizer_step
from .simd import LANES, Matrix, fma, load, matrix, prefetch_item, store, unsigned
from .workspace import IDLE_BASE, PREFETCH_ROWS, FeatureGroups, LazyMomentumState


@internal_kernel
def group_by_feature(batch: CSRArrays, rows: int, grouped: FeatureGroups) -> int:
    """Fill `grouped` by a counting sort, and return the number of distinct features."""
    entries, features, slots, entry_slots = grouped
    ends, groups = entries.indptr, 0
    for k in range(batch.indptr[rows]):  # whether a feature is new is too random for a branch
        feature = unsigned(batch.indices[k])
        features[groups], ends[groups + 1] = feature, 0
        is_new = slots[feature] == 0
        groups += is_new
        slot = slots[feature] + is_new * groups
        slots[feature] = entry_slots[k] = slot
        ends[unsigned(slot)] += 1
    # Counts become starts, shifted right by one, and grow into ends as the entries are placed.
    offset = 0
    for group in range(groups):
        offset, ends[group + 1] = offset + ends[group + 1], offset
        slots[unsigned(features[group])] = 0
    for i in range(rows):
        for k in range(batch.indptr[i], batch.indptr[i + 1]):
            slot = unsigned(entry_slots[k])
            entry = unsigned(ends[slot])
            entries.indices[entry], entries.values[entry] = i, batch.values[k]
            ends[slot] += 1
    return groups


@internal_kernel
def apply_lazy_updates(
    shard: Shard, lazy_momentum: LazyMomentumState, feature: int, step: int, scale: float
) -> None:
    """Bring a feature's weights up to `step`."""
    n_idle_steps = step - lazy_momentum.current_steps[feature]
    digit = 0
    momentum_decay = 1.0
    weight_change = 0.0
    while n_idle_steps:
        power = lazy_momentum.powers[digit, n_idle_steps % IDLE_BASE]
        momentum_decay, weight_change = (
            momentum_decay * power[0, 0],
            momentum_decay * power[1, 0] + weight_change * power[1, 1],
        )
        n_idle_steps, digit = n_idle_steps // IDLE_BASE, digit + 1
    start, width = feature * shard.stride, (shard.right - shard.left) * (digit > 0)
    weights = matrix(shard.state[WEIGHTS], start, 1, width)[0]
    momenta = matrix(shard.state[FIRST_MOMENT], start, 1, width)[0]
    for j in range(0, width, LANES):
        store(weights, j, fma(weight_change / scale, load(momenta, j), load(weights, j)))
        store(momenta, j, load(momenta, j) * momentum_decay)
    lazy_momentum.current_steps[feature] = step


@internal_kernel
def update_batch_features(
    shard: Shard, lazy_momentum: LazyMomentumState, features: Int32Array, step: int, scale: float
) -> None:
    """Bring these features' weights up to `step`, and note that they will take the next one."""
    for g in range(len(features) if len(lazy_momentum.powers) else 0):
        prefetch_item(
            lazy_momentum.current_steps, features[min(g + PREFETCH_ROWS, len(features) - 1)]
        )
        apply_lazy_updates(shard, lazy_momentum, features[g], step, scale)
        lazy_momentum.current_steps[features[g]] += 1


@kernel
def flush_lazy_updates(
    shard: Shard, lazy_momentum: LazyMomentumState, step: int, scale: float
) -> None:
    """Bring all of a shard up to `step`."""
    for feature in range(len(lazy_momentum.current_steps)):
        apply_lazy_updates(shard, lazy_momentum, feature, step, scale)


@internal_kernel
def update_sparse(
    by_feature: CSRArrays,
    features: int,
    deltas: Matrix,
    arange: Int32Array,
    optimizer: Optimizer,
    w: Weights,
    buffer: Float32Array,
) -> None:
    """One step for the batch's features, which are the listed rows of the weights."""
    for top in range(0, features, PREFETCH_ROWS):
        gradient = matrix(buffer, 0, min(PREFETCH_ROWS, features - top), deltas.columns)
        multiply_sparse(by_feature, top, deltas, arange, gradient, False)
        apply_optimizer_step(optimizer, w, top, 0, gradient, PREFETCH_ROWS, 0)
