"""Selecting the coefficients: each feature gets the labels that occur with it most."""

from functools import partial
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from fastmll_kernels.cython.sparsity import update_sparsity_pattern
from fastmll_kernels.layout import EMPTY_CSR, CSRArrays, Float32Array, Int32Array, Int64Array

from ...data.matrices import build_csr, get_csr_arrays, get_entry_rows, replace_values, stack_rows
from ...data.shards import Shard, ShardView
from ...data.targets import LabelCounts, Labels
from ...data.training_data import TrainingData
from ...parallel import parallel_map, resolve_n_jobs
from .rows import Rows, prepare_shard
from .scorer import SparseLinearModel, SparseLinearSettings

RESERVED_BYTES = 200e6  # of the memory limit, for the libraries
BYTES_PER_COEFFICIENT = 75  # of the remainder: training has several copies, and the rows too
BYTES_PER_ENTRY = 8


def select_coefficients(
    previous: SparseLinearModel | None,
    rows: Rows,
    counts: LabelCounts,
    settings: SparseLinearSettings,
) -> tuple[CSRArrays, Float32Array]:
    """Return the coefficients and Adagrad's sums. New ones may replace a few of the smallest."""
    n_inputs = len(settings.feature_weights) + 1
    old = previous.coef if previous else _make_empty_coefficients(n_inputs)
    sizes, indices, origins = _update_pattern(
        _as_matrix(rows.inputs, n_inputs).tocsc(),
        _weigh_labels(rows.labels, rows.weights),
        counts,
        old,
        settings.max_nonzeros,
        1 + int(settings.max_nonzeros * len(rows.weights) / counts.n_rows / 2),
    )
    state = previous.state if previous else None
    old_squared_gradients = state.sum_squared_gradients if state else np.zeros(0, np.float16)
    # A new coefficient has the origin -1, which takes the appended initial value.
    values = np.append(old.values, np.float32(0)).take(origins)
    squared_gradients = np.concatenate([old_squared_gradients, [1]], dtype=np.float32).take(origins)
    return CSRArrays(np.append(0, sizes.cumsum()), indices, values), squared_gradients


def select_sharded_coefficients(
    data: TrainingData, settings: SparseLinearSettings
) -> tuple[CSRArrays, Float32Array, Int64Array]:
    """Transpose the shards into ranges of features. Also returns each input's row count."""
    assert data.shards
    engine, counts, calls = data.shards.engine, data.counts, list(zip(data.shards.handles))
    shared = data.shards.make_view(data.weights), settings.feature_weights
    input_counts = engine.reduce_results(_count_inputs, add, calls, *shared)
    labels_per_row = counts.positive.sum() / counts.n_rows
    max_nonzeros = _find_cap(
        np.minimum(input_counts * labels_per_row, settings.max_nonzeros),
        (engine.memory_limit - RESERVED_BYTES) / BYTES_PER_COEFFICIENT,
    )
    # Each range needs the labels of all the rows that are used, so those are bounded.
    max_rows = 2 * engine.block_bytes / BYTES_PER_ENTRY / (labels_per_row + 1)
    max_label_rows = _find_cap(counts.positive, max_rows) if counts.n_rows > max_rows else np.inf
    rates = np.minimum(max_label_rows / np.maximum(counts.positive, 1e-30), 1)
    n_blocks = BYTES_PER_ENTRY * input_counts.sum() / engine.block_bytes
    n_ranges = engine.n_workers * int(
        1 + n_blocks * min(1, max_rows / counts.n_rows) * 2 // engine.n_workers
    )
    quantiles = np.linspace(0, input_counts.sum(), n_ranges + 1)[1:-1]
    bounds = [0, *input_counts.cumsum().searchsorted(quantiles).tolist(), len(input_counts)]
    *ranges, labels = engine.map_parts(_split_features, n_ranges + 1, calls, *shared, rates, bounds)
    all_labels = engine.submit_task(_stack_labels, *labels)
    arguments = all_labels, counts, int(min(max_nonzeros, settings.max_nonzeros))
    results = engine.iterate_results(_select_range, ([*pieces, *arguments] for pieces in ranges))
    sizes, indices = map(np.concatenate, zip(*results, strict=True))
    coef = CSRArrays(np.append(0, sizes.cumsum()), indices, np.zeros(len(indices), np.float32))
    return coef, np.ones(len(indices), np.float32), input_counts


