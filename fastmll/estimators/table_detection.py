"""Whether the columns differ from each other enough for each to gain from its own embedding."""

import numpy as np
from numpy.typing import NDArray

from ..blas import limit_blas_threads
from ..data.matrices import subsample_rows
from ..data.training_data import TrainingData
from ..scorers.network.binner import read_columns
from ..scorers.network.training.scaling import KNOT_PROBABILITIES, NORMAL_QUANTILES
from ..scorers.network.training.target_encoding import standardize_targets
from .defaults import MANY_LABELS

MIN_ROWS = len(KNOT_PROBABILITIES)  # with fewer, every column would have equal quantiles
NARROW_COLUMNS = 64  # up to which any column that is not normal gains enough for its cost
MIN_NORMAL_CORRELATION = 0.99  # of sample quantiles with normal ones
MAX_COLUMNS = 1000
MIN_LABELS_PER_COLUMN = 10
MIN_SPARSE_COLUMNS = 200  # so many that are mostly zero are counts of words, or the like
MAX_ONE_HOT_FEATURES = 1000  # beyond which a plain network overfits
MIN_IRREGULAR_FRACTION = 0.2
SAMPLE_ROWS = 1500
# Relevance is concentrated if at most this fraction of the columns has at least that of the signal.
RELEVANT_FRACTION, SIGNAL_FRACTION = 0.25, 0.75


def is_tabular(data: TrainingData) -> bool:
    """False for homogeneous features, such as embeddings, spectra and counts of words.

    Also false for a few normal columns, on which a plain network extrapolates better.
    """
    if not data.signature.encoder and data.X.shape[1] > MAX_COLUMNS:
        return False
    layout = data.signature.layout
    n_columns = len(layout.starts)
    if len(data.rows) < MIN_ROWS or n_columns > MAX_COLUMNS or not layout.n_features:
        return False
    if layout.n_features - n_columns > MAX_ONE_HOT_FEATURES:
        return True
    # Many labels need a wide hidden layer, whose inputs would then be most of the work.
    is_costly = MANY_LABELS < data.labels.shape[1] < MIN_LABELS_PER_COLUMN * n_columns
    if is_costly and n_columns > NARROW_COLUMNS:
        return bool(layout.is_categorical.mean() >= MIN_IRREGULAR_FRACTION)
    rows = subsample_rows(data.rows, SAMPLE_ROWS)
    sample = read_columns(data.X, rows, layout)
    if n_columns >= MIN_SPARSE_COLUMNS and 2 * np.count_nonzero(sample) < sample.size:
        return False
    ordered = np.sort(sample.T).T
    # Categories, counts, point masses and missing values all give equal or undefined quantiles.
    quantiles = ordered[(KNOT_PROBABILITIES * len(ordered)).astype(int)]
    is_irregular = (np.diff(quantiles, axis=0) > 0).mean(axis=0) < 0.9
    if n_columns <= NARROW_COLUMNS:
        if layout.is_categorical.any() or np.isnan(sample).any():
            return True
        is_irregular |= _correlate_with_normal(quantiles) < MIN_NORMAL_CORRELATION
    if is_irregular.mean() >= MIN_IRREGULAR_FRACTION:
        return True
    low, median, high = ordered[np.array([1, 10, 19]) * len(ordered) // 20]
    deviations = np.nan_to_num(np.fmin(np.maximum(sample, low), high) - median)
    targets = standardize_targets(data.labels[rows], data.label_moments)
    return _is_relevance_concentrated(deviations, targets)


def _correlate_with_normal(quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
    centered = quantiles - quantiles.mean(axis=0)
    centered /= np.maximum(np.abs(centered).max(axis=0), 1e-300)
    covariances = (centered * NORMAL_QUANTILES[:, None]).mean(axis=0)
    return covariances / np.maximum(centered.std(axis=0) * NORMAL_QUANTILES.std(), 1e-300)


def _is_relevance_concentrated(
    deviations: NDArray[np.float64], targets: NDArray[np.float64]
) -> bool:
    """By each label's correlation with each column's deviation from its median, and its size."""
    deviations = deviations / np.maximum(np.abs(deviations).max(axis=0), 1e-300)
    features = np.array([deviations, np.abs(deviations)], np.float32)
    features -= features.mean(axis=1, keepdims=True)
    targets = targets / np.maximum(targets.std(axis=0), 1e-9)
    with limit_blas_threads():
        products = targets.T.astype(np.float32) @ features
    chi_squared = products**2 / ((features**2).sum(axis=1, keepdims=True) + 1e-20)
    is_relevant = chi_squared.max(axis=(0, 1)) > 2 * np.log(chi_squared.size)
    signal = (chi_squared - 1).sum(axis=(0, 1))
    return bool(
        0 < is_relevant.mean() <= RELEVANT_FRACTION
        and signal[is_relevant].sum() >= SIGNAL_FRACTION * signal.sum()
    )
