"""The per-sample and mini-batch epoch drivers, compared with the reference trainer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmll import reference
from fastmll.losses import LOSSES

from ..helpers import WIDTHS, get_flat_weights, make_multilabel_data, make_single_network

SOLVERS = {
    "per-sample": {"solver": "sgd", "batch_size": 1, "momentum": 0},
    "sgd": {"solver": "sgd", "batch_size": 7, "momentum": 0},
    "momentum": {"solver": "sgd", "batch_size": 5, "momentum": 0.8},
    "adam": {"solver": "adam", "batch_size": 13},
}


def make_targets(loss, Y):
    return Y / Y.sum(axis=1, keepdims=True) if loss == "softmax" else Y.astype(float)


def make_model_and_reference(X, Y, loss, solver, **parameters):
    """Return an unfitted model, and a reference trainer with that model's initial weights."""
    settings = (
        {"shuffle": False, "weight_decay": 0.05, "learning_rate_init": 0.02}
        | SOLVERS[solver]
        | parameters
    )
    model = make_single_network(loss, **settings)
    initial_model = make_single_network(
        loss, **settings | {"learning_rate_init": 1e-29}
    ).partial_fit(X, Y)
    reference_trainer = reference.Trainer(
        initial_model.coefs_,
        [np.where(np.abs(bias) < 1e-20, 0, bias) for bias in initial_model.intercepts_],
        loss=loss,
        activation=model.activation,
        solver=model.solver,
        learning_rate=model.learning_rate_init,
        momentum=model.momentum,
        weight_decay=model.weight_decay,
        dropout=np.ravel(model.dropout)[-1],
        class_weight=1.0 if model.class_weight is None else model.class_weight,
        **({"k": 3} if loss == "bpmll_top_k" else {}),
    )
    return model, reference_trainer


