"""From validated data and a configuration to a model: split plan, scorers, stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from fastmll_kernels.layout import Int64Array

from .data.feature_map import FeatureIndexMap
from .data.fingerprints import Fingerprints, compute_fingerprints
from .data.label_map import LabelIndexMap
from .data.signature import Signature
from .data.targets import LabelCounts
from .data.training_data import TrainingData
from .model import Model
from .parallel import parallel_map
from .scorers import SCORERS, Scorer
from .scorers.base import FittedScorer
from .seeds import draw_seeds
from .stages import STAGES
from .stages.base import StageData
from .stages.folds import Fold
from .stages.hierarchy import Hierarchy
from .training.config import Checkpoint
from .training.context import FitContext
from .training.oversampling import find_oversampled_labels
from .training.progress import Monitor
from .training.splits import RowOrigin, SplitPlan, StageRequest, plan_fixed_sources, plan_splits

IMMUTABLE_PARAMETERS = "loss", "hidden_layer_sizes", "activation", "n_members"


def fit_model(data: TrainingData, context: FitContext) -> Model:
    """Train a model from scratch."""
    context = _prepare_context(data, context)
    _check_gradient_exists(data, context)
    for scorer in map(SCORERS.__getitem__, context.config.scorers) if data.shards else ():
        if not scorer.supports_shards:
            raise scorer.make_unsupported_error("training on partitions")
    plan = _plan_splits(data, context)
    jobs: Any = (
        partial(_fit_scorers, plan, context),
        partial(_fit_inner_folds, plan, context, _fit_fold_scorers),
    )
    fitted, inner_folds = parallel_map(call, jobs) if plan.is_concurrent else map(call, jobs)
    model = _fit_stages(plan, fitted, context, inner_folds)
    if not _needs_holdout(model):
        return model
    fingerprints = data.shards.fingerprints if data.shards else compute_fingerprints(data)
    return _record_rows(model, fingerprints)


def update_model(data: TrainingData, context: FitContext) -> Model:
    """Train for one epoch on a batch. `context.previous`, if there is one, remains unchanged."""
    context = _prepare_context(data, context)
    fingerprints = None
    if context.previous and _needs_holdout(context.previous):
        context = _find_unseen_rows(data, context, fingerprints := compute_fingerprints(data))
    plan = _plan_splits(data, context, is_streaming=True)
    fitted = _update_scorers(data, context)
    inner_folds = _fit_inner_folds(plan, context, _update_scorers)
    model = _fit_stages(plan, fitted, context, inner_folds, is_streaming=True)
    if not _needs_holdout(model):
        return model
    return _record_rows(model, compute_fingerprints(data) if fingerprints is None else fingerprints)


def _needs_holdout(model: Model) -> bool:
    return any(stage.needs_holdout for stage in model.stages.values())


def _record_rows(model: Model, fingerprints: Fingerprints) -> Model:
    assert model.checkpoint
    seen_rows = model.checkpoint.seen_rows.add_rows(fingerprints)
    return replace(model, checkpoint=replace(model.checkpoint, seen_rows=seen_rows))


def _find_unseen_rows(
    data: TrainingData, context: FitContext, fingerprints: Fingerprints
) -> FitContext:
    """Exclude the rows with a new label, for which there is no score, or an oversampled one."""
    seen_rows = context.previous_checkpoint.seen_rows
    is_decidable = seen_rows.mask_decidable(fingerprints)
    is_unseen = ~seen_rows.mask_seen(fingerprints)
    if not data.documents:  # distinct observations often have equal categories
        _, _, inverse, counts = np.unique_all(fingerprints)
        is_unseen |= counts[inverse] > 1
    is_unseen &= is_decidable
    if len(labels := np.union1d(context.new_labels, context.oversampled_labels)):
        is_unseen &= data.mask_negative_rows(labels)
    fraction = is_unseen.sum() / max(int(is_decidable.sum()), 1)
    return replace(context, unseen_rows=data.rows[is_unseen], unseen_fraction=float(fraction))


def add_labels(model: Model, checkpoint: Checkpoint, signature: Signature) -> Model:
    """Extend every component to the labels of the new `signature`."""
    label_map = LabelIndexMap.from_signatures(model.signature, signature)
    if not len(label_map.new):
        return model
    checkpoint.recipe.check_target_floor(signature.n_labels)
    counts = model.counts
    model = model.map_components(
        lambda component: component.add_labels(label_map),
        signature=signature,
        counts=counts and LabelCounts(counts.n_rows, *map(label_map.expand_label_axis, counts[1:])),
        checkpoint=replace(
            checkpoint,
            class_weight=label_map.expand_label_axis(checkpoint.class_weight, 1),
            untrained_labels=np.union1d(label_map.old[checkpoint.untrained_labels], label_map.new),
        ),
    )
    return _enable_zero_shot_labels(model, label_map.new)


def remap_features(model: Model, feature_map: FeatureIndexMap | None) -> Model:
    """Give the model the map's signature, if every scorer supports new features."""
    if not (feature_map and all(s.supports_new_features for s in model.scorers.values())):
        return model
    scorers = {name: scorer.remap_features(feature_map) for name, scorer in model.scorers.items()}
    return replace(model, signature=feature_map.signature, scorers=scorers)


