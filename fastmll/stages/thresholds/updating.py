"""Moving a threshold rule towards the one that fits the latest rows of `partial_fit`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...scorers.network.network import Network
from ..base import StageData, compute_retention
from .fitting import fit_thresholds, score_folds
from .report import MEASUREMENTS, TargetReport
from .stage import ThresholdRule, Thresholds
from .target import is_refuted

# Scores are buffered until they have enough positives, or fill the buffer.
MIN_BUFFER_ROWS = 50
MIN_BUFFER_POSITIVES = 50
TARGET_BUFFER_POSITIVES = 500
MAX_BUFFER_SCORES = 1 << 18


def update_thresholds(
    previous: Thresholds | None, data: StageData, rule: ThresholdRule
) -> Thresholds:
    """The buffered rows count once they have as many positives as the present rule had."""
    if previous and previous.rule_key not in (None, rule.key):
        previous = _discard_evidence(previous, rule)
    fit = partial(fit_thresholds, previous, data.model, rule=rule, is_in_sample=data.is_in_sample)
    buffer = previous.score_buffer if previous else None
    if not (predictions := score_folds(data.folds, rule)):
        return fit(None, score_buffer=buffer)
    n_rows = data.n_rows + (len(buffer.weights) if buffer else 0)
    max_positives = MAX_BUFFER_SCORES if rule.has_target else TARGET_BUFFER_POSITIVES
    buffer = predictions.prepend_rows(buffer).take_latest(
        max_positives, MIN_BUFFER_ROWS, MAX_BUFFER_SCORES
    )
    predictions = max(buffer, predictions, key=lambda candidate: len(candidate.weights))
    is_full = predictions.scores.size + predictions.scores.shape[1] > MAX_BUFFER_SCORES
    min_positives: float = MIN_BUFFER_POSITIVES if is_full else max_positives
    min_positives = max(1, min(previous.positive_count if previous else 0, min_positives))
    if previous and previous.report and is_refuted(previous.report, previous.values, predictions):
        min_positives = 1
    if len(predictions.weights) < MIN_BUFFER_ROWS or predictions.positive_count < min_positives:
        return fit(None, score_buffer=buffer)
    if rule.has_target:  # a confidence bound needs the rows themselves, so they stay buffered
        return fit(predictions, score_buffer=None if data.is_in_sample else buffer)
    stage = fit(predictions)
    if not (previous and previous.positive_count and data.model.counts):
        return stage
    earlier_fraction = max(0, 1 - n_rows / data.model.counts.n_rows)
    stage = _interpolate_rules(
        stage, previous, earlier_fraction * compute_retention(earlier_fraction)
    )
    return replace(stage, positive_count=stage.positive_count + previous.positive_count)


def _discard_evidence(previous: Thresholds, rule: ThresholdRule) -> Thresholds:
    """After `set_params`, the thresholds stay only until there are rows to fit the new rule on."""
    table = np.zeros((len(MEASUREMENTS), len(previous.values)))
    table = table if rule.threshold == "per_label" else table[:, 0]
    report = TargetReport.from_table(rule.threshold_metric, rule.threshold_target, table)
    changes: Any = {"report": report if rule.has_target else None, "score_buffer": None}
    return replace(previous, positive_count=0, rule_key=rule.key, **changes)


def _interpolate_rules(new: Thresholds, old: Thresholds, old_weight: float) -> Thresholds:
    """Every kind of rule is linear. A rule of another kind is replaced."""
    if (new.slopes is None, new.adaptive is None) != (old.slopes is None, old.adaptive is None):
        return new
    is_tuned = np.isfinite([new.values, old.values]).all(axis=0)
    for stage in new, old:
        is_tuned &= True if stage.is_manual is None else ~stage.is_manual
    changes = np.subtract(old.values, new.values, out=np.zeros(len(is_tuned)), where=is_tuned)
    new = replace(new, values=new.values + old_weight * changes)
    if new.slopes is not None and old.slopes is not None:
        return replace(new, slopes=new.slopes + old_weight * (old.slopes - new.slopes))
    if new.adaptive and old.adaptive:
        (layer,), (old_layer,) = new.adaptive.layers, old.adaptive.layers
        return replace(
            new, adaptive=Network.from_layers([layer + old_weight * (old_layer - layer)])
        )
    return new