def assert_epochs_match_reference(
    model, reference_trainer, X, Y, convert_matrix=np.asarray, epochs=2
):
    model.set_params(max_iter=epochs).fit(convert_matrix(X), Y)
    losses = [reference_trainer.epoch(X, Y, batch_size=model.batch_size) for _ in range(epochs)]
    # Adam normalizes by the gradient's magnitude, which amplifies rounding errors near zero.
    tolerance = 5e-4 if model.solver == "adam" else 2e-5
    for actual, expected in zip(
        model.coefs_ + model.intercepts_, reference_trainer.parameters, strict=True
    ):
        assert_allclose(actual, expected, atol=tolerance)
    assert_allclose(model.loss_curve_, losses, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("hidden_sizes", [(), (9,), (17, 8, 12)], ids=str)
@pytest.mark.parametrize("activation", ["tanh", "relu", "logistic"])
@pytest.mark.parametrize("loss", LOSSES)
def test_training_matches_reference_for_every_configuration(loss, activation, hidden_sizes, solver):
    X, Y = make_multilabel_data(41, 6, 9)
    Y = make_targets(loss, Y)
    Y[::5, 2] = np.nan
    options = {
        "activation": activation,
        "hidden_layer_sizes": hidden_sizes,
        "class_weight": np.linspace(0.5, 2, 9),
    }
    assert_epochs_match_reference(*make_model_and_reference(X, Y, loss, solver, **options), X, Y)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("width_index", range(len(WIDTHS)))
def test_training_matches_reference_at_vector_and_tile_boundaries(width_index, solver):
    feature_count, unit_count, label_count = (
        WIDTHS[(width_index + shift) % len(WIDTHS)] for shift in (0, 7, 13)
    )
    X, Y = make_multilabel_data(37, feature_count, label_count + 1)
    model, reference_trainer = make_model_and_reference(
        X / 4, Y, "bpmll", solver, activation="tanh", hidden_layer_sizes=(unit_count,)
    )
    assert_epochs_match_reference(model, reference_trainer, X / 4, Y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_training_matches_reference_for_wide_layers_and_large_batches(solver):
    X, Y = make_multilabel_data(300, 520, 40)
    batch_options = {} if solver == "per-sample" else {"batch_size": 270}
    model, reference_trainer = make_model_and_reference(
        X / 20,
        Y,
        "cross_entropy",
        solver,
        activation="tanh",
        hidden_layer_sizes=(270,),
        **batch_options,
    )
    assert_epochs_match_reference(model, reference_trainer, X / 20, Y, epochs=1)


@pytest.mark.parametrize("hidden_sizes", [(), (20,), (8, 8)], ids=str)
@pytest.mark.parametrize("solver", ["per-sample", "sgd", "momentum"])
def test_sparse_sgd_matches_dense_reference(solver, hidden_sizes):
    X, Y = make_multilabel_data(90, 60, 40, density=0.04)
    # With few positive labels, the targets are stored as a sparse matrix too.
    Y[:, 3:] &= np.arange(37) == np.arange(90)[:, None] % 37
    Y[:, 0] = 1
    Y[:, 1] = 0
    model, reference_trainer = make_model_and_reference(
        X, Y, "zlpr", solver, activation="tanh", hidden_layer_sizes=hidden_sizes
    )
    assert_epochs_match_reference(model, reference_trainer, X, Y, sparse.csr_array)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_lazy_sparse_updates_match_dense_with_dropout_and_averaging(momentum):
    X, Y = make_multilabel_data(700, 300, 4, density=0.002)
    options = {
        "hidden_layer_sizes": 6,
        "solver": "sgd",
        "batch_size": 2,
        "momentum": momentum,
        "max_iter": 2,
    }
    model = make_single_network(
        **options, weight_decay=0.5, dropout=(0.3, 0.2), average_weights=0.99, activation="tanh"
    )
    assert_allclose(
        get_flat_weights(model.fit(sparse.csr_array(X), Y)),
        get_flat_weights(model.fit(X, Y)),
        atol=1e-5,
    )


def test_sparse_adam_updates_active_features_and_decays_all():
    X, Y = make_multilabel_data(40, 30, 4, density=0.1)
    model, reference_trainer = make_model_and_reference(
        X, Y, "cross_entropy", "adam", hidden_layer_sizes=(5,), batch_size=4, activation="tanh"
    )
    for rows in np.split(np.arange(40), 10):
        is_inactive = ~X[rows].any(axis=0)
        previous_state = [
            array[0][is_inactive].copy()
            for array in (
                reference_trainer.coefs,
                reference_trainer.first,
                reference_trainer.second,
            )
        ]
        reference_trainer.step(X[rows], Y[rows], np.ones(4))
        reference_trainer.coefs[0][is_inactive] = previous_state[0] * (1 - 0.02 * 0.05)
        reference_trainer.first[0][is_inactive], reference_trainer.second[0][is_inactive] = (
            previous_state[1:]
        )
    assert_allclose(
        model.partial_fit(sparse.csr_array(X), Y).coefs_[0], reference_trainer.coefs[0], atol=1e-5
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ["tanh", "relu", "logistic"])
@pytest.mark.parametrize("hidden_sizes", [(), (4,), (4, 3)], ids=str)
def test_update_matches_finite_difference_gradient(loss, activation, hidden_sizes):
    X, Y = make_multilabel_data(9, 3, 6, seed=1)
    Y = make_targets(loss, Y)
    sample_weight = np.linspace(0.5, 1.5, 9)
    options = {"batch_size": 9, "weight_decay": 0, "learning_rate_init": 0.1}
    model, reference_trainer = make_model_and_reference(
        X, Y, loss, "sgd", activation=activation, hidden_layer_sizes=hidden_sizes, **options
    )
    for _ in range(2):  # move the biases away from 0, where ReLU is not differentiable
        model.partial_fit(X, Y, sample_weight=sample_weight)
    for reference_array, model_array in zip(
        reference_trainer.parameters, model.coefs_ + model.intercepts_, strict=True
    ):
        reference_array[:] = model_array
    model.partial_fit(X, Y, sample_weight=sample_weight)
    for initial, updated in zip(
        reference_trainer.parameters, model.coefs_ + model.intercepts_, strict=True
    ):
        for index in np.ndindex(initial.shape):
            losses = []
            initial_value = initial[index]
            for initial[index] in initial_value + 1e-7, initial_value - 1e-7:
                losses.append(reference_trainer.gradients(X, Y, sample_weight)[0])
            initial[index] = initial_value
            assert (initial_value - updated[index]) / 0.1 == pytest.approx(
                (losses[0] - losses[1]) / 2e-7, abs=2e-5
            )


@pytest.mark.parametrize(("decay", "sampled_steps"), [(0.7, range(1, 11)), (0.93, [4, 8, 10])])
def test_weight_average_uses_sampled_steps_and_bias_correction(decay, sampled_steps):
    X, Y = make_multilabel_data(30, 4, 3)
    model, reference_trainer = make_model_and_reference(
        X, Y, "cross_entropy", "adam", hidden_layer_sizes=(5,), batch_size=3, average_weights=decay
    )
    history = []
    for rows in np.split(np.arange(30), 10):
        reference_trainer.step(X[rows], Y[rows], np.ones(3))
        history.append(reference_trainer.coefs[0].copy())
    # Each step is represented by the first sampled step at or after it.
    representative_steps = np.array(sampled_steps)[np.searchsorted(sampled_steps, np.arange(1, 11))]
    expected = np.average(
        np.array(history)[representative_steps - 1], 0, decay ** np.arange(10)[::-1]
    )
    assert_allclose(model.partial_fit(X, Y).coefs_[0], expected, atol=1e-5)


def test_per_sample_sgd_matches_reference_under_strong_weight_decay():
    X, Y = make_multilabel_data(600, 5, 4)
    model, reference_trainer = make_model_and_reference(
        X, Y, "cross_entropy", "per-sample", hidden_layer_sizes=(6,), weight_decay=20
    )
    assert_epochs_match_reference(model, reference_trainer, X, Y)


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hidden_sizes", [(), (64,), (70, 33), (5, 80)], ids=str)
def test_training_is_bitwise_identical_for_any_thread_count(solver, convert_matrix, hidden_sizes):
    X, Y = make_multilabel_data(83, 37, 50, density=0.3)
    options = SOLVERS[solver] | {
        "hidden_layer_sizes": hidden_sizes,
        "dropout": (0.1, 0.2),
        "max_iter": 3,
    }
    options |= {"average_weights": solver == "adam", "weight_decay": 0.1}
    serial_model, *parallel_models = (
        make_single_network(**options, n_jobs=n_jobs)
        .fit(convert_matrix(X), Y)
        .partial_fit(convert_matrix(X), Y)
        for n_jobs in (1, 2, 3, 4)
    )
    for parallel_model in parallel_models:
        assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))
        assert parallel_model.loss_curve_ == serial_model.loss_curve_


