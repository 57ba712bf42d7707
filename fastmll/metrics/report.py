"""Precision, recall and F1 by label, and by label frequency."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .accumulators import compute_set_metrics

FREQUENCY_BANDS = {"1,000+": 1000, "100-999": 100, "10-99": 10, "1-9": 1, "0": 0}  # minimum rows


def _build_record(counts: NDArray[Any]) -> dict[str, float]:
    metrics = {name: float(value) for name, value in compute_set_metrics(counts).items()}
    return {"support": int(counts[1]), **metrics}


def build_label_report(counts: NDArray[Any], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the labels that have support, by descending support.

    `counts` has each label's true positives, support and predictions.
    """
    order = np.argsort(-counts[:, 1], stable=True)[: np.count_nonzero(counts[:, 1])]
    return {names[label]: _build_record(counts[label]) for label in order.tolist()}


def build_frequency_report(
    counts: NDArray[Any], frequencies: NDArray[Any]
) -> dict[str, dict[str, Any]]:
    """Pool the labels of each frequency band, including those that are only predicted."""
    report, is_remaining = {}, counts.any(axis=1)
    for name, minimum in FREQUENCY_BANDS.items():
        if (is_member := is_remaining & (np.ceil(frequencies) >= minimum)).any():
            record = _build_record(counts[is_member].sum(axis=0))
            report[name] = {"labels": int(is_member.sum()), **record}
            is_remaining &= ~is_member
    return report
