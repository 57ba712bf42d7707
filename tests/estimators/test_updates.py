"""A model that `partial_fit` updates stays close to one that is fitted on all the rows."""

import copy
import pickle
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import f1_score

import fastmll
from fastmll import BPMLLClassifier, MultiLabelClassifier, SoftmaxClassifier
from fastmll.data import fingerprints, growth
from fastmll.data.text import vocabulary

from ..helpers import make_corpus, make_multilabel_data, make_noisy_corpus, make_table

TEXTS, TAGS = make_noisy_corpus(5000, seed=0)
TEST_TEXTS, TEST_TAGS = make_noisy_corpus(2000, seed=1)
ALL_TAGS = [f"tag{label}" for label in range(100)]


def compute_f1(model, X=TEST_TEXTS, y=TEST_TAGS):
    return model.evaluate(X, y)["micro_f1"]


def count_tags(model, texts=TEST_TEXTS):
    return sum(map(len, model.predict_tags(texts)))


def update_in_batches(model, X, y, start, batch_size, **kwargs):
    for index in range(start, len(y), batch_size):
        model.partial_fit(X[index : index + batch_size], y[index : index + batch_size], **kwargs)
    return model


@pytest.fixture(scope="module")
def fitted_tagger():
    return MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS)


@pytest.fixture
def tagger(fitted_tagger):
    return copy.copy(fitted_tagger)


# The stages.


def test_rows_that_were_already_seen_are_no_evidence(tagger, fitted_tagger):
    tagger.partial_fit(TEXTS[:300], TAGS[:300])
    assert_array_equal(tagger.model_.thresholds.values, fitted_tagger.model_.thresholds.values)
    assert count_tags(tagger) == pytest.approx(count_tags(fitted_tagger), rel=0.03)
    assert compute_f1(tagger) > compute_f1(fitted_tagger) - 0.005


def test_seen_rows_are_recognized_after_saving_and_vocabulary_growth(tagger, tmp_path):
    tagger.partial_fit(*make_noisy_corpus(100, seed=3)).save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model").partial_fit(TEXTS[-300:], TAGS[-300:])
    assert_array_equal(loaded.model_.stacker.heads, tagger.model_.stacker.heads)


def test_a_batch_of_corrections_keeps_the_accuracy(tagger, fitted_tagger):
    texts, tags = make_noisy_corpus(3000, seed=2)
    predicted = tagger.predict_tags(texts)
    rows = [index for index, row in enumerate(tags) if not set(row) & set(predicted[index])][:300]
    tagger.partial_fit([texts[row] for row in rows], [tags[row] for row in rows])
    assert compute_f1(tagger) > compute_f1(fitted_tagger) - 0.01
    assert count_tags(tagger) == pytest.approx(count_tags(fitted_tagger), rel=0.1)


def test_an_update_as_large_as_the_fit_keeps_probabilities_calibrated():
    texts, tags = make_noisy_corpus(400, seed=4, label_count=25)
    test_texts, test_tags = make_noisy_corpus(2000, seed=5, label_count=25)
    model = MultiLabelClassifier(random_state=0).fit(texts[:200], tags[:200])
    initial_f1 = compute_f1(model, test_texts, test_tags)
    model.partial_fit(texts[200:], tags[200:])
    expected = MultiLabelClassifier(random_state=0).fit(texts, tags).predict_proba(test_texts)
    assert model.predict_proba(test_texts).sum() == pytest.approx(expected.sum(), rel=0.05)
    assert compute_f1(model, test_texts, test_tags) > initial_f1 + 0.03


def test_a_stream_of_small_batches_learns_new_words():
    expected = MultiLabelClassifier(random_state=0).partial_fit(TEXTS, TAGS, classes=ALL_TAGS)
    model = MultiLabelClassifier(random_state=0)
    update_in_batches(model, TEXTS, TAGS, 0, 32, classes=ALL_TAGS)
    assert compute_f1(model) > compute_f1(expected) - 0.04
    assert count_tags(model) == pytest.approx(count_tags(expected), rel=0.1)


