"""Default parameters on offsets, heavy tails, sample weights, streams and rare labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

import fastmll
from fastmll import BPMLLClassifier, MultiLabelClassifier, RBFClassifier, SoftmaxClassifier, metrics
from fastmll.data.statistics import ColumnStatistics
from fastmll.scorers.network.training.scaling import fit_scaler

from ..helpers import make_classifier, make_multilabel_data, make_single_network

SCALING_METHODS = "quantile", "range", "standard"


def make_logistic_data(
    row_count, feature_count=10, label_count=5, coefficient_scale=1.0, offset=-1.0
):
    """Return normal features and labels sampled from a logistic model with intercept `offset`."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count))
    logits = coefficient_scale * X @ rng.normal(size=(feature_count, label_count)) + offset
    return X, (rng.logistic(size=logits.shape) < logits) * 1


def scale_rows(train, rows, method):
    scaler = fit_scaler(
        train, ColumnStatistics.from_matrix(train, np.arange(train.shape[0])), method
    )
    inputs = scaler.transform(rows, slice(0, rows.shape[0]))
    if len(inputs.dense):
        return inputs.dense[:, : rows.shape[1]]
    indptr, indices, values = inputs.sparse
    return sparse.csr_array((values[: indptr[-1]], indices[: indptr[-1]], indptr)).toarray()[:, :-1]


@pytest.mark.parametrize("estimator_class", [MultiLabelClassifier, BPMLLClassifier, RBFClassifier])
@pytest.mark.parametrize("category_count", [3, 150])
def test_dense_and_sparse_input_give_identical_scores(estimator_class, category_count):
    rng = np.random.default_rng(0)
    numeric_columns = np.c_[
        rng.integers(2000, 2025, 900),
        rng.normal(40.7, 0.1, 900),
        1.7e9 + rng.random(900) * 3e7,
    ]
    X, Y = (
        np.c_[np.eye(category_count)[rng.integers(category_count, size=900)], numeric_columns],
        np.median(numeric_columns, 0) < numeric_columns,
    )
    X[::50, -1] = np.nan
    X[::40, -2] = 0
    dense_model, sparse_model = (
        estimator_class(random_state=0).fit(convert_matrix(X[:700]), Y[:700])
        for convert_matrix in (np.asarray, sparse.csr_array)
    )
    assert_array_equal(
        sparse_model.decision_function(sparse.csr_array(X)), dense_model.decision_function(X)
    )
    assert metrics.roc_auc(Y[700:], sparse_model.decision_function(X[700:])) > 0.9


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(SCALING_METHODS),
    st.sampled_from([0.05, 0.4, 1]),
    st.sampled_from([1e3, 1e9, 1e160]),
)
def test_scaling_is_monotonic_and_robust_to_one_outlier(seed, method, density, outlier):
    rng = np.random.default_rng(seed)
    train = rng.lognormal(0, 0.5, (400, 2)) * (rng.random((400, 2)) < density)
    train[:9] = np.linspace(1, 2, 9)[:, None]
    train[9, 0] = outlier
    values = np.array([-1e200, -50, -5, 0, 0.7, 1.4, 5, 10, 50, 1e4, 1e200])
    result = scale_rows(train, np.c_[values, values], method)
    assert (np.diff(result, axis=0) > 0).all()
    assert np.abs(result).max() < 10
    assert (result[5] - result[4] > 0.005).all()


def test_defaults_handle_heavy_tails_and_covariate_shift():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 2, (12_000, 3))
    Y = np.quantile(X, 0.995, axis=0) < X
    assert (
        metrics.micro_f1(
            Y[5000:], make_classifier(n_members=2).fit(X[:5000], Y[:5000]).predict(X[5000:])
        )
        > 0.85
    )
    X = rng.normal(size=(3000, 4)) + 4 * (np.arange(3000) >= 2000)[:, None]
    Y = X[:, :3] > X[:, 1:]
    assert (
        metrics.micro_f1(Y[2000:], make_classifier().fit(X[:2000], Y[:2000]).predict(X[2000:]))
        > 0.95
    )


