"""The valid values of each parameter, in one table for all the estimators."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ..losses import LOSSES, CustomLoss, as_loss
from ..parallel import is_valid_n_jobs
from ..scorers.network.network import ACTIVATIONS
from ..scorers.network.scaler import METHODS
from ..scorers.network.training.drivers import SOLVERS
from ..scorers.network.training.early_stopping import STOPPING_METRICS
from ..stages.thresholds.report import TARGET_METRICS
from ..stages.thresholds.search import METRICS, PER_LABEL_METRICS
from ..stages.thresholds.stage import RULES

MAX_MEMBERS = 1000
MAX_LAYERS = 1000


class Constraint(NamedTuple):
    description: str
    is_met: Callable[[Any], bool]

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            f"{self.description} or {other.description}",
            lambda value: self.is_met(value) or other.is_met(value),
        )


def _allow_numbers(
    description: str, predicate: Callable[[Any], bool], base: Any = Real
) -> Constraint:
    return Constraint(
        description, lambda v: isinstance(v, base) and not isinstance(v, bool) and predicate(v)
    )


def _allow_integers(low: int, high: int = 2**62) -> Constraint:
    bounds = f">= {low}" if high == 2**62 else f"from {low} to {high}"
    return _allow_numbers(f"an integer {bounds}", lambda v: low <= int(v) <= high, Integral)


def _allow_options(*options: Any) -> Constraint:
    return Constraint(
        ", ".join(map(repr, options)), lambda v: (v is None or isinstance(v, str)) and v in options
    )


def _allow_sequences(description: str, item: Constraint, lengths: range) -> Constraint:
    def is_met(value: Any) -> bool:
        is_sequence = isinstance(value, list | tuple) or (
            isinstance(value, np.ndarray) and value.ndim == 1
        )
        return is_sequence and len(value) in lengths and all(map(item.is_met, value))

    return Constraint(description, is_met)


def make_loss_constraint(*other_names: str, exclusive: bool = False) -> Constraint:
    names = [name for name, loss in LOSSES.items() if loss.link.exclusive == exclusive]
    return _allow_options(*other_names, *names) | Constraint(
        "a function under @fastmll.custom_loss" + '(link="softmax")' * exclusive,
        lambda v: isinstance(v, CustomLoss) and (v.link.exclusive or not exclusive),
    )


_AUTO = _allow_options("auto")
_NONE = _allow_options(None)
_BOOLEAN = Constraint("True or False", lambda v: isinstance(v, bool | np.bool_))
_PATH = Constraint("a path", lambda v: isinstance(v, str | PathLike))
_COUNT = _allow_integers(1)
_FRACTION = _allow_numbers("a number in [0, 1)", lambda v: 0 <= v < 1)
_POSITIVE = _allow_numbers("a positive number", lambda v: 0 < float(v) < 1e30)
_FINITE = _allow_numbers("a finite number", math.isfinite)
_LABEL_THRESHOLDS = Constraint(
    "a dict of such numbers by label",
    lambda v: isinstance(v, Mapping) and all(map(_FINITE.is_met, v.values())),
)
_GENERATOR = Constraint(
    "a NumPy generator", lambda v: isinstance(v, np.random.RandomState | np.random.Generator)
)

CONSTRAINTS = {
    "loss": make_loss_constraint(),
    "hidden_layer_sizes": _AUTO
    | _COUNT
    | _allow_sequences("a list of them", _COUNT, range(MAX_LAYERS)),
    "activation": _allow_options(*ACTIVATIONS),
    "solver": _allow_options(*SOLVERS),
    "batch_size": _AUTO | _COUNT,
    "learning_rate_init": _AUTO | _POSITIVE,
    "momentum": _FRACTION,
    "weight_decay": _AUTO | _allow_numbers("a number >= 0", lambda v: 0 <= float(v) < 1e30),
    "dropout": _AUTO | _FRACTION | _allow_sequences("a pair of them", _FRACTION, range(2, 3)),
    "average_weights": _BOOLEAN | _FRACTION,
    "max_iter": _AUTO | _COUNT,
    "calibrate": _BOOLEAN,
    "shuffle": _BOOLEAN,
    "n_sampled_labels": _AUTO | _NONE | _allow_integers(16),
    "n_members": _AUTO | _allow_integers(1, MAX_MEMBERS),
    "early_stopping": _BOOLEAN,
    "validation_fraction": _AUTO | _allow_numbers("a number in (0, 0.5]", lambda v: 0 < v <= 0.5),
    "n_iter_no_change": _AUTO | _COUNT,
    "restore_best_weights": _AUTO | _BOOLEAN,
    "stopping_metric": _allow_options("auto", *STOPPING_METRICS),
    "top_k": _COUNT,
    "target_floor": _FRACTION,
    "scale": _allow_options(*METHODS),
    "threshold": _allow_options(*RULES) | _FINITE | _LABEL_THRESHOLDS,
    "threshold_metric": _allow_options(*METRICS, *TARGET_METRICS),
    "threshold_target": _allow_numbers("a number in (0, 1)", lambda v: 0 < v < 1),
    "min_labels": _allow_integers(0),
    "max_labels": _NONE | _COUNT,
    "centers": _allow_options("unlabelled", "per_label"),
    "n_centers": _AUTO | _COUNT,
    "width": _POSITIVE,
    "label_descriptions": _NONE | _PATH | Constraint("a dict", lambda v: hasattr(v, "items")),
    "text_encoder": _NONE | Constraint("a model's name", lambda v: isinstance(v, str)) | _PATH,
    "random_state": _NONE | _allow_integers(0, 2**64) | _GENERATOR,
    "n_jobs": Constraint("None or a nonzero integer", is_valid_n_jobs),
    "verbose": _BOOLEAN | _allow_integers(0),
}


def check_parameters(
    values: Mapping[str, Any], constraints: Mapping[str, Constraint], owner: str
) -> None:
    for name, (description, is_met) in constraints.items():
        if name in values and not is_met(values[name]):
            raise ValueError(f"{owner}'s {name} must be {description}, got {values[name]!r}.")
    if "threshold" in values:
        _check_threshold_rule(values)


def _check_threshold_rule(values: Mapping[str, Any]) -> None:
    threshold, metric = values["threshold"], values["threshold_metric"]
    min_labels, max_labels = values["min_labels"], values["max_labels"]
    if max_labels is not None and min_labels > max_labels:
        raise ValueError(f"min_labels ({min_labels}) must not exceed max_labels ({max_labels}).")
    if threshold == "per_label" and metric not in (metrics := PER_LABEL_METRICS + TARGET_METRICS):
        raise ValueError(
            f"threshold='per_label' needs threshold_metric in {metrics}, got {metric!r}."
        )
    is_search = isinstance(threshold, Mapping) or threshold in ("global", "per_label")
    limit = {"precision": "min_labels", "recall": "max_labels"}.get(metric)
    if is_search and limit and values[limit]:
        raise ValueError(
            f"{limit}={values[limit]} overrides the threshold, and would invalidate the bound of "
            f"threshold_metric={metric!r}. Set only one of them."
        )
    if as_loss(values["loss"]).link.has_probabilities and not isinstance(threshold, str):
        for value in threshold.values() if isinstance(threshold, Mapping) else [threshold]:
            if not 0 <= value <= 1:
                raise ValueError(f"threshold is a probability, and must be in [0, 1], got {value}.")
