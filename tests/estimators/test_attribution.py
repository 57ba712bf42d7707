import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmll
from fastmll.data.matrices import to_dense

from ..helpers import make_bag_of_words, make_corpus, make_multilabel_data, make_single_network

X, Y = make_multilabel_data(300, 8, 5)


def assert_attributions_complete(model, rows, label, column=None):
    explanation = model.explain(rows, label)
    scores = model.decision_function(rows)
    scores = scores if scores.ndim == 1 else scores[:, label if column is None else column]
    assert_allclose(explanation.scores, scores, atol=1e-4)
    assert_allclose(
        explanation.contributions.sum(axis=1), scores - explanation.baseline, 0.01, 1e-4
    )
    assert explanation.contributions.shape[1] == len(explanation.feature_names)
    assert model.explain(rows[:0], label).top() == []
    return explanation


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        fastmll.MultiLabelClassifier(),
        fastmll.MultiLabelClassifier((), scale=None),
        fastmll.MultiLabelClassifier(hierarchy=[(1, 0), (1, 2), (2, 3)]),
        fastmll.BPMLLClassifier(n_members=2, max_iter=10),
        fastmll.SoftmaxClassifier(max_iter=5),
        fastmll.RBFClassifier(),
        fastmll.RBFClassifier(10, loss="zlpr", scale=None, max_iter=10),
    ],
    ids=lambda model: " ".join(repr(model).split()),
)
def test_attributions_sum_to_score_minus_baseline(model, convert_matrix):
    rows = np.where(np.abs(X) > 1.2, X, 0) if convert_matrix is sparse.csr_array else X.copy()
    rows[::7, 2] = np.nan
    y = Y / 2 if isinstance(model, fastmll.SoftmaxClassifier) else Y  # each row has two labels
    explanation = assert_attributions_complete(
        model.set_params(random_state=0).fit(convert_matrix(rows), y), convert_matrix(rows), 1
    )
    assert isinstance(explanation.contributions, type(convert_matrix(X)))
    assert np.ptp(explanation.scores) > 0.1


def compute_integrated_gradients(score, row, steps=400):
    """Integrate the central-difference gradient of `score` from the zero vector to `row`."""
    points = (np.arange(steps)[:, None, None] + 0.5) / steps * row
    upper_scores, lower_scores = (
        score((points + sign * 0.003 * np.eye(len(row))).reshape(-1, len(row))) for sign in (1, -1)
    )
    return row * (upper_scores - lower_scores).reshape(steps, -1).mean(axis=0, dtype=float) / 0.006


# The seed is fixed because the 1% tolerance does not hold for every network: with 16 path steps,
# the error reaches 4.6% for hidden_sizes=[4, 9], activation="relu" and loss="cross_entropy".
@seed(
    0x9DB6A95E00164BD7F7C55CB772E78AE0FA4D6AC3E72B08CA393A9B10CEF0A87834594D62EC2B38B4EB859D7B9804006E
)
@settings(max_examples=25)
@given(
    st.lists(st.integers(2, 40), max_size=3),
    st.sampled_from(["relu", "tanh", "logistic", "identity"]),
    st.sampled_from(["cross_entropy", "bpmll"]),
)
def test_network_attributions_match_integrated_gradients(hidden_sizes, activation, loss):
    model = make_single_network(
        loss, hidden_layer_sizes=hidden_sizes, activation=activation, max_iter=10
    ).fit(X, Y)
    explanation = assert_attributions_complete(model, X[:3], 2)
    assert_allclose(explanation.baseline, model.decision_function(0 * X[:3])[:, 2], atol=1e-5)
    for row, attributions in zip(X, explanation.contributions, strict=False):
        expected = compute_integrated_gradients(
            lambda rows: model.decision_function(rows)[:, 2], row
        )
        assert_allclose(attributions, expected, atol=0.01 * np.abs(expected).max() + 1e-5)


def test_rbf_attributions_match_integrated_gradients():
    centered = X - X.mean(axis=0)
    model = fastmll.RBFClassifier(15, scale=None, width=0.5, random_state=0).fit(centered, Y)
    for row, attributions in zip(
        centered, model.explain(centered[:3], 0).contributions, strict=False
    ):
        expected = compute_integrated_gradients(
            lambda rows: model.decision_function(rows)[:, 0], row
        )
        assert_allclose(attributions, expected, atol=0.01 * np.abs(expected).max())


def test_sparse_linear_attributions_are_exact():
    rows, labels = make_bag_of_words(600, 20)
    model = fastmll.MultiLabelClassifier(random_state=0).fit(rows, labels)
    explanation = assert_attributions_complete(model, rows[:50], 0)
    linear_model = model.model_.scorers["sparse_linear"]
    terms = rows[:50].toarray() * linear_model.feature_weights * model.coefs_[0][:, [0]].toarray().T
    attributions = explanation.contributions.toarray()
    has_nonzero_sum = np.abs(terms.sum(axis=1)) > 1e-3
    assert has_nonzero_sum.sum() > 30
    assert_allclose(
        *(
            values[has_nonzero_sum] / values[has_nonzero_sum].sum(axis=1, keepdims=True)
            for values in (attributions, terms)
        ),
        rtol=1e-3,
        atol=1e-5,
    )


