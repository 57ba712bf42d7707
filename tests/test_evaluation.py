import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import is_regressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import fastmll
from fastmll import cross_validate, metrics

from .helpers import (
    assert_peak_memory,
    make_bag_of_words,
    make_multilabel_data,
    make_single_network,
    run_python,
)


@pytest.mark.usefixtures("many_threads")
def test_each_fold_equals_a_separate_fit_for_any_n_jobs():
    X, Y = make_multilabel_data()
    model = fastmll.BPMLLClassifier(max_iter=5, random_state=1)
    serial, parallel = (cross_validate(model, X, Y, cv=4, n_jobs=n) for n in (1, 2))
    assert_array_equal(serial.scores, parallel.scores)
    assert serial.mean == parallel.mean
    test = serial.fold_of == 2
    assert_array_equal(
        model.fit(X[~test], Y[~test]).decision_function(X[test]), serial.scores[test]
    )
    assert serial.folds["hamming_loss"][2] == metrics.hamming_loss(Y[test], model.predict(X[test]))
    assert serial.std["coverage"] == pytest.approx(np.std(serial.folds["coverage"], ddof=1))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10),
        RandomForestRegressor(10),
        make_pipeline(StandardScaler(), OneVsRestClassifier(LinearSVC())),
        make_pipeline(StandardScaler(), fastmll.MultiLabelClassifier(n_members=2)),
    ],
)
def test_cross_validate_accepts_any_estimator(model):
    X, Y = make_multilabel_data(200)
    result = cross_validate(
        model,
        pd.DataFrame(X),
        pd.DataFrame(2 * Y - 1 if is_regressor(model) else Y),
        3,
        np.arange(200) // 4,
        n_jobs=1,
    )
    assert result.mean["ranking_loss"] < 0.25
    assert result.mean["hamming_loss"] < 0.3


def test_cross_validate_accepts_classes_and_soft_targets():
    X, Y = make_multilabel_data(90, labels=3)
    y = np.array(["u", "v", "w"])[Y.argmax(axis=1)]
    result = cross_validate(LogisticRegression(), X, y, KFold(3), n_jobs=1)
    assert_allclose(
        result.scores,
        cross_val_predict(LogisticRegression(), X, y, cv=KFold(3), method="predict_proba"),
    )
    assert result.mean["log_loss"] == pytest.approx(log_loss(y, result.scores))
    soft_targets = 0.1 + 0.7 * Y
    result = cross_validate(fastmll.SoftmaxClassifier(), X, soft_targets, 3)
    assert result.mean["kl_divergence"] == pytest.approx(
        metrics.kl_divergence(soft_targets, result.scores), rel=1e-5
    )


def test_errors_report_the_original_row_index():
    X, Y = make_multilabel_data()
    X[100, 3] = np.inf
    with pytest.raises(ValueError, match="row 100, column 3"):
        cross_validate(fastmll.BPMLLClassifier(), X, Y)


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_sklearn_config_and_column_names_propagate_to_every_fold(frame_type):
    X, Y = make_multilabel_data(100, 3)
    select_columns = make_column_transformer(("passthrough", ["a", "b"]))
    model = make_pipeline(
        select_columns,
        StandardScaler(),
        make_column_transformer(("passthrough", ["passthrough__a"])),
        make_single_network(max_iter=1),
    )
    with config_context(transform_output="pandas"):
        result = cross_validate(model, frame_type(dict(zip("abc", X.T, strict=True))), Y, cv=4)
    assert result.scores.shape == Y.shape
    assert np.isfinite(result.scores).all()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("use_fastmll", [False, True])
def test_groups_propagate_to_a_search_and_its_estimator(routing, use_fastmll, monkeypatch):
    X, Y = make_multilabel_data()
    received_groups = []
    train = fastmll.MultiLabelClassifier._prepare_fit
    monkeypatch.setattr(
        fastmll.MultiLabelClassifier,
        "_prepare_fit",
        lambda *a: received_groups.append(a[1].groups) or train(*a),
    )
    inner = make_single_network(max_iter=1) if use_fastmll else RandomForestClassifier(2)
    search = make_pipeline(StandardScaler(), GridSearchCV(inner, {}, cv=GroupKFold(2)))
    with config_context(enable_metadata_routing=routing):
        cross_validate(search, X, Y, cv=2, groups=np.arange(120) // 5, n_jobs=1)
    assert [groups is not None for groups in received_groups] == [True] * 6 * use_fastmll


def test_label_wise_metrics_are_reported_per_fold():
    X, Y = make_multilabel_data()
    result = cross_validate(make_single_network(max_iter=3), X, Y, cv=2)
    test = result.fold_of == 1
    for name in "roc_auc", "pr_auc", "f_max", "brier_score", "label_log_loss":
        assert result.folds[name][1] == pytest.approx(
            getattr(metrics, name)(Y[test], result.scores[test])
        )


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.95),
        FixedThresholdClassifier(make_single_network("softmax", max_iter=3), threshold=0.7),
        TunedThresholdClassifierCV(make_single_network("softmax", max_iter=3), cv=2, thresholds=5),
        LogisticRegressionCV(Cs=2, cv=2),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_accuracy_is_that_of_the_outer_estimators_predict(model):
    X, Y = make_multilabel_data()
    result = cross_validate(model, X, Y[:, 0], cv=KFold(2), n_jobs=1)
    assert_allclose(result.folds["accuracy"], cross_val_score(model, X, Y[:, 0], cv=KFold(2)))


