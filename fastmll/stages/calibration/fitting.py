"""Fitting the calibration, and with it the weight of each scorer, to held-out scores."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Float64Array, Int64Array

from ...data.matrices import take_rows
from ...data.targets import Labels
from ...losses.links import LOGISTIC
from ...scorers.base import Curve
from ..base import Scores, StageData
from ..folds import Fold, map_folds
from ..newton import Term, run_newton, summarize_estimate
from ..sampling import N_SAMPLED, draw_labels, weigh_labels
from ..top_k import find_top_k
from .stage import Calibration

if TYPE_CHECKING:
    from ...model import Batch, Model


MAX_PAIRS = 1 << 18  # of a row and a label, that are fitted
N_TOP = 24  # labels of each row, besides those sampled, if there are more
PAIRS_PER_ROW = N_TOP + N_SAMPLED
MIN_SLOPE_FRACTION = 0.05  # of the prior slope, so that the ranking is preserved
RARE_LABEL_RATE = 0.02  # labels with a lower positive rate get a common correction
ROW_PRECISION = 0.05  # about what one row adds to that of a coefficient
LABEL_OFFSET_STD = 0.05  # of the prior on each label's own correction
LABEL_SHIFT_STD = 0.3  # likewise for its adjustment, whose targets have no label noise
MAX_ENSEMBLE_ROWS = 200  # that determine the adjustment for an ensemble
MAX_ATTENUATION = 1.25


class CalibrationSamples(NamedTuple):
    """A weighted sample of (row, label) pairs, with a row for each held-out row."""

    labels: Int64Array
    targets: Float32Array
    weights: Float32Array
    rarity: Float32Array


def fit_calibration(
    data: StageData, class_weight: Float64Array, previous: Calibration | None = None
) -> Calibration:
    """Minimize the log loss of these rows and the `previous` ones, with `class_weight` applied."""
    model, link = data.model, data.model.link
    prior = Calibration.build_prior(model)
    max_rows = MAX_PAIRS // min(model.n_labels, PAIRS_PER_ROW)
    results, _, row_weights = map_folds(
        _sample_pairs, data.folds, max_rows, model.supports_sparse_top_k
    )
    parts, sources = zip(*results, strict=True)
    samples = CalibrationSamples(*map(np.vstack, zip(*parts, strict=True)))
    weights: Any = samples.weights * (row_weights / row_weights.mean())[:, None]
    positive = weights * samples.targets * class_weight[samples.labels].astype(np.float32)
    weights = weights if link.exclusive else positive + weights * (1 - samples.targets)

    # A top-k scorer's ranking must be preserved, so its labels get no offsets of their own.
    has_label_offsets = not model.top_k_scorer and not link.exclusive
    terms = [
        Term(np.ones_like(weights), float(prior.offsets[0]), 3),
        Term(np.maximum(samples.rarity, 0) * has_label_offsets, 0, 0.5),
        # A slope below 1 would otherwise also shrink the differences between common labels' rates.
        Term(np.minimum(samples.rarity, 0) * has_label_offsets, 0, 0.2),
    ]
    bases = {}
    for name, (knots, slopes) in prior.curves.items():
        scores = np.vstack([batch[name] for batch in sources])
        is_logit = not model.scorers[name].requires_calibration
        bases[name] = np.eye(len(slopes), dtype=np.float32)
        if is_logit and link.exclusive:  # softmax logits have no fixed zero: fit one temperature
            bases[name] = bases[name].sum(axis=0, keepdims=True)
        for basis, slope in zip(bases[name], slopes, strict=False):
            feature = Curve(knots, basis).evaluate(scores)
            std = 0.2 if is_logit else slope / 2 + 1
            terms.append(Term(feature, slope, std, MIN_SLOPE_FRACTION * slope))
    factor = data.get_sample_factor(row_weights)
    earlier, label_sums = None, np.zeros((2, model.n_labels))
    if previous:
        summary, sums = _get_evidence(previous, bases, model)
        earlier, label_sums = (array * (data.retention / factor) for array in (summary, sums))
    theta, logits, summary = run_newton(link, terms, positive, weights, earlier)

    curves, remaining = {}, theta[3:]
    for name, basis in bases.items():
        coefficients, remaining = np.split(remaining, [len(basis)])
        curves[name] = Curve(prior.curves[name].knots, (coefficients @ basis).astype(np.float32))
    offsets = _compute_offsets(theta[:3], _compute_rarity(model))
    if has_label_offsets:  # one Newton step for each label
        label_sums += _sum_by_label(samples.labels, logits, positive, weights, model.n_labels)
        offsets += label_sums[1] / (label_sums[0] + LABEL_OFFSET_STD**-2)
    evidence = factor * summary, (factor * label_sums).astype(np.float32)
    calibration = Calibration(curves, offsets, *evidence)
    if data.training_fold and data.folds[0].model.n_members < model.n_members and has_label_offsets:
        held_out = samples._replace(weights=weights)
        return _adjust_for_ensemble(calibration, data.training_fold, held_out, logits, terms[:3])
    return calibration


def _sum_by_label(
    labels: Int64Array,
    logits: Float32Array,
    positive: Float32Array,
    weights: Float32Array,
    n_labels: int,
) -> Float64Array:
    """Return each label's curvature and residual of the log loss."""
    _, expected, curvature = LOGISTIC.compute_log_loss(logits, positive, weights)
    sums = curvature, positive - expected
    return np.array([np.bincount(labels.ravel(), values.ravel(), n_labels) for values in sums])