def test_an_uninformative_numeric_column_does_not_harm_a_text_stream():
    texts, tags = make_noisy_corpus(6000, seed=0, label_count=300)
    frame = pd.DataFrame({"text": texts, "views": np.random.default_rng(0).integers(1, 999, 6000)})
    classes = [f"tag{label}" for label in range(300)]
    results = []
    for X in frame[["text"]], frame:
        model = MultiLabelClassifier(random_state=0)
        update_in_batches(model, X[:5000], tags[:5000], 0, 1250, classes=classes)
        indices, probabilities = model.predict_top_k(X[5000:], 1)
        pairs = zip(np.array(model.label_names_)[indices[:, 0]], tags[5000:], strict=True)
        results.append([np.mean([tag in row for tag, row in pairs]), probabilities.mean()])
    assert_allclose(*results, atol=0.03)


@pytest.mark.parametrize(("first_rows", "tolerance"), [(200, 0.02), (10, 0.04)])
def test_a_stream_of_yeast_ends_near_a_refit(yeast, first_rows, tolerance):
    X, Y, X_test, Y_test = yeast.X[:1500], yeast.Y[:1500], yeast.X[1500:], yeast.Y[1500:]
    expected = f1_score(
        Y_test, MultiLabelClassifier(random_state=0).fit(X, Y).predict(X_test), average="micro"
    )
    model = MultiLabelClassifier(random_state=0).fit(X[:first_rows], Y[:first_rows])
    update_in_batches(model, X, Y, first_rows, 200)
    assert f1_score(Y_test, model.predict(X_test), average="micro") > expected - tolerance
    assert model.predict_proba(X_test).sum() == pytest.approx(Y_test.sum(), rel=0.05)


def test_a_fit_with_no_held_out_rows_is_calibrated_by_its_updates():
    X, Y = make_multilabel_data(1500, 8, 4)
    model = MultiLabelClassifier(random_state=0).fit(X[:8], Y[:8])
    update_in_batches(model, X[:1000], Y[:1000], 8, 200)
    assert model.model_.stages["calibration"].summary is not None
    assert model.predict_proba(X[1000:]).sum() == pytest.approx(Y[1000:].sum(), rel=0.05)


def test_a_stream_of_classes_ends_near_a_refit():
    classes = np.array([row[0] for row in TAGS])
    test_classes = np.array([row[0] for row in TEST_TAGS])
    refitted = SoftmaxClassifier(random_state=0).fit(TEXTS, classes)
    model = SoftmaxClassifier(random_state=0)
    update_in_batches(model, TEXTS, classes, 0, 250, classes=ALL_TAGS)
    assert model.score(TEST_TEXTS, test_classes) > refitted.score(TEST_TEXTS, test_classes) - 0.02
    confidences = [m.predict_proba(TEST_TEXTS).max(axis=1).mean() for m in (model, refitted)]
    assert_allclose(*confidences, atol=0.02)


def test_a_changed_target_is_fitted_or_reported(tagger):
    tagger.set_params(threshold_metric="precision", threshold_target=0.95)
    with pytest.warns(UserWarning, match="out of reach"):
        tagger.partial_fit(*make_noisy_corpus(10, seed=7))
    report = tagger.partial_fit(*make_noisy_corpus(500, seed=8)).threshold_report_
    assert (report.target, report.is_met) == (0.95, True)
    assert tagger.evaluate(TEST_TEXTS, TEST_TAGS)["micro_precision"] > 0.95


def test_repeated_categories_are_evidence_of_drift():
    rng = np.random.default_rng(0)
    shops = rng.integers(8, size=8000)
    frame = pd.DataFrame({"shop": pd.Categorical(shops)})
    rates = np.where(np.arange(8000) < 2000, 0.95, 0.6) * (shops < 4)
    Y = np.c_[rng.random(8000) < rates].astype(int)
    model = MultiLabelClassifier(threshold_metric="precision", threshold_target=0.8, random_state=0)
    assert model.fit(frame[:2000], Y[:2000]).threshold_report_.is_met
    with pytest.warns(UserWarning, match="out of reach"):
        model.partial_fit(frame[2000:], Y[2000:])


def test_manual_thresholds_survive_updates_and_cross_validation():
    texts, tags = make_corpus(600)
    model = MultiLabelClassifier(threshold={"tag1": 1.0}, random_state=0)
    assert not fastmll.cross_validate(model, texts, tags, cv=2).predicted[:, 1].any()
    update_in_batches(model.fit(texts[:200], tags[:200]), texts, tags, 200, 200)
    assert model.predict(texts).any(axis=0).tolist() == [True, False] + [True] * 10


