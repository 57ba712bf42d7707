"""Classes and soft targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import ClassVar

from ..losses import Loss
from .base import BaseClassifier
from .descriptions import documented
from .parameters import CONSTRAINTS, make_loss_constraint


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxClassifier(BaseClassifier):
    """An ensemble of softmax networks, for class labels of any type or rows of probabilities.

    For a row's target distribution η and output logits y, training minimizes

        -Σ η_k y_k + ln Σ exp(y_k).

    Examples
    --------
    >>> model = fastmll.SoftmaxClassifier().fit([[0], [1]], [[0.9, 0.1], [0.2, 0.8]])
    >>> model.predict([[0], [1]]).tolist()
    [0, 1]
    """

    _constraints: ClassVar = CONSTRAINTS | {"loss": make_loss_constraint(exclusive=True)}

    hidden_layer_sizes: int | Sequence[int] | str = field(default="auto", kw_only=False)
    activation: str = "relu"
    n_sampled_labels: int | str | None = "auto"
    text_encoder: str | PathLike[str] | None = None
    loss: str | Loss = "softmax"
    target_floor: float = 0.0
