"""Training and prediction with raw text as input and tag names as output."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmll
from fastmll import MultiLabelClassifier, SoftmaxClassifier, metrics
from fastmll.data.text import vocabulary as text
from fastmll.data.text.tokenizers import tokenize_phrases

from ..helpers import make_corpus

TEXTS, TAGS = make_corpus()
TEST_TEXTS, TEST_TAGS = make_corpus(200, seed=1)


def tokenize_sentence(sentence):
    documents = tokenize_phrases([sentence])
    return [documents.words[code] for code in documents.get_row_words().items]


@pytest.fixture(scope="module")
def model():
    return MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("किताब पढ़ो", ["किताब", "पढ़ो"]),
        ("বাংলা ভাষা", ["বাংলা", "ভাষা"]),
        ("今日は雨です", list("今日は雨です")),
        ("ฝนตกหนัก", ["ฝ", "น", "ต", "ก", "ห", "นั", "ก"]),
        (
            "caf\u00e9 cafe\u0301 \uff21\uff22\uff23 abc STRASSE straße",
            ["café"] * 2 + ["abc"] * 2 + ["strasse"] * 2,
        ),
        ("C++11 Butter\xadbrot pasta™ ❤\ufe0f", ["c++", "11", "butterbrot", "pasta", "❤"]),
        ("C, R, C++ or C#? a+b #1", ["c", "r", "c++", "or", "c#", "?", "a", "b", "1"]),
        ("한국어 문장\u00a0Python3で\r\n👍", ["한국어", "문장", "python3", "で", "👍"]),
    ],
)
def test_tokenizer_supports_multiple_scripts(sentence, expected):
    assert tokenize_sentence(sentence) == expected


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "cake", "cakes", "rare"]), max_size=20), min_size=1
    )
)
def test_features_are_tf_idf_of_words_stems_ngrams_and_bigrams(documents):
    documents = [*documents, ["a"]]
    vocabulary, rows, _ = text.Vocabulary.fit(pa.array(list(map(" ".join, documents))))
    bigram_counts = Counter(bigram for document in documents for bigram in pairwise(document))

    def iterate_terms(document):
        for index, word in enumerate(document):
            yield (word, 1), index
            if len(word) >= 4:
                yield (word[:4], text.STEM_WEIGHT), index
            for start in range(len(word) - 1):
                yield (f" {word} "[start : start + 4], text.NGRAM_WEIGHT), index
            if index and bigram_counts[document[index - 1], word] > 1:
                yield ((document[index - 1], word), text.PAIR_WEIGHT), index

    document_terms = [list(iterate_terms(document)) for document in documents]
    document_frequencies = Counter(term for terms in document_terms for term in dict(terms))
    for terms, row in zip(document_terms, rows.toarray(), strict=True):
        counts = Counter(term for term, _ in terms)
        first_indices = dict(terms[::-1])
        idf = {
            term: 1 + np.log((1 + len(document_terms)) / (1 + document_frequencies[term]))
            for term in counts
        }
        values = [
            (1 + np.log(count)) * idf[term] * term[1] * text.POSITION_WEIGHTS[first_indices[term]]
            for term, count in counts.items()
        ]
        assert_allclose(np.sort(row[row > 0]), np.sort(values) / np.linalg.norm(values), rtol=1e-4)
    assert_array_equal(
        vocabulary.transform(pa.array([" ".join(documents[0])]))[0].toarray(), rows[:1].toarray()
    )


def test_model_learns_tag_lists_from_texts(model):
    assert model.label_names_ == sorted({tag for tags in TAGS for tag in tags})
    assert metrics.micro_f1(TEST_TAGS, model.predict_tags(TEST_TEXTS)) > 0.95
    assert model.evaluate(TEST_TEXTS, TEST_TAGS)["micro_f1"] == metrics.micro_f1(
        TEST_TAGS, model.predict_tags(TEST_TEXTS)
    )
    assert model.predict_proba(TEST_TEXTS).sum() == pytest.approx(sum(map(len, TEST_TAGS)), rel=0.1)
    assert model.predict_tags([]) == []


@pytest.mark.parametrize("make_container", [np.array, tuple, pd.Series, pl.Series, pa.array])
def test_all_text_containers_give_identical_models(model, make_container):
    tags = (
        make_container(TAGS)
        if make_container is not np.array
        else np.fromiter(map(set, TAGS), object)
    )
    other_model = MultiLabelClassifier(random_state=0).fit(make_container(TEXTS), tags)
    assert_array_equal(
        other_model.predict_proba(make_container(TEST_TEXTS)), model.predict_proba(TEST_TEXTS)
    )


def test_sentences_without_spaces_have_common_features():
    texts = [
        f"{day}{weather}です"
        for day in ("今日は", "明日は", "東京は")
        for weather in ("大雨", "晴れ")
    ]
    model = MultiLabelClassifier(random_state=0).fit(texts, [["rain"], ["sun"]] * 3)
    assert model.predict_top_k(["大阪も大雨", "大阪も晴れ"], 1)[0].tolist() == [[0], [1]]


def test_short_programming_language_names_are_distinguished():
    names = ["C", "R", "C++", "C#"]
    model = SoftmaxClassifier(random_state=0).fit(
        [f"sort a list in {name}" for name in names] * 5, names * 5
    )
    assert model.predict([f"{name}: read a file" for name in names]).tolist() == names
    assert_allclose(model.predict_proba(["C"]).sum(), 1, rtol=1e-6)


@pytest.mark.parametrize("uninformative_text", ["", " ", None, np.nan, "zzz qqq"])
def test_uninformative_text_ranks_labels_by_frequency(model, uninformative_text):
    counts = Counter(tag for tags in TAGS for tag in tags)
    columns, scores = model.predict_top_k([uninformative_text], len(counts))
    assert [counts[model.label_names_[j]] for j in columns[0]] == sorted(
        counts.values(), reverse=True
    )
    assert_array_equal(scores[0], np.sort(model.predict_proba([uninformative_text])[0])[::-1])
    assert ((scores > 0) & (scores < 0.5)).all()


def test_duplicate_missing_and_integer_tags_are_supported():
    texts, tags = ["red", "blue", "none", "who knows"] * 20, [[907, 907], [3, 907], [], None] * 20
    model = MultiLabelClassifier(random_state=0).fit(texts, tags)
    assert model.label_names_ == ["3", "907"]
    assert model.predict_tags(texts[:3]) == [[907], [3, 907], []]
    assert model.model_.counts.known.tolist() == [60, 60]
    assert model.fit(texts[:2], [[5, 2], [2, 0]]).label_names_ == ["0", "2", "5"]
    assert model.fit(texts[:2], [[1, 0], [0, 1]]).label_names_ is None


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one text", "got a single string"),
        (np.ones((3, 2)), "one string per row"),
        (["a", 7], "one string per row"),
    ],
)
def test_input_other_than_text_sequence_is_rejected(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.predict(X)
    with pytest.raises(ValueError, match="got a single string"):
        MultiLabelClassifier().fit("abc", [["a"], ["b"], ["c"]])


def test_unseen_tag_counts_as_false_negative(model):
    texts, tags = ["0k1 w1", "0k2 w2"], [["tag0", "new"], ["tag0"]]
    metric_values = model.evaluate(texts, tags)
    assert (metric_values["recall_at_5"], metric_values["micro_f1"], model.score(texts, tags)) == (
        0.75,
        0.8,
        0.5,
    )
    assert metrics.scorer("recall_at_5")(model, texts, tags) == 0.75
    with pytest.raises(ValueError, match="not among the model's"):
        model.partial_fit(texts, tags)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_text_categorical_and_numeric_columns_are_combined(make_frame, tmp_path):
    def make_columns(texts, tags, seed):
        rng = np.random.default_rng(seed)
        shop = rng.choice(["north", "south", "web"], len(texts))
        year = rng.integers(2000, 2025, len(texts))
        extra_tags = [
            ["web"] * int(row_shop == "web") + ["late"] * int(row_year > 2012)
            for row_shop, row_year in zip(shop, year, strict=True)
        ]
        all_tags = [a + b for a, b in zip(tags, extra_tags, strict=True)]
        return {"year": year, "body": texts, "shop": shop.tolist()}, all_tags

    X, y = make_columns(TEXTS, TAGS, 0)
    X_test, y_test = make_columns(TEST_TEXTS, TEST_TAGS, 1)
    MultiLabelClassifier(random_state=0).fit(make_frame(X), y).save(tmp_path / "model")
    model = fastmll.load_model(tmp_path / "model")
    predicted = model.predict_tags(make_frame(dict(reversed(X_test.items()))))
    assert metrics.micro_f1(y_test, predicted) > 0.95
    assert model.feature_names_in_.tolist() == list(X)
    assert np.isfinite(
        model.predict_proba(make_frame({"year": [np.nan], "body": [None], "shop": ["moon"]}))
    ).all()


def test_categorical_frame_trains_networks():
    X = pd.DataFrame({"a": list("xxyy") * 50, "b": pd.Categorical(list("pqpq") * 50)})
    y = [0, 1, 1, 0] * 50
    assert SoftmaxClassifier(random_state=0).fit(X, y).score(X, y) == 1


def test_explicit_hidden_layers_select_network_scorer_only():
    model = MultiLabelClassifier(32, n_members=1, random_state=0).fit(TEXTS, TAGS)
    assert list(model.model_.scorers) == ["network"]
    assert model.evaluate(TEST_TEXTS, TEST_TAGS)["precision_at_1"] > 0.9


def test_cross_validate_accepts_texts_and_tag_lists():
    result = fastmll.cross_validate(
        MultiLabelClassifier(), TEXTS, [[*TAGS[0], "once"], *TAGS[1:]], cv=3
    )
    assert result.scores.shape == (600, 13)
    assert result.mean["ndcg_at_3"] > 0.95


def test_out_of_range_numeric_feature_does_not_dominate_text():
    model = MultiLabelClassifier(random_state=0, n_members=1).fit(
        pd.DataFrame({"t": TEXTS, "n": 0}), TAGS
    )
    assert model.evaluate(pd.DataFrame({"t": TEST_TEXTS, "n": 1e6}), TEST_TAGS)["micro_f1"] > 0.9


def test_single_column_of_short_texts_is_not_categorical():
    texts, tags = ["red shirt", "blue shoes"] * 9, pd.DataFrame({"tags": [["red"], ["blue"]] * 9})
    model = MultiLabelClassifier(random_state=0).fit(pd.DataFrame({"t": texts}), tags)
    assert model.predict_tags(pd.DataFrame({"t": ["Red hat"]})) == [["red"]]


def test_integer_tags_are_treated_as_names_not_indices():
    texts, tags = ["aa", "bb", "cc"] * 6, [[3, 3], [1, 1], [3, 10]] * 6
    model = MultiLabelClassifier(class_weight={1: 9}, hierarchy=[(3, 10)]).fit(texts, tags)
    assert model.model_.checkpoint.class_weight.tolist() == [9, 1, 1]
    assert model.model_.stages["hierarchy"].edges.tolist() == [[1, 2]]
    assert model.partial_fit(["x"], [[]]).score(["bb"], [[1]]) == 1
    texts = [f"{text} {row}" for row, text in enumerate(texts)]  # duplicates would share a fold
    assert fastmll.cross_validate(model, texts, tags, cv=2).mean["precision_at_1"] == 1
