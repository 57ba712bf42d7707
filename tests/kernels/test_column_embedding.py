"""The embedding layer and its gates, compared with the reference trainer and finite differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll import reference
from fastmll_kernels.entry_points import evaluate_curves
from fastmll_kernels.layout import FIRST_LEVEL, MEDIAN, Curves

from ..helpers import get_flat_weights
from .test_dropout import draw_row_masks

ROW_COUNT = 120


def make_mixed_table(numeric_count):
    rng = np.random.default_rng(numeric_count)
    X = pd.DataFrame(rng.lognormal(size=(ROW_COUNT, numeric_count))).add_prefix("x")
    X["shop"] = pd.Categorical(rng.integers(5, size=ROW_COUNT))
    X = X.mask(rng.random(X.shape) < 0.1)
    return X, np.c_[X["x0"] > 1, X["shop"] == 2, X["x0"].isna()].astype(int)


def fit_one_epoch(X, Y, **parameters):
    """Return a single embedded network, which trains on the rows in order."""
    settings = {
        "n_members": 1,
        "early_stopping": False,
        "calibrate": False,
        "threshold": "natural",
        "average_weights": False,
        "shuffle": False,
        "dropout": 0,
        "max_iter": 1,
        "random_state": 0,
    }
    model = fastmll.MultiLabelClassifier(**settings | parameters).fit(X, Y)
    assert model.recipe_.embeds_columns
    return model


def get_positions(model, X):
    scorer = model.model_.primary_scorer
    inputs = scorer.prepare_inputs(model.model_.signature.encode_features(X).X, slice(0, len(X)))
    return inputs.dense[:, : scorer.transform.n_outputs].astype(np.float64)


def make_reference(model, **settings):
    """Return a reference trainer that continues from the model's weights."""
    return reference.EmbeddedTrainer(
        model.coefs_,
        model.intercepts_,
        penalties=model.recipe_.gate_penalty,
        loss="cross_entropy",
        activation=model.activation,
        **settings,
    )


@pytest.mark.parametrize("numeric_count", [1, 2, 3, 4, 7, 8, 15, 16])
def test_scores_match_reference(numeric_count):
    X, Y = make_mixed_table(numeric_count)
    model = fit_one_epoch(X, Y)
    positions = get_positions(model, X)
    assert (positions >= FIRST_LEVEL).any()
    assert (positions < MEDIAN).any()
    assert_allclose(
        model.decision_function(X), make_reference(model).forward(positions)[-1], atol=1e-5
    )


@pytest.mark.parametrize("numeric_count", [1, 3, 4, 16])
@pytest.mark.parametrize(
    ("solver", "batch_size", "momentum"),
    [("adam", 13, 0), ("sgd", 7, 0.8), ("sgd", 7, 0), ("sgd", 1, 0)],
)
def test_an_epoch_matches_reference(solver, batch_size, momentum, numeric_count):
    X, Y = make_mixed_table(numeric_count)
    model = fit_one_epoch(X, Y, activation="tanh", learning_rate_init=1e-20)
    # A change of the averaging resets the optimizer.
    model.set_params(average_weights=True).partial_fit(X, Y)
    settings = {"solver": solver, "momentum": momentum, "weight_decay": 0.5}
    trainer = make_reference(model, learning_rate=0.003, **settings)
    expected_loss = trainer.epoch(get_positions(model, X), Y, batch_size=batch_size)
    model.set_params(
        average_weights=False, learning_rate_init=0.003, batch_size=batch_size, **settings
    ).partial_fit(X, Y)
    for actual, expected in zip(model.coefs_ + model.intercepts_, trainer.parameters, strict=True):
        assert_allclose(actual, expected, atol=2e-4 if solver == "adam" else 2e-5)
    assert model.loss_curve_[-1] == pytest.approx(expected_loss, rel=1e-4)