def test_an_update_leaves_the_previous_model_unchanged(tagger):
    previous = tagger.model_
    expected = tagger.predict_proba(TEST_TEXTS[:50])
    tagger.partial_fit(*make_noisy_corpus(3000, seed=6))
    tagger.model_ = previous
    assert_array_equal(tagger.predict_proba(TEST_TEXTS[:50]), expected)


@pytest.mark.parametrize("kind", ["text", "table"])
def test_saving_between_updates_changes_nothing(kind, tmp_path):
    X, y = make_corpus(900) if kind == "text" else make_table(900)
    model = MultiLabelClassifier(random_state=0).fit(X[:300], y[:300])
    loaded = copy.copy(model)
    for rows in slice(300, 600), slice(600, 650), slice(650, 700):
        loaded.save(tmp_path / "model")
        loaded = fastmll.load_model(tmp_path / "model").partial_fit(X[rows], y[rows])
        model.partial_fit(X[rows], y[rows])
    assert_allclose(loaded.predict_proba(X[700:]), model.predict_proba(X[700:]), atol=1e-5)
    assert_array_equal(loaded.predict(X[700:]), model.predict(X[700:]))


# New labels.


def add_keyword(keyword, texts, tags):
    return [f"{keyword} {text}" for text in texts], [[*row, keyword[::-1]] for row in tags]


@pytest.fixture(scope="module", params=["auto", (64,)])
def small_tagger(request):
    model = MultiLabelClassifier(hidden_layer_sizes=request.param, random_state=0)
    return model.fit(TEXTS[:2000], TAGS[:2000])


@pytest.mark.parametrize(
    ("keywords", "n_negatives", "n_batches"),
    [(["mocha"], 0, 1), (["mocha"], 14, 1), (["mocha", "oolong"], 0, 1), (["mocha"], 0, 3)],
)
def test_a_new_tag_needs_no_negative_rows(small_tagger, keywords, n_negatives, n_batches):
    """A tag is its keyword reversed, so that its name is no evidence."""
    model = copy.copy(small_tagger).add_labels([keyword[::-1] for keyword in keywords])
    for batch in range(n_batches):
        texts, tags = make_noisy_corpus(n_negatives, seed=batch + 50)
        for index, keyword in enumerate(keywords):
            new_texts, new_tags = add_keyword(keyword, *make_noisy_corpus(40, [batch, index, 2]))
            texts, tags = texts + new_texts, tags + new_tags
        model.partial_fit(texts, tags)
    assert model.predict(TEST_TEXTS)[:, -len(keywords) :].mean() < 0.02
    assert compute_f1(model) > compute_f1(small_tagger) - 0.02
    assert model.predict(add_keyword(keywords[-1], TEST_TEXTS, TEST_TAGS)[0])[:, -1].mean() > 0.8


@pytest.mark.parametrize("estimator", [MultiLabelClassifier, SoftmaxClassifier])
def test_a_new_label_may_depend_on_a_column_that_was_irrelevant(estimator):
    X = np.random.default_rng(0).normal(size=(6000, 8))
    classes = np.where(X[:, 0] > 1.5, 4, (X[:, 1] > 0) + 2 * (X[:, 2] > 0))
    is_new, is_softmax = classes == 4, estimator is SoftmaxClassifier
    y = classes if is_softmax else np.c_[X[:, 1:5] > 0, is_new].astype(int)
    old_rows, new_rows = np.flatnonzero(~is_new[:1000]), np.flatnonzero(is_new[:3000])
    model = estimator(random_state=0).fit(X[old_rows], (y if is_softmax else y[:, :4])[old_rows])
    predicted = model.add_labels([4]).partial_fit(X[new_rows], y[new_rows]).predict(X[3000:])
    is_correct = (predicted == y[3000:]).reshape(3000, -1).all(axis=1)
    assert is_correct[X[3000:, 0] < 0.5].mean() > 0.93
    assert is_correct[is_new[3000:]].mean() > 0.7


