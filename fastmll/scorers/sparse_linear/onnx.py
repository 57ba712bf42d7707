"""The sparse linear model in ONNX."""

import numpy as np

from ...io.onnx import Tensor
from .scorer import INTERCEPT_INPUT, SparseLinearModel


def build_scores(model: SparseLinearModel, X: Tensor) -> Tensor:
    """The coefficients stay sparse: each nonzero of X scatters its own into the sums."""
    indptr, labels, coef = model.coef
    n_features, n_labels = len(model.feature_weights), len(model.bias)
    nonzeros = X.graph.add_node("NonZero", [X.astype(bool)], np.int64)
    rows, columns = nonzeros.take(0, axis=0), nonzeros.take(1, axis=0)
    values = X.reshape(-1).take(rows * n_features + columns, axis=0).astype(np.float64)
    values = (values * columns.look_up(model.feature_weights, np.float64)).clip(-1e18, 1e18)
    values = values.replace_where((values.apply("Abs") > 1e-18).apply("Not"), 0)  # and NaN
    squared_gradients = X.take([0]).reshape(-1).broadcast_constant(0, np.float64)
    squared_gradients = squared_gradients.apply(
        "ScatterElements", rows, values * values, reduction="add"
    )
    values = (values / squared_gradients.take(rows, axis=0).apply("Sqrt").maximum(1e-30)).astype(
        np.float32
    )

    # Each feature's coefficients are padded with zeros to the largest count.
    entries = columns.look_up(indptr).reshape(-1, 1) + np.arange(max(1, np.diff(indptr).max()))
    is_padding = entries >= (columns + 1).look_up(indptr).reshape(-1, 1)
    entries = entries.replace_where(is_padding, len(labels))
    targets = entries.look_up(np.append(labels, 0), np.int32).astype(np.int64)
    targets += (rows * n_labels).reshape(-1, 1)
    terms = entries.look_up(np.append(coef, 0), np.float32) * values.reshape(-1, 1)

    intercepts = np.bincount(labels[indptr[-2] :], INTERCEPT_INPUT * coef[indptr[-2] :], n_labels)
    sums = (
        (squared_gradients * 0).astype(np.float32).reshape(-1, 1) + (intercepts + model.bias)
    ).reshape(-1)
    sums = sums.apply("ScatterElements", targets.reshape(-1), terms.reshape(-1), reduction="add")
    return sums.reshape(-1, n_labels)