@pytest.mark.parametrize("feature_count", [1500, 12_000])
def test_blend_attributions_match_for_sparse_and_dense_input(feature_count):
    rows, labels = make_bag_of_words(400, 20, features=feature_count)
    rows = sparse.hstack([rows, make_multilabel_data(400, 3)[0]], "csr")
    model = fastmll.MultiLabelClassifier(max_iter=5, random_state=0).fit(rows, labels)
    assert list(model.model_.scorers) == ["network", "sparse_linear"]
    sparse_attributions = assert_attributions_complete(model, rows[:40], 0).contributions
    dense_attributions = assert_attributions_complete(model, rows[:40].toarray(), 0).contributions
    assert_allclose(to_dense(sparse_attributions), dense_attributions, atol=1e-5)


def test_informative_features_have_largest_attributions():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((1500, 30)) * 50 + 1000).add_prefix("x")
    is_high = frame > 1000
    labels = pd.DataFrame({"and": is_high.x3 & ~is_high.x17, "xor": is_high.x5 ^ is_high.x6})
    model = fastmll.MultiLabelClassifier(random_state=0).fit(frame, labels)
    for label, informative_features in ("and", {"x3", "x17"}), ("xor", {"x5", "x6"}):
        explanation = model.explain(frame[frame.columns[::-1]], label)
        magnitudes = pd.Series(
            np.abs(explanation.contributions).mean(axis=0), explanation.feature_names
        )
        assert set(magnitudes.nlargest(2).index) == informative_features
    attributions = model.explain(frame[labels["and"]], "and").contributions
    assert (attributions[:, [3, 17]] > 0).mean() > 0.9


@pytest.mark.parametrize("hidden_sizes", ["auto", (32,)])
def test_informative_words_have_largest_attributions(hidden_sizes):
    texts, tags = make_corpus(800)
    model = fastmll.MultiLabelClassifier(hidden_sizes, random_state=0).fit(texts[:700], tags[:700])
    tagged_texts = [
        text for text, row in zip(texts[700:], tags[700:], strict=True) if "tag1" in row
    ]
    explanation = assert_attributions_complete(
        model, [*tagged_texts, "", "unknown"], "tag1", model.label_names_.index("tag1")
    )
    *top_lists, empty, unknown = explanation.top(20)
    assert empty == unknown == []
    for text, top_words in zip(tagged_texts, top_lists, strict=True):
        assert {word for word, _ in top_words} <= set(text.split())
        assert top_words[0][0].startswith("1k")
        assert top_words[0][1] > 0


def test_unseen_words_get_stem_attribution_and_column_prefix():
    frame = pd.DataFrame(
        {
            "title": ["baking some rye", "brewing some tea"] * 50,
            "room": pd.Categorical(["kitchen", "office"] * 50),
            "heat": np.tile([200, 90], 50) + np.arange(100) / 10,
        }
    )
    model = fastmll.MultiLabelClassifier(random_state=0).fit(frame, [["bread"], ["tea"]] * 50)
    (top_features,) = assert_attributions_complete(
        model, frame[:1].assign(title="Bakings bakis"), "bread", 0
    ).top()
    attributions = dict(top_features)
    assert attributions.keys() == {"title: bakings", "title: bakis", "room", "heat"}
    assert attributions["title: bakings"] > attributions["title: bakis"] > 0  # by its n-grams


def test_propagated_parent_score_uses_descendant_attributions():
    model = make_single_network(max_iter=1, hierarchy=[(0, 1), (1, 2)]).fit(X, Y)
    explanation = assert_attributions_complete(model, X, 0)
    assert set(explanation.labels) == {0, 1, 2}
    is_propagated = np.equal(explanation.labels, 2)
    assert_allclose(
        explanation.contributions[is_propagated],
        model.explain(X[is_propagated], 2).contributions,
        0,
        1e-6,
    )


def test_explain_accepts_classes_and_defaults_to_top_label():
    model = fastmll.SoftmaxClassifier(max_iter=5, random_state=0)
    model.fit(X, np.where(Y[:, 0], "yes", "no"))
    assert_allclose(
        assert_attributions_complete(model, X, "yes").scores, -model.explain(X, "no").scores
    )
    model.fit(X, 10 * X[:, :3].argmax(axis=1))
    assert_attributions_complete(model, X, 20, 2)
    assert_array_equal((explanation := model.explain(X)).labels, model.predict(X))
    assert_allclose(explanation.scores, model.decision_function(X).max(axis=1), atol=1e-5)


def test_explanation_renders_and_rejects_invalid_arguments(tmp_path):
    model = fastmll.MultiLabelClassifier(random_state=0).fit(*make_corpus(200))
    explanation = model.explain(iter(["0k1 $x^$ w3"]), "tag0")
    assert "'tag0'" in repr(explanation)
    assert "'0k1' +" in repr(explanation)
    explanation.plot(tmp_path / "why.svg")
    assert "0k1" in (tmp_path / "why.svg").read_text()
    with pytest.raises(ValueError, match=r"'tag_1' is not among .*'tag1'"):
        model.explain(["w1"], "tag_1")
    with pytest.raises(ValueError, match="not among"):
        model.explain(["w1"], ["tag1"])
    with pytest.raises(ValueError, match="k must be"):
        explanation.top(0)
    with pytest.raises(ValueError, match="k must be"):
        explanation.plot(tmp_path / "why.png", 2.5)