@pytest.mark.parametrize("n_rows", [1, 100])
def test_positive_rows_of_a_new_label_leave_a_pairwise_model_unchanged(yeast, n_rows):
    is_new, Y = yeast.Y[:, 5] == 1, yeast.Y[:, [*range(5), *range(6, 14), 5]]
    model = BPMLLClassifier(max_iter=10, random_state=0).fit(yeast.X[~is_new], Y[~is_new, :-1])
    expected = model.predict(yeast.X)
    model.add_labels([13]).partial_fit(yeast.X[is_new][:n_rows], Y[is_new][:n_rows])
    assert_array_equal(model.predict(yeast.X)[:, :-1], expected)
    assert model.predict(yeast.X[~is_new])[:, -1].mean() < 0.1


def test_a_common_new_label_in_a_random_batch_is_not_oversampled():
    X, Y = make_multilabel_data(3000, 8, 5)
    model = MultiLabelClassifier(random_state=0).fit(X[:1000], Y[:1000, :4]).add_labels([4])
    probabilities = model.partial_fit(X[1000:2000], Y[1000:2000]).predict_proba(X[2000:])
    assert probabilities[:, 4].mean() == pytest.approx(Y[2000:, 4].mean(), abs=0.05)


def test_a_new_class_needs_no_rows_of_the_other_classes():
    texts, tags = make_corpus(1500)
    classes = [row[0] for row in tags]
    model = SoftmaxClassifier(random_state=0).fit(texts[:1000], classes[:1000])
    expected = model.score(texts[1000:], classes[1000:])
    new_texts = [f"espresso w{index} w{index * 7 % 200} w{index * 3 % 200}" for index in range(60)]
    model.add_labels(["coffee"]).partial_fit(new_texts[:40], ["coffee"] * 40)
    assert model.score(texts[1000:], classes[1000:]) > expected - 0.02
    assert (model.predict(new_texts[40:]) == "coffee").all()


# The vocabulary and the categories.


@given(st.lists(st.integers(1, 59), max_size=4, unique=True))
def test_document_counts_of_words_do_not_depend_on_the_batches(boundaries):
    texts = make_corpus(60)[0]
    first, *batches = map(pa.array, np.split(np.array(texts, object), sorted(boundaries)))
    grown = vocabulary.Vocabulary.fit(first)[0]
    for batch in batches:
        grown = grown.add_texts(batch)[0]
    words = sorted({word for text in texts for word in text.split() if word.startswith("w")})
    counts = np.array([sum(word in text.split() for text in texts) for word in words])
    assert_allclose(grown.get_idf(words), 1 + np.log(61 / (1 + counts)), rtol=1e-5)


