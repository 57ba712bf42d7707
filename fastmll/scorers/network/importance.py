"""The variance of the scores that is due to each feature, estimated without any training rows.

Features count as independent, and the first hidden layer's pre-activations as normal. A feature's
effect on those is multiplied by the secant slopes from their mean to random draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmll_kernels.layout import CHANNELS, TABLE_ROWS, Float64Array

from .attribution import ACTIVATIONS, backpropagate_slopes
from .binner import Binner
from .network import Network
from .scaler import FACTOR, IMPUTED_VALUE, LIMIT, SHIFT, Scaler
from .transform import Transform

DRAWS = 1024
RANGE_VARIANCE = 0.1  # typical of a column under scale="range"


class Moments(NamedTuple):
    """Of a plain network's inputs, in independent groups of equal size."""

    means: Float64Array
    factors: Float64Array  # F for each group, whose covariance is FᵀF


def estimate_feature_variances(
    transform: Transform | Binner, networks: Sequence[Network]
) -> Float64Array:
    if isinstance(transform, Transform):
        moments = _get_scaled_moments(transform.scaler)
        return np.mean([_estimate_variances(network, moments) for network in networks], axis=0)
    variances = [
        _estimate_variances(network.drop_embedding(), _get_embedded_moments(transform, network))
        for network in networks
    ]
    # The inputs of one categorical column vary together, so their standard deviations add.
    standard_deviations = np.sqrt(np.mean(variances, axis=0))
    return (
        np.bincount(transform.input_features, standard_deviations, transform.layout.n_features) ** 2
    )


def _get_scaled_moments(scaler: Scaler) -> Moments:
    """A column that keeps its zeros counts as binary."""
    table = scaler.table
    means = np.clip((table[IMPUTED_VALUE] - table[SHIFT]) * table[FACTOR], -1, 1)
    variances = np.select(
        [table[FACTOR] == 0, table[LIMIT] == 1, table[LIMIT] == 2],
        [0, np.abs(means) - means**2, RANGE_VARIANCE],
        default=1,
    )
    variances[scaler.curves[:, 0].astype(int)] = 1
    return Moments(means, np.sqrt(variances)[:, None, None])


def _get_embedded_moments(binner: Binner, network: Network) -> Moments:
    tables = network.compute_embedding_table().reshape(TABLE_ROWS, -1, CHANNELS).swapaxes(0, 1)
    frequencies = binner.frequencies.astype(np.float64)[:, :, None]
    means = (frequencies * tables).sum(axis=1, keepdims=True)
    return Moments(means.ravel(), np.linalg.qr(np.sqrt(frequencies) * (tables - means), "r"))


def _estimate_variances(network: Network, moments: Moments) -> Float64Array:
    """Return one for each group of inputs, averaged over the labels."""
    first, *upper = network.layers
    n_groups, group_size, _ = moments.factors.shape
    effects = moments.factors.astype(np.float32) @ first[:-1].reshape(n_groups, group_size, -1)
    effects = effects.reshape(len(first) - 1, -1)
    weighted = effects
    if upper:
        random = np.random.default_rng(0)
        mean = moments.means.astype(np.float32) @ first[:-1] + first[-1]
        factor = np.linalg.qr(effects, "r")
        draws = mean + random.standard_normal((DRAWS, len(factor))) @ factor
        activations = [ACTIVATIONS[name] for name in network.shape.activations]
        labels = random.permutation(max(DRAWS, network.shape.sizes[-1])) % network.shape.sizes[-1]
        path = np.array(np.broadcast_arrays(mean, draws))
        (slopes,), _ = backpropagate_slopes(path, upper, activations, labels[:DRAWS])
        weighted = effects @ (slopes.T @ slopes / DRAWS).astype(np.float32)
    variances = np.vecdot(weighted, effects).reshape(n_groups, -1).sum(axis=1, dtype=np.float64)
    return np.maximum(variances, 0)
