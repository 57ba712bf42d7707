import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmll

from ..helpers import get_flat_weights, make_multilabel_data

MODELS = [
    fastmll.BPMLLClassifier(),
    fastmll.MultiLabelClassifier(n_members=2),  # the default of 10 would only repeat the same path
    fastmll.SoftmaxClassifier(n_members=2),
    fastmll.RBFClassifier(),
]
SAMPLE_WEIGHT_XFAIL_REASON = (
    "a repeated row takes several steps, in other batches and folds; a weight scales one step"
)


def get_expected_failures(model):
    return {
        f"check_sample_weight_equivalence_on_{storage}_data": SAMPLE_WEIGHT_XFAIL_REASON
        for storage in ("dense", "sparse")
    }


@parametrize_with_checks(MODELS, expected_failed_checks=get_expected_failures)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_text_pipeline_works_in_grid_search():
    texts = ["red apple", "green apple", "red car", "green car"] * 15
    Y = np.array([["red" in text, "apple" in text, "car" in text] for text in texts])
    pipeline = make_pipeline(TfidfVectorizer(), fastmll.MultiLabelClassifier(random_state=0))
    grid = {"multilabelclassifier__loss": ["cross_entropy", "zlpr"]}
    search = GridSearchCV(
        pipeline, grid, scoring="f1_micro", cv=fastmll.StratifiedLabelFolds(3, 0), n_jobs=2
    )
    assert_array_equal(search.fit(texts, Y).predict(texts), Y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_cross_val_predict_supports_every_method(method):
    X, Y = make_multilabel_data(200)
    result = cross_val_predict(
        fastmll.MultiLabelClassifier(random_state=0), X, Y, cv=3, method=method
    )
    assert ((result > (method != "decision_function") / 2) == Y).mean() > 0.8


def test_unpickled_model_resumes_training_identically():
    X, Y = make_multilabel_data()
    model = fastmll.MultiLabelClassifier(random_state=0).partial_fit(X, Y)
    assert not hasattr(clone(model), "coefs_")
    unpickled = pickle.loads(pickle.dumps(model))
    assert_array_equal(
        get_flat_weights(unpickled.partial_fit(X, Y)), get_flat_weights(model.partial_fit(X, Y))
    )


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "neg_log_loss", "f1"])
def test_single_label_column_scores_like_vector(scoring):
    X, Y = make_multilabel_data(200)
    model = fastmll.MultiLabelClassifier(random_state=0, n_members=2)
    vector_scores, column_scores = (
        cross_val_score(model, X, y, cv=2, scoring=scoring) for y in (Y[:, 0], Y[:, :1])
    )
    np.testing.assert_allclose(column_scores, vector_scores, atol=0.1)


def test_signed_targets_give_signed_predictions():
    X, Y = make_multilabel_data(200)
    model = fastmll.BPMLLClassifier(random_state=0, max_iter=5)
    assert_array_equal(
        model.fit(X, 2 * Y - 1).predict(X), 2 * clone(model).fit(X, Y).predict(X) - 1
    )


def test_class_weight_ignores_class_absent_from_fold():
    X, Y = make_multilabel_data()
    model = fastmll.SoftmaxClassifier(class_weight={0: 1, 1: 2, 2: 5}, max_iter=1).fit(X, Y[:, 0])
    assert model.model_.checkpoint.class_weight.tolist() == [1, 2]


@pytest.mark.parametrize(
    "name", ["roc_auc", "label_log_loss", "micro_f1", "ndcg_at_3", "ranking_loss"]
)
def test_grid_search_supports_unknown_labels(name):
    X, Y = make_multilabel_data(200)
    Y = np.where(np.arange(Y.size).reshape(Y.shape) % 7, Y, np.nan)
    model = fastmll.MultiLabelClassifier(n_members=1, random_state=0)
    folds = fastmll.StratifiedLabelFolds(2, 0)
    search = GridSearchCV(
        model, {"learning_rate_init": [1e-7, 0.01]}, scoring=fastmll.metrics.scorer(name), cv=folds
    )
    assert search.fit(X, Y).best_params_ == {"learning_rate_init": 0.01}
