"""Checks of a trained model, which come before its time counts."""

import numpy as np

from fastmll import metrics
from fastmll.data.matrices import subsample_rows

ROWS = 1000
TOLERANCE, PEER_TOLERANCE = 0.3, 1  # ours may start its hidden biases better, under dropout


def compute_errors(scores, X, Y):
    """The ranking loss and 1 - average precision, on some of the rows."""
    rows = subsample_rows(np.arange(len(Y)), ROWS)
    values = metrics.evaluate(Y[rows], np.asarray(scores(getattr(X, "iloc", X)[rows])))
    return np.array([values["ranking_loss"], 1 - values["average_precision"]])


def compute_baseline_errors(X, Y):
    """The errors of ranking the labels by their frequency."""
    return compute_errors(lambda rows: np.tile(Y.mean(axis=0), (rows.shape[0], 1)), X, Y)


def make_accuracy_check(reference, X, Y, tolerance=TOLERANCE):
    """A model must rank its training rows as another implementation's model of the same job does.

    Both are functions from rows to scores. Seeds differ, so its errors may be higher by the
    fraction `tolerance`, and by a small fraction of the baseline's: more on very few rows.
    """

    def verify(scores):
        noise = (tolerance / 150 + (25 / len(Y)) ** 2) * compute_baseline_errors(X, Y)
        assert (
            compute_errors(scores, X, Y)
            <= (1 + tolerance) * compute_errors(reference, X, Y) + noise
        ).all()

    return verify
