"""Reference implementations as literal float64 NumPy formulas: slow, and used as test oracles.

A loss takes one row's outputs, targets (NaN if unknown) and positive-class weights. It returns its
value and its gradient with respect to the outputs.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import (
    CHANNELS,
    FIRST_LEVEL,
    INCREMENT_SCALE,
    LEVEL_SCALE,
    LEVELS,
    MEDIAN,
)

Array = NDArray[np.float64]
Formula = Callable[..., tuple[float, Array]]

LOSSES: dict[str, tuple[Formula, str]] = {}
PAIRWISE: set[Formula] = set()


def loss(output_activation: str, pairwise: bool = False) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        LOSSES[formula.__name__] = formula, output_activation
        PAIRWISE.update([formula] * pairwise)
        return formula

    return register


def _compute_pairwise_loss(
    c: Array, positive: NDArray[Any], negative: NDArray[Any], w: Array
) -> tuple[float, Array]:
    gradient = np.zeros_like(c)
    terms = w[positive, None] * np.exp(-(c[positive, None] - c[negative]))
    if not terms.size:
        return 0.0, gradient
    gradient[positive], gradient[negative] = -terms.sum(axis=1), terms.sum(axis=0)
    return terms.sum() / terms.size, gradient / terms.size


@loss("tanh", pairwise=True)
def bpmll(c: Array, t: Array, w: Array) -> tuple[float, Array]:
    return _compute_pairwise_loss(c, t == 1, t == 0, w)


@loss("tanh", pairwise=True)
def bpmll_top_k(c: Array, t: Array, w: Array, k: int) -> tuple[float, Array]:
    positive, negative = np.flatnonzero(t == 1), np.flatnonzero(t == 0)
    lowest = np.argsort(c[positive], stable=True)
    highest = np.argsort(-c[negative], stable=True)
    return _compute_pairwise_loss(c, positive[lowest[:k]], negative[highest[:k]], w)


@loss("tanh", pairwise=True)
def bpmll_max(c: Array, t: Array, w: Array) -> tuple[float, Array]:
    return bpmll_top_k(c, t, w, 1)


@loss("tanh")
def squared(c: Array, t: Array, w: Array) -> tuple[float, Array]:
    error = np.nan_to_num(c - (2 * t - 1))
    weights = np.where(t == 1, w, 1) / max(1, np.count_nonzero(t >= 0))
    return (weights * error**2).sum(), 2 * weights * error


@loss("identity")
def cross_entropy(s: Array, t: Array, w: Array) -> tuple[float, Array]:
    positive, negative = np.nan_to_num(w * t), np.nan_to_num(1 - t)
    p = logistic(s)
    value = (positive * np.logaddexp(0, -s) + negative * np.logaddexp(0, s)).sum()
    return value, negative * p - positive * (1 - p)


@loss("identity")
def zlpr(s: Array, t: Array, w: Array) -> tuple[float, Array]:
    a = np.where(t == 1, w * np.exp(-s), 0)
    b = np.where(t == 0, np.exp(s), 0)
    return np.log1p(a.sum()) + np.log1p(b.sum()), b / (1 + b.sum()) - a / (1 + a.sum())


@loss("identity")
def softmax(y: Array, t: Array, w: Array) -> tuple[float, Array]:
    known = t >= 0
    gradient = np.zeros_like(y)
    if not known.any():
        return 0.0, gradient
    weighted_targets = (w * t)[known]
    shifted = y[known] - y[known].max()
    log_p = shifted - np.log(np.exp(shifted).sum())
    gradient[known] = weighted_targets.sum() * np.exp(log_p) - weighted_targets
    return -(weighted_targets * log_p).sum(), gradient


def logistic(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


# Each activation, and its derivative as a function of its output.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Any]]] = {
    "identity": (lambda x: x, lambda b: 1),
    "tanh": (np.tanh, lambda b: (1 + b) * (1 - b)),
    "relu": (lambda x: np.maximum(x, 0), lambda b: b > 0),
    "logistic": (logistic, lambda b: b * (1 - b)),
}


def _as_matrices(*tables: Any) -> list[Array]:
    arrays = [np.asarray(table, np.float64) for table in tables]
    if any(array.ndim != 2 for array in arrays):
        raise ValueError(f"The arguments must be 2-D, got shapes {[a.shape for a in arrays]}.")
    return arrays


def _check_outputs_and_targets(outputs: Any, Y: Any) -> tuple[Array, Array]:
    outputs, Y = _as_matrices(outputs, Y)
    if outputs.shape != Y.shape:
        raise ValueError(f"outputs has shape {outputs.shape}, but the targets have {Y.shape}.")
    return outputs, np.maximum(Y, 0)  # maps ±1 to 0/1


def _compute_row_gradients(formula: Formula, outputs: Array, Y: Array) -> Array:
    ones = np.ones(Y.shape[1])
    return np.reshape([formula(c, t, ones)[1] for c, t in zip(outputs, Y, strict=True)], Y.shape)


def bpmll_delta(outputs: Any, Y: Any) -> Array:
    c, Y = _check_outputs_and_targets(outputs, Y)
    return -_compute_row_gradients(bpmll, c, Y) * (1 + c) * (1 - c)


def softmax_delta(potentials: Any, targets: Any) -> Array:
    return _compute_row_gradients(softmax, *_check_outputs_and_targets(potentials, targets))


def hidden_delta(deltas: Any, weights: Any, hidden: Any) -> Array:
    d, w, b = _as_matrices(deltas, weights, hidden)
    return (d @ w.T) * (1 + b) * (1 - b)


def best_thresholds(outputs: Any, Y: Any) -> Array:
    def find_threshold(c: Array, t: Array) -> float:
        levels = np.unique(c[t >= 0])
        if not len(levels):
            return np.nan
        midpoints = [(a + b) / 2 for a, b in pairwise(levels)]
        candidates = [levels[0] - 0.1, *midpoints, levels[-1] + 0.1]
        return min(candidates, key=lambda x: (c[t == 1] <= x).sum() + (c[t == 0] >= x).sum())

    return np.array(
        [find_threshold(c, t) for c, t in zip(*_check_outputs_and_targets(outputs, Y), strict=True)]
    )


def sparsify_deltas(deltas: Any, threshold: float, uniforms: Any) -> Array:
    """Round each delta below the threshold to ±threshold or to 0, so that its mean is unchanged."""
    rounded = np.sign(deltas) * threshold * (uniforms < np.abs(deltas) / threshold)
    return np.where(np.abs(deltas) < threshold, rounded, deltas)


class Trainer:
    """Back-propagation from initial weights. `options` are passed to the loss, such as k.

    `masks` holds one dropout mask per hidden layer, true for the retained units. `uniforms` holds
    a random number for each output of a batch, for rounding its delta to `delta_threshold`.
    """

    def __init__(
        self,
        coefs: Sequence[Any],
        intercepts: Sequence[Any],
        *,
        loss: str = "bpmll",
        activation: str = "tanh",
        solver: str = "sgd",
        learning_rate: float = 0.05,
        momentum: float = 0.0,
        weight_decay: float = 0.002,
        class_weight: Any = 1.0,
        dropout: float = 0.0,
        delta_threshold: float = 0.0,
        **options: Any,
    ) -> None:
        self.coefs = [np.array(w, np.float64) for w in coefs]
        self.intercepts = [np.array(b, np.float64) for b in intercepts]
        self.loss, output = LOSSES[loss]
        self.activations = [ACTIVATIONS[activation]] * (len(coefs) - 1) + [ACTIVATIONS[output]]
        self.solver = solver
        self.rate = learning_rate
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.options = options
        self.steps = 0
        self.dropout = dropout
        self.delta_threshold = delta_threshold
        self.class_weight = class_weight * np.ones_like(self.intercepts[-1])
        self.parameters = [*self.coefs, *self.intercepts]
        self.first = [np.zeros_like(p) for p in self.parameters]
        self.second = [np.zeros_like(p) for p in self.parameters]

    def _get_dropout_scales(self, masks: Sequence[Any]) -> list[Any]:
        """Return the inverted-dropout multipliers of each layer's inputs."""
        return [1, *([mask / (1 - self.dropout) for mask in masks] or [1] * len(self.coefs[1:]))]

    def _apply_layer(self, layer: int, inputs: Array) -> Array:
        return inputs @ self.coefs[layer] + self.intercepts[layer]

    def _differentiate_layer(self, layer: int, inputs: Array, deltas: Array) -> tuple[Array, Array]:
        """Return the gradients with respect to a layer's coefficients and intercepts."""
        return np.dot(inputs.T, deltas), deltas.sum(axis=0)

    def forward(self, X: Array, masks: Sequence[Any] = ()) -> list[Array]:
        """Return the inputs, each hidden layer's activations, and the outputs."""
        units = [X]
        scales = self._get_dropout_scales(masks)
        for layer, (activate, _) in enumerate(self.activations):
            units.append(activate(self._apply_layer(layer, units[-1] * scales[layer])))
        return units

    def gradients(
        self, X: Array, Y: Array, weights: Array, masks: Sequence[Any] = (), uniforms: Any = None
    ) -> tuple[float, list[Array]]:
        """Return a batch's mean loss and its gradient with respect to each of `parameters`."""
        units = self.forward(X, masks)
        scales = self._get_dropout_scales(masks)
        value = 0.0
        errors = np.empty(Y.shape)
        for i, weight in enumerate(weights / len(X)):
            loss, gradient = self.loss(units[-1][i], Y[i], self.class_weight, **self.options)
            value += weight * loss
            errors[i] = weight * gradient
        coef_gradients: list[Array] = []
        intercept_gradients: list[Array] = []
        for layer in reversed(range(len(self.coefs))):
            deltas = errors * self.activations[layer][1](units[layer + 1])
            if uniforms is not None and layer == len(self.coefs) - 1:
                deltas = sparsify_deltas(deltas, self.delta_threshold / len(X), uniforms)
            by_coef, by_intercept = self._differentiate_layer(
                layer, units[layer] * scales[layer], deltas
            )
            coef_gradients.insert(0, by_coef)
            intercept_gradients.insert(0, by_intercept)
            if layer:
                errors = deltas @ self.coefs[layer].T * scales[layer]
        return value, coef_gradients + intercept_gradients

    def _get_update_masks(self, masks: Sequence[Any]) -> list[Any]:
        """Return a mask per parameter. A unit dropped for the whole batch gets only decay."""
        units = [True, *(mask if np.ndim(mask) == 1 else True for mask in masks), True]
        return [*(np.outer(*pair) for pair in pairwise(units)), *units[1:]]

    def step(
        self, X: Array, Y: Array, weights: Array, masks: Sequence[Any] = (), uniforms: Any = None
    ) -> float:
        """Take one step. Each of `masks` has one row per sample, or is one vector per batch."""
        value, gradients = self.gradients(X, Y, weights, masks, uniforms)
        self.steps += 1
        update_masks = self._get_update_masks(masks) if masks else [True] * len(gradients)
        for p, g, m, v, is_updated in zip(
            self.parameters, gradients, self.first, self.second, update_masks, strict=True
        ):
            if self.solver == "adam":
                np.copyto(m, 0.9 * m + 0.1 * g, where=is_updated)
                np.copyto(v, 0.999 * v + 0.001 * g**2, where=is_updated)
                g = m / (1 - 0.9**self.steps) / (np.sqrt(v / (1 - 0.999**self.steps)) + 1e-8)
            elif self.momentum:
                np.copyto(m, g := self.momentum * m + g, where=is_updated)
            p *= 1 - self.rate * self.weight_decay
            np.subtract(p, self.rate * g, out=p, where=is_updated)
        return value

    def epoch(
        self,
        X: Any,
        Y: Any,
        order: Iterable[int] | None = None,
        batch_size: int = 1,
        sample_weight: Any = 1.0,
    ) -> float:
        """Train on the rows in `order`, skipping those with no gradient. Return the mean loss."""
        X, Y = _as_matrices(X, Y)
        weights = sample_weight * np.ones(len(X))
        has_positive, has_negative = (Y > 0).any(1), (Y == 0).any(1)
        is_pairwise = self.loss in PAIRWISE
        has_gradient = has_positive & has_negative if is_pairwise else has_positive | has_negative
        order = range(len(X)) if order is None else order
        rows = [i for i in order if has_gradient[i] and weights[i]]
        batches = [rows[i : i + batch_size] for i in range(0, len(rows), batch_size)]
        return sum(self.step(X[b], Y[b], weights[b]) * len(b) for b in batches) / len(rows)


