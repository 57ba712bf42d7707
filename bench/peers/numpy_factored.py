"""Lean float32 NumPy with the O(Q) loss: the gain of the algebra without that of the kernels."""

import numpy as np

from ..data import initialize_layers


def fit(X, Y, job):
    random = np.random.default_rng(0)
    (v, v_bias), (w, w_bias) = initialize_layers(X, Y, job, random)
    true = Y.astype(np.float32)
    false, shrink = 1 - true, 1 - job.rate * job.decay
    signs, steps = false - true, job.rate / np.maximum(true.sum(1) * false.sum(1), 1)
    for _ in range(job.epochs):
        for i in random.permutation(len(X)):
            hidden = np.tanh(X[i] @ v + v_bias)
            out = np.tanh(hidden @ w + w_bias)
            terms = np.exp(signs[i] * out)
            pull = true[i] * (terms @ false[i]) - false[i] * (terms @ true[i])
            delta = steps[i] * pull * terms * (1 - out * out)
            error = (w @ delta) * (1 - hidden * hidden)
            moves = X[i, :, None] * error, error, hidden[:, None] * delta, delta
            for weights, move in zip((v, v_bias, w, w_bias), moves, strict=True):
                weights *= shrink
                weights += move
    return lambda rows: np.tanh(np.tanh(rows @ v + v_bias) @ w + w_bias)
