"""The stacker: candidates, top-k prediction, calibration, explanations and storage."""

import string

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import fastmll
from fastmll import MultiLabelClassifier, SoftmaxClassifier
from fastmll.data.training_data import TrainingData
from fastmll.stages.folds import Fold

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def make_named_corpus(n_rows, n_labels, seed=0):
    """Each true label brings its name, a keyword or nothing. Half of the rows name a false one."""
    names = np.random.default_rng(0).choice(SYLLABLES, (2 * n_labels, 4))
    names = list(dict.fromkeys(map("".join, names)))[:n_labels]
    rng = np.random.default_rng(seed)
    texts, tags = [], []
    for _ in range(n_rows):
        labels = np.unique((n_labels + 1) ** rng.random(2)).astype(int) - 1
        words = [rng.choice([names[label], f"{label}k", "and"]) for label in labels]
        words += [f"w{word}" for word in rng.integers(300, size=4)]
        words += [names[rng.integers(n_labels)]] * rng.integers(2)
        texts.append(" ".join(rng.permutation(words)))
        tags.append(sorted({names[label] for label in labels}))
    return texts, tags


TEST_TEXTS, TEST_TAGS = make_named_corpus(1500, 600, seed=1)


@pytest.fixture(scope="module", params=[500, 4000], ids=["linear", "network"])
def model(request):
    model = MultiLabelClassifier(random_state=0).fit(*make_named_corpus(request.param, 600))
    assert (model.model_.stacker.network is None) == (request.param == 500)
    return model


@pytest.mark.parametrize("k", [1, 5, 70, 256])
def test_top_k_equals_that_of_all_the_scores(model, k):
    assert model.model_.prefers_sparse_top_k
    texts = [*TEST_TEXTS[:300], ""]
    scores, probabilities = model.decision_function(texts), model.predict_proba(texts)
    columns, top_probabilities = model.predict_top_k(texts, k)
    assert_array_equal(np.take_along_axis(scores, columns, 1), -np.sort(-scores)[:, :k])
    assert_array_equal(top_probabilities, np.take_along_axis(probabilities, columns, 1))
    assert all(len(set(row)) == k for row in columns.tolist())
    assert_array_equal(model.predict_sparse(texts).toarray(), model.predict(texts))


def test_a_row_has_the_same_scores_in_any_batch(model):
    alone = np.vstack([model.decision_function([text]) for text in TEST_TEXTS[:20]])
    assert_array_equal(alone, model.decision_function(TEST_TEXTS)[:20])


def test_probabilities_are_calibrated(model):
    probabilities = model.predict_proba(TEST_TEXTS)
    Y = np.array([np.isin(model.label_names_, tags) for tags in TEST_TAGS])
    for low, high in (0, 0.02), (0.02, 0.3), (0.3, 1):
        in_bin = (probabilities > low) & (probabilities <= high)
        assert probabilities[in_bin].sum() == pytest.approx(Y[in_bin].sum(), rel=0.25)


def test_softmax_probabilities_are_calibrated():
    texts, tags = make_named_corpus(3000, 60)
    classes = np.array([row[0] for row in tags])
    model = SoftmaxClassifier(random_state=0).fit(texts[:1500], classes[:1500])
    confidence = model.predict_proba(texts[1500:]).max(axis=1).mean()
    assert confidence == pytest.approx(
        (model.predict(texts[1500:]) == classes[1500:]).mean(), abs=0.04
    )


def test_label_names_improve_the_ranking():
    texts, tags = make_named_corpus(200, 600)
    test_tags = TEST_TAGS
    precisions = []
    for prefix in "", "x":  # which leaves no name in any text
        y, y_test = ([[prefix + tag for tag in row] for row in rows] for rows in (tags, test_tags))
        model = MultiLabelClassifier(random_state=0).fit(texts, y)
        precisions.append(model.evaluate(TEST_TEXTS, y_test)["precision_at_1"])
    assert precisions[0] > precisions[1] + 0.02


@pytest.mark.parametrize("rank", [0, 3, 200])
def test_explanation_sums_to_the_score_of_a_candidate_or_any_other_label(model, rank):
    texts = [*TEST_TEXTS[:40], ""]
    column = model.predict_top_k(texts[:1], rank + 1)[0][0, rank]
    explanation = model.explain(texts, model.label_names_[column])
    expected = model.decision_function(texts)[:, column]
    assert_allclose(explanation.scores, expected, atol=1e-4)
    assert_allclose(
        explanation.baseline + explanation.contributions.sum(axis=1), expected, atol=1e-4
    )
    for text, top in zip(texts, explanation.top(20), strict=True):
        assert {word for word, _ in top} <= set(text.split())


