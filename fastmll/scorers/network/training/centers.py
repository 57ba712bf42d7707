"""The centers of a radial basis network, by k-means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist

from fastmll_kernels.layout import EMPTY_DENSE, Inputs, Int64Array

from ....data.matrices import Matrix, subsample_rows, to_dense
from ....data.training_data import TrainingData
from ....parallel import check_cancelled, parallel_map
from ..network import compute_padded_outputs, to_matrix
from ..radial import RadialBasis, build_similarity_layer
from ..scaler import Scaler
from ..scorer import RadialSettings

MAX_CENTERS = 10_000
SAMPLE_ROWS_PER_CENTER = 40
LLOYD_STEPS = 10


def fit_basis(
    data: TrainingData, scaler: Scaler, settings: RadialSettings, seed: int
) -> RadialBasis:
    """σ is `settings.width` times the mean distance between centers."""
    jobs = plan_clusterings(data, settings)
    centers = np.vstack(parallel_map(lambda job: _run_k_means(data.X, *job, scaler, seed), jobs))
    sample = centers[subsample_rows(np.arange(len(centers)), 200)]
    distance = pdist(sample).mean() if len(sample) > 1 else 0
    return RadialBasis.from_centers(centers, settings.width * (distance or 1))


def plan_clusterings(data: TrainingData, settings: RadialSettings) -> list[tuple[Int64Array, int]]:
    """Return each set of rows that is clustered, and its number of centers."""
    rows, n_centers = data.rows, settings.n_centers
    groups = []
    if settings.per_label:
        by_label = sparse.csr_array((data.labels[rows] >= 0.5).T)
        groups = [
            rows[part] for part in np.split(by_label.indices, by_label.indptr[1:-1]) if len(part)
        ]
    if total := sum(map(len, groups)):
        fraction = min(0.01, 1000 / total) if n_centers is None else n_centers / total
        counts = [min(len(group), int(np.ceil(fraction * len(group)))) for group in groups]
    else:
        groups = [rows]
        counts = [min(len(rows), n_centers or int(np.clip(len(rows) // 8, 20, 1000)))]
    if sum(counts) > MAX_CENTERS:
        raise ValueError(
            f"The network would have {sum(counts):,} centers; the limit is {MAX_CENTERS:,}."
        )
    return list(zip(groups, counts, strict=True))


def _run_k_means(
    X: Matrix, rows: Int64Array, n_centers: int, scaler: Scaler, seed: int
) -> NDArray[Any]:
    """Lloyd's algorithm from random rows. scikit-learn's result depends on its thread count."""
    rows = subsample_rows(rows, max(2000, SAMPLE_ROWS_PER_CENTER * n_centers))
    inputs = scaler.transform(X, rows)
    points = to_matrix(inputs, scaler.n_features)  # with the constant 1, so that sums also count
    if abs(points).max() > 1e15:
        raise ValueError("The features are too large for distances in float32: set scale.")
    initial_rows = np.random.default_rng(seed).choice(len(rows), n_centers, replace=False)
    centers = to_dense(points[initial_rows])[:, :-1]
    nearest = np.zeros(len(rows), np.int64)
    arrays = np.ones(len(rows), np.float32), nearest.copy(), np.arange(len(rows) + 1)
    membership = sparse.csc_array(arrays, (n_centers, len(rows)))
    blocks = _split_inputs(inputs, len(rows), max(64, (1 << 20) // n_centers))
    for _ in range(LLOYD_STEPS):
        check_cancelled()
        layer = build_similarity_layer(centers)
        previous_nearest = nearest
        similarities = (compute_padded_outputs([layer], block) for block in blocks)
        nearest = np.concatenate([block[:, :n_centers].argmax(axis=1) for block in similarities])
        membership.indices[:] = nearest
        sums = to_dense(membership @ points)
        is_used = sums[:, -1] > 0
        centers[is_used] = sums[is_used, :-1] / sums[is_used, -1:]
        if (nearest == previous_nearest).all():
            break
    return centers


def _split_inputs(inputs: Inputs, n_rows: int, block_rows: int) -> list[Inputs]:
    dense, csr = inputs
    return [
        Inputs(dense[start : start + block_rows], csr)
        if len(dense)
        else Inputs(EMPTY_DENSE, csr._replace(indptr=csr.indptr[start : start + block_rows + 1]))
        for start in range(0, n_rows, block_rows)
    ]