def test_rare_heavy_tailed_features_cause_no_overconfident_errors():
    X, Y = make_logistic_data(2500)
    rng = np.random.default_rng(1)
    X = np.c_[X, rng.lognormal(0, 3, (2500, 200)) * (rng.random((2500, 200)) < 0.003)]
    probabilities = make_classifier().fit(X[:500], Y[:500]).predict_proba(X[500:])
    assert np.abs(probabilities - Y[500:]).max() < 0.9999
    assert metrics.label_log_loss(Y[500:], probabilities) < 0.42


def test_huge_value_is_handled_equally_by_fit_and_cross_validate():
    X, Y = make_multilabel_data(60, 2, 2)
    X[50, 1] = 1e160
    assert np.isfinite(fastmll.cross_validate(make_classifier(max_iter=3), X, Y, cv=3).scores).all()
    for function in (
        make_single_network().fit,
        lambda *data: fastmll.cross_validate(make_single_network(), *data, cv=3),
    ):
        with pytest.raises(ValueError, match="row 50, column 1"):
            function(X, Y)


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("initial_value", [np.nan, 0, 7])
def test_initially_constant_column_is_rescaled_in_partial_fit(
    initial_value, convert_matrix, tmp_path
):
    X, Y = make_logistic_data(5000)
    rng = np.random.default_rng(1)
    X = np.c_[X, rng.normal(5e4, 1e4, (5000, 2))]
    Y[:, 0] = X[:, -1] > 5e4
    X[:500, -2:] = initial_value
    make_classifier(n_members=1).partial_fit(convert_matrix(X[:500]), Y[:500]).save(
        tmp_path / "model"
    )
    model = fastmll.load_model(tmp_path / "model")
    for start in [*range(500, 4000, 500)] * 3:
        model.partial_fit(convert_matrix(X[start : start + 500]), Y[start : start + 500])
    assert (
        metrics.roc_auc(Y[4000:], model.predict_proba(convert_matrix(X[4000:])), None).min() > 0.85
    )


@pytest.mark.parametrize("options", [{}, {"n_members": 1}], ids=str)
def test_rare_label_probabilities_sum_to_positive_count(options):
    X, Y = make_logistic_data(12_000, 100, 30, 0.3, -8)
    model = make_classifier(**options).fit(X[:2000], Y[:2000])
    assert model.predict_proba(X[2000:]).sum() == pytest.approx(Y[2000:].sum(), rel=0.15)
    assert_allclose(model.predict_proba(X), expit(model.decision_function(X)), rtol=1e-5)
    uncalibrated = make_classifier(calibrate=False, **options).fit(X[:2000], Y[:2000])
    assert uncalibrated.predict_proba(X).sum() < model.predict_proba(X).sum()


@pytest.mark.parametrize("label_count", [3, 80])
def test_calibration_preserves_class_and_sample_weight_effects(label_count):
    X, Y = make_logistic_data(3000, 3, label_count, 0.1, -2.5)
    odds = np.exp(
        make_classifier(n_members=2, class_weight=np.full(label_count, 4))
        .fit(X, Y)
        .decision_function(X)
    )
    assert np.median(odds) == pytest.approx(4 * np.exp(-2.5), rel=0.2)
    weights = np.where(Y[:, :20].any(axis=1), 1, 5)
    expected = np.average(Y[:, :20].mean(axis=1), weights=weights)
    assert make_classifier(n_members=2).fit(X, Y, weights).predict_proba(X)[
        :, :20
    ].mean() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("name", ["medical", "enron", "birds"])
def test_probabilities_are_calibrated_on_public_data(public_data, name):
    train = fastmll.read_dataset(public_data / name / f"{name}-train.arff")
    test = fastmll.read_dataset(public_data / name / f"{name}-test.arff", like=train)
    probabilities = make_classifier().fit(train).predict_proba(test)
    is_rare = train.Y.mean(axis=0) < 0.03
    assert probabilities.sum() == pytest.approx(test.Y.sum(), rel=0.1)
    assert probabilities[:, is_rare].sum() == pytest.approx(test.Y[:, is_rare].sum(), rel=0.2)