def _enable_zero_shot_labels(model: Model, new_labels: Int64Array) -> Model:
    """A new label that the stacker can score is predicted at once, and so are its ancestors."""
    if not (model.stacker and model.thresholds):
        return model
    is_predictable = model.thresholds.is_predictable.copy()
    is_predictable[new_labels] = model.stacker.is_predictable[new_labels]
    if len(edges := model.signature.hierarchy) and is_predictable[new_labels].any():
        model = model.with_stage(hierarchy := Hierarchy(edges))
        hierarchy.add_ancestors(is_predictable[None])
    assert model.thresholds
    return model.with_stage(replace(model.thresholds, is_predictable=is_predictable))


def _prepare_context(data: TrainingData, context: FitContext) -> FitContext:
    """Validate the recipe against the data and any previous model, and find the new labels."""
    recipe = context.config.recipe
    recipe.loss.check_targets(data.labels, context.config.class_weight)
    if context.previous:
        checkpoint = context.previous_checkpoint
        for name in IMMUTABLE_PARAMETERS:
            if getattr(recipe, name) != getattr(checkpoint.recipe, name):
                raise ValueError(f"{name} cannot change between calls of partial_fit; call fit.")
        context = replace(
            context,
            new_labels=checkpoint.find_new_labels(data.counts.positive),
            oversampled_labels=find_oversampled_labels(data, context),
        )
    build_model = partial(_build_snapshot, data, replace(context, monitor=Monitor()))
    return replace(context, monitor=replace(context.monitor, build_model=build_model))


def _check_gradient_exists(data: TrainingData, context: FitContext) -> None:
    loss = context.config.recipe.loss
    if not loss.has_gradient(data.labels)[data.rows].any():
        pair = "both a true and a false label, as a pairwise loss needs"
        raise ValueError(f"No row of Y has {pair if loss.pairwise else 'a known label'}.")


def _plan_splits(data: TrainingData, context: FitContext, is_streaming: bool = False) -> SplitPlan:
    config = context.config
    scorers = [SCORERS[name].request_splits(s, context) for name, s in config.scorers.items()]
    return plan_splits(data, context, scorers, _get_stage_requests(context), is_streaming)


def _get_stage_requests(context: FitContext) -> dict[str, StageRequest]:
    return {
        name: STAGES[name].request_splits(s, context) for name, s in context.config.stages.items()
    }


def _fit_scorers(plan: SplitPlan, context: FitContext) -> dict[str, FittedScorer]:
    return {name: SCORERS[name].fit(plan, s, context) for name, s in context.config.scorers.items()}


def _fit_fold_scorers(data: TrainingData, context: FitContext) -> dict[str, FittedScorer]:
    return _fit_scorers(_plan_splits(data, context), context)


def _update_scorers(data: TrainingData, context: FitContext) -> dict[str, FittedScorer]:
    previous_scorers = context.previous.scorers if context.previous else {}
    return {
        name: SCORERS[name].update(previous_scorers.get(name), data, settings, context)
        for name, settings in context.config.scorers.items()
    }


def _fit_inner_folds(
    plan: SplitPlan,
    context: FitContext,
    train_scorers: Callable[[TrainingData, FitContext], dict[str, FittedScorer]],
) -> list[Fold]:
    """Train single members on the inner folds, only to score their held-out rows."""
    if not (splits := plan.compute_inner_splits()):
        return []
    config = replace(context.config, stages={}, seed=draw_seeds(context.config.seed, 1)[0])
    context = replace(context, config=config).with_recipe(n_members=min(config.recipe.n_members, 1))

    def fit_fold(index: int) -> Fold:
        train_indices, holdout_indices = splits[index]
        data = plan.data.mask_rows(train_indices)
        fitted = train_scorers(data, context.for_fold(index))
        model = _assemble_model(data, {name: f.scorer for name, f in fitted.items()}, context)
        return Fold(model, plan.data, holdout_indices, is_held_out=True)

    return plan.data.map_jobs(fit_fold, range(len(splits)))


