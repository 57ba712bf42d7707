"""The thresholds as a `Stage`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import EMPTY_CSR, Float32Array, Inputs, Int64Array

from ...data.label_map import LabelIndexMap
from ...data.matrices import put_entries
from ...io.archive import Archive, require
from ...scorers.network.network import Network, compute_outputs, pad_rows
from ...training.context import FitContext
from ...training.splits import RowOrigin, StageRequest
from ..base import Scores, Stage, StageData
from ..top_k import find_top_k
from .predictions import ValidationPredictions
from .report import TARGET_METRICS, TargetReport

if TYPE_CHECKING:
    from ...io.onnx import Tensor
    from ...model import Batch, Model

RULES = "natural", "linear", "adaptive", "global", "per_label"


class ThresholdRule(NamedTuple):
    """The estimator's parameters of the same names."""

    threshold: str | float
    threshold_metric: str
    min_labels: int
    max_labels: int | None
    threshold_target: float = 0.9
    manual_thresholds: Mapping[int, float] = {}  # a dict `threshold`, by label index

    @property
    def needs_data(self) -> bool:
        return isinstance(self.threshold, str) and self.threshold != "natural"

    @property
    def is_search(self) -> bool:
        """Whether it searches held-out scores for the best value of the metric."""
        return self.threshold in ("global", "per_label")

    @property
    def key(self) -> str:
        """It changes with every setting that the tuned thresholds depend on."""
        target = self.threshold_target if self.has_target else None
        return f"{self.threshold} {self.threshold_metric} {target} {sorted(self.manual_thresholds)}"

    @property
    def has_target(self) -> bool:
        return self.is_search and self.threshold_metric in TARGET_METRICS


