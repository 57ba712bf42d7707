"""Per-row dropout, per-batch dropout and zero skipping, compared with the reference trainer."""

from itertools import pairwise

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmll.scorers.network.network import Network, compute_outputs, pad_rows
from fastmll_kernels import dropout, layout, simd

from ..helpers import get_flat_weights, make_multilabel_data, make_single_network
from .test_training import SOLVERS, make_model_and_reference


@njit
def draw_active_units(seed, sample, depth, unit_count, rate, active_indices):
    return dropout.draw_retained_units(
        unit_count, rate, dropout.get_mask_key(seed, sample, depth), active_indices
    )


@njit
def draw_row_uniforms(seed, sample, depth, draws):
    for j in range(len(draws)):
        draws[j] = simd.first(simd.uniform(dropout.get_mask_key(seed, sample, depth), j))


def draw_batch_mask(seed, sample, depth, unit_count, rate):
    active_indices = np.zeros(2 * unit_count + 2, np.int32)
    count = draw_active_units(seed, sample, depth, unit_count, rate, active_indices)
    assert active_indices[count] == unit_count
    return np.isin(np.arange(unit_count), active_indices[:count])


def draw_row_masks(seed, rows, depth, unit_count, rate):
    draws = np.empty((len(rows), unit_count), np.float32)
    for sample, row in zip(rows, draws, strict=True):
        draw_row_uniforms(seed, sample, depth, row)
    return draws >= np.float32(rate)


@pytest.mark.parametrize(("unit_count", "rate"), [(512, 0.5), (100, 0.25), (333, 0.7), (80, 0.1)])
def test_batch_masks_are_uniform_over_units_and_match_rate(unit_count, rate):
    masks = np.array([draw_batch_mask(1, sample, 1, unit_count, rate) for sample in range(3000)])
    assert_allclose(masks.mean(axis=0), 1 - rate, atol=0.03)
    expected = (1 - rate) * np.arange(1, unit_count + 1)
    assert np.abs(masks.cumsum(axis=1) - expected).max() <= 2 * layout.LINE


def test_row_masks_match_rate_and_are_uncorrelated():
    masks = draw_row_masks(1, range(2000), 1, 50, 0.3)
    assert_allclose(masks.mean(axis=0), 0.7, atol=0.04)
    assert np.abs(np.corrcoef(masks.T) - np.eye(50)).max() < 0.1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("activation", ["tanh", "relu", "logistic"])
@pytest.mark.parametrize(
    "hidden_sizes", [(20,), (128,), (150,), (137, 30, 200), (120, 144)], ids=str
)
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_dropout_updates_match_reference(solver, activation, hidden_sizes, convert_matrix):
    X, Y = make_multilabel_data(40, 21, 70)
    options = {"hidden_layer_sizes": hidden_sizes, "activation": activation, "dropout": 0.4}
    model, reference_trainer = make_model_and_reference(
        X / 3, Y, "cross_entropy", solver, **options, max_iter=1
    )
    model.set_params(learning_rate_init=0.002).fit(convert_matrix(X / 3), Y)
    reference_trainer.rate = 0.002
    seed = model.members_[0].optimizer.seed
    for start in range(0, 40, model.batch_size):
        rows = np.arange(40)[start : start + model.batch_size]
        masks = [
            draw_batch_mask(seed, start, depth, unit_count, 0.4)
            if unit_count * 0.6 >= 64 and solver != "per-sample"
            else draw_row_masks(seed, rows, depth, unit_count, 0.4)
            for depth, unit_count in enumerate(hidden_sizes, 1)
        ]
        reference_trainer.step(X[rows] / 3, Y[rows], np.ones(len(rows)), masks)
    for actual, expected in zip(
        model.coefs_ + model.intercepts_, reference_trainer.parameters, strict=True
    ):
        assert_allclose(actual, expected, atol=1e-4 if solver == "adam" else 2e-6)


