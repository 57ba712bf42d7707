"""A whole `fit`, from the user's arrays to a model that predicts."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fastmll
from fastmll.data.matrices import to_dense

from . import data
from .checks import (
    PEER_TOLERANCE,
    TOLERANCE,
    compute_baseline_errors,
    compute_errors,
    make_accuracy_check,
)
from .conftest import import_peer
from .peers import Job

NAMES = {
    "ours": "fastmll",
    "numpy_literal": "NumPy reference",
    "numpy_factored": "NumPy, O(Q) loss",
    "jax_scan": "JAX",
    "jax_sparse": "JAX",
    "pytorch": "PyTorch",
    "scikit_learn": "scikit-learn",
    "jax_scan dense": "JAX, densified",
    "pytorch dense": "PyTorch, densified",
}
SPARSE_CONTENDERS = (
    "ours",
    "jax_sparse",
    "pytorch",
    "scikit_learn",
    "jax_scan dense",
    "pytorch dense",
)
DENSE_FEATURES = 40_000  # with more, dense rows are far slower than sparse ones
ROWS = 2176


def epochs_for(shape, contender):
    """As many as a real fit runs, up to a second or so for our own kernels."""
    epochs = int(np.clip(1_000_000 // (shape[1] * (shape[0] + shape[2])), 5, 100))
    # These have no cost for each fit, so fewer epochs give the same time a sample.
    return (
        min(epochs, 1 if contender.startswith("numpy") else 10)
        if contender not in ("ours", "jax_scan")
        else epochs
    )


def time_contender(timed, table, row, contender, X, Y, job):
    """Ours is checked against JAX's model, and each peer against ours. Making X dense is free."""
    module, *made_dense = contender.split()
    if made_dense and X.shape[1] > DENSE_FEATURES:
        pytest.skip("the dense rows would take minutes")
    reference_name = (
        "ours" if module != "ours" else "jax_sparse" if sparse.issparse(X) else "jax_scan"
    )
    reference = import_peer(reference_name).fit(X, Y, job)
    rows = X.toarray() if made_dense else X
    verify = make_accuracy_check(
        lambda rows: reference(sparse.csr_array(rows) if made_dense else rows),
        rows,
        Y,
        TOLERANCE if module == "ours" else PEER_TOLERANCE,
    )
    fit = partial(import_peer(module).fit, rows, Y, job)
    timed(
        table,
        row,
        NAMES[contender] + ", one mask per batch" * job.by_batch,
        fit,
        verify,
        len(Y) * job.epochs,
    )


@pytest.mark.parametrize("contender", ["ours", "jax_scan", "numpy_literal", "numpy_factored"])
@pytest.mark.parametrize("shape", data.SHAPES, ids=str)
def test_per_sample(timed, shape, contender):
    X, Y = data.make_dense_data(ROWS, shape[0], shape[2])
    job = Job(shape[1:2], epochs_for(shape, contender))
    time_contender(timed, "per_sample", "-".join(map(str, shape)), contender, X, Y, job)


@pytest.mark.parametrize("contender", ["ours", "jax_scan", "pytorch", "scikit_learn"])
@pytest.mark.parametrize("shape", data.SHAPES, ids=str)
@pytest.mark.parametrize("batch", [32, 128])
@pytest.mark.parametrize("loss", ["cross_entropy", "softmax"])
def test_adam(timed, loss, batch, shape, contender):
    X, Y = data.make_dense_data(ROWS, shape[0], shape[2], loss == "softmax")
    job = Job(shape[1:2], epochs_for(shape, contender), batch, loss)
    time_contender(timed, loss, f"{'-'.join(map(str, shape))}, batch {batch}", contender, X, Y, job)


def test_sgemm(timed):
    a, size = np.ones((2048, 2048), np.float32), 2048

    def verify(product):
        assert (product == size).all()

    timed("sgemm", "2048", "NumPy", lambda: a @ a, verify, 2 * size**3)


def sparse_case(name):
    if name == "bibtex":
        bibtex = fastmll.read_dataset(data.get_public_path("bibtex/bibtex-train.arff"))
        Y = to_dense(bibtex.Y)
        return bibtex.X.astype(np.float32), Y, Job((256,), 10, 128, "cross_entropy")
    features = int(name.split()[0].replace(",", ""))
    return *data.make_bag_of_words(40_000, features, 200), Job((128,), 3, 128, "cross_entropy")


@pytest.mark.parametrize("contender", [*SPARSE_CONTENDERS, "fast_text"])
@pytest.mark.parametrize("name", ["bibtex", "100,000 features"])
def test_sparse(timed, name, contender, tmp_path):
    X, Y, job = sparse_case(name)
    if contender == "fast_text":
        fast_text, path = import_peer(contender), tmp_path / "train.txt"
        fast_text.write(X, Y, path)
        fit = partial(fast_text.fit, path, Y.shape[1], job)

        def verify(scores):  # its model is another, far weaker one
            assert compute_errors(scores, X, Y)[0] < 0.65 * compute_baseline_errors(X, Y)[0]

        timed("sparse", name, "fastText", fit, verify, len(Y) * job.epochs)
        return
    if contender == "scikit_learn" and name != "bibtex":
        pytest.skip("every step updates every weight, which takes minutes")
    time_contender(timed, "sparse", name, contender, X, Y, job)
