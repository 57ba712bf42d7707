"""fastText's one-against-all loss. It reads a text file, whose writing is not timed."""

import ctypes
from contextlib import contextmanager

import fasttext
import numpy as np

from fastmll.parallel import count_usable_cores


def _sentences(X):
    return [" ".join(map(str, row)) for row in np.split(X.indices, X.indptr[1:-1])]


def write(X, Y, path):
    tags = (" ".join(f"__label__{j}" for j in np.flatnonzero(row)) for row in Y)
    path.write_text("".join(f"{t} {s}\n" for t, s in zip(tags, _sentences(X), strict=True)))


@contextmanager
def _zeroed_allocations():
    """With under ten threads fastText leaves part of its matrix unset, and may find NaN there."""
    libc, perturb = ctypes.CDLL(None), -6  # glibc fills new memory with the complement of this byte
    libc.mallopt(perturb, 0xFF)
    try:
        yield
    finally:
        libc.mallopt(perturb, 0)


def train(path, **options):
    with _zeroed_allocations():
        return fasttext.train_supervised(
            str(path), thread=count_usable_cores(), verbose=0, **options
        )


def fit(path, n_labels, job):
    model = train(path, loss="ova", lr=0.2, dim=job.hidden[0], epoch=job.epochs)

    def scores(rows):
        result = np.zeros((rows.shape[0], n_labels))
        for i, (tags, values) in enumerate(
            zip(*model.predict(_sentences(rows), k=-1), strict=True)
        ):
            result[i, [int(tag.removeprefix("__label__")) for tag in tags]] = values
        return result

    return scores
