"""Training the sparse linear model: select a sparsity pattern, then run the epochs."""

from typing import Any

import numpy as np

from fastmll_kernels.layout import CSRArrays, Int64Array

from ...data.training_data import TrainingData
from ...engines import report_steps
from ...seeds import derive_epoch_seed
from ...training.context import FitContext
from .background import draw_background
from .pattern import select_coefficients, select_sharded_coefficients
from .rotation import Rotation, Seeds
from .rows import Rows, RowSource
from .scorer import SparseLinearModel, SparseLinearSettings, SparseLinearState

RARE_LABEL_WEIGHT = 5  # the n positive rows of a label each weigh 1 + this / √(n + 1)
MAX_BIAS = 0.03  # that of the most frequent label


def train_model(
    previous: SparseLinearModel | None,
    data: TrainingData,
    settings: SparseLinearSettings,
    context: FitContext,
    n_epochs: int,
) -> SparseLinearModel:
    """New labels first train for the epochs by which `n_epochs` is short of a whole fit."""
    run = _Run(previous, data, settings, context)
    seeds = [
        derive_epoch_seed(run.seed, run.n_previous_epochs + epoch)
        if context.config.recipe.shuffle
        else None
        for epoch in range(settings.n_epochs)
    ]
    if len(new_labels := np.setdiff1d(context.new_labels, context.oversampled_labels)):
        run.train_labels(new_labels, seeds[n_epochs:], run.rows)
    if previous and len(context.oversampled_labels):
        background = draw_background(previous, run.rows.inputs, run.rows.labels, context)
        run.train_labels(context.oversampled_labels, seeds, run.rows.append_negatives(background))
    run.run_epochs(seeds[:n_epochs])
    return run.build_scorer()


class _Run:
    """The arrays that train in place."""

    def __init__(
        self,
        previous: SparseLinearModel | None,
        data: TrainingData,
        settings: SparseLinearSettings,
        context: FitContext,
    ) -> None:
        self.data, self.settings, self.context = data, settings, context
        self.state = state = previous.state if previous else None
        self.counts = context.get_total_counts(data)
        rarity_weight = 1 + RARE_LABEL_WEIGHT / np.sqrt(self.counts.positive + 1)
        self.class_weight = (context.config.class_weight * rarity_weight).astype(np.float32)
        self.seed = state.seed if state else context.config.seed
        self.losses = list(state.losses) if state else []
        self.n_previous_epochs = len(self.losses)
        self.fraction, self.epoch_loss = 0.0, 0.0  # of an epoch that a checkpoint interrupted
        self.checkpoint = context.open_checkpoint(data, SparseLinearModel.name, settings)
        if not data.shards:
            self.rows = Rows.from_data(data, settings.feature_weights)
            self.source = RowSource.from_rows(self.rows)
            self.input_counts = self.rows.count_inputs(len(settings.feature_weights) + 1)
            self.coef, self.squared_gradients = select_coefficients(
                previous, self.rows, self.counts, settings
            )
            return
        self.source = RowSource.from_shards(data, settings.feature_weights)
        if saved := self.checkpoint.load():
            self.coef = CSRArrays(*map(saved.__getitem__, CSRArrays._fields))
            self.squared_gradients, self.input_counts = (
                saved["squared_gradients"],
                saved["input_counts"],
            )
            *self.losses, self.fraction, self.epoch_loss = saved["progress"].tolist()
        else:
            self.coef, self.squared_gradients, self.input_counts = select_sharded_coefficients(
                data, settings
            )

    def _save_checkpoint(self, rotation: Rotation) -> None:
        rotation.store_weights()
        arrays: dict[str, Any] = {
            "squared_gradients": self.squared_gradients,
            "input_counts": self.input_counts,
        }
        progress = [*self.losses, self.fraction, self.epoch_loss]
        self.checkpoint.save(**self.coef._asdict(), **arrays, progress=progress)

    def _start_rotation(self, labels: Int64Array, source: RowSource) -> Rotation:
        arrays = self.coef, self.squared_gradients, self.class_weight
        return Rotation(source, *arrays, labels, int(self.input_counts.sum()))

    def train_labels(self, labels: Int64Array, seeds: Seeds, rows: Rows) -> None:
        rotation = self._start_rotation(labels, RowSource.from_rows(rows))
        list(rotation.run_epochs(seeds))
        rotation.store_weights()

    def run_epochs(self, seeds: Seeds) -> None:
        monitor, n_rows = self.context.monitor, self.data.counts.n_rows
        task = monitor.start_task(SparseLinearModel.name, len(seeds), self.n_previous_epochs)
        task.completed_epochs = len(self.losses) - self.n_previous_epochs
        labels = np.delete(np.arange(len(self.class_weight)), self.context.oversampled_labels)
        rotation = self._start_rotation(labels, self.source)

        def build_current_scorer() -> SparseLinearModel:
            rotation.store_weights()
            return self.build_scorer()

        # Unobserved epochs in memory run together, with no barrier between them. They are so few
        # that even the progress bar needs each one.
        group_size = 1 if monitor.observers or self.data.shards else len(seeds)
        should_continue = task.completed_epochs < len(seeds)
        while should_continue:
            task.begin_epoch()
            group = seeds[task.completed_epochs :][:group_size]
            for fraction in rotation.run_epochs(group, self.fraction):
                report_steps(fraction, 1)
                if fraction < 1 and self.checkpoint.is_due():
                    self.fraction = fraction
                    self.epoch_loss += float(rotation.collect_losses()[0])
                    self._save_checkpoint(rotation)
            is_last = task.completed_epochs + len(group) == len(seeds)
            sums = rotation.collect_losses() + self.epoch_loss
            self.losses += (sums / n_rows).tolist()
            self.fraction, self.epoch_loss = 0.0, 0.0
            if self.checkpoint.is_due(is_last):
                self._save_checkpoint(rotation)
            metrics = {"loss": self.losses[-1]}
            should_continue = task.end_epoch(metrics, build_current_scorer, len(group))
        rotation.store_weights()
        task.mark_finished()

    def build_scorer(self) -> SparseLinearModel:
        positive, state = self.counts.positive, self.state
        bias = MAX_BIAS * np.log1p(positive) / np.log1p(max(positive.max(), 1))
        counts = self.input_counts[:-1].astype(np.float32) + (state.feature_counts if state else 0)
        rounded = np.minimum(self.squared_gradients, 6e4).astype(np.float16)
        state = SparseLinearState(rounded, counts, self.seed, list(self.losses))
        snapshot = self.coef._replace(values=self.coef.values.copy())
        return SparseLinearModel(self.settings.feature_weights, snapshot, bias.astype("f"), state)