def test_uninformative_features_give_each_label_its_rate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 80))
    Y = rng.random((3000, 7)) < [0.95, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01]
    probabilities = MultiLabelClassifier(random_state=0).fit(X[:3000], Y).predict_proba(X[3000:])
    assert_allclose(probabilities.mean(axis=0), Y.mean(axis=0), atol=0.008)


def test_ensemble_correction_lowers_the_log_loss_of_noisy_labels(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(11_000, 60))
    Y = X @ rng.normal(size=(60, 20)) / 6 + rng.logistic(size=(len(X), 20)) > 1

    def compute_log_loss():
        model = MultiLabelClassifier(random_state=0).fit(X[:1000], Y[:1000])
        return log_loss(Y[1000:].ravel(), model.predict_proba(X[1000:]).ravel())

    corrected = compute_log_loss()
    monkeypatch.setattr("fastmll.stages.calibration.fitting.MAX_ATTENUATION", 1)
    assert corrected < compute_log_loss()


def test_rare_labels_of_a_blend_with_weak_evidence_are_calibrated(public_data):
    imdb = fastmll.read_dataset(public_data / "imdb" / "Imdb.arff.bz2")
    rows = np.random.default_rng(0).permutation(imdb.X.shape[0])
    train, test = rows[:2000], rows[-10_000:]
    model = make_classifier().fit(imdb.X[train], imdb.Y[train])
    assert len(model.model_.scorers) == 2
    is_rare = imdb.Y[train].mean(axis=0) < 0.03
    expected = imdb.Y[test].sum(axis=0)[is_rare].sum()
    assert model.predict_proba(imdb.X[test])[:, is_rare].sum() == pytest.approx(expected, rel=0.2)


def test_threshold_from_weighted_undersample_matches_population():
    X, Y = make_logistic_data(130_000, 10, 3, 0.65, -7)
    sample_indices = np.flatnonzero(Y[:100_000].any(axis=1) | (np.arange(100_000) % 50 == 0))
    model = make_classifier().fit(
        X[sample_indices], Y[sample_indices], np.where(Y[sample_indices].any(axis=1), 1, 50)
    )
    assert model.predict(X[100_000:]).sum() < 2 * Y[100_000:].sum()


@pytest.mark.parametrize("metric", ["loss", "average_precision"])
def test_validation_sample_weight_equals_repeating_rows(metric):
    X, Y = make_logistic_data(200)
    counts = np.arange(100) % 3 + 1
    model = make_single_network(max_iter=3, stopping_metric=metric)
    repeated_indices = np.repeat(np.arange(100, 200), counts)
    weighted_curve = model.fit(
        X[:100], Y[:100], X_val=X[100:], y_val=Y[100:], sample_weight_val=counts
    ).validation_curve_
    assert_allclose(
        model.fit(
            X[:100], Y[:100], X_val=X[repeated_indices], y_val=Y[repeated_indices]
        ).validation_curve_,
        weighted_curve,
        rtol=1e-5,
    )


def test_small_batches_keep_threshold_stable():
    X, Y = make_logistic_data(30_000, 10, 5, 0.65, -7)
    model = make_classifier().fit(X[:10_000], Y[:10_000])
    initial_count = model.predict(X[20_000:]).sum()
    for start in range(10_000, 10_640, 64):
        predicted = model.partial_fit(X[start : start + 64], Y[start : start + 64]).predict(
            X[20_000:]
        )
        assert predicted.sum() == pytest.approx(initial_count, rel=0.2)


@pytest.mark.parametrize("rule", ["global", "linear"])
def test_threshold_accumulates_positives_across_small_batches(rule):
    X, Y = make_logistic_data(9000, 10, 5, 0.65, -4)
    model = make_classifier(n_members=1, threshold=rule).partial_fit(X[:1000], Y[:1000])
    for start in range(1000, 6000, 20):
        model.partial_fit(X[start : start + 20], Y[start : start + 20])
    assert model.model_.thresholds.positive_count >= 500
    streaming_f1 = metrics.micro_f1(Y[6000:], model.predict(X[6000:]))
    assert (
        streaming_f1
        > metrics.micro_f1(Y[6000:], model.tune_threshold(X[:6000], Y[:6000]).predict(X[6000:]))
        - 0.03
    )


