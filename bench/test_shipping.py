"""Explanations against Captum, the exported graph against our own kernels."""

from functools import lru_cache

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import fastmll

from . import data
from .tables import load_table

ROWS = pytest.mark.parametrize("rows", [1, 2000])


@lru_cache(1)
def fit_ensemble(depth):
    _, features, labels = data.draw_shape(f"shipping {depth}", "large")
    X, Y = data.make_dense_data(2000, features, labels)
    sizes = (512 // depth**2,) * depth
    model = fastmll.MultiLabelClassifier(sizes, n_members=5, max_iter=4, random_state=0)
    return f"5 × {'-'.join(map(str, [features, *sizes, labels]))}", model, X, Y


@ROWS
@pytest.mark.parametrize("depth", [1, 2])
def test_explain(compare_timings, depth, rows):
    """With as many steps, Captum's shares are further from their limit than ours."""
    torch, attr = pytest.importorskip("torch"), pytest.importorskip("captum.attr")
    title, model, X, Y = fit_ensemble(depth)
    model = model.set_params(scale=None, calibrate=False).fit(X, Y)
    networks = [list(map(torch.tensor, member.network.layers)) for member in model.members_]

    def score(x):
        total = 0
        for *hidden, last in networks:
            units = x
            for layer in hidden:
                units = torch.addmm(layer[-1], units, layer[:-1]).relu()
            total += units @ last[:-1, 0] + last[-1, 0]
        return total / len(networks)

    def captum(X, steps=16):
        method = attr.IntegratedGradients(score)
        parts = torch.from_numpy(X).split(200)
        return torch.cat([method.attribute(part, n_steps=steps) for part in parts]).numpy()

    limit = captum(X[: min(rows, 5)], 500)
    compare_timings(
        "`explain`",
        f"{title}, {rows:,} rows",
        "Captum, 16 steps",
        lambda: model.explain(X[:rows], 0).contributions,
        lambda: captum(X[:rows]),
        lambda attributions: assert_allclose(
            attributions[:5], limit, atol=0.05 * np.abs(limit).max()
        ),
    )


@ROWS
@pytest.mark.parametrize("depth", [1, 2])
def test_onnx(compare_timings, depth, rows, tmp_path):
    title, model, X, Y = fit_ensemble(depth)
    model.set_params(scale="quantile", calibrate=True).fit(X, Y)
    model.export_onnx(tmp_path / "model.onnx", "float32")
    session, X = onnxruntime.InferenceSession(tmp_path / "model.onnx"), X[:rows]
    expected = model.predict_proba(X)
    compare_timings(
        "`predict_proba` against its ONNX export",
        f"{title}, {rows:,} rows",
        "ONNX Runtime",
        lambda: model.predict_proba(X),
        lambda: session.run(["scores"], {"X": X})[0],
        lambda scores: assert_allclose(scores, expected, atol=1e-4),
    )


@pytest.mark.parametrize("rows", [1, 100, 20_000])
def test_onnx_table(compare_timings, rows, tmp_path):
    """Both start from the pandas frame."""
    X, Y, _, _ = load_table("adult")
    model = fastmll.MultiLabelClassifier(random_state=0).fit(X, Y)
    model.export_onnx(tmp_path / "model.onnx", "float32")
    session, X = onnxruntime.InferenceSession(tmp_path / "model.onnx"), X[:rows]
    dtypes = {i.name: object if "string" in i.type else np.float32 for i in session.get_inputs()}
    expected = model.predict_proba(X)
    compare_timings(
        "`predict_proba` of a data frame against its ONNX export",
        f"adult, {rows:,} rows",
        "ONNX Runtime",
        lambda: model.predict_proba(X),
        lambda: session.run(["scores"], {n: X[n].to_numpy(t) for n, t in dtypes.items()})[0],
        lambda scores: assert_allclose(scores, expected, atol=1e-4),
    )
