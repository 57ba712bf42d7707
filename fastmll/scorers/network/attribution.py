"""Integrated gradients (Sundararajan, Taly and Yan, 2017), from zero to a row's scaled features.

In each step of the path a unit has its secant slope, Δoutput / Δinput, instead of its gradient at
one point. The attributions then sum to the whole change at any number of steps, and for one
nonlinear layer a single step is exact.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fastmll_kernels.layout import CHANNELS, EMPTY_CSR, Float32Array, Inputs, Int64Array

from ...data.matrices import Matrix, get_entry_rows, make_slices, move_columns, to_csr
from ..base import Attribution
from .binner import Binner
from .network import Network, compute_outputs, pad_rows, to_matrix
from .radial import MIN_EXPONENT, RadialBasis, compute_squared_norms
from .scorer import NetworkScorer

type Array = NDArray[Any]

STEPS = 16
MIN_SECANT_LENGTH = 1e-4  # over a shorter step, rounding would dominate the slope
CACHED_ELEMENTS = 1 << 16


class Activation(NamedTuple):
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]  # from the function's value

    def evaluate_path(self, pre_activations: Array) -> tuple[Array, Array]:
        """Return the values at the points, and the secant slope from each point to the next."""
        units = self.function(pre_activations)
        lengths = pre_activations[1:] - pre_activations[:-1]
        slopes = units[1:] - units[:-1]
        short = np.flatnonzero((lengths < MIN_SECANT_LENGTH) & (lengths > -MIN_SECANT_LENGTH))
        lengths.flat[short] = 1
        slopes.flat[short] = self.derivative(units.flat[short])
        return units, np.divide(slopes, lengths, out=slopes)


ACTIVATIONS = {
    "identity": Activation(lambda z: z, np.ones_like),
    "tanh": Activation(np.tanh, lambda u: 1 - u * u),
    "relu": Activation(lambda z: np.maximum(z, 0), np.sign),
    "logistic": Activation(expit, lambda u: u * (1 - u)),
}
GAUSSIAN = Activation(lambda z: np.exp(np.maximum(z, MIN_EXPONENT)), lambda u: u)


class LayerStack(NamedTuple):
    """A network's layers, of which the first has been applied to the rows.

    At the fraction α of the path its pre-activations are bias + α sums - α² curvature ‖x‖² / 2.
    """

    first: Array
    sums: Array
    upper: list[Array]
    activations: list[Activation]
    labels: Int64Array  # each row's column of the last layer
    curvature: float = 0  # nonzero only for radial units


def attribute_ensemble(
    scorer: NetworkScorer, inputs: Inputs, labels: Int64Array, n_features: int
) -> Attribution:
    transform = scorer.transform
    members = (_attribute_network(n, transform.basis, inputs, labels) for n in scorer.networks)
    contributions, baseline, scores = (
        sum(terms[1:], terms[0]) / scorer.n_members for terms in zip(*members, strict=True)
    )
    features = scorer.columns
    if isinstance(transform, Binner):  # whose features come first
        features = np.repeat(transform.input_features, CHANNELS)
    if features is not None:
        contributions = move_columns(to_csr(contributions), features, n_features)
        contributions.sum_duplicates()
    return Attribution(contributions, baseline, scores)


def _attribute_network(
    network: Network, basis: RadialBasis | None, inputs: Inputs, labels: Int64Array
) -> Attribution:
    """Over an embedding layer, the path is in its channels, which are zero at the medians."""
    if network.shape.is_embedded:
        inputs = Inputs(pad_rows(network.compute_pre_activations(inputs, 0)), EMPTY_CSR)
        network = network.drop_embedding()
    return _integrate_gradients(network, basis, inputs, labels)


def _build_stack(network: Network, inputs: Inputs, labels: Int64Array) -> LayerStack:
    first, *upper = network.layers
    activations = network.shape.activations
    sums = network.compute_pre_activations(inputs, 0) - first[-1]
    if not upper:  # its outputs are the labels, so an identity layer selects each row's
        requested, labels = np.unique_inverse(labels)
        first, sums = first[:, requested], sums[:, requested]
        activations = [*activations, "identity"]
        upper = [np.eye(len(requested) + 1, len(requested), dtype=np.float32)]
    return LayerStack(first, sums, upper, [ACTIVATIONS[name] for name in activations], labels)


def _build_radial_stack(
    network: Network, basis: RadialBasis, inputs: Inputs, labels: Int64Array
) -> LayerStack:
    """In float64, with the units' standardization folded into the output layer."""
    (first,), (last,) = basis.layer.layers, network.layers
    shift, factor = basis.table.astype(float)
    last = np.vstack([factor[:, None] * last[:-1], last[-1] - (shift * factor) @ last[:-1]])
    sums = compute_outputs([basis.layer], inputs) - first[-1]
    scale = basis.sigma**-2
    activations = [GAUSSIAN, ACTIVATIONS[network.shape.output]]
    return LayerStack(first * scale, sums * scale, [last], activations, labels, scale)


