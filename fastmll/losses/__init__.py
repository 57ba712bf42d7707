"""Loss functions, their links, and the targets that they accept."""

from .custom import CustomLoss, as_loss, custom_loss, loss_from_json, loss_to_json
from .links import LINKS, Link
from .loss import LEAST_SQUARES, LOSSES, Loss, evaluate_loss, to_kernel_targets

__all__ = [
    "LEAST_SQUARES",
    "LINKS",
    "LOSSES",
    "CustomLoss",
    "Link",
    "Loss",
    "as_loss",
    "custom_loss",
    "evaluate_loss",
    "loss_from_json",
    "loss_to_json",
    "to_kernel_targets",
]
