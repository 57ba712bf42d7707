"""The networks' initial weights."""

from collections.abc import Sequence

import numpy as np

from fastmll_kernels.layout import CHANNELS, GATE_ROW, Int64Array

from ....blas import limit_blas_threads
from ....data.matrices import make_slices, subsample_rows
from ....data.targets import drop_unknown_labels
from ....losses.links import LOGISTIC
from ....seeds import draw_seeds
from ....training.config import FitConfig
from ..binner import Binner
from ..network import Network, Shape
from ..state import OptimizerState
from ..transform import Transform
from .gates import initialize_embeddings
from .loader import Loader

BIAS_SAMPLE_ROWS = 64
MAX_CENTROID_ROWS = 200_000
CENTROID_LOGIT = 24.0  # the initial logit of a row at its label's centroid


def initialize_states(
    loader: Loader, config: FitConfig, member_rows: Sequence[Int64Array]
) -> list[OptimizerState]:
    """Return a state for each member, from the indices of its training rows."""
    recipe, counts = config.recipe, loader.data.counts
    link = recipe.loss.link
    inputs = [GATE_ROW, CHANNELS * loader.n_inputs] if recipe.embeds_columns else [loader.n_inputs]
    sizes = *inputs, *recipe.hidden_layer_sizes, len(counts.positive)
    shape = Shape(sizes, recipe.activation, link.activation, recipe.embeds_columns)
    bias = link.compute_initial_bias(counts, config.class_weight, recipe.target_floor)
    states = [
        OptimizerState.from_seed(shape, s, bias) for s in draw_seeds(config.seed, len(member_rows))
    ]
    if isinstance(loader.transform, Binner):
        initialize_embeddings(states, loader, member_rows)
    elif isinstance(loader.transform, Transform):
        for state in states:  # weights that never train must not act on new rows
            state.get_network().layers[0][loader.transform.unused_inputs] = 0
    sample = (
        loader.get_inputs(subsample_rows(loader.data.rows, BIAS_SAMPLE_ROWS))
        if recipe.hidden_bias
        else None
    )
    for state, rows in zip(states, member_rows, strict=True):
        network = state.get_network()
        if sample:
            for depth, layer in list(enumerate(network.layers))[shape.is_embedded : -1]:
                std = network.compute_pre_activations(sample, depth).std(dtype=float)
                layer[-1] = recipe.hidden_bias * std
        if recipe.n_sampled_labels and (recipe.hidden_layer_sizes or not loader.is_sparse):
            _initialize_at_centroids(network, loader, rows)
    return states


def _initialize_at_centroids(network: Network, loader: Loader, rows: Int64Array) -> None:
    """A rare label is sampled too seldom to learn its direction, so it starts at its centroid."""
    labels, counts = loader.data.labels, loader.data.counts
    layer = network.layers[-1]
    rows = subsample_rows(rows, MAX_CENTROID_ROWS)
    sample = network.compute_last_inputs(loader.get_inputs(subsample_rows(rows, 2000)))
    center = sample.mean(axis=0)
    sums = np.zeros((labels.shape[1], len(center)), np.float32)
    for block in make_slices(len(rows), len(center), 1 << 24):
        targets = labels[rows[block]]
        targets = drop_unknown_labels(targets).T.tocsr()
        present = np.flatnonzero(np.diff(targets.indptr))
        units = network.compute_last_inputs(loader.get_inputs(rows[block]))
        sums[present] += targets[present] @ (units - center)
    mean_norm = np.linalg.norm(sample - center, axis=1).mean()
    sums *= CENTROID_LOGIT / np.maximum(
        np.linalg.norm(sums, axis=1, keepdims=True) * mean_norm, 1e-20
    )
    layer[:-1] = sums.T
    layer[-1] -= np.einsum("ij,j->i", sums, center)

    # One shift then makes the expected labels per row equal the observed.
    sample = sample[: max(8, (1 << 21) // len(sums))]
    labels_per_row = counts.positive.sum() / counts.n_rows
    with limit_blas_threads():
        logits = sample @ layer[:-1] + layer[-1]
    for _ in range(6):
        shift = np.log(
            (labels_per_row + 1e-9) * len(sample) / (LOGISTIC.inverse(logits).sum() + 1e-9)
        )
        logits += np.float32(shift)
        layer[-1] = layer[-1] + shift
