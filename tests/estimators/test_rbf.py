"""`RBFClassifier`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

from fastmll import RBFClassifier, metrics, reference

from ..helpers import make_multilabel_data

X, Y = make_multilabel_data(200)


def test_rbf_scores_are_translation_invariant():
    scores, shifted_scores = (
        RBFClassifier(scale=None, random_state=0).fit(X + shift, Y).decision_function(X + shift)
        for shift in (0, 1e5)
    )
    assert_allclose(scores, shifted_scores, atol=1e-2)


@pytest.mark.parametrize("centers", ["unlabelled", "per_label"])
def test_rbf_least_squares_matches_numpy_solution(centers, monkeypatch):
    monkeypatch.setattr(
        "fastmll.scorers.network.training.least_squares._select_ridge", lambda *_: 1e-9
    )
    y = Y.astype(float)
    sample_weight = np.linspace(0.5, 1.5, 200)
    y[::3, 1] = np.nan
    model = RBFClassifier(12, centers=centers, scale=None, class_weight={2: 3}, random_state=0).fit(
        X, y, sample_weight
    )
    assert model.sigma_ == pytest.approx(pdist(model.centers_).mean())
    design = np.c_[
        np.exp(-cdist(X, model.centers_, "sqeuclidean") / (2 * model.sigma_**2)), np.ones(200)
    ]
    for label, targets in enumerate(y.T):
        sqrt_weights = np.sqrt(
            sample_weight * (targets >= 0) * np.where((targets == 1) & (label == 2), 3, 1)
        )
        solution = np.linalg.lstsq(
            design * sqrt_weights[:, None], np.nan_to_num(2 * targets - 1) * sqrt_weights
        )[0]
        assert_allclose(model.decision_function(X)[:, label], design @ solution, atol=2e-3)


def test_rbf_centers_match_cluster_means():
    points = np.repeat([[0.0, 0], [9, 9]], 50, axis=0) + np.random.default_rng(0).normal(
        0, 0.1, (100, 2)
    )
    model = RBFClassifier(2, scale=None, random_state=0).fit(
        points, np.repeat(np.eye(2), 50, axis=0)
    )
    assert_allclose(
        np.sort(model.centers_, axis=0), [points[:50].mean(0), points[50:].mean(0)], atol=1e-4
    )


@pytest.mark.parametrize("loss", sorted(reference.LOSSES.keys() - {"softmax"}))
def test_rbf_trains_by_backpropagation_with_every_loss(loss):
    model = RBFClassifier(loss=loss, random_state=0).fit(X[:150], Y[:150])
    assert metrics.ranking_loss(Y[150:], model.decision_function(X[150:])) < 0.2
