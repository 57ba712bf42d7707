"""Training an ensemble's members concurrently, each stopped early on its own held-out rows."""

import contextlib
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmll_kernels.layout import Int64Array

from ....data.matrices import subsample_rows
from ....data.training_data import TrainingData
from ....losses import evaluate_loss, to_kernel_targets
from ....parallel import resolve_n_jobs, run_round_robin
from ....training.config import FitConfig
from ....training.context import FitContext
from ..network import pad_rows
from ..state import NetworkTrainingState, OptimizerState
from .early_stopping import EarlyStopping, Validator
from .loader import Loader
from .sampled import create_trainer
from .sharded import ShardedTrainer, create_sharded_trainers
from .trainer import Trainer

MAX_SAFE_LEARNING_RATE = 0.02
TIME_SLICE_SECONDS = 0.01  # a member keeps its core, and so its cache, for at least this long

type ScorerBuilder = Callable[[list[NetworkTrainingState]], Any]


class Job(NamedTuple):
    state: OptimizerState
    rows: Int64Array
    validator: Validator | None = None
    previous_losses: Sequence[float] = ()


def train_networks(
    jobs: Sequence[Job], loader: Loader, context: FitContext, build_scorer: ScorerBuilder = list
) -> list[NetworkTrainingState]:
    """Train each state in place for up to `max_iter` epochs. `build_scorer` is for callbacks."""
    config, shards = context.config, loader.data.shards
    n_cores = resolve_n_jobs()
    with contextlib.ExitStack() as stack:
        trainers: Sequence[Any]
        if shards:
            trainers = create_sharded_trainers(loader, config, [job[:2] for job in jobs])
        else:
            member_cores = max(1, n_cores // len(jobs))
            trainers = [
                stack.enter_context(
                    create_trainer(job.state, config, loader, job.rows, member_cores)
                )
                for job in jobs
            ]
        names = (
            [f"network {i + 1}/{len(jobs)}" for i in range(len(jobs))] if jobs[1:] else ["network"]
        )
        runs = [
            _MemberRun(name, job, trainer, loader.data, context, build_scorer)
            for name, job, trainer in zip(names, jobs, trainers, strict=True)
        ]

        def run_time_slice(run: _MemberRun) -> bool:
            if isinstance(run.trainer, Trainer):  # it takes the cores of the finished members
                run.trainer.n_cores = max(1, n_cores // sum(not r.task.is_finished for r in runs))
            return run.run_time_slice()

        steps = [partial(run_time_slice, run) for run in runs]
        if shards:
            shards.engine.run_drivers(steps)
        else:
            run_round_robin(steps)
    if config.recipe.learning_rate_init > MAX_SAFE_LEARNING_RATE:
        worst = max(runs, key=lambda run: run.member.losses[-1])
        _warn_of_divergence(worst.member.losses[-1], worst.task.completed_epochs, loader, config)
    return [run.member for run in runs]


class _MemberRun:
    """One member's epoch loop, which can be suspended between epochs."""

    def __init__(
        self,
        name: str,
        job: Job,
        trainer: Trainer | ShardedTrainer,
        data: TrainingData,
        context: FitContext,
        build_scorer: ScorerBuilder,
    ) -> None:
        self.recipe = recipe = context.config.recipe
        self.trainer, self.validator, self.build_scorer = trainer, job.validator, build_scorer
        self.member = NetworkTrainingState(
            job.state, job.state.get_network(), [*job.previous_losses]
        )
        self.stopping = EarlyStopping(recipe) if job.validator and recipe.early_stopping else None
        self.task = context.monitor.start_task(name, recipe.max_iter, len(job.previous_losses))
        self.checkpoint = context.open_checkpoint(data, name, job.state.epochs)
        self.should_continue = bool(recipe.max_iter)
        if saved := self.checkpoint.load():
            self._restore_checkpoint(saved)

    def _save_checkpoint(self) -> None:
        member, state = self.member, self.member.optimizer
        best = (self.stopping and self.stopping.best_network) or member.network
        self.checkpoint.save(
            arrays=state.arrays,
            counts=[state.epochs, state.samples, state.steps, self.task.completed_epochs],
            average_mass=state.average_mass,
            losses=member.losses,
            validation=member.validation,
            best_weights=best.weights,
            should_continue=self.should_continue,
        )

    def _restore_checkpoint(self, saved: dict[str, Any]) -> None:
        member, state = self.member, self.member.optimizer
        state.arrays[:], state.average_mass = saved["arrays"], float(saved["average_mass"])
        state.epochs, state.samples, state.steps, n_epochs = saved["counts"].tolist()
        self.task.completed_epochs, self.should_continue = n_epochs, bool(saved["should_continue"])
        member.losses, member.validation = saved["losses"].tolist(), saved["validation"].tolist()
        best = state.get_network(snapshot=True)
        best.weights[:] = saved["best_weights"]
        for count in range(1, len(member.validation) + 1):
            if self.stopping:
                self.stopping.should_continue(best, member.validation[:count])

    def run_time_slice(self) -> bool:
        """Return whether there are epochs left."""
        deadline = time.perf_counter() + TIME_SLICE_SECONDS
        while self.should_continue:
            self.should_continue = self._run_epochs()
            if self.checkpoint.is_due(is_final=not self.should_continue):
                self._save_checkpoint()
            if self.should_continue and time.perf_counter() > deadline:
                return True
        member = self.member
        if stopping := self.stopping:  # keeps only the weights that predict
            network = stopping.best_network or self.trainer.get_network()
            member.optimizer = member.optimizer.restart_from(network)
            member.best_epoch = stopping.best_epoch
            member.is_average = bool(self.recipe.averaging)
        member.network = (member.optimizer if stopping else self.trainer).get_network()
        member.is_stopped = self.task.is_stopped
        self.task.mark_finished()
        return False

    def _run_epochs(self) -> bool:
        member, task = self.member, self.task
        is_observed = self.validator or task.monitor.needs_every_epoch
        task.begin_epoch()
        losses = self.trainer.run_epochs(
            1 if is_observed else task.max_epochs - task.completed_epochs
        )
        member.losses += losses
        metrics = {"loss": losses[-1]}
        is_improving = True
        if self.validator:
            network = self.trainer.get_network(snapshot=True)
            member.validation.append(self.validator.compute_metric(network))
            metrics[f"validation {self.recipe.stopping_metric}"] = member.validation[-1]
            is_improving = not self.stopping or self.stopping.should_continue(
                network, member.validation
            )
        return task.end_epoch(metrics, self._build_snapshot, len(losses)) and is_improving

    def _build_snapshot(self) -> Any:
        member = self.member
        network = self.trainer.get_network(snapshot=True)
        state = member.optimizer.restart_from(network)
        curves: Any = {"losses": [*member.losses], "validation": [*member.validation]}
        return self.build_scorer([replace(member, optimizer=state, network=network, **curves)])


def _warn_of_divergence(loss: float, n_epochs: int, loader: Loader, config: FitConfig) -> None:
    """Adam's steps are bounded, so too high a rate diverges with finite weights."""
    data, recipe, objective = loader.data, config.recipe, config.make_objective()
    rows = data.rows[loader.has_gradient(recipe.loss)[data.rows]]
    rows = subsample_rows(rows, max(10, min(500, (1 << 20) // objective.labels)))
    bias = recipe.loss.link.compute_initial_bias(
        data.counts, config.class_weight, recipe.target_floor
    )
    outputs = pad_rows(np.broadcast_to(np.float32(bias), (len(rows), objective.labels)))
    row_losses, _ = evaluate_loss(objective, outputs, to_kernel_targets(data.labels[rows]))
    baseline_loss = row_losses @ data.weights[rows] / max(len(rows), 1)
    if 0 < baseline_loss * (1.5 if n_epochs >= 5 else 30) < loss:
        warnings.warn(
            f"Training diverged: the loss is {loss:.3g}, but that of a constant prediction is "
            f"{baseline_loss:.3g}. Lower learning_rate_init ({recipe.learning_rate_init:g}).",
            stacklevel=2,
        )
