"""Logistic or softmax regression on a few features, with normal priors and lower bounds."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from fastmll_kernels.layout import Float32Array, Float64Array

from ..blas import limit_blas_threads
from ..losses import Link

MAX_NEWTON_STEPS = 20


class Term(NamedTuple):
    """A feature of the pairs, and the prior of its coefficient."""

    feature: Float32Array
    mean: float
    std: float
    minimum: float = -1e3


class NewtonFit(NamedTuple):
    coef: Float64Array
    logits: Float32Array
    summary: Float64Array  # [H | h]: all the data's loss is about θᵀHθ / 2 - hᵀθ + a constant


@limit_blas_threads()
def run_newton(
    link: Link,
    terms: list[Term],
    positive: Float32Array,
    weights: Float32Array,
    earlier: Float64Array | None = None,
) -> NewtonFit:
    """Find the MAP coefficients, from their priors and bounds and the summary of `earlier` data."""
    features, means, stds, minimums = map(np.array, zip(*terms, strict=True))
    flat = features.reshape(len(features), -1)
    summary = np.zeros((len(terms), len(terms) + 1)) if earlier is None else earlier
    precision = np.diag(stds**-2.0) + summary[:, :-1]
    if earlier is not None:
        means = np.linalg.solve(precision, means * stds**-2.0 + summary[:, -1])

    def compute_logits(theta: Float64Array) -> Float32Array:
        return (theta.astype(np.float32) @ flat).reshape(positive.shape)

    def evaluate_objective(theta: Float64Array) -> tuple[float, Float32Array, Float32Array]:
        loss, expected, curvature = link.compute_log_loss(compute_logits(theta), positive, weights)
        return loss + (theta - means) @ precision @ (theta - means) / 2, expected, curvature

    theta = np.maximum(means, minimums)
    value, expected, curvature = evaluate_objective(theta)
    for _ in range(MAX_NEWTON_STEPS):
        data_gradient = flat @ (expected - positive).ravel()
        gradient = data_gradient + precision @ (theta - means)
        centered = flat
        if link.exclusive:  # only differences within a row matter
            row_means = (features * expected).sum(axis=2) / np.maximum(expected.sum(axis=1), 1e-30)
            centered = (features - row_means[:, :, None]).reshape(flat.shape)
        damping = 1 + 1e-4 * np.eye(len(flat))
        data_hessian = (centered * curvature.ravel()) @ centered.T * damping
        data_summary = np.column_stack([data_hessian, data_hessian @ theta - data_gradient])
        hessian = data_hessian + precision
        root = np.linalg.cholesky(hessian).T
        unbounded = theta - np.linalg.solve(hessian, gradient)
        step = minimums + nnls(root, root @ (unbounded - minimums))[0] - theta
        decrease = -gradient @ step
        while decrease > 0.01 and not (trial := evaluate_objective(theta + step))[0] < value:
            step, decrease = step / 2, decrease / 2
        if not decrease > 0.01:
            break
        theta = theta + step
        value, expected, curvature = trial
    return NewtonFit(theta, compute_logits(theta), summary + data_summary)


def summarize_estimate(coef: Any, precision: float) -> Float64Array:
    """Return a summary of data that gave these coefficients, each with that precision."""
    return precision * np.column_stack([np.eye(len(coef)), coef])
