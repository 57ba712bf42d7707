"""`find_label_issues` against cleanlab, on the same out-of-fold probabilities."""

import warnings

import numpy as np

import fastmll
from fastmll.data.matrices import to_dense
from fastmll.data.targets import as_labels
from fastmll.evaluation.label_issues import find_disagreements, rank_disagreements

from .data import get_public_path, load_corpus
from .timing import CPU, measure_job

FLIPPED_FRACTION = 0.02
SETS = "scene", "yeast", "enron", "bibtex", "reuters"


def load_set(name):
    if name != "reuters":
        dataset = fastmll.read_dataset(get_public_path(f"{name}/{name}-train.arff"))
        return dataset.X, to_dense(dataset.Y).astype(np.float32)
    texts, tags = load_corpus(name, "train")
    names = sorted(set().union(*tags))
    return texts, np.array([[tag in row for tag in names] for row in tags], np.float32)


def flip_pairs(Y, random):
    """Flip a fraction of all the (row, label) pairs."""
    return random.random(Y.shape) < FLIPPED_FRACTION


def flip_tags(Y, random):
    """Remove a fraction of the positive labels, and add about as many."""
    rate = FLIPPED_FRACTION * np.where(Y == 1, 1, Y.sum() / (1 - Y).sum())
    return random.random(Y.shape) < rate


def measure_cpu_time(job):
    """Return the job's result, and its minimum CPU seconds in two runs."""
    return measure_job(job, 2, CPU)


def compare_with_cleanlab(X, Y, is_flipped):
    from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class

    noisy = np.where(is_flipped, 1 - Y, Y)
    model = fastmll.MultiLabelClassifier()
    probabilities = fastmll.cross_validate(model, X, noisy, cv=5).scores
    tag_lists = [np.flatnonzero(row).tolist() for row in noisy]
    with warnings.catch_warnings(action="ignore"):
        is_flagged, peer_seconds = measure_cpu_time(
            lambda: find_multilabel_issues_per_class(tag_lists, probabilities, n_jobs=1)
        )
    issues, seconds = measure_cpu_time(
        lambda: rank_disagreements([find_disagreements(as_labels(noisy), probabilities, 0.5)])[0]
    )
    # cleanlab selects a set, so the same number of top-ranked pairs is compared with it.
    is_true_issue = is_flipped[issues.rows, issues.columns][: is_flagged.sum()]
    counts = is_flipped.sum(), is_flagged.sum(), is_true_issue.sum(), is_flipped[is_flagged].sum()
    times = f"{1000 * seconds:.1f}", f"{1000 * peer_seconds:.0f}", f"{peer_seconds / seconds:.0f}×"
    return [*(f"{count:,}" for count in counts), *times]


def label_issues():
    header = "data", "noise", "flipped", "flagged", "found by fastmll", "found by cleanlab"
    rows = [[*header, "fastmll, CPU ms", "cleanlab, CPU ms", "speedup"]]
    for name in SETS:
        X, Y = load_set(name)
        for noise, flip in ("pairs", flip_pairs), ("tags", flip_tags):
            is_flipped = flip(Y, np.random.default_rng(0))
            rows.append([name, noise, *compare_with_cleanlab(X, Y, is_flipped)])
    return rows
