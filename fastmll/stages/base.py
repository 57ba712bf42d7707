"""The `Stage` protocol."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fastmll_kernels.layout import Float32Array, Int64Array

from ..components import Component
from ..data.matrices import take_entries
from ..io.archive import Archive
from ..scorers.base import Attribution
from ..training.context import FitContext
from ..training.splits import StageRequest
from .folds import Fold
from .top_k import find_top_k

if TYPE_CHECKING:
    from ..io.onnx import Tensor
    from ..model import Batch, Model

FORGETTING_EXPONENT = 2


class Scores[Values](NamedTuple):
    """What passes from stage to stage: arrays, or else their attributions or ONNX tensors."""

    values: Values  # the current scores; before the first stage, those of the first scorer
    sources: dict[str, Values]  # each scorer's own
    labels: Int64Array | None = None  # the label of each score, unless every label has a column
    batch: Batch | None = None  # the rows, for a stage that reads more than their scores

    @classmethod
    def from_sources(
        cls,
        sources: dict[str, Values],
        labels: Int64Array | None = None,
        batch: Batch | None = None,
    ) -> Self:
        return cls(next(iter(sources.values())), sources, labels, batch)

    def with_values(self, values: Values) -> Scores[Values]:
        return Scores(values, self.sources, self.labels, self.batch)

    def select_top_k(self: Any, k: int, requested_labels: Int64Array) -> Scores[Float32Array]:
        """Keep each row's top k of all the labels, followed by its `requested_labels`."""
        top_labels = find_top_k(self.values, min(k, self.values.shape[1]))
        labels = np.concatenate([top_labels, requested_labels], axis=1)
        return Scores(take_entries(self.values, labels), {}, labels, self.batch)


class StageData(NamedTuple):
    """What a stage is fitted on."""

    model: Model  # with the stages that are already fitted
    folds: Sequence[Fold]  # their models have the stages before this one; empty for NO_ROWS
    training_fold: Fold | None = None  # `model` and its training rows
    n_rows: float = 0  # the training rows that the folds are a sample of

    def get_sample_factor(self, row_weights: Float32Array) -> float:
        """The training weight that a scored row of mean weight represents."""
        return max(1, self.n_rows / len(row_weights)) * float(row_weights.mean())

    @property
    def is_in_sample(self) -> bool:
        """Whether the scorers have trained on the folds' rows."""
        training_data = self.training_fold and self.training_fold.data
        return any(fold.data is training_data and not fold.is_held_out for fold in self.folds)

    @property
    def retention(self) -> float:
        """The factor by which this batch discounts the evidence of the earlier ones."""
        assert self.model.counts
        return compute_retention(1 - self.n_rows / self.model.counts.n_rows)


def compute_retention(earlier_fraction: float) -> float:
    """A row's weight grows with its position in the stream, since the scorers keep changing."""
    return float(max(earlier_fraction, 0) ** FORGETTING_EXPONENT)


class Stage(Component, Protocol):
    """An immutable fitted step after the scorers.

    A new kind implements `fit`, `transform`, `save` and `load`, and overrides the other methods
    for the capabilities that it has.
    """

    position: ClassVar[int] = 50  # ascending, from the calibration's 0 to the thresholds' 100
    is_fixed: ClassVar[bool] = False  # its settings determine it, so it is fitted before the others
    preserves_order: ClassVar[bool] = False  # of a row's labels, so it can take only the top k

    @property
    def needs_holdout(self) -> bool:
        """Whether `update` takes only rows that are new to the model."""
        return False

    # Training. `settings` is the stage's entry in `FitConfig.stages`.

    @classmethod
    def request_splits(cls, settings: Any, context: FitContext) -> StageRequest:
        return StageRequest()

    @classmethod
    @abstractmethod
    def fit(cls, data: StageData, settings: Any, context: FitContext) -> Self | None:
        """Return None to leave the stage out of the model."""

    @classmethod
    def update(
        cls, previous: Self | None, data: StageData, settings: Any, context: FitContext
    ) -> Self | None:
        """Fit on one batch of `partial_fit`. By default the first batch fixes the stage."""
        return previous or cls.fit(data, settings, context)

    def exclude_rows(self, fold: Fold) -> Self:
        """Forget the fold's rows, if the stage has learnt more from them than a few parameters."""
        return self

    # Prediction.

    @abstractmethod
    def transform(self, scores: Scores[Float32Array]) -> Scores[Float32Array]:
        """It may overwrite `scores.values`."""

    def trace_labels(self, batch: Batch, labels: Int64Array) -> Int64Array:
        """For each row's label, return the label whose incoming score it gets."""
        return labels

    def transform_attributions(self, scores: Scores[Attribution]) -> Scores[Attribution]:
        """`scores.labels` has each row's traced label."""
        raise self.make_unsupported_error("explain")

    def to_onnx(self, scores: Scores[Tensor]) -> Scores[Tensor]:
        raise self.make_unsupported_error("export_onnx")

    # Storage.

    @classmethod
    @abstractmethod
    def load(cls, archive: Archive, model: Model) -> Self:
        """Read and validate what `save` wrote. `model` has its scorers."""
