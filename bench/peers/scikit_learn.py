import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from ..data import compute_output_biases


class MLP(MLPClassifier):
    """As ours do, its outputs start at the labels' frequencies."""

    def _initialize(self, y, *arguments):
        super()._initialize(y, *arguments)
        self.intercepts_[-1][:] = compute_output_biases(y, self.out_activation_ == "softmax")


def fit_mlp(X, Y, job):
    model = MLP(
        job.hidden,
        batch_size=min(job.batch, X.shape[0]),
        learning_rate_init=job.rate,
        max_iter=job.epochs,
        n_iter_no_change=job.epochs,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, Y.argmax(axis=1) if job.loss == "softmax" else Y)


def fit(X, Y, job):
    model = fit_mlp(X, Y, job)

    def scores(rows):  # with a column for the classes that no row has, too
        result = np.zeros((rows.shape[0], Y.shape[1]))
        result[:, model.classes_] = model.predict_proba(rows)
        return result

    return scores if job.loss == "softmax" else model.predict_proba