@pytest.mark.usefixtures("many_threads")
def test_parallel_training_resumes_from_early_stopped_average():
    X, Y = make_multilabel_data(83, 37, 50)
    options = {
        "hidden_layer_sizes": 64,
        "early_stopping": True,
        "average_weights": True,
        "max_iter": 2,
    }
    serial_model, parallel_model = (
        make_single_network(**options, n_jobs=n_jobs).fit(X, Y).partial_fit(X, Y)
        for n_jobs in (1, 3)
    )
    assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize(("batch_size", "label_count"), [(3, 700), (50, 500), (150, 20)])
def test_pipelined_blocks_are_bitwise_identical_to_serial_training(batch_size, label_count):
    X, Y = make_multilabel_data(160, 5, label_count)
    options = {"hidden_layer_sizes": (41, 9, 30), "batch_size": batch_size, "max_iter": 2}
    serial_model, *parallel_models = (
        make_single_network(**options, n_jobs=n_jobs).fit(X, Y) for n_jobs in (1, 2, 3)
    )
    for parallel_model in parallel_models:
        assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))


@pytest.mark.parametrize("solver", SOLVERS)
def test_epochs_in_one_kernel_call_match_separate_calls(solver, monkeypatch):
    X, Y = make_multilabel_data(45, 6, 5)
    model = make_single_network(
        **SOLVERS[solver], hidden_layer_sizes=9, dropout=0.2, weight_decay=5, max_iter=25
    )
    expected_weights = get_flat_weights(model.fit(X, Y))
    expected_losses = model.loss_curve_
    monkeypatch.setattr("fastmll.scorers.network.training.trainer.CALL_FLOPS", 1)
    assert_array_equal(get_flat_weights(model.fit(X, Y)), expected_weights)
    assert model.loss_curve_ == expected_losses