def test_a_class_that_training_lacks_has_probability_zero():
    X, Y = make_multilabel_data(60)
    y = np.where(np.arange(60) < 3, "b", np.where(Y[:, 0], "a", "c"))
    model = make_single_network("softmax", max_iter=3)
    result = cross_validate(model, X, y, cv=KFold(2))
    assert_array_equal(result.scores[:30, 1], 0)
    assert_array_equal(result.scores[:30, ::2], model.fit(X[30:], y[30:]).predict_proba(X[:30]))
    assert result.folds["accuracy"][0] == pytest.approx(
        model.score(X[:30], np.where(y == "b", "a", y)[:30], y[:30] != "b") * 0.9
    )


def test_rows_of_zero_weight_are_scored_but_not_evaluated():
    X, Y = make_multilabel_data()
    weights = np.arange(120) >= 50
    model = make_single_network(max_iter=2)
    result = cross_validate(
        model, fastmll.Dataset(X, Y, [], list("abcde"), sample_weight=weights), cv=KFold(3)
    )
    assert_array_equal(result.scores[40:80], model.fit(X[80:], Y[80:]).predict_proba(X[40:80]))
    assert np.isnan(result.folds["micro_f1"][0])
    assert result.folds["micro_f1"][1] == metrics.micro_f1(Y[50:80], model.predict(X[50:80]))
    assert result.mean["micro_f1"] == pytest.approx(result.folds["micro_f1"][1:].mean())


@pytest.mark.parametrize("is_search", [False, True])
def test_a_declared_text_column_is_text_in_every_fold(tmp_path, is_search):
    words = np.random.default_rng(0).choice(["red", "tan", "blue"], (60, 2))
    frame = pd.DataFrame({"note": list(map(" ".join, words)), "x": np.arange(60) % 4})
    frame.assign(red=(words == "red").any(axis=1), even=frame["x"] < 2).to_csv(
        tmp_path / "a.csv", index=False
    )
    dataset = fastmll.read_dataset(tmp_path / "a.csv", ["red", "even"], text="note")
    model = fastmll.MultiLabelClassifier(max_iter=2, n_members=1, random_state=0)
    rows = np.arange(60)
    with pytest.warns(UserWarning, match="duplicate"):
        result = cross_validate(
            GridSearchCV(model, {}, cv=2) if is_search else model, dataset, cv=[(rows, rows)]
        )
    assert_array_equal(result.scores, model.fit(dataset).predict_proba(dataset))


@pytest.mark.parametrize(
    ("model", "is_exclusive"),
    [
        (make_single_network(max_iter=2), False),
        (make_single_network("softmax", max_iter=2), True),
        (RandomForestRegressor(2), False),
    ],
)
def test_too_many_scores_become_each_rows_top_scores(model, is_exclusive, monkeypatch):
    X, Y = make_multilabel_data(90, labels=30)
    y = np.arange(90) % 30 if is_exclusive else Y
    dense = cross_validate(model, X, y, cv=3, n_jobs=1)
    monkeypatch.setattr("fastmll.evaluation.cross_validation.MAX_DENSE_SCORES", 1000)
    monkeypatch.setattr("fastmll.evaluation.fold.BATCH_SCORES", 300)
    top = cross_validate(model, X, y, cv=3, n_jobs=1)
    omitted = "roc_auc", "pr_auc", "f_max"
    assert top.mean == pytest.approx({k: v for k, v in dense.mean.items() if k not in omitted})
    assert_allclose(top.scores.data.reshape(90, 20), np.sort(dense.scores)[:, :-21:-1])
    assert_allclose(top.scores.data, dense.scores[np.arange(90).repeat(20), top.scores.indices])
    assert_array_equal(top.predicted.toarray(), dense.predicted)


def test_memory_does_not_follow_rows_times_labels(monkeypatch):
    monkeypatch.setattr("fastmll.evaluation.cross_validation.MAX_DENSE_SCORES", 1 << 20)
    X, Y = make_bag_of_words(6000, 8000)
    model = fastmll.MultiLabelClassifier(threshold=0.5).fit(X[:50], Y[:50])  # loads the kernels
    with assert_peak_memory(6000 * 8000 * 4 / 2):
        result = cross_validate(model, X, Y, cv=[(np.arange(300), np.arange(300, 6000))], n_jobs=1)
    assert 0 < result.mean["ranking_loss"] < 1


def test_no_fold_imports_a_library_that_scikit_learn_inspects():
    run_python("""
        import sys, fastmll
        fastmll.cross_validate
        assert {"pandas", "pyarrow"} <= sys.modules.keys()
    """)


def test_class_weight_may_be_a_series_of_tags():
    X, Y = make_multilabel_data(60, labels=2)
    tags, weights = [[*np.array(["a", "b"])[row == 1]] for row in Y], {"a": 3.0, "b": 1.0}
    actual, expected = (
        cross_validate(make_single_network(max_iter=2, class_weight=w), X, tags, cv=2).scores
        for w in (pd.Series(weights), weights)
    )
    assert_array_equal(actual, expected)