@pytest.mark.parametrize("solver", ["per-sample", "sgd"])
def test_input_dropout_updates_only_retained_inputs(solver):
    X, Y = np.random.default_rng(0).uniform(0.5, 1, (1, 400)) / 20, np.array([[1, 0, 1]])
    options = {"hidden_layer_sizes": (50,), "dropout": (0.25, 0), "weight_decay": 0}
    model, reference_trainer = make_model_and_reference(X, Y, "cross_entropy", solver, **options)
    is_retained = (
        np.abs(model.partial_fit(X, Y).coefs_[0] - reference_trainer.coefs[0]) > 1e-12
    ).any(axis=1)
    assert is_retained.mean() == pytest.approx(0.75, abs=0.07)
    reference_trainer.step(X * is_retained / 0.75, Y, np.ones(1))
    assert_allclose(model.coefs_[0], reference_trainer.coefs[0], atol=1e-7)


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("solver", ["momentum", "adam"])
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hidden_sizes", [(128,), (135, 300), (200, 9, 144)], ids=str)
def test_batch_masks_are_bitwise_identical_for_any_thread_count(
    solver, convert_matrix, hidden_sizes
):
    X, Y = make_multilabel_data(83, 37, 150, density=0.3)
    options = SOLVERS[solver] | {
        "hidden_layer_sizes": hidden_sizes,
        "dropout": (0.1, 0.5),
        "max_iter": 2,
    }
    options |= {"average_weights": True, "weight_decay": 0.1, "batch_size": 27}
    serial_model, *parallel_models = (
        make_single_network(**options, n_jobs=n_jobs).fit(convert_matrix(X), Y)
        for n_jobs in (1, 2, 3, 4)
    )
    for parallel_model in parallel_models:
        assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))


@pytest.mark.parametrize("batch_size", [5, 64, 300])
def test_zero_skipping_gives_bitwise_identical_weights(batch_size, monkeypatch):
    X, Y = make_multilabel_data(310, 9, 131)
    model = make_single_network(
        hidden_layer_sizes=(250, 97), dropout=0.2, batch_size=batch_size, max_iter=1
    )
    results = []
    for min_flops in 0, np.inf:
        monkeypatch.setattr(
            "fastmll.scorers.network.training.drivers.MIN_ZERO_SKIPPING_FLOPS", min_flops
        )
        results.append(get_flat_weights(model.fit(X, Y)))
    assert_array_equal(*results)


@pytest.mark.parametrize("row_count", [1, 12, 13, 600])
@pytest.mark.parametrize("bias", [-9, -1, 0, 9])
def test_zero_skipping_scores_match_dense_formula(row_count, bias):
    rng = np.random.default_rng(0)
    shapes = [(row_count, 4), (5, 299), (300, 203)]
    X, hidden_layer, output_layer = (rng.standard_normal(shape) for shape in shapes)
    hidden_layer[-1, :200] = (
        bias  # the last units stay active, so a product may switch algorithm midway
    )
    inputs = layout.Inputs(pad_rows(X.astype(np.float32)), layout.EMPTY_CSR)
    scores = compute_outputs([Network.from_layers([hidden_layer, output_layer], "relu")], inputs)
    assert_allclose(
        scores,
        np.maximum(X @ hidden_layer[:-1] + hidden_layer[-1], 0) @ output_layer[:-1]
        + output_layer[-1],
        atol=1e-3,
    )


@pytest.mark.parametrize("sizes", [(3000, 5), (1, 300, 2), (700, 20, 130, 9)])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_one_row_has_bitwise_identical_scores_alone_and_in_a_batch(sizes, activation):
    rng = np.random.default_rng(0)
    layers = [rng.standard_normal((a + 1, b)) for a, b in pairwise(sizes)]
    networks = [Network.from_layers(layers, activation)]
    rows = pad_rows(np.float32(rng.standard_normal((20, sizes[0])).clip(-0.5) + 0.5))
    batch, alone = (
        compute_outputs(networks, layout.Inputs(X, layout.EMPTY_CSR)) for X in (rows, rows[:1])
    )
    assert_array_equal(alone, batch[:1])