def test_explanation_credits_a_name_in_its_own_column():
    texts, tags = make_named_corpus(200, 20)
    X = pd.DataFrame(
        {"title": texts, "sequence": "MKTAYIAKQRQISFVKSHFSRQMKTAYIAKQ", "body": texts[::-1]}
    )
    model = MultiLabelClassifier(random_state=0).fit(X, tags).add_labels(["espresso"])
    explanation = model.explain(X[:2].assign(body=["w1 espresso", "w1"]), "espresso")
    assert [[name for name, _ in top] for top in explanation.top()] == [["body: espresso"], []]


def test_excluding_rows_leaves_the_evidence_of_the_other_rows():
    texts, tags = make_named_corpus(200, 30)
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    model = MultiLabelClassifier(random_state=0).fit(texts, tags, weights).model_
    data = TrainingData.from_signature(model.signature, texts, tags, weights, weights.mean())
    stacker = model.stacker.exclude_rows(Fold(model, data, np.arange(50, 200)))
    Y, weights = data.labels[:50].toarray(), data.weights[:50]
    assert_allclose(stacker.positive_counts, weights @ Y, atol=1e-4)
    assert_array_equal(stacker.positive_counts > 0, Y.any(axis=0))
    assert_allclose(stacker.evidence["cooccurrence"].counts.toarray(), Y.T * weights @ Y, atol=1e-4)
    has_name = [
        [name in text.split() for name in model.signature.task.names] for text in texts[:50]
    ]
    expected = weights @ (has_name * (1 - Y)), weights @ (has_name * Y)
    assert_allclose(stacker.evidence["label_terms"].match_counts, expected, atol=0.3)


def test_long_stream_after_a_small_fit_improves_the_model():
    model = MultiLabelClassifier(random_state=0).fit(*make_named_corpus(100, 20))
    texts, tags = make_named_corpus(1000, 20, seed=1)
    initial_precision = model.evaluate(texts, tags)["average_precision"]
    for seed in range(2, 8):
        model.partial_fit(*make_named_corpus(2000, 20, seed))
    assert model.evaluate(texts, tags)["average_precision"] > initial_precision
    assert model.predict_proba(texts).sum() == pytest.approx(sum(map(len, tags)), rel=0.1)


@pytest.mark.parametrize(("n_texts", "n_labels"), [(30, 3), (3000, 50)])
def test_repeated_texts_are_recalled_when_held_out_rows_have_no_signal(n_texts, n_labels):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list(string.ascii_lowercase), 8)) for _ in range(n_texts)]
    tags = [[f"tag{label}"] for label in rng.integers(n_labels, size=n_texts)]
    model = MultiLabelClassifier(random_state=0).fit(texts * 3, tags * 3)
    metrics = model.evaluate(texts, tags)
    assert metrics["precision_at_1"] == 1
    assert metrics["micro_f1"] > 0.9


def test_thread_count_does_not_change_the_model(model):
    corpus = make_named_corpus(model.model_.counts.n_rows, 600)
    other = MultiLabelClassifier(random_state=0, n_jobs=1).fit(*corpus)
    assert_array_equal(other.predict_proba(TEST_TEXTS), model.predict_proba(TEST_TEXTS))
    assert_array_equal(other.thresholds_, model.thresholds_)


def test_saved_model_is_identical_and_has_no_tensor_by_row(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(TEST_TEXTS), model.predict_proba(TEST_TEXTS))
    n_rows = model.model_.counts.n_rows
    tensors = load_file(tmp_path / "model")
    assert tensors.pop("checkpoint.fingerprints").nbytes <= 4 * n_rows
    sizes = {size for tensor in tensors.values() for size in tensor.shape}
    assert sizes.isdisjoint([n_rows, n_rows + 1])


def test_small_noisy_corpus_ranks_as_well_as_the_label_frequencies():
    rng = np.random.default_rng(0)

    def generate_corpus(n_rows):
        """30% of the texts have one of their label's three keywords, among 12 Zipf words."""
        token_prior = 1 / np.arange(1, 2001)
        labels, texts = rng.choice(15, n_rows, p=[0.4] + [0.6 / 14] * 14), []
        for label in labels:
            tokens = list(rng.choice(2000, 12, p=token_prior / token_prior.sum()))
            if rng.random() < 0.3:
                tokens.append(2000 + 3 * label + rng.integers(3))
            texts.append(" ".join(map("{:04}".format, rng.permutation(tokens))))
        return texts, np.eye(15, dtype=int)[labels]

    texts, Y = generate_corpus(2000)
    for seed in range(5):
        model = MultiLabelClassifier(random_state=seed).fit(*generate_corpus(100))
        assert model.evaluate(texts, Y)["precision_at_1"] >= Y[:, 0].mean() - 1e-3
