"""Thresholds for a target precision or recall, set by hand, and from very few rows."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn.base import clone

import fastmll
from fastmll import BPMLLClassifier, MultiLabelClassifier
from fastmll.cli.models import build_estimator
from fastmll.stages.thresholds.target import ERROR_ODDS_FACTOR, Z_SCORE, find_target_thresholds

from ..helpers import make_corpus, make_multilabel_data, make_noisy_corpus
from .test_thresholds import make_validation_predictions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

METRICS = "precision", "recall"
NAMES = list("abcde")
X, Y = make_multilabel_data(3000)
FRAME = pd.DataFrame(Y, columns=NAMES)


def fit_classifier(row_count=600, **parameters):
    model = MultiLabelClassifier(n_members=2, random_state=0, **parameters)
    return model.fit(X[:row_count], FRAME[:row_count])


def compute_metric(metric, y, predicted, axis=None):
    is_trial = (predicted == 1) & ~np.isnan(y) if metric == "precision" else y == 1
    return ((predicted == 1) & (y == 1)).sum(axis) / np.maximum(is_trial.sum(axis), 1)


def compute_wilson_bound(metric, y, predicted):
    trials = int(((predicted & ~np.isnan(y)) if metric == "precision" else y == 1).sum())
    if not (successes := int((predicted & (y == 1)).sum())):
        return 0
    low = binomtest(successes, trials).proportion_ci(2 * norm.cdf(Z_SCORE) - 1, "wilson").low
    return expit(np.log(low / (1 - low) / ERROR_ODDS_FACTOR))


def draw_calibrated_scores(rng, row_count, label_count):
    scores = rng.normal(0, 3, (row_count, label_count)).astype(np.float32)
    return scores, (rng.random(scores.shape) < expit(scores)).astype(float)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.sampled_from(METRICS), st.sampled_from([0.4, 0.6, 0.95]))
def test_per_label_threshold_matches_exhaustive_search(seed, metric, target):
    scores, y = draw_calibrated_scores(rng := np.random.default_rng(seed), 60, 2)
    scores = scores.round()
    y[rng.random(y.shape) < 0.1] = np.nan
    thresholds, report = find_target_thresholds(
        make_validation_predictions(scores, y), metric, target, is_per_label=True
    )
    for label, (column, truth) in enumerate(zip(scores.T, y.T, strict=True)):
        predicted = column > thresholds[label]
        recalls = [
            compute_metric("recall", truth, column >= level)
            for level in np.unique(column)
            if compute_wilson_bound(metric, truth, column >= level) >= target
        ]
        assert report.is_met[label] == bool(recalls)
        assert report.bound[label] == pytest.approx(compute_wilson_bound(metric, truth, predicted))
        if recalls:
            expected = max(recalls) if metric == "precision" else min(recalls)
            assert compute_metric("recall", truth, predicted) == expected


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("copy_count", [1, 20])
def test_target_holds_in_the_population_if_labels_are_copies(metric, copy_count):
    rng = np.random.default_rng(0)
    population = rng.normal(0, 3, 50_000)
    probabilities, values = expit(population), []
    for _ in range(40):
        scores, y = (np.tile(part, copy_count) for part in draw_calibrated_scores(rng, 400, 1))
        threshold, report = find_target_thresholds(
            make_validation_predictions(scores, y), metric, 0.8, is_per_label=False
        )
        assert report.is_met
        selected = probabilities[population > threshold]
        values.append(
            selected.mean() if metric == "precision" else selected.sum() / probabilities.sum()
        )
    assert np.mean(np.array(values) >= 0.8) >= 0.95
    assert np.mean(values) < 0.91


@pytest.mark.parametrize("metric", METRICS)
def test_rows_of_negligible_weight_are_no_evidence(metric):
    scores, y = draw_calibrated_scores(np.random.default_rng(0), 2000, 3)
    weights = np.where(np.arange(2000) < 200, 5, 1e-8)
    weighted, subset = (
        find_target_thresholds(predictions, metric, 0.8, is_per_label=False)[1]
        for predictions in (
            make_validation_predictions(scores, y, weights),
            make_validation_predictions(scores[:200], y[:200]),
        )
    )
    assert weighted.recall == pytest.approx(subset.recall, abs=0.005)


@pytest.mark.parametrize("is_per_label", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_top_k_scores_give_same_report_as_all_scores(metric, is_per_label):
    rng = np.random.default_rng(0)
    y = rng.random((3000, 20)) < 0.05
    dense = make_validation_predictions(np.float32(4 * y + rng.normal(size=y.shape)), y)
    columns = np.argsort(-dense.scores)[:, :10].copy()
    top = dense._replace(scores=np.take_along_axis(dense.scores, columns, 1), columns=columns)
    expected, report = (
        find_target_thresholds(p, metric, 0.7, is_per_label)[1] for p in (dense, top)
    )
    assert_allclose([report.bound, report.coverage], [expected.bound, expected.coverage])


@pytest.mark.parametrize("rule", ["global", "per_label"])
@pytest.mark.parametrize("metric", METRICS)
def test_fitted_model_meets_target_on_new_rows(metric, rule, tmp_path):
    model = fit_classifier(1000, threshold=rule, threshold_metric=metric, threshold_target=0.8)
    axis = 0 if rule == "per_label" else None
    values = compute_metric(metric, Y[1000:], model.predict(X[1000:]), axis)
    assert np.all((values >= 0.8) & (values < 0.97))
    model.save(tmp_path / "model", serving=True)
    loaded = fastmll.load_model(tmp_path / "model")
    assert_array_equal(loaded.threshold_report_.bound, model.threshold_report_.bound)
    is_met = model.add_labels(["new"]).threshold_report_.is_met
    assert np.ravel(is_met).tolist() == ([True] * 5 + [False] if axis == 0 else [True])


def test_report_describes_the_rows_of_tune_threshold():
    model = fit_classifier()
    assert not hasattr(model, "threshold_report_")
    y = Y[600:]
    model.tune_threshold(X[600:], y, threshold_metric="precision", threshold_target=0.99)
    report, predicted = model.threshold_report_, model.predict(X[600:])
    assert report.is_met is True
    assert 0.99 <= report.bound < report.precision
    assert report.precision == pytest.approx(compute_metric("precision", y, predicted))
    assert report.recall == pytest.approx(compute_metric("recall", y, predicted))
    assert report.coverage == pytest.approx(predicted.any(axis=1).mean())
    model.tune_threshold(X[600:], y, threshold={"a": 0.0})
    others = model.predict(X[600:])[:, 1:]
    assert model.threshold_report_.recall == pytest.approx(
        compute_metric("recall", y[:, 1:], others)
    )
    assert not hasattr(model.tune_threshold(threshold=0.5), "threshold_report_")


def test_warning_names_a_reachable_target():
    with pytest.warns(UserWarning, match="threshold_target=0.999 is out of reach") as records:
        model = fit_classifier(200, threshold_metric="precision", threshold_target=0.999)
    assert records[0].filename == __file__
    assert model.threshold_report_.is_met is False
    reachable = float(re.search(r"at most (0\.\d+)", str(records[0].message))[1])
    model.set_params(threshold_target=reachable).fit(X[:200], Y[:200])
    assert model.threshold_report_.is_met
    with pytest.warns(UserWarning, match="out of reach for 5 of 5 labels"):
        model.tune_threshold(X[200:220], Y[200:220], threshold="per_label")


def test_training_rows_and_unseen_tags_are_no_evidence():
    model = MultiLabelClassifier(threshold_metric="precision", random_state=0)
    with pytest.warns(UserWarning, match="no held-out row"):
        model.fit([f"w{row}" for row in range(200)], [[f"tag{row}"] for row in range(200)])
    texts, tags = make_corpus(200)
    tags = [[*row_tags, f"tag{100 + row}"] for row, row_tags in enumerate(tags)]
    with pytest.warns(UserWarning, match=r"a recall of at most 0\.[56]"):
        model.set_params(threshold_metric="recall").fit(texts, tags)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"threshold_target": 90}, r"threshold_target must be a number in \(0, 1\)"),
        ({"threshold_metric": "precision", "min_labels": 1}, "min_labels=1 overrides"),
        ({"threshold_metric": "recall", "max_labels": 2}, "max_labels=2 overrides"),
        ({"threshold": {"a": 70}}, r"must be in \[0, 1\], got 70"),
        ({"threshold": {"a": "high"}}, "a dict of such numbers"),
        ({"threshold": {"aa": 0.7}}, r"In threshold, label 'aa' is not among .*\['a'\]"),
    ],
)
def test_invalid_threshold_parameters_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(**parameters)


def test_manual_thresholds_override_only_their_labels(tmp_path):
    default = fit_classifier()
    tuned = default.thresholds_[0]
    manual = {"a": 0.99, 2: 0.98, "d": 1}
    expected = np.array([0.99, tuned, 0.98, 1, tuned])
    clone(default).set_params(threshold=manual).fit(X[:600], FRAME[:600]).save(tmp_path / "model")
    for model in fastmll.load_model(tmp_path / "model"), default.tune_threshold(threshold=manual):
        assert model.threshold == manual
        assert_array_equal(model.predict(X), model.predict_proba(X) > expected)
        assert_allclose(model.add_labels(["f"]).thresholds_, [*expected, tuned])
        model.partial_fit(X[:600], FRAME[:600].assign(f=Y[:600, 0]))
        assert_allclose(model.thresholds_[[0, 2, 3]], [0.99, 0.98, 1])
    with pytest.raises(ValueError, match="pass X and y"):
        model.tune_threshold(threshold={"a": 0.5})  # the other two would need tuning
    model.tune_threshold(threshold=dict.fromkeys("abcdef", 0.25))
    assert_allclose(model.thresholds_, 0.25)


def test_manual_threshold_applies_to_scores_of_a_model_without_probabilities():
    model = BPMLLClassifier(threshold={1: -0.5}, max_iter=3, random_state=0).fit(X[:200], Y[:200])
    assert_array_equal(model.predict(X)[:, 1], model.decision_function(X)[:, 1] > -0.5)


def test_manual_threshold_equal_to_a_probability_is_not_exceeded_in_onnx(onnxruntime, tmp_path):
    model = fit_classifier()
    row_probabilities = model.predict_proba(X[:4]).diagonal().tolist()
    model.tune_threshold(threshold=dict(zip(NAMES, row_probabilities, strict=False)))
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (predicted,) = session.run(["predicted"], {"X": X[:100]})
    assert not predicted[:4].diagonal().any()
    assert_array_equal(predicted, model.predict(X[:100]))


def test_command_line_parses_manual_thresholds():
    assert build_estimator("multilabel", ['threshold={"a": 0.7}']).threshold == {"a": 0.7}


def test_twenty_texts_give_about_as_many_tags_as_in_training():
    model, texts = (
        MultiLabelClassifier(random_state=0),
        make_noisy_corpus(200, 100, label_count=700)[0],
    )
    tags_per_row = [
        model.fit(*make_noisy_corpus(20, seed, label_count=700)).predict(texts).sum() / 200
        for seed in range(12)
    ]
    assert 1 < np.mean(tags_per_row) < 2
    assert 0.5 < min(tags_per_row) <= max(tags_per_row) < 3
