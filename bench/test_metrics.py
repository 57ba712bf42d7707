"""Metrics, folds and `fastmll.ops`. Where scikit-learn has no such call, the peer is lean NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics

import fastmll

from . import data

SIZES = pytest.mark.parametrize("size", ["small", "large"])


def make_labels_and_scores(rows, labels, one_class=False):
    Y = data.make_dense_data(rows, 8, labels, one_class)[1]
    return Y, Y + np.random.default_rng(0).standard_normal(Y.shape)


def top_precision(Y, scores, k):
    best = scores.argmax(axis=1)[:, None] if k == 1 else np.argpartition(scores, -k)[:, -k:]
    return np.take_along_axis(Y, best, axis=1).mean()


def f1(average):
    return partial(metrics.f1_score, average=average, zero_division=0)


# What each metric takes, its peer's name, and the peer.
METRICS = {
    "hamming_loss": ("sets", "scikit-learn", metrics.hamming_loss),
    "subset_accuracy": ("sets", "scikit-learn", metrics.accuracy_score),
    "micro_f1": ("sets", "scikit-learn", f1("micro")),
    "macro_f1": ("sets", "scikit-learn", f1("macro")),
    "row_f1": ("sets", "scikit-learn", f1("samples")),
    "ranking_loss": ("scores", "scikit-learn", metrics.label_ranking_loss),
    "coverage": ("scores", "scikit-learn", lambda Y, s: metrics.coverage_error(Y, s) - 1),
    "average_precision": ("scores", "scikit-learn", metrics.label_ranking_average_precision_score),
    "one_error": ("scores", "NumPy, no validation", lambda Y, s: 1 - top_precision(Y, s, 1)),
    "precision_at_k": ("scores", "NumPy, no validation", partial(top_precision, k=2)),
    "log_loss": ("classes", "scikit-learn", metrics.log_loss),
    "kl_divergence": ("distributions", "SciPy", lambda Y, p: special.rel_entr(Y, p).sum() / len(Y)),
}


@SIZES
@pytest.mark.parametrize("name", METRICS)
def test_metric(compare_timings, name, size):
    kind, peer_name, theirs = METRICS[name]
    rows, _, labels = data.draw_shape(name, size, max_elements=4e6)
    Y, response = make_labels_and_scores(rows := min(rows, 20_000), labels, kind == "classes")
    if kind == "sets":
        response = (response > 1.5).astype(int)
    elif kind != "scores":
        response = special.softmax(response, axis=1)
        Y = Y if kind == "classes" else special.softmax(Y, axis=1)
    ours = partial(getattr(fastmll.metrics, name), Y, response, *[2] * (name == "precision_at_k"))
    verify = partial(assert_allclose, desired=ours(), rtol=1e-5)
    title = f"`{name}`, {rows:,} × {labels:,}"
    table = "metrics" if peer_name == "scikit-learn" else "metrics that are one line of NumPy"
    compare_timings(table, title, peer_name, ours, partial(theirs, Y, response), verify)


BY_LABEL = {
    "roc_auc": lambda Y, p, average: metrics.roc_auc_score(Y, p, average=average),
    "pr_auc": lambda Y, p, average: metrics.average_precision_score(Y, p, average=average),
    "brier_score": lambda Y, p, _: metrics.brier_score_loss(Y.ravel(), p.ravel()),
    "label_log_loss": lambda Y, p, _: metrics.log_loss(Y.ravel(), p.ravel()),
}


@pytest.mark.parametrize("shape", [(500, 12), (10_000, 1000)], ids=str)
@pytest.mark.parametrize(
    ("name", "average"),
    [*((name, "micro") for name in BY_LABEL), ("roc_auc", "macro"), ("pr_auc", "macro")],
)
def test_label_wise_metric(compare_timings, name, average, shape):
    random = np.random.default_rng(0)
    probabilities = special.expit(random.normal(-3, 1.5, shape))
    Y = (random.random(shape) < probabilities).astype(int)
    ours = partial(getattr(fastmll.metrics, name), Y, probabilities, average)
    title, verify = (
        f"`{name}`, {average}, {shape[0]:,} × {shape[1]:,}",
        partial(assert_allclose, desired=ours(), rtol=1e-6),
    )
    compare_timings(
        "metrics",
        title,
        "scikit-learn",
        ours,
        partial(BY_LABEL[name], Y, probabilities, average),
        verify,
    )


@pytest.mark.parametrize("shape", [(2417, 14), (2515, 159), (3000, 1000)], ids=str)
def test_ranking_metrics(compare_timings, shape):
    (Y, scores), names = (
        make_labels_and_scores(*shape),
        ["ranking_loss", "coverage", "average_precision"],
    )

    def ours():
        return list(map(fastmll.metrics.evaluate(Y, scores).get, names))

    compare_timings(
        "metrics",
        f"`evaluate`, {shape[0]:,} × {shape[1]:,}",
        "scikit-learn's three ranking metrics",
        ours,
        lambda: [METRICS[name][2](Y, scores) for name in names],
        partial(assert_allclose, desired=ours()),
    )


def test_stratify(compare_timings):
    Y = np.random.default_rng(0).random((100_000, 100)) < np.geomspace(0.0002, 0.2, 100)
    stratifiers = pytest.importorskip("iterstrat.ml_stratifiers")
    theirs = stratifiers.MultilabelStratifiedKFold(10, shuffle=True, random_state=0)

    def unevenness(splits):
        counts = np.array([Y[test].sum(axis=0) for _, test in splits])
        return np.abs(counts - counts.mean(axis=0)).mean()

    max_imbalance = 1.05 * unevenness(theirs.split(Y, Y))

    def verify(splits):
        assert unevenness(splits) <= max_imbalance

    compare_timings(
        "stratified folds",
        "10 stratified folds, 100,000 × 100",
        "iterative-stratification",
        lambda: list(fastmll.StratifiedLabelFolds(10, 0).split(Y, Y)),
        lambda: list(theirs.split(Y, Y)),
        verify,
    )


def bpmll_delta(c, Y):
    true = Y.astype(c.dtype)
    false = 1 - true
    terms = np.exp((false - true) * c)
    a, b = (np.einsum("ij,ij->i", terms, side)[:, None] for side in (true, false))
    pairs = np.maximum(true.sum(1) * false.sum(1), 1)[:, None]
    return (true * b - false * a) * terms * (1 - c * c) / pairs


def best_thresholds(c, Y):
    order = np.argsort(c)
    levels, signs = (np.take_along_axis(table, order, axis=1) for table in (c, 2 * Y - 1))
    levels = np.column_stack([levels[:, 0] - 0.2, levels, levels[:, -1] + 0.2])
    dropped = np.pad(signs.cumsum(axis=1), [(0, 0), (1, 0)]).argmin(axis=1)
    return np.take_along_axis(levels, dropped[:, None] + [0, 1], axis=1).mean(axis=1)


def softmax_delta(y, t):
    powers = np.exp(y - y.max(axis=1, keepdims=True))
    powers /= (powers @ np.ones(y.shape[1], y.dtype))[:, None]
    return np.subtract(powers, t, out=powers)


def hidden_delta(d, w, b):
    result, slopes = d @ w.T, b * b
    return np.multiply(result, np.subtract(1, slopes, out=slopes), out=result)


OPS = {
    "bpmll_delta": bpmll_delta,
    "softmax_delta": softmax_delta,
    "hidden_delta": hidden_delta,
    "best_thresholds": best_thresholds,
}


@SIZES
@pytest.mark.parametrize("name", OPS)
def test_ops(compare_timings, name, size):
    rows, units, labels = data.draw_shape(name, size, max_elements=4e6)
    Y, scores = make_labels_and_scores(rows := max(rows, 1000), labels)
    c = np.tanh(scores / 3).astype(np.float32)
    arguments = [c, special.softmax(Y.astype(np.float32), axis=1) if name == "softmax_delta" else Y]
    if name == "hidden_delta":
        shapes = (units, labels), (rows, units)
        arguments = [c, *(np.random.default_rng(0).random(s, np.float32) for s in shapes)]
    few = [table if len(table) != rows else table[:50] for table in arguments]
    expected = getattr(fastmll.reference, name)(*few)
    compare_timings(
        "`ops`",
        f"`ops.{name}`, {rows:,} × {labels:,}",
        "NumPy, no validation",
        partial(getattr(fastmll.ops, name), *arguments),
        partial(OPS[name], *arguments),
        lambda result: assert_allclose(result[:50], expected, atol=1e-3),
    )
