"""Sparse output deltas, compared with the reference trainer."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmll import reference
from fastmll.estimators import configuration
from fastmll_kernels import dropout, simd, sparse_deltas
from fastmll_kernels.simd import view

from ..helpers import get_flat_weights, make_multilabel_data, make_single_network
from .test_dropout import draw_batch_mask, draw_row_masks, draw_row_uniforms
from .test_training import make_model_and_reference, make_targets

THRESHOLD = 0.2


@pytest.fixture
def sparse_recipe(monkeypatch):
    """Give explicit networks the threshold, which only "auto" selects."""
    build_recipe = configuration._build_recipe
    monkeypatch.setattr(
        configuration,
        "_build_recipe",
        lambda params, profile: build_recipe(params | {"delta_threshold": THRESHOLD}, profile),
    )


@njit
def sparsify_rows(rows):
    for i in range(len(rows)):
        key = dropout.get_mask_key(1, i, 2)
        sparse_deltas.sparsify_deltas(view(rows)[i], simd.single(THRESHOLD), key)


def test_rounding_is_unbiased_and_keeps_large_deltas():
    deltas = np.float32([0, 0.002, -0.01, 0.1, -0.19, 0.3, -5, np.nan] * 2)
    sparsify_rows(rows := np.tile(deltas, (40_000, 1)))
    assert_allclose(rows.mean(axis=0, dtype=float), deltas, atol=0.002)
    is_small = np.abs(deltas) < THRESHOLD
    assert_array_equal(np.unique(rows[:, is_small]), np.float32([-THRESHOLD, 0, THRESHOLD]))
    assert_array_equal(rows[:, ~is_small], np.tile(deltas[~is_small], (40_000, 1)))
    assert not rows[:, 0].any()


@pytest.mark.usefixtures("sparse_recipe")
@pytest.mark.parametrize(("loss", "solver"), [("cross_entropy", "adam"), ("softmax", "momentum")])
@pytest.mark.parametrize("rate", [0, 0.4])
@pytest.mark.parametrize("hidden_sizes", [(5,), (64,), (128,), (150,), (30, 201)], ids=str)
@pytest.mark.parametrize("label_count", [3, 70, 384, 391])
def test_updates_match_reference(loss, solver, rate, hidden_sizes, label_count):
    X, Y = make_multilabel_data(26, 21, label_count)
    X, Y = X / 3, make_targets(loss, Y)
    options = {"hidden_layer_sizes": hidden_sizes, "activation": "tanh", "dropout": rate}
    model, trainer = make_model_and_reference(X, Y, loss, solver, **options, max_iter=1)
    model.set_params(learning_rate_init=0.002).fit(X, Y)
    trainer.rate, trainer.delta_threshold = 0.002, THRESHOLD
    seed = model.members_[0].optimizer.seed
    for start in range(0, 26, model.batch_size):
        rows = np.arange(26)[start : start + model.batch_size]
        masks = [
            draw_batch_mask(seed, start, depth, unit_count, rate)
            if rate and unit_count * 0.6 >= 64
            else draw_row_masks(seed, rows, depth, unit_count, rate)
            for depth, unit_count in enumerate(hidden_sizes, 1)
        ]
        uniforms = np.empty((len(rows), label_count), np.float32)
        for sample, row in zip(rows, uniforms, strict=True):
            draw_row_uniforms(seed, sample, len(hidden_sizes) + 1, row)
        trainer.step(X[rows], Y[rows], np.ones(len(rows)), masks, uniforms)
    for actual, expected in zip(model.coefs_ + model.intercepts_, trainer.parameters, strict=True):
        assert_allclose(actual, expected, atol=2e-4 if solver == "adam" else 2e-6)


def test_reference_rounding():
    deltas, uniforms = np.array([0.05, -0.05, -0.05, 0.5]), np.array([0.2, 0.2, 0.3, 0.9])
    assert reference.sparsify_deltas(deltas, 0.2, uniforms).tolist() == [0.2, -0.2, 0, 0.5]


@pytest.mark.usefixtures("many_threads", "sparse_recipe")
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hidden_sizes", [(9,), (128,), (135, 300)], ids=str)
def test_weights_are_bitwise_identical_for_any_thread_count(convert_matrix, hidden_sizes):
    X, Y = make_multilabel_data(83, 37, 450, density=0.3)
    options = {"hidden_layer_sizes": hidden_sizes, "dropout": (0.1, 0.5), "batch_size": 27}
    serial_model, *parallel_models = (
        make_single_network(**options, max_iter=2, n_jobs=n_jobs).fit(convert_matrix(X), Y)
        for n_jobs in (1, 2, 3, 4)
    )
    assert serial_model.recipe_.delta_threshold == THRESHOLD
    for parallel_model in parallel_models:
        assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))