def test_an_endless_stream_has_a_bounded_model(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_TERMS", 2000)
    monkeypatch.setattr(vocabulary, "MAX_PAIRS", 500)
    monkeypatch.setattr(fingerprints, "MAX_FINGERPRINTS", 500)
    model, sizes = MultiLabelClassifier(random_state=0), []
    for seed in range(60):
        texts, tags = make_corpus(200, seed=seed)
        texts = [f"{text} u{seed}x{index}" for index, text in enumerate(texts)]
        sizes.append(len(pickle.dumps(model.partial_fit(texts, tags))))
    assert max(sizes[30:]) < 1.1 * max(sizes[:30])
    assert compute_f1(model, *make_corpus(300, seed=99)) > 0.97


def make_shop_table(row_count, shops, seed):
    """The label holds for the shops with an even number, where the amount is not low."""
    rng = np.random.default_rng(seed)
    numbers, amounts = rng.choice(shops, row_count), rng.normal(size=row_count)
    frame = pd.DataFrame({"shop": [f"shop {number}" for number in numbers], "amount": amounts})
    return frame, np.c_[(numbers % 2 == 0) & (amounts > -1), amounts > 0].astype(int)


@pytest.mark.parametrize("hidden_layer_sizes", ["auto", (32,)])
@pytest.mark.parametrize("n_shops", [4, 60])
def test_new_categories_are_learnt(hidden_layer_sizes, n_shops, tmp_path):
    model = MultiLabelClassifier(hidden_layer_sizes=hidden_layer_sizes, random_state=0)
    model.fit(*make_shop_table(2000, range(n_shops), 0))
    for seed in range(1, 13):
        model.partial_fit(*make_shop_table(1000, range(n_shops + 4), seed))
    model.save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model")
    for shops in range(n_shops), range(n_shops, n_shops + 4):
        frame, Y = make_shop_table(1000, shops, 99)
        assert (loaded.predict(frame) == Y)[:, 0].mean() > 0.95


def test_the_most_frequent_new_categories_are_added_up_to_the_bound(monkeypatch):
    monkeypatch.setattr(growth, "MAX_GROWN_CATEGORIES", 5)
    model = MultiLabelClassifier(random_state=0).fit(*make_shop_table(200, range(4), 0))
    model.partial_fit(*make_shop_table(200, [0, 1, 2, 4, 5, 5, 5], 1))
    assert model.schema_.categories["shop"] == [f"shop {n}" for n in (0, 1, 2, 3, 5)]


def test_a_sentence_in_a_categorical_column_does_not_become_a_category():
    model = MultiLabelClassifier(random_state=0).fit(*make_shop_table(200, range(4), 0))
    frame, Y = make_shop_table(50, range(4), 1)
    frame.loc[:1, "shop"] = ["my medicine came a week late", "shop 9"]
    assert model.partial_fit(frame, Y).schema_.categories["shop"][4:] == ["shop 9"]


def test_rows_of_zero_weight_do_not_affect_a_text_model():
    texts, tags = make_corpus(300)
    all_texts, all_tags = [*texts, *["secret 0k0 w1"] * 50], [*tags, *[["tag1"]] * 50]
    weights = np.arange(350) < 300
    expected = MultiLabelClassifier(random_state=0).fit(texts, tags).partial_fit(texts, tags)
    model = MultiLabelClassifier(random_state=0).fit(all_texts, all_tags, sample_weight=weights)
    model.partial_fit(all_texts, all_tags, sample_weight=weights)
    assert model.model_.signature.n_features == expected.model_.signature.n_features
    assert_allclose(model.predict_proba(all_texts), expected.predict_proba(all_texts), atol=1e-5)


@pytest.mark.parametrize("row_count", [300, 3000])
def test_a_text_with_no_known_word_gets_the_label_priors(row_count):
    tags = [[*row, "common"] if index % 100 else row for index, row in enumerate(TAGS[:row_count])]
    model = MultiLabelClassifier(random_state=0).fit(TEXTS[:row_count], tags)
    column = list(model.label_names_).index("common")
    assert_allclose(model.predict_proba(["", "unseen"])[:, column], 0.99, atol=0.01)
    assert model.predict_tags(["", "unseen"]) == [["common"], ["common"]]


def test_an_empty_row_of_word_counts_keeps_the_intercepts():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 20_000), density=0.0005, rng=rng, format="csr")
    model = MultiLabelClassifier(random_state=0).fit(X, rng.random((2000, 2)) < [0.99, 0.1])
    assert_allclose(model.predict_proba(X[:1] * 0), [[0.99, 0.1]], atol=0.05)


# What a file reveals.


def read_inflated_bytes(path):
    chunks = [path.read_bytes()]
    for tensor in safetensors.numpy.load_file(path).values():
        try:
            chunks.append(zlib.decompress(tensor.tobytes()))
        except zlib.error:
            continue
    return b"".join(chunks).lower()


@pytest.mark.parametrize("serving", [False, True])
def test_a_file_holds_no_word_of_the_texts_and_still_explains(serving, tmp_path):
    private_text = "Patient Zebulon Quartermaine diagnosed hepatitis"
    texts = ["rye bread", "green tea", "boiled eggs"] * 20 + [private_text]
    tags = [["bake"], ["drink"], ["cook"]] * 20 + [["drink"]]
    model = MultiLabelClassifier(random_state=0).fit(texts, tags)
    model.save(path := tmp_path / "model", serving=serving)
    content = read_inflated_bytes(path)
    assert b"drink" in content
    assert not [word for word in " ".join(texts).lower().split() if word.encode() in content]
    explanation = fastmll.load_model(path).explain(["rye bread"])
    assert "bread" in str(explanation)


def test_the_order_of_the_terms_does_not_depend_on_the_rows():
    texts, tags = make_corpus(200)
    indices = [
        MultiLabelClassifier(random_state=0)
        .fit(texts[::step], tags[::step])
        .model_.signature.encoder.text_columns[0]
        .vocabulary.index
        for step in (1, -1)
    ]
    assert_array_equal(indices[0].terms, indices[1].terms)
    assert_array_equal(indices[0].pairs, indices[1].pairs)
