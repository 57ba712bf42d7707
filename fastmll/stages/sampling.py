"""A weighted sample of each row's labels, for fitting a stage under very many labels."""

import numpy as np

from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.matrices import gather_columns, get_entry_rows
from ..data.targets import Labels, drop_unknown_labels

N_POSITIVE, N_RANDOM = 12, 12
N_SAMPLED = N_POSITIVE + N_RANDOM


def draw_labels(labels: Labels, seed: int) -> Int64Array:
    """Return some of each row's positives, and a few random labels that represent the others."""
    n_rows, n_labels = labels.shape
    rng = np.random.default_rng(seed)
    drawn = rng.integers(n_labels, size=(n_rows, N_SAMPLED))
    positives = drop_unknown_labels(labels)
    rows, first_ranks = get_entry_rows(positives), rng.integers(n_labels, size=n_rows)
    ranks = (np.arange(positives.nnz) + first_ranks[rows]) % np.diff(positives.indptr)[rows]
    is_sampled = ranks < N_POSITIVE
    drawn[rows[is_sampled], ranks[is_sampled]] = positives.indices[is_sampled]
    return drawn


def weigh_labels(
    labels: Labels, columns: Int64Array, n_selected: int
) -> tuple[Float32Array, Float32Array]:
    """Return each pair's target and weight. An unknown label has a weight of 0.

    The first `n_selected` columns have a weight of 1, and any others come from `draw_labels`.
    """
    targets = gather_columns(labels, columns).toarray()
    weights = (targets >= 0).astype(np.float32)
    if n_selected < columns.shape[1]:
        selected, drawn = np.hsplit(columns, [n_selected])
        counts = np.diff(drop_unknown_labels(labels).indptr)[:, None]
        is_positive = np.arange(N_POSITIVE) < counts
        weights[:, n_selected:-N_RANDOM] *= is_positive * np.maximum(counts / N_POSITIVE, 1)
        weights[:, -N_RANDOM:] *= (targets[:, -N_RANDOM:] == 0) * (labels.shape[1] / N_RANDOM)
        weights[:, n_selected:] *= (drawn[:, :, None] != selected[:, None]).all(axis=2)
    return np.nan_to_num(targets), weights
