"""The networks in ONNX, with their scaling or embedding, and any radial units."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.cython.columns import CURVE_TAIL, KNOT_COUNT
from fastmll_kernels.layout import CHANNELS, Int64Array

from ...io.onnx import FeatureTensor, Tensor
from .binner import Binner
from .network import Network
from .radial import MIN_EXPONENT, RadialBasis
from .scaler import ASINH_SCALE, IMPUTED_VALUE, Scaler
from .scorer import NetworkScorer

OPERATORS = {"identity": "Identity", "tanh": "Tanh", "relu": "Relu", "logistic": "Sigmoid"}


def build_scores(scorer: NetworkScorer, X: FeatureTensor) -> tuple[Tensor, Tensor | None]:
    transform = scorer.transform
    if isinstance(transform, Binner):
        build_channels = _build_embedding(
            _build_positions(transform, X.collapsed), transform.n_outputs
        )
        passes = [
            build_forward_pass(n.drop_embedding(), build_channels(n)) for n in scorer.networks
        ]
    else:
        columns = X if scorer.columns is None else X.take(scorer.columns)
        inputs = _build_scaling(transform.scaler, columns)
        inputs = _build_radial_units(transform.basis, inputs) if transform.basis else inputs
        passes = [build_forward_pass(network, inputs) for network in scorer.networks]
    scores = reduce(add, (units[-1] for units in passes)) / len(passes)
    return scores, passes[0][-2] if scorer.n_hidden_units else None


def build_forward_pass(network: Network, inputs: Tensor) -> list[Tensor]:
    """Return the inputs, followed by each layer's units."""
    units = [inputs]
    for layer, activation in zip(network.layers, network.shape.activations, strict=True):
        units.append(units[-1].apply("Gemm", layer[:-1], layer[-1]).apply(OPERATORS[activation]))
    return units


def _build_scaling(scaler: Scaler, X: Tensor) -> Tensor:
    """Shifts are subtracted in float64, in which a timestamp keeps its seconds."""
    X = X.astype(np.float64)
    X = X.replace_where(X.apply("IsNaN"), scaler.table[IMPUTED_VALUE])
    quantile = scaler.curves[:, 0].astype(np.int64)
    remaining = np.setdiff1d(np.arange(scaler.n_features), quantile)
    has_asinh = scaler.table[ASINH_SCALE, remaining] != 0
    linear, asinh = remaining[~has_asinh], remaining[has_asinh]
    groups: list[tuple[Any, Any, Any]] = [
        (linear, _scale_linearly, scaler.table[:, linear]),
        (asinh, _scale_by_asinh, scaler.table[:, asinh]),
        (quantile, _scale_by_quantiles, scaler.curves),
    ]
    first, *others = (
        scale(X if np.array_equal(columns, range(scaler.n_features)) else X.take(columns), table)
        for columns, scale, table in groups
        if len(columns)
    )
    order = np.argsort(np.r_[linear, asinh, quantile])
    joined = first.apply("Concat", *others, axis=1)
    return joined.take(order) if (np.diff(order) < 0).any() else joined


def _build_asinh(x: Tensor, maximum: float) -> Tensor:
    """Of non-negative float64. ONNX Runtime has Asinh only for float32."""
    x = x.minimum(maximum)
    return (x + (x * x + 1).apply("Sqrt").minimum(x + 1)).apply("Log")


def _saturate_excess(excess: Tensor, bound: Any) -> Tensor:
    z = _build_asinh(excess * (1 / bound), 1e150).astype(np.float32)
    return z * bound / (z * z + 1).apply("Sqrt")


def _apply_soft_limit(x: Tensor, limit: NDArray[Any]) -> Tensor:
    if np.isinf(limit).all():
        return x.astype(np.float32)
    clipped = x.minimum(limit).maximum(-limit)
    excess = x - clipped
    tail = _saturate_excess(excess.apply("Abs"), np.where(np.isinf(limit), 1, limit))
    return clipped.astype(np.float32) + tail * excess.astype(np.float32).apply("Sign")


