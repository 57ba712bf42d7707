"""What hidden_layer_sizes="auto" selects: networks, the sparse linear model, or both."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.matrices import subsample_rows, to_csr
from ..data.statistics import compute_idf
from ..data.targets import sum_rows
from ..data.training_data import TrainingData
from .defaults import LONG_TAIL_LABELS
from .table_detection import is_tabular

# From this many sparse features or labels, networks gain too little for their cost.
WIDE_FEATURES = 10_000
WIDE_NORMALIZED_FEATURES = 2_000
WIDE_STREAMING_FEATURES = 4_000  # each call of partial_fit copies all the weights
MIN_SPARSE_LINEAR_FEATURES = 200  # with fewer, the sparse linear model adds nothing
CATEGORY_WEIGHT = 0.3  # relative to a text of unit norm


class ScorerSelection(NamedTuple):
    feature_weights: Float32Array | None = None  # of the sparse linear model, if it is selected
    has_networks: bool = True
    network_columns: Int64Array | None = None  # if not all
    embeds_columns: bool = False


def select_scorers(
    data: TrainingData, is_streaming: bool, has_holdout: bool, can_embed: bool
) -> ScorerSelection:
    """An optional blend is selected only if there are held-out rows to fit it on."""
    encoder, n_features = data.signature.encoder, data.X.shape[1]
    if encoder and encoder.text_columns:
        n_non_text = encoder.layout.n_features
        weights = (np.arange(n_features) >= n_non_text).astype(np.float32)
        for start, stop in encoder.layout.category_ranges:
            weights[start:stop] = CATEGORY_WEIGHT
        if weights.all():
            return ScorerSelection(weights, has_networks=False)
        columns = np.arange(n_non_text)
        embeds_columns = can_embed and is_tabular(data.select_columns(columns))
        return ScorerSelection(weights, True, columns, embeds_columns)
    if can_embed and is_tabular(data):
        return ScorerSelection(embeds_columns=True)
    if n_features < MIN_SPARSE_LINEAR_FEATURES or not data.statistics.is_mostly_zero:
        return ScorerSelection()
    # Embeddings and measurements, unlike the most frequent words, are signed or never zero.
    statistics = data.statistics
    is_dense = statistics.is_continuous & (
        (statistics.minimum < 0) | (statistics.nonzero_count == statistics.known_count)
    )
    if _has_unit_norm_rows(data, ~is_dense):
        weights, min_features = (~is_dense).astype(np.float32), WIDE_NORMALIZED_FEATURES
    else:
        weights = ~is_dense * _compute_idf_weights(data)
        min_features = WIDE_STREAMING_FEATURES if is_streaming else WIDE_FEATURES
    if n_features >= min_features or data.labels.shape[1] >= LONG_TAIL_LABELS:
        has_dense = bool(is_dense.any())
        return ScorerSelection(weights, has_dense, np.flatnonzero(is_dense) if has_dense else None)
    return ScorerSelection(weights if has_holdout else None)


def _has_unit_norm_rows(data: TrainingData, column_mask: NDArray[np.bool_]) -> bool:
    """As TF-IDF has."""
    sample = to_csr(data.X[subsample_rows(data.rows, 200)])
    squares = np.clip(np.nan_to_num(sample.data), -9, 9) ** 2 * column_mask[sample.indices]
    norms = sum_rows(sample, squares)
    return bool(
        sample.nnz
        and np.mean(np.isclose(norms, 1, 0.01) | (norms == 0)) > 0.9
        and np.median(sample.data[:1000]) < 1
    )


def _compute_idf_weights(data: TrainingData) -> Float32Array:
    """They convert counts to TF-IDF, whatever each column's unit."""
    statistics = data.statistics
    idf = compute_idf(statistics.nonzero_count, statistics.n_rows)
    magnitudes = np.where(
        statistics.nonzero_count, statistics.compute_typical_magnitudes(data.X), 1
    )
    return np.minimum(idf / magnitudes, 1e30).astype(np.float32)
