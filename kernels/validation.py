"""The losses of a whole matrix of outputs, for validation."""

from .gather import gather_targets
from .jit import kernel
from .layout import Float32Array, Float32Matrix, Inputs, Int64Array, Objective
from .losses import compute_row_loss
from .simd import single, view


@kernel
def compute_losses(
    objective: Objective,
    outputs: Float32Matrix,
    targets: Inputs,
    rows: Int64Array,
    scratch: Float32Matrix,
    losses: Float32Array,
    gradients: Float32Matrix,
) -> None:
    """The loss and the gradient of these rows. The matrices are padded."""
    batch = view(scratch)
    gather_targets(targets, rows, batch, objective.labels, objective.floor)
    for i in range(len(rows)):
        output, gradient = view(outputs)[i], view(gradients)[i]
        losses[i] = compute_row_loss(
            objective.loss, (objective, output, batch[i], gradient, single(1))
        )