@pytest.mark.parametrize("rows_per_class", [1, 4])
def test_early_stopping_ignores_uninformative_validation_split(rows_per_class):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(40, 64))
    y = np.repeat(np.arange(40), rows_per_class)
    X, X_test = (centers[y] + 0.8 * rng.normal(size=(len(y), 64)) for _ in range(2))
    model = SoftmaxClassifier(random_state=0, n_members=3).fit(X, y, groups=y)
    assert model.score(X_test, y) > 0.85


def test_per_label_centers_exclude_validation_rows():
    X, Y = make_logistic_data(200)
    model = RBFClassifier(
        10_000, centers="per_label", loss="zlpr", early_stopping=True, scale=None, max_iter=1
    )
    model.set_params(n_members=2).fit(X, Y | 1 - Y.any(axis=1, keepdims=True))
    centers = np.unique(model.centers_.round(3), axis=0)
    assert len(centers) == pytest.approx(160, abs=2)


def test_adam_warns_of_divergence_at_excessive_learning_rate():
    X, Y = make_multilabel_data(300)
    with pytest.warns(UserWarning, match="diverged.*learning_rate_init"):
        make_classifier(learning_rate_init=50, weight_decay=0, n_members=2, max_iter=30).fit(X, Y)


@pytest.mark.parametrize(
    ("initial_value", "start_row", "batch_size"),
    [(np.nan, 200, 1), (0, 300, 200), (0, 190, 200), (np.nan, 399, 200)],
)
def test_initially_constant_column_is_learned_from_any_start_row(
    initial_value, start_row, batch_size
):
    X = np.random.default_rng(0).normal([0, 0, 5000], [1, 1, 100], (3000, 3))
    Y = np.greater(X, [0, 0, 5000])
    X[:start_row, 2] = initial_value
    model = make_classifier(n_members=1).partial_fit(X[:200], Y[:200])
    for batch_start in [*range(200, 2600 if batch_size > 1 else 900, batch_size)] * (
        3 if batch_size > 1 else 1
    ):
        model.partial_fit(
            X[batch_start : batch_start + batch_size], Y[batch_start : batch_start + batch_size]
        )
    assert metrics.roc_auc(Y[2600:, 2], model.predict_proba(X[2600:])[:, 2]) > 0.9


@pytest.mark.parametrize("estimator_class", [MultiLabelClassifier, BPMLLClassifier])
def test_sentinel_values_and_missing_values_among_zeros_are_learned(estimator_class):
    rng = np.random.default_rng(0)
    Y = rng.random((1500, 3)) < 0.5
    is_missing = rng.random(1500) < 0.15
    X = np.c_[
        np.where(is_missing, -9999, 10 + 3 * Y[:, 0] + rng.normal(size=1500)),
        np.where(Y[:, 1], 0, np.nan),
    ]
    scores = estimator_class(random_state=0).fit(X[:1000], Y[:1000]).decision_function(X[1000:])
    assert metrics.roc_auc(Y[1000:], scores, None)[:2].min() > 0.85


def test_year_column_with_mostly_zero_sentinels_is_learned():
    rng = np.random.default_rng(0)
    X = rng.integers(1995, 2006, (1500, 2)) * (rng.random((1500, 2)) < 0.3)
    assert make_classifier().fit(X[:1000], X[:1000] > 2000).score(X[1000:], X[1000:] > 2000) > 0.97


def test_small_explicit_validation_set_does_not_skew_calibration():
    X, Y = make_logistic_data(1000, offset=-3)
    negative_indices = np.flatnonzero(~Y.any(axis=1))[:50]
    model = make_classifier(n_members=1, max_iter=20).fit(
        X, Y, X_val=X[negative_indices], y_val=Y[negative_indices]
    )
    assert model.predict_proba(X).sum() == pytest.approx(Y.sum(), rel=0.2)
