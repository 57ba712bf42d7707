"""Prediction by wide networks and ensembles, against the same weights in NumPy."""

from functools import lru_cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmll
from fastmll.scorers.network.scaler import FACTOR, SHIFT

from . import data

BLOCK_ROWS = 2048  # NumPy's best: its temporaries then stay in the cache


def in_numpy(model):
    """With the members' layers side by side or stacked, for the largest products."""
    ensemble, calibration = model.model_.scorers["network"], model.model_.stages["calibration"]
    shift, factor = ensemble.transform.scaler.table[[SHIFT, FACTOR]]
    first, *middle, last = zip(*(network.layers for network in ensemble.networks), strict=True)
    inputs = np.hstack(first)
    w = np.float32(factor[:, None] * inputs[:-1])
    b = np.float32(inputs[-1] - shift @ w)
    middle = [[(layer[:-1].copy(), layer[-1].copy()) for layer in each] for each in middle]
    v, c = np.vstack([layer[:-1] for layer in last]) / len(last), np.mean(last, axis=0)[-1]
    knots, slopes = calibration.curves["network"]
    bends = np.diff(slopes)
    offsets = calibration.offsets - slopes[0] * knots[0] - bends @ knots

    def relu(x, w, b):
        units = x @ w
        units += b
        return np.maximum(units, 0, out=units)

    def scores(X):
        result = np.empty((len(X), len(c)), np.float32)
        for top in range(0, len(X), BLOCK_ROWS):
            units, out = relu(X[top : top + BLOCK_ROWS], w, b), result[top : top + BLOCK_ROWS]
            for layers in middle:
                parts = zip(np.hsplit(units, len(layers)), layers, strict=True)
                units = np.hstack([relu(part, *layer) for part, layer in parts])
            logits = units @ v
            logits += c
            np.multiply(logits, slopes[0], out=out)
            out += offsets
            for knot, bend in zip(knots, bends, strict=True):
                out += bend * np.maximum(logits, knot)
        return result

    return scores


def time_contender(compare_timings, title, model, X):
    """NumPy is spared the scaling of outliers, so only rows without any are compared."""
    theirs, few = in_numpy(model), X[:200]
    shift, factor = model.model_.scorers["network"].transform.scaler.table[[SHIFT, FACTOR]]
    is_inlier = (np.abs((few - shift) * factor) < 4).all(axis=1)
    expected = theirs(few)[is_inlier]

    def verify(scores):
        assert_allclose(scores[:200][is_inlier], expected, rtol=1e-5, atol=1e-4)

    jobs = partial(model.decision_function, X), partial(theirs, X)
    table = f"wide networks and ensembles, {'over' if len(X) > 100 else 'up to'} 100 rows"
    compare_timings(table, f"{title}, {len(X):,} rows", "NumPy, no validation", *jobs, verify)


def describe(model):
    networks = model.model_.scorers["network"].networks
    return f"{len(networks)} × {'-'.join(map(str, networks[0].shape.sizes))}"


@lru_cache(1)
def cooking():
    X = np.load(data.get_public_path("text/cooking/train-minilm.npy")).astype(np.float32)
    Y = fastmll.read_dataset(data.get_public_path("text/cooking/train.jsonl.xz")).Y
    return fastmll.MultiLabelClassifier(scale="standard", random_state=0).fit(X, Y), X


@pytest.mark.parametrize("rows", [1, 30, 1000, 100_000])
def test_cooking(compare_timings, rows):
    model, X = cooking()
    time_contender(
        compare_timings,
        f"cooking's embeddings, {describe(model)}",
        model,
        np.resize(X, (rows, X.shape[1])),
    )


@lru_cache(1)
def draw_model(number):
    between = partial(data.draw_log_uniform, np.random.default_rng([data.SEED, number, 7]))
    X, Y = data.make_dense_data(3000, between(20, 2000), between(5, 2000))
    options = {"scale": "standard", "max_iter": 4, "random_state": 0}
    if number % 2:
        options |= {"hidden_layer_sizes": between(256, 2048), "n_members": 1, "dropout": 0}
    return fastmll.MultiLabelClassifier(**options).fit(X, Y), X


@pytest.mark.parametrize("rows", [1, 100, 20_000])
@pytest.mark.parametrize("number", range(6))
def test_random_shape(compare_timings, number, rows):
    model, X = draw_model(number)
    time_contender(compare_timings, describe(model), model, np.resize(X, (rows, X.shape[1])))
