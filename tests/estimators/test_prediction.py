"""The ensemble's spread, the hidden layer, and top-k prediction without every label's score."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmll import MultiLabelClassifier, RBFClassifier, SoftmaxClassifier
from fastmll.data.hierarchy import check_edges
from fastmll.scorers.sparse_linear import SparseLinearModel
from fastmll.stages.base import Scores
from fastmll.stages.hierarchy import Hierarchy

from ..helpers import make_bag_of_words, make_corpus, make_multilabel_data, make_single_network

X, Y = make_multilabel_data(300)
ENSEMBLE = {"hidden_layer_sizes": (7, 6), "n_members": 3, "scale": None, "random_state": 0}


def compute_layers(layers, rows):
    """Return a ReLU network's last hidden layer and its outputs."""
    for layer in layers[:-1]:
        rows = np.maximum(rows @ layer[:-1] + layer[-1], 0)
    return rows, rows @ layers[-1][:-1] + layers[-1][-1]


@pytest.mark.parametrize(
    ("y", "link"), [(Y, expit), (Y[:, :3].sum(axis=1), lambda scores: softmax(scores, axis=1))]
)
def test_std_and_transform_match_the_members_formulas(y, link):
    model = MultiLabelClassifier(calibrate=False, max_iter=5, **ENSEMBLE).fit(X, y)
    hidden, outputs = zip(
        *(compute_layers(m.network.layers, X) for m in model.members_), strict=True
    )
    probabilities, std = model.predict_proba(X, return_std=True)
    assert_array_equal(probabilities, model.predict_proba(X))
    assert_allclose(std, np.std(list(map(link, outputs)), axis=0), atol=1e-5)
    assert_allclose(model.transform(X), hidden[0], atol=1e-5)


def test_std_passes_through_blend_stacker_and_hierarchy():
    texts, tags = make_corpus(300)
    frame = pd.DataFrame({"text": texts, "amount": X[:, 0]})
    model = MultiLabelClassifier(n_members=2, hierarchy=[("tag0", "tag1")], random_state=0)
    std = model.fit(frame, tags).predict_proba(frame, return_std=True)[1]
    assert {"calibration", "stacker", "hierarchy"} < model.model_.stages.keys()
    full_model, scorer = model.model_, model.model_.scorers["network"]
    probabilities = []
    for network in scorer.networks:
        scorers = full_model.scorers | {"network": replace(scorer, networks=[network])}
        model.model_ = replace(full_model, scorers=scorers)
        probabilities.append(model.predict_proba(frame))
    assert std.max() > 0
    assert_allclose(std, np.std(probabilities, axis=0), atol=1e-6)


def test_missing_ensemble_or_hidden_layer_is_an_error():
    texts, tags = make_corpus(50)
    for model, rows in (
        (MultiLabelClassifier().fit(texts, tags), texts),
        (make_single_network(hidden_layer_sizes=(), max_iter=1).fit(X, Y), X),
    ):
        with pytest.raises(ValueError, match="return_std=True needs an ensemble"):
            model.predict_proba(rows, return_std=True)
        with pytest.raises(ValueError, match="transform needs a hidden layer"):
            model.transform(rows)


def test_transform_gives_radial_units():
    model = RBFClassifier(12, scale=None).fit(X, Y)
    distances = ((X[:, None] - model.centers_) ** 2).sum(axis=2)
    assert_allclose(model.transform(X), np.exp(-distances / 2 / model.sigma_**2), atol=1e-5)


def test_estimator_is_a_transformer_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SoftmaxClassifier(**ENSEMBLE), LogisticRegression())
    pipeline.set_output(transform="pandas").fit(X[:200], Y[:200, 0])
    assert pipeline.score(X[200:], Y[200:, 0]) > 0.7
    assert list(pipeline[:-1].transform(X)) == [f"softmaxclassifier{unit}" for unit in range(6)]


@given(st.integers(0, 2**32 - 1), st.integers(1, 12))
def test_hierarchy_of_top_k_equals_top_k_of_hierarchy(seed, k):
    rng = np.random.default_rng(seed)
    pairs = np.argwhere(np.triu(rng.random((10, 10)) < 0.2, 1) | (np.eye(10, k=9) > 0))
    hierarchy = Hierarchy(check_edges(rng.permutation(12)[pairs], 12))
    scores = rng.normal(size=(5, 12)).astype(np.float32)
    labels = np.argsort(-scores)[:, :k]
    top = hierarchy.transform(Scores(np.take_along_axis(scores, labels, 1), {}, labels))
    expected = hierarchy.transform(Scores(scores, {})).values
    assert_array_equal(top.labels, np.argsort(-expected, stable=True)[:, :k])
    assert_array_equal(top.values, np.take_along_axis(expected, top.labels, 1))


def forbid_dense_scores(monkeypatch):
    def fail_test(*arguments):
        pytest.fail("every label was scored")

    monkeypatch.setattr(SparseLinearModel, "predict_scores", fail_test)


@pytest.mark.parametrize("rule", ["global", "per_label"])
def test_hierarchy_needs_no_score_for_every_label(rule, monkeypatch):
    texts, tags = make_corpus(1500, 400)
    names = sorted({tag for row_tags in tags for tag in row_tags})
    edges = [(names[child // 4], names[child]) for child in range(1, 200)]
    model = MultiLabelClassifier(hierarchy=edges, threshold=rule, random_state=0).fit(texts, tags)
    texts = make_corpus(200, 400, seed=1)[0]
    scores, predicted = model.decision_function(texts), model.predict(texts)
    forbid_dense_scores(monkeypatch)
    assert_array_equal(model.predict_sparse(texts).toarray(), predicted)
    top_scores = np.take_along_axis(scores, model.predict_top_k(texts, 10)[0], 1)
    assert_allclose(top_scores, -np.sort(-scores)[:, :10], rtol=1e-5)
    assert_allclose(model.explain(texts).scores, scores.max(axis=1), atol=1e-3)
    for name in names[0], names[7], names[300]:  # the root, a parent and a leaf
        expected = scores[:, model.label_names_.index(name)]
        assert_allclose(model.explain(texts, name).scores, expected, atol=1e-3)


@pytest.mark.parametrize("is_text", [True, False])
def test_softmax_top_k_needs_no_score_for_every_class(is_text, monkeypatch):
    classes = np.arange(9000) % 4500
    rows = [f"{label}k {label % 997}w" for label in classes]
    rows = rows if is_text else make_bag_of_words(9000, 4500)[0]
    model = SoftmaxClassifier(random_state=0).fit(rows, classes)
    queries = [*rows[:100], "5k 7k 3w"] if is_text else rows[:100]
    expected = softmax(model.decision_function(queries).astype(float), axis=1)
    empty = [""] if is_text else rows[:1] * 0
    assert model.predict_top_k(empty, 1)[1] == pytest.approx(model.predict_proba(empty).max())
    forbid_dense_scores(monkeypatch)
    columns, probabilities = model.predict_top_k(queries, 3)
    assert_allclose(probabilities, -np.sort(-expected)[:, :3], rtol=1e-5)
    assert_allclose(probabilities, np.take_along_axis(expected, columns, 1), rtol=1e-5)
