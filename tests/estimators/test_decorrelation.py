"""When "auto" approximates, and training on decorrelated inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import fastmll
from fastmll import MultiLabelClassifier
from fastmll.estimators import defaults
from fastmll.scorers.network.network import compute_outputs
from fastmll.scorers.network.training import ensemble
from fastmll.scorers.network.training.decorrelation import Decorrelator


def make_correlated_data(row_count=1500, noise=0.0):
    """Return 80 features with a steep spectrum, and 70 labels that depend on every direction."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 80))
    rotation = np.linalg.qr(rng.normal(size=(80, 80)))[0]
    scores = factors @ rng.normal(size=(80, 70)) + noise * rng.normal(size=(row_count, 70))
    return factors / np.arange(1, 81) @ rotation, scores >= np.sort(scores)[:, [-3]]


X, Y = make_correlated_data()


@pytest.mark.parametrize(
    ("x", "y", "parameters", "expected"),
    [
        (X, Y, {}, (True, True)),
        (*make_correlated_data(noise=50), {}, (True, False)),
        (X[:150], Y[:150], {}, (True, False)),
        (X, Y, {"dropout": 0.2}, (True, False)),
        (X, Y, {"early_stopping": False}, (True, False)),
        (sparse.csr_array(np.tile(X > 0.25, 3)), Y, {}, (True, False)),
        (X, X[:, :70] > 0, {}, (False, True)),
        (X, Y[:, :20], {}, (False, False)),
        (X, Y, {"hidden_layer_sizes": (64,)}, (False, False)),
        (X, Y, {"loss": "bpmll"}, (False, False)),
    ],
)
def test_auto_selects_approximations(x, y, parameters, expected):
    recipe = MultiLabelClassifier(max_iter=1, n_members=1, **parameters).fit(x, y).recipe_
    assert (recipe.delta_threshold > 0, recipe.decorrelates_inputs) == expected


def test_explained_variance_matches_linear_regression(monkeypatch):
    estimates, estimate = [], defaults.estimate_explained_variance
    monkeypatch.setattr(
        defaults, "estimate_explained_variance", lambda data: estimates.append(estimate(data)) or 0
    )
    x = np.random.default_rng(0).normal(size=X.shape) / 10 + X
    MultiLabelClassifier(max_iter=1, n_members=1).fit(x * 1e30 + 1e33, Y)
    r2 = r2_score(Y, LinearRegression().fit(x, Y).predict(x), multioutput="variance_weighted")
    assert estimates == [pytest.approx(1 - (1 - r2) * 1499 / (1499 - 80), abs=1e-3)]


def test_folded_network_equals_the_trained_one(monkeypatch):
    calls, fold_into = [], Decorrelator.fold_into
    monkeypatch.setattr(Decorrelator, "fold_into", lambda *a: calls.append(a) or fold_into(*a))
    x = np.column_stack([X, np.ones(len(X))])
    model = MultiLabelClassifier(max_iter=3, n_members=1, random_state=0).fit(x, Y)
    decorrelator, member = calls[-1]
    inputs = decorrelator.apply(x, slice(0, len(x)))
    actual = compute_outputs(
        [model.members_[0].network], decorrelator.transform.apply(x, slice(0, len(x)))
    )
    assert_allclose(actual, compute_outputs([member.network], inputs), atol=1e-4)
    scaled = decorrelator.transform.apply(x, slice(0, len(x))).dense
    before, after = (np.linalg.eigvalsh(np.cov(t[:, :80].T)) for t in (scaled, inputs.dense))
    expected = before / np.sqrt(before + 1e-3 * before.mean())
    assert_allclose(after, expected * before.sum() / expected.sum(), rtol=0.01)
    assert not model.coefs_[0][80].any()


def test_decorrelation_improves_accuracy_and_survives_updates(monkeypatch, tmp_path):
    def compute_test_score(model):
        return model.evaluate(X[1200:], Y[1200:])["average_precision"]

    model = MultiLabelClassifier(n_members=2, random_state=0).fit(X[:1000], Y[:1000])
    model.save(tmp_path / "model.safetensors")
    updated = fastmll.load_model(tmp_path / "model.safetensors")
    for start in range(1000, 1200, 50):
        updated.partial_fit(X[start : start + 50], Y[start : start + 50])
    assert updated.recipe_.dropout[0] == 0 < updated.recipe_.delta_threshold
    assert compute_test_score(updated) > compute_test_score(model) - 0.01
    monkeypatch.setattr(ensemble.Decorrelator, "fit", lambda *_: None)
    plain = MultiLabelClassifier(n_members=2, random_state=0).fit(X[:1000], Y[:1000])
    assert compute_test_score(model) > compute_test_score(plain) + 0.05


@pytest.mark.usefixtures("many_threads")
def test_model_is_bitwise_identical_for_any_thread_count():
    first, second = (
        MultiLabelClassifier(max_iter=2, n_members=2, n_jobs=n_jobs, random_state=0).fit(X, Y)
        for n_jobs in (1, 4)
    )
    assert first.recipe_.decorrelates_inputs
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_update_keeps_sparse_deltas_only_under_adam():
    model = MultiLabelClassifier(max_iter=1, n_members=1).fit(X, Y)
    assert model.partial_fit(X, Y).recipe_.delta_threshold > 0
    assert model.set_params(solver="sgd").partial_fit(X, Y).recipe_.delta_threshold == 0