def test_dropout_applies_to_the_channels_as_inputs():
    X, Y = make_mixed_table(4)
    model = fit_one_epoch(X, Y, activation="tanh")
    trainer = make_reference(model, learning_rate=0.1, weight_decay=0, dropout=0.25)
    state = model.members_[0].optimizer
    samples = range(state.samples, state.samples + ROW_COUNT)
    masks = [
        draw_row_masks(state.seed, samples, depth, len(bias), 0.25)
        for depth, bias in enumerate(model.intercepts_[:-1], 1)
    ]
    trainer.step(get_positions(model, X), Y, np.ones(ROW_COUNT), masks)
    settings = {"solver": "sgd", "momentum": 0, "batch_size": ROW_COUNT, "weight_decay": 0}
    model.set_params(learning_rate_init=0.1, dropout=(0.25, 0.25), **settings).partial_fit(X, Y)
    for actual, expected in zip(model.coefs_ + model.intercepts_, trainer.parameters, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_update_matches_finite_difference_gradient(activation):
    X, Y = make_mixed_table(1)
    model = fit_one_epoch(X, Y, activation=activation)
    X, Y = X[:20], Y[:20]
    trainer, positions = make_reference(model), get_positions(model, X)
    model.set_params(
        solver="sgd", momentum=0, batch_size=20, weight_decay=0, learning_rate_init=0.1
    ).partial_fit(X, Y)

    def compute_objective():
        logits = trainer.forward(positions)[-1]
        loss = (np.logaddexp(0, logits) - Y * logits).sum(axis=1).mean()
        return loss + trainer.penalties * np.abs(trainer.intercepts[0]).sum()

    for initial, updated in (
        (trainer.coefs[0], model.coefs_[0]),
        (trainer.intercepts[0], model.intercepts_[0]),
    ):
        gradient = np.empty(initial.shape)
        for index in np.ndindex(initial.shape):
            value, objectives = initial[index], []
            for initial[index] in value + 1e-7, value - 1e-7:
                objectives.append(compute_objective())
            initial[index] = value
            gradient[index] = (objectives[0] - objectives[1]) / 2e-7
        assert np.abs(gradient).max() > 0.01
        assert_allclose((initial - updated) / 0.1, gradient, atol=2e-5)


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("numeric_count", [1, 3, 6, 15, 40])
@pytest.mark.parametrize("label_count", [3, 90])
def test_training_is_bitwise_identical_for_any_thread_count(numeric_count, label_count):
    X, Y = make_mixed_table(numeric_count)
    X = X.assign(**{f"shop{index}": X["shop"] for index in range(numeric_count // 3)})
    Y = np.tile(Y, label_count // 3)
    parameters = {"dropout": (0.1, 0.2), "average_weights": True, "shuffle": True, "max_iter": 3}
    serial_model, *parallel_models = (
        fit_one_epoch(X, Y, n_jobs=n_jobs, **parameters).partial_fit(X, Y)
        for n_jobs in (1, 2, 3, 4)
    )
    for parallel_model in parallel_models:
        assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))
        assert parallel_model.loss_curve_ == serial_model.loss_curve_


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 70), min_size=1, max_size=5))
def test_curves_match_numpy_interpolation(seed, lengths):
    rng = np.random.default_rng(seed)
    knots = [np.sort(rng.normal(size=length)) for length in lengths]
    positions = [rng.uniform(0, 64, length).astype(np.float32) for length in lengths]
    values = rng.choice(np.r_[rng.normal(0, 2, 50), *knots, np.nan, 1e300, -1e300], (150, 3))
    columns, missing = rng.integers(3, size=len(lengths)), rng.random(len(lengths), np.float32)
    curves = Curves(
        columns, np.cumsum([0, *lengths]), np.concatenate(knots), np.concatenate(positions), missing
    )
    evaluate_curves(values, curves, result := np.zeros((150, len(lengths)), np.float32))
    for index, x in enumerate(values.T[columns]):
        expected = np.where(x == x, np.interp(x, knots[index], positions[index]), missing[index])
        assert_allclose(result[:, index], expected, atol=2e-5)
