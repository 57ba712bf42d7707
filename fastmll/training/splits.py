"""`plan_splits`: every decision on which rows are held out, and which rows each stage sees."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastmll_kernels.layout import Int64Array

from ..data.duplicates import identify_encoded_documents, merge_duplicates
from ..data.matrices import subsample_rows
from ..data.splitting import assign_folds
from ..data.targets import sum_rows
from ..data.training_data import TrainingData
from .context import FitContext

MIN_ROWS_TO_SPLIT = 10
MAX_VALIDATION_ROWS = 20_000  # more would add little information
INNER_FOLDS = 5
MIN_SPLIT_BATCH_FRACTION = 0.3  # of the earlier rows, for a batch of `partial_fit` to have folds
MIN_INNER_ROWS = 1500  # held out where no scorer sets a limit, or 2% of the rows if that is more
MAX_UNTRAINED_FRACTION = 0.01  # of the rows, which may be held out from the final scorers too
MAX_GROUPED_COPIES = 10  # of one text, or 5% of the rows if that is fewer


class RowOrigin(Enum):
    """Rows that a stage can be fitted on, and the scorers that score them."""

    VALIDATION_SET = auto()  # by the final scorers
    MEMBER_FOLDS = auto()  # by the ensemble member that stopped early on each fold
    INNER_FOLDS = auto()  # by scorers that are trained for this purpose alone
    TRAINING_ROWS = auto()  # by the final scorers
    PREVIOUS_MODEL = auto()  # an update's unseen rows, by the scorers from before it
    NO_ROWS = auto()  # the stage has a prior, or needs no data


class ScorerRequest(NamedTuple):
    """What a scorer needs from the split plan."""

    n_stopping_members: int = 0  # each holds out its own fold for early stopping
    needs_shared_holdout: bool = False  # their features depend on the labels
    max_holdout_rows: int | None = None  # None if training is cheap enough to repeat on each fold


class StageRequest(NamedTuple):
    """What a stage needs from the split plan."""

    # The first that is available is used. If none is, the stage is not fitted.
    sources: Sequence[RowOrigin] = (RowOrigin.NO_ROWS,)
    min_validation_positives: int = 0  # for the validation set to count as available
    prefers_all_folds: bool = False
    preferred_rows: int = 0  # in the inner folds, where no scorer sets a limit
    splits_first_batch: bool = False  # of `partial_fit`, which otherwise holds no rows out


class Split(NamedTuple):
    train_indices: Int64Array
    holdout_indices: Int64Array


class StagePlan(NamedTuple):
    sources: Sequence[RowOrigin]  # the first is used, unless it is INNER_FOLDS and there are none
    n_inner_folds: int = 0


@dataclass(frozen=True)
class SplitPlan:
    data: TrainingData  # the final scorers train on it, and not on its validation set
    stages: Mapping[str, StagePlan]
    member_splits: Sequence[Split] = ()
    stopping_rows: Int64Array | None = None  # of the validation set, for early stopping
    # Deferred, so that stratifying them can overlap with the training of the final scorers.
    compute_inner_splits: Callable[[], Sequence[Split]] = list
    is_concurrent: bool = False  # the inner folds train at the same time as the final scorers

    @cached_property
    def member_training_data(self) -> list[TrainingData]:
        return [self.data.mask_rows(split.train_indices) for split in self.member_splits]


def plan_splits(
    data: TrainingData,
    context: FitContext,
    scorers: Sequence[ScorerRequest],
    stages: Mapping[str, StageRequest],
    is_streaming: bool = False,
) -> SplitPlan:
    """Decide which rows the scorers hold out, and which rows each stage is fitted on."""
    if is_streaming:
        return _plan_update(data, context, stages)

    recipe = context.config.recipe
    split_rows = partial(_split_rows, seed=context.config.seed)
    limits = [scorer.max_holdout_rows for scorer in scorers if scorer.max_holdout_rows]
    preferred_rows = [request.preferred_rows for request in stages.values()]
    max_rows = min(limits, default=max(MIN_INNER_ROWS, len(data.rows) // 50, *preferred_rows))
    n_members = max(scorer.n_stopping_members for scorer in scorers)

    # A sample has fewer and larger folds, since each one costs a fit on all the rows. With groups
    # it does not: a held-out group excludes its rows outside the sample too.
    n_rows = data.counts.n_rows if data.groups is None else len(data.rows)
    n_folds = max(2, math.ceil(INNER_FOLDS * len(data.rows) / n_rows))

    if any(scorer.needs_shared_holdout for scorer in scorers):
        data = _hold_out_rows(data, recipe.n_folds, MAX_VALIDATION_ROWS, context.config.seed)
    elif not limits and _is_holdout_negligible(data, stages, max_rows):
        data = _hold_out_rows(data, n_folds, max_rows, context.config.seed)
    member_splits = []
    if n_members and not data.validation:
        member_splits = split_rows(data, max(n_members, recipe.n_folds), n_members, max_rows)

    stopping_rows = subsample_rows(data.validation.rows, max_rows) if data.validation else None

    def plan_stage(request: StageRequest) -> StagePlan:
        is_available = {
            RowOrigin.VALIDATION_SET: data.validation
            and data.validation.counts.positive.sum() >= request.min_validation_positives,
            RowOrigin.MEMBER_FOLDS: member_splits,
            RowOrigin.INNER_FOLDS: True,  # unless they prove uninformative
            RowOrigin.TRAINING_ROWS: True,
            RowOrigin.NO_ROWS: True,
        }
        sources = [source for source in request.sources if is_available.get(source)]
        if sources[:1] != [RowOrigin.INNER_FOLDS]:
            return StagePlan(sources[:1])
        if request.prefers_all_folds and not limits:
            return StagePlan(sources, n_folds)
        return StagePlan(sources, int(np.clip(max_rows * INNER_FOLDS // n_rows, 1, n_folds)))

    plans = {name: plan_stage(request) for name, request in stages.items()}
    if not (n_inner := max((plan.n_inner_folds for plan in plans.values()), default=0)):
        return SplitPlan(data, plans, member_splits, stopping_rows)

    def compute_inner_splits() -> list[Split]:
        has_gradient = recipe.loss.has_gradient(data.labels)
        splits = split_rows(data, n_folds, n_inner, max_rows)
        return [split for split in splits if has_gradient[split.train_indices].any()]

    is_concurrent = not (limits or data.shards)  # which would double the memory
    return SplitPlan(data, plans, member_splits, stopping_rows, compute_inner_splits, is_concurrent)


def _is_holdout_negligible(
    data: TrainingData, stages: Mapping[str, StageRequest], n_holdout_rows: int
) -> bool:
    """Then an inner fold would double the time, only to let the final scorers see those rows."""
    return (
        n_holdout_rows <= MAX_UNTRAINED_FRACTION * data.counts.n_rows
        and data.groups is None
        and any(RowOrigin.INNER_FOLDS in request.sources for request in stages.values())
    )


def _hold_out_rows(data: TrainingData, n_folds: int, max_rows: int, seed: int) -> TrainingData:
    """Make one fold the validation set, unless there is one."""
    for train, holdout in [] if data.validation else _split_rows(data, n_folds, 1, max_rows, seed):
        return replace(data.mask_rows(train), validation=data.take_rows(holdout))
    return data


def _plan_update(
    data: TrainingData, context: FitContext, stages: Mapping[str, StageRequest]
) -> SplitPlan:
    if not context.previous:
        plan = plan_fixed_sources(data, stages, [RowOrigin.TRAINING_ROWS])
        if not any(request.splits_first_batch for request in stages.values()):
            return plan
        split_plan = plan_splits(data, context, [ScorerRequest()], stages)
        return replace(split_plan, is_concurrent=False)
    if (rows := context.unseen_rows) is None:
        is_biased = len(context.oversampled_labels) > 0
        return plan_fixed_sources(data, stages, [] if is_biased else [RowOrigin.TRAINING_ROWS])
    n_previous_rows = context.get_total_counts(data).n_rows - len(data.rows)
    if len(rows) < MIN_SPLIT_BATCH_FRACTION * n_previous_rows or not len(rows):
        return plan_fixed_sources(data, stages, [RowOrigin.PREVIOUS_MODEL] if len(rows) else [])
    # After so large a batch, the previous model's scores say little about the next one's.
    n_folds = int(np.clip(MIN_INNER_ROWS * INNER_FOLDS // len(rows), 1, INNER_FOLDS))
    splits = [
        Split(np.setdiff1d(data.rows, holdout), holdout)
        for _, holdout in _split_rows(
            data.mask_rows(rows), INNER_FOLDS, n_folds, MAX_VALIDATION_ROWS, 0
        )
    ]
    plan = plan_fixed_sources(data, stages, [RowOrigin.INNER_FOLDS, RowOrigin.PREVIOUS_MODEL])
    plans = {name: stage._replace(n_inner_folds=n_folds) for name, stage in plan.stages.items()}
    return SplitPlan(data, plans, compute_inner_splits=lambda: splits)


def plan_fixed_sources(
    data: TrainingData, stages: Mapping[str, StageRequest], sources: Sequence[RowOrigin]
) -> SplitPlan:
    """Give these sources to each stage that takes rows, and then NO_ROWS if it accepts that."""
    plans = {}
    for name, request in stages.items():
        fallback = [RowOrigin.NO_ROWS] if RowOrigin.NO_ROWS in request.sources else []
        plans[name] = StagePlan(
            fallback if list(request.sources) == fallback else [*sources, *fallback]
        )
    return SplitPlan(data, plans)


def _split_rows(
    data: TrainingData, n_folds: int, n_splits: int, max_holdout_rows: int, seed: int
) -> list[Split]:
    """Return `n_splits` of `n_folds` stratified splits; none if they would be uninformative."""
    rows = data.rows
    groups = None if data.groups is None else data.groups[rows]
    if (documents := identify_encoded_documents(data)) is not None:
        # A frequent text recurs in new data, as a category does, so training must have it too.
        max_copies = np.clip(len(rows) // 20, 2, MAX_GROUPED_COPIES)
        documents[np.bincount(documents + 1)[documents + 1] > max_copies] = -1
        groups = merge_duplicates(documents, groups, 2)
    n_groups = len(rows) if groups is None else len(np.unique(groups))
    if len(rows) < MIN_ROWS_TO_SPLIT or n_groups < 2:
        return []
    # Large data gets more folds, so that it holds out no more rows than are needed.
    n_folds = min(n_groups, max(n_folds, min(100, len(rows) // max_holdout_rows)))
    fold_indices = assign_folds(data.labels[rows], groups, n_folds, seed)
    # A group that is far larger than the mean fold is more useful in training.
    sizes = np.bincount(fold_indices)
    usable = np.flatnonzero(sizes <= max(int(sizes.min()), min(0.55, 2 / n_folds) * len(rows)))
    masks = (fold_indices == usable[index % len(usable)] for index in range(n_splits))
    splits = [Split(rows[~mask], subsample_rows(rows[mask], max_holdout_rows)) for mask in masks]
    return splits if _is_informative_split(data, splits[0]) else []


def _is_informative_split(data: TrainingData, split: Split) -> bool:
    """False if training lacks most of the held-out rows' labels, as with one row for each class."""
    labels = data.labels[split.holdout_indices]
    is_trained = data.find_present_labels(split.train_indices)
    is_positive = np.greater(labels.data, 0)
    is_learnable = sum_rows(labels, is_positive & is_trained[labels.indices]) > 0
    return bool(is_learnable.sum() > np.count_nonzero(sum_rows(labels, is_positive)) / 2)
