"""From an estimator's validated parameters to a `FitConfig`, with no "auto" left."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastmll_kernels.layout import Int64Array

from ..data.hierarchy import check_edges
from ..data.task import Task
from ..data.text.encoder import TextEncoder
from ..data.training_data import TrainingData
from ..data.weights import compute_class_weights
from ..losses import as_loss
from ..model import Model
from ..scorers.network import NetworkScorer, NetworkSettings, RadialSettings
from ..scorers.network.network import count_weights
from ..scorers.network.training.centers import plan_clusterings
from ..scorers.sparse_linear import SparseLinearModel, SparseLinearSettings
from ..seeds import draw_seeds
from ..stages import Calibration, Hierarchy, Thresholds
from ..stages.stacker import Stacker, StackerSettings
from ..stages.thresholds import ThresholdRule
from ..training.config import STABLE_SETTINGS, DataProfile, FitConfig, Recipe
from .defaults import (
    Parameters,
    allows_embedding,
    clip,
    get_sparse_linear_size,
    is_scalable,
    resolve_approximations,
    resolve_from_checkpoint,
    resolve_gate_penalty,
)
from .scorer_selection import ScorerSelection, select_scorers

RULE_PARAMETERS = "threshold", "threshold_metric", "min_labels", "max_labels", "threshold_target"


class Defaults(NamedTuple):
    """How an estimator resolves "auto"."""

    resolve: Callable[[DataProfile, Parameters], Parameters]
    selects_scorers: bool  # or else it has only networks


def configure_fit(
    parameters: Parameters,
    defaults: Defaults,
    data: TrainingData,
    is_streaming: bool,
    previous: Model | None,
) -> FitConfig:
    """Whatever depends on the data stays as it is in the `previous` model."""
    task = data.signature.task
    checkpoint = previous.checkpoint if previous else None
    params = _get_explicit_parameters(parameters, task)
    auto_settings = [name for name in STABLE_SETTINGS if name not in params]
    radial = None
    if "centers" in params:  # the radial units are the hidden layer
        params |= {"hidden_layer_sizes": (), "n_sampled_labels": None}
        radial = RadialSettings(
            params.get("n_centers"), params["centers"] == "per_label", params["width"]
        )
    elif "hidden_layer_sizes" in params:  # before the statistics of each feature are computed
        hidden_sizes = map(int, np.atleast_1d(params["hidden_layer_sizes"]))
        count_weights([data.X.shape[1], *hidden_sizes, data.labels.shape[1]])
    selection = ScorerSelection()
    is_auto = (
        defaults.selects_scorers and "hidden_layer_sizes" not in params and is_scalable(params)
    )
    has_holdout = params["early_stopping"] or bool(data.validation)
    if previous:
        selection = _get_previous_selection(previous)
    elif is_auto:
        can_embed = not is_streaming and allows_embedding(params, data.labels.shape[1])
        selection = select_scorers(data, is_streaming, has_holdout and not is_streaming, can_embed)
    if selection.embeds_columns:
        params |= {"embeds_columns": True} | resolve_gate_penalty(data, checkpoint)

    class_weight = compute_class_weights(parameters["class_weight"], task, data.counts)
    if checkpoint:
        params = resolve_from_checkpoint(checkpoint, params, is_auto)
        if isinstance(parameters["class_weight"], str):  # a label is balanced only once
            is_untrained = np.isin(np.arange(len(class_weight)), checkpoint.untrained_labels)
            class_weight = np.where(is_untrained, class_weight, checkpoint.class_weight)
    if not selection.has_networks:
        n_members = checkpoint.recipe.n_members if checkpoint else 0
        params = {"hidden_layer_sizes": ()} | params | {"n_members": n_members, "scale": None}
    network = NetworkSettings(params["scale"], radial, selection.network_columns)
    profile = checkpoint.profile if checkpoint else _profile_data(data, network, selection)
    if is_auto and selection.has_networks and not checkpoint:
        network_data = data.select_columns(network.columns)
        params |= resolve_approximations(
            network_data, profile, params, has_holdout and not is_streaming
        )
    recipe = _build_recipe(defaults.resolve(profile, params), profile)

    stacker = None if previous else _configure_stacker(parameters, defaults, data)
    is_stacked = bool(previous.stacker if previous else stacker)
    scorers: dict[str, Any] = dict.fromkeys(previous.scorers if previous else ())
    if selection.has_networks:
        scorers[NetworkScorer.name] = network
    if selection.feature_weights is not None:
        is_secondary = selection.has_networks and selection.network_columns is None
        n_epochs, max_nonzeros = get_sparse_linear_size(profile, is_secondary, is_stacked)
        scorers[SparseLinearModel.name] = SparseLinearSettings(
            selection.feature_weights, min(n_epochs, recipe.max_iter), max_nonzeros
        )
        if not selection.has_networks:
            recipe = replace(recipe, max_iter=min(n_epochs, recipe.max_iter))
    stages: dict[str, Any] = dict.fromkeys([*(previous.stages if previous else ()), Hierarchy.name])
    if is_stacked and not params["calibrate"]:
        raise ValueError(
            "calibrate=False cannot apply to this text model, whose stacker is fitted to give "
            "calibrated probabilities. For a model without a stacker, pass a TF-IDF matrix as X."
        )
    # A stacker calibrates a single scorer itself.
    is_left_to_stacker = is_stacked and len(scorers) == 1 and Calibration.is_required(scorers)
    stages[Calibration.name] = bool(
        params["calibrate"] and not recipe.target_floor and not is_left_to_stacker
    )
    if stacker:
        stages[Stacker.name] = stacker
    if not task.exclusive:
        stages[Thresholds.name] = build_threshold_rule(params, task)
    seed = 0 if previous else draw_seeds(params["random_state"], 1)[0]
    return FitConfig(recipe, profile, class_weight, scorers, stages, seed, auto_settings)


def selects_stacker(parameters: Parameters, defaults: Defaults) -> bool:
    """Whether a model of free text has one. An explicit network does only with an encoder."""
    if parameters.get("text_encoder") is not None:
        return True
    is_auto = defaults.selects_scorers and _is_auto(parameters.get("hidden_layer_sizes"))
    return is_auto and is_scalable(parameters | {"loss": as_loss(parameters["loss"])})


def _configure_stacker(
    parameters: Parameters, defaults: Defaults, data: TrainingData
) -> StackerSettings | None:
    if (name := parameters.get("text_encoder")) is None:
        is_selected = data.documents and selects_stacker(parameters, defaults)
        return StackerSettings() if is_selected else None
    if not data.documents:
        raise ValueError(
            f"text_encoder={str(name)!r} needs free text, but X has no such text column."
        )
    if not as_loss(parameters["loss"]).link.has_probabilities or parameters.get("target_floor"):
        raise ValueError("text_encoder needs a loss with probabilities, and no target_floor.")
    return StackerSettings(TextEncoder.from_pretrained(name))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def build_threshold_rule(params: Parameters, task: Task) -> ThresholdRule:
    rule = ThresholdRule(**{name: params[name] for name in RULE_PARAMETERS})
    if not isinstance(threshold := params["threshold"], Mapping):
        return rule
    return rule._replace(threshold="global", manual_thresholds=resolve_thresholds(threshold, task))


def resolve_thresholds(threshold: Any, task: Task) -> Any:
    """Convert the keys of a dict `threshold` to label indices. Any other value is unchanged."""
    if not isinstance(threshold, Mapping):
        return threshold
    label_index = task.get_label_index()
    try:
        return {
            label_index[label] if label in label_index else task.find_column(label): float(value)
            for label, value in threshold.items()
        }
    except ValueError as error:  # which suggests similar names
        raise ValueError(f"In threshold, {error}") from None


def resolve_hierarchy(hierarchy: Any, task: Task, default_edges: Any = ()) -> Int64Array:
    """Convert the estimator's parameter, which is pairs, a path or None, to validated edges."""
    if isinstance(hierarchy, str | PathLike):
        from ..readers.ontology import read_ontology

        pairs = read_ontology(Path(hierarchy)).find_edges(task.names)
        if not pairs:
            raise ValueError(f"{hierarchy} has no edge among the labels, such as {task.names[:3]}.")
    else:
        pairs = (
            default_edges if hierarchy is None or task.exclusive else task.encode_edges(hierarchy)
        )
    return check_edges(None if task.exclusive else pairs, len(task.classes))


