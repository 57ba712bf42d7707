import contextlib
import math
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmll
from fastmll import MultiLabelClassifier, StratifiedLabelFolds

# Widths at, below and above every vector, cache line, panel and tile size.
WIDTHS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 129]
SINGLE_NETWORK_PARAMETERS = {
    "early_stopping": False,
    "n_members": 1,
    "dropout": 0,
    "average_weights": False,
    "scale": None,
    "random_state": 0,
}


def make_multilabel_data(rows=120, features=10, labels=5, seed=0, density=1.0):
    """Return X and Y, with labels linear in X and a positive and a negative label per row."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, features)) * (rng.random((rows, features)) < density)
    logits = X @ rng.standard_normal((features, labels)) + 0.1 * rng.random((rows, labels))
    return X, (logits > np.median(logits, axis=1, keepdims=True)).astype(int)


def make_single_network(loss="cross_entropy", **parameters):
    """Return a one-network estimator without early stopping, dropout, averaging or scaling."""
    if loss == "softmax":
        return fastmll.SoftmaxClassifier(**SINGLE_NETWORK_PARAMETERS | parameters)
    return fastmll.MultiLabelClassifier(
        loss=loss, threshold="natural", **SINGLE_NETWORK_PARAMETERS | parameters
    )


@fastmll.custom_loss(link="logistic")
def cross_entropy(scores, targets, gradient):
    value = 0.0
    for j in range(len(scores)):
        gradient[j] = 1 / (1 + math.exp(-scores[j])) - targets[j]
        value += math.log1p(math.exp(-abs(scores[j]))) + max(scores[j], 0) - scores[j] * targets[j]
    return value


def get_flat_weights(model):
    return np.concatenate(
        [layer.ravel() for member in model.members_ for layer in member.network.layers]
    )


def run_python(code, *arguments, check=True, **environment):
    """Run `code` in a subprocess, with `environment` added to its environment variables."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=600
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def make_corpus(rows=600, labels=12, seed=0):
    """Return texts and tag lists. A text has one of three keywords per tag, and six noise words."""
    rng = np.random.default_rng(seed)
    texts = []
    tags = []
    frequencies = 1 / np.arange(2, labels + 2)
    for _ in range(rows):
        row_labels = np.unique(
            rng.choice(labels, rng.integers(1, 4), p=frequencies / frequencies.sum())
        )
        words = [f"{label}k{rng.integers(3)}" for label in row_labels]
        words += [f"w{word}" for word in rng.integers(200, size=6)]
        texts.append(" ".join(rng.permutation(words)))
        tags.append([f"tag{label}" for label in row_labels])
    return texts, tags


def make_bag_of_words(rows, labels, seed=0, features=12_000):
    """Return sparse word counts and up to two long-tailed labels per row, with four words each."""
    rng = np.random.default_rng(seed)
    label_indices = (labels ** rng.random((rows, 2))).astype(int) - 1
    label_words = np.random.default_rng(0).integers(features, size=(labels, 4))
    words = label_words[label_indices[:, :, None], rng.integers(4, size=(rows, 2, 2))].reshape(
        rows, 4
    )
    words = np.c_[words, rng.integers(1000, size=(rows, 6))]

    def build_count_matrix(columns, column_count):
        coordinates = np.repeat(np.arange(rows), columns.shape[1]), columns.ravel()
        return sparse.csr_array((np.ones(columns.size), coordinates), (rows, column_count))

    return build_count_matrix(words, features), build_count_matrix(label_indices, labels).minimum(1)


def make_table(rows=200, seed=0):
    """Return a frame with a column of each non-text type and missing values, and two labels."""
    rng = np.random.default_rng(seed)
    seconds = rng.integers(0, 700 * 86_400, rows)
    frame = pd.DataFrame(
        {
            "shop": rng.choice(["north", "south", "web"], rows),
            "amount": rng.normal(size=rows).round(3),
            "created": pd.to_datetime(1_700_000_000 + seconds, unit="s", utc=True),
            "store": pd.Categorical(rng.choice([3, 10, 200], rows)),
            "wait": pd.to_timedelta(rng.integers(0, 200_000, rows), "s"),
        }
    )
    frame["created"] = frame["created"].dt.tz_convert("Europe/Paris")
    labels = {"web": frame["shop"] == "web", "weekend": frame["created"].dt.day_of_week >= 5}
    return frame.mask(rng.random(frame.shape) < 0.05), pd.DataFrame(labels).astype(int)


def make_noisy_corpus(row_count, seed, label_count=100):
    """Two tags per text. Each tag's keyword occurs with probability 0.6, among Zipf noise words."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(3, label_count + 3)
    texts, tags = [], []
    for _ in range(row_count):
        labels = rng.choice(label_count, 2, replace=False, p=frequencies / frequencies.sum())
        words = [f"{label}k{rng.integers(8)}" for label in labels if rng.random() < 0.6]
        words += [f"{index % 20000}w" for index in rng.zipf(1.15, 10)]
        texts.append(" ".join(rng.permutation(words)))
        tags.append([f"tag{label}" for label in labels])
    return texts, tags


def make_classifier(**parameters):
    return MultiLabelClassifier(random_state=0, **parameters)


def write_documents(path, texts, tags):
    pd.DataFrame({"text": texts, "tags": tags}).to_json(path, orient="records", lines=True)
    return str(path)


requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


@contextlib.contextmanager
def assert_peak_memory(max_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def assign_row_folds(Y, fold_count, groups=None, seed=0, X=None):
    row_folds = np.full(np.shape(Y)[0], -1)
    splitter = StratifiedLabelFolds(fold_count, seed)
    for fold, (train, test) in enumerate(splitter.split(Y if X is None else X, Y, groups)):
        assert sorted([*train, *test]) == list(range(len(row_folds)))
        row_folds[test] = fold
    return row_folds
