"""Each decision rule with scikit-learn: from labels and scores to a function that chooses."""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import precision_recall_curve
from sklearn.neural_network import MLPClassifier


def find_best_threshold(truth, scores):
    precision, recall, thresholds = precision_recall_curve(truth, scores)
    return thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]


def global_rule(Y, scores):
    threshold = find_best_threshold(Y.ravel(), scores.ravel())
    return lambda scores: scores >= threshold


def per_label_rule(Y, scores):
    thresholds = [find_best_threshold(*pair) for pair in zip(Y.T, scores.T, strict=True)]
    return lambda scores: scores >= thresholds


def linear_rule(Y, scores):
    order = np.argsort(-scores)
    last_rank = np.cumsum(2 * np.take_along_axis(Y, order, axis=1) - 1, axis=1).argmax(axis=1)
    around = np.minimum(last_rank[:, None] + [0, 1], Y.shape[1] - 1)
    thresholds = np.take_along_axis(scores, np.take_along_axis(order, around, axis=1), axis=1)
    line = LinearRegression().fit(scores, thresholds.mean(axis=1))
    return lambda scores: scores > line.predict(scores)[:, None]


def adaptive_rule(Y, scores):
    """Our own epochs and batches, but without the hidden units among the inputs."""
    epochs = int(np.clip(100_000 // len(Y), 5, 200))
    layer = MLPClassifier(
        (), batch_size=32, learning_rate_init=0.005, max_iter=epochs, n_iter_no_change=epochs
    )
    return layer.fit(scores, Y).predict
