"""Assignment of rows to stratified folds."""

from typing import Any

import numpy as np
from scipy import sparse

from fastmll_kernels.cython.sampling import Stratifier, shuffle
from fastmll_kernels.layout import Int64Array

from ..lazy import pd
from .matrices import get_csr_arrays, replace_values
from .targets import Labels


def encode_groups(groups: Any, row_count: int) -> Int64Array | None:
    """Encode groups of any type as integers. A row with a missing group gets a unique code."""
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != (row_count,):
        raise ValueError(f"groups must have shape ({row_count},), got {values.shape}.")
    codes = pd.factorize(values)[0].astype(np.int64)
    return np.where(codes < 0, row_count + np.arange(row_count), codes)


def assign_folds(
    labels: Labels, groups: Int64Array | None, fold_count: int, seed: int
) -> Int64Array:
    """Return the fold index of each row."""
    row_count = labels.shape[0]
    rows = np.arange(row_count)
    row_groups = rows if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(row_groups).astype(np.int64)
    if len(sizes) < fold_count:
        unit = "rows" if groups is None else "groups"
        raise ValueError(
            f"Cannot make {fold_count} folds from {len(sizes)} {unit}. "
            "Request fewer with cv=... (--folds)."
        )
    order = np.arange(len(sizes))
    shuffle(order, seed)
    counts = replace_values(labels, (labels.data >= 0.5).astype(np.float32))
    if groups is not None:
        order = order[np.argsort(-sizes[order], stable=True)]  # largest first balances best
        counts = sparse.csr_array((np.ones(row_count, np.float32), (row_groups, rows))) @ counts
    counts, sizes = counts[order], sizes[order]
    large_count = np.count_nonzero(sizes > max(row_count / fold_count / 4, 2 * np.median(sizes)))
    group_folds = np.empty_like(order)
    stratifier = Stratifier(
        get_csr_arrays(counts), get_csr_arrays(counts.tocsc()), sizes, fold_count, seed
    )
    group_folds[order] = stratifier.assign_folds(large_count)
    return group_folds[row_groups]
