"""The steps of `fit` and of `partial_fit` for an ensemble of networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ....data.matrices import BLOCK_ELEMENTS, subsample_rows
from ....data.statistics import ColumnStatistics
from ....data.training_data import TrainingData
from ....training.config import FitConfig, Recipe
from ....training.context import FitContext
from ....training.splits import SplitPlan
from ...base import FittedScorer
from ..binner import Binner
from ..scaler import IMPUTED_VALUE
from ..scorer import NetworkScorer, NetworkSettings
from ..state import NetworkTrainingState, OptimizerState
from ..transform import Transform
from .binning import fit_binner
from .centers import fit_basis
from .decorrelation import Decorrelator
from .early_stopping import Validator
from .initialization import initialize_states
from .least_squares import solve_output_layer
from .level_assignment import assign_levels
from .loader import Loader
from .members import Job, train_networks
from .new_labels import prepare_new_labels
from .rebinning import update_binner
from .scale_drift import detect_scale_drift
from .scaling import extend_scaler, fit_scaler

MAX_UPDATE_EPOCHS = 10
LONG_TRAINING_EPOCHS = 36  # members that stop sooner have met noise, which more epochs would fit


def fit_ensemble(plan: SplitPlan, settings: NetworkSettings, context: FitContext) -> FittedScorer:
    config = context.config
    data = plan.data.select_columns(settings.columns)
    transform: Transform | Binner
    decorrelator = None
    if config.recipe.embeds_columns:
        transform, cross_fitted = fit_binner(data, config.seed)
        loader = Loader(data, cross_fitted)
    else:
        transform = _fit_transform(data, settings, config)
        if config.recipe.decorrelates_inputs:
            decorrelator = Decorrelator.fit(data, transform)
        loader = Loader(data, decorrelator or transform)

    def build_scorer(members: Sequence[NetworkTrainingState]) -> NetworkScorer:
        members = list(map(decorrelator.fold_into, members)) if decorrelator else members
        return NetworkScorer.from_states(transform, settings.columns, members)

    if config.recipe.loss.closed_form:
        network = solve_output_layer(loader, config.class_weight)
        state = NetworkTrainingState(OptimizerState.from_network(network, config.seed), network)
        return FittedScorer(build_scorer([state]), (), loader.get_inputs)

    rows = [data.rows] * config.recipe.n_members
    validators: Sequence[Validator | None] = [None] * len(rows)
    if data.validation and plan.stopping_rows is not None:
        validation_loader = Loader(data.validation, decorrelator or transform)
        validator = Validator(
            validation_loader, plan.stopping_rows, config, data.counts.positive > 0
        )
        validators = [validator] * len(rows)
    elif plan.member_splits:
        rows = [split.train_indices for split in plan.member_splits]
        validators = [
            Validator(loader, holdout, config, data.find_present_labels(train))
            for train, holdout in plan.member_splits
        ]
    jobs = list(map(Job, initialize_states(loader, config, rows), rows, validators, strict=True))
    members = train_networks(jobs, loader, context, build_scorer)
    fold_scorers = [build_scorer([member]) for member in members if plan.member_splits]
    if plan.member_splits and (n_epochs := _count_final_epochs(members, config.recipe)):
        # The held-out rows have a fifth of each rare label's positives.
        jobs = [Job(member.optimizer.copy(), data.rows, None, member.losses) for member in members]
        finished = train_networks(
            jobs, loader, context.with_recipe(max_iter=n_epochs), build_scorer
        )
        states = [member.optimizer.restart_from(member.network) for member in finished]
        members = [
            replace(stopped, optimizer=state, network=state.get_network(), losses=member.losses)
            for stopped, member, state in zip(members, finished, states, strict=True)
        ]
    input_cache = None if decorrelator else loader.get_inputs
    return FittedScorer(build_scorer(members), fold_scorers, input_cache)


def update_ensemble(
    previous: NetworkScorer | None,
    data: TrainingData,
    settings: NetworkSettings,
    context: FitContext,
) -> FittedScorer:
    """Train copies of the members on one batch."""
    config = context.config
    data = data.select_columns(settings.columns)
    nonzero_runs = np.zeros((4, 0))
    if previous:
        states = _resume_states(previous, context)
        transform, nonzero_runs = _update_transform(previous, data, settings, states, context)
        loader = prepare_new_labels(states, Loader(data, transform), previous.transform, context)
        histories = [member.losses for member in previous.states]
    else:
        transform = _fit_transform(data, settings, config, is_streaming=True)
        loader = Loader(data, transform)
        states = initialize_states(loader, config, [data.rows] * config.recipe.n_members)
        histories = [[] for _ in states]
    n_epochs = _count_update_epochs(data, context)
    jobs = [Job(s, data.rows, None, losses) for s, losses in zip(states, histories, strict=True)]
    build_scorer = partial(NetworkScorer.from_states, transform, settings.columns)
    members = train_networks(jobs, loader, context.with_recipe(max_iter=n_epochs), build_scorer)
    scorer = replace(build_scorer(members), nonzero_runs=nonzero_runs)
    return FittedScorer(scorer, (), loader.get_inputs)


def _fit_transform(
    data: TrainingData, settings: NetworkSettings, config: FitConfig, is_streaming: bool = False
) -> Transform:
    X, is_dense = data.X, isinstance(data.X, np.ndarray)
    if settings.scale or not is_dense:
        statistics = data.statistics
    else:  # only the imputed values are needed
        sample = subsample_rows(data.rows, max(1000, BLOCK_ELEMENTS // X.shape[1]))
        statistics = ColumnStatistics.from_matrix(X, sample)
    scaler = fit_scaler(X, statistics, settings.scale, is_streaming)
    if settings.radial is None:
        return Transform(scaler)
    if settings.scale is None and is_dense:  # far from the origin, float32 would lose the distances
        table = np.vstack([scaler.table[IMPUTED_VALUE], scaler.table[1:]])
        scaler = replace(scaler, table=table, storage="dense")
    basis = fit_basis(data, scaler, settings.radial, config.seed)
    if not config.recipe.loss.closed_form:
        basis = basis.standardize_units(scaler.transform(X, subsample_rows(data.rows, 2000)))
    return Transform(scaler, basis)


def _update_transform(
    previous: NetworkScorer,
    data: TrainingData,
    settings: NetworkSettings,
    states: list[OptimizerState],
    context: FitContext,
) -> tuple[Transform | Binner, NDArray[np.float64]]:
    """Return the transform and the nonzero runs, and adapt the states' first layers to it."""
    transform, runs = previous.transform, previous.nonzero_runs
    if isinstance(transform, Binner):
        n_previous_rows = context.get_total_counts(data).n_rows - len(data.rows)
        transform, states[:] = assign_levels(transform, data, states)
        return update_binner(transform, data, n_previous_rows, states), runs
    scaler = extend_scaler(transform.scaler, data.X, data.rows, settings.scale)
    if transform.basis is None:
        scaler, rescaled, runs = detect_scale_drift(scaler, data.X, data.rows, runs)
        for state in states if len(rescaled) else ():
            for row in state.arrays:
                state.shape.unpack_layers(row)[0][rescaled] = 0
    return replace(transform, scaler=scaler), runs


