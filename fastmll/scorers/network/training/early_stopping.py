"""Scoring a network on held-out rows after each epoch, and deciding when to stop."""

import math

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from ....data.targets import binarize_labels, sum_rows
from ....losses import evaluate_loss, to_kernel_targets
from ....metrics import LOWER_IS_BETTER
from ....metrics.accumulators import MetricAccumulator
from ....training.config import FitConfig, Recipe
from ..network import Network, compute_padded_outputs
from .loader import Loader

STOPPING_METRICS = "loss", "blend", "ranking_loss", "average_precision", "one_error", "coverage"
MIN_NO_CHANGE_FRACTION = 0.25  # of its epochs, for which a member that keeps its last weights waits


class Validator:
    """Held-out rows, prepared to be scored after every epoch.

    A row whose positive labels are all absent from training could only signal a stop, and is left
    out.
    """

    def __init__(
        self, loader: Loader, rows: Int64Array, config: FitConfig, is_trained: NDArray[np.bool_]
    ) -> None:
        self._recipe, self._objective = config.recipe, config.make_objective()
        data = loader.data
        labels = data.labels[rows]
        positives = sum_rows(labels, labels.data > 0)
        learnable = sum_rows(labels, (labels.data > 0) & is_trained[labels.indices])
        rows = rows[(learnable > 0) | (positives == 0)] if learnable.any() else rows
        self._blocks = []
        for block in loader.split_rows(rows, labels.shape[1]):
            labels = data.labels[block]
            targets = to_kernel_targets(labels), binarize_labels(labels)
            self._blocks.append((loader.get_inputs(block), *targets, data.weights[block]))
        self._is_informative = (
            learnable.any() and loader.has_gradient(config.recipe.loss)[rows].any()
        )
        weights = data.weights[rows].astype(np.float64)
        self._normalized_weights = weights / weights.sum()

    def compute_metric(self, network: Network) -> float:
        if not self._is_informative:
            return math.nan
        metric, n_labels = self._recipe.stopping_metric, network.shape.sizes[-1]
        network = Network(network.shape.with_output(self._recipe.loss.activation), network.weights)
        accumulator = MetricAccumulator(n_labels, k=())
        losses = []
        for inputs, targets, labels, weights in self._blocks:
            scores = compute_padded_outputs([network], inputs)
            if metric != "loss":
                accumulator.add_scores(labels, np.ascontiguousarray(scores[:, :n_labels]), weights)
            if metric in ("loss", "blend"):
                losses.append(evaluate_loss(self._objective, scores, targets)[0])
        if not losses:
            return accumulator.compute_metrics()[metric]
        loss = float((np.concatenate(losses) * self._normalized_weights).sum())
        precision = accumulator.compute_metrics().get("average_precision", math.nan)
        # The ranking still improves after the loss's minimum, and an ensemble gains from that.
        # If the ranking is constant, as with one label or separable data, the loss decides.
        return loss if math.isnan(precision) else loss * (1.1 - precision) ** 4


class EarlyStopping:
    """Decides when to stop, and keeps the best network under `restore_best_weights`."""

    best_network: Network | None = None
    best_epoch = 0
    _best_value = math.inf
    _target_value = math.inf  # a lower value counts as an improvement
    _epochs_without_improvement = 0

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._sign = 1 if recipe.stopping_metric in {"loss", "blend", *LOWER_IS_BETTER} else -1

    def should_continue(self, network: Network, curve: list[float]) -> bool:
        restores_best = self._recipe.restore_best_weights
        first, value = self._sign * curve[0], self._sign * curve[-1]
        if not value >= self._best_value:  # true for NaN: with no metric, the latest is the best
            self.best_epoch, self._best_value = len(curve), value
            self.best_network = network if restores_best else None
        self._epochs_without_improvement += 1
        if not value >= self._target_value:
            self._target_value = value - self._recipe.tolerance * abs(first - value)
            self._epochs_without_improvement = 0
        min_epochs_no_change = 0 if restores_best else MIN_NO_CHANGE_FRACTION * len(curve)
        return self._epochs_without_improvement < max(
            self._recipe.n_iter_no_change, min_epochs_no_change
        )
