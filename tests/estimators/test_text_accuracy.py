"""Accuracy on the public corpora. Each minimum is within a point of the measured value."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MultiLabelBinarizer

import fastmll
from fastmll import MultiLabelClassifier, metrics

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*ignored:UserWarning"
)  # tags of only the test rows


@pytest.mark.parametrize(
    ("name", "has_encoder", "min_precisions", "min_micro_f1"),
    [
        ("cooking", False, [73.9, 47.8, 32.7], 0.587),
        ("cooking", True, [74.6, 48.2, 33.3], 0.589),
        ("reuters", False, [95.3, 38.2, 23.7], 0.902),
        ("goemotions", False, [60.6, 30.2, 20.1], 0.574),
        ("tibsid-en", False, [54.4, 34.1, 24.7], 0.392),
    ],
)
def test_whole_corpus(public_data, request, name, has_encoder, min_precisions, min_micro_f1):
    directory = public_data / "text" / name
    train = fastmll.read_dataset(directory / "train.jsonl.xz")
    test = fastmll.read_dataset(directory / "test.jsonl.xz", like=train)
    model = MultiLabelClassifier(
        label_descriptions=next(directory.glob("names.tsv.xz"), None),
        text_encoder=request.getfixturevalue("public_encoder") if has_encoder else None,
        random_state=0,
    ).fit(train)
    values = model.evaluate(test)
    precisions = [100 * values[f"precision_at_{k}"] for k in (1, 3, 5)]
    assert np.greater(precisions, min_precisions).all(), precisions
    assert values["micro_f1"] > min_micro_f1
    if name != "tibsid-en":  # whose rows × labels is too large
        assert model.predict_proba(test).sum() == pytest.approx(test.Y.sum(), rel=0.1)


@cache
def load_corpus(directory):
    """Y has the training rows and then the test rows."""
    train, test = (
        pd.read_json(directory / f"{part}.jsonl.xz", lines=True, dtype=False)
        for part in ("train", "test")
    )
    Y = (binarizer := MultiLabelBinarizer()).fit_transform([*train["tags"], *test["tags"]])
    return train, test, pd.DataFrame(Y.astype(np.int8), columns=binarizer.classes_)


@pytest.mark.parametrize(
    ("name", "has_encoder", "minimums"),
    [
        ("goemotions", False, [0.504, 0.546, 0.604]),
        ("reuters", False, [0.849, 0.894, 0.935]),
        ("cooking", False, [0.522, 0.551, 0.588]),
        ("goemotions", True, [0.577, 0.630, 0.660]),
        ("reuters", True, [0.854, 0.898, 0.939]),
        ("cooking", True, [0.561, 0.585, 0.612]),
    ],
)
def test_average_precision_from_few_rows(public_data, request, name, has_encoder, minimums):
    train, test, Y = load_corpus(public_data / "text" / name)
    test_Y = Y[len(train) :][:2000]
    encoder = request.getfixturevalue("public_encoder") if has_encoder else None
    for n_rows, minimum in zip((100, 300, 1000), minimums, strict=True):
        rows = np.random.default_rng(n_rows).permutation(len(train))[:n_rows]
        model = MultiLabelClassifier(text_encoder=encoder, random_state=0)
        model.fit(train["text"].iloc[rows], Y.iloc[rows])
        probabilities = model.predict_proba(test["text"][:2000])
        assert metrics.average_precision(test_Y, probabilities) > minimum
        assert probabilities.sum() == pytest.approx(test_Y.to_numpy().sum(), rel=0.2)
