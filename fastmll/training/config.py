"""The settings of one call of `fit` or `partial_fit`, and those that a model keeps to resume."""

import math
from dataclasses import asdict, astuple, dataclass, field, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array, Objective

from ..data.fingerprints import SeenRows
from ..io.archive import Archive, from_json, require, to_json
from ..losses import Loss, loss_from_json, loss_to_json

MAX_DECAY_STEP = 0.5  # of learning_rate_init × weight_decay
# An update keeps these "auto" values, even if a later version's defaults differ.
STABLE_SETTINGS = "batch_size", "learning_rate_init", "dropout"


@dataclass(frozen=True)
class DataProfile:
    """The shape of the training data, on which the defaults depend."""

    n_rows: int
    n_features: int
    n_labels: int
    mean_row_nonzeros: float  # the inputs per row that the kernels visit, with the bias
    is_sparse: bool


@dataclass(frozen=True)
class Recipe:
    """The estimator's parameters of the same names, with each "auto" resolved."""

    loss: Loss
    hidden_layer_sizes: tuple[int, ...] = ()
    activation: str = "relu"
    hidden_bias: float = 0.0  # initial, in standard deviations of a layer's pre-activations
    solver: str = "adam"
    batch_size: int = 32
    learning_rate_init: float = 0.002
    momentum: float = 0.0
    weight_decay: float = 0.0
    dropout: tuple[float, float] = (0.0, 0.0)  # inputs, hidden units
    averaging: float = 0.0  # the rate of the weights' moving average per step; 0 disables it
    max_iter: int = 100
    shuffle: bool = True
    n_members: int = 1
    early_stopping: bool = False
    validation_fraction: float = 0.2
    n_iter_no_change: int = 10
    tolerance: float = 1e-3  # a smaller fraction of the improvement so far counts as no change
    restore_best_weights: bool = True
    final_epoch_fraction: float = 0.0  # of their epochs, that stopped members add on all rows
    stopping_metric: str = "loss"
    top_k: int = 1
    target_floor: float = 0.0
    n_sampled_labels: int = 0  # 0 disables sampling
    delta_threshold: float = 0.0  # smaller output deltas are rounded at random, to it or to 0
    decorrelates_inputs: bool = False  # during `fit`
    embeds_columns: bool = False  # an embedding layer precedes the hidden layers
    gate_penalty: float = 0.0  # the L1 penalty on that layer's gates
    gate_penalty_exponent: float = 0.0  # a column's penalty is divided by its gate to this power

    def __post_init__(self) -> None:
        if (decay_step := self.learning_rate_init * self.weight_decay) > MAX_DECAY_STEP:
            raise ValueError(
                f"learning_rate_init × weight_decay must be at most {MAX_DECAY_STEP}, got "
                f"{decay_step:g}. Each step multiplies the weights by 1 minus that product, so "
                "they would vanish in epoch 1. Lower the learning rate."
            )

    def check_target_floor(self, n_classes: int) -> None:
        if self.target_floor * n_classes >= 1:
            raise ValueError(
                f"target_floor × classes must be under 1, got {self.target_floor} × {n_classes}."
            )

    @property
    def n_folds(self) -> int:
        return math.ceil(1 / self.validation_fraction - 1e-9)


@dataclass(frozen=True)
class FitConfig:
    recipe: Recipe
    profile: DataProfile
    class_weight: NDArray[np.float64]  # for each label
    scorers: dict[str, Any]  # each scorer's registered name, and the settings that its class takes
    stages: dict[str, Any]  # likewise
    seed: int
    auto_settings: list[str]  # for the checkpoint

    def make_objective(self) -> Objective:
        recipe = self.recipe
        return recipe.loss.make_objective(self.class_weight, recipe.top_k, recipe.target_floor)


@dataclass(frozen=True)
class Checkpoint:
    """What `partial_fit` needs beyond the state of each scorer and stage."""

    recipe: Recipe
    auto_settings: list[str]  # the names in `STABLE_SETTINGS` whose values "auto" selected
    # The first training data fixes the next three.
    profile: DataProfile
    class_weight: NDArray[np.float64]
    weight_unit: float
    # Labels from `add_labels` that have had no positive row yet.
    untrained_labels: Int64Array
    seen_rows: SeenRows = field(default_factory=SeenRows.from_no_rows)

    def find_new_labels(self, positive_counts: NDArray[Any]) -> Int64Array:
        """Return the untrained labels that have positive rows by these counts."""
        return self.untrained_labels[positive_counts[self.untrained_labels] > 0]

    def save(self, archive: Archive) -> None:
        recipe = {name: to_json(value) for name, value in vars(self.recipe).items()}
        archive.metadata |= {
            "recipe": recipe | {"loss": loss_to_json(self.recipe.loss)},
            "auto_settings": self.auto_settings,
            "profile": asdict(self.profile),
            "weight_unit": self.weight_unit,
        }
        archive["class_weight"] = self.class_weight
        archive["untrained_labels"] = self.untrained_labels
        archive["fingerprints"] = self.seen_rows.fingerprints

    @classmethod
    def load(cls, archive: Archive, n_labels: int) -> Self:
        recipe = {name: from_json(value) for name, value in archive.metadata["recipe"].items()}
        for setting in fields(Recipe)[1:]:  # after the loss
            name, default = setting.name, setting.default
            expected = Real if isinstance(default, Real) else type(default)
            is_valid = isinstance(recipe.get(name, default), expected)
            require(is_valid, f"checkpoint.recipe.{name} must be of type {expected.__name__}")
        profile = DataProfile(**archive.metadata["profile"])
        require(
            profile.n_labels <= n_labels and all(1 <= n < 2**63 for n in astuple(profile)[:-1]),
            f"checkpoint.profile must have positive sizes and at most {n_labels} labels",
        )
        untrained_labels = archive.get_array("untrained_labels", np.int64, None)
        require(
            set(untrained_labels.tolist()) < set(range(n_labels)),
            "checkpoint.untrained_labels must be a proper subset of the label indices",
        )
        return cls(
            Recipe(loss_from_json(recipe.pop("loss")), **recipe),
            [name for name in STABLE_SETTINGS if name in archive.metadata["auto_settings"]],
            profile,
            archive.get_array("class_weight", np.float64, n_labels),
            float(archive.metadata["weight_unit"]),
            np.unique(untrained_labels),
            SeenRows(np.sort(archive.get_array("fingerprints", np.uint32, None))),
        )
