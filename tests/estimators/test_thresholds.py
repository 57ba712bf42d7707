import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastmll import BPMLLClassifier, MultiLabelClassifier, RBFClassifier, metrics, reference
from fastmll.data.targets import as_labels
from fastmll.stages.thresholds import search
from fastmll.stages.thresholds.fitting import fit_linear_rule
from fastmll.stages.thresholds.predictions import ValidationPredictions
from fastmll.stages.thresholds.stage import RULES

from ..helpers import make_multilabel_data

X, Y = make_multilabel_data(300)
ESTIMATOR_CLASSES = [BPMLLClassifier, MultiLabelClassifier, RBFClassifier]


def compute_objective(metric, y, predicted):
    return getattr(metrics, metric)(y, predicted) * (-1 if metric == "hamming_loss" else 1)


def make_validation_predictions(scores, y, weights=None):
    return ValidationPredictions(
        scores, as_labels(y), np.float32(np.ones(len(y)) if weights is None else weights)
    )


def get_search_functions(metric):
    if metric in search.PER_LABEL_METRICS:
        return [search.find_global_threshold, search.find_label_thresholds]
    return [search.find_global_threshold]


def make_scores_and_labels(seed, row_count, label_count):
    rng = np.random.default_rng(seed)
    y = (rng.random((row_count, label_count)) < 0.4).astype(float)
    scores = (y + rng.normal(0, 1, y.shape)).round(1).astype(np.float32)
    y[rng.random(y.shape) < 0.1] = np.nan
    y[:3] = 1
    return scores, y


@given(st.integers(0, 2**32 - 1), st.sampled_from(search.METRICS))
def test_global_threshold_matches_exhaustive_search(seed, metric):
    scores, y = make_scores_and_labels(seed, 14, 3)
    best_objective = max(
        compute_objective(metric, y, scores > threshold) for threshold in [-9, *np.unique(scores)]
    )
    assert compute_objective(
        metric,
        y,
        scores > search.find_global_threshold(make_validation_predictions(scores, y), metric),
    ) == pytest.approx(best_objective)


@pytest.mark.parametrize("metric", search.PER_LABEL_METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_per_label_thresholds_are_jointly_optimal(seed, metric):
    scores, y = make_scores_and_labels(seed, 16, 2)
    combinations = itertools.product(*([-9, *np.unique(column)] for column in scores.T))
    best_objective = max(
        compute_objective(metric, y, scores > np.array(thresholds)) for thresholds in combinations
    )
    assert compute_objective(
        metric,
        y,
        scores > search.find_label_thresholds(make_validation_predictions(scores, y), metric),
    ) == pytest.approx(best_objective)


def test_rare_labels_use_global_threshold():
    rng = np.random.default_rng(0)
    y = rng.random((300, 5000)) < np.repeat([0.003, 0.1], 2500)
    scores = (2 * y + rng.normal(size=y.shape)).astype(np.float32)
    is_rare = y.sum(0) < 3
    thresholds = search.find_label_thresholds(make_validation_predictions(scores, y), "macro_f1")
    assert_array_equal(
        thresholds[is_rare],
        search.find_global_threshold(make_validation_predictions(scores, y), "macro_f1"),
    )
    column = y[:, [-1]], scores[:, [-1]]
    best_f1 = max(
        metrics.micro_f1(column[0], column[1] >= threshold) for threshold in column[1][column[0]]
    )
    assert metrics.micro_f1(column[0], column[1] > thresholds[-1]) == pytest.approx(best_f1)


@pytest.mark.parametrize(("row_count", "label_count"), [(200, 6), (12, 40)])
def test_linear_rule_matches_least_squares_even_if_rank_deficient(row_count, label_count):
    scores, y = make_scores_and_labels(0, row_count, label_count)
    scores[:, 1] = scores[:, 0]
    scores[:, 2] = 1
    design = np.c_[scores, np.ones(row_count)]
    expected = design @ np.linalg.lstsq(design, reference.best_thresholds(scores, y))[0]
    slopes, bias = fit_linear_rule(*make_validation_predictions(scores, y)[:3])
    assert_allclose(scores @ slopes + bias, expected, atol=1e-5)
    assert np.abs(slopes).max() < 2


def test_bpmll_predicts_with_published_threshold_rule():
    model = BPMLLClassifier(max_iter=10, random_state=0).fit(X, Y)
    scores = model.decision_function(X)
    design = np.c_[scores, np.ones(300)]
    thresholds = design @ np.linalg.lstsq(design, reference.best_thresholds(scores, Y))[0]
    assert_array_equal(model.predict(X), scores > thresholds[:, None])


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_every_threshold_rule_is_accurate_and_preserves_scores(estimator_class):
    models = [
        estimator_class(threshold=rule, random_state=0).fit(X[:200], Y[:200])
        for rule in (0.25, *RULES)
    ]
    for model in models:
        assert_array_equal(model.decision_function(X), models[0].decision_function(X))
        assert metrics.micro_f1(Y[200:], model.predict(X[200:])) > 0.7
    predict_scores = getattr(models[0], "predict_proba", models[0].decision_function)
    assert_array_equal(models[0].predict(X), predict_scores(X) > 0.25)


@pytest.mark.parametrize(
    "model",
    [
        MultiLabelClassifier(early_stopping=False, n_members=1, dropout=0, max_iter=50),
        RBFClassifier(100, centers="per_label", threshold="global"),
    ],
)
def test_global_threshold_is_fitted_on_validation_rows(model):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 100)), rng.random((200, 4)) < 0.4
    model.set_params(random_state=0).fit(x, y)
    assert model.predict(rng.normal(size=(200, 100))).mean() > 0.8  # optimal for F1 on noise


