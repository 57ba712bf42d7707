"""Where a model's labels move when more are added."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from .signature import Signature

UNTRAINED_SCORE = -30.0  # an added label's score until it is trained: a probability of about 0


class LabelIndexMap(NamedTuple):
    """The indices of the old labels and of the new ones among all the labels."""

    old: Int64Array
    new: Int64Array
    signature: Signature  # with all the labels

    @classmethod
    def from_signatures(cls, previous: Signature, signature: Signature) -> Self:
        old = np.arange(previous.n_labels)
        if not signature.task.label_names:
            old = np.searchsorted(signature.task.classes, previous.task.classes)
        return cls(old, np.setdiff1d(np.arange(signature.n_labels), old), signature)

    def expand_label_axis(self, values: NDArray[Any], fill: Any = 0) -> NDArray[Any]:
        """The label axis is the last."""
        result = np.empty((*values.shape[:-1], len(self.old) + len(self.new)), values.dtype)
        result[..., self.old] = values
        result[..., self.new] = fill
        return result