@dataclass(frozen=True)
class Thresholds(Stage):
    """A label is predicted if its score exceeds its threshold, within the row's label limits."""

    name: ClassVar = "thresholds"
    position: ClassVar = 100
    preserves_order: ClassVar = True

    values: NDArray[np.float64]  # for each label
    is_predictable: NDArray[np.bool_]  # false for a label with no positive row and no text
    slopes: NDArray[np.float64] | None = None  # the linear rule adds slopes · scores to the values
    adaptive: Network | None = None  # gives score - threshold, from the scores and hidden units
    min_labels: int = 0
    max_labels: int | None = None
    positive_count: float = 0  # in the data that the rule was fitted on
    score_buffer: ValidationPredictions | None = None  # the latest rows of `partial_fit`
    is_manual: NDArray[np.bool_] | None = None  # the labels of a dict `threshold`
    report: TargetReport | None = None  # if the rule has a target
    rule_key: str | None = None  # of the rule that was fitted, unless a file predates it

    @property
    def needs_holdout(self) -> bool:
        return self.report is not None

    @classmethod
    def request_splits(cls, settings: ThresholdRule, context: FitContext) -> StageRequest:
        held_out = RowOrigin.VALIDATION_SET, RowOrigin.MEMBER_FOLDS, RowOrigin.INNER_FOLDS
        sources = [*held_out * settings.is_search, RowOrigin.TRAINING_ROWS, RowOrigin.NO_ROWS]
        return StageRequest(sources, prefers_all_folds=settings.threshold == "per_label")

    @classmethod
    def fit(cls, data: StageData, settings: ThresholdRule, context: FitContext | None) -> Any:
        from .fitting import fit_thresholds, score_folds

        model, predictions = data.model, score_folds(data.folds, settings)
        return fit_thresholds(
            model.thresholds, model, predictions, settings, None, data.is_in_sample
        )

    @classmethod
    def update(
        cls, previous: Self | None, data: StageData, settings: ThresholdRule, context: FitContext
    ) -> Any:
        from .updating import update_thresholds

        return update_thresholds(previous, data, settings)

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        """Until the rule is fitted again, a new label has the median tuned threshold."""
        adaptive, n_labels = self.adaptive, len(self.values)
        if adaptive:  # whose inputs are the scores and then the hidden units
            layer = label_map.expand_label_axis(adaptive.layers[0])
            layer = np.insert(layer, [n_labels] * len(label_map.new), 0, axis=0)
            layer[label_map.new, label_map.new] = 1
            adaptive = Network.from_layers([layer])
        is_manual = self.is_manual
        tuned = self.values if is_manual is None or is_manual.all() else self.values[~is_manual]
        return replace(
            self,
            values=label_map.expand_label_axis(self.values, np.sort(tuned)[len(tuned) // 2]),
            is_predictable=label_map.expand_label_axis(self.is_predictable, False),
            slopes=None if self.slopes is None else label_map.expand_label_axis(self.slopes),
            adaptive=adaptive,
            score_buffer=None,
            is_manual=None if is_manual is None else label_map.expand_label_axis(is_manual, False),
            report=self.report and self.report.add_labels(label_map),
        )

    def transform(self, scores: Scores[Any]) -> Scores[Any]:
        """No threshold changes a score."""
        return scores

    transform_attributions = to_onnx = transform

    @cached_property
    def values_float32(self) -> Float32Array:
        """Rounded down, so that the same float32 scores exceed them."""
        values = np.where(self.is_predictable, self.values, np.inf).clip(-3e38, 3e38)
        rounded = values.astype(np.float32)
        return np.where(rounded > values, np.nextafter(rounded, -np.inf), rounded)

    @property
    def is_constant(self) -> bool:
        """Whether every row has the same thresholds."""
        return self.slopes is None and self.adaptive is None

    @cached_property
    def _min_value(self) -> np.float32:
        return self.values_float32.min()

    def is_determined_by(self, labels: Int64Array, scores: Float32Array) -> bool:
        """Whether no label beyond these top ones could be predicted."""
        if labels.shape[1] == len(self.values):
            return True
        if self.min_labels and (self.is_predictable[labels].sum(axis=1) < self.min_labels).any():
            return False
        return not np.count_nonzero(scores[:, -1] > self._min_value)

    def select_labels(
        self, batch: Batch, scores: Float32Array, labels: Int64Array | None = None
    ) -> NDArray[np.bool_]:
        """Return a mask over the scores of every label, or of the top `labels`."""
        margins: NDArray[Any] = scores
        if self.adaptive:
            features = pad_rows(scores, *batch.compute_hidden_units())
            margins = compute_outputs([self.adaptive], Inputs(features, EMPTY_CSR))
        elif self.slopes is not None:
            margins = scores - np.einsum("ij,j->i", scores, self.slopes)[:, None]
        mask = margins > (self.values_float32 if labels is None else self.values_float32[labels])
        if hierarchy := batch.model.hierarchy:
            hierarchy.add_ancestors(mask, labels)
        # Parents outscore their children, so neither limit separates a label from its ancestors.
        if self.min_labels:
            rows = np.flatnonzero(np.count_nonzero(mask, axis=1) < self.min_labels)
            allowed = self.is_predictable if labels is None else self.is_predictable[labels[rows]]
            count = min(self.min_labels, int(self.is_predictable.sum()))
            mask[rows] = _mask_top_k(np.where(mask[rows], np.inf, scores[rows]), allowed, count)
        if self.max_labels is not None:
            rows = np.flatnonzero(np.count_nonzero(mask, axis=1) > self.max_labels)
            mask[rows] = _mask_top_k(scores[rows], mask[rows], self.max_labels)
        return mask

    def select_onnx_labels(
        self, model: Model, scores: Tensor, hidden_units: list[Tensor]
    ) -> Tensor:
        """Return 1.0 for each predicted label."""
        from .onnx import build_selection

        return build_selection(self, model.hierarchy, scores, hidden_units)

    def drop_training_state(self) -> Self:
        return replace(self, score_buffer=None)

    def save(self, archive: Archive) -> None:
        for name in "min_labels", "max_labels", "positive_count", "rule_key":
            archive.metadata[name] = getattr(self, name)
        archive["values"] = self.values
        archive["is_predictable"] = self.is_predictable
        archive["slopes"] = self.slopes
        archive["is_manual"] = self.is_manual
        if self.report:
            self.report.save(archive.get_section("report"))
        archive.put_layers("adaptive", self.adaptive.layers if self.adaptive else ())
        if self.score_buffer and not archive.serving:
            self.score_buffer.save(archive.get_section("score_buffer"))

    @classmethod
    def load(cls, archive: Archive, model: Model) -> Self:
        n_labels = model.n_labels
        adaptive = score_buffer = report = None
        if "report.table" in archive:
            report = TargetReport.load(archive.get_section("report"), n_labels)
        if "adaptive.0" in archive:
            sizes = [n_labels + model.n_hidden_units, n_labels]
            adaptive = Network.from_layers(archive.get_layers("adaptive", sizes))
        if "score_buffer.scores" in archive and not archive.serving:
            score_buffer = ValidationPredictions.load(archive.get_section("score_buffer"), n_labels)
        min_labels, max_labels = archive.metadata["min_labels"], archive.metadata["max_labels"]
        require(type(min_labels) is int and min_labels >= 0, "min_labels must be an integer >= 0")
        require(
            max_labels is None or (type(max_labels) is int and max_labels > 0),
            "max_labels must be null or an integer >= 1",
        )
        return cls(
            archive.get_array("values", np.float64, n_labels),
            archive.get_array("is_predictable", np.bool_, n_labels),
            archive.get_optional_array("slopes", np.float64, n_labels),
            adaptive,
            min_labels,
            max_labels,
            float(archive.metadata["positive_count"]),
            score_buffer,
            archive.get_optional_array("is_manual", np.bool_, n_labels),
            report,
            archive.metadata["rule_key"],
        )


def _mask_top_k(scores: Float32Array, allowed: NDArray[np.bool_], k: int) -> NDArray[np.bool_]:
    mask = np.zeros(scores.shape, bool)
    columns = find_top_k(np.where(allowed, scores, -np.inf), min(k, scores.shape[1]))
    put_entries(mask, columns, True)
    return mask
