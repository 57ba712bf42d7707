"""Small classifiers on the networks' kernels, for stages that need one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array

from ....data.dataset import Schema
from ....data.signature import Signature
from ....data.targets import Labels
from ....data.task import Task
from ....data.training_data import TrainingData
from ....losses import LOSSES
from ....parallel import resolve_n_jobs
from ....training.config import Recipe
from ..network import Network, Shape
from ..state import OptimizerState, allocate_state_arrays
from ..transform import Transform
from .loader import Loader
from .scaling import fit_scaler
from .trainer import Trainer


def fit_logistic_regression(X: Float32Array, labels: Labels, weights: Float32Array) -> Network:
    """Return one layer from the unscaled X to each label's logit."""
    recipe = Recipe(
        LOSSES["cross_entropy"],
        learning_rate_init=0.005,
        weight_decay=0.05,
        averaging=0.002,
        max_iter=int(np.clip(100_000 // len(X), 5, 200)),
    )
    return fit_classifier(X, labels, weights, recipe, seed=0, scale="standard")


def fit_classifier(
    X: Float32Array,
    labels: Labels,
    weights: Float32Array,
    recipe: Recipe,
    seed: int,
    scale: str | None = None,
) -> Network:
    """Train one network for `recipe.max_iter` epochs. It takes the unscaled X."""
    n_features, n_labels = X.shape[1], labels.shape[1]
    signature = Signature.from_schema(Schema(n_features), None, Task.from_label_count(n_labels))
    data = TrainingData(X, labels, weights / weights.mean(), signature)
    scaler = fit_scaler(X, data.statistics, scale)
    shape = Shape([n_features, *recipe.hidden_layer_sizes, n_labels], recipe.activation, "identity")
    if recipe.hidden_layer_sizes:
        bias = recipe.loss.link.compute_initial_bias(data.counts, np.ones(n_labels), 0)
        state = OptimizerState.from_seed(shape, seed, bias)
    else:  # the loss is convex, so the weights start at zero
        state = OptimizerState(shape, allocate_state_arrays(shape.padded_size), seed)
    objective = recipe.loss.make_objective(np.ones(n_labels))
    loader = Loader(data, Transform(scaler))
    with Trainer(state, recipe, objective, loader, np.arange(len(X)), resolve_n_jobs()) as trainer:
        for _ in range(recipe.max_iter):
            trainer.run_epochs(1)
        return fold_scaling(trainer.get_network(), *scaler.table[:2])


def fold_scaling(network: Network, shift: NDArray[Any], factor: NDArray[Any]) -> Network:
    """Return a network that takes X, from one that takes (X - shift) × factor."""
    first, *others = network.layers
    coef = factor[:, None] * first[:-1]
    first = np.vstack([coef, first[-1] - (shift[:, None] * coef).sum(axis=0)])
    return Network.from_layers([first, *others], network.shape.hidden)
