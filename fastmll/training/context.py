"""Everything but the data that a scorer or a stage receives for training."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmll_kernels.layout import Int64Array

from .. import __version__
from ..data.shards import add_counts
from ..data.targets import LabelCounts
from ..data.training_data import TrainingData
from ..losses import loss_to_json
from .checkpoints import CheckpointDirectory, CheckpointFile
from .config import Checkpoint, FitConfig
from .progress import Monitor

if TYPE_CHECKING:
    from ..model import Model


@dataclass(frozen=True)
class FitContext:
    config: FitConfig
    monitor: Monitor = field(default_factory=Monitor)
    previous: Model | None = None  # in `partial_fit`, the model before this batch
    checkpoints: CheckpointDirectory = field(default_factory=CheckpointDirectory)
    # Added labels whose first positive rows are in this batch.
    new_labels: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))
    # Labels for which the rows of this batch were collected, so that they lack negative rows.
    oversampled_labels: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))
    # The rows of this batch that the stages can use as held-out ones, if the model needs such rows.
    unseen_rows: Int64Array | None = None
    unseen_fraction: float = 1.0  # of the batch, which those rows are a sample of

    @property
    def previous_checkpoint(self) -> Checkpoint:
        assert self.previous
        assert self.previous.checkpoint
        return self.previous.checkpoint

    def get_total_counts(self, data: TrainingData) -> LabelCounts:
        """Return the label counts of these rows and of all the earlier batches."""
        if not (self.previous and self.previous.counts):
            return data.counts
        return add_counts(data.counts, self.previous.counts)

    def with_recipe(self, **changes: Any) -> Self:
        recipe = replace(self.config.recipe, **changes)
        return replace(self, config=replace(self.config, recipe=recipe))

    def for_fold(self, index: int) -> Self:
        """Return the context of a scorer that is trained only to score held-out rows."""
        return replace(self, monitor=replace(self.monitor, fold=index))

    def open_checkpoint(self, data: TrainingData, *task: Any) -> CheckpointFile:
        """Other rows or settings give another file. Only a fit on shards has any."""
        if not data.shards:
            return CheckpointDirectory().open_file()
        recipe = vars(self.config.recipe) | {"loss": loss_to_json(self.config.recipe.loss)}
        validation = data.validation and [
            getattr(data.validation, name) for name in ("X", "labels", "weights")
        ]
        return self.checkpoints.open_file(
            *(task, self.monitor.fold, recipe, self.config.seed, self.config.class_weight),
            *(self.config.scorers, data.shards.digest, data.weights, validation, __version__),
        )