def _compute_offsets(coef: Float64Array, rarity: Float32Array) -> Float32Array:
    offset, rare_slope, common_slope = coef
    return (offset + np.where(rarity > 0, rare_slope, common_slope) * rarity).astype(np.float32)


def _get_evidence(
    previous: Calibration, bases: dict[str, Float32Array], model: Model
) -> tuple[Float64Array, NDArray[Any]]:
    """A calibration that has no summary counts as an estimate from the rows so far."""
    offset = previous.offsets.mean()
    coef = np.r_[offset, 0, 0, *(previous.curves[n].slopes[: len(b)] for n, b in bases.items())]
    summary, label_sums = previous.summary, previous.label_sums
    if (
        summary is not None
        and label_sums is not None
        and summary.shape == (len(coef), len(coef) + 1)
    ):
        return summary, label_sums
    assert model.counts
    residuals = (previous.offsets - offset) * LABEL_OFFSET_STD**-2
    precision = ROW_PRECISION * model.counts.n_rows
    return summarize_estimate(coef, precision), np.array([0 * residuals, residuals], np.float64)


def _compute_rarity(model: Model) -> Float32Array:
    """Negative for a label whose positive rate is over RARE_LABEL_RATE."""
    assert model.counts
    ratio = (RARE_LABEL_RATE * model.counts.known + 0.5) / (model.counts.positive + 0.5)
    return np.log(ratio).astype(np.float32)


def _sample_pairs(batch: Batch, fold_labels: Labels) -> tuple[CalibrationSamples, dict[str, Any]]:
    """Take all the labels; or of many, the top ones and a sample of the others."""
    labels: Any = take_rows(fold_labels, batch.row_slice)
    if (n_selected := labels.shape[1]) <= PAIRS_PER_ROW:
        columns = np.broadcast_to(np.arange(n_selected), labels.shape)
        sources = batch.predict_sources()
    else:
        n_selected = N_TOP
        columns, sources = _score_candidates(batch, draw_labels(labels, batch.row_slice.start))
    rarity = _compute_rarity(batch.model)[columns]
    return CalibrationSamples(columns, *weigh_labels(labels, columns, n_selected), rarity), sources