def _assemble_model(data: TrainingData, scorers: dict[str, Scorer], context: FitContext) -> Model:
    """Return a model with no stages."""
    config = context.config
    untrained_labels = np.zeros(0, np.int64)
    if context.previous and len(untrained_labels := context.previous_checkpoint.untrained_labels):
        untrained_labels = np.setdiff1d(untrained_labels, context.new_labels)
    checkpoint = Checkpoint(
        config.recipe,
        config.auto_settings,
        config.profile,
        config.class_weight,
        data.weight_unit,
        untrained_labels,
    )
    if context.previous:
        checkpoint = replace(checkpoint, seen_rows=context.previous_checkpoint.seen_rows)
    counts = context.get_total_counts(data)
    return Model(data.signature, config.recipe.loss.link, counts, scorers, {}, checkpoint)


def _fit_stages(
    plan: SplitPlan,
    fitted: Mapping[str, FittedScorer],
    context: FitContext,
    inner_folds: Sequence[Fold] = (),
    is_streaming: bool = False,
) -> Model:
    """Fit each stage on the rows that the plan assigns to it."""
    data = plan.data
    model = _assemble_model(data, {name: f.scorer for name, f in fitted.items()}, context)
    caches = {name: f.input_cache for name, f in fitted.items()}
    member_folds = []
    for index, training_data in enumerate(plan.member_training_data):
        scorers = {name: f.fold_scorers[index] for name, f in fitted.items()}
        fold_model = _assemble_model(training_data, scorers, context)
        holdout_indices = plan.member_splits[index].holdout_indices
        member_folds.append(Fold(fold_model, data, holdout_indices, caches, is_held_out=True))

    def get_folds(source: RowOrigin, n_inner_folds: int) -> Sequence[Fold]:
        match source:
            case RowOrigin.TRAINING_ROWS:
                return [Fold(model, data, data.rows, caches)]
            case RowOrigin.VALIDATION_SET if data.validation:
                return [Fold(model, data.validation, data.validation.rows)]
            case RowOrigin.PREVIOUS_MODEL if context.previous and context.unseen_rows is not None:
                previous = replace(context.previous, stages={})
                return [Fold(previous, data, context.unseen_rows, is_held_out=True)]
            case RowOrigin.MEMBER_FOLDS:
                return member_folds
            case RowOrigin.INNER_FOLDS:
                return inner_folds[:n_inner_folds]
        return []

    n_rows = context.unseen_fraction * data.counts.n_rows
    previous_stages = context.previous.stages if context.previous else {}
    stage_classes = map(STAGES.__getitem__, plan.stages)
    for stage_class in sorted(stage_classes, key=lambda c: (not c.is_fixed, c.position)):
        name = stage_class.name
        sources, n_inner_folds = plan.stages[name]
        folds = next(filter(None, (get_folds(source, n_inner_folds) for source in sources)), [])
        stage = previous_stages.get(name)
        if folds or RowOrigin.NO_ROWS in sources:
            folds = parallel_map(partial(_truncate_stages, model, stage_class.position), folds)
            stage_data = StageData(model, folds, Fold(model, data, data.rows, caches), n_rows)
            settings = context.config.stages[name]
            task = context.monitor.start_task(name)
            if is_streaming:
                stage = stage_class.update(stage, stage_data, settings, context)
            else:
                stage = stage_class.fit(stage_data, settings, context)
            task.mark_finished()
        model = model.with_stage(stage) if stage else model
    return model


def _truncate_stages(model: Model, position: int, fold: Fold) -> Fold:
    """Give the fold's model the stages before `position`."""
    stages = model.stages.values()
    fold = fold._replace(model=replace(fold.model, stages={}))
    return fold.add_stages(stage for stage in stages if stage.position < position)


def _build_snapshot(data: TrainingData, context: FitContext, scorer: Scorer) -> Model:
    """Return a model of one partly trained scorer, whose stages have seen no scores."""
    plan = plan_fixed_sources(data, _get_stage_requests(context), [])
    return _fit_stages(plan, {scorer.name: FittedScorer(scorer)}, context)
