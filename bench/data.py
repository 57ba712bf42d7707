"""Seeded data that a network can learn, and the public data sets if they are at hand."""

import json
import lzma
import os
import zlib
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

SHAPES = [
    (103, 20, 14),
    (103, 103, 14),
    (294, 64, 6),
    (120, 128, 101),
    (768, 256, 100),
    (1836, 384, 159),
]


SEED = int(os.environ.get("FASTMLL_BENCH_SEED", 0))


def draw_log_uniform(random, low, high):
    """An integer, drawn evenly on a log scale."""
    return round(float(np.exp(random.uniform(np.log(low), np.log(high)))))


def draw_shape(name, size, max_elements=2e7):
    """Random rows, features and labels for the job of this name: "small" or "large"."""
    random = np.random.default_rng([SEED, zlib.crc32(f"{name} {size}".encode())])
    if size == "small":
        return (
            draw_log_uniform(random, 50, 2000),
            draw_log_uniform(random, 3, 300),
            draw_log_uniform(random, 2, 50),
        )
    features, labels = draw_log_uniform(random, 3, 2000), draw_log_uniform(random, 2, 2000)
    rows = min(draw_log_uniform(random, 20_000, 1_000_000), int(max_elements / (features + labels)))
    return rows, features, labels


def convert_container(container, X, prefix="x"):
    """The same numbers as "float32", "float64" or a "frame" of float64 columns."""
    if container == "frame":
        return pd.DataFrame(X.astype(np.float64) if X.dtype.kind == "f" else X).add_prefix(prefix)
    return X.astype(container, copy=False)


def get_public_path(relative):
    """A file in the directory that FASTMLL_DATA names. docs/benchmarks.md lists its contents."""
    path = Path(os.environ.get("FASTMLL_DATA", "data")) / relative
    if not path.exists():
        pytest.skip(f"{relative} is not in the directory that FASTMLL_DATA names")
    return path


@cache
def load_corpus(name, part):
    """Return the texts and the tag lists of a public corpus's "train" or "test" part."""
    with lzma.open(get_public_path(f"text/{name}/{part}.jsonl.xz")) as file:
        records = list(map(json.loads, file))
    return [record["text"] for record in records], [record["tags"] for record in records]


def _labels(signal, labels, one_class, random):
    strength = signal @ random.standard_normal((signal.shape[1], labels), np.float32)
    strength -= strength.mean(axis=0)
    strength /= strength.std(axis=0)
    count = 1 if one_class else int(np.clip(labels // 3, 1, 4))
    return (strength >= np.partition(strength, -count, axis=1)[:, [-count]]).astype(np.int32)


@lru_cache(2)
def make_dense_data(rows, features, labels, one_class=False):
    random = np.random.default_rng(0)
    signal = random.standard_normal((rows, min(features, 8)), np.float32)
    X = signal @ random.standard_normal((signal.shape[1], features), np.float32) / 12
    X += random.standard_normal(X.shape, np.float32) / 12
    return X, _labels(signal, labels, one_class, random)


@lru_cache(2)
def make_bag_of_words(rows, features, labels, one_class=False, per_row=80):
    """Bags of words whose frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    odds = np.cumsum(1 / np.arange(10, features + 10))
    words = np.searchsorted(odds, random.random(rows * per_row) * odds[-1])
    coordinates = np.repeat(np.arange(rows), per_row), random.permutation(features)[words]
    X = sparse.csr_array((np.ones(len(words), np.float32), np.int32(coordinates)), (rows, features))
    X.data[:] = 1
    meanings = random.standard_normal((features, 8), np.float32)
    return X, _labels(X @ meanings, labels, one_class, random)


def compute_output_biases(Y, one_class):
    true = Y.sum(axis=0) + 0.5
    return np.log(true / (true.mean() if one_class else len(Y) + 1 - true))


def initialize_layers(X, Y, job, random):
    """Each layer's weights and biases. As ours do, the outputs start at the labels' frequencies."""
    sizes = [X.shape[1], *job.hidden, Y.shape[1]]
    layers = [
        ((random.random((a, b), np.float32) - 0.5) * (24 / (a + b)) ** 0.5, np.zeros(b, np.float32))
        for a, b in pairwise(sizes)
    ]
    if job.loss in ("cross_entropy", "softmax"):
        layers[-1][1][:] = compute_output_biases(Y, job.loss == "softmax")
    return layers
