"""Training the output weights of added labels, before they join the ordinary epochs."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastmll_kernels.layout import AVERAGE, CHANNELS, GATE_ROW, WEIGHTS, Float32Array, Int64Array

from ....data.matrices import subsample_rows
from ....losses import LOSSES
from ....parallel import parallel_map
from ....training.context import FitContext
from ..binner import Binner
from ..network import Network
from ..state import OptimizerState
from ..transform import Transform
from .background import append_background
from .gates import initialize_layer
from .loader import Loader
from .members import Job, train_networks
from .scaling import fit_scaler

WARM_START_EPOCHS = 10
DEDICATED_EPOCHS = 25
MAX_WARM_START_ROWS = 50_000
UNITS_PER_DEDICATED_UNIT, MAX_DEDICATED_UNITS = 12, 16
DEDICATED_WEIGHT = 1.5
CLOSED_GATE_FRACTION = 0.1  # of the largest gate


def prepare_new_labels(
    states: list[OptimizerState], loader: Loader, previous: Transform | Binner, context: FitContext
) -> Loader:
    """Train the new and the oversampled labels in place. Return the rows for the regular epochs."""
    if len(oversampled := context.oversampled_labels):
        extended = append_background(loader, previous, context)
        for train_labels in _train_output_weights, _train_dedicated_units:
            parallel_map(partial(train_labels, loader=extended, context=context), states)
        return Loader(loader.data.mask_labels(oversampled), loader.transform)
    if len(context.new_labels):
        parallel_map(partial(_train_output_weights, loader=loader, context=context), states)
    return loader


def _train_output_weights(state: OptimizerState, loader: Loader, context: FitContext) -> None:
    """Train the new labels' output weights in place, with the hidden layers frozen."""
    config, new_labels = context.config, np.union1d(context.new_labels, context.oversampled_labels)
    layers = [state.shape.unpack_layers(row)[-1] for row in state.arrays]
    for layer in layers:  # the mean of the trained labels predicts mostly false
        trained = np.delete(layer, context.previous_checkpoint.untrained_labels, axis=1)
        layer[:, context.new_labels] = trained.mean(axis=1, keepdims=True)
    network, recipe = state.get_network(), config.recipe
    is_separable = recipe.loss == LOSSES["cross_entropy"]  # the other losses compare labels
    labels = new_labels if is_separable else np.arange(state.shape.sizes[-1])
    input_dropout, hidden_dropout = recipe.dropout
    output_context = FitContext(
        replace(config, class_weight=config.class_weight[labels])
    ).with_recipe(
        hidden_layer_sizes=(),
        dropout=(hidden_dropout if recipe.hidden_layer_sizes else input_dropout, 0),
        max_iter=WARM_START_EPOCHS,
        n_sampled_labels=0 if is_separable else recipe.n_sampled_labels,
    )
    loader = _load_last_inputs(network, loader, labels)
    initial = Network.from_layers(
        [network.layers[-1][:, labels]], state.shape.hidden, state.shape.output
    )
    job = Job(OptimizerState.from_network(initial, state.seed), loader.data.rows)
    (member,) = train_networks([job], loader, output_context)
    weights = member.network.layers[0][:, np.isin(labels, new_labels)]
    layers[WEIGHTS][:, new_labels] = weights
    layers[AVERAGE][:, new_labels] = state.average_mass * weights


def _train_dedicated_units(state: OptimizerState, loader: Loader, context: FitContext) -> None:
    """Give the oversampled labels each hidden layer's least used units, and train only those.

    The other units may not respond to the features that predict these labels, and must not learn
    from synthetic rows.
    """
    if not context.config.recipe.loss.link.has_probabilities:
        return  # the thresholds depend on the exact scores of all the labels
    network, random = state.get_network(snapshot=True), np.random.default_rng(state.seed)
    previous_weights, is_trainable = network.weights.copy(), np.zeros_like(network.weights)
    trainable_layers, targets = state.shape.unpack_layers(is_trainable), context.oversampled_labels
    trainable_layers[-1][:, targets] = 1
    for index in reversed(range(len(trainable_layers) - 1)):
        incoming, outgoing = network.layers[index : index + 2]
        is_embedding = state.shape.is_embedded and not index
        units = _reset_closed_gates(incoming) if is_embedding else _reset_units(incoming, outgoing)
        outgoing[units] = 0
        signs = random.choice([-1, 1], (len(units), len(targets)))
        outgoing[np.ix_(units, targets)] = DEDICATED_WEIGHT * signs * (not is_embedding)
        trainable_layers[index][:, targets := units] = 1

    job = Job(OptimizerState.from_network(network, state.seed), loader.data.rows)
    weights = job.state.get_network().weights
    context = FitContext(context.config).with_recipe(max_iter=1, averaging=0, gate_penalty=0)
    if context.config.recipe.loss.link.exclusive:  # so that a few units outscore a confident class
        context = context.with_recipe(dropout=(0, 0))
    for _ in range(DEDICATED_EPOCHS):
        train_networks([job], loader, context)
        np.copyto(weights, network.weights, where=is_trainable == 0)
    changed = np.flatnonzero(weights != previous_weights)
    state.arrays[WEIGHTS, changed] = weights[changed]
    state.arrays[AVERAGE, changed] = state.average_mass * weights[changed]


def _reset_units(incoming: Float32Array, outgoing: Float32Array) -> Int64Array:
    usage = np.linalg.norm(incoming[:-1], axis=0) * np.linalg.norm(outgoing[:-1], axis=1)
    n_units = min(len(usage) // UNITS_PER_DEDICATED_UNIT, MAX_DEDICATED_UNITS)
    units = np.argsort(usage, stable=True)[:n_units]
    incoming[:, units] = 0
    incoming[-1, units] = 0.1  # so that a ReLU has a gradient
    return units


def _reset_closed_gates(layer: Float32Array) -> Int64Array:
    """Reinitialize the channels that no label uses."""
    gates, initial = np.abs(layer[GATE_ROW]), np.empty_like(layer)
    channels = np.flatnonzero(gates < CLOSED_GATE_FRACTION * gates.max())
    initialize_layer(initial, np.full(len(gates) // CHANNELS, np.inf), 0)
    layer[:, channels] = initial[:, channels]
    return channels


def _load_last_inputs(network: Network, loader: Loader, labels: Int64Array) -> Loader:
    """Return a sample of the rows as the output layer's inputs, with only these labels."""
    data = loader.data.take_rows(rows := subsample_rows(loader.data.rows, MAX_WARM_START_ROWS))
    data = replace(data, labels=data.labels[:, labels].sorted_indices())
    if len(network.layers) == 1 and loader.is_sparse:
        return Loader(data, loader.transform)
    blocks = loader.split_rows(rows, network.shape.sizes[-2])
    units = np.vstack([network.compute_last_inputs(loader.get_inputs(block)) for block in blocks])
    data = replace(data, X=units)
    return Loader(data, Transform(fit_scaler(data.X, data.statistics, None)))