def _get_explicit_parameters(parameters: Parameters, task: Task) -> Parameters:
    """Return those that are not "auto", as Python scalars, with the `Loss` for this task."""
    params = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in parameters.items()
        if not _is_auto(value)
    }
    loss = as_loss(params["loss"])
    return params | {"loss": (task.exclusive and loss.multiclass) or loss}


def _get_previous_selection(model: Model) -> ScorerSelection:
    network: Any = model.scorers.get(NetworkScorer.name)
    linear: Any = model.scorers.get(SparseLinearModel.name)
    return ScorerSelection(
        linear and linear.feature_weights,
        bool(network),
        network and network.columns,
        bool(network) and network.networks[0].shape.is_embedded,
    )


def _profile_data(
    data: TrainingData, network: NetworkSettings, selection: ScorerSelection
) -> DataProfile:
    """Describe the data as the networks would receive it."""
    data = data.select_columns(network.columns)
    X, n_inputs = data.X, data.X.shape[1]
    nonzeros = None
    if selection.embeds_columns:
        n_inputs = len(data.signature.layout.starts)
    elif network.radial:
        n_inputs = sum(count for _, count in plan_clusterings(data, network.radial))
    elif network.scale is None:
        nonzeros = None if isinstance(X, np.ndarray) else np.count_nonzero(X.data) / X.shape[0]
    elif data.statistics.is_sparse:
        nonzeros = data.statistics.mean_row_nonzeros
    row_length = (n_inputs if nonzeros is None else nonzeros) + 1  # with the bias
    return DataProfile(
        data.counts.n_rows, n_inputs, data.labels.shape[1], row_length, nonzeros is not None
    )


def _build_recipe(params: Parameters, profile: DataProfile) -> Recipe:
    dropout, average = params["dropout"], params["average_weights"]
    params["hidden_layer_sizes"] = tuple(map(int, np.atleast_1d(params["hidden_layer_sizes"])))
    params["dropout"] = tuple(map(float, dropout if np.ndim(dropout) else (0, dropout)))
    if average is True:
        n_steps = params.get("averaging_epochs", 2) * profile.n_rows / params["batch_size"]
        params["averaging"] = 1 / clip(n_steps, 20, 2000)
    elif average:
        params["averaging"] = 1 - average
    if not 0 < (params.get("n_sampled_labels") or 0) < profile.n_labels:
        params["n_sampled_labels"] = 0
    elif not is_scalable(params):
        raise ValueError(
            "n_sampled_labels needs the loss cross_entropy or softmax, and no target_floor."
        )
    recipe = Recipe(**{f.name: params[f.name] for f in fields(Recipe) if f.name in params})
    recipe.check_target_floor(profile.n_labels)
    return recipe
