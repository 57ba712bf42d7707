"""Scoring the rows that a stage is fitted on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmll_kernels.layout import Float32Array, Int64Array

from ..data.matrices import stack_rows, subsample_rows
from ..data.targets import Labels
from ..data.training_data import TrainingData
from ..parallel import parallel_map
from ..scorers.base import InputCache

if TYPE_CHECKING:
    from ..model import Batch, Model
    from .base import Stage


class Fold(NamedTuple):
    """Some rows, and the model that scores them."""

    model: Model
    data: TrainingData
    rows: Int64Array
    input_caches: Mapping[str, InputCache | None] = {}
    is_held_out: bool = False  # these are training rows, which the fold's own scorers did not see

    def add_stages(self, stages: Iterable[Stage]) -> Fold:
        """Give the fold's model these stages of the final model."""
        model = self.model
        for stage in stages:
            model = model.with_stage(stage.exclude_rows(self) if self.is_held_out else stage)
        return self._replace(model=model)


def map_folds[Result](
    function: Callable[[Batch, Labels], Result],
    folds: Sequence[Fold],
    max_rows: int,
    top_k_only: bool = False,
) -> tuple[list[Result], Labels, Float32Array]:
    """Return the function's result for each batch of a sample, and the rows' labels and weights.

    The function also gets its fold's labels, of which the batch has `batch.row_slice`.
    """

    def map_fold(fold: Fold) -> tuple[list[Result], Labels, Float32Array]:
        rows = subsample_rows(fold.rows, max_rows // len(folds) + 1)
        labels = fold.data.labels[rows]
        results = fold.model.map_batches(
            lambda batch: function(batch, labels),
            fold.data.features,
            rows=rows,
            input_caches=fold.input_caches,
            top_k_only=top_k_only,
        )
        return list(results), labels, fold.data.weights[rows]

    results, labels, weights = zip(*parallel_map(map_fold, folds), strict=True)
    return [item for part in results for item in part], stack_rows(labels), np.concatenate(weights)