def _score_candidates(batch: Batch, requested: Int64Array) -> tuple[Int64Array, dict[str, Any]]:
    """Return each row's top labels followed by its `requested` ones, and each scorer's scores."""
    if batch.model.top_k_scorer:
        return batch.predict_top_sources(N_TOP, requested)
    scores = Scores.from_sources(batch.predict_sources())
    if len(scores.sources) > 1:
        scores = Calibration.build_prior(batch.model).transform(scores)
    columns = np.hstack([find_top_k(scores.values, N_TOP), requested])
    return columns, {name: np.take_along_axis(s, columns, 1) for name, s in scores.sources.items()}


def _adjust_for_ensemble(
    calibration: Calibration,
    fold: Fold,
    samples: CalibrationSamples,
    logits: Float32Array,
    offset_terms: list[Term],
) -> Calibration:
    """It was fitted to single members, but applies to their mean score, which has less noise.

    The slopes increase, and the offsets then restore each label's sum over the held-out `logits`.
    """
    member_logits, weights = _score_members(calibration, fold), samples.weights
    slope, expected = _estimate_attenuation(member_logits), weights * LOGISTIC.inverse(logits)
    terms = [*(Term(t.feature, 0, 3) for t in offset_terms), Term(logits, float(slope), 1e-4)]
    coef, logits, _ = run_newton(LOGISTIC, terms, expected, weights)
    sums = _sum_by_label(samples.labels, logits, expected, weights, fold.model.n_labels)
    label_shifts = sums[1] / (sums[0] + LABEL_SHIFT_STD**-2)
    shifts = _compute_offsets(coef[:3], _compute_rarity(fold.model)) + label_shifts.astype("f")
    common_shift = _fit_ensemble_shift(slope * member_logits + shifts)

    # Updates continue from the adjusted coefficients.
    summary, label_sums = np.array(calibration.summary), np.array(calibration.label_sums)
    summary[:, -1] = slope * summary[:, -1] + summary[:, :3] @ (
        coef[:3] + np.r_[common_shift, 0, 0]
    )
    label_sums[1] = slope * label_sums[1] + label_shifts * (label_sums[0] + LABEL_OFFSET_STD**-2)
    curves = {name: Curve(c.knots, slope * c.slopes) for name, c in calibration.curves.items()}
    offsets = slope * calibration.offsets + shifts + np.float32(common_shift)
    return Calibration(curves, offsets, summary, label_sums)


def _score_members(calibration: Calibration, fold: Fold) -> Float32Array:
    """Stack the ensemble's logits for some rows, and then those with each member alone."""
    model = fold.model.with_stage(calibration)

    def score_batch(batch: Batch, _: Labels) -> Float32Array:
        members = batch.predict_member_sources()
        mean = {name: np.mean([m[name] for m in members], axis=0) for name in model.scorers}
        variants = [mean, *members]
        return np.stack([model.apply_stages(Scores.from_sources(s)).values for s in variants])

    max_rows = int(np.clip(MAX_PAIRS // model.n_labels, 20, MAX_ENSEMBLE_ROWS))
    return np.concatenate(map_folds(score_batch, [fold], max_rows - 1)[0], axis=1)


def _estimate_attenuation(logits: Float32Array) -> np.float32:
    """A member's noise divides its fitted slope by the ratio of its variance to the ensemble's."""
    probabilities = LOGISTIC.inverse(logits[1:]).mean(axis=0)
    weights = probabilities * (1 - probabilities) + 1e-20
    label_means = np.average(logits[0], axis=0, weights=weights)
    variances = (weights * (logits - label_means) ** 2).sum(axis=(1, 2)) + 1e-9
    return np.clip(variances[1:].mean() / variances[0], 1, MAX_ATTENUATION)


def _fit_ensemble_shift(logits: Float32Array) -> float:
    """The members' noise raises small probabilities. This shift restores their sum."""
    targets = LOGISTIC.inverse(logits[1:]).mean(axis=0)
    terms = [Term(np.ones_like(targets), 0, 3), Term(logits[0], 1, 1e-4)]
    return run_newton(LOGISTIC, terms, targets, np.ones_like(targets)).coef[0]
