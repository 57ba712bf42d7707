"""The loss registry. A new loss needs an entry here, a kernel and a reference formula."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmll_kernels import layout
from fastmll_kernels.entry_points import compute_losses
from fastmll_kernels.layout import Float32Array, Inputs, Objective
from fastmll_kernels.target import round_up_to_vectors

from ..data.matrices import get_csr_arrays
from ..data.targets import Labels, sum_rows
from .links import IDENTITY, LOGISTIC, SOFTMAX, TANH, Link


@dataclass(frozen=True, repr=False)
class Loss:
    name: str
    link: Link
    kernel: int  # its code in the kernels' layout
    pairwise: bool = False  # a row has no gradient unless it has a positive and a negative label
    top_k: int | None = None  # overrides the estimator's `top_k`
    multiclass: Loss | None = None  # the replacement for multiclass targets
    closed_form: bool = False
    supports_label_sampling: bool = False  # and the sparse linear model, for very many labels

    def __repr__(self) -> str:
        return self.name

    @property
    def activation(self) -> str:
        """The activation applied to the outputs before the loss kernel."""
        return self.link.activation

    def has_gradient(self, labels: Labels) -> NDArray[np.bool_]:
        """Return the mask of the rows that contribute a gradient."""
        positives = sum_rows(labels, labels.data > 0)
        negatives = labels.shape[1] - np.diff(labels.indptr)
        return (positives > 0) & (negatives > 0) if self.pairwise else positives + negatives > 0

    def check_targets(self, labels: Labels, class_weight: NDArray[Any]) -> None:
        """Raise ValueError if this loss cannot train on `labels`."""

    def make_objective(
        self, class_weight: NDArray[Any], top_k: int = 1, floor: float = 0
    ) -> Objective:
        """Return the kernel representation of the loss, valid only in this process."""
        padded = layout.allocate_aligned(round_up_to_vectors(len(class_weight)))
        padded[: len(class_weight)] = class_weight
        top_k = int(min(self.top_k or top_k, len(padded)))
        return Objective(self.kernel, 0, len(class_weight), top_k, float(floor), padded)


_SOFTMAX = Loss("softmax", SOFTMAX, layout.SOFTMAX, supports_label_sampling=True)
LOSSES = {
    loss.name: loss
    for loss in (
        Loss("bpmll", TANH, layout.BPMLL, pairwise=True),
        Loss("bpmll_max", TANH, layout.BPMLL_TOP_K, pairwise=True, top_k=1),
        Loss("bpmll_top_k", TANH, layout.BPMLL_TOP_K, pairwise=True),
        Loss("squared", TANH, layout.SQUARED),
        Loss(
            "cross_entropy",
            LOGISTIC,
            layout.CROSS_ENTROPY,
            multiclass=_SOFTMAX,
            supports_label_sampling=True,
        ),
        Loss("zlpr", IDENTITY, layout.ZLPR),
        _SOFTMAX,
    )
}
LEAST_SQUARES = Loss("least_squares", IDENTITY, layout.SQUARED, closed_form=True)


def to_kernel_targets(labels: Labels) -> Inputs:
    """Densify narrow or dense labels, since scattering entries causes branch mispredictions."""
    row_count, label_count = labels.shape
    if label_count > 32 and 8 * labels.nnz < row_count * label_count:
        return Inputs(layout.EMPTY_DENSE, get_csr_arrays(labels))
    dense = layout.allocate_rows(row_count, round_up_to_vectors(label_count))
    sparse.csr_array((labels.data, labels.indices, labels.indptr), dense.shape).toarray(out=dense)
    dense[:, label_count:] = np.nan
    return Inputs(dense, layout.EMPTY_CSR)


def evaluate_loss(
    objective: Objective, outputs: Float32Array, targets: Inputs
) -> tuple[Float32Array, Float32Array]:
    """Return each row's loss and pre-activation gradient. `outputs` must be padded."""
    rows = np.arange(len(outputs))
    values = np.empty(len(rows), np.float32)
    gradients = np.empty_like(outputs)
    scratch = np.empty((len(rows), len(objective.class_weight)), np.float32)
    compute_losses(objective, outputs, targets, rows, scratch, values, gradients)
    return values, gradients[:, : objective.labels]
