"""The sparse linear scorer, label sampling, and large label counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import fastmll
from fastmll import MultiLabelClassifier, SoftmaxClassifier, metrics
from fastmll.scorers.sparse_linear import rotation

from ..helpers import (
    assert_peak_memory,
    get_flat_weights,
    make_bag_of_words,
    make_classifier,
    make_corpus,
    make_multilabel_data,
    make_single_network,
)

X, Y = make_bag_of_words(3000, 200)
X_TEST, Y_TEST = make_bag_of_words(500, 200, seed=1)


def get_scorer_flags(model):
    """Return whether `model` has a network scorer and whether it has a sparse linear scorer."""
    return "network" in model.model_.scorers, "sparse_linear" in model.model_.scorers


def test_auto_selects_scorers_from_data_shape():
    few_features = X[:300, :1000]
    dense_features = make_multilabel_data(300, 20)[0]
    assert get_scorer_flags(make_classifier(max_iter=1).fit(X[:300], Y[:300])) == (False, True)
    assert get_scorer_flags(make_classifier(max_iter=1).fit(few_features, Y[:300])) == (True, True)
    assert get_scorer_flags(make_classifier(max_iter=1).fit(dense_features, Y[:300])) == (
        True,
        False,
    )
    blend = make_classifier(max_iter=1).fit(sparse.hstack([X[:300], dense_features]), Y[:300])
    assert get_scorer_flags(blend) == (True, True)
    assert len(blend.coefs_[0]) == 20
    for parameters in {"hidden_layer_sizes": 8}, {"loss": "zlpr", "n_members": 1}:
        assert get_scorer_flags(
            make_classifier(max_iter=1, **parameters).fit(X[:300, :3000], Y[:300])
        ) == (True, False)


def test_blend_favors_more_accurate_scorer():
    rng = np.random.default_rng(0)
    x = sparse.csr_array(np.c_[rng.random((3000, 4)) < 0.5, rng.random((3000, 300)) < 0.01] * 1.0)
    y = x[:, :2].toarray() != x[:, 2:4].toarray()  # XOR is not linearly separable
    model = make_classifier(n_members=2).fit(x[:2000], y[:2000])
    assert get_scorer_flags(model) == (True, True)
    assert model.score(x[2000:], y[2000:]) > 0.98


@pytest.mark.usefixtures("many_threads")
def test_results_are_bitwise_identical_for_any_label_partitioning(monkeypatch):
    monkeypatch.setattr(rotation, "MIN_PARTITION_ENTRIES", 1)
    monkeypatch.setattr(rotation, "MIN_PARTITION_LABELS", 1)
    serial_model, *parallel_models = (
        make_classifier(n_jobs=n_jobs).fit(X, Y).partial_fit(X_TEST, Y_TEST) for n_jobs in (1, 3, 4)
    )
    for parallel_model in parallel_models:
        assert_array_equal(parallel_model.predict_proba(X_TEST), serial_model.predict_proba(X_TEST))
        assert parallel_model.loss_curve_ == serial_model.loss_curve_


@pytest.mark.parametrize(
    "parameters",
    [{}, {"threshold": 1e-9}, {"threshold": "per_label", "min_labels": 20}, {"max_labels": 1}],
    ids=str,
)
def test_top_k_and_sparse_predictions_match_dense_scores(parameters):
    model = make_classifier(**parameters).fit(X, Y)
    probabilities = model.predict_proba(X_TEST)
    columns, scores = model.predict_top_k(X_TEST, 7)
    assert_array_equal(probabilities, make_classifier().fit(X, Y).predict_proba(X_TEST))
    assert_array_equal(scores, -np.sort(-probabilities)[:, :7])
    assert_array_equal(scores, np.take_along_axis(probabilities, columns, 1))
    assert_array_equal(model.predict_sparse(X_TEST).toarray(), model.predict(X_TEST))
    assert_array_equal(model.predict_proba(X_TEST[:50].toarray()), probabilities[:50])


def test_sparse_linear_supports_sample_weights_and_unknown_labels():
    is_selected = np.arange(3000) % 3 > 0
    assert_array_equal(
        *(
            model.predict_proba(X_TEST)
            for model in (
                make_classifier().fit(X, Y, 2.0 * is_selected),
                make_classifier().fit(X[is_selected], Y[is_selected]),
            )
        )
    )
    y = Y.toarray()
    y[(y[:, 0] == 1) & is_selected, 0] = np.nan
    is_positive = Y_TEST[:, [0]].toarray()[:, 0] == 1
    mean_probabilities = [
        make_classifier().fit(X, labels).predict_proba(X_TEST)[is_positive, 0].mean()
        for labels in (y, np.nan_to_num(y))
    ]
    assert mean_probabilities[0] > mean_probabilities[1] + 0.2
    weighted_model = make_classifier().fit(X, np.nan_to_num(y), np.where(y[:, 0] == 1, 10, 1))
    assert weighted_model.predict_proba(X_TEST)[is_positive, 0].mean() > mean_probabilities[1] + 0.2


def test_partial_fit_extends_sparsity_pattern_and_resumes_after_save(tmp_path):
    uninterrupted = make_classifier()
    resumed = make_classifier()
    for start in range(0, 3000, 300):
        for model in uninterrupted, resumed:
            model.partial_fit(X[start : start + 300], Y[start : start + 300])
        resumed.save(tmp_path / "model")
        resumed = fastmll.load_model(tmp_path / "model")
    assert_array_equal(resumed.predict_proba(X_TEST), uninterrupted.predict_proba(X_TEST))
    assert_array_equal(resumed.thresholds_, uninterrupted.thresholds_)
    assert (
        uninterrupted.evaluate(X_TEST, Y_TEST)["micro_f1"]
        > 0.9 * make_classifier().fit(X, Y).evaluate(X_TEST, Y_TEST)["micro_f1"]
    )


def test_model_size_depends_only_on_used_hashed_features(tmp_path):
    x = sparse.csr_array((X.data, X.indices * 50, X.indptr), (3000, 50 * X.shape[1]))
    make_classifier().partial_fit(x[:500], Y[:500]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 10e6


def test_dense_score_matrix_is_never_allocated():
    x, y = make_bag_of_words(6000, 100_000)
    x_test, y_test = make_bag_of_words(2000, 100_000, seed=1)
    make_classifier().fit(X, Y).evaluate(X_TEST, Y_TEST)  # loads the kernels
    with assert_peak_memory(200e6):  # one fold's scores would take 800 MB
        model = make_classifier(threshold="per_label").fit(x, y)
        metric_values = model.evaluate(x_test, y_test)
        result = fastmll.cross_validate(make_classifier(), x, y, cv=3)
    assert metric_values["ndcg_at_3"] == pytest.approx(
        metrics.ndcg_at_k(y_test, model.predict_top_k(x_test, 10), 3)
    )
    assert metric_values["micro_f1"] == metrics.micro_f1(y_test, model.predict_sparse(x_test)) > 0.3
    assert result.mean["precision_at_1"] == pytest.approx(
        metrics.precision_at_k(y, result.scores, 1), abs=0.01
    )


def make_clusters(row_count, label_count, seed):
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(9).normal(size=(label_count, 32))
    classes = (label_count * rng.random(row_count) ** 2).astype(int)
    return centers[classes] + rng.normal(size=(row_count, 32)), classes


@pytest.mark.parametrize("estimator_class", [MultiLabelClassifier, SoftmaxClassifier])
@pytest.mark.parametrize("hidden_sizes", [(), (64,)], ids=str)
def test_label_sampling_learns_unbiased_probabilities(estimator_class, hidden_sizes):
    x, y = make_clusters(6000, 300, 0)
    x_test, y_test = make_clusters(1000, 300, 1)
    options = {"n_sampled_labels": 64, "batch_size": 16, "early_stopping": False, "max_iter": 6}
    model = estimator_class(hidden_sizes, random_state=0, learning_rate_init=0.005, **options)
    if estimator_class is MultiLabelClassifier:  # a tuned threshold would train five more networks
        model.set_params(threshold="natural")
    assert (model.fit(x, np.eye(300)[y]).predict_top_k(x_test, 1)[0][:, 0] == y_test).mean() > 0.8
    # With constant features, probabilities equal label frequencies at any sampling rate.
    model.set_params(learning_rate_init=0.02).fit(0 * x, np.eye(300)[y])
    probability_sums = np.add.reduceat(model.predict_proba(x[:1])[0], [0, 10, 100])
    assert_allclose(
        probability_sums, np.add.reduceat(np.bincount(y), [0, 10, 100]) / 6000, rtol=0.15
    )


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("hidden_sizes", [(), (40,)], ids=str)
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
def test_label_sampling_is_independent_of_thread_count(hidden_sizes, convert_matrix):
    x, y = make_clusters(400, 300, 0)
    options = {
        "hidden_layer_sizes": hidden_sizes,
        "n_sampled_labels": 64,
        "batch_size": 8,
        "max_iter": 2,
    }
    models = (
        make_single_network(n_jobs=n_jobs, **options).set_params(average_weights=True)
        for n_jobs in (1, 3)
    )
    serial_model, parallel_model = (
        model.fit(convert_matrix(x), np.eye(300)[y]).partial_fit(convert_matrix(x), np.eye(300)[y])
        for model in models
    )
    assert_array_equal(get_flat_weights(parallel_model), get_flat_weights(serial_model))
    assert serial_model.members_[0].optimizer.samples == 1200


def test_default_threshold_search_has_bounded_memory():
    rng = np.random.default_rng(0)
    rows = np.arange(3000)
    x = rng.normal(size=(3000, 5))
    y = sparse.csr_array((np.ones(3000), (rows, rng.integers(1000, size=3000))), (3000, 60_000))
    model = make_classifier(hidden_layer_sizes=8, max_iter=1, n_members=1).fit(x[:50], y[:50])
    with assert_peak_memory(200e6):  # 1,000 rows of scores would take 240 MB
        model.fit(x, y)


def test_thousands_of_rare_labels_give_varied_predictions():
    texts, tags = make_corpus(3000, 3000)
    x = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts)
    model = make_classifier(n_members=1).fit(x[:2500], tags[:2500])
    assert len(np.unique(model.predict_top_k(x[2500:], 1)[0])) > 50
    assert_allclose(model.predict_proba(x[2500:]).sum(), sum(map(len, tags[2500:])), rtol=0.2)