class EmbeddedTrainer(Trainer):
    """The first layer embeds positions, and its intercepts are gates with L1 `penalties`."""

    def __init__(self, *layers: Sequence[Any], penalties: Any = 0.0, **settings: Any) -> None:
        super().__init__(*layers, **settings)
        self.activations[0] = ACTIVATIONS["identity"]
        self.penalties = penalties

    @staticmethod
    def expand_positions(positions: Array) -> Array:
        """Return (row, channel, weight) basis functions: ramps from the median, then indicators."""
        p = np.repeat(positions, CHANNELS, axis=1)[:, :, None]
        ramps = np.clip(p - np.arange(2 * MEDIAN), 0, 1) - (np.arange(2 * MEDIAN) < MEDIAN)
        indicators = p == FIRST_LEVEL + np.arange(LEVELS)
        return np.dstack([INCREMENT_SCALE * ramps * (p < FIRST_LEVEL), LEVEL_SCALE * indicators])

    def _apply_layer(self, layer: int, inputs: Array) -> Array:
        if layer:
            return super()._apply_layer(layer, inputs)
        basis = self.expand_positions(inputs)
        return np.einsum("ick,kc->ic", basis, self.coefs[0]) * self.intercepts[0]

    def _differentiate_layer(self, layer: int, inputs: Array, deltas: Array) -> tuple[Array, Array]:
        if layer:
            return super()._differentiate_layer(layer, inputs, deltas)
        sums = np.einsum("ick,ic->kc", self.expand_positions(inputs), deltas)
        gates = self.intercepts[0]
        return sums * gates, (sums * self.coefs[0]).sum(axis=0) + self.penalties * np.sign(gates)