def _integrate_gradients(
    network: Network, basis: RadialBasis | None, inputs: Inputs, labels: Int64Array
) -> Attribution:
    first, sums, upper, activations, labels, curvature = (
        _build_radial_stack(network, basis, inputs, labels)
        if basis
        else _build_stack(network, inputs, labels)
    )
    squares = curvature * compute_squared_norms(inputs)[:, None] if basis else None
    is_exact = not basis and sum(name != "identity" for name in network.shape.activations) < 2
    points = np.linspace(0, 1, 2 if is_exact else STEPS + 1, dtype=upper[0].dtype)

    def integrate_rows(rows: slice) -> tuple[Array, ...]:
        alpha = points[:, None, None]
        path = alpha * sums[rows]
        path += first[-1] if squares is None else first[-1] - alpha**2 / 2 * squares[rows]
        slopes, scores = backpropagate_slopes(path, upper, activations, labels[rows])
        square_slopes = np.diff(points**2) / -2 @ (slopes @ np.ones(slopes.shape[2], slopes.dtype))
        return slopes.mean(axis=0), square_slopes, scores[0], scores[-1]

    slices = make_slices(len(labels), len(points) * sums.shape[1], CACHED_ELEMENTS)
    sum_slopes, square_slopes, baseline, scores = (
        np.concatenate(parts, dtype=np.float32)
        for parts in zip(*map(integrate_rows, slices), strict=True)
    )
    X = to_matrix(inputs, len(first) - 1)[:, :-1]
    contributions = _multiply_by_slopes(X, first[:-1], sum_slopes, curvature * square_slopes)
    return Attribution(contributions, baseline, scores)


def backpropagate_slopes(
    path: Array, layers: Sequence[Array], activations: Sequence[Activation], labels: Int64Array
) -> tuple[Array, Array]:
    """Return the labels' slopes by the pre-activations (points × rows × units), and the scores."""
    units, slopes = activations[0].evaluate_path(path)
    layer, *upper = layers
    if upper:
        next_path = _multiply_points(units, layer[:-1])
        next_path += layer[-1]
        deltas, scores = backpropagate_slopes(next_path, upper, activations[1:], labels)
        slopes *= _multiply_points(deltas, layer[:-1].T)
    else:
        weights = layer[:-1].T[labels]
        scores, deltas = activations[1].evaluate_path(np.vecdot(units, weights) + layer[-1, labels])
        slopes *= weights
        slopes *= deltas[:, :, None]
    return slopes, scores


def _multiply_points(units: Array, weights: Array) -> Array:
    """One matrix product for all the points."""
    return (units.reshape(-1, len(weights)) @ weights).reshape(*units.shape[:2], weights.shape[1])


def _multiply_by_slopes(
    X: Matrix, weights: Float32Array, sum_slopes: Float32Array, square_slopes: Float32Array
) -> Matrix:
    """Return x × (weights · sum_slopes + x × square_slope) for each element x. Overwrites CSR."""
    if isinstance(X, np.ndarray):
        return X * (sum_slopes @ weights.T + X * square_slopes[:, None])
    rows = get_entry_rows(X)
    for entries in make_slices(X.nnz, weights.shape[1], CACHED_ELEMENTS):
        linear = np.vecdot(weights[X.indices[entries]], sum_slopes[rows[entries]])
        X.data[entries] *= linear + X.data[entries] * square_slopes[rows[entries]]
    return X
