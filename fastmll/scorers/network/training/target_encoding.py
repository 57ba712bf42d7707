"""Mean labels by category, for columns with too many categories to learn a vector for each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels.layout import Float32Array, Float64Array, Int64Array

from ....blas import limit_blas_threads
from ....data.matrices import make_slices, replace_values, subsample_rows
from ....data.targets import Labels
from ....data.training_data import TrainingData

MAX_TARGETS = 64
MAX_ENCODINGS = 8  # of one column
MAX_SAMPLE_ELEMENTS = 1 << 24
MIN_Z_SCORE = 2  # of the variance between categories, for a direction to be encoded
FOLDS = 5


class CodedRows(NamedTuple):
    codes: dict[int, NDArray[np.int32]]  # by column
    labels: Labels
    weights: Float32Array
    units: Int64Array  # as in `Shard`


type RowSum = Callable[[Callable[[CodedRows], list[Any]]], list[Any]]  # over all the rows


def standardize_targets(labels: Labels, moments: tuple[Any, Any]) -> Float64Array:
    """Return up to MAX_TARGETS columns of unit variance. An unknown label is at its mean.

    Of more labels, half the columns are those that vary most, and the others are random mixtures.
    """
    means, variances = moments
    n_labels = len(means)
    if n_labels <= MAX_TARGETS:
        targets = np.nan_to_num(labels.toarray() - means)
        return targets / np.sqrt(np.maximum(variances, 1e-12))
    largest = np.argsort(-variances, stable=True)[: MAX_TARGETS // 2]
    mixing = np.random.default_rng(0).standard_normal((n_labels, MAX_TARGETS))
    mixing[largest] = mixing[:, : len(largest)] = 0
    mixing[largest, np.arange(len(largest))] = 1
    mixing /= np.sqrt(np.maximum((variances[:, None] * mixing**2).sum(axis=0), 1e-12))
    imputed = np.where(np.isnan(labels.data), means[labels.indices], labels.data)
    return replace_values(labels, imputed) @ mixing - (means[:, None] * mixing).sum(axis=0)


def index_folds(codes: NDArray[Any], units: Int64Array, n_codes: int) -> Int64Array:
    """Return each row's index in a flat array by fold and code."""
    return units % FOLDS * n_codes + codes


def encode_targets(
    data: TrainingData, rows: CodedRows, sum_rows: RowSum, column: int, n_codes: int
) -> Iterator[tuple[Float64Array, Float64Array]]:
    """Yield each encoding's value by code, and by fold and code without that fold's labels.

    An encoding is the posterior mean of one direction in label space, under a normal prior.
    """
    directions, prior_weights = _find_directions(data, rows.codes[column], n_codes)
    weights, *sums = sum_rows(
        partial(_sum_by_fold, column, n_codes, data.label_moments, directions)
    )
    code_weights = weights.sum(axis=0)
    for fold_sums, prior_weight in zip(sums, prior_weights, strict=True):
        code_sums = fold_sums.sum(axis=0)
        by_fold = (code_sums - fold_sums) / (code_weights - weights + prior_weight)
        yield code_sums / (code_weights + prior_weight), by_fold.ravel()


def _sum_by_fold(
    column: int, n_codes: int, moments: Any, directions: Float64Array, rows: CodedRows
) -> list[Any]:
    """Return the sums of the weights, and then of each weighted direction, by fold and code."""
    indices, weights = index_folds(rows.codes[column], rows.units, n_codes), rows.weights
    projections = np.empty((len(indices), directions.shape[1]))
    for block in make_slices(len(indices), len(directions)):
        targets = standardize_targets(rows.labels[block], moments)
        projections[block] = _multiply_serially(targets, directions)
    return [
        np.bincount(indices, values, FOLDS * n_codes).reshape(FOLDS, n_codes)
        for values in (weights, *(weights * projections.T))
    ]


def _find_directions(
    data: TrainingData, codes: NDArray[Any], n_codes: int
) -> tuple[Float64Array, Float64Array]:
    """Return the directions that vary most between codes, and each one's prior weight in rows."""
    max_rows = MAX_SAMPLE_ELEMENTS // min(MAX_TARGETS, data.labels.shape[1])
    rows = subsample_rows(data.rows, max_rows)
    targets = standardize_targets(data.labels[rows], data.label_moments)
    targets -= targets.mean(axis=0)
    arrays = np.ones(len(rows)), codes[rows], np.arange(len(rows) + 1)
    sums = sparse.csc_array(arrays, (n_codes, len(rows))) @ targets
    counts = np.bincount(codes[rows], minlength=n_codes)
    n_groups = int(np.count_nonzero(counts))
    n_free_rows = max(len(rows) - n_groups, 1)
    total = _multiply_serially(targets.T, targets) / len(rows)
    between = _multiply_serially(sums.T, sums / np.maximum(counts, 1)[:, None])
    with limit_blas_threads():  # of a one-way random-effects model, by the method of moments
        variances, directions = np.linalg.eigh((between - (n_groups - 1) * total) / n_free_rows)
    totals = np.einsum("ji,jk,ki->i", directions, total, directions)
    noise = totals * np.sqrt(2 * n_groups / n_free_rows / len(rows))
    selected = np.flatnonzero(variances > MIN_Z_SCORE * noise + 1e-9)[::-1][:MAX_ENCODINGS]
    prior_weights = np.maximum(totals[selected] / variances[selected] - 1, 0.1)
    return directions[:, selected], prior_weights


def _multiply_serially(a: Float64Array, b: Float64Array) -> Float64Array:
    """On one thread, so that the result does not depend on the thread count."""
    with limit_blas_threads():
        return a @ b
