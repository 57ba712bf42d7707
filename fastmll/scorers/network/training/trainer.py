"""The training loop: epochs of kernel calls for one network, on one or more threads."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Float32Array, Int64Array, Objective, Samples, Schedule

from ....losses import CustomLoss
from ....parallel import check_cancelled
from ....seeds import derive_epoch_seed
from ....training.config import Recipe
from ..network import Network
from ..state import OptimizerState
from .drivers import MiniBatchDriver, PerSampleDriver, is_per_sample
from .loader import Loader
from .worker_group import CALL_FLOPS, WorkerGroup, contention

AVERAGE_SAMPLES = 4  # of the weights, within the time constant of their moving average
FLOPS_PER_PASS_WEIGHT = 50  # of training between passes over the weights, which take about 15
CHEAP_PASS_WEIGHTS = 1 << 16


class Trainer(contextlib.AbstractContextManager["Trainer"]):
    """Trains a state in place on some rows of a loader. Leaving the context ends its threads.

    Steps are grouped into rounds. After each, the lazy weight decay and the average are applied.
    """

    def __init__(
        self,
        state: OptimizerState,
        recipe: Recipe,
        objective: Objective,
        loader: Loader,
        rows: Int64Array,
        n_cores: int = 1,
    ) -> None:
        self.state, self.loader = state, loader
        self.n_cores = n_cores  # may change between epochs
        self.rows = rows[loader.has_gradient(recipe.loss)[rows]]
        driver_class = PerSampleDriver if is_per_sample(recipe) else MiniBatchDriver
        batch_size = max(1, min(recipe.batch_size, len(self.rows)))
        self.recipe = replace(recipe, batch_size=batch_size)
        self.driver = driver_class(state, self.recipe, objective, loader, len(self.rows), n_cores)
        self.call_rows = int(CALL_FLOPS / self.driver.row_flops)
        self._workers = WorkerGroup(self.n_threads)
        self._round_rows = self._count_round_steps() * batch_size
        self._round_start = state.samples, state.steps

    def __exit__(self, *error: object) -> None:
        self._workers.__exit__()

    @property
    def n_threads(self) -> int:
        return min(self.n_cores, self.driver.max_threads)

    def _count_averaged_weights(self) -> int:
        return self.state.shape.padded_size

    def _count_round_steps(self) -> float:
        max_steps = self.driver.count_steps_to_min_scale()
        if not self.recipe.averaging:
            return max_steps
        flops = FLOPS_PER_PASS_WEIGHT * (self._count_averaged_weights() - CHEAP_PASS_WEIGHTS)
        min_steps = flops / self.driver.row_flops / self.recipe.batch_size
        return min(max_steps, max(1 / (AVERAGE_SAMPLES * self.recipe.averaging), min_steps))

    def _iterate_chunks(self, orders: Int64Array) -> Iterator[tuple[Samples, Int64Array]]:
        return self.loader.iterate_chunks(orders, self.call_rows, self.driver.step_rows)

    def _resize_worker_group(self) -> None:
        """Use as many threads as are profitable and have a core."""
        if (size := contention.limit_threads(self.n_threads)) != self._workers.size:
            self._workers.__exit__()
            self._workers = WorkerGroup(size)
            self.driver.resize_threads(size)

    def _run_steps(self, samples: Samples, order: Int64Array, starts: Int64Array) -> Float32Array:
        """Return each row's loss. The thread count changes where calls end, but never rounds."""
        driver, state = self.driver, self.state
        previous_samples = state.samples
        losses = np.empty(len(order), np.float32)
        while len(starts) > 1:
            check_cancelled()
            self._resize_worker_group()
            round_end = self._round_start[0] + self._round_rows
            n_rows = min(round_end - state.samples, self._workers.call_flops / driver.row_flops)
            call_starts = starts[: starts.searchsorted(math.ceil(starts[0] + max(1, n_rows))) + 1]
            schedule = Schedule(order, call_starts, losses, previous_samples, state.steps)
            driver.scale = self._workers.run(partial(driver.run, samples, schedule))
            state.samples = previous_samples + int(call_starts[-1])
            state.steps += driver.count_steps(schedule)
            starts = starts[len(call_starts) - 1 :]
            if state.samples >= round_end:
                self._end_round(with_moments=False)
        return losses

    def _end_round(self, with_moments: bool) -> None:
        n_steps = self.state.steps - self._round_start[1]
        if (n_steps or with_moments) and not self.driver.flush(with_moments):
            raise self._make_divergence_error(self.state.epochs)
        if n_steps and self.recipe.averaging:
            self._update_average(1 - (1 - self.recipe.averaging) ** n_steps)
        self._round_start = self.state.samples, self.state.steps

    def _update_average(self, rate: float) -> None:
        self.state.update_average(rate)

    def train_orders(self, orders: Int64Array) -> NDArray[np.float64]:
        """Train on each row order in turn, and return each one's sum of weighted losses.

        Several orders must be short enough for one chunk.
        """
        totals = np.zeros(len(orders))
        for samples, rows in self._iterate_chunks(orders):
            n_passes, length = rows.shape
            starts = (
                np.arange(0, length, self.driver.step_rows) + length * np.arange(n_passes)[:, None]
            )
            losses = self._run_steps(samples, rows.ravel(), np.append(starts, rows.size))
            totals += np.add.reduce(losses.reshape(rows.shape), axis=1, dtype=np.float64)
            if not (is_finite := np.isfinite(totals)).all():
                epoch = self.state.epochs - n_passes + 1 + int(is_finite.argmin())
                raise self._make_divergence_error(epoch)
        if self.recipe.averaging:  # so that `fit` and `partial_fit` give the same average
            self._end_round(with_moments=False)
        return totals

    def run_epochs(self, max_epochs: int) -> list[float]:
        """Run one epoch, or up to `max_epochs` short ones in one call. Returns the mean losses."""
        n_rows = max(1, len(self.rows))
        can_join = self.loader.resident and not self.recipe.averaging
        count = max(1, min(max_epochs, self.call_rows // 4 // n_rows)) if can_join else 1
        orders = np.array([self.get_order(self.state.epochs + 1 + i) for i in range(count)])
        self.state.epochs += count
        return (self.train_orders(orders) / n_rows).tolist()

    def get_order(self, epoch: int) -> Int64Array:
        if not self.recipe.shuffle:
            return self.rows
        return self.loader.shuffle_rows(self.rows, derive_epoch_seed(self.state.seed, epoch))

    def get_network(self, snapshot: bool = False) -> Network:
        """Return the current network. Unless it is a `snapshot`, more training may change it."""
        self._end_round(with_moments=not snapshot)
        return self.state.get_network(snapshot)

    def _make_divergence_error(self, epoch: int) -> ValueError:
        message = (
            f"Training diverged in epoch {epoch}: the loss or the weights are no longer finite. "
            f"The likely cause is too high a learning_rate_init ({self.driver.optimizer.rate:g}), "
            "or very large features with scale=None."
        )
        if isinstance(self.recipe.loss, CustomLoss):
            message += " Or the custom loss raised or overflowed: it must be finite for any scores."
        return ValueError(message)
