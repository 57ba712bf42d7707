"""Streams of `partial_fit`: their accuracy against a refit, and their time and memory."""

import gc
import time
import warnings
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import fastmll

from .data import get_public_path, load_corpus
from .tables import load_table

DATA_SETS = "reuters", "cooking", "goemotions", "yeast", "adult"
SEEDS = 0, 1, 2
BATCH_ROWS, STREAM_ROWS = 200, 2600
LONG_BATCH_ROWS, LONG_STREAM_ROWS = 10_000, 1_000_000


def load_data(name):
    """Return X, Y, X_test and Y_test. A corpus has tag lists."""
    if name == "adult":
        return load_table(name)
    if name == "yeast":
        parts = (
            fastmll.read_dataset(get_public_path(f"yeast/yeast-{p}.arff"))
            for p in ("train", "test")
        )
        return [array for part in parts for array in (part.X, part.Y)]
    return [*load_corpus(name, "train"), *load_corpus(name, "test")]


def take_rows(values, rows):
    return [values[row] for row in rows] if isinstance(values, list) else values.take(rows, axis=0)


def score_model(model, X, y):
    """Return the micro-F1, and the ratio of the probabilities' sum to the true count."""
    if not isinstance(y, list):
        return f1_score(y, model.predict(X), average="micro"), model.predict_proba(
            X
        ).sum() / y.sum()
    known_count = MultiLabelBinarizer(classes=model.label_names_).fit_transform(y).sum()
    return model.evaluate(X, y)["micro_f1"], model.predict_proba(X).sum() / known_count


def run_stream(name, first_rows, seed):
    """Return the last micro-F1, the refit's, the largest loss in an update, and the sum ratio."""
    X, y, *test_data = load_data(name)
    rows = np.random.default_rng(seed).permutation(len(y))[:STREAM_ROWS]
    model, results = fastmll.MultiLabelClassifier(random_state=seed), []
    for start, stop in pairwise([0, *range(first_rows, len(rows), BATCH_ROWS), len(rows)]):
        batch = [take_rows(values, rows[start:stop]) for values in (X, y)]
        if start and isinstance(y, list):
            new_tags = sorted({tag for tags in batch[1] for tag in tags} - {*model.label_names_})
            model = model.add_labels(new_tags) if new_tags else model
        (model.partial_fit if start else model.fit)(*batch)
        results.append(score_model(model, *test_data))
    refitted = fastmll.MultiLabelClassifier(random_state=seed)
    refitted.fit(take_rows(X, rows), take_rows(y, rows))
    f1_values, ratios = np.transpose(results)
    largest_loss = max(0, -np.diff(f1_values).min())
    return f1_values[-1], score_model(refitted, *test_data)[0], largest_loss, ratios[-1]


def update_accuracy():
    yield "data", "first rows", "updated", "refitted", "largest gap", "worst update", "sum ratio"
    for name, first_rows in product(DATA_SETS, (200, 10)):
        with warnings.catch_warnings(action="ignore"):  # of unseen tags in the test rows
            trials = [run_stream(name, first_rows, seed) for seed in SEEDS]
        updated, refitted, losses, ratios = np.transpose(trials)
        values = updated.mean(), refitted.mean(), (refitted - updated).max(), losses.max()
        ratio_range = f"{ratios.min():.2f} to {ratios.max():.2f}"
        yield name, first_rows, *(f"{value:.3f}" for value in values), ratio_range


def make_texts(row_count, seed, label_count=1000):
    """Texts of 30 words from an unbounded Zipf vocabulary, and a keyword for each of two tags."""
    random = np.random.default_rng(seed)
    labels = (label_count ** random.random((row_count, 2))).astype(int) - 1
    words = random.zipf(1.2, (row_count, 30))
    keywords = labels * 10 + random.integers(10, size=labels.shape)
    texts = [
        " ".join([*(f"{word}k" for word in first), *(f"{word}w" for word in second)])
        for first, second in zip(keywords.tolist(), words.tolist(), strict=True)
    ]
    return texts, [[f"tag{label}" for label in set(row)] for row in labels.tolist()]


def get_resident_megabytes():
    gc.collect()
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) // 1024


def update_scaling():
    yield "earlier rows", "features", "200 rows, s", "10,000 rows, s", "resident MB"
    model = fastmll.MultiLabelClassifier(random_state=0)
    classes = [f"tag{label}" for label in range(1000)]
    for index in range(LONG_STREAM_ROWS // LONG_BATCH_ROWS + 1):
        seconds = []
        for row_count in LONG_BATCH_ROWS - BATCH_ROWS, BATCH_ROWS:
            batch = make_texts(row_count, [index, row_count])
            start_time = time.perf_counter()
            model.partial_fit(*batch, classes=classes)
            seconds.insert(0, f"{time.perf_counter() - start_time:.2f}")
        if index in (5, 10, 20, 40, 70, 100):
            counts = index * LONG_BATCH_ROWS, model.model_.signature.n_features
            yield *(f"{count:,}" for count in counts), *seconds, get_resident_megabytes()
