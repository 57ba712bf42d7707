"""Detecting a batch of `partial_fit` whose rows were collected as examples of some labels."""

import numpy as np

from fastmll_kernels.layout import Int64Array

from ..data.training_data import TrainingData
from .context import FitContext

MIN_EARLIER_ROWS = 10
MIN_POSITIVE_ROWS, MIN_POSITIVE_RATE = 2, 0.05  # of a label that is not in nearly every row
MIN_RATE_RATIO = 3  # of the batch's positive rate to the earlier one
MAX_EARLIER_RATIO = 5  # of the earlier positive rows to the batch's; more are not outweighed
MAX_P_VALUE = 1e-3
MIN_LABELED_FRACTION = 0.25
MIN_TESTED_FRACTION = 0.2  # disjoint labels that cover a batch give at least 0.25
SUFFICIENT_NEGATIVE_ROWS = 100


def find_oversampled_labels(data: TrainingData, context: FitContext) -> Int64Array:
    """Return the recent labels that are too frequent for a random sample, and lack negatives."""
    earlier = context.previous and context.previous.counts
    counts, no_labels = data.counts, np.zeros(0, np.int64)
    if not earlier or earlier.n_rows < MIN_EARLIER_ROWS:
        return no_labels
    rates = counts.positive / np.maximum(counts.known, 1e-30)
    earlier_rates = earlier.positive / max(earlier.known.max(), 1e-30)
    # Were the order random, each positive row would be in the batch with this probability.
    n_positives = rates * counts.n_rows
    probability = counts.n_rows / (counts.n_rows + earlier.n_rows)
    log_p_values = n_positives * np.log(probability * (1 + earlier.positive / (n_positives + 1)))
    is_frequent = (n_positives >= MIN_POSITIVE_ROWS) & (rates >= MIN_POSITIVE_RATE)
    is_frequent &= (log_p_values < np.log(MAX_P_VALUE)) & (rates > MIN_RATE_RATIO * earlier_rates)
    is_frequent &= earlier.positive < MAX_EARLIER_RATIO * counts.positive
    is_frequent |= (earlier.positive == 0) & (rates > 1 - MIN_LABELED_FRACTION)
    # Without probabilities, the thresholds depend on the scores of all but the added labels.
    is_unused = (earlier.positive == 0) & context.config.recipe.loss.link.has_probabilities
    is_frequent &= is_unused | (earlier.known < earlier.known.max() * (1 - 1e-6))
    if not len(labels := np.flatnonzero(is_frequent)):
        return no_labels
    unlabeled_fraction = data.mask_negative_rows(labels).mean()
    if unlabeled_fraction >= 1 - MIN_LABELED_FRACTION:
        return no_labels
    # In a random sample with common labels, some rows have none, about as if they were independent.
    expected_fraction = np.prod(1 - rates[labels])
    is_random = (
        2 * unlabeled_fraction >= expected_fraction or expected_fraction < MIN_TESTED_FRACTION
    )
    has_negatives = counts.n_rows - n_positives[labels].max() >= SUFFICIENT_NEGATIVE_ROWS
    return no_labels if is_random and has_negatives else labels