def _scale_linearly(X: Tensor, table: NDArray[Any]) -> Tensor:
    shift, factor, _, _, limit = table
    return _apply_soft_limit((X - shift) * factor, limit)


def _scale_by_asinh(X: Tensor, table: NDArray[Any]) -> Tensor:
    _, factor, _, asinh_scale, limit = table
    magnitude = _build_asinh(X.apply("Abs") * asinh_scale, 1e300)
    return _apply_soft_limit(magnitude * X.apply("Sign") * factor, limit)


def _scale_by_quantiles(X: Tensor, curves: NDArray[Any]) -> Tensor:
    knots, values = np.hsplit(curves[:, 1:-2], 2)
    lower_slope, upper_slope = curves[:, -2:].T
    dx, dy = (np.diff(part, append=part[:, -1:]) for part in (knots, values))
    slopes = np.divide(dy, dx, out=np.zeros_like(dx), where=dx > 1e-300)
    clipped = X.minimum(knots[:, -1]).maximum(knots[:, 0])
    index = _search_knots(clipped, knots.ravel(), np.arange(len(curves) + 1) * KNOT_COUNT)
    increment = (clipped - index.look_up(knots.ravel())) * index.look_up(slopes.ravel())
    excess = X - clipped
    tail = _saturate_excess((excess * upper_slope).maximum(excess * -lower_slope), CURVE_TAIL)
    tail *= excess.apply("Sign").astype(np.float32)
    return index.look_up(values.ravel(), np.float32) + increment.astype(np.float32) + tail


def _search_knots(X: Tensor, knots: NDArray[Any], indptr: Int64Array) -> Tensor:
    """A binary search in each column's range of knots, for the last that is not above the value."""
    table, lengths = X.to_operand(knots), np.diff(indptr)
    index = X.broadcast_constant(indptr[:-1], np.int64)
    while (steps := lengths // 2).any():
        index += ((index + steps).look_up(table) <= X).astype(np.int64) * steps
        lengths = lengths - steps
    return index


def _build_positions(binner: Binner, collapsed: Tensor) -> Tensor:
    columns, indptr, knots, positions, missing_positions = binner.curves
    X = collapsed.take(columns).astype(np.float64)
    is_missing = X.apply("IsNaN")
    X = X.replace_where(is_missing, 0).minimum(knots[indptr[1:] - 1]).maximum(knots[indptr[:-1]])
    index = _search_knots(X, knots, indptr)
    dx, dy = np.diff(knots, append=0), np.diff(positions, append=np.float32(0))
    dx[indptr[1:] - 1] = 1  # at a last knot the fraction is 0
    fraction = ((X - index.look_up(knots)) / index.look_up(dx)).astype(np.float32)
    result = index.look_up(positions) + fraction * index.look_up(dy)
    return result.replace_where(is_missing, missing_positions)


def _build_embedding(positions: Tensor, n_inputs: int) -> Callable[[Network], Tensor]:
    """Return a function that builds a member's channels. All the members share the indices."""
    rows = positions.apply("Floor")
    fractions = (positions - rows).reshape(-1, n_inputs, 1)
    indices = rows.astype(np.int64) * n_inputs + np.arange(n_inputs)

    def build_channels(network: Network) -> Tensor:
        table = network.compute_embedding_table()
        values, slopes = (
            positions.to_operand(part.reshape(-1, CHANNELS)).take(indices, axis=0)
            for part in (table[:-1], np.diff(table, axis=0))
        )
        return (values + fractions * slopes).reshape(-1, CHANNELS * n_inputs)

    return build_channels


def _build_radial_units(basis: RadialBasis, inputs: Tensor) -> Tensor:
    (layer,), (shift, factor) = basis.layer.layers, basis.table
    exponents = inputs @ layer[:-1] + layer[-1] - (inputs * inputs).sum_rows() * 0.5
    return ((exponents / basis.sigma**2).clip(MIN_EXPONENT, 0).apply("Exp") - shift) * factor
