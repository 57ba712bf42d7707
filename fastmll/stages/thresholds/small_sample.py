"""Limits on searched thresholds, where the rows are too few for the search to be reliable."""

from typing import Any

import numpy as np

from ...data.matrices import get_entry_rows
from ...data.targets import count_labels
from .predictions import ValidationPredictions

RELIABLE_POSITIVES = 500  # from which the search needs no limit
POSITIVES_PER_UNIT_RATIO = 80  # each so many allow one more false positive for each positive
FOLD_MARGIN = 0.3  # by which a stacked model of very few rows may outscore its folds
NEGATIVE_MARGIN = 0.2  # above the highest negative score of memorized rows


def limit_thresholds(
    thresholds: Any, predictions: ValidationPredictions, is_memorized: bool, is_stacked: bool
) -> Any:
    """Keep the thresholds from selecting nearly every label of new rows, or nearly none."""
    # No new row scores like a memorized positive, so only the negatives show their range.
    if is_memorized and (max_negative := _find_negative_score(predictions, 0)) > -np.inf:
        return np.minimum(thresholds, max_negative + NEGATIVE_MARGIN)
    if not 0 < predictions.positive_count < RELIABLE_POSITIVES:
        return thresholds
    # A few positives with low scores can make it optimal, by chance, to predict every label.
    positive_weight = count_labels(predictions.labels, predictions.weights)[0].sum()
    max_weight = positive_weight * predictions.positive_count / POSITIVES_PER_UNIT_RATIO
    margin = FOLD_MARGIN * max(0, 1 - predictions.positive_count / POSITIVES_PER_UNIT_RATIO)
    return (
        np.maximum(thresholds, _find_negative_score(predictions, max_weight)) + margin * is_stacked
    )


def _find_negative_score(predictions: ValidationPredictions, max_weight: float) -> float:
    """Return the lowest threshold whose false positives weigh at most `max_weight`."""
    labels, scores = predictions.align_labels(), predictions.scores.copy()
    scores[get_entry_rows(labels), labels.indices] = -np.inf
    count = min(scores.size, int(max_weight / float(predictions.weights.min())) + 1)
    top = np.argpartition(-scores.ravel(), count - 1)[:count]
    top = top[np.argsort(-scores.ravel()[top])]
    weights = np.cumsum(predictions.weights[top // scores.shape[1]], dtype=np.float64)
    return float(scores.ravel()[top[weights > max_weight]].max(initial=-np.inf))
