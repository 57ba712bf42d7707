"""Synthetic rows like the earlier ones, as negatives for a label that has only positive rows."""

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import CSRArrays, Float64Array

from ...data.matrices import get_entry_rows
from ...data.statistics import compute_idf
from ...data.targets import Labels
from ...training.context import FitContext
from .scorer import SparseLinearModel, normalize_inputs

MIN_ROWS, MAX_ROWS = 2000, 20_000
ROWS_PER_POSITIVE = 10
TOPIC_FRACTION = 0.5  # of a row's features, which come from those that predict one earlier label


def draw_background(
    model: SparseLinearModel, inputs: CSRArrays, targets: Labels, context: FitContext
) -> CSRArrays:
    """Return normalized rows that lack the oversampled labels, with the lengths of `inputs`."""
    assert model.state
    labels, random = context.oversampled_labels, np.random.default_rng(model.state.seed)
    counts = np.maximum(model.state.feature_counts - _estimate_counts(inputs, targets, context), 0)
    n_rows = int(np.clip(ROWS_PER_POSITIVE * (len(inputs.indptr) - 1), MIN_ROWS, MAX_ROWS))
    lengths = random.choice(np.diff(inputs.indptr), n_rows)
    rows = np.repeat(np.arange(n_rows), lengths)

    # A column for each label, of its features' frequencies, and a last one for all the features.
    coef = sparse.csr_array(model.coef[::-1], (len(counts) + 1, len(model.bias)))[:-1]
    is_topic = (coef.data > 0) & ~np.isin(coef.indices, labels)
    coef.data = is_topic * coef.data * counts[get_entry_rows(coef)]
    topics = sparse.hstack([coef, sparse.csr_array(counts[:, None] + 1e-9)], "csc")
    cumulative = np.append(0, topics.data.cumsum())
    bounds = cumulative[topics.indptr]
    masses = np.sqrt(np.diff(bounds)[:-1]) + 1e-30
    row_topics = random.choice(len(masses), n_rows, p=masses / masses.sum())
    topic = np.where(random.random(len(rows)) < TOPIC_FRACTION, row_topics[rows], len(masses))
    draws = random.uniform(bounds[topic], bounds[topic + 1])
    features = topics.indices[np.minimum(cumulative.searchsorted(draws, "right"), topics.nnz) - 1]

    X = sparse.csr_array((np.ones(len(rows)), (rows, features)), (n_rows, len(counts)))
    X.data = compute_idf(counts[X.indices], counts.max())
    return normalize_inputs(X, slice(0, n_rows), (model.feature_weights > 0).astype(np.float32))


def _estimate_counts(inputs: CSRArrays, targets: Labels, context: FitContext) -> Float64Array:
    """Return each feature's count in the oversampled labels' earlier rows, if like the batch's."""
    earlier = context.previous and context.previous.counts
    assert earlier
    is_positive = targets[:, context.oversampled_labels] > 0
    ratios = earlier.positive[context.oversampled_labels] / np.maximum(is_positive.sum(axis=0), 1)
    weights = np.repeat(is_positive @ ratios, np.diff(inputs.indptr))
    return np.bincount(inputs.indices[: len(weights)], weights)[:-1].astype(np.float64)
