"""Exported models give the estimator's predictions in ONNX Runtime."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmll
from fastmll.data.matrices import to_dense

from ..helpers import (
    cross_entropy,
    make_bag_of_words,
    make_corpus,
    make_multilabel_data,
    run_python,
)

X, Y = make_multilabel_data(400, 8, 6)
HIERARCHY_EDGES = [(0, 1), (0, 2), (1, 3), (2, 3), (3, 4)]


@pytest.fixture(scope="module")
def assert_onnx_matches(tmp_path_factory, onnxruntime):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"

    def assert_outputs_match(model, rows, dtype="float64"):
        model.export_onnx(path, dtype)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        rows = rows.astype(dtype)
        feed = {"X": np.ascontiguousarray(to_dense(rows))}
        scores, predicted = session.run(["scores", "predicted"], feed)
        expected_scores = getattr(model, "predict_proba", model.decision_function)(rows)
        assert (scores.shape, scores.dtype) == (expected_scores.shape, expected_scores.dtype)
        assert_allclose(scores, expected_scores, rtol=0, atol=1e-4)
        assert predicted.tolist() == model.predict(rows).tolist()
        assert [len(output) for output in session.run(None, {"X": feed["X"][:0]})] == [0, 0]
        return session

    return assert_outputs_match


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "model",
    [
        fastmll.MultiLabelClassifier(),
        fastmll.MultiLabelClassifier((), scale=None, threshold="adaptive"),
        fastmll.MultiLabelClassifier((9, 7), activation="logistic", threshold="adaptive"),
        fastmll.MultiLabelClassifier(loss="zlpr", threshold="per_label", scale="standard"),
        fastmll.MultiLabelClassifier(loss=cross_entropy, threshold=0.9, min_labels=2),
        fastmll.MultiLabelClassifier(hierarchy=HIERARCHY_EDGES, threshold="per_label"),
        fastmll.MultiLabelClassifier(hierarchy=HIERARCHY_EDGES, min_labels=3, max_labels=4),
        fastmll.BPMLLClassifier(n_members=2, max_iter=10),
        fastmll.BPMLLClassifier(hierarchy=HIERARCHY_EDGES, max_labels=2, max_iter=10),
        fastmll.RBFClassifier(),
        fastmll.RBFClassifier(20, loss="cross_entropy", threshold="adaptive", max_iter=10),
    ],
    ids=lambda model: " ".join(repr(model).split()),
)
def test_multilabel_export_matches_estimator(assert_onnx_matches, model, dtype):
    assert_onnx_matches(model.set_params(random_state=0).fit(X[:300], Y[:300]), 1.5 * X, dtype)


@pytest.mark.parametrize(
    "classes", [["b", "ä", "c"], [10, 5, -1], [0.0, 2.0, 7.0], [True, False, True], ["y", "n", "n"]]
)
@pytest.mark.parametrize(
    "model",
    [
        fastmll.SoftmaxClassifier(max_iter=5),
        fastmll.BPMLLClassifier(max_iter=5),
        fastmll.MultiLabelClassifier(loss=cross_entropy, max_iter=5),
    ],
    ids=["softmax", "no probabilities", "one-vs-rest"],
)
def test_multiclass_export_matches_estimator(assert_onnx_matches, model, classes):
    assert_onnx_matches(
        model.set_params(random_state=0).fit(X, np.array(classes)[X[:, :3].argmax(axis=1)]), X
    )


def test_export_supports_signed_targets_and_untrained_labels(assert_onnx_matches):
    model = fastmll.MultiLabelClassifier(min_labels=7, max_iter=3, random_state=0)
    assert_onnx_matches(model.fit(X, 2 * np.c_[np.zeros(400), Y] - 1), X)
    assert_onnx_matches(model.add_labels([7, 8]).tune_threshold(min_labels=0), X)


@pytest.mark.parametrize(
    "case", ["sparse_linear", "blend", "with dense columns", "network", "classes"]
)
def test_export_of_sparse_input_model_matches_estimator(assert_onnx_matches, case):
    rows, labels = make_bag_of_words(
        500, 30, features=1500 if case in ("blend", "network") else 12_000
    )
    if case == "with dense columns":
        rows = sparse.hstack([rows, make_multilabel_data(500, 3)[0]], "csr")
    model = fastmll.MultiLabelClassifier((16,) if case == "network" else "auto", max_iter=5)
    y = labels.argmax(axis=1) if case == "classes" else labels
    fitted = model.set_params(random_state=0).fit(rows[:400], y[:400]).model_
    assert ("sparse_linear" in fitted.scorers) == (case != "network")
    assert ("network" in fitted.scorers) == (case not in ("sparse_linear", "classes"))
    test_rows = rows[350:].toarray()
    test_rows[0] = 0
    test_rows[1] = np.nan
    test_rows[2, :1000] = np.nan
    assert_onnx_matches(model, sparse.csr_array(test_rows))


def make_ill_scaled_columns(rng, row_count):
    columns = [
        1.7e9 + 600 * rng.random(row_count),
        1.7e9 + rng.exponential(30, row_count).round(),
        rng.lognormal(0, 3, row_count),
        rng.integers(1, 6, row_count) / 10,
        rng.lognormal(0, 3, row_count) * rng.choice([0, 0, 0, 0, 0, 1, -1], row_count),
        rng.random(row_count) < 0.3,
        rng.standard_normal(row_count) * 1e-12,
        np.full(row_count, 7),
    ]
    return np.column_stack(columns)


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(["quantile", "range", "standard"]))
def test_export_handles_missing_values_timestamps_and_outliers(assert_onnx_matches, seed, scale):
    rng = np.random.default_rng(seed)
    rows = make_ill_scaled_columns(rng, 500)
    labels = (rows > np.median(rows, axis=0))[:, :6]
    rows[rng.random(rows.shape) < 0.1] = np.nan
    model = fastmll.MultiLabelClassifier((16,), n_members=1, scale=scale, random_state=0)
    model.fit(rows[:400], labels[:400])
    is_known = ~np.isnan(rows[:, 0])
    assert (
        model.predict(rows)[is_known, 0] == labels[is_known, 0]
    ).mean() > 0.7  # timestamp precision is preserved
    rows[:80] *= rng.choice([1, 1, 0, -1, 30, 1e30, -1e200], (80, 8))
    assert_onnx_matches(model, rows)


@pytest.mark.parametrize("estimator_class", [fastmll.MultiLabelClassifier, fastmll.BPMLLClassifier])
def test_score_equal_to_threshold_is_predicted_negative(assert_onnx_matches, estimator_class):
    model = estimator_class(max_iter=10, random_state=0).fit(X, Y)
    scores = getattr(model, "predict_proba", model.decision_function)(X[:20])
    for row, threshold in enumerate(scores[:, 0]):
        assert_onnx_matches(model.tune_threshold(threshold=float(threshold)), X[:20])
        assert not model.predict(X[:20])[row, 0]
        assert_array_equal(model.predict(X[:20]), scores > threshold)


def test_export_stores_feature_and_label_names(assert_onnx_matches):
    frames = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y")
    model = fastmll.BPMLLClassifier(max_iter=1, random_state=0).fit(*frames)
    metadata = assert_onnx_matches(model, X).get_modelmeta().custom_metadata_map
    assert [json.loads(metadata[f"{key}_names"]) for key in ("feature", "label")] == [
        list(frame.columns) for frame in frames
    ]


def test_unsupported_export_raises_and_writes_no_file(tmp_path, monkeypatch):
    model = fastmll.MultiLabelClassifier(max_iter=1)
    path = tmp_path / "model.onnx"
    with pytest.raises(ValueError, match="not fitted"):
        model.export_onnx(path)
    with pytest.raises(ValueError, match="reads text"):
        model.fit(*make_corpus(50)).export_onnx(path)
    with pytest.raises(ValueError, match="dtype must be"):
        model.fit(X, Y).export_onnx(path, "int8")
    monkeypatch.setattr("fastmll.io.onnx.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of ONNX"):
        model.export_onnx(path)
    assert not list(tmp_path.iterdir())
    result = run_python(
        "import sys; sys.modules['onnx'] = None; import fastmll.model.export", check=False
    )
    assert "fastmll[onnx]" in result.stderr
