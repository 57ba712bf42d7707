"""BP-MLL as published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..losses import Loss
from .configuration import Defaults
from .defaults import resolve_bpmll
from .descriptions import documented
from .labels import SingleNetworkClassifier


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BPMLLClassifier(SingleNetworkClassifier):
    """Back-propagation for multi-label learning (Zhang and Zhou, 2006).

    A tanh network, trained by one SGD update after each row on the error

        E = mean over true labels k and false labels l of exp(-(c_k - c_l)),

    and a threshold that is a linear function of the outputs c. The defaults are the published
    ones: hidden units for 20% of the inputs (here at least 8 and at most 512), a learning rate of
    0.05 and 100 epochs. `loss="squared"` is the classic multilayer perceptron.

    Examples
    --------
    >>> yeast = fastmll.datasets.load_yeast()
    >>> fastmll.BPMLLClassifier().fit(yeast.X, yeast.Y).predict(yeast.X).shape
    (2417, 14)
    """

    _defaults: ClassVar = Defaults(resolve_bpmll, selects_scorers=False)

    hidden_layer_sizes: int | Sequence[int] | str = field(default="auto", kw_only=False)
    activation: str = "tanh"
    loss: str | Loss = "bpmll"
    solver: str = "sgd"
    batch_size: int | str = 1
    learning_rate_init: float | str = 0.05
    momentum: float = 0.0
    weight_decay: float | str = 0.002
    average_weights: bool | float = False
    threshold: str | float | Mapping[Any, float] = "linear"
