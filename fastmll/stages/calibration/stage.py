"""The calibration as a `Stage`."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastmll_kernels.layout import Float32Array, Float64Array

from ...data.label_map import LabelIndexMap
from ...data.matrices import get_entry_rows
from ...io.archive import Archive, require
from ...scorers import SCORERS
from ...scorers.base import Attribution, Curve
from ...training.context import FitContext
from ...training.splits import RowOrigin, StageRequest
from ..base import Scores, Stage, StageData

if TYPE_CHECKING:
    from ...io.onnx import Tensor
    from ...model import Model

MAX_DEFERRED_ROWS = 50
MIN_VALIDATION_POSITIVES = 100  # fewer would make the probabilities worse


@dataclass(frozen=True)
class Calibration(Stage):
    """logit = Σ an increasing piecewise-linear function of each scorer's score + the label's offset

    Its setting is whether to fit it. If not, a model that requires one gets the prior.
    """

    name: ClassVar = "calibration"
    position: ClassVar = 0
    needs_holdout: ClassVar = True
    preserves_order: ClassVar = True  # over a top-k scorer, whose labels get equal offsets

    curves: dict[str, Curve]  # by scorer
    offsets: Float32Array
    # For `update`: the summary of the rows so far, and each label's curvature and residual.
    summary: Float64Array | None = None
    label_sums: Float32Array | None = None

    @staticmethod
    def is_required(scorer_names: Any) -> bool:
        """Whether the scorers' own scores cannot serve as a model's."""
        return len(scorer_names) > 1 or any(SCORERS[n].requires_calibration for n in scorer_names)

    @classmethod
    def request_splits(cls, settings: bool, context: FitContext) -> StageRequest:
        sources = [RowOrigin.VALIDATION_SET, RowOrigin.MEMBER_FOLDS]
        if cls.is_required(context.config.scorers):
            sources.append(RowOrigin.INNER_FOLDS)
        has_probabilities = context.config.recipe.loss.link.has_probabilities
        sources = sources if settings and has_probabilities else []
        return StageRequest(
            [*sources, RowOrigin.NO_ROWS],
            MIN_VALIDATION_POSITIVES,
            splits_first_batch=RowOrigin.INNER_FOLDS in sources,
        )

    @classmethod
    def fit(cls, data: StageData, settings: bool, context: FitContext) -> Any:
        if not data.folds:
            # If the rows were too few to hold any out, updates calibrate from the prior.
            is_deferred = settings and context.config.recipe.early_stopping
            is_deferred &= data.model.link.has_probabilities and data.n_rows < MAX_DEFERRED_ROWS
            has_stage = is_deferred or cls.is_required(data.model.scorers)
            return cls.build_prior(data.model) if has_stage else None
        from .fitting import fit_calibration

        return fit_calibration(data, context.config.class_weight)

    @classmethod
    def update(
        cls, previous: Self | None, data: StageData, settings: bool, context: FitContext
    ) -> Any:
        if not (data.folds and data.folds[0].is_held_out):
            is_required = cls.is_required(data.model.scorers)
            return previous or (cls.build_prior(data.model) if is_required else None)
        from .fitting import fit_calibration

        return fit_calibration(data, context.config.class_weight, previous)

    @classmethod
    def build_prior(cls, model: Model) -> Self:
        """Return the mean of the scorers' priors."""
        assert model.counts
        weight = 1 / len(model.scorers)
        priors = {name: s.get_calibration_prior(model.counts) for name, s in model.scorers.items()}
        curves = {name: Curve(c.knots, weight * c.slopes) for name, (c, _) in priors.items()}
        offset = weight * sum(offset for _, offset in priors.values())
        return cls(curves, np.full(model.n_labels, offset, np.float32))

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        offsets = label_map.expand_label_axis(self.offsets, np.median(self.offsets))
        sums = None if self.label_sums is None else label_map.expand_label_axis(self.label_sums)
        return replace(self, offsets=offsets, label_sums=sums)

    def drop_training_state(self) -> Self:
        return replace(self, summary=None, label_sums=None)

    def transform(self, scores: Scores[Float32Array]) -> Scores[Float32Array]:
        _, sources, labels, batch = scores
        logits = self.offsets if labels is None else self.offsets[labels]
        for name, curve in self.curves.items():
            term = curve.evaluate(sources[name])
            logits = np.add(term, logits, term)
        return Scores(logits, sources, labels, batch)

    def transform_attributions(self, scores: Scores[Attribution]) -> Scores[Attribution]:
        """A curve multiplies its scorer's contributions by its secant slope from the baseline."""
        terms = []
        for name, (contributions, baseline, values) in scores.sources.items():
            slopes = _compute_secant_slopes(self.curves[name], baseline, values)
            if isinstance(contributions, np.ndarray):
                contributions = contributions * slopes[:, None]
            else:
                contributions.data *= slopes[get_entry_rows(contributions)]
            terms.append(contributions)
        baseline, values = (
            self.transform(Scores.from_sources(sources, scores.labels)).values
            for sources in (
                {name: source.baseline for name, source in scores.sources.items()},
                {name: source.scores for name, source in scores.sources.items()},
            )
        )
        return scores.with_values(Attribution(reduce(add, terms), baseline, values))

    def to_onnx(self, scores: Scores[Tensor]) -> Scores[Tensor]:
        terms = [
            (scores.sources[name].clip(low, high) - start) * slope
            for name, (knots, slopes) in self.curves.items()
            for low, high, start, slope in zip(
                [-3e38, *knots], [*knots, 3e38], [knots[0], *knots], slopes, strict=True
            )
        ]
        return scores.with_values(reduce(add, terms) + self.offsets)

    def save(self, archive: Archive) -> None:
        archive["offsets"] = self.offsets
        for name, curve in self.curves.items():
            archive[f"knots.{name}"], archive[f"slopes.{name}"] = curve
        if not archive.serving:
            archive["summary"], archive["label_sums"] = self.summary, self.label_sums

    @classmethod
    def load(cls, archive: Archive, model: Model) -> Self:
        offsets = archive.get_array("offsets", np.float32, model.n_labels)
        curves = {}
        for name in model.scorers:
            knots = archive.get_array(f"knots.{name}", np.float32, None)
            slopes = archive.get_array(f"slopes.{name}", np.float32, len(knots) + 1)
            require(
                len(knots) and (np.diff(knots) > 0).all(), "calibration.knots must be increasing"
            )
            is_bounded = np.abs(np.hstack([knots, slopes, offsets])).max() < 1e6
            require(is_bounded, "calibration.knots, slopes and offsets must be within ±1e6")
            curves[name] = Curve(knots, slopes)
        if "summary" not in archive:
            return cls(curves, offsets)
        summary = archive.get_bounded_array("summary", np.float64, None, None)
        label_sums = archive.get_bounded_array("label_sums", np.float32, 2, model.n_labels)
        require(label_sums[0].min() >= 0, "calibration.label_sums must start with curvatures")
        return cls(curves, offsets, summary, label_sums)


def _compute_secant_slopes(curve: Curve, starts: Float32Array, ends: Float32Array) -> Float32Array:
    low, high = np.minimum(starts, ends, dtype=float), np.maximum(starts, ends, dtype=float)
    high += 1e-7 * (1 + np.abs(high))
    lengths = np.diff(np.clip(np.r_[-np.inf, curve.knots, np.inf], low[:, None], high[:, None]))
    return (lengths @ curve.slopes / lengths.sum(axis=1)).astype(np.float32)
