"""How much of the labels' variance a linear model explains, as an estimate of their noise."""

import numpy as np

from ..blas import limit_blas_threads
from ..data.matrices import subsample_rows, to_dense
from ..data.targets import drop_unknown_labels
from ..data.training_data import TrainingData

MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_FEATURE = 3000, 4
RIDGE_PENALTY = 1e-4  # on standardized features, which may be collinear


def estimate_explained_variance(data: TrainingData) -> float:
    """Return the adjusted R² of a linear regression, pooled over the labels."""
    n_features = data.X.shape[1]
    rows = subsample_rows(data.rows, max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_FEATURE * n_features))
    statistics, n_rows = data.statistics, len(rows)
    sample = (to_dense(data.X[rows]) - statistics.mean) / np.maximum(
        statistics.max_magnitude, 1e-300
    )
    sample = np.nan_to_num(sample, copy=False).astype(np.float32)
    sample -= sample.mean(axis=0)
    sample /= np.maximum(np.linalg.norm(sample, axis=0), 1e-20)
    labels = data.labels[rows]
    labels = drop_unknown_labels(labels)
    products = np.float64(labels.T @ sample)
    with limit_blas_threads():
        correlations = sample.T @ sample + RIDGE_PENALTY * np.eye(n_features)
        explained = np.vdot(products, products @ np.linalg.inv(correlations))
    total = np.square(labels.data).sum() - np.square(labels.sum(axis=0)).sum() / n_rows
    rank = np.count_nonzero(~statistics.is_constant)
    return 1 - (1 - explained / max(total, 1e-30)) * (n_rows - 1) / max(n_rows - 1 - rank, 1)
