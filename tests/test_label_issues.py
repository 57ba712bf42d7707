import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier

import fastmll
from fastmll import find_label_issues

from .helpers import (
    assert_peak_memory,
    make_bag_of_words,
    make_corpus,
    make_multilabel_data,
    make_single_network,
)


def test_flipped_tags_rank_first():
    texts, tags = make_corpus(600)
    flipped = {(row, f"tag{row % 12}") for row in range(0, 600, 25)}
    for row, tag in flipped:
        tags[row] = list(set(tags[row]) ^ {tag})
    issues = find_label_issues(fastmll.MultiLabelClassifier(), texts, tags, cv=3)
    top = issues[: len(flipped)]
    assert len(flipped & set(zip(top["row"], top["label"], strict=True))) >= 0.85 * len(flipped)
    assert issues["score"].is_monotonic_decreasing
    assert issues["score"].between(0, 1).all()


@pytest.mark.parametrize("min_disagreement", [0.1, 0.5])
def test_issues_are_the_out_of_fold_disagreements(min_disagreement):
    X, Y = make_multilabel_data()
    model, options = OneVsRestClassifier(LogisticRegression()), {"cv": KFold(3), "n_jobs": 1}
    probabilities = cross_val_predict(model, X, Y, method="predict_proba", **options)
    issues = find_label_issues(model, X, Y, min_disagreement=min_disagreement, **options)
    issues = issues.sort_values(["row", "label"])
    is_expected = abs(Y - probabilities) > min_disagreement
    assert issues[["row", "label"]].to_numpy().tolist() == np.argwhere(is_expected).tolist()
    assert_allclose(issues["probability"], probabilities[is_expected])
    assert_allclose(issues["given"], Y[is_expected])


def test_unknown_labels_untrained_labels_and_rows_of_zero_weight_are_no_issues():
    X, Y = make_multilabel_data()
    Y = np.c_[Y, np.arange(120) == 50].astype(float)
    Y[60:, 0] = np.nan
    dataset = fastmll.Dataset(X, Y, [], list("abcdef"), sample_weight=np.arange(120) >= 10)
    issues = find_label_issues(make_single_network(max_iter=2), dataset, min_disagreement=0)
    assert issues["row"].min() == 10
    assert len(issues) == 110 * 6 - 60 - 1


def test_a_wrong_class_is_reported_with_the_likely_one():
    X = np.tile(np.eye(3), (30, 1))
    y = np.array(list("abc") * 30)
    y[4] = "c"
    issues = find_label_issues(LogisticRegression(), X, y, n_jobs=1)
    assert sorted(issues[["row", "label", "given"]].to_numpy().tolist()) == [
        [4, "b", 0],
        [4, "c", 1],
    ]


def test_no_score_matrix_is_allocated_under_many_labels():
    X, Y = make_bag_of_words(1200, 50_000)
    model = fastmll.MultiLabelClassifier()
    model.fit(X[:50], Y[:50])  # loads the kernels
    with assert_peak_memory(1200 * 50_000 * 4 / 2):
        issues = find_label_issues(model, X, Y, cv=2, n_jobs=1)
    assert (issues["given"] == Y[issues["row"], issues["label"]]).all()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fastmll.BPMLLClassifier(), {}, "must have predict_proba"),
        (make_single_network(), {"min_disagreement": 1}, "min_disagreement must lie"),
        (make_single_network(), {"cv": RepeatedKFold()}, "each row at most once"),
    ],
)
def test_invalid_arguments_raise(model, options, message):
    with pytest.raises(ValueError, match=message):
        find_label_issues(model, *make_multilabel_data(), **options)
