"""An epoch on shards: rounds of training, after each of which the workers average the states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from ....data.shards import Shard, Shards, ShardView, mask_keys
from ....data.training_data import TrainingData
from ....engines import Handle, report_steps
from ....parallel import resolve_n_jobs
from ....training.config import MAX_DECAY_STEP, DataProfile, FitConfig, Recipe
from ..network import Network
from ..state import OptimizerState
from .binning import CrossFittedBinner, read_codes
from .loader import Loader
from .sampled import create_trainer

ROUND_FLOPS = 8e9  # for one worker in a round: long enough to hide a cluster's latency


class LoadedShard(NamedTuple):
    loader: Loader
    keys: Int64Array


class RoundResult(NamedTuple):
    state: OptimizerState
    n_rows: int = 0  # of this round
    epoch_sums: Any = 0  # the rows and the loss of the epoch so far


@dataclass
class ShardedTrainer:
    shards: Shards
    loaded_shards: Sequence[Handle]
    shard_rows: Sequence[float]
    profile: DataProfile
    job: Sequence[Handle]  # the configuration, and the mask of the training rows by key
    state: OptimizerState

    def run_epochs(self, max_epochs: int) -> list[float]:
        engine, shape = self.shards.engine, self.state.shape
        n_skipped_inputs = shape.sizes[0] + 1 - self.profile.mean_row_nonzeros
        row_flops = shape.n_weights - n_skipped_inputs * shape.sizes[1]
        self.state.epochs += 1
        result = engine.share_value(RoundResult(self.state))
        for shard_group in batched(range(len(self.loaded_shards)), engine.n_workers, strict=True):
            n_rounds = math.ceil(self.shard_rows[shard_group[0]] * row_flops / ROUND_FLOPS)
            n_rounds = max(1, n_rounds * (engine.n_workers > 1))
            for round_index in range(n_rounds):
                results = [
                    engine.submit_task(
                        _train_round,
                        *(self.loaded_shards[index], result, *self.job),
                        *(index, index == shard_group[0], round_index, n_rounds),
                        worker=index,
                    )
                    for index in shard_group
                ]
                result = engine.combine_results(_average_results, results)
            report_steps(shard_group[-1] + 1, len(self.loaded_shards))
        ((state, _, (n_rows, loss)),) = engine.gather_results([result])
        vars(self.state).update(vars(state))
        return [loss / max(n_rows, 1)]

    def get_network(self, snapshot: bool = False) -> Network:
        return self.state.get_network(snapshot)


def create_sharded_trainers(
    loader: Loader, config: FitConfig, jobs: Sequence[tuple[OptimizerState, Int64Array]]
) -> list[ShardedTrainer]:
    """`loader` has the sample. Each job is a state and its training rows of that."""
    sample, transform = loader.data, loader.transform
    shards = sample.shards
    assert shards
    engine, n_others = shards.engine, len(shards.other_handles)
    view = shards.make_view(sample.weights)
    loaded_shards = engine.store_results(_load_shard, zip(shards.handles), transform, view)
    shard_rows = [shards.other_counts.n_rows / max(n_others, 1)] * n_others
    shard_rows += [len(sample.weights) / engine.n_workers] * engine.n_workers
    recipe = _scale_for_workers(config.recipe, engine.n_workers)
    shared_config = engine.share_value(replace(config, recipe=recipe, scorers={}, stages={}))

    def create_member_trainer(state: OptimizerState, rows: Int64Array) -> ShardedTrainer:
        job = shared_config, engine.share_value(mask_keys(len(sample.weights), rows))
        return ShardedTrainer(shards, loaded_shards, shard_rows, config.profile, job, state)

    return [create_member_trainer(*job) for job in jobs]


def _load_shard(shard: Shard, transform: Any, view: ShardView) -> LoadedShard:
    X, labels, weights, units, keys = view.select_data(shard)
    if isinstance(transform, CrossFittedBinner):
        transform = transform.for_rows(read_codes(X, transform.layout), units)
    signature: Any = None  # which is large, and which no trainer reads
    return LoadedShard(Loader(TrainingData(X, labels, weights, signature), transform), keys)


def _train_round(
    shard: LoadedShard,
    previous: RoundResult,
    config: FitConfig,
    is_training: NDArray[np.bool_],
    shard_index: int,
    carries_sums: bool,
    round_index: int,
    n_rounds: int,
) -> RoundResult:
    """Train a copy of the state on one round's part of a shard."""
    state = previous.state.copy()
    state.seed ^= shard_index  # for an independent order and dropout
    rows, loss = np.flatnonzero(is_training[shard.keys]), 0.0
    if len(rows):
        with create_trainer(state, config, shard.loader, rows, resolve_n_jobs()) as trainer:
            rows = np.array_split(trainer.get_order(state.epochs), n_rounds)[round_index]
            (loss,) = trainer.train_orders(rows[None]).tolist()
            trainer.get_network()  # flushes the state, and checks that it is finite
    state.seed = previous.state.seed
    sums = carries_sums * previous.epoch_sums + np.array([len(rows), loss])
    return RoundResult(state, len(rows), sums)


def _average_results(first: RoundResult, second: RoundResult) -> RoundResult:
    """Weighted by their row counts."""
    n_rows = first.n_rows + second.n_rows
    weight, state = second.n_rows / max(n_rows, 1), first.state.copy()
    state.arrays += np.float32(weight) * (second.state.arrays - state.arrays)
    state.average_mass += weight * (second.state.average_mass - state.average_mass)
    state.samples += second.n_rows
    state.steps = max(state.steps, second.state.steps)
    return RoundResult(state, n_rows, first.epoch_sums + second.epoch_sums)


def _scale_for_workers(recipe: Recipe, n_workers: int) -> Recipe:
    """Averaging W workers divides each of their steps by W, so the learning rate grows to match.

    Past four workers it grows only as the square root, to keep each worker's steps stable. Weight
    decay and the moving average keep their time constants in epochs.
    """
    factor = min(n_workers, 2 * n_workers**0.5)
    rate = recipe.learning_rate_init * factor
    return replace(
        recipe,
        learning_rate_init=rate,
        weight_decay=min(recipe.weight_decay * n_workers / factor, 0.99 * MAX_DECAY_STEP / rate),
        averaging=1 - (1 - recipe.averaging) ** n_workers,
    )