def test_tune_threshold_preserves_scores_and_applies_label_limits():
    model = MultiLabelClassifier(random_state=0).fit(X[:200], Y[:200])
    scores = model.decision_function(X[200:])
    initial_f1 = metrics.macro_f1(Y[200:], model.predict(X[200:]))
    model.tune_threshold(X[200:], Y[200:], threshold="per_label", threshold_metric="macro_f1")
    assert metrics.macro_f1(Y[200:], model.predict(X[200:])) > initial_f1
    assert_array_equal(model.decision_function(X[200:]), scores)
    ranks = np.argsort(np.argsort(-scores))
    assert_array_equal(
        model.tune_threshold(threshold=1.0, min_labels=2).predict(X[200:]), ranks < 2
    )
    assert_array_equal(
        model.tune_threshold(threshold=0.0, max_labels=3).predict(X[200:]), ranks < 3
    )
    with pytest.raises(ValueError, match="pass X and y"):
        model.tune_threshold(threshold="global")
    assert model.threshold == 0


@pytest.mark.parametrize("rule", ["global", "per_label", "adaptive", "linear"])
@pytest.mark.parametrize("limits", [{}, {"min_labels": 2, "max_labels": 2}])
def test_scores_and_predictions_satisfy_hierarchy(rule, limits):
    edges = [(1, 0), (3, 1), (4, 1), (3, 2)]  # Y violates these edges
    model = MultiLabelClassifier(hierarchy=edges, threshold=rule, max_iter=10, **limits).fit(X, Y)
    scores = model.decision_function(X)
    predicted = model.predict(X)
    for parent, child in edges:
        assert (scores[:, child] < scores[:, parent]).all()
        assert (predicted[:, child] <= predicted[:, parent]).all()


@given(st.integers(0, 2**32 - 1), st.sampled_from(search.METRICS))
def test_sample_weight_equals_repeating_rows(seed, metric):
    scores, y = make_scores_and_labels(seed, 14, 3)
    counts = np.random.default_rng(seed).integers(1, 5, 14)
    weighted = make_validation_predictions(scores, y, counts)
    scores, y = (np.repeat(array, counts, axis=0) for array in (scores, y))
    for find_thresholds in get_search_functions(metric):
        weighted_objective, repeated_objective = (
            compute_objective(metric, y, scores > find_thresholds(predictions, metric))
            for predictions in (weighted, make_validation_predictions(scores, y))
        )
        assert weighted_objective == pytest.approx(repeated_objective)
    assert_allclose(
        *(
            fit_linear_rule(*predictions[:3])[0]
            for predictions in (weighted, make_validation_predictions(scores, y))
        ),
        atol=1e-5,
    )


@pytest.mark.parametrize("metric", search.METRICS)
def test_top_k_scores_give_same_thresholds_as_all_scores(metric):
    rng = np.random.default_rng(0)
    y = rng.random((400, 60)) < 0.03
    all_predictions = make_validation_predictions(
        (3 * y + rng.normal(size=y.shape)).astype(np.float32), y
    )
    columns = np.argsort(-all_predictions.scores)[:, :30].copy()
    top_k_predictions = all_predictions._replace(
        scores=np.take_along_axis(all_predictions.scores, columns, 1), columns=columns
    )
    for find_thresholds in get_search_functions(metric):
        assert_allclose(
            find_thresholds(top_k_predictions, metric), find_thresholds(all_predictions, metric)
        )
