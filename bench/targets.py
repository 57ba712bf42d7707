"""How often a target precision holds on test rows, over random training samples."""

import warnings
from itertools import product

import numpy as np
from sklearn.preprocessing import MultiLabelBinarizer

import fastmll

from .data import load_corpus

CORPORA = "reuters", "cooking", "goemotions"
ROW_COUNTS = 300, 3000
SAMPLE_COUNT = 40
TARGET = 0.9


def run_trial(corpus, row_count, seed):
    """Return whether the target is reported as met, the test precision and recall, and the recall
    of the best threshold in hindsight. A test tag that training lacks counts as missed."""
    (texts, tags), (test_texts, test_tags) = (load_corpus(corpus, p) for p in ("train", "test"))
    rows = np.random.default_rng(seed).permutation(len(texts))[:row_count]
    model = fastmll.MultiLabelClassifier(
        threshold_metric="precision", threshold_target=TARGET, random_state=seed
    )
    with warnings.catch_warnings(action="ignore"):  # of a target out of reach, and of unseen tags
        model.fit([texts[row] for row in rows], [tags[row] for row in rows])
        Y = MultiLabelBinarizer(classes=model.label_names_).fit_transform(test_tags)
    tag_count = sum(len(set(row_tags)) for row_tags in test_tags)
    is_correct = Y[model.predict(test_texts) == 1]
    true_positives = Y.ravel()[np.argsort(-model.decision_function(test_texts).ravel())].cumsum()
    meets_target = true_positives >= TARGET * np.arange(1, Y.size + 1)
    return (
        model.threshold_report_.is_met,
        is_correct.sum() / max(len(is_correct), 1),
        is_correct.sum() / tag_count,
        true_positives[meets_target].max(initial=0) / tag_count,
    )


def target_precision():
    yield "corpus", "rows", "out of reach", "met", "missed", "precision", "recall", "in hindsight"
    for corpus, row_count in product(CORPORA, ROW_COUNTS):
        trials = np.array([run_trial(corpus, row_count, seed) for seed in range(SAMPLE_COUNT)])
        reachable = trials[trials[:, 0] == 1, 1:]
        met_count = np.count_nonzero(reachable[:, 0] >= TARGET)
        counts = SAMPLE_COUNT - len(reachable), met_count, len(reachable) - met_count
        means = [f"{column.mean():.3f}" if len(column) else "" for column in reachable.T]
        yield corpus, f"{row_count:,}", *counts, *means
