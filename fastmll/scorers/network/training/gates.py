"""An embedding layer's initial weights, and the tests of relevance that set its gates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import (
    CHANNELS,
    FIRST_LEVEL,
    GATE_ROW,
    INCREMENT_SCALE,
    LEVEL_SCALE,
    LINE,
    MEDIAN,
    TABLE_ROWS,
    WEIGHTS,
    Float32Array,
    Int64Array,
)

from ....blas import limit_blas_threads
from ....data.matrices import subsample_rows
from ....parallel import parallel_map
from ....training.config import Recipe
from ..state import OptimizerState
from .binning import encode_positions
from .loader import Loader
from .target_encoding import standardize_targets

LINEAR_RANGE = 5.0  # of the first channel, which starts as a quantile transform
RANDOM_WALK_STD, LEVEL_STD = 0.3, 0.1
MIN_GATE = 0.1
NULL_GATE_TOTAL = 8  # shared by the columns that pass no test
FULL_GATE_Z_SCORE = 3
RELEVANCE_ROWS = 10_000
RELEVANCE_BIN_COUNTS = 3, 9
MAX_PRODUCT_INPUTS = 1000  # their pairs would otherwise take longer than training
MIN_PRODUCT_TESTS = 8
PRODUCT_FLOPS = 1e9  # within which more labels get a test of their own


def initialize_embeddings(
    states: Sequence[OptimizerState], loader: Loader, member_rows: Sequence[Int64Array]
) -> None:
    """Each member tests only its training rows, so that its held-out rows stay unseen."""
    with limit_blas_threads():
        relevances = parallel_map(partial(compute_relevance, loader), member_rows)
    for state, relevance in zip(states, relevances, strict=True):
        initialize_layer(state.shape.unpack_layers(state.arrays[WEIGHTS])[0], relevance, state.seed)


def initialize_layer(layer: Float32Array, relevance: NDArray[np.float64], seed: int) -> None:
    n_increments = 2 * MEDIAN
    layer[:] = np.random.default_rng(seed).standard_normal(layer.shape, np.float32)
    layer[:n_increments] *= RANDOM_WALK_STD / n_increments**0.5 / INCREMENT_SCALE
    layer[:n_increments, ::CHANNELS] = LINEAR_RANGE / n_increments / INCREMENT_SCALE
    layer[n_increments:] *= LEVEL_STD / LEVEL_SCALE
    gates = np.clip(relevance / FULL_GATE_Z_SCORE, 0, 1)
    # A column may matter in a way that no test finds. That is likelier if most others matter,
    # and it is cheap to allow for if few columns failed the tests.
    floor = np.clip(max(gates.mean(), NULL_GATE_TOTAL / ((1 - gates).sum() + 1)), MIN_GATE, 1)
    layer[GATE_ROW] = np.repeat(np.maximum(gates, floor), CHANNELS)


def compute_gate_penalties(state: OptimizerState, recipe: Recipe) -> Float32Array:
    """Return each channel's L1 penalty: higher if its column's gates are small (Zou, 2006)."""
    if not state.shape.is_embedded:
        return np.zeros(0, np.float32)
    gates = np.abs(state.shape.unpack_layers(state.arrays[WEIGHTS])[0][GATE_ROW])
    sizes = gates.reshape(-1, CHANNELS).max(axis=1) / max(gates.max(), 1e-30)
    penalties = recipe.gate_penalty / np.maximum(sizes, MIN_GATE) ** recipe.gate_penalty_exponent
    return np.pad(np.repeat(penalties, CHANNELS), (0, LINE)).astype(np.float32)


def compute_relevance(loader: Loader, rows: Int64Array) -> NDArray[np.float64]:
    """Return each input's largest z-score in tests on the labels, less that expected of noise."""
    rows = subsample_rows(rows, RELEVANCE_ROWS)
    targets = standardize_targets(loader.data.labels[rows], loader.data.label_moments).astype("f")
    positions = loader.get_inputs(rows).dense[:, : loader.n_inputs]
    tests = [_test_bins(positions, targets)]
    if loader.n_inputs <= MAX_PRODUCT_INPUTS:
        tests.append(_test_products(positions, targets))
    return np.max([z.max(axis=1) - np.sqrt(2 * np.log(z.shape[1])) for z in tests], axis=0)


def _test_products(positions: Float32Array, targets: Float32Array) -> NDArray[np.float64]:
    """Test each label's correlation with the product of each two inputs."""
    n_tests = max(MIN_PRODUCT_TESTS, int(PRODUCT_FLOPS / positions.size / positions.shape[1]))
    if targets.shape[1] > n_tests:  # then each test is of a sum of labels
        targets = np.add.reduceat(targets, np.arange(n_tests) * targets.shape[1] // n_tests, axis=1)
    centered = positions - positions.mean(axis=0)
    squares = centered * centered
    z_scores = []
    for target in targets.T[:, :, None]:
        variances = squares.T @ (squares * target**2)
        z_scores.append(np.abs(centered.T @ (centered * target)) / np.sqrt(variances + 1e-20))
    return np.hstack(z_scores)


def _test_bins(positions: Float32Array, targets: Float32Array) -> NDArray[np.float64]:
    """Test each label's independence of each input, by χ² on a coarse and on a fine grid."""
    indicators = encode_positions(positions)
    sums = indicators.T @ np.insert(targets, 0, 1, axis=1)
    sums = sums.reshape(positions.shape[1], TABLE_ROWS, -1)
    z_scores = []
    for n_bins in RELEVANCE_BIN_COUNTS:
        starts = np.r_[np.arange(n_bins) * FIRST_LEVEL // n_bins, FIRST_LEVEL:TABLE_ROWS]
        counts, totals = np.split(np.add.reduceat(sums, starts, axis=1), [1], axis=2)
        degrees = np.maximum(np.count_nonzero(counts, axis=1) - 1, 1)
        chi_squared = (totals**2 / np.maximum(counts, 1)).sum(axis=1)
        variance = 2 / (9 * degrees)  # of Wilson and Hilferty's normal approximation
        z_scores.append((np.cbrt(chi_squared / degrees) - 1 + variance) / np.sqrt(variance))
    return np.hstack(z_scores)
