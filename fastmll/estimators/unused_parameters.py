"""Which parameters cannot affect a model, in one table for the warnings and for `recipe_`."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..diagnostics import warn_caller
from ..stages.thresholds import ThresholdRule, Thresholds
from ..training.config import FitConfig, Recipe
from .configuration import RULE_PARAMETERS

# Each group has parameters, and the fields of `Recipe` that derive from them.
_SOLVER = (
    *("solver", "batch_size", "learning_rate_init", "momentum", "weight_decay", "dropout"),
    *("average_weights", "averaging", "n_members", "n_sampled_labels"),
)
_STOPPING = (
    *("validation_fraction", "n_iter_no_change", "restore_best_weights"),
    *("tolerance", "final_epoch_fraction"),
)
_VALIDATION = *_STOPPING, "early_stopping", "stopping_metric"
_HIDDEN = "activation", "hidden_bias"

# A value that turns a feature off is honoured by a model without that feature.
_DISABLING_VALUES = {
    "average_weights": False,
    "dropout": 0,
    "early_stopping": False,
    "n_members": 1,
    "n_sampled_labels": None,
    "restore_best_weights": False,
    "scale": None,
    "shuffle": False,
    "weight_decay": 0,
}


class Unused(NamedTuple):
    names: tuple[str, ...]
    reason: str


def list_unused_by_recipe(recipe: Recipe, is_validated: bool) -> Iterator[Unused]:
    """The first reason for a parameter is the one to report."""
    if not recipe.n_members:
        yield Unused(
            (*_SOLVER, *_VALIDATION, *_HIDDEN, "scale"),
            "hidden_layer_sizes='auto' selected the sparse linear model for this X, and no "
            "network. To train networks, set hidden_layer_sizes",
        )
    if recipe.loss.closed_form:
        yield Unused(
            (*_SOLVER, *_VALIDATION, "max_iter", "shuffle"),
            f"loss={recipe.loss.name!r} is solved in closed form",
        )
    if recipe.solver != "sgd":
        yield Unused(("momentum",), "solver is not 'sgd'")
    if recipe.loss.name != "bpmll_top_k":
        yield Unused(("top_k",), "loss is not 'bpmll_top_k'")
    if not recipe.early_stopping:
        names = _STOPPING if is_validated else (*_STOPPING, "stopping_metric")
        yield Unused(names, "early_stopping is False")
    if not recipe.hidden_layer_sizes:
        yield Unused(_HIDDEN, "the network has no hidden layer")


def list_unused_by_rule(rule: ThresholdRule | None) -> Iterator[Unused]:
    if not rule:
        yield Unused((*RULE_PARAMETERS, "hierarchy"), "y has one class for each row")
    elif not rule.is_search:
        yield Unused(
            ("threshold_metric", "threshold_target"),
            f"threshold={rule.threshold!r} is not tuned for a metric, unlike 'global' and "
            "'per_label'",
        )
    elif not rule.has_target:
        yield Unused(("threshold_target",), "threshold_metric is not 'precision' or 'recall'")


def list_unused_by_fit(
    config: FitConfig, max_iter: Any, has_validation_set: bool, starts_stream: bool
) -> Iterator[Unused]:
    """`max_iter` is the parameter. `starts_stream` is true in a first `partial_fit`."""
    recipe = config.recipe
    yield from list_unused_by_recipe(recipe, has_validation_set)
    yield from list_unused_by_rule(config.stages.get(Thresholds.name))
    if starts_stream:
        yield Unused((*_VALIDATION, "max_iter"), "partial_fit trains for one epoch")
    if has_validation_set:
        yield Unused(("validation_fraction",), "X_val is the validation set")
    if not (recipe.hidden_layer_sizes or recipe.dropout[0]):
        yield Unused(("dropout",), "the network has no hidden layer. Pass a pair to drop inputs")
    if not recipe.n_members and max_iter != recipe.max_iter:
        reason = f"the sparse linear model trains for at most {recipe.max_iter} epochs on this X"
        yield Unused(("max_iter",), reason)


def warn_of_unused(parameters: Mapping[str, Any], *groups: Unused) -> None:
    """`parameters` are those that the user has set."""
    remaining = {
        name: value
        for name, value in parameters.items()
        if not (name in _DISABLING_VALUES and is_same_value(value, _DISABLING_VALUES[name]))
    }
    for group in groups:
        if names := [name for name in remaining if name in group.names]:
            subject = f"{', '.join(names)} {'has' if len(names) == 1 else 'have'}"
            warn_caller(f"{subject} no effect, since {group.reason}.")
            remaining = {name: value for name, value in remaining.items() if name not in names}


def is_same_value(value: Any, scalar: Any) -> bool:
    """`value` may be an array or a frame, whose comparison gives no boolean."""
    return value is scalar or (np.isscalar(value) and bool(value == scalar))


def describe_recipe(recipe: Recipe, is_validated: bool) -> Recipe:
    """Return a copy with the loss's name, and with None for each unused field that is enabled."""
    groups = list_unused_by_recipe(recipe, is_validated)
    unused = {name for group in groups for name in group.names}
    changes = {name: None for name, value in vars(recipe).items() if value and name in unused}
    description = copy(recipe)
    vars(description).update(changes, loss=recipe.loss.name)  # `replace` would validate them
    return description
