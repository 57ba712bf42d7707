"""Each row's highest scores."""

import numpy as np

from fastmll_kernels.cython.ranking import find_top_columns
from fastmll_kernels.entry_points import select_top_pairs
from fastmll_kernels.layout import Float32Array, Int64Array

MAX_INSERTION_K = 64  # up to this, insertion is faster than sorting the whole row


def find_top_k(scores: Float32Array, k: int) -> Int64Array:
    """Return each row's top k columns, in order. The lower column wins a tie."""
    if k > MAX_INSERTION_K:
        # Unique integer keys allow a partial sort, which is much faster than a stable one.
        bits = (np.float32(0) - scores).view(np.int32).astype(np.int64)
        keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | np.arange(scores.shape[1])
        keys.partition(k - 1, axis=1)
        return np.sort(keys[:, :k], axis=1) & 0xFFFFFFFF
    return find_top_columns(scores, k)


def select_top_k(
    labels: Int64Array, scores: Float32Array, k: int, n_labels: int
) -> tuple[Int64Array, Float32Array]:
    """Return the top k of each row's listed labels. One that is repeated has its last score."""
    top = np.empty((len(labels), k), np.int64), np.empty((len(labels), k), np.float32)
    labels, scores = np.ascontiguousarray(labels), np.ascontiguousarray(scores)
    select_top_pairs(labels, scores, np.empty(n_labels, np.int32), *top)
    return top