def _count_update_epochs(data: TrainingData, context: FitContext) -> int:
    """A calibrated model takes more for a batch that adds much to its rows, as `fit` would."""
    if len(context.oversampled_labels) and not context.config.recipe.loss.link.has_probabilities:
        return 0  # the scores' level would shift, and these rows cannot refit the thresholds
    if context.unseen_rows is None:
        return 1
    fraction = context.unseen_fraction * len(data.rows) / context.get_total_counts(data).n_rows
    return max(1, min(int(MAX_UPDATE_EPOCHS * fraction**0.5), context.config.recipe.max_iter))


def _count_final_epochs(members: Sequence[NetworkTrainingState], recipe: Recipe) -> int:
    """The epochs that early-stopped members add on all the rows."""
    if any(member.is_stopped for member in members):
        return 0
    epochs = [len(member.losses) for member in members]
    fraction = recipe.final_epoch_fraction * min(1, np.mean(epochs) / LONG_TRAINING_EPOCHS)
    return min(math.ceil(fraction * np.mean(epochs)), recipe.max_iter - max(epochs))


def _resume_states(previous: NetworkScorer, context: FitContext) -> list[OptimizerState]:
    """A change of the solver or of the averaging resets the optimizer."""
    recipe, old_recipe = context.config.recipe, context.previous_checkpoint.recipe
    if (recipe.solver, recipe.averaging) != (old_recipe.solver, old_recipe.averaging):
        return [member.optimizer.restart_from(member.network) for member in previous.states]
    states = [member.optimizer.copy() for member in previous.states]
    for state, member in zip(states, previous.states, strict=True):
        if member.is_average:
            state.start_average()
    return states
