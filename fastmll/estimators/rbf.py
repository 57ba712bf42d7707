"""The radial basis network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..losses import LEAST_SQUARES, Loss
from .descriptions import documented
from .labels import SingleNetworkClassifier
from .parameters import CONSTRAINTS, make_loss_constraint


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class RBFClassifier(SingleNetworkClassifier):
    """Hidden units exp(-‖x - center‖² / 2σ²) around k-means centers, under one output layer.

    By default that layer is solved by least squares. Any other loss trains it by back-propagation.

    Examples
    --------
    >>> yeast = fastmll.datasets.load_yeast()
    >>> fastmll.RBFClassifier(50).fit(yeast.X, yeast.Y).centers_.shape
    (50, 103)
    """

    _constraints: ClassVar = CONSTRAINTS | {"loss": make_loss_constraint(LEAST_SQUARES.name)}

    n_centers: int | str = field(default="auto", kw_only=False)
    centers: str = "unlabelled"
    width: float = 1.0
    loss: str | Loss = LEAST_SQUARES.name
    batch_size: int | str = 32
    learning_rate_init: float | str = 0.01
    weight_decay: float | str = 0.05
    threshold: str | float | Mapping[Any, float] = "natural"

    def _get_radial_units(self) -> tuple[Any, float]:
        scorer: Any = self._model.primary_scorer
        return scorer.get_radial_units(is_unscaled=self.scale is None)

    @property
    def centers_(self) -> Any:
        """The centers, in scaled features."""
        return self._get_radial_units()[0]

    @property
    def sigma_(self) -> float:
        """The units' width."""
        return self._get_radial_units()[1]