def _find_cap(values: Any, max_total: float) -> float:
    """Return the largest cap, at least 1, under which the values sum to at most `max_total`."""
    ordered = np.sort(values)
    caps = (max_total - (ordered.cumsum() - ordered)) / np.arange(len(ordered), 0, -1)
    return max(1.0, next(iter(caps[caps < ordered]), np.inf))


def _make_empty_coefficients(n_inputs: int) -> CSRArrays:
    return EMPTY_CSR._replace(indptr=np.zeros(n_inputs + 1, np.int64))


def _as_matrix(inputs: CSRArrays, n_inputs: int) -> sparse.csr_array:
    nnz = inputs.indptr[-1]
    return build_csr((inputs.indptr, inputs.indices[:nnz], inputs.values[:nnz]), n_inputs)


def _weigh_labels(labels: Labels, weights: Float32Array) -> Labels:
    entry_weights = np.repeat(weights, np.diff(labels.indptr))
    return replace_values(labels, np.nan_to_num(labels.data) * entry_weights)


def _update_pattern(
    X: sparse.csc_array,
    labels: Labels,
    counts: LabelCounts,
    old: CSRArrays,
    max_nonzeros: int,
    n_swaps: int,
) -> tuple[Any, ...]:
    by_feature, rarity = get_csr_arrays(X), ((counts.positive + 1) ** -0.5).astype(np.float32)
    arguments = by_feature, get_csr_arrays(labels), rarity, old, max_nonzeros, n_swaps
    select_range = partial(update_sparsity_pattern, *arguments)
    quantiles = np.linspace(0, X.nnz, resolve_n_jobs() * 2 + 1)[:-1]
    bounds = [*np.searchsorted(by_feature.indptr, quantiles), X.shape[1]]
    results = parallel_map(lambda bounds: select_range(*bounds), pairwise(bounds))
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def _count_inputs(shard: Shard, view: ShardView, feature_weights: Float32Array) -> Int64Array:
    return prepare_shard(shard, view, feature_weights).count_inputs(len(feature_weights) + 1)


def _split_features(
    shard: Shard, view: ShardView, feature_weights: Float32Array, rates: Any, bounds: list[int]
) -> list[Any]:
    """A row is used at the highest rate among its labels, and weighted by the inverse of that."""
    labels, row_rates = shard.labels, np.zeros(len(shard.weights))
    np.maximum.at(row_rates, get_entry_rows(labels), rates[labels.indices] * (labels.data > 0))
    is_used = np.random.default_rng(len(row_rates)).random(len(row_rates)) < row_rates
    weights = (shard.weights * is_used / np.maximum(row_rates, 1e-30)).astype(np.float32)
    rows = prepare_shard(shard._replace(weights=weights), view, feature_weights)
    X = _as_matrix(rows.inputs, bounds[-1]).tocsc()
    pieces = [X[:, start:stop] for start, stop in pairwise(bounds)]
    return [*pieces, _weigh_labels(rows.labels, rows.weights)]


def _stack_labels(*blocks: Labels) -> Labels:
    return stack_rows(blocks)


def _select_range(*arguments: Any) -> tuple[Int64Array, Int32Array]:
    *pieces, labels, counts, max_nonzeros = arguments
    X = sparse.vstack(pieces, "csc")
    old = _make_empty_coefficients(X.shape[1])
    sizes, indices, _ = _update_pattern(X, labels, counts, old, max_nonzeros, 0)
    return sizes, indices
