import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, ShuffleSplit

import fastmll
from fastmll import compare_models

from .helpers import make_multilabel_data, make_single_network

X, Y = make_multilabel_data(200)


def make_network(seed, max_iter=3):
    return make_single_network(hidden_layer_sizes=8, max_iter=max_iter, random_state=seed)


def test_interval_is_the_corrected_resampled_t_interval():
    models, y = (DummyClassifier(), LogisticRegression()), Y[:, 0]
    result = compare_models(*models, X, y, cv=KFold(10), n_jobs=1)
    first, second = (
        np.array(
            [
                log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test]))
                for train, test in KFold(10).split(X)
            ]
        )
        for model in models
    )
    differences = second - first
    scale = np.sqrt((1 / 10 + 1 / 9) * differences.var(ddof=1))
    assert result.difference["log_loss"] == pytest.approx(differences.mean())
    assert result.interval["log_loss"] == pytest.approx(
        stats.t.interval(0.95, 9, differences.mean(), scale)
    )
    assert result.better["log_loss"] == result.better["accuracy"] == "second"


def test_seeds_alone_rarely_give_a_difference_in_any_metric():
    results = [
        compare_models(make_network(trial), make_network(100 + trial), X, Y, 5, None, trial, 1)
        for trial in range(20)
    ]
    assert sum(bool(result.better) for result in results) <= 2


def test_a_real_difference_is_detected_on_shared_folds():
    result = compare_models(make_network(0, 40), make_network(0), X, Y)
    assert_array_equal(result.first.fold_of, result.second.fold_of)
    assert result.better["ranking_loss"] == result.better["micro_f1"] == "first"
    assert repr(result).splitlines()[1].endswith("first")


def test_equal_models_have_no_difference():
    result = compare_models(make_network(None), make_network(None), X, Y, cv=2, random_state=None)
    assert set(result.interval.values()) == {(0, 0)}
    assert not result.better


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (make_network(0), {"confidence": 95}, "confidence must lie"),
        (make_network(0), {"cv": ShuffleSplit(1)}, "at least 2 splits"),
        (fastmll.MultiLabelClassifier(hierarchy=[(0, 1)]), {}, "hierarchies differ"),
    ],
)
def test_invalid_comparisons_raise(second, options, message):
    with pytest.raises(ValueError, match=message):
        compare_models(make_network(0), second, X, Y, **options)
