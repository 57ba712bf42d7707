"""Validation of sample weights and class weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .targets import LabelCounts
from .task import Task


def check_weights(values: Any, count: int, name: str = "sample_weight") -> NDArray[np.float64]:
    try:
        weights = np.asarray(1.0 if values is None else values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric: {error}") from None
    if weights.shape not in ((), (count,)):
        raise ValueError(f"{name} must have shape ({count},), got {weights.shape}.")
    weights = np.broadcast_to(weights, count)
    if (is_invalid := ~((weights >= 0) & (weights < 1e30))).any():
        index = is_invalid.argmax()
        raise ValueError(f"{name}[{index}] must be finite and non-negative, got {weights[index]}.")
    if not weights.any():
        raise ValueError(f"Every weight in {name} is zero; at least one must be positive.")
    return weights


def find_used_rows(sample_weight: Any, count: int) -> NDArray[np.int64] | None:
    """Return the rows of nonzero weight, or None if that is all."""
    if sample_weight is None or (weights := check_weights(sample_weight, count)).all():
        return None
    return np.flatnonzero(weights)


def compute_class_weights(
    class_weight: Any, task: Task, counts: LabelCounts
) -> NDArray[np.float64]:
    """Return the weight of each label's positive samples."""
    count = len(task.classes)
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(
                f"class_weight must be 'balanced', a dict or an array, got {class_weight!r}."
            )
        positive = counts.positive
        target = counts.known / count if task.exclusive else counts.known - positive
        return np.divide(target, positive, out=np.ones(count), where=(positive > 0) & (target > 0))
    if hasattr(class_weight, "to_dict"):  # a Series is matched by its index
        class_weight = class_weight.to_dict()
    if isinstance(class_weight, Mapping):
        label_index = task.get_label_index()
        by_column = {label_index[key]: w for key, w in class_weight.items() if key in label_index}
        unknown = [key for key in class_weight if key not in label_index]
        # As in scikit-learn, a fold may lack a class if every class in the fold has a weight.
        if unknown and len(by_column) < count:
            raise ValueError(f"class_weight contains unknown labels: {unknown[:5]}.")
        class_weight = [by_column.get(column, 1) for column in range(count)]
    return np.array(check_weights(class_weight, count, "class_weight"))
