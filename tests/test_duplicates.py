"""Duplicate documents stay in one fold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import KFold

import fastmll

from .helpers import assign_row_folds, make_corpus
from .test_splits import record_plan

TEXTS, TAGS = make_corpus(100)
VARIANTS = [*TEXTS, *(f" {text.upper().replace(' ', '\t\xa0')}\n" for text in TEXTS)]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pd.Series,
        lambda texts: pd.DataFrame({"x": np.arange(200), "list": [[1]] * 200, "text": texts}),
        lambda texts: pl.DataFrame({"title": texts, "shop": list("abcd") * 50, "body": texts}),
    ],
)
def test_duplicates_share_a_fold_in_any_case_and_spacing(convert):
    X, y = convert(VARIANTS), np.arange(200) % 3
    result = fastmll.cross_validate(DummyClassifier(), X, y, cv=4, n_jobs=1)
    for row_folds in result.fold_of, assign_row_folds(y, 4, X=X):
        assert (row_folds[:100] == row_folds[100:]).all()
        assert (np.bincount(row_folds) == 50).all()


def test_texts_that_differ_only_in_punctuation_share_a_fold():
    texts = [f"word{index} and more" for index in range(50)]
    variants = [f"“{text.replace(' ', ', ', 1)}.”" for text in texts]
    row_folds = assign_row_folds(np.arange(100) % 3, 4, X=texts + variants)
    assert (row_folds[:50] == row_folds[50:]).all()


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(2, 5))
def test_duplicates_are_merged_with_groups(seed, fold_count):
    random = np.random.default_rng(seed)
    documents, groups = random.integers(400, size=(2, 150))
    texts = [f"{random.choice(['Straße', 'STRASSE '])} {document}" for document in documents]
    row_folds = assign_row_folds(random.random((150, 3)) < 0.3, fold_count, groups, X=texts)
    assert len(set(row_folds)) == fold_count
    for keys in documents, groups:
        assert len(set(zip(keys, row_folds, strict=True))) == len(set(keys))


def test_rows_without_text_are_not_duplicates():
    texts = [*TEXTS[:60], *[None, " "] * 20]
    assert (np.bincount(assign_row_folds(np.arange(100) % 2, 10, X=texts)) == 10).all()


def test_a_text_in_most_rows_does_not_fill_one_fold():
    row_folds = assign_row_folds(np.arange(100) % 2, 5, X=TEXTS[:20] * 2 + ["same"] * 60)
    assert (row_folds[:20] == row_folds[20:40]).all()
    assert (np.bincount(row_folds) == 20).all()


def test_an_explicit_splitter_is_used_as_given_with_a_warning():
    with pytest.warns(UserWarning, match="200 test rows have a duplicate text in training"):
        result = fastmll.cross_validate(
            DummyClassifier(), VARIANTS, np.arange(200) % 2, KFold(2), n_jobs=1
        )
    assert result.fold_of.tolist() == [0] * 100 + [1] * 100


def test_a_few_repeated_texts_are_still_learnt():
    texts = ["rye bread", "green tea", "tea and bread"]
    tags = [["bake"], ["drink"], ["bake", "drink"]]
    model = fastmll.MultiLabelClassifier(random_state=0)
    assert model.fit(texts * 20, tags * 20).predict_tags(texts) == tags
    with pytest.warns(UserWarning, match="too few distinct documents or groups for 4 folds"):
        assert fastmll.cross_validate(model, texts * 20, tags * 20, cv=4).mean["micro_f1"] == 1


@pytest.mark.parametrize("kind", ["text", "frame", "sequences"])
def test_inner_splits_keep_duplicates_and_groups_together(kind):
    random = np.random.default_rng(0)
    sequences = ["".join(random.choice(list("ACDEFGHIKL"), 30)) for _ in TEXTS]
    numbers = np.where(np.arange(200) % 7, random.random(200), np.nan)
    frame = pd.DataFrame({"x": numbers, "text": VARIANTS})
    X = {"text": VARIANTS, "frame": frame, "sequences": sequences * 2}[kind]
    groups = np.append(np.arange(100) // 2, 100 + np.arange(100))
    plan = record_plan(fastmll.MultiLabelClassifier(max_iter=1).fit, X, TAGS * 2, groups=groups)
    splits = [*plan.member_splits, *plan.compute_inner_splits()]
    assert splits
    for train, holdout in splits:
        assert not set(train % 100 // 2) & set(holdout % 100 // 2)


def test_duplicates_do_not_inflate_the_estimate():
    texts, _ = make_corpus(150, seed=1)
    tags = make_corpus(150, seed=2)[1]  # which only memorization can predict
    model = fastmll.MultiLabelClassifier()
    single, tripled = (fastmll.cross_validate(model, texts * n, tags * n, cv=3) for n in (1, 3))
    assert tripled.mean["micro_f1"] < single.mean["micro_f1"] + 0.05
