"""Synthetic rows like the earlier ones, as negatives for a label with only positive rows."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fastmll_kernels.layout import (
    EMPTY_CSR,
    EMPTY_DENSE,
    LAST_POSITION,
    Float32Array,
    Float64Array,
    Inputs,
)

from ....data.features import Features
from ....data.matrices import (
    Matrix,
    get_csr_arrays,
    move_columns,
    scatter_columns,
    stack_rows,
    subsample_rows,
    to_csr,
)
from ....data.targets import Labels
from ....data.training_data import TrainingData
from ....training.context import FitContext
from ..binner import Binner
from ..network import pad_rows
from ..scaler import FACTOR, IMPUTED_VALUE, SHIFT
from ..scorer import NetworkScorer
from ..transform import Transform
from .binning import encode_positions
from .loader import Loader, StoredInputs

if TYPE_CHECKING:
    from ....model import Batch

BACKGROUND_ROWS = 2000
BACKGROUND_RATIO = 25  # of their weight to the batch's
CHANCE_ROWS = 2  # by which a feature may exceed its earlier frequency by chance
MAX_CHANCE_RATE = 0.1
MIN_RETAINED_FRACTION = 0.25  # a more enriched feature probably marks the labels, and is dropped
MAX_SOFT_TARGETS = 16  # of a row


def append_background(loader: Loader, previous: Transform | Binner, context: FitContext) -> Loader:
    """The synthetic rows' targets are the previous predictions, so the old labels are preserved."""
    data, transform = loader.data, StoredInputs(loader.n_inputs)
    blocks = loader.get_inputs(data.rows), _draw_inputs(loader, previous, context)
    X, weights = transform.stack_inputs(blocks), data.weights[data.rows]
    targets = _predict_targets(transform, X[len(weights) :], context)
    weight = BACKGROUND_RATIO * weights.sum() / BACKGROUND_ROWS
    weights = np.append(weights, np.full(BACKGROUND_ROWS, weight, np.float32))
    weights /= weights.mean()
    labels = stack_rows([data.labels[data.rows], targets])
    return Loader(TrainingData(X, labels, weights, data.signature), transform)


def _predict_targets(transform: StoredInputs, X: Matrix, context: FitContext) -> Labels:
    """Return the network's highest probabilities, or else the model's decisions."""
    model = context.previous
    assert model
    is_old = np.ones(model.n_labels, bool)
    is_old[context.new_labels] = is_old[context.oversampled_labels] = False
    scorer = model.scorers[NetworkScorer.name]

    def predict_block(batch: Batch) -> Labels:
        if not model.link.has_probabilities:
            return to_csr(is_old * batch.predict_sparse().toarray())
        scores = np.where(is_old, scorer.predict_scores(batch.inputs[scorer.name]), -np.inf)
        top = np.argsort(-scores, axis=1)[:, : min(MAX_SOFT_TARGETS, int(is_old.sum()))]
        probabilities = model.link.inverse(np.take_along_axis(scores, top, axis=1))
        return scatter_columns(probabilities, top, model.n_labels)

    network_model = replace(model, scorers={scorer.name: scorer})
    caches = {scorer.name: partial(transform.apply, X)}
    return stack_rows([*network_model.map_batches(predict_block, Features(X), input_caches=caches)])


def _draw_inputs(loader: Loader, previous: Any, context: FitContext) -> Inputs:
    """The rows keep the batch's correlations, but get the earlier rows' marginals or means."""
    assert isinstance(loader.transform, Transform | Binner)
    random, transform = np.random.default_rng(context.config.seed), loader.transform
    rows = random.choice(subsample_rows(loader.data.rows, BACKGROUND_ROWS), BACKGROUND_ROWS)
    if isinstance(transform, Binner):
        positions = loader.get_inputs(rows).dense[:, : loader.n_inputs]
        fraction = len(loader.data.rows) / context.get_total_counts(loader.data).n_rows
        return _match_marginals(positions, transform, previous, fraction, random)
    scaler = transform.scaler
    means = (previous.scaler.table[IMPUTED_VALUE] - scaler.table[SHIFT]) * scaler.table[FACTOR]
    is_sparse = scaler.has_sparse_output(loader.data.X)
    is_shifted = (scaler.table[SHIFT] != 0) | (scaler.storage == "any" and not is_sparse)
    curve_columns = scaler.curves[:, 0].astype(int)
    means[curve_columns], is_shifted[curve_columns] = 0, True
    batch = to_csr(StoredInputs(len(means)).stack_inputs([scaler.transform(loader.data.X, rows)]))
    shifted, others = np.flatnonzero(is_shifted), np.flatnonzero(~is_shifted)
    values = batch[:, shifted].toarray()
    blocks = [
        to_csr(values - values.mean(axis=0) + means[shifted]),
        _match_frequencies(batch[:, others], len(np.unique(rows)), means[others], random),
        to_csr(np.ones((BACKGROUND_ROWS, 1))),
    ]
    columns = np.r_[shifted, others, len(means)]
    batch = move_columns(sparse.hstack(blocks, "csr", np.float32), columns, len(columns))
    if is_sparse:
        inputs = Inputs(EMPTY_DENSE, get_csr_arrays(batch))
    else:
        inputs = Inputs(pad_rows(batch[:, :-1].toarray()), EMPTY_CSR)
    return transform.basis.transform(inputs) if transform.basis else inputs


def _match_marginals(
    positions: Float32Array,
    binner: Binner,
    previous: Binner,
    batch_fraction: float,
    random: np.random.Generator,
) -> Inputs:
    """Give each input the earlier rows' quantiles, in the order of the batch's positions."""
    frequencies = binner.frequencies.astype(np.float64)
    # The frequencies of an input that was binned again include the batch's.
    changes = binner.frequencies[: len(previous.frequencies)] != previous.frequencies
    inputs = np.flatnonzero(changes.any(axis=1))
    in_batch = encode_positions(positions).mean(axis=0).reshape(frequencies.shape)[inputs]
    frequencies[inputs] = np.maximum(frequencies[inputs] - batch_fraction * in_batch, 0)
    ranks = (positions + random.normal(0, 1, positions.shape)).argsort(axis=0).argsort(axis=0)
    quantiles = [
        np.searchsorted(sums, (column + 0.5) / len(ranks) * sums[-1])
        for sums, column in zip(frequencies.cumsum(axis=1), ranks.T, strict=True)
    ]
    return Inputs(pad_rows(np.minimum(quantiles, LAST_POSITION).astype("f").T), EMPTY_CSR)


def _match_frequencies(
    features: sparse.csr_array, n_rows: int, means: Float64Array, random: np.random.Generator
) -> sparse.csr_array:
    """Move the entries of features that are too common in the batch to the earlier features."""
    means = np.abs(means)
    value = np.abs(features.data).mean() if features.nnz else 1
    tolerance = min(CHANCE_ROWS / n_rows, MAX_CHANCE_RATE) * value
    ratios = (means + tolerance) / np.maximum(abs(features).mean(axis=0), 1e-30)
    ratios *= ratios > MIN_RETAINED_FRACTION
    is_retained = random.random(features.nnz) < ratios[features.indices]
    features.data *= is_retained
    counts = random.poisson(means / (means.sum() + 1e-30) * np.count_nonzero(~is_retained))
    columns = np.repeat(np.arange(len(means)), counts)
    entries = random.integers(BACKGROUND_ROWS, size=len(columns)), columns
    added = sparse.csr_array((np.full(len(columns), value), entries), features.shape)
    return features + added
